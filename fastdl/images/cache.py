"""Decoded pixels, kept for later epochs."""

import os
import sys
from typing import Any

import PIL
from PIL import ImageFile

from fastdl import _core
from fastdl._cache_space import byte_count, entry_stem, folder_bound, size_text
from fastdl._machine import memory_bytes
from fastdl.images.stores import OpenStore, open_in_memory, open_on_disk

_VERSION = 1
_PLACES = ("ram", "disk")


class ImageCache:
    """What `cache="ram"` or `"disk"` stands for. Give one instead to set its `budget`, in bytes or as "20GB".

    It fills as images are first loaded. Processes on one machine that load the same data set share it.
    """

    def __init__(self, place: str = "ram", budget: int | float | str | None = None) -> None:
        if place not in _PLACES:
            raise ValueError(f"cache must be 'ram', 'disk', True, False or an ImageCache, not {place!r}")
        self.place = place
        default = memory_bytes()[0] // 2 if place == "ram" else folder_bound()
        self.budget = default if budget is None else byte_count("budget", budget)
        self._identity: object = None
        self._open: OpenStore | None = None
        self._link = ""  # to the memory of the cache that this is a copy of

    @property
    def nbytes(self) -> int:
        """How much it holds now, whichever process loaded it."""
        return self._opened().size()

    def __repr__(self) -> str:
        return f"ImageCache({self.place!r}, holding {size_text(self.nbytes)} of at most {size_text(self.budget)})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": None, "_link": self._open.link if self._open else self._link}

    def _store(self) -> _core.Store:
        return self._opened().current()

    def _opened(self) -> OpenStore:
        if self._open is None:
            # Entries name their own files. This keeps apart data sets, and code that might decode differently.
            code = os.stat(_core.__file__).st_mtime_ns, PIL.__version__, ImageFile.LOAD_TRUNCATED_IMAGES
            if self.place == "ram" and sys.platform == "linux":
                self._open = open_in_memory("ram", _VERSION, (self._identity, code), self.budget, self._link)
            else:
                self._open = open_on_disk(entry_stem("pixels", _VERSION, (self._identity, code)), self.budget)
        return self._open


CacheChoice = bool | str | ImageCache | None


def cache_for(choice: CacheChoice, identity: object) -> ImageCache | None:
    """Data sets that are given one ImageCache share it, under the first one's identity."""
    if not choice:
        return None
    cache = choice if isinstance(choice, ImageCache) else ImageCache("ram" if choice is True else choice)
    if cache._identity is None and cache._open is None:
        cache._identity = identity
    cache._opened()  # now, so that it outlives the workers of any one epoch
    return cache


def cache_of(dataset: object) -> ImageCache | None:
    """A user's subclass may have a `cache` of some other kind."""
    cache = getattr(dataset, "cache", None)
    return cache if isinstance(cache, ImageCache) else None


def cache_notes(dataset: object) -> list[str]:
    if cache := cache_of(dataset):
        return [f"Decoded images are kept in {cache!r}."]
    return ["Images are decoded in every epoch. cache='ram' or 'disk' would keep them."]
