"""From the places that a user names to checked images and their labels, whatever the format."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastdl._arguments import checked, positive
from fastdl._errors import Problem
from fastdl.detection import coco, data_yaml
from fastdl.detection.coco_file import read_coco_file
from fastdl.detection.files import Location, find_images, log
from fastdl.detection.labels import class_name
from fastdl.detection.profiles import Profile
from fastdl.detection.scan import Scan, report, scan


@dataclass
class Catalogue:
    images: list[str]
    scan: Scan
    names: list[str] | None
    is_cached: bool
    # Only COCO files have these.
    category_ids: list[Any] | None = None
    image_ids: dict[str, Any] | None = None

    def leave_out(self, causes: dict[int, str]) -> None:
        if causes:
            self.scan.problems += [Problem(self.images[i], causes[i]) for i in sorted(causes)]
            kept = np.delete(np.arange(len(self.images)), list(causes))
            self.images, self.scan = [self.images[i] for i in kept], self.scan.take(kept)


def collect(
    places: list[str],
    profile: Profile,
    prefix: str = "",
    *,
    split: str | None = None,
    default_split: str = "train",
    image_folder: Location | None = None,
    names: Iterable[str] | None = None,
    fraction: float = 1.0,
    single_cls: bool = False,
    quiet: bool = False,
) -> Catalogue:
    """Unless `quiet`, prints the counts, and logs the pairs that are left out."""
    if isinstance(names, str):
        raise TypeError(f"names must be a list of class names, not {names!r}")
    places, known = _opened(places, split, default_split, None if names is None else list(map(class_name, names)))
    is_coco = [place.lower().endswith(".json") and not os.path.isdir(place) for place in places]
    if places and all(is_coco):
        found = _from_coco(places, prefix, None if image_folder is None else os.fspath(image_folder), known, fraction)
    elif any(is_coco):
        raise ValueError(f"COCO JSON cannot be mixed with folders and list files, as in {', '.join(places)}")
    elif image_folder is not None:
        raise ValueError(f"image_folder is for COCO JSON, not for {', '.join(places)}")
    else:
        images = find_images(places, profile)
        del images[_share(len(images), fraction) :]
        good, pairs, is_cached = scan(images, places, prefix)
        found = Catalogue([images[i] for i in good] if pairs.problems else images, pairs, known, is_cached)
        if known is not None and not single_cls:
            found.leave_out(_beyond(pairs, len(known)))
    if not quiet:
        report(found.scan, places, prefix, found.is_cached)
    return found


def _opened(
    places: list[str], split: str | None, default_split: str, names: list[str] | None
) -> tuple[list[str], list[str] | None]:
    """The places, with each data.yaml replaced by those of its split; and the class names."""
    files = [place for place in places if place.lower().endswith(data_yaml.SUFFIXES) and not os.path.isdir(place)]
    if split is not None and not files:
        raise ValueError(f"split={split!r} chooses from a data.yaml, but the path is {', '.join(places)}")
    splits = {file: data_yaml.read_split(file, split or default_split) for file in files}
    for file, (_, own) in splits.items():
        names = own if names is None else names
        if own is not None and own != names:
            raise ValueError(f"{file} names its classes {own!r:.200}, but the others are {names!r:.200}")
    return [inner for place in places for inner in (splits[place].places if place in splits else [place])], names


def _share(count: int, fraction: float) -> int:
    """As in Ultralytics, a number above 1 is a count of images."""
    if not (share := checked("fraction", fraction, 1 << 31)):
        raise ValueError("fraction must be above 0")
    return positive("a fraction above 1", fraction) if share > 1 else max(round(count * share), 1)


def _beyond(pairs: Scan, count: int) -> dict[int, str]:
    rows = np.flatnonzero(pairs.boxes.data[:, 0] >= count)
    owners = np.searchsorted(pairs.boxes.offsets, rows, side="right") - 1
    return {
        owner: f"its labels have the class {number:g}, but the data set's classes are 0 to {count - 1}"
        for owner, number in zip(owners.tolist(), pairs.boxes.data[rows, 0].tolist(), strict=True)
    }


def _from_coco(
    paths: list[str], prefix: str, folder: str | None, names: Sequence[str] | None, fraction: float
) -> Catalogue:
    files = [read_coco_file(path) for path in paths]
    if names is None and any(file.names != files[0].names for file in files):
        raise ValueError(f"{', '.join(paths)} have different categories; pass names= to number the classes")
    names = list(files[0].names if names is None else names)
    category_ids: list[Any] = [None] * len(names)
    image_ids: dict[str, Any] = {}
    images, parts = [], []
    is_cached = True
    remaining = _share(sum(len(file.file_names) for file in files), fraction)
    for path, file in zip(paths, files, strict=True):
        numbers, listed = coco.class_numbers(path, file, names), coco.image_paths(path, file, folder)
        order = np.array(sorted(range(len(listed)), key=listed.__getitem__)[:remaining], np.int64)
        if not len(order):
            break
        remaining -= len(order)
        good, pairs, was_cached = scan([listed[i] for i in order], [path], prefix, labelled=False)
        chosen = order[good]
        part = Catalogue([listed[i] for i in chosen], pairs, names, was_cached)
        labels = coco.labels_of(path, file, numbers, chosen, part.images, pairs.pairs["size"])
        pairs.boxes, pairs.polygons = labels.boxes, labels.polygons
        pairs.pairs["found"], pairs.pairs["duplicates"] = True, labels.had_duplicates
        part.leave_out(labels.causes)

        if file.notes:
            log.warning("%s%s: %s are not used", prefix, path, " and ".join(file.notes))
        for number, identifier in zip(numbers.tolist(), file.category_ids, strict=True):
            if number >= 0:
                category_ids[number] = identifier
        image_ids.update(zip(listed, file.image_ids, strict=True))
        images += part.images
        parts.append(part.scan)
        is_cached &= was_cached
    return Catalogue(images, Scan.joined(parts), names, is_cached, category_ids, image_ids)
