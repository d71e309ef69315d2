"""fastdl.DataLoader beside torch's, on data sets that are not native."""

import copy
import inspect
import io
import itertools
import random

import pytest
import torch
from sources import (
    Bulk,
    EagerBatches,
    Noisy,
    Rewinding,
    RewindingStream,
    Stream,
    collate_twice,
    draws,
    same,
    seed_all,
    tag_worker,
)
from torch.utils import data

import fastdl

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:Length of IterableDataset")
LOADERS = fastdl.DataLoader, data.DataLoader


def rows(count=24):
    return data.TensorDataset(torch.arange(count * 3.0).view(count, 3), torch.arange(count))


def arguments(case, datasets):
    rng = random.Random(case)
    dataset = rng.choice(datasets)()
    count = len(dataset)
    generator = torch.Generator().manual_seed(case) if rng.random() < 0.5 else None
    options = dict(dataset=dataset, generator=generator, num_workers=rng.choice([0, 0, 1, 2, 3]))
    options["batch_size"] = rng.choice([None, 1, 4, 4, 5, 50])
    options["drop_last"] = options["batch_size"] is not None and rng.random() < 0.3
    if not isinstance(dataset, data.IterableDataset):
        choices = [
            {},
            dict(shuffle=True),
            dict(shuffle=True),
            dict(sampler=data.RandomSampler(dataset, True, 40, generator)),
            dict(sampler=data.RandomSampler(dataset, False, 30, generator)),
            dict(sampler=data.WeightedRandomSampler(range(1, count + 1), 17)),
            dict(sampler=data.DistributedSampler(dataset, 2, 1)),
            dict(sampler=[3, 3, 0, 9]),
            dict(batch_sampler=EagerBatches(count), batch_size=1, drop_last=False),
        ]
        options.update(rng.choice(choices))
    if options["num_workers"]:
        options.update(prefetch_factor=rng.choice([None, 1, 3]), persistent_workers=rng.random() < 0.4)
        options.update(worker_init_fn=rng.choice([None, None, tag_worker]), timeout=rng.choice([0, 60]))
    if options["batch_size"] and rng.random() < 0.25:
        options["collate_fn"] = collate_twice
    # How far a stream's persistent workers get before a break depends on timing, in torch too.
    may_break = not (isinstance(dataset, data.IterableDataset) and options.get("persistent_workers"))
    return options, [None, rng.choice([0, 2]) if may_break else None, None]


def history(make, options, limits):
    """Batches and errors, between draws that show what is left of each generator."""
    seed_all(1)
    loader, seen = make(**options), []
    for limit in limits:
        batches = iter(loader)
        for _ in range(limit) if limit is not None else itertools.count():
            seen.append((draws(), loader.generator and loader.generator.get_state()))
            try:
                seen.append(next(batches))
            except KeyError as error:
                seen.append(str(error).splitlines()[-1])
            except StopIteration:
                break
    # torch's workers take seconds to end if that is left to the garbage collector.
    getattr(batches, "_shutdown_workers", lambda: None)()
    return [*seen, draws(), loader.generator and loader.generator.get_state()]


@pytest.mark.parametrize("case", range(60))
def test_generated_arguments_give_torchs_batches_and_draws(case):
    datasets = [Noisy, Bulk, Stream, lambda: Noisy(bad=[9]), lambda: data.Subset(Noisy(), range(2, 22))]
    assert same(*(history(make, *arguments(case, datasets)) for make in LOADERS))


@pytest.mark.parametrize("case", range(100, 150))
def test_gathered_tensors_give_torchs_batches_and_draws(case):
    datasets = [rows, lambda: rows(20), lambda: data.Subset(rows() + rows(), range(5, 40, 2))]
    assert same(*(history(make, *arguments(case, datasets)) for make in LOADERS))


def test_large_rows_are_gathered_on_threads():
    dataset = data.TensorDataset(torch.rand(20, 1 << 16))
    options = dict(dataset=dataset, batch_size=6, shuffle=True, num_workers=2)
    assert "2 worker threads" in fastdl.DataLoader(**options).explain()
    assert same(*(history(make, options, [None, 1]) for make in LOADERS))


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_other_start_methods(context):
    options = dict(dataset=Noisy(), batch_size=4, shuffle=True, num_workers=1, worker_init_fn=tag_worker)
    ours = history(fastdl.DataLoader, dict(options, multiprocessing_context=context), [None])
    assert same(ours, history(data.DataLoader, options, [None]))


def test_the_signature_and_attributes_are_torchs():
    ours, theirs = (inspect.signature(make).parameters for make in LOADERS)
    assert [(p.name, p.kind, p.default) for p in theirs.values()] == [
        (p.name, p.kind, p.default) for p in list(ours.values())[: len(theirs)]
    ]
    options = dict(dataset=Noisy(), batch_size=3, sampler=[1, 2], num_workers=2)
    extras = dict(on_error="skip", worker_method="thread", native=False)
    loader, reference = fastdl.DataLoader(**options, **extras), data.DataLoader(**options)
    assert all(getattr(loader, name) == getattr(reference, name) for name in set(theirs) - {"shuffle", "batch_sampler"})
    assert {name: getattr(loader, name) for name in extras} == extras


@pytest.mark.parametrize(
    "options",
    [
        dict(num_workers=-1),
        dict(timeout=-1),
        dict(timeout=1),
        dict(prefetch_factor=2),
        dict(num_workers=1, prefetch_factor=0),
        dict(persistent_workers=True),
        dict(multiprocessing_context="fork"),
        dict(num_workers=1, multiprocessing_context=3),
        dict(sampler=[0], shuffle=True),
        dict(batch_size=None, drop_last=True),
        dict(batch_sampler=[[0]], batch_size=2),
        dict(batch_size=0),
        dict(dataset=Stream(), shuffle=True),
        dict(dataset=[], shuffle=True),
        dict(dataset=rows(), sampler=[99]),
        dict(dataset=rows(), sampler=[99], num_workers=1),
        dict(dataset=[None], num_workers=1),
        dict(num_workers=1, worker_init_fn=lambda number: 1 / 0),
    ],
)
def test_errors_have_torchs_types(options):
    caught = []
    for make in LOADERS:
        with pytest.raises(Exception) as raised:
            list(make(**{"dataset": Noisy(), **options}))
        caught.append(raised.type)
    assert caught[0] is caught[1]


@pytest.mark.parametrize("options", [dict(on_error="ignore"), dict(worker_method="fibre"), dict(native="yes")])
def test_bad_extra_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fastdl.DataLoader(Noisy(), **options)


def test_a_workers_error_names_it_and_keeps_the_traceback():
    with pytest.raises(KeyError, match=r"(?s)worker process 1.*__getitem__.*no sample 5"):
        list(fastdl.DataLoader(Noisy(bad=[5]), 4, num_workers=2))


def test_persistent_workers_keep_one_iterator_and_their_copy():
    loader = fastdl.DataLoader(Noisy(), 4, num_workers=1, persistent_workers=True)
    first = iter(loader)
    loader.dataset.bad = [0]
    assert iter(loader) is first and len(list(first)) == len(first) == 6
    assert list(itertools.islice(loader, 1)) and copy.deepcopy(loader)._iterator is None
    loader.reset()
    with pytest.raises(KeyError):
        list(loader)


@pytest.mark.usefixtures("forking")
def test_warnings():
    with pytest.warns(UserWarning, match="Length of IterableDataset"):
        loader = fastdl.DataLoader(type("Unsharded", (Stream,), {"share": lambda self: [0] * 23})(), num_workers=2)
        assert 2 * len(loader) == len(list(loader))
    if not torch.accelerator.is_available():
        with pytest.warns(UserWarning, match="pin_memory"):
            iter(fastdl.DataLoader(Noisy(), pin_memory=True))


def test_the_profiler_sees_the_loader():
    with torch.autograd.profiler.profile() as profile:
        list(fastdl.DataLoader(Noisy(), 23))
    assert any(event.name.startswith("enumerate(DataLoader)") for event in profile.function_events)


class Pipe(data.IterDataPipe):
    def __iter__(self):
        yield from range(20)


@pytest.mark.parametrize("workers", [0, 2])
def test_data_pipes(workers):
    options = dict(batch_size=3, num_workers=workers)
    assert same(*(history(make, dict(options, dataset=Pipe().shuffle().sharding_filter()), [None]) for make in LOADERS))


ADDED_NAMES = sorted(
    {*dir(fastdl.DataLoader([0])), "_start", "_route", "_ledger"} - {*dir(data.DataLoader([0])), "_fastdl"}
)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("when", ["before", "after", "class", "property"])
def test_a_subclass_may_use_the_added_names_for_itself(when, workers):
    def subclass(base):
        class Mine(base):
            def __init__(self, **options):
                for name in ADDED_NAMES * (when == "before"):
                    setattr(self, name, "mine")
                super().__init__(**options)
                for name in ADDED_NAMES * (when == "after"):
                    setattr(self, name, "mine")

        for name in ADDED_NAMES * (when in ("class", "property")):
            setattr(Mine, name, "mine" if when == "class" else property(lambda _: "mine"))
        return Mine

    options = dict(dataset=Noisy(bad=[9]), batch_size=4, shuffle=True, num_workers=workers)
    assert same(*(history(subclass(make), options, [None]) for make in LOADERS))
    loader = subclass(fastdl.DataLoader)(**options)
    assert {getattr(loader, name) for name in ADDED_NAMES} == {"mine"} and {"seed", "failures"} <= set(ADDED_NAMES)


@pytest.mark.filterwarnings("ignore:.*was left out")
@pytest.mark.parametrize("workers", [{}, dict(num_workers=1, persistent_workers=True)])
def test_an_option_can_be_assigned_later(workers):
    loader = fastdl.DataLoader(Noisy(bad=[9]), 23, **workers)
    twin = copy.copy(loader)
    iter(loader)
    loader.on_error = "skip"
    assert len(next(iter(loader))["index"]) == 22 and loader.failures and not twin.failures


def test_an_unspecified_worker_count_fits_in_a_checkpoint():
    file = io.BytesIO()
    torch.save({"workers": fastdl.DataLoader(Noisy()).num_workers}, file)
    file.seek(0)
    assert torch.load(file, weights_only=True) == {"workers": 0}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        dict(dataset=RewindingStream(range(10)), batch_size=4),
        dict(dataset=RewindingStream(range(10)), batch_size=None),
        dict(dataset=range(10), sampler=Rewinding(range(10)), batch_size=4, drop_last=True),
        dict(dataset=range(10), sampler=Rewinding(range(10)), batch_size=None),
        dict(dataset=range(10), batch_sampler=Rewinding([[0, 1], [2], [3, 4], [5]])),
    ],
)
def test_an_iterable_that_is_its_own_iterator_is_asked_as_under_torch(options, workers):
    assert same(*(history(make, dict(options, num_workers=workers), [12, 12]) for make in LOADERS))


def test_a_sampler_that_is_its_own_iterator_is_not_rewound_for_each_batch():
    loader = fastdl.DataLoader(range(10), 4, sampler=Rewinding(range(10)))
    assert sorted(torch.cat(list(itertools.islice(loader, 5))).tolist()) == list(range(10))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.usefixtures("forking")
def test_workers_do_not_see_tensors_change_within_an_epoch(monkeypatch, large, persistent):
    if large:
        monkeypatch.setattr("fastdl.loader.route._MOST_COPIED_BYTES", 0)

    def run(make):
        first, second = rows(), rows()
        dataset, seen = data.Subset(first + second, list(range(48))), []
        loader = make(dataset, 4, num_workers=1, persistent_workers=persistent)
        for batch in itertools.chain(loader, loader):
            seen.append(batch)
            first.tensors[0].numpy()[:] += 1
            second.tensors = second.tensors[0] * 2, second.tensors[1]
            dataset.indices.append(dataset.indices.pop(0))
        return seen

    assert same(*map(run, LOADERS))


def test_workers_see_changes_to_shared_tensors():
    table = torch.zeros(40).share_memory_()
    batches = iter(fastdl.DataLoader(data.TensorDataset(table), 4, num_workers=1))
    table += 1
    assert list(batches)[-1][0].tolist() == [1] * 4


@pytest.mark.parametrize("options", [{}, dict(num_workers=1, worker_method="thread")])
def test_large_batches_own_their_memory(options):
    samples = [torch.full((1 << 18,), float(index)) for index in range(24)]
    kept = []
    for number, batch in enumerate(fastdl.DataLoader(samples, 2, **options)):
        assert batch._base is None and batch.untyped_storage().nbytes() == batch.nbytes and not batch.is_shared()
        assert batch.detach_().resize_(3 if number == 9 else 2, 1 << 18)[1, -1] == 2 * number + 1
        if number < 4:
            kept.append([batch[1], batch.numpy(), batch.untyped_storage(), None][number])
        if number == 3:
            batch.share_memory_()
    assert (kept[0] == 1).all() and (kept[1][0] == 2).all() and torch.empty(0).set_(kept[2])[0] == 4
