"""Accelerate's sharding in one process, for any number of ranks."""

from itertools import chain, islice

import pytest
from accelerate.data_loader import BatchSamplerShard
from torch.utils.data import BatchSampler, RandomSampler

from fastdl import samplers

ITEMS = [("", i % 9, 0) for i in range(40)]


def dealt(sampler, size=None, **options):
    batches = BatchSampler(sampler, size, False) if size else sampler
    place = getattr(sampler, "sampler", sampler)
    return BatchSamplerShard(batches, place.num_replicas, place.rank, **options)


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("count", [9, 16, 17, 23, 24, 25])
def test_evaluation_repeats_nothing(count, ranks):
    plain = [dealt(samplers.EvaluationSampler(range(count), ranks, rank), 4) for rank in range(ranks)]
    even = [dealt(samplers.EvaluationBatchSampler(range(count), 4, ranks, rank)) for rank in range(ranks)]
    for shards in plain, even:
        lengths, shares = list(map(len, shards)), list(map(list, shards))
        assert lengths == list(map(len, shares)) and sorted(chain(*chain(*shares))) == list(range(count))
    assert len(set(lengths)) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda **place: samplers.ShardedBatchSampler(BatchSampler(RandomSampler(range(41)), 2, False), **place),
        lambda **place: samplers.PKSampler([item[1] for item in ITEMS], 1, 2, seed=0, **place),
    ],
)
@pytest.mark.parametrize("rank", range(3))
def test_a_rank_gets_and_resumes_the_batches_that_it_would_alone(make, rank):
    alone, first, resumed = (make(num_replicas=3, rank=rank) for _ in range(3))
    head = list(islice(dealt(first), 2))
    resumed.load_state_dict(first.state_dict())
    assert head + list(dealt(resumed)) == list(alone) and len(dealt(first)) == len(alone)


def test_what_would_split_identities_is_refused():
    sampler = samplers.NaiveIdentitySampler(ITEMS, 8, 4, 0, num_replicas=2, rank=0)
    for shard, words in (
        (dealt(sampler, 6), "batch_size of 6"),
        (dealt(sampler, 8, split_batches=True), "split_batches"),
    ):
        with pytest.raises(RuntimeError, match=words):
            next(iter(shard))
