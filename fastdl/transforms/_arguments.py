"""Checks the arguments that several transforms take, and gives them torchvision's stored form."""

import math
from typing import Any

import numpy as np

from fastdl._arguments import checked, positive, several
from fastdl._core import MAX_PIXELS, MAX_SIDE
from fastdl.images.translate import mode_name
from fastdl.transforms._base import InterpolationMode


def size_pair(size: Any) -> tuple[int, int]:
    height, width = (positive("size", side, MAX_SIDE) for side in several("size", size, 2))
    if height * width > MAX_PIXELS:
        raise ValueError(f"size={size!r} is past the limit of {MAX_PIXELS} pixels")
    return height, width


def span(name: str, value: Any, low: float = -1e6, high: float = 1e6) -> tuple[float, float]:
    numbers = np.ravel(value).tolist()
    if (
        len(numbers) != 2
        or not all(isinstance(n, int | float) for n in numbers)
        or not low <= numbers[0] <= numbers[1] <= high
    ):
        raise ValueError(f"{name} must be (least, most), within {low:g} to {high:g}, not {value!r}")
    return float(numbers[0]), float(numbers[1])


def angles(name: str, value: Any) -> tuple[float, float]:
    return span(name, value) if np.ndim(value) else (-checked(name, value, 1e6), float(value))


def mode(value: Any, *, warps: bool = False) -> InterpolationMode:
    """Takes torchvision's constants and Pillow's too."""
    allowed = ["nearest", "bilinear", "bicubic"] + ([] if warps else ["nearest-exact", "lanczos", "box", "hamming"])
    if (name := mode_name(value)) not in allowed:
        raise ValueError(f"interpolation must be one of {', '.join(allowed)}, not {value!r}")
    return InterpolationMode(name)


def colour(fill: Any) -> Any:
    """Any numbers, since masks and floating-point images have other ranges and numbers of channels."""
    levels = np.ravel(0 if fill is None else fill).tolist()
    if not levels or not all(isinstance(level, int | float) for level in levels):
        raise ValueError(f"fill must be a number, or one for each channel, not {fill!r}")
    return fill


def point(center: Any) -> list[float] | None:
    if center is not None and (np.shape(center) != (2,) or not all(map(math.isfinite, center))):
        raise ValueError(f"center must be (x, y), not {center!r}")
    return None if center is None else list(map(float, center))


def sides(padding: Any, padding_mode: str) -> Any:
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode must be constant, edge, reflect or symmetric, not {padding_mode!r}")
    numbers = np.ravel(0 if padding is None else padding).tolist()
    if len(numbers) not in (1, 2, 4) or not all(isinstance(n, int) and abs(n) <= MAX_SIDE for n in numbers):
        raise ValueError(f"padding must be 1, 2 or 4 integers, not {padding!r}")
    return padding
