"""One pass over a native data set."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch.utils.data._utils.pin_memory import pin_memory

from fastdl.loader.epochs import Epoch, forecast
from fastdl.loader.native import Samples, plan_batch
from fastdl.loader.prefetch import Prefetcher, RunningBatch

if TYPE_CHECKING:
    from fastdl.loader.dataloader import DataLoader


@dataclass
class _Request:
    indices: list[int]
    position: int  # of its first sample in the epoch
    running: RunningBatch | None = None
    error: Exception | None = None  # raised when the batch's turn comes


def _requests(batches: Iterator[Iterable[int]]) -> Iterator[_Request]:
    position = 0
    try:
        for indices in map(list, batches):
            yield _Request(indices, position)
            position += len(indices)
    except Exception as error:
        yield _Request([], position, error=error)


class NativeIterator(Iterator[Any]):
    """Plans on the consumer's thread, renders on the loader's, and delivers in order.

    Its threads and buffers go when it does, unless it has reached the end and left them to the loader.
    """

    def __init__(self, loader: "DataLoader[Any]", epoch: Epoch) -> None:
        assert loader.batch_sampler is not None
        self._loader = loader
        self._epoch = epoch
        self._key = loader._epoch_key(epoch)
        self._requests: Iterator[_Request] | None = _requests(iter(loader.batch_sampler))
        self._next_epoch: Iterator[_Request] = iter(())
        self._next_key = 0
        self._queue: deque[_Request] = deque()
        self._depth = 1
        self._prefetcher: Prefetcher | None = loader._take_prefetcher()
        if self._prefetcher.threads.count:
            self._top_up(self._prefetcher)

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._requests is None and not self._queue:
            raise StopIteration
        prefetcher = self._prefetcher = self._prefetcher or self._loader._take_prefetcher()
        if prefetcher.threads.inherited:
            raise RuntimeError("a fastdl iterator cannot be used in a forked process; call iter(loader) there")
        try:
            samples = self._next_samples(prefetcher)
        except (KeyboardInterrupt, SystemExit):
            # A traceback can keep this iterator alive for long, as in a notebook.
            self.drop_prefetched()
            raise
        batch = self._loader.collate_fn(samples)
        return pin_memory(batch) if prefetcher.pinned else batch  # type: ignore[no-untyped-call]

    def drop_prefetched(self) -> None:
        """Frees the threads and buffers. Batches not yet delivered are planned again if the pass goes on."""
        for request in self._queue:
            request.running = None
        if self._prefetcher:
            self._prefetcher.close()
        self._prefetcher = None
        self._next_epoch = iter(())

    def _next_samples(self, prefetcher: Prefetcher) -> Samples:
        self._top_up(prefetcher)
        if self._queue and self._queue[0].running:
            prefetcher.wait(self._queue[0].running, self._loader.timeout)
        # The next batch is started before this one leaves, so that the threads work during the training step.
        if prefetcher.threads.count:
            self._top_up(prefetcher, leaving=1)
        request = self._queue.popleft() if self._queue else None
        if self._requests is None and not self._queue:
            self._loader._spare, self._prefetcher = prefetcher, None
        if request is None:
            raise StopIteration
        if request.error:
            try:
                raise request.error
            finally:
                request = None  # the traceback holds this frame
        return request.running.samples() if request.running else Samples()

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
            planned = plan_batch(self._loader.dataset, request.indices, self._key, request.position)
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
            self._next_key, self._next_epoch = self._loader._epoch_key(epoch), _requests(iter(batches))

    def _guess(self, prefetcher: Prefetcher) -> bool:
        """Starts a batch of the next epoch, if there is one."""
        request = next(self._next_epoch, None)
        if request is None:
            return False
        try:
            planned = plan_batch(self._loader.dataset, request.indices, self._next_key, request.position)
            prefetcher.guesses.append(prefetcher.start(planned))
        except Exception:  # the next epoch meets the same error in its place, if there is one
            self._next_epoch = iter(())
        return True
