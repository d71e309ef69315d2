"""Memory for batches, reused once nothing refers to it."""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np
import torch

_SPARE_BLOCKS = 3


class BufferPool:
    """Fresh pages cost about as much as rendering into them, so a few freed blocks are kept."""

    def __init__(self) -> None:
        self._free: deque[mmap.mmap] = deque(maxlen=_SPARE_BLOCKS)

    def take(self, nbytes: int) -> torch.Tensor:
        block = self._fitting(nbytes)
        if block is None:
            block = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):
                block.madvise(mmap.MADV_HUGEPAGE)
        # The tensor's storage, which every view shares, holds this array for as long as it lives.
        array = np.frombuffer(block, np.uint8, nbytes)
        weakref.finalize(array, BufferPool._give_back, weakref.ref(self), block).atexit = False
        return torch.from_numpy(array)

    def _fitting(self, nbytes: int) -> mmap.mmap | None:
        # Blocks come back on any thread, so the deque is turned rather than iterated.
        for _ in range(len(self._free)):
            block = self._free.pop()
            # The upper bound keeps a small batch that the user holds from pinning a large block.
            if nbytes <= len(block) <= 4 * nbytes:
                return block
            self._free.appendleft(block)
        return None

    @staticmethod
    def _give_back(owner: "weakref.ref[BufferPool]", block: mmap.mmap) -> None:
        if (pool := owner()) is not None:
            pool._free.append(block)


def take_pinned(nbytes: int) -> torch.Tensor:
    """From torch's allocator, the only one that knows when a non-blocking copy has ended."""
    return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
