"""Ultralytics' detection training and validation on fastdl's loaders. `Trainer` and `Validator` need that package."""

import importlib
from typing import TYPE_CHECKING, Any

from fastdl.detection.ultralytics.dataset import Dataset

if TYPE_CHECKING:
    from fastdl.detection.ultralytics.trainer import Trainer, Validator

__all__ = ["Dataset", "Trainer", "Validator"]


def __getattr__(name: str) -> Any:
    if name in ("Trainer", "Validator"):
        return getattr(importlib.import_module(f"{__name__}.trainer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
