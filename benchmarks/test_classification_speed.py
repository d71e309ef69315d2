"""Image folders from JPEG files to normalised float32 batches, with a worker or thread for each core."""

import itertools
import tarfile
import time
from dataclasses import dataclass

import pytest
import torch
import torchvision
from throughput import measure
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastdl
from fastdl._machine import usable_cores
from fastdl.cli.synthetic import write_dataset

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


JOBS = {
    "classification training": Job(training),
    "classification validation": Job(validation),
    "the same, batch 1": Job(validation, batch=1, batches=512),
    "the same, batch 1,024": Job(validation, batch=1024, batches=1),
    "the same, 12 MP": Job(validation, "camera_photos", 8, 4),
    "the same, 20 ms steps with the GIL": Job(validation, busy=0.02),
    "training, TrivialAugmentWide": Job(lambda t: [*training(t), t.TrivialAugmentWide()]),
    "training, then a user's transform": Job(lambda t: [*training(t), t.Lambda(lambda image: image)]),
    "training, 32 px JPEG": Job(cifar, "tiny_jpegs", batches=128),
    "training, 32 px PNG": Job(cifar, "tiny_pngs", batches=128),
}


@pytest.fixture(scope="session")
def tiny_jpegs(scratch):
    return write_dataset(scratch / "tiny", 4096, [(32, 32)])


@pytest.fixture(scope="session")
def tiny_pngs(scratch, tiny_jpegs):
    (folder := scratch / "tiny-png/train").mkdir(parents=True)
    for path in tiny_jpegs.iterdir():
        torchvision.datasets.folder.pil_loader(path).save(folder / f"{path.stem}.png")
    return folder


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
    if job not in (JOBS["classification training"], JOBS["classification validation"]):
        pytest.skip("timed on the two main jobs only")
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
    if job is not JOBS["classification training"]:
        pytest.skip("timed on the main training job only")
    with tarfile.open(archive := folder.parents[1] / "files.tar", "w") as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name)
    options = dict(image_size=224, output_format="pytorch", shuffle=True, train_aug=True, antialias=False)
    return library.DataLoader(
        str(archive), batch_size=job.batch, num_workers=usable_cores(), transform=library.ImageNetNormalize(), **options
    )


CONTENDERS = {
    "fastdl": lambda folder, job: load(fastdl.DataLoader, stock_folder(folder, job), job),
    "torchvision": lambda folder, job: load(torch.utils.data.DataLoader, stock_folder(folder, job), job),
    "torchvision v2": torchvision_v2,
    "DALI on CPU": dali,
    "TurboLoader": turboloader,
}


def with_steps(stream, seconds):
    for batch in stream:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
        yield batch


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", JOBS)
def test_throughput(request, benchmark, report, case, contender):
    job = JOBS[case]
    loader = CONTENDERS[contender](request.getfixturevalue(job.data), job)
    stream = itertools.chain.from_iterable(itertools.repeat(loader))
    benchmark.group = case
    report(
        case,
        contender,
        measure(benchmark, with_steps(stream, job.busy) if job.busy else stream, job.batches),
        "samples/s",
    )
