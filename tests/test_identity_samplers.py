import json
import pickle
import random
from collections import Counter, defaultdict
from itertools import chain, islice

import numpy as np
import pytest
import torch
from helpers import run_script

import fastdl
from fastdl.reid import v2020
from fastdl.samplers import BalancedIdentitySampler, InferenceSampler, NaiveIdentitySampler, PKSampler, TrainingSampler

SIZES = 1, 2, 3, 4, 5, 7, 8, 9, 13, 4, 6, 20


def make_items(sizes=SIZES):
    """Shuffled. Every third identity was seen by one camera only."""
    generator = random.Random(0)
    items = [("", f"p{pid}", generator.randrange(3) if pid % 3 else 0) for pid, n in enumerate(sizes) for _ in range(n)]
    return generator.sample(items, len(items))


ITEMS = make_items()
LABELS = [pid for _, pid, _ in ITEMS]
KINDS = {
    "pk": lambda **options: PKSampler(LABELS, 2, 4, **options),
    "naive": lambda **options: NaiveIdentitySampler(ITEMS, 8, 4, **options),
    "balanced": lambda **options: BalancedIdentitySampler(ITEMS, 8, 4, **options),
    "training": lambda **options: TrainingSampler(len(ITEMS), **options),
    "inference": lambda seed=None, **options: InferenceSampler(len(ITEMS), **options),
}


def take(sampler, count=200):
    return list(islice(sampler, count))


def runs(indices, length):
    return [indices[start : start + length] for start in range(0, len(indices), length)]


def members_of(items):
    members = defaultdict(list)
    for index, (_, pid, _) in enumerate(items):
        members[pid].append(index)
    return members


def identities_in(batch, labels, k):
    groups = [{labels[index] for index in group} for group in runs(batch, k)]
    assert all(len(group) == 1 for group in groups)
    return [group.pop() for group in groups]


def assert_alike(ours, theirs):
    """Two samples of categories, by a chi-squared statistic that must be within five standard deviations."""
    ours, theirs = Counter(ours), Counter(theirs)
    assert ours.total() == theirs.total()
    cells = ours.keys() | theirs.keys()
    statistic = sum((ours[cell] - theirs[cell]) ** 2 / (ours[cell] + theirs[cell]) for cell in cells)
    assert statistic < len(cells) + 5 * (2 * len(cells)) ** 0.5


def plain_naive(generator, p, k):
    while True:
        left = {
            pid: generator.sample(own, len(own)) if len(own) >= k else generator.choices(own, k=k)
            for pid, own in members_of(ITEMS).items()
        }
        while len(left) >= p:
            for pid in generator.sample(list(left), p):
                yield from (left[pid].pop() for _ in range(k))
                if len(left[pid]) < k:
                    del left[pid]


def plain_balanced(generator, p, k):
    members = list(members_of(ITEMS).values())
    while True:
        for own in generator.sample(members, len(members) // p * p):
            anchor = generator.choice(own)
            pool = [i for i in own if ITEMS[i][2] != ITEMS[anchor][2]] or [i for i in own if i != anchor] or own
            yield from (
                anchor,
                *(generator.sample(pool, k - 1) if len(pool) >= k else generator.choices(pool, k=k - 1)),
            )


@pytest.mark.parametrize(
    ("kind", "plain"), [(NaiveIdentitySampler, plain_naive), (BalancedIdentitySampler, plain_balanced)]
)
def test_endless_samplers_have_the_plain_distribution(kind, plain):
    p, k, count = 5, 4, 20 * 4000
    both = take(kind(ITEMS, p * k, k, seed=1), count), take(plain(random.Random(1), p, k), count)
    features = [
        lambda stream: list(zip(stream, [0, 1, 2, 3] * (count // k), strict=True)),
        lambda stream: [(group[0], group[-1]) for group in runs(stream, k)],
        lambda stream: [(LABELS[group[0]], len(set(group))) for group in runs(stream, k)],
        lambda stream: [(LABELS[batch[0]], LABELS[batch[-1]]) for batch in runs(stream, p * k)],
        lambda stream: [len(set(two)) for two in runs(stream, 2 * p * k)],
    ]
    for feature in features:
        assert_alike(*map(feature, both))


@pytest.mark.parametrize("with_cameras", [False, True])
def test_pk_has_the_distribution_of_a_plain_deal(with_cameras):
    """Where every identity has as many groups, no constraint favours an image, a slot or a pair."""
    labels, generator = np.repeat(np.arange(6), 4).tolist(), random.Random(0)
    cameras = [0, 0, 1, 1] * 6 if with_cameras else None
    sampler = PKSampler(labels, 2, 2, seed=0, cameras=cameras)
    ours = [list(sampler)[epoch % 6] for epoch in range(3000)]

    def group(pid):
        places = [generator.randrange(2), 2 + generator.randrange(2)] if cameras else generator.sample(range(4), 2)
        return [4 * pid + place for place in generator.sample(places, 2)]

    theirs = [[index for pid in generator.sample(range(6), 2) for index in group(pid)] for _ in ours]
    for feature in lambda batch: tuple(batch[:2]), lambda batch: (batch[1], batch[2] // 4):
        assert_alike(map(feature, ours), map(feature, theirs))


def test_pk_changes_companions_within_an_epoch():
    labels = np.repeat(np.arange(100), 16)
    pairs = Counter(
        (a, b)
        for batch in PKSampler(labels, 4, 4, seed=0)
        for a in labels[batch[::4]]
        for b in labels[batch[::4]]
        if a < b
    )
    assert len(pairs) > 0.85 * pairs.total()


@pytest.mark.parametrize("seed", range(60))
def test_pk_properties(seed):
    generator = random.Random(seed)
    ranks, p, k = generator.randint(1, 3), generator.randint(1, 4), generator.randint(1, 5)
    items = make_items([int(generator.paretovariate(0.9)) % 90 + 1 for _ in range(p * ranks + generator.randrange(12))])
    labels, members = [item[1] for item in items], members_of(items)
    cameras = [item[2] for item in items] if seed % 2 else None
    shares = [PKSampler(labels, p, k, seed=seed, cameras=cameras, num_replicas=ranks, rank=r) for r in range(ranks)]
    steps = [list(chain(*batches)) for batches in zip(*shares, strict=True)]

    # Always taking the identities that have most left is known to fill the most steps.
    left, most = [-(-len(own) // k) for own in members.values()], 0
    while (left := sorted(left, reverse=True))[p * ranks - 1]:
        left, most = [count - (place < p * ranks) for place, count in enumerate(left)], most + 1
    assert {len(share) for share in shares} == {len(steps)} == {most}

    seen = defaultdict(list)
    for step in steps:
        assert len(set(identities_in(step, labels, k))) == p * ranks == len(step) // k
        for group in runs(step, k):
            own = members[labels[group[0]]]
            uses = [group.count(index) for index in own]
            assert max(uses) - min(uses) <= 1
            seen[labels[group[0]]] += group
    assert all(len(set(used)) == min(len(used), len(members[pid])) for pid, used in seen.items())
    coverable = sum(min(len(own), most * k) for own in members.values())
    assert len(set(chain(*steps))) >= coverable - (p * ranks - 1) * k


def test_pk_leaves_out_the_fewest_images_and_never_the_same_ones():
    labels = np.repeat(np.arange(5), [1, 8, 8, 5, 4])  # eight groups, for two steps of three
    sampler = PKSampler(labels, 3, 4, seed=0)
    epochs = [set(chain(*sampler)) for _ in range(20)]
    assert {len(epoch) for epoch in epochs} == {26 - 1 - 4} and set().union(*epochs) == set(range(26))


def test_pk_spreads_cameras():
    labels, cameras = np.repeat(np.arange(8), 12), np.tile(np.repeat(np.arange(4), 3), 8)
    for batch in PKSampler(labels, 4, 4, cameras=cameras):
        assert all(set(cameras[group]) == {0, 1, 2, 3} for group in runs(batch, 4))


def test_pk_takes_any_hashable_labels():
    numbers = [int(label[1:]) for label in LABELS]
    forms = numbers, np.array(numbers), torch.tensor(numbers), list(torch.tensor(numbers)), iter(numbers)
    for labels in *forms, [(n, None) if n % 2 else frozenset([n]) for n in numbers]:
        assert list(PKSampler(labels, 2, 4, seed=0)) == list(KINDS["pk"](seed=0))


def test_pk_moves_on_unless_told_the_epoch():
    sampler = KINDS["pk"](seed=0)
    epochs = [
        list(torch.utils.data.DataLoader(range(len(ITEMS)), batch_sampler=sampler, collate_fn=list)) for _ in "abc"
    ]
    assert epochs[0] != epochs[1] != epochs[2]
    for epoch in 2, 0, 0:
        sampler.set_epoch(epoch)
        assert list(sampler) == epochs[epoch]


@pytest.mark.parametrize("name", ["NaiveIdentitySampler", "BalancedIdentitySampler"])
def test_ranks_get_whole_identities_of_their_own(name):
    for kind, size in (getattr(fastdl.samplers, name), 8), (getattr(v2020.samplers, name), 24):
        shares = [kind(ITEMS, size, 4, 7, num_replicas=3, rank=rank) for rank in range(3)]
        assert (shares[0].batch_size, shares[0].num_pids_per_batch) == (24, size // 4)
        for batches in zip(*(runs(take(share, 400), 8) for share in shares), strict=True):
            assert len(set(identities_in(list(chain(*batches)), LABELS, 4))) == 6


def test_attributes():
    sampler = KINDS["naive"]()
    assert sampler.data_source is ITEMS and (sampler.num_instances, sampler.num_identities) == (4, len(SIZES))
    assert sampler.pid_index == members_of(ITEMS) and sampler.index_pid == dict(enumerate(LABELS))
    assert sampler.pid_cam["p8"] == [camid for _, pid, camid in ITEMS if pid == "p8"]
    assert sampler.pids == sorted(set(LABELS))
    assert v2020.samplers.NaiveIdentitySampler(ITEMS, 8, 4).pids == list(dict.fromkeys(LABELS))
    assert sampler
    with pytest.raises(TypeError, match="endless"):
        len(sampler)


@pytest.mark.parametrize(("size", "ranks"), [(1, 2), (7, 3), (70001, 4)])
def test_training_ranks_stride_through_permutations(size, ranks):
    count = 75000 // ranks * 2
    whole = take(TrainingSampler(size, seed=3), count * ranks)
    assert all(sorted(run) == list(range(size)) for run in runs(whole, size)[:-1])
    for rank in range(ranks):
        assert take(TrainingSampler(size, seed=3, num_replicas=ranks, rank=rank), count) == whole[rank::ranks]
    assert take(TrainingSampler(size, False), 20) == [index % size for index in range(20)]


def test_training_permutations_are_uniform():
    generator = random.Random(0)
    ours = map(tuple, runs(take(TrainingSampler(4, seed=0), 20000), 4))
    assert_alike(ours, (tuple(generator.sample(range(4), 4)) for _ in range(5000)))


def test_inference_shares_are_contiguous():
    shares = [InferenceSampler(5, num_replicas=4, rank=rank) for rank in range(4)]
    assert list(map(list, shares)) == [[0, 1], [2, 3], [4], []] and list(map(len, shares)) == [2, 2, 1, 0]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("done", [1, 3, 5000, 70000])
def test_rank_zeros_state_resumes_any_rank(name, done):
    first, second = (KINDS[name](seed=5, num_replicas=2, rank=rank) for rank in range(2))
    take(first, 2), take(second, 2)
    take(first, done), take(rest := iter(second), done)
    resumed = KINDS[name](seed=6, num_replicas=2, rank=1)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert take(pickle.loads(pickle.dumps(resumed))) == (take(rest) or take(second))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_resumes_them(name, workers):
    def loader(seed):
        sampler = KINDS[name](seed=seed)
        batching = {"batch_sampler": sampler} if name == "pk" else {"sampler": sampler, "batch_size": 8}
        return fastdl.DataLoader(range(len(ITEMS)), **batching, collate_fn=list, num_workers=workers)

    original, resumed = loader(1), loader(2)
    take(original, 30), take(rest := iter(original), 3)
    resumed.load_state_dict(original.state_dict())
    assert [take(resumed, 30), take(resumed, 30)] == [take(rest, 30), take(original, 30)]


def test_a_state_for_other_sizes_is_not_taken_for_a_place():
    take(sampler := KINDS["pk"](seed=0), 3)
    other = PKSampler(LABELS, 3, 4)
    with pytest.warns(UserWarning, match="from the beginning"):
        other.load_state_dict(sampler.state_dict())
    assert list(other) == list(PKSampler(LABELS, 3, 4, seed=0))
    with pytest.raises(ValueError, match="version"):
        other.load_state_dict({})


@pytest.mark.parametrize("name", ["pk", "naive", "balanced", "training"])
def test_the_default_seed_follows_torchs_and_no_generator_is_touched(name):
    def states():
        return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])

    orders = []
    for seed in 0, 0, 1:
        torch.manual_seed(seed)
        before = states()
        orders.append(take(KINDS[name]()))
        assert states() == before
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: PKSampler(LABELS, 13, 4), "12 identities, but a step needs 13"),
        (lambda: PKSampler([], 1, 4), "0 identities"),
        (lambda: PKSampler(LABELS, 7, 4, num_replicas=2, rank=0), "14 .7 on each of 2 ranks"),
        (lambda: PKSampler(LABELS, 2, 0), "k must be"),
        (lambda: PKSampler(LABELS, 2, 4, cameras=[0]), "82 labels, but 1 cameras"),
        (lambda: PKSampler(np.eye(3), 2, 4), "labels must be a sequence with a hashable"),
        (lambda: PKSampler(np.array([0, 1, np.nan]), 2, 4), "NaN"),
        (lambda: PKSampler(LABELS, 2, 4, seed=0.5), "seed must be"),
        (lambda: list(PKSampler(LABELS, 2, 4, num_replicas=2, rank=1)), "cannot agree on a seed"),
        (lambda: NaiveIdentitySampler(ITEMS, 10, 4), "10 images is not divisible by num_instances=4"),
        (lambda: BalancedIdentitySampler(ITEMS, 64, 4), "12 identities, but a step needs 16"),
        (lambda: NaiveIdentitySampler([1, 2], 4, 4), "data_source must be"),
        (lambda: v2020.samplers.NaiveIdentitySampler(ITEMS, 8, 4, num_replicas=3, rank=0), "=8 .* the 3 ranks"),
        (lambda: TrainingSampler(0), "size must be"),
    ],
)
def test_errors_give_the_numbers(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


def test_numba_waits_for_the_first_sampler_that_needs_it(tmp_path):
    script = "import sys, fastdl.samplers as s; list(s.InferenceSampler(3)); print('numba' in sys.modules)"
    assert run_script(tmp_path, script).stdout == "False\n"


@pytest.mark.parametrize(("low", "step"), [(-7, 1), (0, 10**9), (2**63 - 20, 1), (2**70, 1)])
def test_many_integer_labels_are_numbered_like_few(monkeypatch, low, step):
    labels = [low + step * value for value in np.random.default_rng(0).integers(40, size=400).tolist()]
    expected = list(PKSampler(labels, 4, 3, seed=0))
    monkeypatch.setattr("fastdl.samplers.identities._MOST_FOR_DICT", 0)
    assert list(PKSampler(labels, 4, 3, seed=0)) == expected
