"""Plans batches for image folders: fastdl's and torchvision's, alone or within Subset and ConcatDataset."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset

from fastdl import _core
from fastdl.images.program import Program, program_for
from fastdl.images.render import Deferred, Rendering
from fastdl.images.sources import stored_sizes
from fastdl.loader.native import PlannedBatch, Samples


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


class FolderBatch(PlannedBatch):
    """The samples are planned later, each by the thread that has read its file."""

    def __init__(self, dataset: Any, indices: Sequence[int], key: int, position: int) -> None:
        if type(dataset) in (Subset, ConcatDataset):
            folders, places = zip(*(_locate(dataset, index) for index in indices), strict=True)
            distinct = {id(folder): folder for folder in folders}
            known = {name: program_for(folder.transform) for name, folder in distinct.items()}
            self._programs = [known[id(folder)] for folder in folders]
            pairs = [folder.samples[place] for folder, place in zip(folders, places, strict=True)]
            self._relabel = [folder.target_transform for folder in folders]
        else:
            self._programs = [program_for(dataset.transform)] * len(indices)
            samples = dataset.samples
            pairs = [samples[index] for index in indices]
            self._relabel = [dataset.target_transform] * len(indices)
        self.count = len(pairs)
        self._paths, self._labels = zip(*pairs, strict=True)

        recipes = tuple([program.recipe for program in self._programs])
        sizes: list[Any] = [program.pixels.size for program in self._programs]
        if None in sizes:
            for sample, (width, height) in enumerate(stored_sizes(list(self._paths))):
                sizes[sample] = sizes[sample] or _core.planned_size(
                    recipes[sample], key, position + sample, width, height
                )
        self._deferred = Deferred(recipes, sizes, key, position)

        first = self._programs[0]
        self._uniform = sizes.count(sizes[0]) == self.count and all(p.form == first.form for p in set(self._programs))
        self.nbytes = first.nbytes(*sizes[0]) * self.count if self._uniform else sum(self._slots())

    def has_same_pixels(self, other: PlannedBatch) -> bool:
        return (
            isinstance(other, FolderBatch)
            and (self._programs, self._paths) == (other._programs, other._paths)
            and self._deferred[1:] == other._deferred[1:]
        )

    def start(self, memory: torch.Tensor) -> Rendering:
        return Rendering(self._deferred, self._paths, memory.numpy())

    def finish(self, memory: torch.Tensor) -> Samples:
        stacked, images = None, []
        if self._uniform:
            stacked = self._stacked(memory)
            rendered: Sequence[torch.Tensor] = stacked.unbind()
        else:
            parts = zip(self._programs, memory.split_with_sizes(self._slots()), self._deferred.sizes, strict=True)
            rendered = [program.view(part, 1, *size)[0] for program, part, size in parts]
        samples = Samples()
        for program, image, label, relabel in zip(self._programs, rendered, self._labels, self._relabel, strict=True):
            images.append(program.finish(image))
            samples.append((images[-1], label if relabel is None else relabel(label)))
        if self._only_rendered():
            samples.stacked, samples.images = stacked, images
        return samples

    def collated(self, memory: torch.Tensor) -> list[torch.Tensor] | None:
        plain_labels = self._relabel.count(None) == self.count and set(map(type, self._labels)) == {int}
        if not (plain_labels and self._only_rendered()):
            return None
        return [self._stacked(memory), torch.tensor(self._labels)]

    def _only_rendered(self) -> bool:
        return self._uniform and all(program.pixels.is_tensor and not program.rest for program in set(self._programs))

    def _stacked(self, memory: torch.Tensor) -> torch.Tensor:
        return self._programs[0].view(memory, self.count, *self._deferred.sizes[0])

    def _slots(self) -> list[int]:
        return list(map(_slot_size, self._programs, self._deferred.sizes))


def _slot_size(program: Program, size: tuple[int, int]) -> int:
    return program.nbytes(*size)
