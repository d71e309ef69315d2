"""Start-up time and memory, each in a new process."""

import json
import os
import statistics
import subprocess
import sys

PRELUDE = """
import json, resource, sys, time
import torch

def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 1e6

start = time.perf_counter()
from fastdl.detection import create_dataloader

def build():
    return create_dataloader(sys.argv[1], 640, 16, 32, augment=True, shuffle=True)
"""


def run(source, path, **environment):
    command = [sys.executable, "-c", PRELUDE + source, str(path)]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=True, env={**os.environ, **environment})
    return json.loads(result.stdout)


def test_first_batch(benchmark, report, photos, tmp_path):
    source = "next(iter(build()[0])); print(time.perf_counter() - start)"
    caches = dict(NUMBA_CACHE_DIR=str(tmp_path), FASTDL_CACHE_DIR=str(tmp_path))
    times = []
    benchmark.pedantic(lambda: times.append(run(source, photos, **caches)), rounds=5, warmup_rounds=1)
    report("first batch after import torch", "warm caches", statistics.median(times[1:]), "s")
    report("first batch after import torch", "first run ever", times[0], "s")


def test_memory_over_epochs(benchmark, report, photos):
    source = "loader = build()[0]; print([sum(0 for _ in loader) + megabytes() for _ in range(8)])"
    sizes = benchmark.pedantic(run, (source, photos))
    report("resident memory", "epoch 2", sizes[1], "MB")
    report("resident memory", "epoch 8", sizes[-1], "MB")


def test_a_million_images(benchmark, report, photos, tmp_path):
    """A list names the same files many times, and each line is indexed as an image of its own."""
    (tmp_path / "d").symlink_to(photos.parents[1])
    names = [f"{tmp_path}/d/images/train/{path.name}\n" for path in sorted(photos.iterdir())]
    (listing := tmp_path / "million.txt").write_text("".join(names[i % len(names)] for i in range(1_000_000)))
    source = """
before, start = megabytes(), time.perf_counter()
kept = build()
seconds, loaded = time.perf_counter() - start, megabytes()
kept[1].labels
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3  # ru_maxrss is inherited
print([seconds, loaded - before, max(peak, megabytes()) - before])
"""
    runs = {"first scan": run(source, listing), "cached": benchmark.pedantic(run, (source, listing))}
    for name, (seconds, kept, peak) in runs.items():
        report("index a million images", name, seconds, "s")
        report("index a million images", name, kept, "MB")
        report("the same at its peak, labels listed", name, peak, "MB")
