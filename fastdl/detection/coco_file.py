"""Parses a COCO JSON file into arrays, which are cached."""

import json
import math
import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastdl import _core
from fastdl._cache import CacheEntry
from fastdl._errors import BadFileError
from fastdl._ragged import Ragged
from fastdl.detection.files import read_limited
from fastdl.detection.labels import class_name

_CACHE_VERSION = 1
_MAX_BYTES = 8 << 30
_MAX_COORDINATE = 1e9
_OUTLINE_SLACK = 1.5  # pixels by which a polygon's bounds may miss its box; tools round the two differently


@dataclass
class CocoFile:
    file_names: list[str]
    image_ids: list[Any]
    names: list[str]  # in the order of their ids
    category_ids: list[Any]
    causes: list[str]  # for each image, why it cannot be used, or ""
    notes: list[str]  # about annotations that were passed over
    sizes: NDArray[np.float64]  # the (width, height) that each image's annotations refer to, or zeros
    owners: NDArray[np.int64]  # each object's image, in rising order
    categories: NDArray[np.int64]  # each object's position in `names`
    outlines: Ragged  # each object's (x, y) in pixels: a box's two corners, or a polygon with the box's bounds


def read_coco_file(path: str) -> CocoFile:
    entry = CacheEntry("coco", _CACHE_VERSION, os.path.abspath(path))
    stamp, settled = _core.stamp_files([path])
    with entry.locked():
        if (held := entry.load()) and settled[0] and np.array_equal(held[0], stamp):
            return CocoFile(*json.loads(held[1].tobytes()), *held[2:5], Ragged(*held[5:]))  # type: ignore[call-arg]
        try:
            found = _parse(json.loads(read_limited(path, _MAX_BYTES, "COCO JSON"), object_hook=_with_packed_outline))
        except RecursionError:
            raise BadFileError(None, "its values are nested too deeply", path) from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise BadFileError(None, f"not valid JSON in UTF-8 or UTF-16: {error}", path) from None
        except ValueError as error:
            raise BadFileError(None, str(error), path) from None
        if settled[0]:
            *lists, sizes, owners, categories, outlines = vars(found).values()
            text = np.frombuffer(json.dumps(lists).encode(), np.uint8)
            entry.save([stamp, text, sizes, owners, categories, outlines.data, outlines.offsets])
    return found


def _with_packed_outline(record: dict[str, Any]) -> dict[str, Any]:
    """Packs polygons as they are parsed: as lists they would take eight times the memory."""
    if isinstance(parts := record.get("segmentation"), list):
        try:
            record["segmentation"] = _joined(parts if parts and isinstance(parts[0], list) else [parts])
        except (TypeError, OverflowError):
            record["segmentation"] = None  # the box stands alone, as it does for a mask
    return record


def _joined(parts: list[Any]) -> "array[float]":
    """One outline. It walks to each further part and back along the same line, which encloses nothing."""
    parts = [part for part in parts if len(part) >= 6 and len(part) % 2 == 0]
    outline = array("f", parts[0] if parts else [])
    for part in parts[1:]:
        outline.extend([*parts[0][:2], *part, *part[:2]])
    return outline


def _records(content: Any, key: str, *fields: str) -> Iterator[dict[str, Any]]:
    if not isinstance(content, dict) or not isinstance(content.get(key), list):
        raise ValueError(f"it has no list of {key}; expected COCO JSON with images, annotations and categories")
    for position, record in enumerate(content[key]):
        for field in fields:
            if not isinstance(record, dict) or not isinstance(record.get(field), str | int | float):
                raise ValueError(f"{key}[{position}] has no {field}")
        yield record


def _key(identifier: str | float) -> str:
    """7, 7.0 and "7" are one id: tools and spreadsheets mix them."""
    return str(identifier).removesuffix(".0")


def _positions(records: list[dict[str, Any]], kind: str) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, record in enumerate(records):
        if positions.setdefault(_key(record["id"]), position) != position:
            raise ValueError(f"two {kind} have the id {record['id']!r}")
    return positions


def _size(image: dict[str, Any]) -> tuple[float, float]:
    try:
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        if all(0 <= side < _MAX_COORDINATE for side in size):
            return size
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"the width or height of {image['file_name']} is not a number of pixels")


def _corners(box: Any, outline: Any) -> tuple[float, float, float, float]:
    if not box and outline:
        box = [left := min(outline[::2]), top := min(outline[1::2]), max(outline[::2]) - left, max(outline[1::2]) - top]
    try:
        x, y, width, height = map(float, box if isinstance(box, list) else ())
    except (TypeError, ValueError, OverflowError):
        x = y = width = height = math.nan
    if not (width >= 0 and height >= 0 and abs(x) + abs(y) + width + height < _MAX_COORDINATE):
        raise ValueError(f"its bbox is {box!r:.60}; expected [x, y, width, height]")
    return x, y, x + width, y + height


def _parse(content: Any) -> CocoFile:
    images = list(_records(content, "images", "id", "file_name"))
    categories = list(_records(content, "categories", "id", "name"))
    if all(_key(category["id"]).isdecimal() for category in categories):
        categories.sort(key=lambda category: int(_key(category["id"])))
    image_at, category_at = _positions(images, "images"), _positions(categories, "categories")
    content.setdefault("annotations", [])  # a test split has none

    causes = [""] * len(images)
    owners, classes, corners, points, lengths = array("q"), array("q"), array("d"), array("f"), array("q")
    crowds = strays = flat = 0
    for position, record in enumerate(_records(content, "annotations", "image_id", "category_id")):
        if (owner := image_at.get(_key(record["image_id"]))) is None:
            strays += 1
            continue
        if record.get("iscrowd") in (1, "1", "true", "True"):
            crowds += 1
            continue
        outline = record["segmentation"] if isinstance(record.get("segmentation"), array) else ()
        try:
            box = _corners(record.get("bbox"), outline)
            if (category := category_at.get(_key(record["category_id"]))) is None:
                raise ValueError(f"its category_id {record['category_id']!r} is not among the categories")
        except ValueError as error:
            causes[owner] = causes[owner] or f"annotations[{position}]: {error}"
            continue
        if box[0] == box[2] or box[1] == box[3]:
            flat += 1
            continue
        owners.append(owner)
        classes.append(category)
        corners.extend(box)
        points.extend(outline)
        lengths.append(len(outline) // 2)
    if corners and max(corners) <= 1.01:
        raise ValueError("every bbox lies within 0 to 1, but COCO's are in pixels")

    order = np.argsort(owners, kind="stable")
    polygons = Ragged.from_lengths(np.asarray(points).reshape(-1, 2), lengths)
    passed_over = {"crowd annotations": crowds, "annotations of no listed image": strays, "boxes of no area": flat}
    return CocoFile(
        [str(image["file_name"]) for image in images],
        [image["id"] for image in images],
        [class_name(category["name"]) for category in categories],
        [category["id"] for category in categories],
        causes,
        [f"{count} {kind}" for kind, count in passed_over.items() if count],
        np.array([_size(image) for image in images]).reshape(-1, 2),
        np.asarray(owners)[order],
        np.asarray(classes)[order],
        _outlines(np.asarray(corners, np.float32).reshape(-1, 2, 2), polygons, order),
    )


def _outlines(boxes: NDArray[np.float32], polygons: Ragged, order: NDArray[np.int64]) -> Ragged:
    """The box is what a model is judged by, so a polygon is fitted to it, or dropped if it is too far off."""
    outlined = np.flatnonzero(polygons.lengths)
    lengths, (low, high) = polygons.lengths[outlined], boxes[outlined].swapaxes(0, 1)
    least, most = (reduce.reduceat(polygons.data, polygons.offsets[outlined]) for reduce in (np.minimum, np.maximum))
    points = polygons.data
    with np.errstate(all="ignore"):
        fits = ((abs(least - low) <= _OUTLINE_SLACK) & (abs(most - high) <= _OUTLINE_SLACK) & (most > least)).all(
            axis=1
        )
        points -= np.repeat(least, lengths, axis=0)
        points *= np.repeat((high - low) / (most - least), lengths, axis=0)
        points += np.repeat(low, lengths, axis=0)

    both = Ragged.from_lengths(np.vstack([boxes.reshape(-1, 2), points]), np.append(np.full(len(boxes), 2), lengths))
    chosen = np.arange(len(boxes))
    chosen[outlined[fits]] = len(boxes) + np.flatnonzero(fits)
    return both.take(chosen[order])
