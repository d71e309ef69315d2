"""The ways in which rooms lie on disk."""

import errno
import os
import re
from typing import Literal, NamedTuple

from fastdl._errors import BadFileError

# The labels given to raw rooms, which are Pointcept's.
CLASSES = (
    "ceiling", "floor", "wall", "beam", "column", "window", "door", "table", "chair", "sofa", "bookcase", "board",
    "clutter",
)  # fmt: skip

_TEXT_SUFFIXES = ".txt", ".csv", ".tsv", ".xyz"


class Layout(NamedTuple):
    """A table has the columns xyz, colour, other features and label. Objects are files of xyz and colour."""

    kind: Literal["table", "pointcept", "text table", "objects"]
    files: list[str]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Without what macOS and editors leave behind."""
    with os.scandir(folder) as found:
        wanted = [entry for entry in found if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(wanted, key=lambda entry: entry.name)


def s3dis_rooms(root: str) -> dict[str, str]:
    """Each room's path by its name, such as Area_1_office_1, in the order of the names."""
    folders: dict[str, str] = {}
    tables: dict[str, str] = {}
    for entry in _entries(root):
        name, suffix = os.path.splitext(entry.name)
        if re.fullmatch(r"Area_\d+", entry.name) and entry.is_dir():
            folders |= {f"{entry.name}_{room.name}": room.path for room in _entries(entry.path) if room.is_dir()}
        elif "Area_" in name and suffix.lower() == ".npy":
            tables[name] = entry.path
    if not folders and not tables:
        raise FileNotFoundError(f"{root} holds neither files like Area_1_office_1.npy nor folders like Area_1")
    return dict(sorted((folders | tables).items(), key=lambda room: room[0] + ".npy"))


def area_of(name: str) -> int | None:
    return int(found[1]) if (found := re.search(r"Area_(\d+)", name)) else None


def class_name(object_file: str) -> str:
    return os.path.splitext(os.path.basename(object_file))[0].partition("_")[0].lower()


def class_of(object_file: str) -> int:
    name = class_name(object_file)
    return CLASSES.index(name if name in CLASSES else "clutter")


def layout_of(path: str) -> Layout:
    if not os.path.isdir(path):
        if not os.path.exists(path):
            raise BadFileError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if not path.lower().endswith((".npy", *_TEXT_SUFFIXES)):
            raise BadFileError(None, f"a room is a folder, or ends in .npy, {', '.join(_TEXT_SUFFIXES)}", path)
        return Layout("table" if path.lower().endswith(".npy") else "text table", [path])
    inside = {entry.name.lower(): entry.path for entry in _entries(path)}
    if "coord.npy" in inside:
        names = "coord.npy", "color.npy", "segment.npy"
        return Layout("pointcept", [inside.get(name, os.path.join(path, name)) for name in names])
    if "annotations" in inside:
        objects = [entry.path for entry in _entries(inside["annotations"])]
        return Layout("objects", [file for file in objects if file.lower().endswith(_TEXT_SUFFIXES)])
    raise BadFileError(None, "a room's folder must hold coord.npy or Annotations", path)
