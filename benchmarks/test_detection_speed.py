"""Steady throughput from JPEG files, across epoch boundaries, with a warm page cache."""

import pytest
from contenders import CONTENDERS, Job
from throughput import measure_loader

JOBS = {
    "detection training": Job("photos", train=True),
    "detection, batch partners": Job("photos", train=True, partners="batch"),
    "detection, cached": Job("photos", train=True, cache="ram", batches=32),
    "detection, 4:2:0 files": Job("subsampled_photos", train=True),
    "detection, 416": Job("photos", train=True, size=416),
    "detection, rotation": Job("photos", train=True, degrees=10.0),
    "detection, 12 MP sources": Job("camera_photos", train=True, batches=2),
    "detection, 160 px sources": Job("thumbnails", train=True),
    "rect validation": Job("photos", train=False, batches=64),
    "rect validation, 416": Job("photos", train=False, size=416, batches=64),
    "rect validation, 12 MP sources": Job("camera_photos", train=False, batches=4),
}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", JOBS)
def test_throughput(request, case, contender):
    job = JOBS[case]
    if contender in ("fastdl, AVX2", "fastdl under torch") and (job.data, job.size, job.degrees) != ("photos", 640, 0):
        pytest.skip("timed on the main jobs only")
    measure_loader(request, CONTENDERS[contender](request.getfixturevalue(job.data), job), job.batches)
