"""What a data set provides in order to run on the loader's threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.utils.data import Dataset, Subset, get_worker_info

from fastdl._keys import call_key

if TYPE_CHECKING:  # importing Numba is left to the pipelines
    from fastdl.images.plan import Plan
    from fastdl.images.render import Input, Rendering

Item = TypeVar("Item")


class Samples(list[Any]):
    """Ordinary samples whose images already lie side by side in one tensor."""

    stacked: torch.Tensor | None = None
    images: Sequence[torch.Tensor] = ()


def stack_images(samples: Sequence[Any], images: Sequence[torch.Tensor]) -> torch.Tensor:
    """`torch.stack(images)`, without the copy if they are still exactly those that were rendered."""
    stacked = samples.stacked if isinstance(samples, Samples) else None
    if stacked is not None and list(map(id, images)) == list(map(id, samples.images)):  # type: ignore[attr-defined]
        return stacked
    return torch.stack(list(images))


@dataclass
class PlannedBatch:
    """Everything about a batch but its pixels."""

    plan: "Plan"
    inputs: list["Input"]
    make_samples: Callable[[Sequence[torch.Tensor]], list[Any]]  # from the rendered images

    def __post_init__(self) -> None:
        self.sizes = self.plan.output_sizes()
        self.nbytes = sum(3 * height * width for height, width in self.sizes)

    def has_same_pixels(self, other: "PlannedBatch") -> bool:
        from_files = all(isinstance(source, str) for source in self.inputs + other.inputs)
        return from_files and self.inputs == other.inputs and self.plan.same_as(other.plan)

    def start(self, memory: torch.Tensor) -> "Rendering":
        from fastdl.images.render import Rendering

        return Rendering(self.plan, self.inputs, memory.numpy())

    def finish(self, memory: torch.Tensor) -> Samples:
        stacked = None
        if len(set(self.sizes)) == 1:
            stacked = memory.view(len(self.sizes), 3, *self.sizes[0])
            images = stacked.unbind()
        else:
            parts = memory.split([3 * height * width for height, width in self.sizes])  # type: ignore[no-untyped-call]
            images = tuple(part.view(3, *size) for part, size in zip(parts, self.sizes, strict=True))
        samples = Samples(self.make_samples(images))
        samples.stacked, samples.images = stacked, images
        return samples


class NativeDataset(Dataset[Item]):
    """A data set that plans batches for the engine, under fastdl's loader or any other."""

    def _plan(self, indices: Sequence[int], key: int, position: int) -> PlannedBatch:
        """The nth index is drawn for `position + n` in the stream of `key`. Has no side effects."""
        raise NotImplementedError

    def _is_stock(self) -> bool:
        """False if loading a sample runs a user's code."""
        raise NotImplementedError

    def _group_size(self) -> int:
        """The length of the runs of indices that a shuffle must keep whole."""
        return 1

    def _load(self, indices: Sequence[int]) -> Samples:
        batch = self._plan(indices, call_key(), 0)
        memory = torch.empty(0, dtype=torch.uint8, device="cpu")
        if get_worker_info() is not None and len(indices) > 1:
            # As default_collate does: torch would otherwise copy the batch to send it.
            memory.set_(torch.UntypedStorage._new_shared(batch.nbytes))  # type: ignore[no-untyped-call]
        else:
            memory.resize_(batch.nbytes)
        batch.start(memory).run_here()
        return batch.finish(memory)

    def __getitem__(self, index: int) -> Item:
        return self._load([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        return self._load(indices) if len(indices) and self._is_stock() else [self[index] for index in indices]


def native_base(dataset: Dataset[Any]) -> NativeDataset[Any] | None:
    """The native data set that this is, or is a Subset of."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return dataset if isinstance(dataset, NativeDataset) else None


def plan_batch(dataset: Dataset[Any], indices: Sequence[int], key: int, position: int) -> PlannedBatch:
    while type(dataset) is Subset:
        indices = [dataset.indices[index] for index in indices]
        dataset = dataset.dataset
    assert isinstance(dataset, NativeDataset)
    return dataset._plan(indices, key, position)
