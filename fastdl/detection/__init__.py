"""Object detection with YOLOv5's signatures and batches. `fastdl.detection.yolov4` has YOLOv4's."""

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
