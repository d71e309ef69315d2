"""torchvision's transforms, with its names and arguments, as plans for the engine."""

from fastdl.transforms._base import Compose, InterpolationMode, RandomApply
from fastdl.transforms._colour import ColorJitter, Grayscale, RandomGrayscale
from fastdl.transforms._geometry import (
    CenterCrop,
    FullResolution,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from fastdl.transforms._policies import AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide
from fastdl.transforms._tensors import (
    ChannelsLast,
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    RandomErasing,
    ToDtype,
    ToImage,
    ToPureTensor,
    ToTensor,
)

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "CenterCrop",
    "ChannelsLast",
    "ColorJitter",
    "Compose",
    "ConvertImageDtype",
    "FullResolution",
    "Grayscale",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "TrivialAugmentWide",
]
