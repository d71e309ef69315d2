"""Applies parameters that have been drawn to one image: in the engine if it can, and otherwise in torchvision.

`t` is the transform that drew them, and has the other settings.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastdl.images.program import Program
from fastdl.images.translate import TRANSLATORS, UNUSUAL, NotNative
from fastdl.transforms._engine import described, is_small, run
from fastdl.transforms._params import size_of
from fastdl.transforms._torchvision import is_installed, library, theirs

_JITTERS = ("brightness", "contrast", "saturation", "hue")


def _in_engine(image: Any, name: str, *settings: dict[str, Any]) -> Any:
    """The result of a transform of that name for each of the settings, or None if the engine would not give it."""
    if not (pixels := described(image)) or (is_small(image) and is_installed()):
        return None
    program = Program(pixels)
    try:
        for each in settings:
            block, pixels = TRANSLATORS[name](SimpleNamespace(**each), pixels)
            program = Program(pixels, program.block.then(block))
    except (NotNative, *UNUSUAL):
        return None
    return run(program, image, draws=False)


def _either(t: Any, image: Any, result: Any, function: str, *arguments: Any, **options: Any) -> Any:
    if result is not None:
        return result
    module = library(t, image)
    if np.ndim(options.get("fill", 0)):
        options["fill"] = list(options["fill"])
    return getattr(module.functional, function)(image, *arguments, **{k: theirs(module, v) for k, v in options.items()})


def cropped(t: Any, image: Any, top: int, left: int, height: int, width: int) -> Any:
    if isinstance(image, Image.Image):
        return image.crop((left, top, left + width, top + height))
    most_height, most_width = size_of(image)
    inside = type(image) is torch.Tensor and 0 <= top <= most_height - height and 0 <= left <= most_width - width
    part = image[..., top : top + height, left : left + width] if inside else None
    return _either(t, image, part, "crop", top, left, height, width)


def resized(t: Any, image: Any) -> Any:
    options = dict(interpolation=t.interpolation, antialias=t.antialias, max_size=None)
    return _either(t, image, _in_engine(image, "Resize", dict(options, size=t.size)), "resize", t.size, **options)


def padded(t: Any, image: Any, padding: Any) -> Any:
    options = dict(padding=np.ravel(padding).tolist(), fill=t.fill, padding_mode=t.padding_mode)
    return _either(t, image, _in_engine(image, "Pad", options), "pad", **options)


def rotated(t: Any, image: Any, angle: float) -> Any:
    options = dict(interpolation=t.interpolation, expand=t.expand, center=t.center, fill=t.fill)
    result = _in_engine(image, "RandomRotation", dict(options, degrees=(angle, angle)))
    return _either(t, image, result, "rotate", angle, **options)


def warped(t: Any, image: Any, angle: float, shift: Sequence[int], scale: float, shear: Sequence[float]) -> Any:
    options = dict(interpolation=t.interpolation, center=t.center, fill=t.fill)
    ranges = dict(degrees=(angle, angle), translate=shift, scale=(scale, scale), shear=np.repeat(shear, 2).tolist())
    result = _in_engine(image, "RandomAffine", dict(options, **ranges, _shifts_in_pixels=True))
    return _either(t, image, result, "affine", angle, list(shift), scale, list(shear), **options)


def jittered(t: Any, image: Any, order: Sequence[int], *amounts: float | None) -> Any:
    changes = [(_JITTERS[at], amounts[at]) for at in map(int, order) if amounts[at] is not None]
    settings = [{**dict.fromkeys(_JITTERS), name: (amount, amount)} for name, amount in changes]
    if (result := _in_engine(image, "ColorJitter", *settings)) is not None:
        return result
    for name, amount in changes:
        image = _either(t, image, None, f"adjust_{name}", amount)
    return image


def greyed(t: Any, image: Any) -> Any:
    size_of(image)  # refuses what is not an image
    channels = len(image.getbands()) if isinstance(image, Image.Image) else image.shape[-3]
    options = dict(num_output_channels=channels)
    return _either(t, image, _in_engine(image, "Grayscale", options), "rgb_to_grayscale", **options)
