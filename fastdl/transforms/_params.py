"""Draws for a transform that is called on one image.

They take from torch's generator what torchvision's first API takes, whatever the kind of image. So a seed gives the
same parameters for a picture and for its mask. `fastdl.images.steps` has the same distributions for the engine.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

Limits = Sequence[float]
Box = tuple[int, int, int, int]  # top, left, height, width


def size_of(image: Any) -> tuple[int, int]:
    if isinstance(image, Image.Image):
        return image.height, image.width
    if not isinstance(image, torch.Tensor) or image.ndim < 2:
        raise TypeError(f"expected a PIL image or an image tensor, not {type(image).__name__}")
    height, width = getattr(image, "canvas_size", image.shape[-2:])
    return height, width


def uniform(low: float, high: float) -> float:
    return float(torch.empty(1, dtype=torch.float32, device="cpu").uniform_(low, high))


def _placed(height: int, width: int, within: tuple[int, int]) -> Box:
    top, left = (int(torch.randint(room + 1, (), device="cpu")) for room in (within[0] - height, within[1] - width))
    return top, left, height, width


def _sides(area: int, scale: Limits, ratio: Limits, even: bool = False) -> tuple[int, int]:
    part = area * uniform(*scale)
    aspect = uniform(*ratio) if even else math.exp(uniform(*map(math.log, ratio)))
    return round(math.sqrt(part * aspect)), round(math.sqrt(part / aspect))


def crop(img: Any, output_size: Sequence[int]) -> Box:
    size, (height, width) = size_of(img), output_size
    if height > size[0] or width > size[1]:
        raise ValueError(f"the image is {size[1]}x{size[0]}, and too small for a crop of {width}x{height}")
    return (0, 0, height, width) if (height, width) == size else _placed(height, width, size)


def resized_crop(img: Any, scale: Limits, ratio: Limits) -> Box:
    full_height, full_width = size = size_of(img)
    for _ in range(10):
        width, height = _sides(full_height * full_width, scale, ratio)
        if 0 < height <= full_height and 0 < width <= full_width:
            return _placed(height, width, size)
    height = max(min(full_height, round(full_width / min(ratio))), 1)
    width = max(min(full_width, round(full_height * max(ratio))), 1)
    return (full_height - height) // 2, (full_width - width) // 2, height, width


def angle(degrees: Limits) -> float:
    return uniform(*degrees)


def affine(
    degrees: Limits, translate: Limits | None, scale_ranges: Limits | None, shears: Limits | None, img_size: Limits
) -> tuple[float, tuple[int, ...], float, tuple[float, ...]]:
    """The angle, shift, scale and shears. `img_size` is (width, height)."""
    turn, shift = uniform(*degrees), [0, 0]
    if translate is not None:
        shift = [round(uniform(-share * side, share * side)) for share, side in zip(translate, img_size, strict=True)]
    scale = 1.0 if scale_ranges is None else uniform(*scale_ranges)
    slants = (uniform(*shears[at : at + 2]) if shears is not None and at < len(shears) else 0.0 for at in (0, 2))
    return turn, tuple(shift), scale, tuple(slants)


def jitter(
    brightness: Limits | None, contrast: Limits | None, saturation: Limits | None, hue: Limits | None
) -> tuple[Any, ...]:
    """The order of the four changes, then the amount of each."""
    order = torch.randperm(4, device="cpu")
    return order, *(None if limits is None else uniform(*limits) for limits in (brightness, contrast, saturation, hue))


def erasure(
    img: torch.Tensor,
    scale: Limits,
    ratio: Limits,
    value: Limits | None = None,
    even: bool = False,
    more_tries: int = 0,
) -> tuple[int, int, int, int, torch.Tensor]:
    """A box and its new contents: noise if `value` is None, and the image itself if no box fits."""
    size = size_of(img)
    for _ in range(10 + more_tries):
        height, width = _sides(size[0] * size[1], scale, ratio, even)
        if height < size[0] and width < size[1]:
            if value is None:
                contents = torch.randn(img.shape[-3], height, width, dtype=torch.float32, device="cpu")
            else:
                contents = torch.tensor(value).view(-1, 1, 1)
            return *_placed(height, width, size), contents
    return 0, 0, *size, img


def policy(transform_num: int) -> tuple[int, torch.Tensor, torch.Tensor]:
    """Which of AutoAugment's pairs to take, and a chance and a sign for each of its two operations."""
    return int(torch.randint(transform_num, ())), torch.rand(2), torch.randint(2, (2,))
