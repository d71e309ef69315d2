"""Indices for batches of 16 identities with 4 images, as Python integers."""

import functools
import itertools
import time
from collections import deque

import numpy as np
import pytest
from people import fastreid_module

from fastdl import samplers

# Images and identities.
SIZES = {"751 identities": (12_936, 751), "50,000 identities": (10**6, 50_000), "500,000 identities": (10**7, 500_000)}


@functools.lru_cache(1)
def items_of(size):
    count, identities = SIZES[size]
    rng, names = np.random.default_rng(0), list(range(identities))
    pids = map(names.__getitem__, rng.permutation(count) % identities)
    return list(zip(itertools.repeat(""), pids, rng.integers(6, size=count).tolist()))


def passes(sampler):
    return itertools.chain.from_iterable(itertools.repeat(sampler))


def pk(items, monkeypatch):
    return itertools.chain.from_iterable(passes(samplers.PKSampler([item[1] for item in items], 16, 4)))


def ours(name):
    return lambda items, monkeypatch: iter(getattr(samplers, name)(items, 64, 4))


def fastreid(name):
    return lambda items, patch: iter(getattr(fastreid_module("data.samplers", patch), name)(items, 64, 4, seed=0))


def metric_learning(items, monkeypatch):
    library = pytest.importorskip("pytorch_metric_learning.samplers")
    return itertools.chain.from_iterable(passes(library.MPerClassSampler([item[1] for item in items], 4, 64)))


CONTENDERS = {
    "Naive": {"fastdl": ours("NaiveIdentitySampler"), "fastdl PK": pk, "fast-reid": fastreid("NaiveIdentitySampler")},
    "Balanced": {
        "fastdl": ours("BalancedIdentitySampler"),
        "fast-reid": fastreid("BalancedIdentitySampler"),
        "pytorch-metric-learning": metric_learning,
    },
}


@pytest.mark.parametrize(("kind", "contender"), [(kind, name) for kind in CONTENDERS for name in CONTENDERS[kind]])
@pytest.mark.parametrize("size", SIZES)
def test_indices(benchmark, report, monkeypatch, size, kind, contender):
    is_ours = contender.startswith("fastdl")
    if SIZES[size][0] > 10**6 and not is_ours:
        pytest.skip("this size only shows how fastdl's cost grows")
    make, items = CONTENDERS[kind][contender], items_of(size)
    next(make(items[:10_000], monkeypatch))  # imports and compilation
    started = time.perf_counter()
    next(stream := make(items, monkeypatch))
    report(f"{kind}, {size}", contender, time.perf_counter() - started, "s to start")

    # A pass is drawn at once, so each round must span at least one, and the rounds are added up.
    count = max(len(items), 10**6) if is_ours else 32_000
    benchmark.group = f"{kind}, {size}"
    benchmark.pedantic(lambda: deque(itertools.islice(stream, count), 0), rounds=5)
    report(f"{kind}, {size}", contender, count / benchmark.stats["mean"], "indices/s")
