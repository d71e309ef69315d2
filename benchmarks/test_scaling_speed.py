"""How the CPU's path gains from threads. Counts past the cores that this process may use are skipped."""

import itertools

import pytest
from contenders import Job
from throughput import measure

import fastdl
from fastdl import transforms as t
from fastdl._machine import usable_cores
from fastdl.detection import create_dataloader


def classification(folder, threads):
    steps = t.Compose([t.RandomResizedCrop(224), t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(0.45, 0.225)])
    return fastdl.DataLoader(fastdl.ImageFolder(folder.parent, steps), 64, True, num_workers=threads)


def mosaic(folder, threads):
    return create_dataloader(folder, 640, 16, 32, workers=threads, shuffle=True, **Job("", True).settings)[0]


@pytest.fixture(scope="module")
def on_one_thread():
    return {}


@pytest.mark.parametrize("threads", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("build", [classification, mosaic])
def test_scaling(photos, benchmark, report, on_one_thread, build, threads):
    if threads > usable_cores():
        pytest.skip(f"needs {threads} cores")
    loader, case = build(photos, threads), f"scaling of {build.__name__}"
    for _ in loader:  # or only the first count would pay for reading and indexing the files
        pass
    benchmark.group = case
    rate = measure(benchmark, itertools.chain.from_iterable(itertools.repeat(loader)), 8 * threads)
    report(case, f"threads={threads}", rate, "samples/s")
    if threads == 1:
        on_one_thread[case] = rate
    elif case in on_one_thread:
        report(case, f"threads={threads}", rate / on_one_thread[case], "times one")
