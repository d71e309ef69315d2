"""Runs a user's transform on a finished sample."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastdl._keys import call_key

Rows = NDArray[np.float32]  # class, cx, cy, w, h
Transform = Callable[[Any, Rows], tuple[Any, Any]]

_EDGE = 1e-6  # Albumentations refuses a box that rounding has left outside the image
_SLACK = 0.01


def as_transform(given: Any, name: str, bgr: bool = False) -> Transform:
    """`bgr` is for a function written for YOLOv5's own `dataset.albumentations`."""
    if isinstance(given, list | tuple) or hasattr(given, "available_keys"):
        return _Albumentations(given)
    if not callable(given):
        raise TypeError(f"{name} must be a function of (image, labels) or an Albumentations transform, not {given!r}")
    return _InBgr(given) if bgr else given


def apply(transform: Transform, image: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    result = transform(np.ascontiguousarray(image.numpy().transpose(1, 2, 0)), targets.numpy()[:, 1:].copy())
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"a transform must return (image, labels), not {type(result).__name__}")
    pixels, labels = result
    if not isinstance(pixels, torch.Tensor):
        pixels = torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1).copy())
    rows = np.asarray(labels, np.float32) if len(labels) else np.empty((0, 5), np.float32)
    if rows.shape[1:] != (5,):
        raise ValueError(f"a transform must return labels as rows of class, cx, cy, w, h, not the shape {rows.shape}")
    if not (inside := (abs(rows[:, 1:] - 0.5) <= 0.5 + _SLACK).all(axis=1)).all():
        raise ValueError(f"a transform returned the row {rows[~inside][0]}; cx, cy, w, h are fractions of the image")
    return pixels, torch.from_numpy(np.pad(rows, ((0, 0), (1, 0))))


class _InBgr:
    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def __call__(self, image: NDArray[np.uint8], labels: Rows) -> tuple[Any, Any]:
        image, labels = self.transform(image[..., ::-1].copy(), labels)
        return image[..., ::-1], labels


class _Albumentations:
    """A Compose with any `bbox_params` or none, a single transform, or a list of transforms."""

    def __init__(self, given: Any) -> None:
        import albumentations

        is_compose = isinstance(given, albumentations.Compose)
        if not (is_compose and "bboxes" in given.processors):
            # A Compose is unpacked, since one that is put inside another is changed by it.
            steps = given.transforms if is_compose else given if isinstance(given, list | tuple) else [given]
            steps = [albumentations.from_dict(step) if isinstance(step, dict) else step for step in steps]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Got processor for bboxes")  # for steps that move nothing
                params = albumentations.BboxParams("albumentations")
                given = albumentations.Compose(steps, params, p=given.p if is_compose else 1)
        self.compose = given

    def __call__(self, image: NDArray[np.uint8], labels: Rows) -> tuple[Any, Rows]:
        params = self.compose.processors["bboxes"].params
        centres, halves = labels[:, 1:3].astype(np.float64), labels[:, 3:] / 2
        corners = np.hstack([centres - halves, centres + halves]).clip(_EDGE, 1 - _EDGE)
        solid = (corners[:, 2:] - corners[:, :2] > _EDGE).all(axis=1)
        boxes, classes = corners[solid] @ _from_corners(params.format, image), labels[solid, 0].astype(np.int64)
        fields = params.label_fields or []

        # Its generator is its own, and each worker would otherwise start every epoch from the same copy.
        self.compose.set_random_seed(call_key() % 2**32)
        result = self.compose(
            image=image,
            bboxes=boxes if fields else np.column_stack([boxes, classes]),
            **{field: classes.tolist() for field in fields},
        )

        image, boxes = result["image"], np.asarray(result["bboxes"], np.float64)
        if not len(boxes):
            return image, labels[:0]
        corners = boxes[:, :4] @ np.linalg.inv(_from_corners(params.format, image))
        rows = np.column_stack([result[fields[0]] if fields else boxes[:, 4], corners @ _from_corners("yolo", image)])
        return image, rows.astype(np.float32)


def _from_corners(box_format: str, image: Any) -> NDArray[np.float64]:
    """The matrix that takes rows of corners, in fractions of the image, to one of Albumentations' formats."""
    height, width = image.shape[-2:] if isinstance(image, torch.Tensor) else image.shape[:2]
    ends, unit = {
        "albumentations": ([[1, 0], [0, 1]], [1, 1]),
        "pascal_voc": ([[1, 0], [0, 1]], [width, height]),
        "coco": ([[1, -1], [0, 1]], [width, height]),
        "yolo": ([[0.5, -1], [0.5, 1]], [1, 1]),
    }[box_format]
    return np.kron(np.array(ends), np.diag(unit)).astype(np.float64)
