"""Keeps only the objects of some classes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastdl._jit import kernel
from fastdl._ragged import Ragged
from fastdl.detection.boxes import find_polygon
from fastdl.detection.labels import class_name

Classes = int | str | Iterable[int | str]


def keep_classes(
    boxes: Ragged, polygons: Ragged, classes: Classes, names: Sequence[str] | None
) -> tuple[Ragged, Ragged]:
    """Every image stays, and every class keeps its number."""
    listed = classes.tolist() if hasattr(classes, "tolist") else classes
    wanted = [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else listed
    keep = np.isin(boxes.data[:, 0], [number for item in wanted for number in _numbers(item, names)])
    if len(polygons.data):
        polygons = _masked(polygons, _points_of(boxes.data, boxes.offsets, keep, polygons.data, polygons.offsets))
    return _masked(boxes, keep), polygons


def _numbers(item: Any, names: Sequence[str] | None) -> list[int]:
    if isinstance(item, str):
        if names is None:
            raise ValueError(f"classes has {item!r}, but the data set has no names; pass names=, or class numbers")
        if class_name(item) not in names:
            raise ValueError(f"classes has {item!r}, which is not among {names!r:.300}")
        return [number for number, name in enumerate(names) if name == class_name(item)]
    if not hasattr(item, "__index__") or isinstance(item, bool):
        raise TypeError(f"classes must hold class numbers or names, not {item!r}")
    if item < 0 or (names is not None and item >= len(names)):
        raise ValueError(f"classes has {item}, but classes run from 0" + (f" to {len(names) - 1}" if names else ""))
    return [operator.index(item)]


def _masked(items: Ragged, keep: NDArray[np.bool_]) -> Ragged:
    kept = np.flatnonzero(keep)
    return Ragged(items.data[kept], np.searchsorted(kept, items.offsets))


@kernel
def _points_of(
    rows: NDArray[Any],
    row_offsets: NDArray[np.int64],
    keep: NDArray[np.bool_],
    points: NDArray[Any],
    point_offsets: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Which of the packed polygons' values belong to the rows that are kept."""
    kept = np.zeros(len(points), np.bool_)
    for image in range(len(row_offsets) - 1):
        at = point_offsets[image]
        for r in range(row_offsets[image], row_offsets[image + 1]):
            x, y, across, down = rows[r, 1], rows[r, 2], rows[r, 3] / 2, rows[r, 4] / 2
            start, end = find_polygon(
                points, at, point_offsets[image + 1], (x - across, y - down, x + across, y + down)
            )
            if end > 0:
                at = end
                kept[start - 1 : end] = keep[r]
    return kept
