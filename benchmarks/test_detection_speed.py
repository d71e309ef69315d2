"""Steady throughput from JPEG files, across epoch boundaries, with a warm page cache."""

import itertools

import pytest
from contenders import CONTENDERS, Job
from throughput import measure

JOBS = {
    "training, 640": Job("photos", train=True),
    "training, 416": Job("photos", train=True, size=416),
    "training, rotation": Job("photos", train=True, degrees=10.0),
    "training, 12 MP sources": Job("camera_photos", train=True, batches=2),
    "training, 160 px sources": Job("thumbnails", train=True),
    "rect validation, 640": Job("photos", train=False, batches=64),
    "rect validation, 416": Job("photos", train=False, size=416, batches=64),
    "rect validation, 12 MP sources": Job("camera_photos", train=False, batches=4),
}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", JOBS)
def test_throughput(request, benchmark, report, case, contender):
    job = JOBS[case]
    loader = CONTENDERS[contender](request.getfixturevalue(job.data), job)
    stream = itertools.chain.from_iterable(itertools.repeat(loader))
    benchmark.group = case
    report(case, contender, measure(benchmark, stream, job.batches), "samples/s")
