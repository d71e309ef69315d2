"""The sizes and maps of YOLO's letterbox and random affine."""

import math
from typing import NamedTuple

from fastdl._draws import Stream, symmetric
from fastdl._jit import kernel, subkernel
from fastdl.images.matrices import Matrix, linear, product, translation

GREY = 0x727272  # 114 in each channel


class Rules(NamedTuple):
    """Where the arithmetic of the YOLO code bases differs."""

    round_up: bool  # the size to which an image is first resized
    shuffle_tiles: bool  # otherwise a mosaic has the sample's own image top-left
    shear_last: bool  # about the output's corner, with the shift measured in input sizes
    min_area: float  # the share of a box that must stay in view
    min_polygon_area: float
    max_aspect: float
    edge_margin: float  # kept between a box and the right and bottom edges
    shrink_by_area: bool = True  # the first resize's filter, when not augmenting
    add_hue: bool = False  # instead of multiplying it
    mix_any_scene: bool = False  # otherwise mixup blends only mosaics


class Warp(NamedTuple):
    """The limits of a random affine's draws."""

    degrees: float
    translate: float
    scale: float
    shear: float
    perspective: float
    zoom: float = 0.0  # moves the middle of the range of gains from 1


class Window(NamedTuple):
    """An output, and the canvas that it looks at."""

    matrix: Matrix  # from canvas to output
    gain: float  # the scale that was drawn
    width: int
    height: int
    canvas_width: int
    canvas_height: int


@subkernel
def fitted_size(width: int, height: int, long_side: int, round_up: bool) -> tuple[int, int]:
    ratio = long_side / max(width, height)
    exact_width, exact_height = width * ratio, height * ratio
    if round_up:
        return min(math.ceil(exact_width), long_side), min(math.ceil(exact_height), long_side)
    return max(int(exact_width), 1), max(int(exact_height), 1)


@subkernel
def letterbox_size(width: int, height: int, box_width: int, box_height: int, scale_up: bool) -> tuple[float, int, int]:
    """The ratio, and the size of the image within the box."""
    ratio = min(box_width / width, box_height / height)
    if not scale_up:
        ratio = min(ratio, 1.0)
    return ratio, max(round(width * ratio), 1), max(round(height * ratio), 1)


@kernel
def draw_window(
    stream: Stream, warp: Warp, rules: Rules, canvas_width: int, canvas_height: int, width: int, height: int
) -> Window:
    tilt_x, tilt_y = symmetric(stream, warp.perspective), symmetric(stream, warp.perspective)
    angle = math.radians(symmetric(stream, warp.degrees))
    gain = max(1.0 + warp.zoom + symmetric(stream, warp.scale), 1e-3)
    slant_x = math.tan(math.radians(symmetric(stream, warp.shear)))
    slant_y = math.tan(math.radians(symmetric(stream, warp.shear)))
    shift_x = symmetric(stream, warp.translate) * (canvas_width if rules.shear_last else width)
    shift_y = symmetric(stream, warp.translate) * (canvas_height if rules.shear_last else height)

    cos, sin = gain * math.cos(angle), gain * math.sin(angle)
    turn = (cos, sin, 0.0, -sin, cos, 0.0, tilt_x, tilt_y, 1.0)
    turned = product(turn, translation(-canvas_width / 2, -canvas_height / 2))
    shear = linear(1.0, slant_x, slant_y, 1.0)
    shift = translation(width / 2 + shift_x, height / 2 + shift_y)
    placed = product(shear, shift) if rules.shear_last else product(shift, shear)
    return Window(product(placed, turned), gain, width, height, canvas_width, canvas_height)
