"""Draws a batch of point clouds."""

import colorsys
import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

from fastdl.pointcloud.room import Array

_COLUMNS = 4
_BACKGROUND = 24, 24, 28
_TURN, _TILT = math.radians(30), math.radians(55)
_PALETTE = np.array([colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1 - number % 2 / 4) for number in range(64)])


def draw_points(batch: Any, side: int = 400, limit: int = 8) -> Image.Image:
    """The first `limit` samples of what `collate_fn` gave, from above at a slant: in colour, and below that by label.

    The top tenth of each is left out, since a ceiling would hide the rest.
    """
    fields = [batch[name] for name in ("coord", "feat", "segment", "offset")] if isinstance(batch, Mapping) else batch
    coord, feat, label, offset = (field.cpu().numpy() for field in fields)
    spans = list(pairwise([0, *offset[:limit]]))
    columns = min(len(spans), _COLUMNS)
    sheet = Image.new("RGB", (columns * side, 2 * math.ceil(len(spans) / columns) * side), _BACKGROUND)
    for number, (start, end) in enumerate(spans):
        heights = coord[start:end, 2]
        rows = start + np.flatnonzero(heights <= heights.min() + 0.9 * np.ptp(heights))
        nearest = _nearest_points(coord[rows], side)
        for half, colours in enumerate([feat[rows, :3], _PALETTE[label[rows] % len(_PALETTE)]]):
            levels = np.vstack([np.clip(colours, 0, 1) * 255, _BACKGROUND]).round().astype(np.uint8)
            corner = number % columns * side, (number // columns * 2 + half) * side
            sheet.paste(Image.fromarray(levels[nearest]), corner)
    return sheet


def _nearest_points(coord: Array, side: int) -> Array:
    """For each pixel, the row of the point that is seen there, or -1."""
    x, y, z = coord.T.astype(np.float64)
    across, away = x * math.cos(_TURN) - y * math.sin(_TURN), x * math.sin(_TURN) + y * math.cos(_TURN)
    plane = np.stack([-away * math.sin(_TILT) - z * math.cos(_TILT), across])
    plane -= (plane.min(axis=1, keepdims=True) + plane.max(axis=1, keepdims=True)) / 2
    dot = int(np.clip(1.5 * side / math.sqrt(len(coord)), 1, max(1, side // 50)))  # sparse points are drawn larger
    rows, columns = (plane * 0.46 * side / (plane.max() or 1) + (side - dot) / 2).astype(int)
    back_to_front = np.argsort(z * math.sin(_TILT) - away * math.cos(_TILT))
    pixels = (rows * side + columns)[back_to_front]
    front = np.full(side * side, -1)
    for down, right in np.ndindex(dot, dot):
        np.maximum.at(front, pixels + down * side + right, np.arange(len(pixels)))
    return np.append(back_to_front, -1)[front].reshape(side, side)
