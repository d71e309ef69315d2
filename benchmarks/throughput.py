"""Times an endless stream of batches."""

import collections
import itertools
import statistics
import time

import numpy as np
import pytest

from fastdl import _core

ROUNDS = 5


def measure(benchmark, stream, batches):
    """The median samples/s over rounds of so many batches, after two rounds that empty whatever was loaded ahead."""
    rates = []

    def one_round():
        start = time.perf_counter()
        taken = itertools.islice(stream, batches)
        samples = sum(len(batch["img"] if isinstance(batch, dict) else batch[0]) for batch in taken)
        rates.append(samples / (time.perf_counter() - start))

    benchmark.pedantic(one_round, rounds=ROUNDS, warmup_rounds=2)
    return statistics.median(rates[-ROUNDS:])


def measure_loader(request, loader, batches, wrap=iter):
    """Reports a loader's steady rate, which for fastdl is that from the fourth epoch on.

    The floor is the rate if nothing but decoding took time. It comes from the same rounds, so it has the same noise.
    """
    case, contender = (request.node.callspec.params[name] for name in ("case", "contender"))
    if "AVX2" in contender:
        if "avx2" not in _core.instruction_sets()[1:]:
            pytest.skip("AVX2 is not this CPU's second best")
        request.getfixturevalue("monkeypatch").setenv("FASTDL_SIMD", "avx2")
    benchmark, report = map(request.getfixturevalue, ("benchmark", "report"))
    for _ in range(3 * contender.startswith("fastdl")):
        collections.deque(loader, 0)
    if contender == "fastdl":
        loader.stats(reset=True)
    benchmark.group = case
    stream = wrap(itertools.chain.from_iterable(itertools.repeat(loader)))
    start = np.array([time.thread_time(), time.process_time()])
    report(case, contender, rate := measure(benchmark, stream, batches), "samples/s")
    in_python, in_all = [time.thread_time(), time.process_time()] - start
    if contender == "fastdl" and (stats := loader.stats()).decoding:
        share = stats.decoding / (stats.reading + stats.decoding + stats.rendering) * (1 - in_python / in_all)
        if share > 0.25:  # otherwise the case is not about decoding
            report(case, "floor", rate / share, "samples/s")
