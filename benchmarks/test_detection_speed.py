"""Steady throughput from JPEG files, across epoch boundaries, with a warm page cache."""

import gc
import itertools
import statistics
import time

import pytest
from contenders import CONTENDERS, Job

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
    gc.collect()  # ends the workers of the loader before
    loader = CONTENDERS[contender](request.getfixturevalue(job.data), job)
    stream = itertools.chain.from_iterable(itertools.repeat(loader))
    rates = []

    def one_round():
        start = time.perf_counter()
        batches = itertools.islice(stream, job.batches)
        samples = sum(len(batch["img"] if isinstance(batch, dict) else batch[0]) for batch in batches)
        rates.append(samples / (time.perf_counter() - start))

    benchmark.group = case
    benchmark.pedantic(one_round, rounds=5, warmup_rounds=2)
    report(case, contender, statistics.median(rates[-5:]), "samples/s")
    stream = loader = None
