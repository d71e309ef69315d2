"""Ultralytics' or YOLOv5's own loader. Both write caches beside the data and rewrite JPEGs, so they get a copy."""

import importlib
import importlib.util
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fastdl.cli.layouts.base import Settings, forever
from fastdl.cli.terminal import progress
from fastdl.detection import LoadImagesAndLabels
from fastdl.detection.hyp import augmentation_values
from fastdl.detection.profiles import YOLOV5

# Ultralytics keeps up to 1,000 decoded images in each worker, so a smaller copy would flatter it.
_MAX_IMAGES, _MAX_BYTES = 2048, 1 << 30
_OFFLINE = dict(
    YOLO_OFFLINE="true",
    YOLO_VERBOSE="false",
    YOLO_AUTOINSTALL="false",
    YOLOv5_AUTOINSTALL="false",
    YOLOv5_VERBOSE="false",
    NO_ALBUMENTATIONS_UPDATE="1",
)


def batches(
    dataset: LoadImagesAndLabels, bad: Collection[str], settings: Settings, scratch: Path
) -> tuple[str, Iterator[Any]]:
    package = next(filter(importlib.util.find_spec, _BUILDERS), None)
    if package is None:
        raise RuntimeError("it needs `pip install ultralytics`")
    os.environ.update(_OFFLINE, YOLO_CONFIG_DIR=str(scratch), YOLOV5_CONFIG_DIR=str(scratch))
    count, classes = write_copy(dataset, bad, scratch)
    name, build = _BUILDERS[package]
    return f"{name}, on a copy of {count:,} images", forever(build(str(scratch / "images"), classes, settings))


def write_copy(dataset: LoadImagesAndLabels, bad: Collection[str], scratch: Path) -> tuple[int, int]:
    """A random sample, as copies rather than links. Returns the numbers of images and of classes."""
    for name in ("images", "labels"):
        (scratch / name).mkdir()
    order = np.random.default_rng(0).permutation(len(dataset.im_files)).tolist()
    chosen = [index for index in order if dataset.im_files[index] not in bad][:_MAX_IMAGES]
    count = size = classes = 0
    with progress("Copying a sample", len(chosen), "images") as bar:
        for index in chosen:
            source, rows = Path(dataset.im_files[index]), dataset.labels[index]
            size += shutil.copyfile(source, scratch / "images" / f"{count}{source.suffix}").stat().st_size
            np.savetxt(scratch / "labels" / f"{count}.txt", rows, "%d %.6f %.6f %.6f %.6f")
            count, classes = count + 1, max(classes, 1 + int(rows[:, 0].max(initial=0)))
            bar.update()
            if size > _MAX_BYTES:
                break
    return count, classes


def _ultralytics(images: str, classes: int, settings: Settings) -> Any:
    data, config = (importlib.import_module(f"ultralytics.{name}") for name in ("data", "cfg"))
    cfg = config.get_cfg(overrides=dict(imgsz=settings.size, task="detect"))
    described = dict(names={number: str(number) for number in range(classes)}, nc=classes, channels=3)
    dataset = data.build_yolo_dataset(cfg, images, settings.batch_size, described, mode="train")
    return data.build_dataloader(dataset, settings.batch_size, settings.workers, shuffle=True)


def _yolov5(images: str, classes: int, settings: Settings) -> Any:
    build = importlib.import_module("yolov5.utils.dataloaders").create_dataloader
    hyp = {**augmentation_values(None, YOLOV5), "copy_paste": 0.0}
    options = dict(hyp=hyp, augment=True, workers=settings.workers, shuffle=True)
    return build(images, settings.size, settings.batch_size, 32, **options)[0]


_BUILDERS = {"ultralytics": ("Ultralytics", _ultralytics), "yolov5": ("YOLOv5", _yolov5)}
