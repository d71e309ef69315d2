"""fastdl.DataLoader beside torch's, on data sets that are not native."""

import statistics
import time

import numpy as np
import pytest
import torch
from torch.utils import data

import fastdl

ROUNDS = 7
SECONDS = 0.4
FORKSERVER = dict(multiprocessing_context="forkserver")


class Repeated(data.Dataset):
    """All of its cost is in collation and transport."""

    def __init__(self, sample, count=100_000):
        self.sample, self.count = sample, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.sample, index


class Busy(Repeated):
    def __getitem__(self, index):
        return torch.rand(3, 32, 32).flip(2) * sum(range(2000)), index


class Stream(data.IterableDataset):
    def __iter__(self):
        return ({"tokens": np.arange(128), "label": index} for index in range(100_000))


def rows():
    return data.TensorDataset(torch.randn(200_000, 64), torch.arange(200_000))


def images(count=100_000):
    return Repeated(torch.rand(3, 224, 224), count)


def own_collate(batch):
    return torch.stack([image for image, _ in batch]), [label for _, label in batch]


def wrapped_collate(batch):
    return data.default_collate(batch)


CASES = {
    "TensorDataset": (rows, 256, dict(shuffle=True)),
    "TensorDataset, 2 workers": (rows, 256, dict(shuffle=True, num_workers=2)),
    "ready images": (images, 64, {}),
    "ready images, 2 workers": (images, 64, dict(num_workers=2)),
    "own collate, 2 workers": (images, 64, dict(num_workers=2, collate_fn=own_collate)),
    "wrapped collate, 2 workers": (images, 64, dict(num_workers=2, collate_fn=wrapped_collate)),
    "unbatched images, 2 workers": (images, None, dict(num_workers=2)),
    "numbers": (lambda: Repeated(1.0), 256, dict(shuffle=True)),
    "numbers, batch 1": (lambda: Repeated(1.0), 1, {}),
    "numbers, batch 1, 2 workers": (lambda: Repeated(1.0), 1, dict(num_workers=2)),
    "text, batch 1, 2 workers": (lambda: Repeated("text"), 1, dict(num_workers=2, collate_fn=list)),
    "text, 2 workers": (lambda: Repeated("text"), 4096, dict(num_workers=2, collate_fn=list)),
    "Python work": (lambda: Busy(None), 32, {}),
    "Python work, 2 workers": (lambda: Busy(None), 32, dict(num_workers=2)),
    "iterable": (Stream, 32, {}),
    "iterable, 2 workers": (Stream, 32, dict(num_workers=2)),
    "one-batch epochs": (lambda: Repeated(1.0, 8), 8, dict(shuffle=True)),
    "short epochs, 2 workers": (lambda: Repeated(1.0, 32), 8, dict(shuffle=True, num_workers=2)),
    "short epochs, forkserver": (lambda: Repeated(1.0, 32), 8, dict(num_workers=2, **FORKSERVER)),
    "short image epochs, 2 workers": (lambda: images(256), 64, dict(num_workers=2)),
    "short epochs, persistent": (lambda: Repeated(1.0, 32), 8, dict(num_workers=2, persistent_workers=True)),
}


def endless(loader):
    while True:
        yield from loader


def batches_per_second(stream, skip):
    """`skip` batches are not timed, because they were loaded while the other contender ran."""
    for _ in range(skip):
        next(stream)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS or count % 4:
        next(stream)
        count += 1
    return count / (time.perf_counter() - start)


@pytest.mark.parametrize("case", CASES)
def test_beside_torch(benchmark, report, case):
    """The contenders take turns, so that both meet the same noise."""
    make, batch_size, options = CASES[case]
    dataset = make()
    loaders = {"fastdl": fastdl.DataLoader, "torch": data.DataLoader}
    streams = {name: endless(loader(dataset, batch_size, **options)) for name, loader in loaders.items()}
    rates = {name: [] for name in streams}

    def take_turns():
        for name, stream in streams.items():
            rates[name].append(batches_per_second(stream, skip=8))
            time.sleep(0.1 * bool(options.get("num_workers")))

    benchmark.pedantic(take_turns, rounds=ROUNDS)
    for name, stream in streams.items():
        stream.close()
        report(case, name, statistics.median(rates[name]) * (batch_size or 1), "samples/s")
