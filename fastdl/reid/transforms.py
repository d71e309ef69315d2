"""The transforms that a config's INPUT section describes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdl import transforms as T
from fastdl._arguments import several
from fastdl.reid.augmentations import AutoAugment, Compose, ToTensor
from fastdl.reid.mixing import AugMix, RandomPatch
from fastdl.reid.settings import Settings

__all__ = ["AugMix", "AutoAugment", "Compose", "RandomPatch", "ToTensor", "build_transforms"]

ERASED = (123.675, 116.28, 103.53)
SHARED_INPUT: dict[str, Any] = {
    "SIZE_TRAIN": (256, 128),
    "SIZE_TEST": (256, 128),
    "CJ": dict(ENABLED=False, PROB=0.5, BRIGHTNESS=0.15, CONTRAST=0.15, SATURATION=0.1, HUE=0.1),
    "RPT": dict(ENABLED=False, PROB=0.5),
}
INPUT = {
    **SHARED_INPUT,
    "AUTOAUG": dict(ENABLED=False, PROB=0.0),
    "CROP": dict(ENABLED=False, SIZE=(224, 224), SCALE=(0.16, 1), RATIO=(3 / 4, 4 / 3)),
    "PADDING": dict(ENABLED=False, SIZE=10, MODE="constant"),
    "FLIP": dict(ENABLED=False, PROB=0.5),
    "AFFINE": dict(ENABLED=False),
    "AUGMIX": dict(ENABLED=False, PROB=0.0),
    "REA": dict(ENABLED=False, PROB=0.5, VALUE=ERASED),
}


def build_transforms(cfg: Any = None, is_train: bool = True, **keywords: Any) -> Compose:
    """From a Pillow image to float32 RGB CHW in 0-255. Keywords are INPUT's keys, as in `rea={"prob": 0.3}`."""
    settings = Settings(cfg, "INPUT", INPUT, **keywords)
    return Compose(_training(settings) if is_train else _testing(settings))


def _training(settings: Settings) -> Iterator[Any]:
    if chance := settings.chance("AUTOAUG.ENABLED", "AUTOAUG.PROB"):
        yield T.RandomApply([AutoAugment()], chance)
    yield from resize(settings, "SIZE_TRAIN")
    if settings.flag("CROP.ENABLED"):
        with settings.blaming("CROP"):
            yield T.RandomResizedCrop(settings["CROP.SIZE"], settings["CROP.SCALE"], settings["CROP.RATIO"], "bicubic")
    if settings.flag("PADDING.ENABLED"):
        yield from pad_and_crop(settings, "PADDING.SIZE", "PADDING.MODE")
    if chance := settings.chance("FLIP.ENABLED", "FLIP.PROB"):
        yield T.RandomHorizontalFlip(chance)
    yield from colour_jitter(settings)
    if settings.flag("AFFINE.ENABLED"):
        yield T.RandomAffine(10, scale=(0.9, 1.1), shear=0.1)
    if chance := settings.chance("AUGMIX.ENABLED", "AUGMIX.PROB"):
        yield AugMix(chance)
    yield ToTensor()
    if chance := settings.chance("REA.ENABLED", "REA.PROB"):
        yield T.RandomErasing(chance, value=erased_value(settings, "REA.VALUE"))
    yield from random_patch(settings)


def _testing(settings: Settings) -> Iterator[Any]:
    yield from resize_for_test(settings)
    if settings.flag("CROP.ENABLED"):
        with settings.blaming("CROP.SIZE"):
            yield T.CenterCrop(settings["CROP.SIZE"])
    yield ToTensor()


def resize(settings: Settings, key: str) -> Iterator[Any]:
    """One number is the shorter side, and 0 leaves the size alone."""
    with settings.blaming(key):
        if several("size", settings[key], 2)[0] != 0:
            yield T.Resize(settings[key], "bicubic")


def resize_for_test(settings: Settings) -> Iterator[Any]:
    """A score should not depend on the loader, so even a large JPEG is not decoded at a reduced scale."""
    yield T.FullResolution()
    yield from resize(settings, "SIZE_TEST")


def pad_and_crop(settings: Settings, size: str, mode: str) -> Iterator[Any]:
    with settings.blaming("PADDING"):
        yield T.Pad(settings[size], padding_mode=settings[mode])
    with settings.blaming("SIZE_TRAIN"):
        yield T.RandomCrop(settings["SIZE_TRAIN"])


def colour_jitter(settings: Settings) -> Iterator[Any]:
    if chance := settings.chance("CJ.ENABLED", "CJ.PROB"):
        with settings.blaming("CJ"):
            jitter = T.ColorJitter(*(settings[f"CJ.{key}"] for key in ("BRIGHTNESS", "CONTRAST", "SATURATION", "HUE")))
        yield T.RandomApply([jitter], chance)


def erased_value(settings: Settings, key: str) -> Any:
    if isinstance(settings[key], str) and settings[key] == "random":
        return "random"
    with settings.blaming(key):
        return tuple(np.asarray_chkfinite(several("the fill", settings[key], 3), float).tolist())


def random_patch(settings: Settings) -> Iterator[Any]:
    if chance := settings.chance("RPT.ENABLED", "RPT.PROB"):
        yield RandomPatch(chance)
