"""The data set that loaders read, with the items of 2020."""

from collections.abc import Iterable
from typing import Any

from fastdl.reid import common


class CommDataset(common.CommDataset):
    """With `relabel`, identities are numbered in order of first appearance. Cameras are left as they are."""

    _keys = "images", "targets", "camid", "img_path"

    def _in_label_order(self, labels: Iterable[Any]) -> list[Any]:
        return list(dict.fromkeys(labels))

    def _camera_labels(self, cameras: list[Any]) -> list[Any]:
        return cameras
