"""Reads and checks the augmentation settings in a trainer's `hyp`."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from fastdl._arguments import checked
from fastdl.detection.profiles import Profile

_STOCK = {
    "hsv_h": 0.015,
    "hsv_s": 0.7,
    "hsv_v": 0.4,
    "degrees": 0.0,
    "scale": 0.5,
    "shear": 0.0,
    "perspective": 0.0,
    "mosaic": 1.0,
    "mixup": 0.0,
    "fliplr": 0.5,
    "flipud": 0.0,
}
_AT_MOST_ONE = ("hsv_h", "scale", "perspective", "mosaic", "mixup", "fliplr", "flipud")
_LIMITS = {**dict.fromkeys(_AT_MOST_ONE, 1), "hsv_s": 100, "hsv_v": 100, "translate": 100}
_MAX_GAIN = 100

# From YOLOv5, YOLOv7 and Ultralytics. Each changes the data unless it is off.
_NOT_IMPLEMENTED = ("copy_paste", "cutmix", "bgr", "mosaic9", "paste_in", "augmentations")


def as_mapping(hyp: Any) -> Mapping[str, Any]:
    if hyp is None or isinstance(hyp, Mapping):
        return hyp or {}
    if isinstance(hyp, str) or not hasattr(hyp, "__dict__"):
        raise TypeError(f"hyp must be a dict or a namespace, not {hyp!r}; load a YAML file with yaml.safe_load")
    return vars(hyp)


def setting(name: str, value: Any) -> float:
    return checked(name, value, _LIMITS.get(name, 360))


def augmentation_values(hyp: Any, profile: Profile) -> dict[str, float]:
    given = as_mapping(hyp)
    for name in _NOT_IMPLEMENTED:
        if given.get(name):
            raise NotImplementedError(f"hyp sets {name}={given[name]!r}, which fastdl does not implement; set it to 0")
    values = {**_STOCK, "translate": profile.translate, "zoom": 0.0}
    gains = given.get("scale")
    ranged = _gain_range(gains) if isinstance(gains, list | tuple) else {}
    named = [name for name in values if name in given and name != "zoom" and name not in ranged]
    return values | {name: setting(name, given[name]) for name in named} | ranged


def _gain_range(gains: Sequence[Any]) -> dict[str, float]:
    bounds = [checked("scale", gain, _MAX_GAIN) for gain in gains]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"scale must be a number, or the least and the greatest gain, not {gains!r}")
    return {"scale": (bounds[1] - bounds[0]) / 2, "zoom": sum(bounds) / 2 - 1}


def warn_of_misspellings(hyp: Any) -> None:
    """Unknown keys are the optimiser's, unless they look like one of ours that is missing."""
    given = as_mapping(hyp)
    known = [*_STOCK, "translate"]
    missing = [name for name in known if name not in given]
    for key in given.keys() - {*known, *_NOT_IMPLEMENTED}:
        for meant in difflib.get_close_matches(str(key).lower(), missing, n=1, cutoff=0.83):
            warnings.warn(f"hyp has {key!r} but not {meant!r}, which takes its stock value", stacklevel=4)
