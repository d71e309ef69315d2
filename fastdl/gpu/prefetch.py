"""Prefetch for batches that a device renders: the loader's threads stage them, and one more feeds the device."""

import threading
import time
import weakref
from concurrent import futures

import torch

from fastdl.gpu.renderer import DeviceRenderer, Rendered
from fastdl.loader.native import PlannedBatch
from fastdl.loader.prefetch import Prefetcher, RunningBatch

_POLL_SECONDS = 0.05


class _StagedBatch(RunningBatch):
    """Until it has been waited for, its memory is pages that nothing touches, which only place the samples."""

    def __init__(self, planned: PlannedBatch, memory: torch.Tensor, renderer: DeviceRenderer) -> None:
        super().__init__(planned, memory)
        self.staging = renderer.stage(self.rendering, memory)
        self.rendered: futures.Future[Rendered | None] | None = None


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
        running = _StagedBatch(planned, self._buffers.take(planned.nbytes), self.renderer)
        self._submit(running)
        if self.threads.count:
            running.rendered = self._feeder.submit(_feed, self.renderer, weakref.ref(running), self._closed)
        return running

    def wait(self, running: RunningBatch, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        super().wait(running, timeout)
        if not isinstance(running, _StagedBatch):
            return
        rendered: Rendered | None
        if running.rendered is None:
            rendered = self.renderer.render(running.staging, running.planned.nbytes)
        elif futures.wait([running.rendered], max(0, deadline - time.monotonic()) if timeout else None).done:
            rendered = running.rendered.result()
        else:
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        assert rendered is not None
        self.renderer.lane.hand_over([rendered.memory], rendered.mark)
        running.memory = rendered.memory

    def close(self) -> None:
        self._closed.set()
        self._feeder.shutdown(wait=False, cancel_futures=True)
        super().close()
