"""What all transforms share: being called on one image."""

import enum
import importlib
import importlib.util
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastdl import _core
from fastdl._arguments import checked
from fastdl._keys import call_key
from fastdl.images.program import Program, program_for
from fastdl.images.render import Deferred, Input, Rendering
from fastdl.images.sources import pixels_of
from fastdl.images.translate import Pixels


class InterpolationMode(enum.Enum):
    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    LANCZOS = "lanczos"


class Transform:
    """In an image folder, a transform is only read, and the engine does its work. It can also be called."""

    def __call__(self, image: Any) -> Any:
        if pixels := _described(image):
            program = program_for(self, pixels)
            if program.taken:
                return _run(program, image)
        return self._without_engine(image)

    def _without_engine(self, image: Any) -> Any:
        name = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("fastdl.")).__name__
        if not importlib.util.find_spec("torchvision"):
            found = f"{image.dtype} {tuple(image.shape)}" if hasattr(image, "shape") else repr(image)
            raise TypeError(f"{name} takes an RGB or grey PIL image, or a uint8 CHW tensor; {found} needs torchvision")
        library = importlib.import_module("torchvision.transforms.v2")
        arguments = {key: getattr(self, key) for key in inspect.signature(getattr(library, name)).parameters}
        for key, kind in ("interpolation", library.InterpolationMode), ("policy", library.AutoAugmentPolicy):
            if key in arguments:
                arguments[key] = kind(arguments[key].value)
        return getattr(library, name)(**{k: v for k, v in arguments.items() if v is not None})(image)

    def __repr__(self) -> str:
        arguments = (f"{key}={value!r}" for key, value in vars(self).items() if key != "policies")
        return f"{type(self).__name__}({', '.join(arguments)})"


class Compose(Transform):
    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = transforms if isinstance(transforms, list) else list(transforms)
        for transform in self.transforms:
            if not callable(transform) or isinstance(transform, type):
                raise TypeError(f"transforms must be callable objects, such as ToTensor(), not {transform!r}")

    def _without_engine(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


class RandomApply(Compose):
    def __init__(self, transforms: Iterable[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = checked("p", p, 1)

    def _without_engine(self, image: Any) -> Any:
        return super()._without_engine(image) if happens(self.p) else image


def happens(chance: float) -> bool:
    return float(torch.rand((), device="cpu")) < chance


def _described(image: Any) -> Pixels | None:
    if isinstance(image, Image.Image):
        return Pixels(None, len(image.mode), False) if image.mode in ("RGB", "L") else None
    if type(image) is torch.Tensor and image.dtype == torch.uint8 and image.is_cpu and image.ndim == 3:
        return Pixels(None, len(image), True) if len(image) in (1, 3) else None
    return None


def _run(program: Program, image: Image.Image | torch.Tensor) -> Any:
    source: Input
    if isinstance(image, Image.Image):
        source = pixels_of(image if image.mode == "RGB" else image.convert("RGB"))
    else:
        source = np.dstack(list(image.expand(3, -1, -1).numpy()))
    key = call_key() if program.is_random else 0
    size = program.pixels.size or _core.planned_size(program.recipe, key, 0, source.shape[1], source.shape[0])
    memory = torch.empty(program.nbytes(*size), dtype=torch.uint8, device="cpu")
    Rendering(Deferred((program.recipe,), [size], key, 0), [source], memory.numpy()).run_here()
    return program.finish(program.view(memory, 1, *size)[0])
