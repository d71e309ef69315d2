"""Throughput when every read of an image waits 5 ms, beside that of the same loader without the wait."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import collections, itertools, os, statistics, sys, time
from pathlib import Path
from test_first_epochs import LOADERS

loader = LOADERS[sys.argv[1]](Path(sys.argv[2]))
stream = itertools.chain.from_iterable(itertools.repeat(loader))

def rate():
    start = time.perf_counter()
    return sum(len(batch[0]) for batch in itertools.islice(stream, 16)) / (time.perf_counter() - start)

for delay in None, "5000":
    if delay:
        os.environ["READ_DELAY_US"] = delay
    collections.deque(itertools.islice(stream, 16 if delay else 3 * len(loader)), 0)
    print(statistics.median(rate() for _ in range(5)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")
@pytest.mark.parametrize("case", ["detection training", "classification training"])
def test_read_latency(benchmark, report, photos, tmp_path, case):
    here, library = Path(__file__).parent, tmp_path / "slow_reads.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, here / "slow_reads.c"], check=True)
    environment = {
        **os.environ,
        "LD_PRELOAD": str(library),
        "PYTHONPATH": os.pathsep.join(map(str, [here, here.parent])),
    }
    command = [sys.executable, "-c", SCRIPT, case, photos]
    printed = benchmark.pedantic(subprocess.check_output, [command], {"env": environment}, rounds=1)
    for contender, rate in zip(["warm", "5 ms a read"], printed.split(), strict=True):
        report(f"{case}, slow storage", contender, float(rate), "samples/s")
