"""What all transforms share: being called on one image."""

import enum
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from fastdl._arguments import checked
from fastdl.images.program import program_for
from fastdl.images.stock import MODULE_STATE
from fastdl.transforms._engine import described, run
from fastdl.transforms._torchvision import is_tv_tensor, twin


class Constant(enum.Enum):
    """Equal to torchvision's constant of the same name."""

    def __eq__(self, other: object) -> bool:
        return type(other).__name__ == type(self).__name__ and getattr(other, "value", None) == self.value

    __hash__ = enum.Enum.__hash__


class InterpolationMode(Constant):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


class Transform(torch.nn.Module):
    """In an image folder, a transform is only read, and the engine does its work. It can also be called."""

    _takes_tv_tensors = False

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        transform = super().__new__(cls)
        torch.nn.Module.__init__(transform)  # so that no constructor has to
        return transform

    def forward(self, *inputs: Any) -> Any:
        image = inputs[0] if len(inputs) == 1 else inputs
        if isinstance(image, tuple | list | dict) or (not self._takes_tv_tensors and is_tv_tensor(image)):
            return self._on_sample(image)
        return self._on_image(image)

    def _on_sample(self, sample: Any) -> Any:
        """Masks and boxes, alone or with their image, follow the rules of torchvision's second API."""
        return twin(self, sample)(sample)

    def _on_image(self, image: Any) -> Any:
        if (pixels := described(image)) and (program := program_for(self, pixels)).taken:
            return run(program, image)
        return self._without_engine(image)

    def _without_engine(self, image: Any) -> Any:
        if isinstance(image, np.ndarray):  # torchvision's second API would pass it on unchanged
            raise TypeError(f"{type(self).__name__} needs a PIL image or a tensor, not an array")
        return twin(self, image)(image)

    def __repr__(self) -> str:
        settings = (f"{k}={v!r}" for k, v in vars(self).items() if k != "policies" and k not in MODULE_STATE)
        return f"{type(self).__name__}({', '.join(settings)})"


class Compose(Transform):
    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self.transforms = transforms if isinstance(transforms, list) else list(transforms)
        for transform in self.transforms:
            if not callable(transform) or isinstance(transform, type):
                raise TypeError(f"transforms must be callable objects, such as ToTensor(), not {transform!r}")

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) != 1:
            for transform in self.transforms:
                inputs = transform(*inputs)
            return inputs
        (image,) = inputs
        # Random steps go one by one, so that they draw alike for an image and for its mask.
        if (pixels := described(image)) and not any(hasattr(type(t), "get_params") for t in self.transforms):
            program = program_for(self, pixels)
            if program.taken and not program.is_random:
                return run(program, image)
        for transform in self.transforms:
            image = transform(image)
        return image


class RandomApply(Compose):
    def __init__(self, transforms: Iterable[Callable[..., Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = checked("p", p, 1)

    def forward(self, *inputs: Any) -> Any:
        if happens(self.p):
            return super().forward(*inputs)
        return inputs[0] if len(inputs) == 1 else inputs


def happens(chance: float) -> bool:
    return float(torch.rand((), device="cpu")) < chance
