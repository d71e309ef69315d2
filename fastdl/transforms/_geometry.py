"""Transforms that move pixels. Sizes are (height, width)."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from fastdl._arguments import checked, positive, several
from fastdl.transforms import _params
from fastdl.transforms._arguments import angles, colour, mode, point, sides, size_pair, span
from fastdl.transforms._base import InterpolationMode, Transform, happens
from fastdl.transforms._operations import cropped, padded, resized, rotated, warped

_BILINEAR, _NEAREST = InterpolationMode.BILINEAR, InterpolationMode.NEAREST


class Resize(Transform):
    """One number is the shorter side, with the longer at most `max_size`."""

    def __init__(
        self, size: Any, interpolation: Any = _BILINEAR, max_size: int | None = None, antialias: bool | None = True
    ) -> None:
        self.size = size_pair(size) if np.size(size) != 1 else size_pair(size)[0]
        if max_size is not None and (np.size(size) != 1 or positive("max_size", max_size) <= size_pair(size)[0]):
            raise ValueError(f"max_size needs a single size below it, not size={size!r} and max_size={max_size!r}")
        self.interpolation = mode(interpolation)
        self.max_size = max_size
        self.antialias = antialias


class CenterCrop(Transform):
    def __init__(self, size: Any) -> None:
        self.size = size_pair(size)


class RandomCrop(Transform):
    get_params = staticmethod(_params.crop)
    _takes_tv_tensors = True

    def __init__(
        self, size: Any, padding: Any = None, pad_if_needed: bool = False, fill: Any = 0, padding_mode: str = "constant"
    ) -> None:
        self.size = size_pair(size)
        self.padding = sides(padding, padding_mode)
        self.pad_if_needed = pad_if_needed
        self.fill = colour(fill)
        self.padding_mode = padding_mode

    def _on_image(self, image: Any) -> Any:
        if self.padding is not None:
            image = padded(self, image, self.padding)
        height, width = _params.size_of(image)
        lacking = max(self.size[1] - width, 0), max(self.size[0] - height, 0)
        if self.pad_if_needed and any(lacking):
            image = padded(self, image, lacking)
        return cropped(self, image, *self.get_params(image, self.size))


class RandomResizedCrop(Transform):
    get_params = staticmethod(_params.resized_crop)
    _takes_tv_tensors = True

    def __init__(
        self,
        size: Any,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Any = _BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        self.size = size_pair(size)
        self.scale = span("scale", scale, 0)
        self.ratio = span("ratio", ratio, 1e-6)
        self.interpolation = mode(interpolation)
        self.antialias = antialias

    def _on_image(self, image: Any) -> Any:
        return resized(self, cropped(self, image, *self.get_params(image, self.scale, self.ratio)))


class Pad(Transform):
    """`padding` is all sides, (left and right, top and bottom), or (left, top, right, bottom)."""

    def __init__(self, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
        self.padding = sides(padding, padding_mode)
        self.fill = colour(fill)
        self.padding_mode = padding_mode


class _Flip(Transform):
    _axis: int
    _transposition: Image.Transpose

    def __init__(self, p: float = 0.5) -> None:
        self.p = checked("p", p, 1)

    def _on_image(self, image: Any) -> Any:
        if isinstance(image, Image.Image):
            return image.transpose(self._transposition) if happens(self.p) else image
        if not isinstance(image, torch.Tensor):
            return self._without_engine(image)
        return image.flip(self._axis) if happens(self.p) else image


class RandomHorizontalFlip(_Flip):
    _axis, _transposition = -1, Image.Transpose.FLIP_LEFT_RIGHT


class RandomVerticalFlip(_Flip):
    _axis, _transposition = -2, Image.Transpose.FLIP_TOP_BOTTOM


class RandomRotation(Transform):
    get_params = staticmethod(_params.angle)
    _takes_tv_tensors = True

    def __init__(
        self, degrees: Any, interpolation: Any = _NEAREST, expand: bool = False, center: Any = None, fill: Any = 0
    ) -> None:
        self.degrees = angles("degrees", degrees)
        self.interpolation = mode(interpolation, warps=True)
        self.expand = expand
        self.center = point(center)
        self.fill = colour(fill)

    def _on_image(self, image: Any) -> Any:
        return rotated(self, image, self.get_params(self.degrees))


class RandomAffine(Transform):
    get_params = staticmethod(_params.affine)
    _takes_tv_tensors = True

    def __init__(
        self,
        degrees: Any,
        translate: Any = None,
        scale: Any = None,
        shear: Any = None,
        interpolation: Any = _NEAREST,
        fill: Any = 0,
        center: Any = None,
    ) -> None:
        self.degrees = angles("degrees", degrees)
        self.translate = (
            None if translate is None else [checked("translate", t, 1) for t in several("translate", translate, 2)]
        )
        self.scale = None if scale is None else span("scale", scale, 1e-6)
        self.shear: tuple[float, ...] | None = None
        if shear is not None:
            self.shear = (
                span("shear", shear[:2]) + span("shear", shear[2:]) if np.size(shear) == 4 else angles("shear", shear)
            )
        self.interpolation = mode(interpolation, warps=True)
        self.fill = colour(fill)
        self.center = point(center)

    def _on_image(self, image: Any) -> Any:
        size = list(reversed(_params.size_of(image)))
        return warped(self, image, *self.get_params(self.degrees, self.translate, self.scale, self.shear, size))


class FullResolution(Transform):
    """Anywhere in a pipeline, it keeps large JPEG files from being decoded at reduced scale. It changes no image."""

    def forward(self, *inputs: Any) -> Any:
        return inputs[0] if len(inputs) == 1 else inputs
