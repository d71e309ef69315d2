"""Batches of images, as the loader runs them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fastdl.images.cache import ImageCache
from fastdl.images.plan import Plan
from fastdl.images.render import Input, Rendering
from fastdl.loader.native import PlannedBatch, Samples


class PlannedImages(PlannedBatch):
    """`make_samples` is given the rendered images."""

    def __init__(
        self,
        plan: Plan,
        inputs: list[Input],
        make_samples: Callable[[Sequence[torch.Tensor]], list[Any]],
        cache: ImageCache | None = None,
    ) -> None:
        self.plan, self.inputs, self.make_samples = plan, inputs, make_samples
        self._cache = cache
        self.sizes = plan.output_sizes()
        self.count = len(self.sizes)
        self.nbytes = sum(3 * height * width for height, width in self.sizes)

    def has_same_pixels(self, other: PlannedBatch) -> bool:
        if type(other) is not PlannedImages:
            return False
        from_files = all(isinstance(source, str) for source in self.inputs + other.inputs)
        return from_files and self.inputs == other.inputs and self.plan.same_as(other.plan)

    def suits_gpu(self) -> bool:
        return True

    def start(self, memory: torch.Tensor) -> Rendering:
        return Rendering(self.plan, self.inputs, memory.numpy(), caches=[self._cache] * len(self.inputs))

    def finish(self, memory: torch.Tensor) -> Samples:
        stacked = None
        if len(set(self.sizes)) == 1:
            stacked = memory.view(self.count, 3, *self.sizes[0])
            images = stacked.unbind()
        else:
            parts = memory.split_with_sizes([3 * height * width for height, width in self.sizes])
            images = tuple(part.view(3, *size) for part, size in zip(parts, self.sizes, strict=True))
        samples = Samples(self.make_samples(images))
        samples.stacked, samples.images = stacked, images
        return samples
