"""Checks every pair of image and label file, on threads, and remembers the pairs that have not changed."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from fastdl import _core
from fastdl._cache import CacheEntry
from fastdl._chunks import in_chunks
from fastdl._errors import Problem, printable
from fastdl._machine import is_first_local_rank
from fastdl._ragged import Ragged, join_columns
from fastdl.detection.files import label_path, log
from fastdl.detection.labels import read_labels
from fastdl.images.sources import upright_sizes

_CACHE_VERSION = 1
_MIN_SIDE = 10
_PAIR = np.dtype([("stamp", np.uint64), ("size", np.int32, 2), ("found", np.bool_), ("duplicates", np.bool_)])
_UNKNOWN = 0  # the stamp of a pair that was written too recently to be told from its next version


@dataclass
class Scan:
    """Good pairs, and the cause for each bad one."""

    pairs: NDArray[np.void]
    boxes: Ragged
    polygons: Ragged
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def from_columns(cls, columns: Sequence[NDArray[Any]], problems: list[Problem]) -> "Scan":
        pairs, boxes, box_counts, polygons, polygon_sizes = columns
        return cls(
            pairs, Ragged.from_lengths(boxes, box_counts), Ragged.from_lengths(polygons, polygon_sizes), problems
        )

    @classmethod
    def joined(cls, parts: Sequence["Scan"]) -> "Scan":
        problems = [problem for part in parts for problem in part.problems]
        return cls.from_columns(join_columns(part.columns() for part in parts), problems)

    def columns(self) -> list[NDArray[Any]]:
        return [self.pairs, self.boxes.data, self.boxes.lengths, self.polygons.data, self.polygons.lengths]

    def take(self, items: NDArray[np.int64]) -> "Scan":
        if np.array_equal(items, np.arange(len(self.pairs))):
            return self
        return Scan(self.pairs[items], self.boxes.take(items), self.polygons.take(items), self.problems)

    def counts(self) -> NDArray[np.int64]:
        found = self.pairs["found"]
        empty = found & (self.boxes.lengths == 0)
        return np.array([found.sum(), (~found).sum(), empty.sum(), self.pairs["duplicates"].sum(), len(self.problems)])


def scan(
    images: list[str], places: list[str], prefix: str, labelled: bool = True
) -> tuple[NDArray[np.int64], Scan, bool]:
    """The positions of the good images, what is known of each, and whether all of that came from the cache.

    Label files are looked for only if `labelled`.
    """
    entry = CacheEntry("labels", _CACHE_VERSION, [(place, os.path.abspath(place)) for place in places])
    # Stamps are taken before the files are read, so that an edit in between is noticed next time.
    stamps = np.concatenate(list(in_chunks(len(images), lambda part: _stamps(images[part], labelled))))
    with entry.locked():
        known = _load(entry)
        rows = _find(stamps, known.pairs["stamp"])
        new = np.flatnonzero(rows < 0)
        if len(new):
            counts = known.take(rows[rows >= 0]).counts()
            good, known = _extend(
                known, [images[i] for i in new], stamps[new], _title(places, prefix), counts, labelled
            )
            rows[new[good]] = np.arange(len(known.pairs) - good.sum(), len(known.pairs))
        result = known.take(rows[rows >= 0])
        if has_grown := len(new) > len(result.problems):
            entry.save(result.columns())
    return np.flatnonzero(rows >= 0), result, not has_grown and len(result.pairs) > 0


def report(result: Scan, places: list[str], prefix: str, is_cached: bool) -> None:
    if is_first_local_rank():
        print(f"{_title(places, prefix)}: {_describe(result.counts())}{' (cached)' * is_cached}", file=sys.stderr)
        for problem in result.problems:
            log.warning("%sLeft out %s", prefix, problem)


def label_files(images: list[str]) -> tuple[list[str], NDArray[np.uint64], NDArray[np.bool_]]:
    """Their paths, their stamps (0 if absent), and whether those can be trusted."""
    paths = [label_path(image) for image in images]
    stamps, settled = _core.stamp_files(paths)
    absent = np.flatnonzero(stamps == 0)
    upper = [paths[i][:-3] + "TXT" for i in absent]
    for i, path, stamp, calm in zip(absent, upper, *_core.stamp_files(upper), strict=True):
        if stamp:
            paths[i], stamps[i], settled[i] = path, stamp, calm
    return paths, stamps, settled


def _title(places: list[str], prefix: str) -> str:
    return f"{prefix}Scanning {printable(', '.join(places))}"


def _describe(counts: NDArray[np.int64]) -> str:
    return "{} found, {} missing, {} empty, {} duplicate, {} corrupt".format(*counts)


def _label_files(images: list[str], labelled: bool) -> tuple[list[str], NDArray[np.uint64], NDArray[np.bool_]]:
    return label_files(images) if labelled else ([], np.zeros(len(images), np.uint64), np.ones(len(images), np.bool_))


def _stamps(images: list[str], labelled: bool) -> NDArray[np.uint64]:
    image_stamps, image_settled = _core.stamp_files(images)
    _, label_stamps, label_settled = _label_files(images, labelled)
    stamps = image_stamps + label_stamps * np.uint64(0x9E3779B97F4A7C15)
    return np.where(image_settled & label_settled & (image_stamps != 0), stamps, np.uint64(_UNKNOWN))


def _find(stamps: NDArray[np.uint64], known: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Each stamp's position among the known ones, or -1."""
    rows = np.arange(len(stamps))
    if not np.array_equal(stamps, known):
        known = np.append(known, np.uint64(_UNKNOWN))
        order = np.argsort(known)
        rows = order[np.searchsorted(known[order], stamps).clip(max=len(known) - 1)]
    return np.where((known[rows] == stamps) & (stamps != _UNKNOWN), rows, -1)


def _extend(
    known: Scan, images: list[str], stamps: NDArray[np.uint64], title: str, counts: NDArray[np.int64], labelled: bool
) -> tuple[NDArray[np.bool_], Scan]:
    """Which of the images are good, and `known` followed by those. `counts` starts the progress bar's."""
    problems: list[Problem] = []

    def parts() -> Iterator[list[NDArray[Any]]]:
        yield [np.zeros(0, np.bool_), *known.columns()]
        with tqdm(desc=title, total=len(images), leave=False, disable=not is_first_local_rank()) as bar:
            for good, part in in_chunks(len(images), lambda part: _check(images[part], stamps[part], labelled)):
                problems.extend(part.problems)
                counts[:] += part.counts()
                bar.set_postfix_str(_describe(counts), refresh=False)
                bar.update(len(good))
                yield [good, *part.columns()]

    good, *columns = join_columns(parts())
    return good, Scan.from_columns(columns, problems)


def _check(images: list[str], stamps: NDArray[np.uint64], labelled: bool) -> tuple[NDArray[np.bool_], Scan]:
    pairs = np.zeros(len(images), _PAIR)
    pairs["stamp"] = stamps
    pairs["size"], causes = upright_sizes(images)
    for i in np.flatnonzero(pairs["size"].min(axis=1) < _MIN_SIDE).tolist():
        causes.setdefault(i, "it is {}x{}; each side needs {} pixels".format(*pairs["size"][i], _MIN_SIDE))

    paths, label_stamps, settled = _label_files(images, labelled)
    # An unsettled absence is a file that cannot be looked at, which reading it will explain.
    pairs["found"] = (label_stamps != 0) | ~settled
    present = np.flatnonzero(pairs["found"])
    labels = read_labels([paths[i] for i in present])
    pairs["duplicates"][present] = labels.had_duplicates
    for position, cause in labels.causes.items():
        causes.setdefault(i := int(present[position]), f"its labels {paths[i]}: {cause}")

    def spread(items: Ragged) -> Ragged:
        lengths = np.zeros(len(images), np.int64)
        lengths[present] = items.lengths
        return Ragged.from_lengths(items.data, lengths)

    good = ~np.isin(np.arange(len(images)), list(causes))
    problems = [Problem(images[i], causes[i]) for i in sorted(causes)]
    return good, Scan(pairs, spread(labels.boxes), spread(labels.polygons), problems).take(np.flatnonzero(good))


def _load(entry: CacheEntry) -> Scan:
    if columns := entry.load():
        return Scan.from_columns(columns, [])
    nothing = read_labels([])
    return Scan(np.zeros(0, _PAIR), nothing.boxes, nothing.polygons)
