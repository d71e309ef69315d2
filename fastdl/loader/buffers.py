"""Memory for batches, reused once nothing refers to it."""

import contextlib
import mmap
import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_SPARE_BLOCKS = 3
_WATCHED_STORAGES = 16


class Notice(weakref.ref["Lease"]):
    """Tells that a lease has ended."""

    __slots__ = ("subject",)
    subject: Any


class Lease:
    """The base of an array over memory that `owner` keeps alive. It lives exactly as long as any view of that array.

    `on_end` must be a built-in, such as a deque's `append`: Python code in a finalizer would swallow a Ctrl-C.
    """

    def __init__(self, owner: Any, address: int, nbytes: int, on_end: Callable[[Notice], None], subject: Any) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (address, False)}
        self._notice = Notice(self, on_end)
        self._notice.subject = subject


class BufferPool:
    """Fresh pages cost about as much as rendering into them, so a few freed blocks are kept."""

    def __init__(self) -> None:
        self._free: deque[Notice] = deque(maxlen=_SPARE_BLOCKS)
        # Batches that outlive the pool still refer to the deque, so it is then emptied for good.
        weakref.finalize(self, deque.__init__, self._free, (), 0).atexit = False

    def take(self, nbytes: int) -> torch.Tensor:
        block = self._fitting(nbytes)
        if block is None:
            pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
            block = np.frombuffer(pages, np.uint8)
        return torch.from_numpy(np.asarray(Lease(block, block.ctypes.data, nbytes, self._free.append, block)))

    def _fitting(self, nbytes: int) -> Bytes | None:
        # Blocks come back on any thread, so the deque is turned rather than iterated.
        for _ in range(len(self._free)):
            notice = self._free.pop()
            # The upper bound keeps a small batch that the user holds from pinning a large block.
            if nbytes <= len(notice.subject) <= 4 * nbytes:
                return notice.subject
            self._free.appendleft(notice)
        return None


class _Watched:
    def __init__(self, nbytes: int) -> None:
        self.storage = torch.empty(nbytes, dtype=torch.uint8, device="cpu").untyped_storage()
        self._holders_when_idle = self._holders()

    def is_idle(self) -> bool:
        return self._holders() == self._holders_when_idle

    def is_as_new(self, nbytes: int) -> bool:
        return self.storage.nbytes() == nbytes and self.storage.resizable() and not self.storage.is_shared()

    def _holders(self) -> tuple[int, int]:
        return torch._C._storage_Use_Count(self.storage._cdata), sys.getrefcount(self.storage)


class StoragePool:
    """Reuses torch's own storages, for batches that must be like torch's in every way, resizing included."""

    def __init__(self) -> None:
        self._watched: deque[_Watched] = deque(maxlen=_WATCHED_STORAGES)

    def take(self, nbytes: int) -> torch.Tensor:
        idle = [watched for watched in self._watched if watched.is_idle()]
        for watched in idle:
            self._watched.remove(watched)
        chosen = next((watched for watched in reversed(idle) if watched.is_as_new(nbytes)), None) or _Watched(nbytes)
        self._watched.extend([*[watched for watched in idle if watched is not chosen][-_SPARE_BLOCKS:], chosen])
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(chosen.storage)


def take_pinned(nbytes: int) -> torch.Tensor:
    """From torch's allocator, the only one that knows when a non-blocking copy has ended."""
    return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
