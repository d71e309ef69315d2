"""Reads YOLO label files: rows of a class and a centre box, or of a class and a polygon."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdl import _core
from fastdl._ragged import Ragged

_MAX_FILE_BYTES = 16 << 20
_MAX_CLASS = 1 << 24  # float32 holds every integer up to here
_SLACK = 0.01 + 1e-9  # how far out of [0, 1] a coordinate may be, and still be clipped


class Labels(NamedTuple):
    """One item for each file. A bad file has no rows."""

    boxes: Ragged  # float32 rows of class, cx, cy, w, h
    polygons: Ragged  # float32; for each polygon its number of points, then x, y, x, y, ...
    had_duplicates: NDArray[np.bool_]
    causes: dict[int, str]


def class_name(name: object) -> str:
    """Names that look alike are equal, however a system spells their accents and spaces."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def read_labels(paths: list[str]) -> Labels:
    values, ends, files, lines, causes = _core.read_tables(paths, _MAX_FILE_BYTES)
    lengths = np.diff(ends, prepend=0)
    starts = ends - lengths
    for row in _first_of_each(files, _is_bad(values, starts, lengths)).tolist():
        causes[int(files[row])] = f"line {lines[row]}: {_fault(values[starts[row] : ends[row]])}"
    return gather_rows(Ragged.from_lengths(values, lengths), files, len(paths), causes)


def gather_rows(table: Ragged, files: NDArray[np.int64], count: int, causes: dict[int, str]) -> Labels:
    """From checked rows as label files have them. `files` rises, and says which of `count` files each is in."""
    rows = np.flatnonzero(~np.isin(files, list(causes)))
    table = table.take(rows)
    classes = table.data[table.offsets[:-1]]
    table.data.clip(0, 1, out=table.data)
    boxes = np.column_stack([classes, _centre_boxes(table)]).astype(np.float32) + 0  # -0 becomes 0
    files = files[rows]

    keys = np.column_stack([files.astype(np.int32), boxes.view(np.int32)])
    kept = np.sort(np.unique(keys.view("V24").ravel(), return_index=True)[1])
    counts = np.bincount(files[kept], minlength=count)

    outlined = kept[table.lengths[kept] > 5]
    polygons = table.take(outlined)
    polygons.data[polygons.offsets[:-1]] = polygons.lengths // 2
    sizes = np.bincount(files[outlined], polygons.lengths, count).astype(np.int64)
    return Labels(
        Ragged.from_lengths(boxes[kept], counts),
        Ragged.from_lengths(polygons.data.astype(np.float32), sizes),
        counts < np.bincount(files, minlength=count),
        causes,
    )


def _first_of_each(files: NDArray[np.int64], chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    rows = np.flatnonzero(chosen)
    return rows[np.unique(files[rows], return_index=True)[1]]


def _is_box_or_polygon(length: Any) -> Any:
    return (length >= 5) & (length % 2 == 1)


def _is_class(value: Any) -> Any:
    return (value >= 0) & (value <= _MAX_CLASS) & (value == np.floor(value))


def _is_out_of_range(value: Any) -> Any:
    return (value < -_SLACK) | (value > 1 + _SLACK)


def _is_bad(values: NDArray[np.float64], starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.bool_]:
    wrong = _is_out_of_range(values)
    wrong[starts] = ~_is_class(values[starts])
    return ~_is_box_or_polygon(lengths) | np.logical_or.reduceat(wrong, starts)


def _fault(row: NDArray[np.float64]) -> str:
    if not _is_box_or_polygon(len(row)):
        return f"{len(row)} columns; expected 5 (class cx cy w h), or a class and three or more x y points"
    if not _is_class(row[0]):
        return f"the class {row[0]:g} is not a whole number from 0 to {_MAX_CLASS}"
    stray = row[1:][_is_out_of_range(row[1:])][0]
    return f"the coordinate {stray:g} is outside 0 to 1; coordinates are fractions of the image's size"


def _centre_boxes(table: Ragged) -> NDArray[np.float64]:
    boxes = table.data[table.offsets[:-1, None] + np.arange(1, 5)]
    if len(outlined := np.flatnonzero(table.lengths > 5)):
        polygons = table.take(outlined)
        points = np.delete(polygons.data, polygons.offsets[:-1]).reshape(-1, 2)
        firsts = (polygons.offsets[:-1] - np.arange(len(outlined))) // 2
        low, high = np.minimum.reduceat(points, firsts), np.maximum.reduceat(points, firsts)
        boxes[outlined] = np.hstack([(low + high) / 2, high - low])
    return boxes


class Segments(Sequence[list[NDArray[np.float32]]]):
    """Each image's polygons as a list of (points, 2) arrays, made on demand from one array."""

    def __init__(self, packed: Ragged) -> None:
        self.packed = packed

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        rest, polygons = self.packed[range(len(self))[index]], []
        while len(rest):
            end = 1 + 2 * int(rest[0])
            polygons.append(rest[1:end].reshape(-1, 2))
            rest = rest[end:]
        return polygons


def packed_polygons(segments: Sequence[Sequence[NDArray[Any]]], images: list[int]) -> Ragged:
    """The polygons of some images, from `Segments` or from any list that a user has put in its place."""
    if isinstance(segments, Segments):
        if not len(segments.packed.data):
            return Ragged(segments.packed.data, np.zeros(len(images) + 1, np.int64))
        return segments.packed.take(np.array(images) % len(segments))
    return Ragged.of([pack(segments[image]) for image in images])


def pack(polygons: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    points = [np.reshape(polygon, (-1, 2)) for polygon in polygons]
    return np.concatenate([np.empty(0), *(np.append(len(p), p) for p in points)])
