"""The transforms that a config's INPUT section described in 2020."""

from collections.abc import Iterator
from typing import Any

from fastdl import transforms as T
from fastdl.reid import transforms as shared
from fastdl.reid.augmentations import AutoAugment, Compose, ToTensor
from fastdl.reid.mixing import AugMix, RandomPatch
from fastdl.reid.settings import Settings

__all__ = ["AugMix", "AutoAugment", "Compose", "RandomErasing", "RandomPatch", "ToTensor", "build_transforms"]

INPUT = {
    **shared.SHARED_INPUT,
    **dict(DO_AUTOAUG=False, AUTOAUG_PROB=0.1, DO_AUGMIX=False, AUGMIX_PROB=1.0, DO_FLIP=True, FLIP_PROB=0.5),
    **dict(DO_PAD=True, PADDING=10, PADDING_MODE="constant"),
    "REA": dict(ENABLED=False, PROB=0.5, MEAN=shared.ERASED),
}


class RandomErasing(T.RandomErasing):
    """Erases a share from `sl` to `sh` of a tensor, with an aspect ratio that is uniform from `r1` to `1 / r1`."""

    _search = (True, 90)

    def __init__(
        self, probability: float = 0.5, sl: float = 0.02, sh: float = 0.4, r1: float = 0.3, mean: Any = shared.ERASED
    ) -> None:
        super().__init__(probability, (sl, sh), (r1, 1 / r1), mean)


def build_transforms(cfg: Any = None, is_train: bool = True, **keywords: Any) -> Compose:
    """From a Pillow image to float32 RGB CHW in 0-255. Keywords are INPUT's keys, as in `do_flip=False`."""
    settings = Settings(cfg, "INPUT", INPUT, **keywords)
    return Compose(_training(settings) if is_train else [*shared.resize_for_test(settings), ToTensor()])


def _training(settings: Settings) -> Iterator[Any]:
    if chance := settings.chance("DO_AUTOAUG", "AUTOAUG_PROB"):
        yield T.RandomApply([AutoAugment()], chance)
    yield from shared.resize(settings, "SIZE_TRAIN")
    if chance := settings.chance("DO_FLIP", "FLIP_PROB"):
        yield T.RandomHorizontalFlip(chance)
    if settings.flag("DO_PAD"):
        yield from shared.pad_and_crop(settings, "PADDING", "PADDING_MODE")
    yield from shared.colour_jitter(settings)
    if chance := settings.chance("DO_AUGMIX", "AUGMIX_PROB"):
        yield AugMix(chance)
    yield ToTensor()
    if chance := settings.chance("REA.ENABLED", "REA.PROB"):
        yield RandomErasing(chance, mean=shared.erased_value(settings, "REA.MEAN"))
    yield from shared.random_patch(settings)
