"""Prefetch for batches that a device renders: the loader's threads stage them, and one more feeds the device."""

import threading
import time
import weakref
from concurrent import futures

from fastdl import _core
from fastdl.gpu.renderer import DeviceRenderer, Rendered
from fastdl.loader.native import PlannedBatch
from fastdl.loader.prefetch import Prefetcher, RunningBatch

_POLL_SECONDS = 0.05


class _StagedBatch(RunningBatch):
    """Until it has been waited for, its memory is pages that nothing touches, which only place the samples."""

    staging: _core.StagingJob
    rendered: "futures.Future[Rendered | None] | None" = None
    is_spent = False  # rendering takes the staged samples, even if it then fails


def _feed(renderer: DeviceRenderer, batch: "weakref.ref[_StagedBatch]", closed: threading.Event) -> Rendered | None:
    """Gives up on a batch that has been dropped, whose job may never end."""
    if (running := batch()) is None:
        return None
    staging, nbytes = running.staging, running.planned.nbytes
    del running
    while batch() is not None and not closed.is_set():
        if staging.wait(_POLL_SECONDS) and batch() is not None:
            return renderer.render(staging, nbytes)
    return None


class DevicePrefetcher(Prefetcher):
    renderer: DeviceRenderer

    def __init__(self, threads: int, pinned: bool, renderer: DeviceRenderer) -> None:
        super().__init__(threads, pinned)
        self.renderer = renderer
        self._feeder = futures.ThreadPoolExecutor(1, "fastdl device")
        self._closed = threading.Event()
        weakref.finalize(self, self._closed.set)

    def start(self, planned: PlannedBatch) -> RunningBatch:
        if not planned.suits_gpu():
            return super().start(planned)
        return self._stage(_StagedBatch(planned, self._buffers.take(planned.nbytes)))

    def _stage(self, running: _StagedBatch) -> _StagedBatch:
        running.staging, running.is_spent = self.renderer.stage(running.rendering, running.memory), False
        self._submit(running)
        if self.threads.count:
            running.rendered = self._feeder.submit(_feed, self.renderer, weakref.ref(running), self._closed)
        return running

    def wait(self, running: RunningBatch, timeout: float) -> None:
        """After an error on the device, such as a lack of memory, the next call makes the batch again."""
        if not isinstance(running, _StagedBatch):
            return super().wait(running, timeout)
        if running.is_spent:
            running.rendering = running.planned.start(running.memory)
            self._stage(running)
        deadline = time.monotonic() + timeout
        super().wait(running, timeout)
        left = max(0, deadline - time.monotonic()) if timeout else None
        if running.rendered and not futures.wait([running.rendered], left).done:
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        running.is_spent, nbytes = True, running.planned.nbytes
        rendered = running.rendered.result() if running.rendered else self.renderer.render(running.staging, nbytes)
        assert rendered is not None
        self.renderer.lane.hand_over([rendered.memory], rendered.mark)
        running.memory, running.is_spent = rendered.memory, False

    def close(self) -> None:
        self._closed.set()
        self._feeder.shutdown(wait=False, cancel_futures=True)
        super().close()
