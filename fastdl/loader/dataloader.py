"""torch's DataLoader, with workers of its own, and threads for native data sets."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import Dataset, Sampler

from fastdl.loader.dispatch import WorkerIterator
from fastdl.loader.failures import Failure
from fastdl.loader.inline import InlineIterator
from fastdl.loader.iterator import NativeIterator
from fastdl.loader.ledger import Stats
from fastdl.loader.native import native_base
from fastdl.loader.options import UNSPECIFIED, Options, Unspecified
from fastdl.loader.plain import to_plain
from fastdl.loader.route import Route, choose_route, recognition_of
from fastdl.loader.runtime import Runtime
from fastdl.loader.state import Resumption, save
from fastdl.samplers import EpochSampler
from fastdl.samplers.agreement import layers
from fastdl.samplers.rank import RankSampler

_assigned_options = attrgetter(*Options._fields)


class _Failures:
    """Each sample or file that `on_error` has left out, once. Unlike a property, it lets a subclass have the name."""

    def __get__(self, loader: Any, owner: type | None = None) -> list[Failure]:
        return self if loader is None else list(loader._fastdl.ledger.failures.values())  # type: ignore[return-value]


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


class DataLoader[Item](torch.utils.data.DataLoader[Item]):
    """Takes the arguments of torch's DataLoader. A data set that is not native gives the same batches as there.

    For a native data set, `num_workers` counts threads: by default, this rank's share of the cores that
    the process may use. The batches follow from `seed`, the epoch and the rank, whatever that count.
    Without a `seed`, the first pass draws one from `generator` or from torch's global generator.

    `on_error` is "raise", "skip" or "replace". `worker_method="thread"` runs a data set's own code on threads
    instead of processes. `native=False` turns off the recognition of stock data sets and transforms.

    With a `device`, a batch's tensors are delivered there, and on a GPU native image pipelines are also rendered
    there. `decoder` is "dali", "nvimgcodec" or "turbojpeg"; by default, the first of them that is installed.
    """

    seed: int | None
    on_error: str
    worker_method: str
    native: bool
    device: Any
    decoder: str | None
    failures = _Failures()

    def __init__(
        self,
        dataset: Dataset[Item],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int | None = UNSPECIFIED,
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
        device: torch.device | str | int | None = None,
        decoder: str | None = None,
    ) -> None:
        options = Options(seed, on_error, worker_method, native, device, decoder).checked()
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
            UNSPECIFIED if num_workers is None else num_workers,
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
        # Lightning looks only at `sampler` to see whether a loader is sharded, and torch puts a stand-in there.
        for layer in layers(batch_sampler):
            if isinstance(layer, RankSampler):
                vars(self)["sampler"] = layer
        self._fastdl = Runtime(options)
        # Lightning rebuilds a loader from these. A subclass that uses such a name for itself keeps it.
        for name, value in options._asdict().items():
            if not hasattr(type(self), name):
                vars(self).setdefault(name, value)

    @property
    def num_workers(self) -> int:
        """A plain number, fit for a checkpoint. Lightning reads `vars(loader)`, which tells if none was given."""
        if (count := vars(self).get("num_workers")) is None:
            raise AttributeError("num_workers")
        return 0 if isinstance(count, Unspecified) else count

    @num_workers.setter
    def num_workers(self, count: int) -> None:
        vars(self)["num_workers"] = count

    def __iter__(self) -> Any:
        started, runtime = perf_counter(), self._fastdl
        route = _next_route(self)
        if route.method == "native":
            self._iterator = None
            iterator: Any = _start(self, route)
        else:
            runtime.spare = None
            if isinstance(self._iterator, WorkerIterator) and not self._iterator.is_usable:
                self._iterator = None
            courier = getattr(self._iterator, "_courier", None)
            if courier and route.placement and courier.lane.device != route.placement.device:
                self._iterator = None  # another GPU has become current
            runtime.route = route
            try:
                iterator = super().__iter__()  # keeps persistent workers, and honours a subclass's `_get_iterator`
            finally:
                runtime.route = None
        runtime.ledger.stats.waiting += perf_counter() - started
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """Plain data from which `load_state_dict` goes on after the batches that the latest pass has delivered."""
        resumption = self._fastdl.resumption
        return to_plain(resumption.state) if resumption else save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there. After a finished epoch, or for `{}`, it starts afresh."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"state_dict must be a dict from DataLoader.state_dict(), not {type(state_dict).__name__}")
        runtime = self._fastdl
        runtime.resumption = resumption = Resumption(self, state_dict) if state_dict else None
        if resumption:
            self._iterator = runtime.ledger.latest = None
            runtime.drawn_seed, runtime.last_epoch = resumption.state["seed"], resumption.epoch

    def stats(self, reset: bool = False) -> Stats:
        """Where the time has gone, since the loader was made or since the last call with `reset`."""
        ledger = self._fastdl.ledger
        stats = copy.copy(ledger.stats)
        if reset:
            ledger.stats = Stats()
        return stats

    def explain(self) -> str:
        """Which path the next pass takes, and what would make it faster."""
        return _next_route(self).describe()

    def reset(self) -> None:
        """Drops whatever was loaded ahead, so that the next batch follows the data set's present settings."""
        self._fastdl.spare = self._iterator = None
        for iterator in list(self._fastdl.passes):
            iterator.drop_prefetched()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None, "_fastdl": copy.copy(self._fastdl)}

    def _get_iterator(self) -> Any:
        return _start(self, self._fastdl.route or _next_route(self))


def _next_route(loader: DataLoader[Any]) -> Route:
    # In a subclass, an attribute with an option's name may mean something else.
    if type(loader) is DataLoader and (assigned := _assigned_options(loader)) != loader._fastdl.options:
        loader._fastdl.options = Options(*assigned).checked()
        loader._iterator = None  # persistent workers would go on with the old ones
    return choose_route(loader)


def _start(loader: DataLoader[Any], route: Route) -> Any:
    # torch's own checks, with its exception type.
    if loader.timeout and not route.workers:
        raise AssertionError(f"timeout={loader.timeout} needs workers, but num_workers is 0")
    if loader.prefetch_factor == 0:
        raise AssertionError("prefetch_factor must be at least 1")
    runtime = loader._fastdl
    placement = route.placement
    courier = placement.courier() if placement else None
    iterator: Any
    if route.method == "torch":
        if runtime.resumption:
            warnings.warn("a DataPipe cannot be resumed; its epoch starts from the beginning", stacklevel=2)
        iterator = super(DataLoader, loader)._get_iterator()
        iterator = courier.wrap(iterator) if courier else iterator
    elif route.method == "native":
        renderer = placement.renderer() if placement else None
        runtime.passes.add(iterator := NativeIterator(loader, route.recipe, runtime.resumption, courier, renderer))
    elif route.method == "inline":
        iterator = InlineIterator(loader, route.recipe, runtime.resumption, courier)
    else:
        if route.method == "multiprocessing":
            loader.check_worker_number_rationality()
        iterator = WorkerIterator(loader, route.recipe, route.method, route.workers, runtime.resumption, courier)
    runtime.resumption = None
    return iterator
