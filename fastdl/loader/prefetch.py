"""Renders planned batches ahead of their use."""

import math
import time
from collections import deque

import torch

from fastdl.loader.buffers import BufferPool, take_pinned
from fastdl.loader.native import PlannedBatch
from fastdl.loader.threads import ThreadPool

_PREFETCH_BYTES = 512 << 20
_MOST_READERS = 256
_NOTABLE_STALL = 0.1
_POLL_SECONDS = 0.05  # how soon a wait hears Ctrl-C


class RunningBatch:
    def __init__(self, planned: PlannedBatch, memory: torch.Tensor) -> None:
        self.planned = planned
        self.memory = memory
        self.rendering = planned.start(memory)


class Prefetcher:
    """Threads, buffers, and any batches begun for the next epoch. It passes from epoch to epoch."""

    renderer: object = None  # a device's, in a subclass

    def __init__(self, threads: int, pinned: bool) -> None:
        self.threads = ThreadPool(threads)
        self.pinned = pinned
        self.guesses: deque[RunningBatch] = deque()
        self._buffers = BufferPool()
        self._readers: ThreadPool | None = None
        self._stall_ratio = 0.0

    def depth(self, batch: PlannedBatch, prefetch_factor: int) -> int:
        """How many batches like this one to have under way. Threads share a batch, so few are needed."""
        if not self.threads.count:
            return 1
        wanted = prefetch_factor + math.ceil((2 * self.threads.count + self._readers_needed()) / batch.count)
        return max(2, min(wanted, _PREFETCH_BYTES // batch.nbytes))

    def start(self, planned: PlannedBatch) -> RunningBatch:
        return self._submit(RunningBatch(planned, (take_pinned if self.pinned else self._buffers.take)(planned.nbytes)))

    def _submit(self, running: RunningBatch) -> RunningBatch:
        if self.threads.count:
            self._read_ahead(running)
            self.threads.submit(running.rendering.job)
        return running

    def _readers_needed(self) -> int:
        """Twice as many as would, on average, be waiting for storage if the threads never had to."""
        if self._stall_ratio < _NOTABLE_STALL:
            return 0
        return min(_MOST_READERS, 2 + math.ceil(2 * self.threads.count * self._stall_ratio))

    def _read_ahead(self, running: RunningBatch) -> None:
        if (needed := self._readers_needed()) and (reads := running.rendering.reads()):
            self._readers = self._readers or ThreadPool(needed)
            self._readers.grow_to(needed)
            self._readers.submit(reads)

    def adopt_guess(self, planned: PlannedBatch) -> RunningBatch | None:
        """The next guess, if it has this plan's pixels. Otherwise all guesses are dropped.

        Comparing plans, rather than watching settings, cannot miss a way in which a trainer changed the data.
        """
        guess = self.guesses[0] if self.guesses else None
        if guess and guess.planned.has_same_pixels(planned) and guess.rendering.job.up_to_date():
            guess.planned = planned  # for its labels
            return self.guesses.popleft()
        self.drop_guesses()
        return None

    def drop_guesses(self) -> None:
        while self.guesses:
            self.guesses.pop().rendering.job.cancel()

    def wait(self, running: RunningBatch, timeout: float) -> None:
        """A `timeout` of 0 sets no limit."""
        if not self.threads.count:
            running.rendering.run_rest()
        deadline = time.monotonic() + (timeout or math.inf)
        while not running.rendering.job.wait(max(0, min(_POLL_SECONDS, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        self._stall_ratio += (running.rendering.stall_ratio() - self._stall_ratio) / 2

    def close(self) -> None:
        self.guesses.clear()
        self.threads.close()
        self._readers = None
        self._buffers = BufferPool()
