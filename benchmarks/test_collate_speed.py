"""Collates, the gatherer and the sharded sampler, each taking turns with its counterpart in torch."""

import statistics
from itertools import cycle
from time import perf_counter

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

from fastdl.collate import concatenate, default_collate, pad
from fastdl.loader.tensors import tensor_gatherer
from fastdl.samplers import ShardedSampler

SAMPLES = {
    "4 floats": lambda: torch.rand(4),
    "row, label": lambda: (torch.rand(64), 1),
    "array, label": lambda: (np.ones(64, np.float32), np.int64(1)),
    "dict of 4": lambda: {"ids": torch.arange(128), "mask": np.ones(128, bool), "score": 0.5, "name": "a"},
    "3x32x32, label": lambda: (torch.rand(3, 32, 32), 1),
    "permuted, label": lambda: (torch.rand(32, 32, 3).permute(2, 0, 1), 1),
    "3x224x224, label": lambda: (torch.rand(3, 224, 224), 1),
    "text": lambda: "a",
}


@pytest.fixture
def race(benchmark, report):
    def run(case, count, ours, theirs):
        def seconds(function, calls):
            start = perf_counter()
            for _ in range(calls):
                function()
            return (perf_counter() - start) / calls

        calls = max(1, int(5e-3 / min(seconds(theirs, 1) for _ in range(3))))
        rounds = []
        benchmark.group = case
        benchmark.pedantic(lambda: rounds.append((seconds(ours, calls), seconds(theirs, calls))), rounds=31)
        for contender, times in zip(("fastdl", "torch"), zip(*rounds, strict=True), strict=True):
            report(case, contender, count / statistics.median(times), "samples/s")

    return run


@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize("name", SAMPLES)
def test_default_collate(race, name, size):
    batch = [SAMPLES[name]() for _ in range(size)]
    race(f"collate {size} of {name}", size, lambda: default_collate(batch), lambda: data.default_collate(batch))


@pytest.mark.parametrize("size", [1, 64])
def test_pad(race, size):
    batch = [torch.arange(length) for length in np.random.default_rng(0).integers(16, 512, size)]

    def lengths():
        return torch.tensor([len(sample) for sample in batch])

    race(f"pad {size} sequences", size, lambda: pad(batch), lambda: (pad_sequence(batch, True), lengths()))


@pytest.mark.parametrize("size", [1, 64])
def test_concatenate(race, size):
    batch = [torch.rand(length, 3) for length in np.random.default_rng(0).integers(16, 512, size)]

    def in_torch():
        return torch.cat(batch), torch.tensor([len(sample) for sample in batch]).cumsum(0)

    race(f"concatenate {size} clouds", size, lambda: concatenate(batch), in_torch)


@pytest.mark.parametrize("kind", ["TensorDataset", "Subset", "ConcatDataset"])
def test_gather(race, kind):
    dataset = data.TensorDataset(torch.rand(200_000, 64), torch.arange(200_000))
    if kind == "Subset":
        dataset = data.random_split(dataset, [0.9, 0.1])[0]
    if kind == "ConcatDataset":
        dataset = data.ConcatDataset([dataset, dataset])
    gather, batches = tensor_gatherer(dataset), cycle(torch.randperm(len(dataset))[: 700 * 256].view(-1, 256).tolist())
    race(
        f"gather 256 rows, {kind}",
        256,
        lambda: gather(next(batches)),
        lambda: data.default_collate([dataset[index] for index in next(batches)]),
    )


def test_sharded_sampler(race):
    rows = range(100_000)
    ours, theirs = ShardedSampler(data.RandomSampler(rows), 8, 0), data.DistributedSampler(rows, 8, 0)
    race("shuffle for one of 8 ranks", len(ours), lambda: list(ours), lambda: list(theirs))
