"""state_dict() and load_state_dict()."""

import io
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import WILD, same_batches
from sources import EagerBatches, Noisy, RewindingStream, Stream, same, seed_all
from torch.utils import data

from fastdl import DataLoader
from fastdl.detection import LoadImagesAndLabels
from fastdl.loader.randomness import global_states, set_global_states
from fastdl.samplers import ShardedSampler

pytestmark = pytest.mark.filterwarnings("error", "ignore:This DataLoader will create", "ignore:.*(fork|was left out)")


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def indices(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


class Shuffler:
    def __iter__(self):
        order = np.random.permutation(24).tolist()
        random.shuffle(order)
        yield from order


class Counter:
    """Keeps its own place, and cannot be replayed."""

    def __init__(self):
        self.rng, self.left = np.random.default_rng(random.getrandbits(30)), np.empty(0, int)

    def __iter__(self):
        if not len(self.left):
            self.left = self.rng.permutation(23)
        while len(self.left):
            index, self.left = self.left[0], self.left[1:]
            yield int(index)

    def state_dict(self):
        return {"left": self.left, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state):
        self.left, self.rng.bit_generator.state = state["left"], state["rng"]


class Cursor:
    def __init__(self):
        self.next = 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.next == 22:
            raise StopIteration
        self.next += 1
        return self.next - 1

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


class Cursors:
    def __iter__(self):
        return Cursor()


class CursorStream(Cursors, data.IterableDataset):
    pass


class KeptStream(Stream):
    done = 0
    forbidden = ()

    def __iter__(self):
        for index in self.share()[self.done :]:
            assert index not in self.forbidden
            self.done += 1
            yield {"index": index, "draw": random.random()}
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


def given():
    return torch.Generator().manual_seed(random.getrandbits(30))


CASES = {
    "sequential": lambda: dict(dataset=Noisy()),
    "shuffle": lambda: dict(dataset=Noisy(), shuffle=True),
    "generator": lambda: dict(dataset=Noisy(24), shuffle=True, generator=given()),
    "tensors": lambda: dict(dataset=data.TensorDataset(torch.arange(23)), shuffle=True, generator=given()),
    "replacement": lambda: dict(dataset=Noisy(), sampler=data.RandomSampler(range(23), True, 22, given())),
    "own sampler": lambda: dict(dataset=Noisy(24), sampler=Shuffler()),
    "eager": lambda: dict(dataset=Noisy(), batch_sampler=EagerBatches(23), batch_size=1),
    "stateful sampler": lambda: dict(dataset=Noisy(), sampler=Counter()),
    "stateful sampler iterator": lambda: dict(dataset=Noisy(), sampler=Cursors()),
    "skipping": lambda: dict(dataset=Noisy(), shuffle=True, on_error="skip"),
    "stream": lambda: dict(dataset=Stream()),
    "rewinding stream": lambda: dict(dataset=RewindingStream(range(22))),
    "stateful stream": lambda: dict(dataset=KeptStream()),
    "stateful stream iterator": lambda: dict(dataset=CursorStream()),
}


@pytest.mark.parametrize("workers", [{}, dict(num_workers=2), dict(num_workers=2, persistent_workers=True)], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_equals_the_uninterrupted_one(case, workers):
    """The trainer restores the global generators, and the loader all else."""

    def build(seed):
        seed_all(seed)
        return DataLoader(**{"batch_size": 4, **CASES[case](), **workers})

    loader, batches, marks = build(0), [], []
    for epoch in range(3):
        if epoch < 2:
            marks.append((len(batches), stored(loader.state_dict()), global_states()))
        for number, batch in enumerate(itertools.islice(loader, 50)):
            batches.append(batch)
            if epoch == 1 and number in (0, 2, 4):
                marks.append((len(batches), stored(loader.state_dict()), global_states()))
    for done, state, generators in marks[case == "stateful sampler" :]:
        resumed = build(1)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        set_global_states(generators)
        rest = list(itertools.islice(itertools.chain(resumed, resumed, resumed), len(batches) - done))
        assert same(rest, batches[done:]), done


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", ["generator", "tensors", "own sampler", "stateful sampler", "stream"])
def test_a_state_saved_at_the_last_batch_starts_the_next_epoch(case, workers):
    seed_all(0)
    loader, resumed = (DataLoader(batch_size=4, num_workers=workers, **CASES[case]()) for _ in range(2))
    for _ in loader:
        state = loader.state_dict()
    following = list(loader)
    resumed.load_state_dict(state)
    again = list(resumed)
    assert len(again) == len(following) and (case not in ("generator", "tensors") or len(again) == 6)
    if case == "generator":
        assert indices(again) == indices(following)


@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize(
    "after", [dict(num_workers=0), dict(num_workers=3), dict(num_workers=2, worker_method="thread")]
)
def test_skipped_samples_are_not_loaded_whatever_the_workers(before, after):
    loader = DataLoader(Noisy(), 4, shuffle=True, num_workers=before)
    batches = iter(loader)
    seen, state = indices(itertools.islice(batches, 2)), loader.state_dict()
    resumed = DataLoader(Noisy(bad=seen), 4, shuffle=True, **after)
    resumed.load_state_dict(state)
    second = iter(resumed)
    third = indices([next(second)])
    twice = DataLoader(Noisy(bad=seen + third), 4, shuffle=True)
    twice.load_state_dict(resumed.state_dict())
    assert third + indices(twice) == indices(batches)


@pytest.mark.usefixtures("forking")
def test_a_workers_cached_normal_number_is_saved():
    class Normals(Noisy):
        def __getitem__(self, index):
            return np.random.randn()

    loader, resumed = (DataLoader(Normals(6), None, num_workers=1) for _ in range(2))
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == list(batches)


def test_a_stateful_stream_loads_nothing_twice_and_needs_its_worker_count():
    loader = DataLoader(KeptStream(), 3, num_workers=2)
    batches = iter(loader)
    seen, state = indices(itertools.islice(batches, 3)), loader.state_dict()
    resumed, other = DataLoader(KeptStream(), 3, num_workers=2), DataLoader(KeptStream(), 3, num_workers=1)
    resumed.dataset.forbidden = seen
    resumed.load_state_dict(state)
    assert indices(resumed) == indices(batches)
    other.load_state_dict(state)
    with pytest.raises(ValueError, match="num_workers=2, not 1"):
        iter(other)


def test_a_run_that_met_a_bad_sample_can_resume_with_on_error():
    loader, resumed = (DataLoader(Noisy(), 4, shuffle=True, on_error=policy) for policy in ("raise", "skip"))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert indices(resumed) == indices(batches)


def test_out_of_order_batches_are_each_delivered_once():
    loader, resumed = (DataLoader(Noisy(), 2, shuffle=True, num_workers=3, in_order=False) for _ in range(2))
    seen = indices(itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(seen + indices(resumed)) == list(range(23))


def test_one_ranks_state_resumes_every_rank(monkeypatch):
    def build(rank):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        return DataLoader(Noisy(), 2, sampler=data.DistributedSampler(range(23), 2, rank), num_workers=1)

    loader = build(0)
    loader.sampler.set_epoch(3)
    list(itertools.islice(loader, 2))
    state, firsts = loader.state_dict(), []
    for rank in range(2):
        resumed = build(rank)
        resumed.load_state_dict(state)
        batches = list(resumed)
        assert resumed.sampler.epoch == 3 and indices(batches) == list(resumed.sampler)[4:]
        firsts.append(batches[0]["draws"][0])
    assert not torch.equal(*firsts)
    resumed.load_state_dict(state)
    resumed.sampler.set_epoch(4)
    assert indices(resumed) == list(resumed.sampler)


@pytest.mark.parametrize("sampler", ["shuffle", "sequential", "random", "distributed"])
@pytest.mark.parametrize(("before", "after"), [(0, 3), (2, 0), (2, 1)])
def test_native_pipelines_resume_with_any_thread_count(small, sampler, before, after):
    dataset = LoadImagesAndLabels(small, 64, augment=True, hyp=dict(WILD))

    def build(workers):
        chosen = {
            "random": data.RandomSampler(dataset, generator=given()),
            "distributed": data.DistributedSampler(dataset, 1, 0),
        }
        options = dict(shuffle=sampler == "shuffle", sampler=chosen.get(sampler), num_workers=workers)
        return DataLoader(dataset, 4, collate_fn=dataset.collate_fn, **options)

    loader, batches, states = build(before), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            states.append(json.loads(json.dumps(loader.state_dict())))
    for done in 1, 6, 8, 11, 12:
        resumed = build(after)
        resumed.load_state_dict(states[done - 1])
        rest = list(itertools.islice(itertools.chain(resumed, resumed, resumed), 18 - done))
        assert same_batches(rest, batches[done:]), done


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batch_size", [3, 11])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_the_first_ranks_sharded_sampler_resumes_the_last(small, monkeypatch, ranks, workers, batch_size, on_error):
    dataset = LoadImagesAndLabels(small, 32, augment=True, hyp={})
    monkeypatch.setenv("WORLD_SIZE", str(ranks))

    def build(rank):
        monkeypatch.setenv("RANK", str(rank))
        options = dict(sampler=ShardedSampler(data.RandomSampler(dataset)), num_workers=workers, on_error=on_error)
        return DataLoader(dataset, batch_size, collate_fn=dataset.collate_fn, seed=0, **options)

    first = build(0)
    states = [stored(first.state_dict()) for _ in range(2) for _ in first]
    batches = list(itertools.chain(*[build(ranks - 1)] * 3))
    for done, state in enumerate(states, 1):
        resumed = build(ranks - 1)
        resumed.load_state_dict(state)
        rest = list(itertools.islice(itertools.chain(resumed, resumed, resumed), len(batches) - done))
        assert same_batches(rest, batches[done:]), done


def test_a_stored_state_of_version_1_still_loads():
    fixture = json.loads((Path(__file__).parent / "loader_state_v1.json").read_text())
    loader = DataLoader(Noisy(), 4, shuffle=True)
    loader.load_state_dict(fixture["state"])
    assert indices(loader) == fixture["rest"]


def test_states_that_do_not_fit():
    loader = DataLoader(Noisy(), 4)
    next(iter(loader))
    state = loader.state_dict()
    for bad, message in ({**state, "version": 2}, "version 2"), ({"a": 1}, "not from"), ({"version": 1}, "lacks"):
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(bad)
    with pytest.raises(TypeError, match="state_dict"):
        loader.load_state_dict(None)
    loader.load_state_dict(state)
    loader.load_state_dict({})
    assert len(list(loader)) == 6
    other = DataLoader(Noisy(), 5)
    with pytest.warns(UserWarning, match="from its beginning"):
        other.load_state_dict(state)
    assert len(indices(other)) == 23


def test_a_sampler_that_cannot_be_replayed_is_reported():
    class Private:
        def __init__(self, seed):
            self.rng = random.Random(seed)

        def __iter__(self):
            return iter(self.rng.sample(range(23), 23))

    loader, resumed = (DataLoader(Noisy(), 4, sampler=Private(seed)) for seed in range(2))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="Private did not repeat"):
        iter(resumed)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.usefixtures("forking")
def test_unusual_loaders_have_a_state(workers):
    class Foreign(Stream):
        def state_dict(self, needed):
            raise AssertionError

        load_state_dict = state_dict

    for options in (
        dict(dataset=Foreign()),
        dict(dataset=Noisy(), shuffle=True, batch_size=None),
        dict(dataset={"a": 1, "b": 2}, sampler=itertools.cycle("ab")),
        dict(dataset={(0, "x"): 1}, sampler=[(0, "x")] * 9, batch_size=None),
        dict(dataset=Noisy(), batch_sampler=[torch.arange(2), np.arange(3)] * 4, batch_size=1),
    ):
        loader = DataLoader(**{"batch_size": 2, **options}, num_workers=workers)
        next(iter(loader))
        assert stored(loader.state_dict())["pass"]["steps"] == 1


@pytest.mark.parametrize("workers", [{}, dict(num_workers=2), dict(num_workers=2, persistent_workers=True)], ids=str)
@pytest.mark.parametrize("count", [20, 23])
def test_a_stream_saved_at_its_last_batch_goes_on_to_the_next_epochs(workers, count):
    loader, resumed = (DataLoader(Stream(count), 4, **workers) for _ in range(2))
    for _ in loader:
        state, generators = loader.state_dict(), global_states()
    following = [*loader, *loader]
    resumed.load_state_dict(state)
    set_global_states(generators)
    assert same([*resumed, *resumed], following)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("samples", [8, 10, 12, 20, 22, 32, 34, 40])
def test_random_samplers_saved_at_the_last_batch(samples, replacement, drop_last):
    loader, resumed = (
        DataLoader(
            Noisy(), 4, sampler=data.RandomSampler(range(10), replacement, samples, given()), drop_last=drop_last
        )
        for _ in range(2)
    )
    for _ in loader:
        state = loader.state_dict()
    resumed.load_state_dict(state)
    assert indices(resumed) == indices(loader)


class Reordered(data.IterableDataset):
    def __init__(self, wrap, step):
        self.wrap, self.step = wrap, step

    def __iter__(self):
        return map(self.wrap, range(20)[:: self.step])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "wrap",
    [str, np.float32, lambda i: {"x": [torch.full((9000,), i, dtype=torch.bfloat16)]}, lambda i: (np.eye(3) * i, 0)],
)
@pytest.mark.usefixtures("forking")
def test_a_stream_that_cannot_be_replayed_is_reported(workers, wrap):
    loader, twin, other = (DataLoader(Reordered(wrap, step), 4, num_workers=workers) for step in (1, 1, -1))
    next(iter(loader))
    for resumed in twin, other:
        resumed.load_state_dict(stored(loader.state_dict()))
    assert len(list(twin)) == 4
    with pytest.warns(UserWarning, match="Reordered did not repeat"):
        list(other)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("steps", [2, 3])
def test_a_stream_resumes_after_an_error_that_was_caught(workers, steps):
    loader, resumed = (DataLoader(Reordered(Noisy(bad=[6]).__getitem__, 1), 4, num_workers=workers) for _ in range(2))
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyError):
        next(batches)
    list(itertools.islice(batches, steps - 2))
    resumed.load_state_dict(loader.state_dict())
    assert indices(resumed) == indices(batches)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("sampler", [Cursors, lambda: range(22)])
def test_stand_ins_are_the_same_after_a_resume(sampler, workers):
    def build():
        dataset = Noisy(bad=[0, 1, 2, 3, 12, 13, 20, 21])
        return DataLoader(dataset, 2, sampler=sampler(), on_error="replace", num_workers=workers)

    loader, batches, states = build(), [], []
    for batch in loader:
        batches.append(batch)
        states.append(stored(loader.state_dict()))
    for done in 1, 4, 10:
        resumed = build()
        resumed.load_state_dict(states[done - 1])
        assert indices(resumed) == indices(batches[done:])


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)

    def __deepcopy__(self, memo):
        return self


@pytest.mark.parametrize("state", [lambda: None, Unloadable()])
@pytest.mark.usefixtures("forking")
def test_a_state_that_cannot_leave_its_worker_does_not_stop_loading(state):
    class Odd(Stream):
        def state_dict(self):
            return {"state": state}

        def load_state_dict(self, state):
            raise AssertionError

    loader, resumed = (DataLoader(Odd(), 4, num_workers=1) for _ in range(2))
    next(batches := iter(loader))
    with pytest.warns(UserWarning, match="Odd's own state"):
        resumed.load_state_dict(stored(loader.state_dict()))
    assert indices(resumed) == indices(batches)
