"""The pipeline's steps, for one image in memory. They run on the same kernels as the data set."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastdl._arguments import checked, positive, several
from fastdl._core import BILINEAR, CHANNELS_LAST, CHANNELS_LAST_BGR
from fastdl._draws import open_stream
from fastdl._ragged import Ragged
from fastdl.detection.boxes import warp_labels
from fastdl.detection.geometry import GREY, Rules, Warp, draw_window, letterbox_size
from fastdl.detection.hyp import setting
from fastdl.detection.profiles import YOLOV4, YOLOV5
from fastdl.images.matrices import IDENTITY, Matrix, inverse
from fastdl.images.plan import Image, Plan, add_source, add_view, lay_tile, resize, scale_hsv
from fastdl.images.render import packed_pixels, render_array

Pixels = NDArray[np.uint8]
Pair = tuple[float, float]


class _Drawing:
    """A plan with one colour or grey array as its source."""

    def __init__(self, img: Pixels) -> None:
        self._grey = isinstance(img, np.ndarray) and img.ndim == 2
        self._pixels = packed_pixels(np.dstack([img] * 3) if self._grey else img, "img")
        self.plan = Plan.blank(1, sources=1, stages=2, tiles=2)
        self.source = add_source(self.plan, 0, 0, img.shape[1], img.shape[0], 1)

    def show(self, image: Image, x: int, y: int, width: int, height: int, to_canvas: Matrix, fill: int) -> Image:
        view = add_view(self.plan, 0, width, height, to_canvas, BILINEAR, fill)
        lay_tile(self.plan, 0, image, x, y, x + image.width, y + image.height)
        return view

    def render(self, layout: int = CHANNELS_LAST) -> Pixels:
        pixels = render_array(self.plan, [self._pixels], layout)
        return pixels[..., 0].copy() if self._grey else pixels


def letterbox(
    img: Pixels,
    new_shape: int | Sequence[int] = (640, 640),
    color: int | Sequence[int] = (114, 114, 114),
    auto: bool = True,
    scaleFill: bool = False,
    scaleup: bool = True,
    stride: int = 32,
) -> tuple[Pixels, Pair, Pair]:
    """Resizes to fit (height, width), and pads. Returns the image, (rw, rh) and half the slack, (dw, dh).

    `auto` pads only to a multiple of `stride`. Otherwise, `scaleFill` stretches instead of padding.
    """
    drawing = _Drawing(img)
    source = drawing.source
    box_height, box_width = (positive("new_shape", side) for side in several("new_shape", new_shape, 2))
    ratio, width, height = letterbox_size(source.width, source.height, box_width, box_height, bool(scaleup))
    ratios, slack_x, slack_y = (ratio, ratio), box_width - width, box_height - height
    if auto:
        slack_x, slack_y = slack_x % positive("stride", stride), slack_y % int(stride)
    elif scaleFill:
        width, height, slack_x, slack_y = box_width, box_height, 0, 0
        ratios = width / source.width, height / source.height

    levels = [round(checked("color", level, 255)) for level in several("color", color, 3)]
    resized = resize(drawing.plan, 0, source, width, height, BILINEAR)
    fill = int.from_bytes(bytes(levels), "little")
    drawing.show(resized, slack_x // 2, slack_y // 2, width + slack_x, height + slack_y, IDENTITY, fill)
    return drawing.render(), ratios, (slack_x / 2, slack_y / 2)


def random_perspective(
    im: Pixels,
    targets: Any = (),
    segments: Sequence[NDArray[Any]] = (),
    degrees: float = 10,
    translate: float = 0.1,
    scale: float = 0.1,
    shear: float = 10,
    perspective: float = 0.0,
    border: Sequence[int] = (0, 0),
) -> tuple[Pixels, Any]:
    """YOLOv5's random warp. `targets` has rows of class and pixel corners, and `segments` a polygon for each or none.

    Returns new arrays. The draw comes from Python's `random`.
    """
    return _warp(im, targets, segments, Warp(degrees, translate, scale, shear, perspective), border, YOLOV5.rules)


def random_affine(
    img: Pixels,
    targets: Any = (),
    degrees: float = 10,
    translate: float = 0.1,
    scale: float = 0.1,
    shear: float = 10,
    border: Sequence[int] = (0, 0),
) -> tuple[Pixels, Any]:
    """As `random_perspective`, with the order of steps and the box filter of YOLOv4."""
    return _warp(img, targets, (), Warp(degrees, translate, scale, shear, 0.0), border, YOLOV4.rules)


def _warp(
    img: Pixels, targets: Any, segments: Sequence[NDArray[Any]], limits: Warp, border: Sequence[int], rules: Rules
) -> tuple[Pixels, Any]:
    drawing = _Drawing(img)
    source = drawing.source
    limits = Warp(*map(setting, Warp._fields, limits))
    border_y, border_x = several("border", border, 2)
    width = positive("the width with its border", source.width + 2 * border_x)
    height = positive("the height with its border", source.height + 2 * border_y)
    stream = open_stream(random.getrandbits(63), 0, 0)
    window = draw_window(stream, limits, rules, source.width, source.height, width, height)
    drawing.show(source, 0, 0, width, height, inverse(window.matrix), GREY)
    if not len(targets):
        return drawing.render(), targets

    targets = np.asarray(targets)
    if targets.ndim != 2 or targets.shape[1] < 5:
        raise ValueError(f"targets must have rows of class, x1, y1, x2, y2, not the shape {targets.shape}")
    if len(segments) not in (0, len(targets)):
        raise ValueError(f"segments must be empty or have a polygon for each of {len(targets)} targets")
    rows, keep = targets[:, :5].astype(np.float64, order="C"), np.ones(len(targets), np.bool_)
    outlines = [np.reshape(polygon, (-1, 2)).ravel() for polygon in segments] or [np.empty(0)] * len(rows)
    points = Ragged.of(outlines)
    spans = np.column_stack([points.offsets[:-1], points.offsets[1:]])
    warp_labels(rows, points.data.astype(np.float64), spans, window, rules, keep)
    kept = targets[keep]
    kept[:, 1:5] = rows[keep, 1:]
    return drawing.render(), kept


def augment_hsv(img: Pixels, hgain: float = 0.5, sgain: float = 0.5, vgain: float = 0.5) -> None:
    """Scales the hue, saturation and value of a BGR image in place. The draw comes from `numpy.random`."""
    limits = np.array([checked("hgain", hgain, 1), checked("sgain", sgain, 100), checked("vgain", vgain, 100)])
    drawing = _Drawing(packed_pixels(img, "img")[..., ::-1])
    if limits.any():
        source = drawing.source
        view = drawing.show(source, 0, 0, source.width, source.height, IDENTITY, 0)
        scale_hsv(drawing.plan, 0, view, *(np.random.uniform(-1, 1, 3) * limits + 1))
        img[...] = drawing.render(CHANNELS_LAST_BGR)
