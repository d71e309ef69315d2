"""Plans one sample by following a table of steps. A row is a Step and the numbers that its comment lists."""

import math
from enum import IntEnum
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from fastdl import _core
from fastdl._core import EDGE_FILL, ERASE, HUE, MAX_PIXELS, MAX_SIDE, POSTERIZE, SOLARIZE
from fastdl._draws import Stream, below, between, open_stream, symmetric, unit
from fastdl._jit import callback, subkernel
from fastdl.images.crops import Crop, about, cropped, drawn, flipped, padded, resized, rotated, warped, whole
from fastdl.images.matrices import linear, product, translation
from fastdl.images.plan import Plan, add_source, add_stage, safe_reduction

Row = NDArray[np.float64]

ROW_LENGTH = 16


class Step(IntEnum):
    SKIP = 0  # chance, rows
    CHOOSE = 1  # count: goes on at one of that many rows
    DRAW = 2  # low, high, bins (0 for any value), signed, base: sets the amount
    ADJUST = 3  # stage kind, bias: by the amount
    FLIP = 4  # across, down
    RESIZE = 5  # height, width, filter, short side instead (or 0), most for the long side (or 0), adaptive, unreduced
    RANDOM_RESIZED_CROP = 6  # height, width, filter, two shares of the area, two aspect ratios, unreduced
    CENTRE_CROP = 7  # height, width
    RANDOM_CROP = 8  # height, width, pad if needed, edge, fill, then left, top, right and bottom to pad with it
    PAD = 9  # left, top, right, bottom, edge, fill
    ROTATE = 10  # filter, fill, centre x, centre y, expand: by the amount
    AFFINE = 11  # filter, fill, centre x, centre y, then pairs: degrees, shifts, scales, x and y shears; in pixels
    SHEAR = 12  # filter, fill, vertical: by the amount, about the corner
    SHIFT = 13  # filter, fill, vertical, relative: by the amount
    ERASE = 14  # two shares of the area, two aspect ratios, three means, three deviations, even, more tries


@subkernel
def _amount(stream: Stream, row: Row) -> float:
    low, high, bins = row[1], row[2], int(row[3])
    size = low + (high - low) * below(stream, bins) / max(bins - 1, 1) if bins else between(stream, low, high)
    return row[5] + (-size if row[4] and unit(stream) < 0.5 else size)


@subkernel
def _adjusted(plan: Plan, crop: Crop, kind: int, amount: float, bias: float) -> Crop:
    if kind == HUE:
        amount = float(int(amount * 255) % 256)
    elif kind == POSTERIZE:
        amount = float(256 - (256 >> round(amount)))
    elif kind == SOLARIZE:
        amount = float(math.ceil(amount))
    drawn(plan, crop)
    image = add_stage(plan, 0, kind, crop.width, crop.height)
    values = plan.stages[0, image.id]["values"]
    values[0], values[1] = amount, bias
    return whole(image)


@subkernel
def _resize_target(row: Row, width: int, height: int) -> tuple[int, int]:
    if row[1]:
        return int(row[2]), int(row[1])
    short, long, most = min(width, height), max(width, height), int(row[5])
    new_short, new_long = (int(row[4]), int(row[4] * long / short)) if row[4] else (short, long)
    if most and (new_long > most or not row[4]):
        new_short, new_long = int(most * new_short / new_long), most
    return (new_short, new_long) if width <= height else (new_long, new_short)


@subkernel
def _draw_sides(stream: Stream, area: int, limits: Row, even: bool) -> tuple[int, int]:
    """The first side is the second times the ratio. That is uniform if `even`, and otherwise its logarithm is."""
    part = area * between(stream, limits[0], limits[1])
    low, high = limits[2], limits[3]
    ratio = between(stream, low, high) if even else math.exp(between(stream, math.log(low), math.log(high)))
    return round(math.sqrt(part * ratio)), round(math.sqrt(part / ratio))


@subkernel
def _random_resized_crop(stream: Stream, plan: Plan, crop: Crop, row: Row) -> Crop:
    width = max(min(crop.width, round(crop.height * row[7])), 1)
    height = max(min(crop.height, round(crop.width / row[6])), 1)
    least_area = crop.width * crop.height * row[4]
    least_width = min(width, int(math.sqrt(least_area * row[6])))
    least_height = min(height, int(math.sqrt(least_area / row[7])))
    left, top = (crop.width - width) // 2, (crop.height - height) // 2
    for _ in range(10):
        w, h = _draw_sides(stream, crop.width * crop.height, row[4:], False)
        if 0 < w <= crop.width and 0 < h <= crop.height:
            left, top, width, height = below(stream, crop.width - w + 1), below(stream, crop.height - h + 1), w, h
            break
    chosen = cropped(crop, left, top, width, height)
    # By the smallest crop that could have been drawn, so that no draw decides the scale.
    reduction = 1 if row[8] else safe_reduction(least_width, least_height, int(row[2]), int(row[1]))
    return resized(plan, chosen, int(row[2]), int(row[1]), int(row[3]), reduction, False)


@subkernel
def _random_affine(stream: Stream, plan: Plan, crop: Crop, row: Row) -> Crop:
    angle = math.radians(between(stream, row[5], row[6]))
    right, down = round(symmetric(stream, row[7] * crop.width)), round(symmetric(stream, row[8] * crop.height))
    if row[15]:
        right, down = round(row[7]), round(row[8])
    scale = between(stream, row[9], row[10])
    slant_x = math.tan(math.radians(between(stream, row[11], row[12])))
    slant_y = math.tan(math.radians(between(stream, row[13], row[14])))
    cos, sin = math.cos(angle) / scale, math.sin(angle) / scale
    undo = product(linear(1.0 + slant_x * slant_y, slant_x, slant_y, 1.0), linear(cos, sin, -sin, cos))
    x, y = (crop.width / 2, crop.height / 2) if math.isnan(row[3]) else (row[3], row[4])
    m = product(about(undo, x, y), translation(float(-right), float(-down)))
    return warped(plan, crop, crop.width, crop.height, m, int(row[1]), int(row[2]))


@subkernel
def _draw_erasure(
    stream: Stream, width: int, height: int, limits: Row, even: bool, tries: int
) -> tuple[int, int, int, int]:
    """Its corners. It is empty if no try found one that fits."""
    for _ in range(tries):
        h, w = _draw_sides(stream, width * height, limits, even)
        if h < height and w < width:
            x, y = below(stream, width - w + 1), below(stream, height - h + 1)
            return x, y, x + w, y + h
    return 0, 0, 0, 0


@subkernel
def _erased(stream: Stream, plan: Plan, crop: Crop, row: Row) -> Crop:
    drawn(plan, crop)
    image = add_stage(plan, 0, ERASE, crop.width, crop.height)
    stage = plan.stages[0, image.id]
    stage["fill"] = below(stream, 1 << 32)
    for i in range(6):
        stage["values"][i] = row[5 + i]
    tile = plan.tiles[0, stage["first_tile"]]
    plan.samples[0]["tile_count"] += 1
    corners = _draw_erasure(stream, crop.width, crop.height, row[1:], row[11] != 0, 10 + int(row[12]))
    tile["x0"], tile["y0"], tile["x1"], tile["y1"] = corners
    return whole(image)


@subkernel
def _follow(stream: Stream, plan: Plan, steps: NDArray[np.float64], crop: Crop) -> int:
    at, amount = 0, 0.0
    while at < len(steps):
        row = steps[at]
        step, first, second = int(row[0]), int(row[1]), int(row[2])
        width, height = crop.width, crop.height
        at += 1
        if step == Step.SKIP:
            at += second if unit(stream) < row[1] else 0
        elif step == Step.CHOOSE:
            at += below(stream, first)
        elif step == Step.DRAW:
            amount = _amount(stream, row)
        elif step == Step.ADJUST:
            crop = _adjusted(plan, crop, first, amount, row[2])
        elif step == Step.FLIP:
            crop = flipped(crop, first != 0, second != 0)
        elif step == Step.RESIZE:
            new_width, new_height = _resize_target(row, width, height)
            reduction = 1 if row[7] else safe_reduction(width, height, new_width, new_height)
            crop = resized(plan, crop, new_width, new_height, int(row[3]), reduction, row[6] != 0)
        elif step == Step.RANDOM_RESIZED_CROP:
            crop = _random_resized_crop(stream, plan, crop, row)
        elif step == Step.CENTRE_CROP:
            x, y = max(second - width, 0), max(first - height, 0)
            crop = padded(plan, crop, x // 2, y // 2, x - x // 2, y - y // 2, EDGE_FILL, 0)
            crop = cropped(crop, round((crop.width - second) / 2), round((crop.height - first) / 2), second, first)
        elif step == Step.RANDOM_CROP:
            left, top, right, bottom = int(row[6]), int(row[7]), int(row[8]), int(row[9])
            x, y = max(second - width - left - right, 0), max(first - height - top - bottom, 0)
            if (x or y) and not row[3]:
                return _core.CROP_TOO_LARGE
            crop = padded(plan, crop, left + x, top + y, right + x, bottom + y, int(row[4]), int(row[5]))
            crop = cropped(
                crop, below(stream, crop.width - second + 1), below(stream, crop.height - first + 1), second, first
            )
        elif step == Step.PAD:
            crop = padded(plan, crop, first, second, int(row[3]), int(row[4]), int(row[5]), int(row[6]))
        elif step == Step.ROTATE:
            crop = rotated(plan, crop, amount, row[5] != 0, row[3], row[4], first, second)
        elif step == Step.AFFINE:
            crop = _random_affine(stream, plan, crop, row)
        elif step == Step.SHEAR:
            m = linear(1.0, 0.0 if row[3] else amount, amount if row[3] else 0.0, 1.0)
            crop = warped(plan, crop, width, height, m, first, second)
        elif step == Step.SHIFT:
            back = float(-int(amount * ((height if row[3] else width) if row[4] else 1)))
            m = translation(0.0 if row[3] else back, back if row[3] else 0.0)
            crop = warped(plan, crop, width, height, m, first, second)
        else:
            crop = _erased(stream, plan, crop, row)
        if min(crop.width, crop.height) < 1:
            return _core.NOTHING_LEFT
        if max(crop.width, crop.height) > MAX_SIDE or crop.width * crop.height > MAX_PIXELS:
            return _core.TOO_MANY_PIXELS
    drawn(plan, crop)
    return _core.PLANNED


_TABLES = [numba.types.CPointer(numba.from_dtype(t)) for t in (_core.SAMPLE, _core.SOURCE, _core.STAGE, _core.TILE)]
_INT, _LONG = numba.int32, numba.int64


@callback(_INT(numba.types.CPointer(numba.float64), _INT, _LONG, _LONG, _INT, _INT, _INT, *_TABLES))
def planner(
    steps: Any, count: int, key: int, position: int, width: int, height: int, room: int,
    sample: Any, source: Any, stages: Any, tiles: Any,
) -> int:  # fmt: skip
    """The `Planner` of csrc/engine/recipe.h."""
    wide = np.int64(room)
    plan = Plan(
        numba.carray(sample, 1),
        numba.carray(source, (1, 1)),
        numba.carray(stages, (1, wide)),
        numba.carray(tiles, (1, wide)),
    )
    image = add_source(plan, 0, 0, np.int64(width), np.int64(height), 1)  # type: ignore[arg-type]
    return _follow(
        open_stream(key, position, 0), plan, numba.carray(steps, (np.int64(count), ROW_LENGTH)), whole(image)
    )
