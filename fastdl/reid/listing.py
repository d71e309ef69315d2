"""Reads identities and cameras from file names and from list files."""

import os
import re
import warnings
from pathlib import Path

from fastdl._errors import Problem

Labelled = tuple[str, int, int]  # path, pid, zero-based camera

_FILE_NAME = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE | re.ASCII)
_LIST_ROW = re.compile(r"((?:.*/)?[^/_]*_[^/_]*_(0*[1-9]\d*)_[^/]*\.\w+)\s+(\d+)", re.ASCII)
_OTHER_IMAGES = ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"
_JUNK = -1


def _refuse(bad: list[Problem] | None, path: str, cause: str, joint: str = ": ") -> None:
    """A caller that passes `bad` collects the faults there, instead of stopping at the first."""
    if bad is None:
        raise ValueError(path + joint + cause)
    bad.append(Problem(path, cause))


def from_names(folder: str, pids: range | None, cameras: range, bad: list[Problem] | None = None) -> list[Labelled]:
    """The folder's `<pid>_c<camera>*.jpg` in sorted order, without the junk identity."""
    items, prefix, passed_over = [], os.path.join(folder, ""), []
    for name in sorted(os.listdir(folder)):
        if name.startswith("."):  # such as the ._ twin that macOS leaves
            continue
        if name[-4:].lower() != ".jpg":
            passed_over += [name] * name.lower().endswith(_OTHER_IMAGES)
            continue
        if not (found := _FILE_NAME.match(name)):
            _refuse(bad, prefix + name, "the name must begin with <identity>_c<camera>, as in 0309_c3s2_01.jpg")
            continue
        pid, camera = int(found[1]), int(found[2])
        if pid == _JUNK:
            continue
        if camera not in cameras or (pids and pid not in pids):
            what, value, known = ("identity", pid, pids) if pids and camera in cameras else ("camera", camera, cameras)
            _refuse(bad, prefix + name, f"{what} {value} is not from {known[0]} to {known[-1]}")
            continue
        items.append((prefix + name, pid, camera - 1))
    others = f"{len(passed_over)} images that do not end in .jpg, such as {passed_over[0]}" if passed_over else ""
    if not items:
        raise RuntimeError(f"{folder} has no .jpg image of an identity" + (others and f", but {others}"))
    if others:
        warnings.warn(f"{folder} has {others}; they are left out", stacklevel=2)
    return items


def from_list(list_path: str, folder: str, bad: list[Problem] | None = None) -> list[Labelled]:
    """Rows are `<path within folder> <pid>`. The camera is the third `_` field of the file's name."""
    try:
        text = Path(list_path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{list_path} is not UTF-8 text ({error}); save it as UTF-8") from None
    items, prefix = [], os.path.join(folder, "")
    for number, line in enumerate(text.replace("\\", "/").split("\n"), 1):
        if not (row := line.strip()):
            continue
        if not (found := len(row) < 4096 and _LIST_ROW.fullmatch(row)):
            expected = "a path and an identity, as in '0007/0007_000_01_0303morning_0015_0.jpg 7'"
            _refuse(bad, list_path, f"line {number}: expected {expected}, not {row[:200]!r}", ", ")
            continue
        items.append((prefix + found[1], int(found[3]), int(found[2]) - 1))
    if not items:
        raise ValueError(f"{list_path} lists no images")
    return items
