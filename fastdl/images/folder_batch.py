"""Plans batches for image folders: fastdl's and torchvision's, alone or within Subset and ConcatDataset."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from fastdl.images.cache import cache_of
from fastdl.images.file_batch import FileBatch
from fastdl.images.program import program_for
from fastdl.images.stock import is_stock_function


def leaves(dataset: Any) -> Iterator[Any]:
    if type(dataset) is Subset:
        yield from leaves(dataset.dataset)
    elif type(dataset) is ConcatDataset:
        for part in dataset.datasets:
            yield from leaves(part)
    else:
        yield dataset


def _locate(dataset: Any, index: int) -> tuple[Any, int]:
    while True:
        if type(dataset) is Subset:
            dataset, index = dataset.dataset, dataset.indices[index]
        elif type(dataset) is ConcatDataset:
            index = range(len(dataset))[index]
            part = bisect.bisect_right(dataset.cumulative_sizes, index)
            dataset, index = dataset.datasets[part], index - (dataset.cumulative_sizes[part - 1] if part else 0)
        else:
            return dataset, index


def _has_own_loader(folder: Any) -> bool:
    return is_stock_function(folder.loader, ("fastdl.",))


class FolderBatch(FileBatch):
    def __init__(self, dataset: Any, indices: Sequence[int], key: int, position: int) -> None:
        if type(dataset) in (Subset, ConcatDataset):
            folders, places = zip(*(_locate(dataset, index) for index in indices), strict=True)
            distinct = {id(folder): folder for folder in folders}
            known = {name: program_for(folder.transform) for name, folder in distinct.items()}
            programs = [known[id(folder)] for folder in folders]
            pairs = [folder.samples[place] for folder, place in zip(folders, places, strict=True)]
            self._relabel = [folder.target_transform for folder in folders]
            caches = list(map(cache_of, folders))
            own = {name: _has_own_loader(folder) for name, folder in distinct.items()}
            self._scaled = [pair[0] for pair, folder in zip(pairs, folders, strict=True) if own[id(folder)]]
        else:
            programs = [program_for(dataset.transform)] * len(indices)
            samples = dataset.samples
            pairs = [samples[index] for index in indices]
            self._relabel = [dataset.target_transform] * len(indices)
            caches = [cache_of(dataset)] * len(indices)
            self._scaled = [pair[0] for pair in pairs] if _has_own_loader(dataset) else []
        paths, self._labels = zip(*pairs, strict=True)
        super().__init__(programs, paths, key, position, caches=caches)

    def collated(self, memory: torch.Tensor) -> list[torch.Tensor] | None:
        plain_labels = self._relabel.count(None) == self.count and set(map(type, self._labels)) == {int}
        if not (plain_labels and self._only_rendered()):
            return None
        return [self._stacked(memory), torch.tensor(self._labels)]

    def _sample(self, slot: int, image: Any) -> tuple[Any, Any]:
        label, relabel = self._labels[slot], self._relabel[slot]
        return image, label if relabel is None else relabel(label)
