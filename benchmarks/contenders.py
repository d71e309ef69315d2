"""Each builds a detection loader with a worker for each core. Peers that are not installed are skipped."""

import os
from dataclasses import dataclass

import pytest
import torch

from fastdl._machine import usable_cores
from fastdl.detection import LoadImagesAndLabels, create_dataloader

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLOv5_AUTOINSTALL="false", YOLO_VERBOSE="false")

BATCH = 16
STOCK = dict(hsv_h=0.015, hsv_s=0.7, hsv_v=0.4, translate=0.1, scale=0.5, fliplr=0.5, mosaic=1.0)
OFF = dict.fromkeys(["shear", "perspective", "flipud", "mixup", "copy_paste"], 0.0)


@dataclass
class Job:
    data: str  # the name of a fixture
    train: bool
    size: int = 640
    degrees: float = 0.0
    batches: int = 16  # in each timed round
    cache: str | bool = False
    partners: str = "dataset"

    @property
    def settings(self):
        hyp = {**STOCK, **OFF, "degrees": self.degrees}
        return dict(hyp=hyp, augment=self.train, rect=not self.train, pad=0.0 if self.train else 0.5)


def _yolov5_form(builder, folder, job, **more):
    options = dict(workers=usable_cores(), shuffle=job.train, cache=job.cache, **job.settings, **more)
    return builder(str(folder), job.size, BATCH, 32, **options)[0]


def fastdl(folder, job):
    return _yolov5_form(create_dataloader, folder, job, mosaic_partners=job.partners)


def fastdl_under_torch(folder, job):
    dataset = LoadImagesAndLabels(
        folder, job.size, BATCH, cache_images=job.cache, mosaic_partners=job.partners, **job.settings
    )
    return torch.utils.data.DataLoader(
        dataset, BATCH, job.train, num_workers=usable_cores(), collate_fn=dataset.collate_fn, persistent_workers=True
    )


def yolov5(folder, job):
    return _yolov5_form(pytest.importorskip("yolov5.utils.dataloaders").create_dataloader, folder, job)


def ultralytics(folder, job):
    data, settings = pytest.importorskip("ultralytics.data"), pytest.importorskip("ultralytics.cfg")
    cfg = settings.get_cfg(overrides={"imgsz": job.size, "task": "detect", "degrees": job.degrees, "cache": job.cache})
    classes = {"names": dict(enumerate(map(str, range(1000)))), "nc": 1000, "channels": 3}
    mode = "train" if job.train else "val"
    dataset = data.build_yolo_dataset(cfg, str(folder), BATCH, classes, mode=mode, rect=not job.train)
    return data.build_dataloader(dataset, BATCH, usable_cores(), shuffle=job.train)


CONTENDERS = {
    "fastdl": fastdl,
    "fastdl, AVX2": fastdl,
    "fastdl under torch": fastdl_under_torch,
    "YOLOv5": yolov5,
    "Ultralytics": ultralytics,
}
