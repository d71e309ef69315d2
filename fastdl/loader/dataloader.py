"""torch's DataLoader, with threads of its own for native data sets."""

import weakref
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset, Sampler

from fastdl._keys import derive_key, draw_key
from fastdl._machine import cores_per_rank, job_rank
from fastdl.loader.epochs import Epoch, starting_epoch
from fastdl.loader.iterator import NativeIterator
from fastdl.loader.native import native_base
from fastdl.loader.prefetch import Prefetcher
from fastdl.samplers import EpochSampler

Item_co = TypeVar("Item_co", covariant=True)


class _Unspecified(int):
    """torch's default of no worker processes, told apart from an explicit 0 even after a framework copies it."""


_UNSPECIFIED = _Unspecified(0)


class DataLoader(torch.utils.data.DataLoader[Item_co]):
    """Takes the arguments of torch's DataLoader. Any data set that is not native runs as it does there.

    For a native data set, `num_workers` counts threads: by default, this rank's share of the cores that
    the process may use. The batches follow from `seed`, the epoch and the rank, whatever that count.
    Without a `seed`, the first pass draws one from `generator` or from torch's global generator.
    """

    def __init__(
        self,
        dataset: Dataset[Item_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int | None = _UNSPECIFIED,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
    ) -> None:
        if seed is not None and not isinstance(seed, Integral):
            raise TypeError(f"seed must be an integer or None, not {seed!r}")
        native = native_base(dataset)
        if seed is not None and native is None:
            raise ValueError("seed is for native data sets; seed any other with generator= or torch.manual_seed")
        # An empty data set is left to torch's sampler, which refuses it.
        if shuffle and sampler is None and batch_sampler is None and native is not None and len(dataset):  # type: ignore[arg-type]
            group = native._group_size() if native is dataset else 1
            sampler = EpochSampler(dataset, seed=seed, generator=generator, group=group)  # type: ignore[arg-type]
            shuffle = False
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            _UNSPECIFIED if num_workers is None else num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.seed = seed
        self._drawn_seed: int | None = None
        self._last_epoch: Epoch | None = None
        self._spare: Prefetcher | None = None
        self._passes: weakref.WeakSet[NativeIterator] = weakref.WeakSet()

    def __iter__(self) -> Any:
        native = native_base(self.dataset)
        if self.batch_sampler is None or native is None or not native._is_stock():
            self._spare = None
            return super().__iter__()
        # torch's own checks, with its exception type.
        if self.timeout and not self._thread_count():
            raise AssertionError(f"timeout={self.timeout} needs workers, but num_workers is 0")
        if self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be at least 1")
        self._last_epoch = starting_epoch(self.batch_sampler, self._last_epoch)
        iterator = NativeIterator(self, self._last_epoch)
        self._passes.add(iterator)
        return iterator

    def reset(self) -> None:
        """Drops whatever was loaded ahead, so that the next batch follows the data set's present settings."""
        self._spare = self._iterator = None
        for iterator in list(self._passes):
            iterator.drop_prefetched()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_spare": None, "_passes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _passes=weakref.WeakSet())

    def _thread_count(self) -> int:
        return cores_per_rank() if isinstance(self.num_workers, _Unspecified) else self.num_workers

    def _epoch_key(self, epoch: Epoch) -> int:
        seed = self._drawn_seed if self.seed is None else self.seed
        if seed is None:
            seed = self._drawn_seed = draw_key(self.generator)
        return derive_key("epoch", seed, job_rank(), *epoch)

    def _take_prefetcher(self) -> Prefetcher:
        spare, self._spare = self._spare, None
        threads, pinned = self._thread_count(), bool(self.pin_memory) and torch.cuda.is_available()
        if spare and not spare.threads.inherited and (spare.threads.count, spare.pinned) == (threads, pinned):
            return spare
        return Prefetcher(threads, pinned)
