"""Each builds a classification loader with a worker for each core. Peers that are not installed are skipped."""

import tarfile
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torchvision
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastdl
from fastdl._machine import usable_cores

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def training(t):
    return [t.RandomResizedCrop(224), t.RandomHorizontalFlip()]


def validation(t):
    return [t.Resize(256), t.CenterCrop(224)]


def cifar(t):
    return [t.RandomCrop(32, 4), t.RandomHorizontalFlip()]


@dataclass
class Job:
    steps: object
    data: str = "photos"
    batch: int = 64
    batches: int = 10  # in each timed round
    busy: float = 0  # seconds for which each training step holds the GIL
    cache: str | None = None
    main: bool = False  # every peer is timed on it


def stock_folder(folder, job):
    steps = [*job.steps(v1), v1.ToTensor(), v1.Normalize(MEAN, STD)]
    return torchvision.datasets.ImageFolder(folder.parent, v1.Compose(steps))


def load(loader, dataset, job):
    return loader(dataset, job.batch, job.steps is not validation, num_workers=usable_cores(), persistent_workers=True)


def torchvision_v2(folder, job):
    steps = [*job.steps(v2), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    read = lambda path: torchvision.io.decode_image(path, mode="RGB")  # noqa: E731
    dataset = torchvision.datasets.ImageFolder(folder.parent, v2.Compose(steps), loader=read)
    return load(torch.utils.data.DataLoader, dataset, job)


def dali(folder, job):
    library = pytest.importorskip("nvidia.dali")
    if not job.main:
        pytest.skip("timed on the main jobs only")
    fn, train = library.fn, job.steps is training

    @library.pipeline_def(batch_size=job.batch, num_threads=usable_cores(), device_id=None)
    def pipeline():
        files, labels = fn.readers.file(file_root=str(folder.parent), random_shuffle=train)
        if train:
            image = fn.resize(fn.decoders.image_random_crop(files, random_area=[0.08, 1.0]), size=[224, 224])
        else:
            image = fn.resize(fn.decoders.image(files), resize_shorter=256)
        levels = dict(mean=[255 * m for m in MEAN], std=[255 * s for s in STD])
        mirror = fn.random.coin_flip() if train else 0
        return fn.crop_mirror_normalize(image, crop=(224, 224), mirror=mirror, **levels), labels

    return iter(pipeline().run, None)


def turboloader(folder, job):
    library = pytest.importorskip("turboloader")
    if not job.main or job.steps is not training:
        pytest.skip("timed on the main training jobs only")
    with tarfile.open(archive := folder.parents[1] / "files.tar", "w") as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name)
    options = dict(image_size=224, output_format="pytorch", shuffle=True, train_aug=True, antialias=False)
    return library.DataLoader(
        str(archive), batch_size=job.batch, num_workers=usable_cores(), transform=library.ImageNetNormalize(), **options
    )


def ffcv(folder, job):
    """From its own copy of the data: recompressed JPEGs, or raw pixels where fastdl caches."""
    pytest.importorskip("ffcv")
    from ffcv import fields, loader, transforms, writer

    if not (job.main or job.cache) or job.steps is not training:
        pytest.skip("timed on the main training jobs only")
    mode = "raw" if job.cache else "jpg"
    if not (path := folder.parents[1] / f"{mode}.beton").exists():
        columns = dict(image=fields.RGBImageField(mode, max_resolution=500, jpeg_quality=90), label=fields.IntField())
        source = torchvision.datasets.ImageFolder(folder.parent)
        writer.DatasetWriter(str(path), columns, num_workers=usable_cores()).from_indexed_dataset(source)
    image = [
        fields.rgb_image.RandomResizedCropRGBImageDecoder((224, 224)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(np.array(MEAN) * 255, np.array(STD) * 255, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    steps = dict(image=image, label=[fields.basics.IntDecoder(), transforms.ToTensor()])
    return loader.Loader(str(path), job.batch, usable_cores(), order=loader.OrderOption.RANDOM, pipelines=steps)


def ours(folder, job):
    dataset = stock_folder(folder, job)
    if job.cache:
        dataset = fastdl.ImageFolder(folder.parent, dataset.transform, cache=job.cache)
    return load(fastdl.DataLoader, dataset, job)


CONTENDERS = {
    "fastdl": ours,
    "fastdl, AVX2": ours,
    "torchvision": lambda folder, job: load(torch.utils.data.DataLoader, stock_folder(folder, job), job),
    "torchvision v2": torchvision_v2,
    "DALI on CPU": dali,
    "TurboLoader": turboloader,
    "FFCV": ffcv,
}
