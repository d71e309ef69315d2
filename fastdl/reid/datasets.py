"""The public data sets, as they unpack."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from fastdl.reid.listing import from_list, from_names
from fastdl.reid.registry import Registry
from fastdl.reid.splits import ImageDataset, Item

__all__ = ["DATASET_REGISTRY", "MSMT17", "DukeMTMC", "ImageDataset", "Market1501", "VeRi"]

Root = str | os.PathLike[str]


def _require(dataset: ImageDataset, folder: str, entries: Sequence[str]) -> None:
    """An entry that ends in a slash is a folder."""
    missing = [entry for entry in entries if not os.path.exists(os.path.join(folder, entry))]
    if missing:
        rows = (f"    {entry:24}{'(not found)' * (entry in missing)}".rstrip() for entry in entries)
        raise RuntimeError(
            f"{type(dataset).__name__} cannot find {os.path.join(folder, missing[0])}. It expects\n  {folder}/\n"
            + "\n".join(rows)
            + "\nSet root, or FASTREID_DATASETS, to the folder that holds that one."
        )


class _NamedFiles(ImageDataset):
    """Three folders of files whose names give the identity and the camera."""

    dataset_dir: str
    _folders: tuple[str, ...] = "bounding_box_train", "query", "bounding_box_test"
    _pids: range | None = None
    _cameras: range

    def __init__(self, root: Root = "datasets", **kwargs: Any) -> None:
        self.root = os.path.expanduser(root)
        self.data_dir = self._find(os.path.join(self.root, self.dataset_dir))
        _require(self, self.data_dir, [f"{name}/" for name in self._folders])
        self.train_dir, self.query_dir, self.gallery_dir = (os.path.join(self.data_dir, f) for f in self._folders[:3])
        train, query = partial(self.process_dir, self.train_dir), partial(self.process_dir, self.query_dir, False)
        super().__init__(train, query, self._list_gallery, **kwargs)

    def process_dir(self, dir_path: str, is_train: bool = True) -> list[Item]:
        items = from_names(dir_path, self._pids, self._cameras)
        return [self._item_for_training(*item) for item in items] if is_train else items

    def _find(self, usual: str) -> str:
        return usual

    def _list_gallery(self) -> list[Item]:
        folders = self.gallery_dir, *(os.path.join(self.data_dir, name) for name in self._folders[3:])
        return [item for folder in folders for item in self.process_dir(folder, False)]


class Market1501(_NamedFiles):
    """`market1501_500k` appends the distractors in `images` to the gallery."""

    dataset_name, dataset_dir = "market1501", "Market-1501-v15.09.15"
    _junk_pids = 0, -1
    _pids, _cameras = range(1502), range(1, 7)

    def __init__(self, root: Root = "datasets", market1501_500k: bool = False, **kwargs: Any) -> None:
        self.market1501_500k = market1501_500k
        if market1501_500k:
            self._folders = (*self._folders, "images")
        super().__init__(root, **kwargs)

    def _find(self, usual: str) -> str:
        if os.path.isdir(usual) or not os.path.isdir(os.path.join(self.root, self._folders[0])):
            return usual
        warnings.warn(f"{usual} is not there, so Market1501 is read from {self.root} itself", stacklevel=4)
        return self.root


class DukeMTMC(_NamedFiles):
    dataset_name, dataset_dir = "dukemtmc", "DukeMTMC-reID"
    _cameras = range(1, 9)


class VeRi(_NamedFiles):
    dataset_name = dataset_dir = "veri"
    _folders = "image_train", "image_query", "image_test"
    _pids, _cameras = range(777), range(1, 21)


class MSMT17(ImageDataset):
    """Version 1, or else 2. The validation list is used only with `combineall`."""

    dataset_name = "msmt17"

    def __init__(self, root: Root = "datasets", **kwargs: Any) -> None:
        self.root = os.path.expanduser(root)
        first, second = (os.path.join(self.root, name) for name in ("MSMT17_V1", "MSMT17_V2"))
        masked = os.path.isdir(second) and not os.path.isdir(first)
        self.data_dir = second if masked else first
        folders = ("mask_train_v2", "mask_test_v2") if masked else ("train", "test")
        lists = ["train", "query", "gallery", *["val"] * bool(kwargs.get("combineall"))]
        _require(self, self.data_dir, [*(f"{name}/" for name in folders), *(f"list_{name}.txt" for name in lists)])
        self.train_dir, self.test_dir = (os.path.join(self.data_dir, name) for name in folders)

        train = self._listed("train")
        # The test lists number their identities from 0 again.
        query, gallery = (partial(self._test_items, name, self.get_num_pids(train)) for name in ("query", "gallery"))
        super().__init__(train + self._listed("val") if "val" in lists else train, query, gallery, **kwargs)

    def process_dir(self, dir_path: str, list_path: str, is_train: bool = True) -> list[Item]:
        items = from_list(list_path, dir_path)
        return [self._item_for_training(*item) for item in items] if is_train else items

    def _listed(self, name: str, is_train: bool = True) -> list[Item]:
        folder = self.train_dir if is_train else self.test_dir
        return self.process_dir(folder, os.path.join(self.data_dir, f"list_{name}.txt"), is_train)

    def _test_items(self, name: str, offset: int) -> list[Item]:
        return [(path, pid + offset, camid) for path, pid, camid in self._listed(name, False)]


DATASET_REGISTRY = Registry(Market1501, DukeMTMC, MSMT17, VeRi)
