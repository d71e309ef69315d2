"""Arrays in the user's cache folder. Any trouble with that folder costs only time."""

import contextlib
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def cache_folder() -> Path:
    if chosen := os.environ.get("FASTDL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fastdl"


class CacheEntry:
    """One file of arrays. Each `version` of a `kind` has files of its own."""

    def __init__(self, kind: str, version: int, identity: object) -> None:
        digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        self.path = cache_folder() / f"{kind}-v{version}-{digest}.npz"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lets one process fill the entry while others wait. The lock dies with its holder."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(open(self.path.with_suffix(".lock"), "a"))
                fcntl.flock(lock, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child may share the descriptor
            yield

    def load(self) -> list[NDArray[Any]] | None:
        try:
            with open(self.path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
                return list(arrays.values())
        except Exception:  # absent, or damaged in any of the ways that the archive's checks report
            return None

    def save(self, arrays: Sequence[NDArray[Any]]) -> None:
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            draft = Path(folder, self.path.name)
            np.savez(draft, *arrays)
            draft.replace(self.path)
