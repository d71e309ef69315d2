import json
import pickle
import random
from itertools import chain, islice

import numpy as np
import pytest
import torch
from sources import Rewinding
from torch.utils import data

import fastdl
from fastdl.samplers import (
    EpochSampler,
    EvaluationBatchSampler,
    EvaluationSampler,
    ShardedBatchSampler,
    ShardedSampler,
)

N = 2101  # more than is drawn ahead


class Lazy:
    """Draws from a global generator before each item."""

    def __init__(self, library):
        self.library = library

    def __len__(self):
        return N

    def __iter__(self):
        draw = {"random": random.random, "numpy": np.random.random, "torch": lambda: torch.rand(()).item()}[
            self.library
        ]
        left = list(range(N))
        while left:
            yield left.pop(int(draw() * len(left)))


class Endless:
    def __iter__(self):
        while True:
            yield from torch.randperm(N).tolist()


class OwnGenerator:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __iter__(self):
        return iter(self.generator.permutation(N).tolist())

    def state_dict(self):
        return self.generator.bit_generator.state

    def load_state_dict(self, state):
        self.generator.bit_generator.state = state


PERMUTATIONS = {
    "random": lambda: data.RandomSampler(range(N)),
    "generator": lambda: data.RandomSampler(range(N), generator=torch.Generator().manual_seed(random.getrandbits(30))),
    "subset": lambda: data.SubsetRandomSampler(range(N)),
    "weighted": lambda: data.WeightedRandomSampler([1.0] * N, N, replacement=False),
    "epoch": lambda: EpochSampler(range(N)),
    "own generator": OwnGenerator,
    **{f"lazy {library}": lambda library=library: Lazy(library) for library in ("random", "numpy", "torch")},
}


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draw_all():
    return random.random(), np.random.normal(), torch.rand(()).item()


def interleaved(shares):
    return list(chain.from_iterable(zip(*shares, strict=True)))


@pytest.mark.parametrize("drop_last", [False, True])
def test_deals_as_distributed_sampler_does(drop_last):
    for count in range(12):
        for ranks in range(1, 6):
            for rank in range(ranks):
                ours = ShardedSampler(range(count), ranks, rank, drop_last=drop_last)
                theirs = data.DistributedSampler(range(count), ranks, rank, shuffle=False, drop_last=drop_last)
                assert list(ours) == list(theirs) and len(ours) == len(theirs)
                sliced = ShardedSampler(data.SequentialSampler(range(count)), ranks, rank, drop_last=drop_last)
                assert list(sliced) == list(theirs)


@pytest.mark.parametrize("name", PERMUTATIONS)
def test_ranks_that_are_seeded_apart_agree(name):
    shares = [[], []]
    for rank in range(3):
        seed_all(rank)
        sampler = ShardedSampler(PERMUTATIONS[name](), 3, rank)
        for epoch in shares:
            epoch.append([index for index in sampler if index % 100 or draw_all()])
    first, second = map(interleaved, shares)
    for order in first, second:
        assert sorted(order[:N]) == list(range(N)) and order[N:] == order[:2]
    assert first != second and first != list(ShardedSampler(Lazy("torch"), seed=1))


@pytest.mark.parametrize("name", PERMUTATIONS)
def test_the_programs_own_draws_are_untouched(name):
    sampler = ShardedSampler(PERMUTATIONS[name](), 2, 0)
    generator = getattr(sampler.source, "generator", None)
    seed_all(0)
    expected = [draw_all() for _ in range(3)]
    seed_all(0)
    assert [draw_all() for _ in islice(sampler, 0, None, 501)] == expected
    assert getattr(sampler.source, "generator", None) is generator


def test_endless():
    samplers = [ShardedSampler(Endless(), 2, rank) for rank in range(2)]
    order = interleaved(islice(sampler, N) for sampler in samplers)
    assert sorted(order[:N]) == sorted(order[N:]) == list(range(N)) and order[:N] != order[N:]
    assert list(islice(samplers[0], 9)) != order[:18:2]
    with pytest.raises(TypeError, match="no length"):
        len(samplers[0])
    batches = ShardedBatchSampler(data.BatchSampler(Endless(), 3, False), 2, 1)
    assert next(iter(batches)) == order[3:6]


def test_batches_stay_whole_even_from_one_list():
    class Refilling:
        def __iter__(self):
            batch = []
            for start in range(0, 10, 2):
                batch[:] = start, start + 1
                yield batch

    shares = [list(ShardedBatchSampler(Refilling(), 2, rank)) for rank in range(2)]
    assert shares == [[[0, 1], [4, 5], [8, 9]], [[2, 3], [6, 7], [0, 1]]]


def test_set_epoch_names_the_order_and_is_forwarded():
    inner = EpochSampler(range(50))
    sampler = ShardedBatchSampler(data.BatchSampler(inner, 4, False), 2, 1)
    passes = [list(sampler) for _ in range(3)]
    for epoch in 2, 0, 0:
        sampler.set_epoch(epoch)
        assert inner.epoch == epoch and list(sampler) == passes[epoch]
    assert list(pickle.loads(pickle.dumps(sampler))) == passes[1]


@pytest.mark.parametrize("name", PERMUTATIONS)
@pytest.mark.parametrize("taken", [0, 700, 1051, None])
def test_resume(name, taken):
    sampler, twin = (ShardedSampler(PERMUTATIONS[name](), 2, 1, seed=3) for _ in range(2))
    list(sampler)
    sampler.set_epoch(1)
    running = iter(sampler)
    list(islice(running, taken))
    twin.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    if taken is not None:
        twin.set_epoch(1)
        assert list(twin) == list(running)
    assert list(twin) == list(sampler)


def test_resume_with_other_ranks_or_another_epoch():
    sampler, wider = ShardedSampler(range(20), 2, 0), ShardedSampler(range(20), 4, 1)
    list(islice(sampler, 5))
    wider.load_state_dict(sampler.state_dict())
    assert list(wider) == [9, 13, 17]
    wider.load_state_dict(sampler.state_dict())
    wider.set_epoch(1)
    assert list(wider) == [1, 5, 9, 13, 17]


@pytest.mark.parametrize("loader_type", [data.DataLoader, fastdl.DataLoader])
@pytest.mark.parametrize("workers", [0, 1])
def test_under_a_loader(loader_type, workers):
    def batches():
        return ShardedBatchSampler(data.BatchSampler(data.RandomSampler(range(21)), 4, False), 2, 1)

    loader, alone = loader_type(range(21), batch_sampler=batches(), num_workers=workers), batches()
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == list(alone)
    assert len(loader) == 3


def test_the_job_is_asked_late(monkeypatch):
    samplers = ShardedSampler(range(5)), EvaluationSampler(range(5))
    assert [list(sampler) for sampler in samplers] == [[0, 1, 2, 3, 4]] * 2
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [list(sampler) for sampler in samplers] == [[1, 3, 0], [1, 3]]


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_evaluation_sees_each_sample_once(ranks):
    for count in range(40):
        samplers = [EvaluationSampler(range(count), ranks, rank) for rank in range(ranks)]
        assert sorted(chain(*samplers)) == list(range(count))
        assert all(len(sampler) == len(list(sampler)) for sampler in samplers)
        for size in 1, 2, 3, 7:
            batched = [EvaluationBatchSampler(range(count), size, ranks, rank) for rank in range(ranks)]
            possible = [steps for steps in range(count + 1) if ranks * steps <= count <= ranks * steps * size]
            for plain, sampler in zip(samplers, batched, strict=True):
                if not possible:
                    with pytest.raises(ValueError, match="equally many batches"):
                        next(iter(sampler))
                    continue
                assert len(sampler) == len(list(sampler)) == possible[0]
                assert list(chain(*sampler)) == list(plain) and all(0 < len(batch) <= size for batch in sampler)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ShardedSampler(range(3), 2), ValueError, "rank=None"),
        (lambda: EvaluationSampler(range(3), 2, 2), ValueError, "rank=2"),
        (lambda: ShardedSampler(iter(range(3))), TypeError, "start again"),
        (lambda: ShardedSampler(range(3), seed=None), TypeError, "seed"),
        (lambda: ShardedSampler(data.DistributedSampler(range(3), 2, 0)), ValueError, "already sharded"),
        (lambda: ShardedSampler(EvaluationBatchSampler(range(4), 2, 2, 0)), ValueError, "already sharded"),
        (lambda: ShardedSampler(range(3)).load_state_dict({}), ValueError, "version"),
        (lambda: EvaluationBatchSampler(range(3), 0), ValueError, "batch_size"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_source_that_is_its_own_iterator_is_not_rewound():
    shares = [list(islice(ShardedSampler(Rewinding(range(3000)), 2, rank), 2000)) for rank in range(2)]
    assert sorted(chain(*shares)) == list(range(3000))


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_random_samplers_shortcut_deals_the_same(drop_last):
    for count in 1, 2, 7, 9, N:
        for rank in range(3):
            sources = data.RandomSampler(range(count)), data.RandomSampler(range(count), num_samples=count)
            short, long = (ShardedSampler(source, 3, rank, drop_last=drop_last) for source in sources)
            assert list(short) == list(long)
