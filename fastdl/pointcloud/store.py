"""Keeps rooms open, for as long as their files stay the same."""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from fastdl import _core
from fastdl._errors import BadFileError
from fastdl._machine import cores_per_rank, is_first_local_rank
from fastdl.pointcloud.conversion import converted_room
from fastdl.pointcloud.layouts import Layout, layout_of
from fastdl.pointcloud.npy import map_array
from fastdl.pointcloud.room import Room

_OPEN_ROOMS = 4096  # Linux allows a process 65,530 mappings
_CONVERTERS = 16  # each holds a room or two in memory


def _stamps(files: list[str]) -> bytes:
    """Waits, for up to two seconds, until another write could not leave the files' times as they are."""
    for _ in range(200):
        stamps, settled = _core.stamp_files(files)
        if settled.all():
            break
        time.sleep(0.01)
    return stamps.tobytes()


def _opened(path: str, layout: Layout, stamps: bytes) -> Room:
    if layout.kind not in ("table", "pointcept"):
        return converted_room(path, layout, stamps)
    arrays, mappings = zip(*map(map_array, layout.files), strict=True)
    if layout.kind == "pointcept":
        return Room(arrays[0], arrays[1], arrays[2], path, mappings)
    if (table := arrays[0]).ndim != 2 or table.shape[1] < 7:
        raise BadFileError(
            None, f"it must have the columns x, y, z, r, g, b and label, not the shape {table.shape}", path
        )
    return Room(table[:, :3], table[:, 3:-1], table[:, -1], path, mappings)


class RoomStore:
    def __init__(self) -> None:
        self._rooms: OrderedDict[str, tuple[tuple[Layout, bytes], Room]] = OrderedDict()

    def open(self, path: str) -> Room:
        layout = layout_of(path)
        version = layout, _stamps(layout.files)
        known = self._rooms.get(path)
        if known is None or known[0] != version or any(file.has_shrunk() for file in known[1].files):
            known = self._rooms[path] = version, _opened(path, *version)
            if len(self._rooms) > _OPEN_ROOMS:
                self._rooms.popitem(last=False)
        return known[1]

    def convert(self, paths: Sequence[str]) -> None:
        """Opens the rooms that are text, on threads. A bad one fails when it is sampled, where `on_error` sees it."""

        def is_text(path: str) -> bool:
            with contextlib.suppress(OSError):
                return layout_of(path).kind in ("text table", "objects")
            return False

        def attempt(path: str) -> None:
            with contextlib.suppress(OSError):
                self.open(path)

        if texts := [path for path in paths if not path.endswith(".npy") and is_text(path)]:
            pool = ThreadPoolExecutor(min(cores_per_rank(), _CONVERTERS))
            try:
                done, quiet = pool.map(attempt, texts), not is_first_local_rank()
                for _ in tqdm(done, "Converting rooms", len(texts), leave=False, unit=" rooms", disable=quiet):
                    pass
            finally:
                pool.shutdown(cancel_futures=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return RoomStore, ()  # another process maps the files for itself
