"""Reads the `data.yaml` of YOLOv5 and Ultralytics. Nothing in it is ever run or downloaded."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from fastdl._errors import BadFileError
from fastdl.detection.files import portable, read_limited
from fastdl.detection.labels import class_name

SUFFIXES = (".yaml", ".yml")

_MAX_BYTES = 4 << 20
_MAX_CLASSES = 1 << 20
_NULL = ("", "~", "null", "Null", "NULL", "None")
_VALIDATION = ("val", "valid", "validation")
_SPLITS = ("train", *_VALIDATION, "test")


class Split(NamedTuple):
    places: list[str]  # folders, list files and COCO files
    names: list[str] | None


def read_split(path: str, split: str) -> Split:
    with _settings(path) as settings:
        return Split(_places(settings, os.path.dirname(path), split), _names(settings))


def splits_of(path: str) -> list[str]:
    with _settings(path) as settings:
        return [split for split in _SPLITS if split in settings]


@contextlib.contextmanager
def _settings(path: str) -> Iterator[dict[str, Any]]:
    """What is wrong with them is blamed on the file."""
    try:
        # This loader builds no objects and keeps scalars as text, so a class called "no" or "007" keeps its name.
        settings = yaml.load(read_limited(path, _MAX_BYTES, "a data.yaml"), yaml.BaseLoader)
        if not isinstance(settings, dict):
            raise ValueError("expected keys such as train, val and names")
        yield {key: value for key, value in settings.items() if value not in _NULL}
    except RecursionError:
        raise BadFileError(None, "its values are nested too deeply", path) from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadFileError(None, str(error).replace('in "<byte string>", ', "at "), path) from None


def _texts(value: Any, key: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must be text, or a list of texts")
    return items


def _places(settings: dict[str, Any], folder: str, split: str) -> list[str]:
    key = next((key for key in (split, *_VALIDATION * (split in _VALIDATION)) if key in settings), None)
    if key is None:
        present = ", ".join(key for key in _SPLITS if key in settings) or "none"
        raise ValueError(f"it has no split {split!r}; its splits are {present}")
    if not isinstance(root := settings.get("path", "."), str):
        raise ValueError("path must name one folder")
    root = os.path.expanduser(portable(root))
    # YOLOv5's files give `path` from the working directory. A bare "." there would find another data set's images.
    roots = [os.path.join(folder, root), *([root] if os.path.normpath(root) != "." else [])]

    places = []
    for entry in _texts(settings[key], key):
        entry = os.path.expanduser(portable(entry))
        # Roboflow writes ../train/images for a folder that lies beside the file.
        tried = [os.path.join(root, form) for form in (entry, entry.removeprefix("../")) for root in roots]
        if (place := next(filter(os.path.exists, tried), None)) is None:
            remedy = ". fastdl never runs the file's `download`; fetch the data first" * ("download" in settings)
            raise ValueError(f"its {key} split is not at {' or '.join(dict.fromkeys(tried))}{remedy}")
        tidy = os.path.normpath(place)  # the same file, unless a ".." follows a link
        places.append(tidy if os.path.realpath(tidy) == os.path.realpath(place) else place)
    return places


def _names(settings: dict[str, Any]) -> list[str] | None:
    names, count = settings.get("names"), settings.get("nc")
    if count is not None and not (isinstance(count, str) and count.isdecimal() and 0 < int(count) <= _MAX_CLASSES):
        raise ValueError(f"nc must be a whole number from 1 to {_MAX_CLASSES}")
    if names is None:
        return None if count is None else list(map(str, range(int(count))))
    if isinstance(names, dict):
        if missing := [number for number in range(len(names)) if str(number) not in names]:
            raise ValueError(f"names must number its classes from 0 to {len(names) - 1}, but has no {missing[0]}")
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list):
        raise ValueError("names must be a list, or a mapping from class numbers")
    if count is not None and int(count) != len(names):
        raise ValueError(f"nc is {count}, but there are {len(names)} names")
    return list(map(class_name, _texts(names, "each of names")))
