"""Object detection with YOLOv5's signatures and batches. `fastdl.detection.yolov4` has YOLOv4's."""

import importlib
from typing import Any

from fastdl.detection.builder import create_dataloader
from fastdl.detection.dataset import LoadImagesAndLabels
from fastdl.detection.functional import augment_hsv, letterbox, random_affine, random_perspective

__all__ = [
    "LoadImagesAndLabels",
    "augment_hsv",
    "create_dataloader",
    "letterbox",
    "random_affine",
    "random_perspective",
]


def __getattr__(name: str) -> Any:
    """Ultralytics is optional, and slow to import."""
    if name in ("ultralytics", "yolov4"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
