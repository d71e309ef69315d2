"""The names and behaviour of PyTorch_YOLOv4's `utils/datasets.py` (branch u5)."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from fastdl import _core
from fastdl._machine import cores_per_rank, in_process_group
from fastdl.detection import dataset as yolov5
from fastdl.detection import functional
from fastdl.detection.builder import loader_for, shard_of
from fastdl.detection.files import Location
from fastdl.detection.functional import Pair, Pixels, augment_hsv, random_affine
from fastdl.detection.profiles import YOLOV4
from fastdl.images.cache import CacheChoice
from fastdl.loader import DataLoader

__all__ = [
    "LoadImagesAndLabels",
    "augment_hsv",
    "create_dataloader",
    "get_hash",
    "img_formats",
    "letterbox",
    "load_image",
    "load_mosaic",
    "random_affine",
    "torch_distributed_zero_first",
]

img_formats = list(YOLOV4.suffixes)


class LoadImagesAndLabels(yolov5.LoadImagesAndLabels):
    _profile = YOLOV4

    def _method(self, name: str) -> Any:
        """u5's users replace these two in the module."""
        if name in ("load_image", "load_mosaic") and globals()[name] is not _FUNCTIONS[name]:
            return functools.partial(globals()[name], self)
        return super()._method(name)

    def cache_labels(self, path: Location = "labels.cache") -> dict[str, Any]:
        """{image: [labels, (width, height)]}, and a "hash". `path` is not written: the scan has its own cache."""
        sizes = map(tuple, self.shapes.tolist())
        pairs = {image: [rows, size] for image, rows, size in zip(self.im_files, self.labels, sizes, strict=True)}
        return {**pairs, "hash": get_hash(self.label_files + self.im_files)}


load_image = LoadImagesAndLabels.load_image
load_mosaic = LoadImagesAndLabels.load_mosaic
_FUNCTIONS = {"load_image": load_image, "load_mosaic": load_mosaic}


def create_dataloader(
    path: Location | Iterable[Location],
    img_size: int,
    batch_size: int,
    stride: int,
    opt: Any,
    hyp: Any = None,
    augment: bool = False,
    cache: CacheChoice = False,
    pad: float = 0.0,
    rect: bool = False,
    local_rank: int = -1,
    world_size: int = 1,
    *,
    seed: int | None = None,
    device: torch.device | str | int | None = None,
    decoder: str | None = None,
    **options: Any,
) -> tuple[DataLoader[Any], LoadImagesAndLabels]:
    """Of `opt`, only `single_cls` is read. It shuffles when it augments."""
    place = shard_of(local_rank, world_size)
    single_cls = getattr(opt, "single_cls", opt)
    dataset = LoadImagesAndLabels(
        path, img_size, batch_size, augment, hyp, rect, False, cache, single_cls, stride, pad, **options
    )
    return loader_for(dataset, bool(augment), place, cores_per_rank(), seed, device=device, decoder=decoder), dataset


def letterbox(
    img: Pixels,
    new_shape: int | Sequence[int] = (640, 640),
    color: int | Sequence[int] = (114, 114, 114),
    auto: bool = False,
    scaleFill: bool = False,
    scaleup: bool = True,
) -> tuple[Pixels, float | Pair, Pair]:
    """As YOLOv5's, but the ratio is one number unless `scaleFill` stretched the image."""
    image, ratios, slack = functional.letterbox(img, new_shape, color, auto, scaleFill, scaleup)
    return image, ratios if scaleFill and not auto else ratios[0], slack


def get_hash(files: Iterable[Location]) -> int:
    """A number that changes when any of the files is written, replaced, created or removed."""
    stamps, _ = _core.stamp_files([os.fspath(file) for file in files])
    return int.from_bytes(hashlib.sha256(stamps.tobytes()).digest()[:7], "little")


@contextlib.contextmanager
def torch_distributed_zero_first(local_rank: int) -> Iterator[None]:
    """Runs the body on local rank 0, then on the others. Every rank must enter it; -1 runs at once."""
    waits = local_rank != -1 and in_process_group()
    if waits and local_rank != 0:
        dist.barrier()
    yield
    if waits and local_rank == 0:
        dist.barrier()
