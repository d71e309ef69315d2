"""What every iterator of the loader does: timing, counting, and starting or resuming its order."""

import warnings
from collections.abc import Iterator
from itertools import repeat
from time import perf_counter
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import profiler
from torch.utils.data import _DatasetKind

from fastdl.loader.fetch import DROPPED
from fastdl.loader.ledger import Progress
from fastdl.loader.order import Order
from fastdl.loader.spares import Lookahead
from fastdl.loader.state import Resumption

if TYPE_CHECKING:
    from fastdl.gpu.delivery import Courier
    from fastdl.loader.dataloader import DataLoader


def pins(loader: "DataLoader[Any]") -> bool:
    if not loader.pin_memory:
        return False
    if loader.pin_memory_device:
        warnings.warn("pin_memory_device is ignored: memory is pinned for the current accelerator", stacklevel=2)
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if device is None or device.type == "mps":
        reason = "no accelerator is found" if device is None else "MPS does not support it"
        warnings.warn(f"'pin_memory' argument is set as true but {reason}, so batches are not pinned", stacklevel=2)
        return False
    return True


class _Requests:
    """What a stream is asked, for ever."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


class Pass(Iterator[Any]):
    _progress: Progress
    _batches: Iterator[tuple[int, Any]]
    _lookahead: Lookahead | None

    def __init__(self, loader: "DataLoader[Any]", courier: "Courier | None", arrays: bool = False) -> None:
        self._courier = courier
        self._ledger = loader._fastdl.ledger
        self._dataset = loader.dataset
        self._index_sampler = loader._index_sampler
        self._is_stream = loader._dataset_kind == _DatasetKind.Iterable
        self._claimed_length = loader._IterableDataset_len_called
        self._tolerant = loader._fastdl.options.on_error != "raise"
        self._arrays = arrays
        self._num_yielded = 0
        self._on_trial = False

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> Any:
        raise NotImplementedError("a DataLoader's iterator cannot be pickled; save loader.state_dict() instead")

    def __next__(self) -> Any:
        started, stats = perf_counter(), self._ledger.stats
        try:
            if profiler._is_profiler_enabled:
                with profiler.record_function(f"enumerate(DataLoader)#{type(self).__name__}.__next__"):
                    batch = self._next_batch()
            else:
                batch = self._next_batch()
        finally:
            stats.waiting += perf_counter() - started
        stats.batches += 1
        self._num_yielded += 1
        if self._claimed_length is not None and self._num_yielded > self._claimed_length:
            warnings.warn(
                f"Length of IterableDataset {self._dataset} was reported to be {self._claimed_length}, but it has "
                f"given {self._num_yielded} batches. With workers, each copy must yield only its own share",
                stacklevel=2,
            )
        return batch

    def _step(self) -> Any:
        """The next batch, or DROPPED."""
        raise NotImplementedError

    def _start_afresh(self) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        pass

    def _next_batch(self) -> Any:
        while True:
            try:
                batch = self._step()
            except StopIteration:
                if not self._on_trial:
                    self._end()
                    raise
                self._start_afresh()
            else:
                self._on_trial = False
                if batch is not DROPPED:
                    return self._courier.deliver(batch) if self._courier else batch

    def _spares_for(self, number: int) -> Iterator[Any]:
        return self._lookahead.spares_for(number) if self._lookahead else iter(())

    def _warn_of_another_stream(self) -> None:
        warnings.warn(
            f"{type(self._dataset).__name__} did not repeat the samples that it had given when the state was saved, so "
            "this epoch may repeat or miss some. Give it state_dict() and load_state_dict() methods",
            stacklevel=2,
        )

    def _end(self) -> None:
        progress = self._progress
        first_time, progress.ended = not progress.ended, True
        self._finish()
        if first_time and progress.failures and not self._num_yielded and not self._resumed:
            name, error = next(reversed(self._ledger.failures.values()))
            raise RuntimeError(f"no sample of this epoch could be loaded; {name}: {error}") from None

    def _open(self, resumption: Resumption | None) -> dict[str, Any] | None:
        """Begins the order. Returns the saved pass, if this one goes on with it."""
        saved = resumption.unfinished() if resumption else None
        if self._is_stream:
            order = Order(_Requests(), replayable=False)
        else:
            order = Order(self._index_sampler, arrays=self._arrays, spares=self._tolerant)
        self._progress = self._ledger.latest = progress = Progress(order)
        self._num_yielded, self._resumed = 0, saved is not None
        # Only trying tells whether a saved stream or stateful sampler has anything left.
        self._on_trial = resumption is not None
        self._batches = (
            resumption.reopen(order, saved["order"]) if resumption and saved and saved["order"] else order.open()
        )
        self._lookahead = None
        if order.spares:
            self._batches = self._lookahead = Lookahead(self._batches, order.spares)
        if saved:
            progress.steps, progress.position = saved["steps"], saved["position"]
        return saved
