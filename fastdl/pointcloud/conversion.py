"""Turns a room's text into one array of records, once, in the cache."""

import fcntl
import os
from pathlib import Path

import numpy as np

from fastdl import _core
from fastdl._cache import publish
from fastdl._cache_space import entry_stem, locked
from fastdl._errors import BadFileError
from fastdl.pointcloud.layouts import Layout, class_of
from fastdl.pointcloud.npy import map_array
from fastdl.pointcloud.room import Array, Room

_CACHE_VERSION = 1
_DIGEST_SIZE = 8


def converted_room(path: str, layout: Layout, stamps: bytes) -> Room:
    """If the cache cannot be written, the room stays in this process's memory."""
    stem = entry_stem("room", _CACHE_VERSION, (layout, stamps))
    file = stem.with_suffix(".npy")
    with locked(stem, fcntl.LOCK_EX):
        if room := _cached(file, path):
            return room
        records = _parsed(path, layout)
        publish(file, lambda draft: _save(draft, records))
        records.flags.writeable = False
        return _cached(file, path) or Room(records["coord"], records["feat"], records["label"], path)


def _digest(mapping: _core.Mapping, end: int | None = None) -> bytes:
    return _core.digest(np.frombuffer(memoryview(mapping), np.uint8)[:end]).to_bytes(_DIGEST_SIZE, "little")


def _save(file: Path, records: Array) -> None:
    """A `.npy` file, and then its digest: a crash can leave pages of zeros, which would pass for points."""
    np.save(file, records)
    with open(file, "ab") as draft:
        draft.write(_digest(_core.Mapping(str(file))))


def _cached(file: Path, path: str) -> Room | None:
    try:
        records, mapping = map_array(str(file))
    except OSError:  # absent, or its header is damaged
        return None
    if memoryview(mapping)[-_DIGEST_SIZE:] != _digest(mapping, -_DIGEST_SIZE):
        return None
    return Room(records["coord"], records["feat"], records["label"], path, [mapping])


def _parsed(path: str, layout: Layout) -> Array:
    """Coordinates keep their full precision. Features and labels take a byte each where that loses nothing."""
    by_name = layout.kind == "objects"
    files = [(file, class_of(file) if by_name else None) for file in layout.files]
    total_size = sum(map(os.path.getsize, layout.files))
    records, width, has_bytes = _core.read_point_text(files, 6 if by_name else 0, total_size)
    if not len(records):
        raise BadFileError(None, "the room has no points", path)
    element, features = np.uint8 if has_bytes else np.float64, 3 if by_name else width - 4
    return records.view([("coord", np.float64, (3,)), ("feat", element, (features,)), ("label", element)])
