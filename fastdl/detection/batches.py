"""Gathers a data set's present state for the planner, and turns the outcome into samples and batches."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastdl._jit import kernel
from fastdl._ragged import Ragged
from fastdl.detection.boxes import Floats
from fastdl.detection.geometry import Rules
from fastdl.detection.labels import packed_polygons
from fastdl.detection.planner import (
    FINISHED_MOSAIC,
    LETTERBOX,
    MOSAIC,
    Ints,
    Pieces,
    Settings,
    choose_pieces,
    plan_samples,
)
from fastdl.detection.transform import Transform, apply
from fastdl.images.plan import Plan
from fastdl.images.render import Input, packed_pixels
from fastdl.loader.native import stack_images

if TYPE_CHECKING:
    from fastdl.detection.dataset import LoadImagesAndLabels

Shapes = tuple[tuple[int, int], tuple[tuple[float, float], tuple[float, float]]] | None
Sample = tuple[torch.Tensor, torch.Tensor, str, Shapes]
Batch = tuple[torch.Tensor, torch.Tensor, tuple[str, ...], tuple[Shapes, ...]]
SampleMaker = Callable[[Sequence[torch.Tensor]], list[Any]]  # is given the rendered images


class Layout(NamedTuple):
    """A planned batch, before it takes the form that a trainer sees."""

    plan: Plan
    inputs: list[Input]
    pieces: Pieces
    shapes: list[Shapes]


def lay_out(
    dataset: "LoadImagesAndLabels",
    images: list[int],
    pool: Sequence[int] | None,
    key: int,
    position: int,
    settings: Settings,
    rules: Rules,
    mosaic: int,
) -> Layout:
    """Partners come from `pool`, or else from the batch.

    `mosaic` is MOSAIC, or FINISHED_MOSAIC to have `load_mosaic` make them.
    """
    size = 0 if pool is None else len(pool)
    samples, scenes, picks = choose_pieces(len(images), size, key, position, settings, rules, mosaic).copy()
    pool = images if pool is None else pool
    chosen = [
        images[sample] if pick < 0 else pool[pick]
        for sample, pick in zip(samples.tolist(), picks.tolist(), strict=True)
    ]

    inputs: list[Input] = [dataset.im_files[image] for image in chosen]
    labels: list[NDArray[Any]] = list(map(dataset._current_labels().__getitem__, chosen))
    original = np.asarray(dataset.shapes)[chosen].astype(np.int64).reshape(-1, 2)
    sizes, fitted = original.copy(), np.zeros(len(chosen), np.bool_)
    always_load, held = dataset._overrides("load_image"), dataset.imgs
    for piece, (image, scene) in enumerate(zip(chosen, scenes.tolist(), strict=True)):
        if scene == FINISHED_MOSAIC:
            pixels, corners = dataset._method("load_mosaic")(image)
            inputs[piece] = packed_pixels(pixels, "load_mosaic's image")[..., ::-1]
            labels[piece] = _centre_rows(corners, pixels.shape[1], pixels.shape[0])
        elif always_load or (image < len(held) and held[image] is not None):
            pixels, original[piece, ::-1], _ = dataset._method("load_image")(image)
            inputs[piece] = packed_pixels(pixels, "load_image's image")[..., ::-1]
        else:
            continue
        sizes[piece], fitted[piece] = pixels.shape[1::-1], True

    rows = _joined(labels)
    polygons = packed_polygons(dataset.segments, chosen) if settings.augment else Ragged.of([np.empty(0)] * len(chosen))
    count = len(rows.data)
    pieces = Pieces(
        samples,
        scenes,
        sizes,
        fitted,
        rows.offsets,
        rows.data.astype(np.float64, order="C"),
        polygons.offsets,
        polygons.data.astype(np.float64),
        np.zeros((count, 2), np.int64),
        np.ones(count, np.bool_),
    )

    most = int(np.bincount(samples).max())
    plan = Plan.blank(len(images), sources=most, stages=most + 6, tiles=2 * most + 2)
    boxes = np.full((len(images), 2), settings.img_size)
    if dataset.rect:
        boxes[:] = np.asarray(dataset.batch_shapes)[np.asarray(dataset.batch)[images]]
    padded = plan_samples(plan, pieces, boxes, key, position, settings, rules).tolist()

    shapes: list[Shapes] = [None] * len(images)
    letterboxed = scenes == LETTERBOX
    for sample, (w0, h0) in zip(samples[letterboxed].tolist(), original[letterboxed].tolist(), strict=True):
        w, h, left, top = padded[sample]
        shapes[sample] = (h0, w0), ((h / h0, w / w0), (float(left), float(top)))
    return Layout(plan, inputs, pieces, shapes)


def _joined(labels: list[NDArray[Any]]) -> Ragged:
    try:
        rows = np.concatenate([np.empty((0, 5)), *filter(len, labels)])
    except ValueError:
        wrong = next((np.shape(item) for item in filter(len, labels) if np.shape(item)[1:] != (5,)), None)
        raise ValueError(f"each of the data set's labels must have the shape (boxes, 5), not {wrong}") from None
    return Ragged.from_lengths(rows, list(map(len, labels)))


def mosaic_scene(dataset: "LoadImagesAndLabels") -> int:
    return FINISHED_MOSAIC if dataset._overrides("load_mosaic") else MOSAIC


def _centre_rows(corners: NDArray[Any], width: int, height: int) -> Floats:
    rows = np.asarray(corners, np.float64) if len(corners) else np.empty((0, 5))
    if rows.shape[1:] != (5,):
        raise ValueError(f"load_mosaic must return rows of class, x1, y1, x2, y2, not the shape {rows.shape}")
    low, high = rows[:, 1:3] / (width, height), rows[:, 3:] / (width, height)
    return np.hstack([rows[:, :1], (low + high) / 2, high - low])


@kernel
def _target_rows(pieces: Pieces, sizes: Ints) -> tuple[NDArray[np.float32], Ints]:
    """The kept boxes as (0, class, cx, cy, w, h) in fractions of each sample's size, and each sample's count."""
    targets = np.zeros((len(pieces.rows), 6), np.float32)
    counts = np.zeros(len(sizes), np.int64)
    used = 0
    for piece, sample in enumerate(pieces.samples):
        height, width = sizes[sample, 0], sizes[sample, 1]
        for r in range(pieces.row_offsets[piece], pieces.row_offsets[piece + 1]):
            if pieces.keep[r]:
                row, target = pieces.rows[r], targets[used]
                target[1], target[2], target[3] = row[0], (row[1] + row[3]) / 2 / width, (row[2] + row[4]) / 2 / height
                target[4], target[5] = (row[3] - row[1]) / width, (row[4] - row[2]) / height
                counts[sample] += 1
                used += 1
    return targets[:used], counts


def make_samples(
    layout: Layout, paths: list[str], transforms: list[Transform], images: Sequence[torch.Tensor]
) -> list[Sample]:
    rows, counts = _target_rows(layout.pieces, np.array([image.shape[1:] for image in images]))
    targets = torch.from_numpy(rows).split_with_sizes(counts.tolist())
    for transform in transforms:
        images, targets = zip(*map(functools.partial(apply, transform), images, targets), strict=True)
    return list(zip(images, targets, paths, layout.shapes, strict=True))


def collate(batch: Sequence[Sample]) -> Batch:
    """(images, targets, paths, shapes), where a target's first column is its image's position in the batch."""
    images, labels, paths, shapes = zip(*batch, strict=True)
    targets = torch.cat(labels)
    targets[:, 0] = torch.from_numpy(np.repeat(np.arange(len(labels)), [rows.shape[0] for rows in labels]))
    return stacked(batch, images), targets, paths, shapes


def stacked(batch: Sequence[Any], images: Sequence[torch.Tensor]) -> torch.Tensor:
    try:
        return stack_images(batch, images)
    except RuntimeError:
        if len(sizes := {tuple(image.shape) for image in images}) == 1:
            raise
        raise ValueError(
            f"a batch has images of different sizes, {sorted(sizes)}. With rect=True, the loader must use the "
            "data set's batch_size and keep its batches whole, as create_dataloader and fastdl.DataLoader do"
        ) from None
