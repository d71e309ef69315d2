"""The data set that loaders read: images with their identities and cameras."""

import os
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

import torch
from PIL import Image

from fastdl.collate import default_collate
from fastdl.images.cache import CacheChoice, cache_for, cache_notes, cache_of
from fastdl.images.file_batch import FileBatch
from fastdl.images.folder import has_stock_items
from fastdl.images.program import program_for
from fastdl.images.sources import upright_image
from fastdl.loader.native import NativeDataset

# It does all that fast-reid's does, and the loader knows it, so a batch needs no Python for each sample.
fast_batch_collator = default_collate


def read_image(file_name: str | os.PathLike[str]) -> Image.Image:
    """RGB, turned as its EXIF data say."""
    return upright_image(file_name).convert("RGB")


class CommDataset(NativeDataset[dict[str, Any]]):
    """`img_items` holds (path, pid, camid). With `relabel`, identities and cameras are numbered from 0."""

    _keys = "images", "targets", "camids", "img_paths"

    def __init__(
        self,
        img_items: Sequence[Sequence[Any]],
        transform: Callable[[Any], Any] | None = None,
        relabel: bool = True,
        *,
        cache: CacheChoice = None,
    ) -> None:
        self.img_items, self.transform, self.relabel = img_items, transform, relabel
        try:
            self.pids, self.cams = (self._in_label_order(map(itemgetter(field), img_items)) for field in (1, 2))
        except (TypeError, LookupError) as error:
            raise TypeError(f"img_items must be a list of (path, pid, camid): {error}") from error
        # The first path and the count tell one list from another well enough, since entries name their files.
        self.cache = cache_for(cache, (str(img_items[0][0]), len(img_items)) if len(img_items) else None)
        self.pid_dict = {pid: number for number, pid in enumerate(self.pids)}
        self.cam_dict = {camid: number for number, camid in enumerate(self.cams)}

    @property
    def num_classes(self) -> int:
        return len(self.pids)

    @property
    def num_cameras(self) -> int:
        return len(self.cams)

    def __len__(self) -> int:
        return len(self.img_items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if program_for(self.transform).taken:
            return super().__getitem__(index)
        (pid,), (camid,), (path,) = self._columns([index])
        image = read_image(path)
        image = image if self.transform is None else self.transform(image)
        return dict(zip(self._keys, (image, pid, camid, path), strict=True))

    def _in_label_order(self, labels: Iterable[Any]) -> list[Any]:
        return sorted(set(labels), key=lambda label: (isinstance(label, str), label))

    def _camera_labels(self, cameras: list[Any]) -> list[Any]:
        return [self.cam_dict[camid] for camid in cameras]

    def _columns(self, indices: Sequence[int]) -> tuple[list[Any], list[Any], list[str]]:
        items = [self.img_items[index] for index in indices]
        pids, cameras = [item[1] for item in items], [item[2] for item in items]
        if self.relabel:
            pids, cameras = [self.pid_dict[pid] for pid in pids], self._camera_labels(cameras)
        return pids, cameras, [os.fspath(item[0]) for item in items]

    def _plan(self, indices: Sequence[int], key: int, position: int, among: Sequence[int] | None = None) -> FileBatch:
        return _Batch(self, indices, key, position)

    def _notes(self) -> list[str]:
        return cache_notes(self)

    def _is_stock(self) -> bool:
        return has_stock_items(self) and not program_for(self.transform).rest


class _Batch(FileBatch):
    def __init__(self, dataset: CommDataset, indices: Sequence[int], key: int, position: int) -> None:
        self._keys, self._columns = dataset._keys, dataset._columns(indices)
        programs = [program_for(dataset.transform)] * len(indices)
        super().__init__(
            programs, tuple(self._columns[-1]), key, position, upright=True, caches=[cache_of(dataset)] * len(indices)
        )

    def collated(self, memory: torch.Tensor) -> dict[str, Any] | None:
        if not self._only_rendered():
            return None
        return dict(zip(self._keys, (self._stacked(memory), *map(default_collate, self._columns)), strict=True))

    def _sample(self, slot: int, image: Any) -> dict[str, Any]:
        pids, cameras, paths = self._columns
        return dict(zip(self._keys, (image, pids[slot], cameras[slot], paths[slot]), strict=True))
