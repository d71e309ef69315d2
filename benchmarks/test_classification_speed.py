"""Image folders from JPEG files to normalised float32 batches, with a worker or thread for each core."""

import time

import pytest
import torchvision
from classifiers import CONTENDERS, Job, cifar, training, validation
from throughput import measure_loader

from fastdl.cli.synthetic import write_dataset

JOBS = {
    "classification training": Job(training, main=True),
    "classification, 4:2:0 files": Job(training, "subsampled_photos", main=True),
    "classification, 12 MP sources": Job(training, "camera_photos", 8, 4, main=True),
    "classification, cached": Job(training, cache="ram", batches=32),
    "classification validation": Job(validation, main=True),
    "validation, batch 1": Job(validation, batch=1, batches=512),
    "validation, batch 1,024": Job(validation, batch=1024, batches=1),
    "validation, 12 MP": Job(validation, "camera_photos", 8, 4),
    "validation, 20 ms steps with the GIL": Job(validation, busy=0.02),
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


def with_steps(stream, seconds):
    for batch in stream:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
        yield batch


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", JOBS)
def test_throughput(request, case, contender):
    job = JOBS[case]
    if contender == "fastdl, AVX2" and not (job.data == "photos" and (job.main or job.cache)):
        pytest.skip("timed on the main jobs only")
    loader = CONTENDERS[contender](request.getfixturevalue(job.data), job)
    measure_loader(request, loader, job.batches, lambda stream: with_steps(stream, job.busy) if job.busy else stream)
