"""Batches in which each image comes from one file, through a program of transforms."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from fastdl import _core
from fastdl.images.cache import ImageCache
from fastdl.images.program import Program
from fastdl.images.render import Deferred, Rendering
from fastdl.images.sources import pillow_pixel_limit, stored_sizes, upright_sizes
from fastdl.loader.native import PlannedBatch, Samples


class FileBatch(PlannedBatch):
    """The samples are planned later, each by the thread that has read its file."""

    _scaled: Sequence[Any] = ()  # the files whose 16-bit grey is scaled, though they are read as stored

    def __init__(
        self,
        programs: list[Program],
        paths: tuple[Any, ...],
        key: int,
        position: int,
        upright: bool = False,
        caches: Sequence[ImageCache | None] = (),
    ) -> None:
        self._programs, self._paths, self.count = programs, paths, len(paths)
        self._caches, self._limit = caches, pillow_pixel_limit()
        recipes = tuple([program.recipe for program in programs])
        sizes: list[Any] = [program.pixels.size for program in programs]
        if None in sizes:
            found = upright_sizes(list(paths))[0].tolist() if upright else stored_sizes(list(paths))
            for sample, (width, height) in enumerate(found):
                sizes[sample] = sizes[sample] or _core.planned_size(
                    recipes[sample], key, position + sample, width, height
                )
        self._deferred = Deferred(recipes, sizes, key, position, upright)

        first = programs[0]
        self._uniform = sizes.count(sizes[0]) == self.count and all(p.form == first.form for p in set(programs))
        self.nbytes = first.nbytes(*sizes[0]) * self.count if self._uniform else sum(self._slots())

    @abstractmethod
    def _sample(self, slot: int, image: Any) -> Any:
        """The data set's item around a finished image."""

    def has_same_pixels(self, other: PlannedBatch) -> bool:
        return (
            isinstance(other, FileBatch)
            and (self._programs, self._paths, self._scaled) == (other._programs, other._paths, other._scaled)
            and self._deferred[1:] == other._deferred[1:]
            and self._limit == other._limit
        )

    def suits_gpu(self) -> bool:
        dtype = self._programs[0].dtype
        return all(each.pixels.is_tensor and not each.rest and each.dtype == dtype for each in set(self._programs))

    def start(self, memory: torch.Tensor) -> Rendering:
        return Rendering(self._deferred, self._paths, memory.numpy(), caches=self._caches, scaled=self._scaled)

    def finish(self, memory: torch.Tensor) -> Samples:
        stacked, images = None, []
        if self._uniform:
            stacked = self._stacked(memory)
            rendered: Sequence[torch.Tensor] = stacked.unbind()
        else:
            parts = zip(self._programs, memory.split_with_sizes(self._slots()), self._deferred.sizes, strict=True)
            rendered = [program.view(part, 1, *size)[0] for program, part, size in parts]
        samples = Samples()
        for slot, (program, image) in enumerate(zip(self._programs, rendered, strict=True)):
            images.append(program.finish(image, None if self._deferred.upright else self._paths[slot]))
            samples.append(self._sample(slot, images[-1]))
        if self._only_rendered():
            samples.stacked, samples.images = stacked, images
        return samples

    def _only_rendered(self) -> bool:
        return self._uniform and all(program.pixels.is_tensor and not program.rest for program in set(self._programs))

    def _stacked(self, memory: torch.Tensor) -> torch.Tensor:
        return self._programs[0].view(memory, self.count, *self._deferred.sizes[0])

    def _slots(self) -> list[int]:
        return list(map(_slot_size, self._programs, self._deferred.sizes))


def _slot_size(program: Program, size: tuple[int, int]) -> int:
    return program.nbytes(*size)
