"""Arrays in the user's cache folder. Any trouble with that folder costs only time."""

import contextlib
import fcntl
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastdl._cache_space import entry_stem, locked, note_growth


class CacheEntry:
    """One file of arrays. Each `version` of a `kind` has files of its own."""

    def __init__(self, kind: str, version: int, identity: object) -> None:
        self.path = entry_stem(kind, version, identity).with_suffix(".npz")

    def locked(self) -> contextlib.AbstractContextManager[bool]:
        """Lets one process fill the entry while others wait."""
        return locked(self.path.with_suffix(""), fcntl.LOCK_EX)

    def load(self) -> list[NDArray[Any]] | None:
        try:
            with open(self.path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
                return list(arrays.values())
        except Exception:  # absent, or damaged in any of the ways that the archive's checks report
            return None

    def save(self, arrays: Sequence[NDArray[Any]]) -> None:
        publish(self.path, lambda draft: np.savez(draft, *arrays))


def publish(path: Path, write: Callable[[Path], object]) -> None:
    """Has a draft written, and renames it into place."""
    # The draft is named as part of the entry, so that one left by a killed process goes with it.
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent, prefix=f"{path.stem}.") as folder:
        write(draft := Path(folder, path.name))
        note_growth(draft.stat().st_size)
        draft.replace(path)
