"""One pass over a native data set."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from fastdl._keys import derive_key
from fastdl.collate import default_collate
from fastdl.loader.epochs import Epoch, forecast
from fastdl.loader.failures import Failed, attempt, failures_in
from fastdl.loader.fetch import DROPPED, Recipe
from fastdl.loader.native import Samples, plan_batch
from fastdl.loader.passes import Pass
from fastdl.loader.prefetch import Prefetcher, RunningBatch
from fastdl.loader.state import Resumption

if TYPE_CHECKING:
    from fastdl.gpu.delivery import Courier
    from fastdl.gpu.renderer import DeviceRenderer
    from fastdl.loader.dataloader import DataLoader


@dataclass
class _Request:
    number: int | None  # None if the sampler failed
    indices: list[int]
    position: int  # of its first sample in the epoch
    running: RunningBatch | None = None
    error: Exception | None = None  # raised when the batch's turn comes


def _requests(batches: Iterator[tuple[int, Iterable[int]]], position: int = 0) -> Iterator[_Request]:
    try:
        for number, batch in batches:
            yield _Request(number, indices := list(batch), position)
            position += len(indices)
    except Exception as error:
        yield _Request(None, [], position, error=error)


class NativeIterator(Pass):
    """Plans on the consumer's thread, renders on the loader's, and delivers in order.

    Its threads and buffers go when it does, unless it has reached the end and left them to the loader.
    """

    def __init__(
        self,
        loader: "DataLoader[Any]",
        recipe: Recipe,
        resumption: Resumption | None,
        courier: "Courier | None",
        renderer: "DeviceRenderer | None",
    ) -> None:
        super().__init__(loader, courier)
        self._renderer = renderer
        self._loader, self._runtime, self._recipe = loader, loader._fastdl, recipe
        self._queue: deque[_Request] = deque()
        self._depth = 1
        self._begin(resumption)

    def __len__(self) -> int:
        return len(self._loader)

    def _begin(self, resumption: Resumption | None, epoch: Epoch | None = None) -> None:
        loader = self._loader
        self._epoch = epoch or self._runtime.begin_epoch(loader, resumption)
        self._key = self._runtime.epoch_key(self._epoch)
        self._open(resumption)
        self._requests: Iterator[_Request] | None = _requests(self._batches, self._progress.position)
        self._next_epoch: Iterator[_Request] = iter(())
        self._next_key = 0
        self._prefetcher: Prefetcher | None = self._take_prefetcher()
        if self._prefetcher.threads.count:
            self._top_up(self._prefetcher)

    def _take_prefetcher(self) -> Prefetcher:
        return self._runtime.take_prefetcher(self._loader, self._courier, self._renderer)

    def _start_afresh(self) -> None:
        self._begin(None, None if self._resumed else self._epoch)

    def _step(self) -> Any:
        if self._requests is None and not self._queue:
            if self._prefetcher:
                self._runtime.spare, self._prefetcher = self._prefetcher, None
            raise StopIteration
        prefetcher = self._prefetcher = self._prefetcher or self._take_prefetcher()
        if prefetcher.threads.inherited:
            raise RuntimeError("a fastdl iterator cannot be used in a forked process; call iter(loader) there")
        try:
            batch = self._collate(self._next_request(prefetcher))
        except (KeyboardInterrupt, SystemExit):
            # A traceback can keep this iterator alive for long, as in a notebook.
            self.drop_prefetched()
            raise
        pins = prefetcher.pinned and not self._courier and batch is not DROPPED
        return pin_memory(batch) if pins else batch  # type: ignore[no-untyped-call]

    def drop_prefetched(self) -> None:
        """Frees the threads and buffers. Batches not yet delivered are planned again if the pass goes on."""
        for request in self._queue:
            request.running = None
        if self._prefetcher:
            self._prefetcher.close()
        self._prefetcher = None
        self._next_epoch = iter(())

    def _next_request(self, prefetcher: Prefetcher) -> _Request:
        self._top_up(prefetcher)
        if self._queue and self._queue[0].running:
            prefetcher.wait(self._queue[0].running, self._loader.timeout)
        # The next batch is started before this one leaves, so that the threads work during the training step.
        if prefetcher.threads.count:
            self._top_up(prefetcher, leaving=1)
        request = self._queue.popleft() if self._queue else None
        if self._requests is None and not self._queue:
            self._runtime.spare, self._prefetcher = prefetcher, None
        if request is None:
            raise StopIteration
        if request.number is not None:
            del self._progress.order.pending[request.number]
            self._progress.steps += 1
            self._progress.position += len(request.indices)
        return request

    def _collate(self, request: _Request) -> Any:
        running, collate_fn = request.running, self._recipe.collate_fn
        if running:
            self._add_timings(running)
        if self._tolerant and request.indices and (running is None or running.rendering.failures()):
            samples = self._mended(request)
            return collate_fn(Samples(samples)) if samples else DROPPED
        if request.error:
            try:
                raise request.error
            finally:
                request.error = None  # the traceback holds this frame
        if running is None:
            return collate_fn(Samples())
        running.rendering.raise_failure()
        whole = running.planned.collated(running.memory) if collate_fn is default_collate else None
        return collate_fn(running.planned.finish(running.memory)) if whole is None else whole

    def _mended(self, request: _Request) -> list[Any]:
        """The samples that did load are those that a faultless batch would have had."""
        assert request.number is not None
        indices, position = request.indices, request.position
        if running := request.running:
            loaded = list(running.planned.finish(running.memory))
            for slot, error in running.rendering.failures().items():
                loaded[slot] = Failed(indices[slot], error)
        else:  # planning failed, and does not say for which sample
            positions = count(position)
            loaded = [attempt(lambda each: self._load(each, self._key, next(positions)), index) for index in indices]
        if not (failures := failures_in(loaded)):
            return loaded
        self._ledger.note_failures(self._progress, failures)
        # Stand-ins get draws of their own: the slot's might mix in the same bad file.
        key, tries = derive_key("stand-in", self._key, position), count()
        spares = self._spares_for(request.number)
        return self._recipe.policy.mend(indices, loaded, lambda index: self._load(index, key, next(tries)), spares)

    def _load(self, index: int, key: int, position: int) -> Any:
        planned = plan_batch(self._recipe.dataset, [index], key, position)
        running = RunningBatch(planned, torch.empty(planned.nbytes, dtype=torch.uint8, device="cpu"))
        running.rendering.run_here()
        self._add_timings(running)
        if self._renderer and planned.suits_gpu():  # where the rest of its batch is
            running.memory = running.memory.to(self._renderer.lane.device)
        return planned.finish(running.memory)[0]

    def _add_timings(self, running: RunningBatch) -> None:
        stats, (reading, decoding, rendering) = self._ledger.stats, running.rendering.job.timings()
        stats.reading += reading
        stats.decoding += decoding
        stats.rendering += rendering

    def _top_up(self, prefetcher: Prefetcher, leaving: int = 0) -> None:
        for waiting in self._queue:
            self._start(prefetcher, waiting)
        while self._requests and len(self._queue) - leaving < self._depth:
            if request := next(self._requests, None):
                self._queue.append(request)
                self._start(prefetcher, request)
            else:
                self._end_requests(prefetcher)
        while len(self._queue) - leaving + len(prefetcher.guesses) < self._depth and self._guess(prefetcher):
            pass

    def _start(self, prefetcher: Prefetcher, request: _Request) -> None:
        if request.running or request.error or not request.indices:
            return
        try:
            planned = plan_batch(self._recipe.dataset, request.indices, self._key, request.position)
            request.running = prefetcher.adopt_guess(planned) or prefetcher.start(planned)
        except Exception as error:
            request.error = error
        else:
            self._depth = prefetcher.depth(planned, self._loader.prefetch_factor or 2)

    def _end_requests(self, prefetcher: Prefetcher) -> None:
        self._requests = None
        prefetcher.drop_guesses()
        if prefetcher.threads.count and (likely := forecast(self._loader.batch_sampler, self._epoch)):
            epoch, batches = likely
            self._next_key, self._next_epoch = self._runtime.epoch_key(epoch), _requests(enumerate(batches))

    def _guess(self, prefetcher: Prefetcher) -> bool:
        """Starts a batch of the next epoch, if there is one."""
        request = next(self._next_epoch, None)
        if request is None:
            return False
        try:
            planned = plan_batch(self._recipe.dataset, request.indices, self._next_key, request.position)
            prefetcher.guesses.append(prefetcher.start(planned))
        except Exception:  # the next epoch meets the same error in its place, if there is one
            self._next_epoch = iter(())
        return True
