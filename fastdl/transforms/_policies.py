"""Transforms that choose among many operations."""

from typing import Any

from fastdl._arguments import checked, positive
from fastdl.transforms import _params
from fastdl.transforms._arguments import colour, mode
from fastdl.transforms._base import Constant, InterpolationMode, Transform
from fastdl.transforms._torchvision import is_installed, twin

_NEAREST = InterpolationMode.NEAREST

# The policies that Cubuk et al. found for AutoAugment, with torchvision's values.
# Each word is two operations, as name:tenths of chance:magnitude.
_POLICIES = {
    "imagenet": """
        Posterize:4:8+Rotate:6:9 Solarize:6:5+AutoContrast:6 Equalize:8+Equalize:6 Posterize:6:7+Posterize:6:6
        Equalize:4+Solarize:2:4 Equalize:4+Rotate:8:8 Solarize:6:3+Equalize:6 Posterize:8:5+Equalize:10
        Rotate:2:3+Solarize:6:8 Equalize:6+Posterize:4:6 Rotate:8:8+Color:4:0 Rotate:4:9+Equalize:6
        Equalize:0+Equalize:8 Invert:6+Equalize:10 Color:6:4+Contrast:10:8 Rotate:8:8+Color:10:2
        Color:8:8+Solarize:8:7 Sharpness:4:7+Invert:6 ShearX:6:5+Equalize:10 Color:4:0+Equalize:6
        Equalize:4+Solarize:2:4 Solarize:6:5+AutoContrast:6 Invert:6+Equalize:10 Color:6:4+Contrast:10:8
        Equalize:8+Equalize:6
    """,
    "cifar10": """
        Invert:1+Contrast:2:6 Rotate:7:2+TranslateX:3:9 Sharpness:8:1+Sharpness:9:3 ShearY:5:8+TranslateY:7:9
        AutoContrast:5+Equalize:9 ShearY:2:7+Posterize:3:7 Color:4:3+Brightness:6:7 Sharpness:3:9+Brightness:7:9
        Equalize:6+Equalize:5 Contrast:6:7+Sharpness:6:5 Color:7:7+TranslateX:5:8 Equalize:3+AutoContrast:4
        TranslateY:4:3+Sharpness:2:6 Brightness:9:6+Color:2:8 Solarize:5:2+Invert:0 Equalize:2+AutoContrast:6
        Equalize:2+Equalize:6 Color:9:9+Equalize:6 AutoContrast:8+Solarize:2:8 Brightness:1:3+Color:7:0
        Solarize:4:5+AutoContrast:9 TranslateY:9:9+TranslateY:7:9 AutoContrast:9+Solarize:8:3 Equalize:8+Invert:1
        TranslateY:7:9+AutoContrast:9
    """,
    "svhn": """
        ShearX:9:4+Invert:2 ShearY:9:8+Invert:7 Equalize:6+Solarize:6:6 Invert:9+Equalize:6 Equalize:6+Rotate:9:3
        ShearX:9:4+AutoContrast:8 ShearY:9:8+Invert:4 ShearY:9:5+Solarize:2:6 Invert:9+AutoContrast:8
        Equalize:6+Rotate:9:3 ShearX:9:4+Solarize:3:3 ShearY:8:8+Invert:7 Equalize:9+TranslateY:6:6
        Invert:9+Equalize:6 Contrast:3:3+Rotate:8:4 Invert:8+TranslateY:0:2 ShearY:7:6+Solarize:4:8
        Invert:6+Rotate:8:4 ShearY:3:7+TranslateX:9:3 ShearX:1:6+Invert:6 Solarize:7:2+TranslateY:6:7
        ShearY:8:4+Invert:8 ShearX:7:9+TranslateY:8:3 ShearY:8:5+AutoContrast:7 ShearX:7:2+Invert:1
    """,
}


class AutoAugmentPolicy(Constant):
    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


def _operation(text: str) -> tuple[str, float, int | None]:
    name, tenths, *magnitude = text.split(":")
    return name, int(tenths) / 10, int(magnitude[0]) if magnitude else None


class _Policy(Transform):
    def _on_image(self, image: Any) -> Any:
        """torchvision takes every kind of image, so its draws are the same for all. The engine takes only some."""
        return self._twin(image)(image) if is_installed() else super()._on_image(image)

    def _twin(self, image: Any) -> Any:
        return twin(self, image, version="")


class AutoAugment(_Policy):
    get_params = staticmethod(_params.policy)

    def __init__(
        self, policy: Any = AutoAugmentPolicy.IMAGENET, interpolation: Any = _NEAREST, fill: Any = None
    ) -> None:
        self.policy = AutoAugmentPolicy(getattr(policy, "value", policy))
        self.interpolation = mode(interpolation, warps=True)
        self.fill = colour(fill)
        self.policies = [tuple(map(_operation, word.split("+"))) for word in _POLICIES[self.policy.value].split()]

    def _twin(self, image: Any) -> Any:
        theirs = super()._twin(image)
        theirs.policies, theirs.get_params = self.policies, self.get_params
        return theirs


class TrivialAugmentWide(_Policy):
    def __init__(self, num_magnitude_bins: int = 31, interpolation: Any = _NEAREST, fill: Any = None) -> None:
        self.num_magnitude_bins = positive("num_magnitude_bins", num_magnitude_bins, 10_000)
        self.interpolation = mode(interpolation, warps=True)
        self.fill = colour(fill)


class RandAugment(_Policy):
    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = _NEAREST,
        fill: Any = None,
    ) -> None:
        self.num_ops = int(checked("num_ops", num_ops, 100))
        self.num_magnitude_bins = positive("num_magnitude_bins", num_magnitude_bins, 10_000)
        self.magnitude = int(checked("magnitude", magnitude, self.num_magnitude_bins - 1))
        self.interpolation = mode(interpolation, warps=True)
        self.fill = colour(fill)
