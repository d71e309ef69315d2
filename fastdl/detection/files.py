"""Finds a data set's images, and the label file of each."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize

from fastdl._errors import BadFileError
from fastdl.detection.profiles import YOLOV5, Profile

Location = str | os.PathLike[str]

_IMAGE_SUFFIXES = (*YOLOV5.suffixes, ".avif", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pgm", ".ppm")
_MAX_LIST_BYTES = 4 << 30

log = logging.getLogger("fastdl")


def locations(path: Location | Iterable[Location]) -> list[str]:
    return [portable(os.fspath(place)) for place in ([path] if isinstance(path, str | os.PathLike) else path)]


def portable(path: str) -> str:
    """A path from another system, as it is spelt here: Windows writes backslashes, and macOS splits off accents."""
    if (path.isascii() and "\\" not in path) or os.path.exists(path):
        return path
    path = path.replace("\\", "/")
    return next(filter(os.path.exists, (path, normalize("NFC", path), normalize("NFD", path))), path)


def read_limited(path: str, limit: int, kind: str) -> bytes:
    _check_size(path, limit, kind)
    return Path(path).read_bytes()


def _check_size(path: str, limit: int, kind: str) -> None:
    size = os.path.getsize(path)
    if not os.path.isfile(path):
        raise BadFileError(None, f"not a regular file; expected {kind}", path)
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise BadFileError(None, f"larger than the limit of {amount} for {kind}", path)


def find_images(places: list[str], profile: Profile) -> list[str]:
    images: list[str] = []
    for place in places:
        images += _in_folder(str(Path(place)), profile) if os.path.isdir(place) else _in_list(place)
    if not images:
        depth = "" if profile.recursive else "; subfolders are not searched"
        raise FileNotFoundError(f"no images ({' '.join(profile.suffixes)}) in {', '.join(places) or 'path'}{depth}")
    images.sort()
    return images


def label_path(image: str) -> str:
    """The last `images` folder becomes `labels`, and the suffix `.txt`."""
    before, found, after = f"/{image}".rpartition("/images/")
    path = (f"{before}/labels/{after}" if found else after)[1:]
    dot = path.rfind(".")
    return (path[:dot] if dot > path.rfind("/") else path) + ".txt"


def _in_folder(root: str, profile: Profile) -> list[str]:
    images = []
    passed_over: Counter[str] = Counter()
    # Links are followed, but never back into a folder that is being walked.
    folders: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while folders:
        folder, above = folders.pop()
        if (real := os.path.realpath(folder)) in above:
            continue
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name.lower()
                if name.startswith("."):  # also the ._ twins that macOS leaves
                    continue
                if entry.is_dir():
                    folders += [(entry.path, (*above, real))] if profile.recursive else []
                elif name.endswith(profile.suffixes):
                    images.append(entry.path)
                elif name.endswith(_IMAGE_SUFFIXES):
                    passed_over[name[name.rfind(".") :]] += 1
    for suffix, count in passed_over.items():
        log.warning("%s: %d %s files are not used; a list file can name images of any suffix", root, count, suffix)
    return images


def _in_list(path: str) -> list[str]:
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist; expected a folder of images, or a text file that lists them")
    if path.lower().endswith((*_IMAGE_SUFFIXES, ".yaml", ".yml", ".json")) or not os.path.isfile(path):
        raise BadFileError(None, "expected a folder of images, or a text file that lists them", path)
    _check_size(path, _MAX_LIST_BYTES, "a list of images")
    folder = os.path.join(os.path.dirname(path), "")
    images = []
    # Bytes that are not UTF-8 pass through, as they do in the file names themselves.
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as lines:
        for line in filter(None, map(str.strip, lines)):
            if "\0" in line:
                raise BadFileError(None, "the text is UTF-16 or binary; save the list of images as UTF-8", path)
            if line[0] == line[-1] == '"':  # from a spreadsheet, or from Windows' "Copy as path"
                line = line[1:-1].replace('""', '"')
            images.append(portable(folder + line[2:] if line.startswith(("./", ".\\")) else line))
    return images
