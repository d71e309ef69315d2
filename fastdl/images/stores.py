"""Opens the core's stores, on disk or in memory, and keeps each within the room that there is."""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path

from fastdl import _core
from fastdl._cache_space import entry_stem, folder_bound, locked, make_room, remove
from fastdl._machine import memory_bytes, memory_file

_SEEK_VERSION = 1
_SEEK_SHARE = 4  # seek indices take at most a quarter of the folder
_GROWING_SECONDS, _IDLE_SECONDS = 1.0, 30.0  # between looks at the room
_HEADROOM = 4 << 30  # more than a store grows by between looks


class OpenStore:
    def __init__(self, store: _core.Store, room: Callable[[], int], link: str = "") -> None:
        self._store, self._room = store, room
        self.link = link  # through which other processes can open a store in memory
        self._looked, self._size = -_IDLE_SECONDS, -1

    def size(self) -> int:
        return self._store.size()

    def current(self) -> _core.Store:
        """The store, told how far it may grow. Other stores and programs use the same disk and memory."""
        age = time.monotonic() - self._looked
        if age >= _GROWING_SECONDS and (age >= _IDLE_SECONDS or self.size() != self._size):
            self._looked, self._size = time.monotonic(), self.size()
            self._store.limit_to(self._size + self._room())
        return self._store


def open_on_disk(stem: Path, capacity: int) -> OpenStore:
    holds = contextlib.ExitStack()
    holds.enter_context(locked(stem, fcntl.LOCK_SH))
    store = _core.Store(stem.with_suffix(".store"), capacity, holds)
    return OpenStore(store, lambda: make_room(min(_HEADROOM, folder_bound() // 16, capacity - store.size())))


def open_in_memory(kind: str, version: int, identity: object, capacity: int, known: str = "") -> OpenStore:
    """A nameless file, which needs no room in /dev/shm and goes with its last user, however that ends.

    Each user lists its descriptor in the cache folder, and others open the file through that.
    A `known` link serves even where the folder cannot be written.
    """
    stem = entry_stem(kind, version, (socket.gethostname(), identity))
    name, listing = f"fastdl-{stem.name}", stem.with_suffix(".users")
    with locked(stem, fcntl.LOCK_EX):
        listed = [known]
        with contextlib.suppress(OSError, ValueError):
            listed += listing.read_text().split()
        users = [link for link in listed if _target(link) == f"/memfd:{name} (deleted)"]
        for link in users:
            with contextlib.suppress(OSError):
                descriptor = os.open(link, os.O_RDWR)
                break
        else:
            descriptor = memory_file(name)
        own = f"/proc/{os.getpid()}/fd/{descriptor}"
        with contextlib.suppress(OSError):
            listing.write_text("\n".join({*users, own}))
    return OpenStore(_core.Store(f"/proc/self/fd/{descriptor}", capacity, _Descriptor(descriptor)), _spare_memory, own)


class _Descriptor(int):
    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self)


def _target(link: str) -> str | None:
    try:
        return os.readlink(link)
    except OSError:
        return None


def _spare_memory() -> int:
    total, available = memory_bytes()
    return max(0, available - total // 4)


_seek_settings: tuple[str | None, ...] | None = None
_seek_store: OpenStore | None = None


def bind_seek_store() -> None:
    """One store holds the seek indices of all data sets, and starts afresh once it is full."""
    global _seek_settings, _seek_store
    settings = os.environ.get("FASTDL_SEEK_INDEX"), os.environ.get("FASTDL_CACHE_DIR")
    if settings != _seek_settings:
        _seek_store = None if settings[0] == "0" else _open_seek_store()
        _seek_settings = settings
        _core.set_seek_store(_seek_store.current() if _seek_store else None)
    elif _seek_store:
        _seek_store.current()


def _open_seek_store() -> OpenStore:
    stem, capacity = entry_stem("seek", _SEEK_VERSION, None), folder_bound() // _SEEK_SHARE
    with contextlib.suppress(OSError):
        if stem.with_suffix(".store").stat().st_size > 0.99 * capacity:
            remove(stem)
    return open_on_disk(stem, capacity)
