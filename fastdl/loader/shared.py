"""Shared memory that a worker fills and its parent reads. It has no name, so no crash can leave it behind."""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastdl._machine import memory_file
from fastdl.loader.buffers import Bytes, Lease, Notice

_MOST_NEW_BLOCKS = 128  # for one batch, since each travels as a file descriptor
_MOST_KEPT = 4096  # a process can have only so many mappings, so pieces beyond these are copied out
_IDLE_BATCHES = 16  # a block that goes unused for this long is given up

# Python's mmap keeps a file descriptor for as long as the mapping lives.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


def _nameless_file() -> int:
    """A memfd does not count against the size of /dev/shm."""
    if sys.platform == "linux":
        return memory_file("fastdl")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class _Block:
    def __init__(self, number: int, descriptor: int, size: int, flags: int = 0) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | flags, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            code = ctypes.get_errno()
            raise OSError(code, f"cannot map {size} bytes for a batch: {os.strerror(code)}")
        self.number, self.address, self.size = number, address, size
        self.last_used = 0
        self.reusable = True
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


class Shipment(NamedTuple):
    """What the parent must know of the blocks under one batch."""

    pieces: list[tuple[int, int, int]]  # ticket, block, bytes
    created: list[tuple[int, int]]  # block and size, in the order of the descriptors
    retired: list[int]


class Lender:
    """The worker's side. A block is reused once neither process refers to it."""

    def __init__(self) -> None:
        self._free: list[_Block] = []
        self._ended: deque[Notice] = deque()  # leases end on any thread
        self._leases: weakref.WeakValueDictionary[int, Lease] = weakref.WeakValueDictionary()
        self._lent: dict[int, Lease] = {}
        self._created: list[tuple[_Block, int]] = []
        self._pieces: list[tuple[int, int, int]] = []
        self._blocks = self._tickets = self._batches = 0

    def allocate(self, nbytes: int) -> Bytes | None:
        """None if no more shared memory can be had for this batch."""
        self._collect()
        fitting = [block for block in self._free if block.reusable and nbytes <= block.size <= 2 * nbytes]
        if fitting:
            # The latest is the likeliest to be in cache, and leaves a surplus idle.
            block = max(fitting, key=lambda block: block.last_used)
            self._free.remove(block)
        elif created := self._create(nbytes):
            block = created
        else:
            return None
        lease = self._leases[block.address] = Lease(block, block.address, nbytes, self._ended.append, block)
        return np.asarray(lease)

    def lend(self, address: int, nbytes: int) -> int | None:
        """Adds memory to this batch and returns its place there, or None if it did not come from `allocate`."""
        lease = self._leases.get(address)
        if lease is None:
            return None
        self._tickets += 1
        self._lent[self._tickets] = lease
        self._pieces.append((self._tickets, lease.owner.number, nbytes))
        return len(self._pieces) - 1

    def ship(self) -> tuple[Shipment | None, list[int]]:
        """Ends a batch. The caller sends and closes the descriptors."""
        self._batches += 1
        self._collect()
        idle = [block for block in self._free if not block.reusable or block.last_used < self._batches - _IDLE_BATCHES]
        if not (self._pieces or self._created or idle):
            return None, []
        self._free = [block for block in self._free if block not in idle]
        pieces, created, self._pieces, self._created = self._pieces, self._created, [], []
        shipment = Shipment(pieces, [(new.number, new.size) for new, _ in created], [old.number for old in idle])
        return shipment, [descriptor for _, descriptor in created]

    def take_back(self, returns: Iterable[tuple[int, bool]]) -> None:
        for ticket, reusable in returns:
            self._lent.pop(ticket).owner.reusable &= reusable

    def _collect(self) -> None:
        while self._ended:
            self._free.append(self._ended.popleft().subject)
            self._free[-1].last_used = self._batches

    def _create(self, nbytes: int) -> _Block | None:
        if len(self._created) >= _MOST_NEW_BLOCKS:
            return None
        step = max(mmap.PAGESIZE, 1 << nbytes.bit_length() >> 4)  # so that batches of nearly one size share blocks
        size, descriptor = nbytes + -nbytes % step, None
        try:
            descriptor = _nameless_file()
            os.ftruncate(descriptor, size)
            block = _Block(self._blocks, descriptor, size, getattr(mmap, "MAP_POPULATE", 0))
        except OSError:
            if descriptor is not None:
                os.close(descriptor)
            return None
        self._blocks += 1
        self._created.append((block, descriptor))
        return block


_kept: set[weakref.ref[Lease]] = set()  # a WeakSet would run Python code as each lease ends


class Borrower:
    """The parent's side, for one worker. Pieces stay valid after the worker and this object have gone."""

    def __init__(self) -> None:
        self._blocks: dict[int, _Block] = {}
        self._returns: deque[Notice] = deque()

    def receive(self, shipment: Shipment, descriptors: deque[int]) -> list[Bytes]:
        for number, size in shipment.created:
            descriptor = descriptors.popleft()
            try:
                self._blocks[number] = _Block(number, descriptor, size)
            finally:
                os.close(descriptor)
        for number in shipment.retired:
            del self._blocks[number]
        return [self._borrow(*piece) for piece in shipment.pieces]

    def returns(self) -> list[tuple[int, bool]]:
        ended = [self._returns.popleft().subject for _ in range(len(self._returns))]
        # A process forked meanwhile may still read the piece, so its block must never be written again.
        return [(ticket, forks == _forks) for ticket, forks in ended]

    def _borrow(self, ticket: int, number: int, nbytes: int) -> Bytes:
        block = self._blocks[number]
        lease = Lease(block, block.address, nbytes, self._returns.append, (ticket, _forks))
        if len(_kept) >= _MOST_KEPT:
            return np.array(lease)
        _kept.add(weakref.ref(lease, _kept.discard))
        return np.asarray(lease)
