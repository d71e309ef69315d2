"""Matches a COCO file with its images on disk, and turns its objects into YOLO's rows."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastdl._errors import BadFileError
from fastdl._ragged import Ragged
from fastdl.detection.coco_file import CocoFile
from fastdl.detection.files import log, portable
from fastdl.detection.labels import Labels, gather_rows
from fastdl.images.sources import orientation_of

_NAMES_TRIED = 64  # in each folder that may hold the images


def image_paths(path: str, coco: CocoFile, folder: str | None) -> list[str]:
    """Without a `folder`, the one where the usual layouts keep them."""
    names = [name.replace("\\", "/") for name in coco.file_names]
    if not names:
        raise BadFileError(None, "it lists no images", path)
    if broken := [name for name in names if "\0" in name]:
        raise BadFileError(None, f"the file_name {broken[0]!r} holds a NUL character", path)
    folders = _usual_folders(Path(path)) if folder is None else [portable(folder)]
    # Labelling tools write paths from the machine that they ran on.
    bare = [os.path.basename(name) for name in names]
    for form in [names, bare] if len(set(bare)) == len(set(names)) else [names]:
        sample = form[:: -(-len(form) // _NAMES_TRIED)]
        found = {place: sum(os.path.isfile(_within(place, name)) for name in sample) for place in folders}
        if most := max(found.values()):
            best = [place for place in folders if found[place] == most]
            if len({tuple(os.path.realpath(_within(place, name)) for name in sample) for place in best}) > 1:
                raise BadFileError(None, f"its images could be in {' or '.join(best)}; pass image_folder=", path)
            return [_within(best[0], name) for name in form]
    raise FileNotFoundError(
        f"{path}: its images, such as {names[0]}, are not in {', '.join(folders)}; pass their folder as image_folder="
    )


def _within(folder: str, name: str) -> str:
    return portable(os.path.join(folder, name))


def _usual_folders(path: Path) -> list[str]:
    split = path.stem.rpartition("_")[2]  # instances_train2017
    parents = path.parent, path.absolute().parent.parent
    below = split, f"images/{split}", f"{split}/images", "images", "data", ""
    return list(dict.fromkeys(str(parent / name) for parent in parents for name in below if (parent / name).is_dir()))


def class_numbers(path: str, coco: CocoFile, names: Sequence[str]) -> NDArray[np.int64]:
    """Each category's position in `names`."""
    if list(names) == coco.names:  # even if two categories share a name
        return np.arange(len(names))
    known = {name: number for number, name in enumerate(names)}
    numbers = np.array([known.get(name, -1) for name in coco.names], np.int64)
    if strange := [coco.names[i] for i in np.unique(coco.categories) if numbers[i] < 0]:
        raise BadFileError(None, f"it has objects of {strange[0]!r}, which is not among the class names", path)
    return numbers


def labels_of(
    path: str,
    coco: CocoFile,
    numbers: NDArray[np.int64],
    chosen: NDArray[np.int64],
    images: list[str],
    sizes: NDArray[np.int32],
) -> Labels:
    """For the file's images at the positions `chosen`, whose paths and upright sizes are given."""
    frames = np.where(coco.sizes[chosen].all(axis=1, keepdims=True), coco.sizes[chosen], sizes)
    causes = {i: coco.causes[image] for i, image in enumerate(chosen.tolist()) if coco.causes[image]}
    turns = np.ones(len(chosen), np.int64)
    for i in np.flatnonzero(~_same_proportions(frames, sizes)).tolist():
        turns[i] = orientation_of(images[i])
        if turns[i] not in (5, 6, 7, 8) or not _same_proportions(frames[i, ::-1], sizes[i]):
            causes.setdefault(i, "it is given as {:g}x{:g}, but the image is {}x{}".format(*frames[i], *sizes[i]))

    by_image = Ragged.from_lengths(np.arange(len(coco.owners)), np.bincount(coco.owners, minlength=len(coco.sizes)))
    objects = by_image.take(chosen)
    owners = np.repeat(np.arange(len(chosen)), objects.lengths)
    outlines = coco.outlines.take(objects.data)
    points, starts = outlines.data, outlines.offsets[:-1]
    points /= np.repeat(frames[owners].astype(np.float32), outlines.lengths, axis=0)
    _turn_upright(points, np.repeat(turns[owners].astype(np.int8), outlines.lengths))

    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    for i in owners[((low >= 1) | (high <= 0)).any(axis=1)].tolist():
        causes.setdefault(i, "one of its boxes lies wholly outside the image")
    if spilled := ((low < -0.01) | (high > 1.01)).any(axis=1).sum():
        log.warning("%s: %d boxes reach outside their image and are clipped; a bbox is x, y, w, h", path, spilled)
    boxes = np.flatnonzero(outlines.lengths == 2)
    low, high = low[boxes].clip(0, 1), high[boxes].clip(0, 1)
    points[starts[boxes]], points[starts[boxes] + 1] = (low + high) / 2, high - low

    values = np.insert(points.ravel(), 2 * starts, numbers[coco.categories[objects.data]])
    causes = {i: f"its entry in {path}: {cause}" for i, cause in causes.items()}
    return gather_rows(Ragged.from_lengths(values, 2 * outlines.lengths + 1), owners, len(chosen), causes)


def _same_proportions(frames: NDArray[np.float64], sizes: NDArray[np.int32]) -> NDArray[np.bool_]:
    """True also for an image that was resized after it was labelled, with its sides rounded to a pixel."""
    crossed = frames * sizes[..., ::-1]
    return abs(crossed[..., 0] - crossed[..., 1]) <= np.maximum(frames, sizes).max(axis=-1)


def _turn_upright(points: NDArray[np.float32], orientations: NDArray[np.int8]) -> None:
    """Each of EXIF's orientations 5 to 8 swaps the axes, and then mirrors none, one or both."""
    turned = np.flatnonzero(orientations >= 5)
    mirrored = np.array([[False, False], [True, False], [True, True], [False, True]])[(orientations[turned] - 5) % 4]
    swapped = points[turned, ::-1]
    points[turned] = np.where(mirrored, 1 - swapped, swapped)
