"""fast-reid's own transforms that the engine runs."""

from typing import Any

import torch
from PIL import Image

from fastdl import _core
from fastdl import transforms as T
from fastdl.images.steps import Step
from fastdl.images.translate import Block, Pixels, Result, adjust, draw, in_turn, one_of, perhaps, step
from fastdl.transforms._base import Transform

_GREY = 0x808080
_FACTORS = dict(Color=_core.SATURATION, Contrast=_core.CONTRAST, Sharpness=_core.SHARPNESS)
_FIXED = dict(AutoContrast=_core.AUTOCONTRAST, Equalize=_core.EQUALIZE, Invert=_core.SOLARIZE)


class Compose(T.Compose):
    """Takes a Pillow image of any mode as RGB."""

    def forward(self, *inputs: Any) -> Any:
        return super().forward(*(x.convert("RGB") if isinstance(x, Image.Image) else x for x in inputs))


class ToTensor(Transform):
    """To a float32 CHW tensor, with levels left from 0 to 255."""

    def _parts(self) -> list[Transform]:
        return [T.ToImage(), T.ToDtype(torch.float32)]

    def _without_engine(self, image: Any) -> torch.Tensor:
        return T.ToImage()(image).float()


class AutoAugment(Transform):
    """The ImageNet policy with fast-reid's magnitudes. Warps fill with grey, and are bilinear or bicubic by chance."""

    def __init__(self) -> None:
        self.policies = T.AutoAugment().policies

    def _steps(self, pixels: Pixels) -> Result:
        policies = [
            [perhaps(chance, _operation(name, (level or 0) / 10)) for name, chance, level in policy]
            for policy in self.policies
        ]
        return one_of(list(map(in_turn, policies))), pixels

    def _without_engine(self, image: Any) -> Any:
        found = image.mode if isinstance(image, Image.Image) else type(image).__name__
        raise TypeError(f"AutoAugment takes an RGB or grey PIL image, or a uint8 CHW tensor, not {found}")


def _operation(name: str, strength: float) -> Block:
    if name in _FIXED:
        return adjust(_FIXED[name])
    if name in _FACTORS:
        return adjust(_FACTORS[name], 0.1 + 1.8 * strength)
    if name == "Posterize":
        return adjust(_core.POSTERIZE, 4 + int(4 * strength))
    if name == "Solarize":
        return adjust(_core.SOLARIZE, int(256 * strength))
    warp, most, rest = {"Rotate": (Step.ROTATE, 30, [float("nan")] * 2), "ShearX": (Step.SHEAR, 0.3, [])}[name]
    filters = [step(warp, kind, _GREY, *rest) for kind in (_core.WARP_BILINEAR, _core.WARP_BICUBIC)]
    return draw(most * strength, most * strength, signed=True).then(one_of(filters))
