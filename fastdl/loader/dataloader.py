"""torch's DataLoader, with workers of its own, and threads for native data sets."""

import copy
import dataclasses
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from time import perf_counter
from typing import Any, TypeVar

import torch
from torch.utils.data import Dataset, Sampler

from fastdl._keys import derive_key, draw_key
from fastdl._machine import cores_per_rank, job_rank
from fastdl.loader.dispatch import WorkerIterator
from fastdl.loader.epochs import Epoch, starting_epoch
from fastdl.loader.failures import Failure
from fastdl.loader.inline import InlineIterator
from fastdl.loader.iterator import NativeIterator
from fastdl.loader.ledger import Ledger, Stats
from fastdl.loader.native import native_base
from fastdl.loader.plain import to_plain
from fastdl.loader.prefetch import Prefetcher
from fastdl.loader.route import Route, check_options, choose_route, recognition_of
from fastdl.loader.state import Resumption, save
from fastdl.samplers import EpochSampler

Item_co = TypeVar("Item_co", covariant=True)


class _Unspecified(int):
    """torch's default of no worker processes, told apart from an explicit 0 even after a framework copies it."""


_UNSPECIFIED = _Unspecified(0)


def _sharded_in_place(wrapper: Any) -> Any:
    """An EpochSampler for this rank, instead of Lightning's wrapper around one.

    The wrapper would split runs, shard a shard, and take a part of an order that each rank may have drawn apart.
    """
    inner = getattr(getattr(wrapper, "dataset", None), "_sampler", None)
    if type(wrapper).__name__ != "DistributedSamplerWrapper" or type(inner) is not EpochSampler:
        return wrapper
    if inner.num_replicas > 1:
        return inner
    shard = copy.copy(inner)
    shard.rank, shard.num_replicas, shard.seed = wrapper.rank, wrapper.num_replicas, wrapper.seed
    return shard


class DataLoader(torch.utils.data.DataLoader[Item_co]):
    """Takes the arguments of torch's DataLoader. A data set that is not native gives the same batches as there.

    For a native data set, `num_workers` counts threads: by default, this rank's share of the cores that
    the process may use. The batches follow from `seed`, the epoch and the rank, whatever that count.
    Without a `seed`, the first pass draws one from `generator` or from torch's global generator.

    `on_error` is "raise", "skip" or "replace". `worker_method="thread"` runs a data set's own code on threads
    instead of processes. `native=False` turns off the recognition of stock data sets and transforms.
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
        on_error: str = "raise",
        worker_method: str = "multiprocessing",
        native: bool = True,
    ) -> None:
        if seed is not None and not isinstance(seed, Integral):
            raise TypeError(f"seed must be an integer or None, not {seed!r}")
        check_options(on_error, worker_method, native)
        own = native_base(dataset)
        if seed is not None and own is None and recognition_of(dataset, native).native is None:
            raise ValueError("seed is for native data sets; seed any other with generator= or torch.manual_seed")
        # An empty data set is left to torch's sampler, which refuses it.
        keyed = own is not None or seed is not None
        if shuffle and sampler is None and batch_sampler is None and keyed and len(dataset):  # type: ignore[arg-type]
            group = own._group_size() if own is not None and own is dataset else 1
            sampler = EpochSampler(dataset, seed=seed, generator=generator, group=group)  # type: ignore[arg-type]
            shuffle = False
        sampler = _sharded_in_place(sampler)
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
        self.on_error = on_error
        self.worker_method = worker_method
        self.native = native
        self._ledger = Ledger()
        self._resumption: Resumption | None = None
        self._route: Route | None = None
        self._drawn_seed: int | None = None
        self._last_epoch: Epoch | None = None
        self._spare: Prefetcher | None = None
        self._passes: weakref.WeakSet[NativeIterator] = weakref.WeakSet()

    def __iter__(self) -> Any:
        started = perf_counter()
        route = choose_route(self)
        if route.method == "native":
            self._iterator = None
            iterator: Any = self._start(route)
        else:
            self._spare = None
            if isinstance(self._iterator, WorkerIterator) and not self._iterator.is_usable:
                self._iterator = None
            self._route = route
            try:
                iterator = super().__iter__()  # keeps persistent workers, and honours a subclass's `_get_iterator`
            finally:
                self._route = None
        self._ledger.stats.waiting += perf_counter() - started
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """Plain data from which `load_state_dict` goes on after the batches that the latest pass has delivered."""
        return to_plain(self._resumption.state) if self._resumption else save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there. After a finished epoch, or for `{}`, it starts afresh."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"state_dict must be a dict from DataLoader.state_dict(), not {type(state_dict).__name__}")
        self._resumption = resumption = Resumption(self, state_dict) if state_dict else None
        if resumption:
            self._iterator = self._ledger.latest = None
            self._drawn_seed, self._last_epoch = resumption.state["seed"], resumption.epoch

    def stats(self, reset: bool = False) -> Stats:
        """Where the time has gone, since the loader was made or since the last call with `reset`."""
        stats = copy.copy(self._ledger.stats)
        if reset:
            self._ledger.stats = Stats()
        return stats

    @property
    def failures(self) -> list[Failure]:
        """Each sample or file that `on_error` has left out, once."""
        return list(self._ledger.failures.values())

    def explain(self) -> str:
        """Which path the next pass takes, and what would make it faster."""
        return choose_route(self).describe()

    def reset(self) -> None:
        """Drops whatever was loaded ahead, so that the next batch follows the data set's present settings."""
        self._spare = self._iterator = None
        for iterator in list(self._passes):
            iterator.drop_prefetched()

    def __getstate__(self) -> dict[str, Any]:
        ledger = dataclasses.replace(self._ledger, latest=None)
        return {**self.__dict__, "_spare": None, "_passes": None, "_iterator": None, "_ledger": copy.deepcopy(ledger)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _passes=weakref.WeakSet())

    def _thread_count(self) -> int:
        return cores_per_rank() if isinstance(self.num_workers, _Unspecified) else self.num_workers

    def _get_iterator(self) -> Any:
        return self._start(self._route or choose_route(self))

    def _start(self, route: Route) -> Any:
        # torch's own checks, with its exception type.
        if self.timeout and not route.workers:
            raise AssertionError(f"timeout={self.timeout} needs workers, but num_workers is 0")
        if self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be at least 1")
        iterator: Any
        if route.method == "torch":
            if self._resumption:
                warnings.warn("a DataPipe cannot be resumed; its epoch starts from the beginning", stacklevel=2)
            iterator = super()._get_iterator()
        elif route.method == "native":
            self._passes.add(iterator := NativeIterator(self, route.recipe, self._resumption))
        elif route.method == "inline":
            iterator = InlineIterator(self, route.recipe, self._resumption)
        else:
            if route.method == "multiprocessing":
                self.check_worker_number_rationality()
            iterator = WorkerIterator(self, route.recipe, route.method, route.workers, self._resumption)
        self._resumption = None
        return iterator

    def _native_seed(self) -> int | None:
        if self._drawn_seed is not None:
            return self._drawn_seed
        return None if self.seed is None else int(self.seed)

    def _begin_native_epoch(self, resumption: Resumption | None) -> Epoch:
        resumed = resumption is not None and resumption.unfinished() is not None
        if self._native_seed() is None:
            self._drawn_seed = draw_key(self.generator)
        elif self.seed is None and not (resumed or self.persistent_workers) and native_base(self.dataset) is None:
            draw_key(self.generator)  # torch's base seed, so that a recognised data set keeps torch's order
        if not resumed or self._last_epoch is None:
            self._last_epoch = starting_epoch(self.batch_sampler, self._last_epoch)
        return self._last_epoch

    def _epoch_key(self, epoch: Epoch) -> int:
        return derive_key("epoch", self._native_seed() or 0, job_rank(), *epoch)

    def _take_prefetcher(self) -> Prefetcher:
        spare, self._spare = self._spare, None
        threads, pinned = self._thread_count(), bool(self.pin_memory) and torch.cuda.is_available()
        if spare and not spare.threads.inherited and (spare.threads.count, spare.pinned) == (threads, pinned):
            return spare
        return Prefetcher(threads, pinned)
