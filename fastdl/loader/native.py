"""What a data set provides in order to run on the loader's threads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch.utils.data import Dataset, Subset, get_worker_info

from fastdl import _core
from fastdl._keys import call_key

_confinement: ContextVar[tuple[Any, Sequence[int] | None]] = ContextVar("confinement", default=(None, None))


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


class Work(ABC):
    """A batch on its way into memory: a job of the core's, and what went wrong in it."""

    job: _core.Job

    @abstractmethod
    def failures(self) -> dict[int, Exception]:
        """By position in the batch. Call once the job has ended."""

    def reads(self) -> _core.Job | None:
        """A job that fetches this one's files ahead of it."""
        return None

    def stall_ratio(self) -> float:
        """The time that it spent waiting for storage, over the time that it spent computing."""
        return 0.0

    def raise_failure(self) -> None:
        if failures := self.failures():
            try:
                raise failures[min(failures)]
            finally:
                del failures  # the traceback holds this frame

    def run_here(self) -> None:
        self.run_rest()
        self.raise_failure()

    def run_rest(self) -> None:
        """On this thread, a sample at a time, so that Ctrl-C is heard."""
        while self.job.run_next():
            pass


class PlannedBatch(ABC):
    """Everything about a batch but its pixels or points.

    `memory` is always a flat uint8 tensor of `nbytes`, of which the batch may turn out to need only a part.
    """

    count: int
    nbytes: int

    @abstractmethod
    def has_same_pixels(self, other: "PlannedBatch") -> bool: ...

    @abstractmethod
    def start(self, memory: torch.Tensor) -> Work: ...

    @abstractmethod
    def finish(self, memory: torch.Tensor) -> Samples: ...

    def collated(self, memory: torch.Tensor) -> Any | None:
        """`default_collate(self.finish(memory))`, where that can be had without making the samples."""
        return None

    def suits_gpu(self) -> bool:
        """Whether `start` gives a Rendering, and `finish` only takes views of memory, which may then be a GPU's."""
        return False


class NativeDataset[Item](Dataset[Item]):
    """A data set that plans batches for the engine, under fastdl's loader or any other."""

    def _plan(
        self, indices: Sequence[int], key: int, position: int, among: Sequence[int] | None = None
    ) -> PlannedBatch:
        """The nth index is drawn for `position + n` in the stream of `key`. Has no side effects.

        If `among` is given, a sample may mix in only the items that it lists.
        """
        raise NotImplementedError

    def _is_stock(self) -> bool:
        """False if loading a sample runs a user's code."""
        raise NotImplementedError

    def _loads_whole_batches(self) -> bool:
        """False if that would skip a user's code."""
        return self._is_stock()

    def _notes(self) -> list[str]:
        """For `explain()`."""
        return []

    def _why_not_stock(self) -> str:
        return f"{type(self).__name__} has an override, which runs as written."

    def _group_size(self) -> int:
        """The length of the runs of indices that a shuffle must keep whole."""
        return 1

    def _among(self) -> Sequence[int] | None:
        """The items that a sample may mix in, in a call that was not told."""
        base, among = _confinement.get()
        return among if base is self else None

    def _for_children(self) -> dict[str, Any]:
        """Attributes for its copy in a new process that is not forked."""
        from fastdl._heritage import Heritage

        return {"_heritage": Heritage()}

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        return state | self._for_children() if get_spawning_popen() and isinstance(state, dict) else state

    def _load(self, indices: Sequence[int]) -> Samples:
        batch = self._plan(indices, call_key(), 0, self._among())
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
        if len(indices) and self._loads_whole_batches():
            return self._load(indices)
        return list(map(self.__getitem__, indices))


class StandIn:
    """Takes the place of a user's data set, whose attributes it reads and writes, as a `worker_init_fn` may."""

    _source: Any

    def __init__(self, source: Any) -> None:
        vars(self)["_source"] = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_source":
            raise AttributeError(name)
        return getattr(self._source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._source, name, value)

    def __len__(self) -> int:
        return len(self._source)


class Confined(StandIn, Dataset[Any]):
    """A Subset of a native data set with an override, whose own calls must also mix in only the Subset's items."""

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        base, _, among = _unwrapped(self._source, [])
        token = _confinement.set((base, among))
        try:
            return self._source.__getitems__(indices)
        finally:
            _confinement.reset(token)


class Picked(Sequence[int]):
    """items[i] for each i of positions, without a copy."""

    def __init__(self, items: Sequence[int], positions: Sequence[int]) -> None:
        self._items, self._positions = items, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        return self._items[self._positions[index]]


def native_base(dataset: Dataset[Any]) -> NativeDataset[Any] | None:
    """The native data set that this is, or is a Subset of."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return dataset if isinstance(dataset, NativeDataset) else None


def _unwrapped(dataset: Any, indices: Sequence[int]) -> tuple[NativeDataset[Any], Sequence[int], Sequence[int] | None]:
    """The data set within any Subsets, the indices as its own, and all of those that the Subsets hold."""
    among: Sequence[int] | None = None
    while type(dataset) is Subset:
        indices = [dataset.indices[index] for index in indices]
        among = dataset.indices if among is None else Picked(dataset.indices, among)
        dataset = dataset.dataset
    return dataset, indices, among


def plan_batch(dataset: Dataset[Any], indices: Sequence[int], key: int, position: int) -> PlannedBatch:
    base, indices, among = _unwrapped(dataset, indices)
    return base._plan(indices, key, position, among)
