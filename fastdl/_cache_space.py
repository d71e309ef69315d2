"""Keeps the cache folder within its bound. An entry is a file or folder in it, named for its kind and version."""

import contextlib
import fcntl
import hashlib
import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_DEFAULT_BOUND = "100GB"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "KI": 2**10, "MI": 2**20, "GI": 2**30, "TI": 2**40}
_DISK_LEFT_FREE = 0.05
# Nothing else in the folder is ever counted or removed: users may point it at one that they also use.
_ENTRY_NAME = re.compile(r"(?P<kind>[a-z]+(-[a-z]+)*)-v\d+-[0-9a-f]{32}")


class Entry(NamedTuple):
    stem: Path
    kind: str
    paths: list[Path]
    nbytes: int
    last_used: float


def cache_folder() -> Path:
    if chosen := os.environ.get("FASTDL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fastdl"


def entry_stem(kind: str, version: int, identity: object) -> Path:
    """The entry is this path with any suffix. Its lock has the suffix .lock."""
    return cache_folder() / f"{kind}-v{version}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}"


def byte_count(name: str, size: object) -> int:
    found = re.fullmatch(r"(\d+\.?\d*(?:E\+?\d\d?)?) ?([KMGT]I?|)B?", str(size).strip().upper())
    if not found:
        raise ValueError(f"{name} must be a number of bytes, or a size such as '20GB' or '512MiB', not {size!r}")
    return min(int(float(found[1]) * _UNITS[found[2]]), 1 << 45)


def size_text(count: int) -> str:
    unit = next((unit for unit in "TGMK" if count >= _UNITS[unit]), "")
    return f"{count / _UNITS[unit]:.1f} {unit}B" if unit else f"{count} B"


def folder_bound() -> int:
    return byte_count("FASTDL_CACHE_SIZE", os.environ.get("FASTDL_CACHE_SIZE") or _DEFAULT_BOUND)


@contextlib.contextmanager
def locked(stem: Path, how: int) -> Iterator[bool]:
    """Whether flock gave the entry's lock. It dies with its holder, and an entry is removed only under it."""
    path, held = stem.with_suffix(".lock"), False
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            while not held:
                lock = stack.enter_context(open(path, "a+"))
                fcntl.flock(lock, how)
                held = os.fstat(lock.fileno()).st_nlink > 0  # or else the entry was removed meanwhile
            if how & fcntl.LOCK_EX:
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child may share the descriptor
            os.utime(path)
        yield held


def entries() -> list[Entry]:
    """The least recently used first."""
    found: dict[str, Entry] = {}
    with contextlib.suppress(OSError):
        for path in cache_folder().iterdir():
            if name := _ENTRY_NAME.fullmatch(path.name.partition(".")[0]):
                with contextlib.suppress(OSError):  # another process has removed it
                    parts = [path.lstat(), *(part.lstat() for part in path.rglob("*"))]
                    known = found.get(name[0]) or Entry(path.with_name(name[0]), name["kind"], [], 0, 0.0)
                    found[name[0]] = known._replace(
                        paths=[*known.paths, path],
                        nbytes=known.nbytes + sum(part.st_size for part in parts),
                        last_used=max(known.last_used, parts[0].st_mtime),
                    )
    return sorted(found.values(), key=lambda entry: entry.last_used)


def remove(stem: Path) -> bool:
    """False if the entry is in use, or cannot be removed."""
    with locked(stem, fcntl.LOCK_EX | fcntl.LOCK_NB) as held, contextlib.suppress(OSError):
        if held:
            for path in sorted(stem.parent.glob(f"{stem.name}*"), key=lambda path: path.suffix == ".lock"):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            return True
    return False


def make_room(wanted: int = 0) -> int:
    """Removes idle entries until `wanted` more bytes would fit. Returns how many do, here and on the disk."""
    listed = entries()
    room = folder_bound() - sum(entry.nbytes for entry in listed)
    for entry in listed:
        if room < wanted and remove(entry.stem):
            room += entry.nbytes
    try:
        disk = shutil.disk_usage(cache_folder())
    except OSError:
        return 0
    return max(0, min(room, disk.free - min(int(disk.total * _DISK_LEFT_FREE), 20 * _UNITS["G"])))


_unaccounted = math.inf


def note_growth(count: int) -> None:
    """Makes room after a process's first entry, and then now and again, since that lists the whole folder."""
    global _unaccounted
    _unaccounted += count
    if _unaccounted > folder_bound() / 100:
        _unaccounted = 0
        make_room()
