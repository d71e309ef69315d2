"""fastdl.DataLoader over a native data set."""

import itertools
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import WILD, same_batches, settle, texture, write_pair
from torch.utils.data import DistributedSampler, RandomSampler, Subset, TensorDataset

from fastdl import BadFileError, DataLoader, _machine
from fastdl.detection import LoadImagesAndLabels
from fastdl.loader.prefetch import Prefetcher
from fastdl.loader.runtime import thread_count
from fastdl.samplers import EpochSampler


@pytest.fixture
def dataset(small):
    return LoadImagesAndLabels(small, 64, augment=True, hyp=dict(WILD))


@pytest.fixture
def copied(small, tmp_path):
    shutil.copytree(small.parent, tmp_path / "data")
    settle()
    return LoadImagesAndLabels(tmp_path / "data/images", 64)


def loader_of(dataset, batch_size=4, **options):
    return DataLoader(dataset, batch_size, collate_fn=LoadImagesAndLabels.collate_fn, **options)


def epochs(loader, count=3):
    return [batch for _ in range(count) for batch in loader]


def pictures(batches):
    return [image.numpy().tobytes() for batch in batches for image in batch[0]]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [None, 1, 7])
@pytest.mark.parametrize("batch_size", [1, 4, 30])
def test_batches_do_not_depend_on_the_worker_count(dataset, workers, batch_size):
    ours, alone = (loader_of(dataset, batch_size, shuffle=True, seed=5, num_workers=n) for n in (workers, 0))
    assert same_batches(epochs(ours), epochs(alone))


def test_every_epoch_rank_seed_and_repeat_is_new(dataset, monkeypatch):
    seen = pictures(
        epochs(loader_of(dataset, sampler=[3] * 8, seed=0)) + epochs(loader_of(dataset, sampler=[3] * 8, seed=1))
    )
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen += pictures(epochs(loader_of(dataset, sampler=[3] * 8, seed=0)))
    assert len(set(seen)) == 72


def test_the_default_seed_comes_from_torch(dataset):
    def run(seed, **options):
        torch.manual_seed(seed)
        return epochs(loader_of(dataset, shuffle=True, **options), 2)

    assert same_batches(run(1), run(1, num_workers=0)) and not same_batches(run(1), run(2))
    assert same_batches(*(run(seed, generator=torch.Generator().manual_seed(9)) for seed in (1, 2)))


def test_set_epoch_resumes_a_run(dataset):
    whole, resumed = (loader_of(dataset, shuffle=True, seed=0) for _ in range(2))
    resumed.sampler.set_epoch(2)
    assert same_batches(epochs(whole)[12:], list(resumed))


@pytest.mark.parametrize("sampler", ["shuffle", "sequential", "distributed"])
def test_the_next_epoch_is_begun_early_and_that_work_is_used(dataset, monkeypatch, sampler):
    started, start = [], Prefetcher.start
    monkeypatch.setattr(Prefetcher, "start", lambda self, planned: started.append(1) or start(self, planned))
    monkeypatch.setattr(Prefetcher, "_readers_needed", lambda self: 0)  # or a slow read would deepen the prefetch
    chosen = DistributedSampler(dataset, 1, 0) if sampler == "distributed" else None
    loader = loader_of(dataset, shuffle=sampler == "shuffle", sampler=chosen, num_workers=2)
    ahead = set()
    for epoch in range(4):
        if chosen:
            chosen.set_epoch(epoch)
        list(loader)
        ahead.add(len(started) - len(loader) * (epoch + 1))
    assert len(ahead) == 1 and ahead.pop() >= 2


@pytest.mark.parametrize(
    "change",
    [
        lambda loader: loader.dataset.hyp.update(hsv_s=0.1),
        lambda loader: loader.dataset.labels[0].__imul__(0.5),
        lambda loader: setattr(loader.dataset, "mosaic", False),
        lambda loader: setattr(loader.dataset, "indices", [1, 2, 3]),
        lambda loader: setattr(loader.dataset, "img_size", 96),
        lambda loader: loader.sampler.set_epoch(7),
    ],
)
def test_a_change_between_epochs_applies_at_once(small, change):
    results = []
    for workers in 0, 2:
        loader = loader_of(
            LoadImagesAndLabels(small, 64, augment=True, hyp={}), shuffle=True, seed=0, num_workers=workers
        )
        list(loader)
        change(loader)
        results.append(list(loader))
    assert same_batches(*results)


def test_a_file_rewritten_between_epochs_is_read_again(copied, tmp_path):
    loader = loader_of(copied, num_workers=2)
    list(loader)
    settle()
    write_pair(tmp_path / "data", "000.jpg", np.zeros((36, 40, 3), np.uint8), None)
    assert next(iter(loader))[0][0, :, 32, 32].tolist() == [0, 0, 0]


def test_other_samplers_are_iterated_once_per_epoch(dataset):
    ours, theirs = (RandomSampler(dataset, generator=torch.Generator().manual_seed(0)) for _ in range(2))
    paths = [path for batch in epochs(loader_of(dataset, sampler=ours, num_workers=2)) for path in batch[2]]
    assert paths == [dataset.im_files[index] for _ in range(3) for index in theirs]


def test_endless_ragged_and_empty_batches(dataset):
    loader = DataLoader(dataset, batch_sampler=itertools.cycle([[0], [], np.arange(5)]), collate_fn=len)
    assert list(itertools.islice(loader, 7)) == [1, 0, 5, 1, 0, 5, 1]
    assert list(loader_of(dataset, 50, drop_last=True)) == []


def test_a_subset_stays_on_the_threads_and_mixes_in_no_other_image(dataset):
    batches = epochs(loader_of(Subset(Subset(dataset, range(10, 20)), [4, 0, 9]), seed=0))
    dataset.indices = [14, 10, 19]
    assert same_batches(batches, epochs(loader_of(dataset, seed=0)))


def test_kept_batches_and_views_never_change(dataset):
    kept = []
    loader = loader_of(dataset, num_workers=2)
    for number, (images, *_) in enumerate(itertools.chain.from_iterable([loader] * 8)):
        if view := [[], [images], [images[-1, 2]], [images.numpy()[0]]][number % 4]:
            kept.append((view[0], np.array(view[0].tolist(), np.uint8)))
    assert all(np.array_equal(view, snapshot) for view, snapshot in kept)


def test_two_passes_at_once(dataset):
    loader = loader_of(dataset, seed=0)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert same_batches(first + second, epochs(loader_of(dataset, seed=0), 2))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "cut short"),
        (lambda path: path.write_text("text"), "not a readable image"),
        (lambda path: write_pair(path.parents[1], path.name, texture(20, 20), None), "20x20"),
    ],
)
def test_a_file_that_fails_later_is_named_in_its_turn(copied, tmp_path, workers, spoil, cause):
    spoil(tmp_path / "data/images/005.jpg")
    batches = iter(loader_of(copied, num_workers=workers))
    next(batches)
    with pytest.raises(BadFileError, match=rf"005\.jpg.*{cause}"):
        next(batches)
    assert len(list(batches)) == 4


def test_a_bad_index_is_raised_in_its_turn(dataset):
    batches = iter(loader_of(dataset, 1, sampler=[0, 99, 1]))
    next(batches)
    with pytest.raises(IndexError, match="99"):
        next(batches)
    assert len(list(batches)) == 1


def test_timeout(small):
    dataset = LoadImagesAndLabels(small, 1280, augment=True)
    batches = iter(loader_of(dataset, 22, timeout=1e-9, num_workers=1))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    with pytest.raises(AssertionError, match="timeout"):
        iter(loader_of(dataset, timeout=1, num_workers=0))


def test_unspecified_workers_are_this_ranks_cores(dataset, monkeypatch):
    monkeypatch.setattr(_machine, "usable_cores", lambda: 12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    loader = loader_of(dataset)
    rebuilt = loader_of(dataset, num_workers=vars(loader)["num_workers"])  # as Lightning does
    assert loader.num_workers == 0 and thread_count(loader) == thread_count(rebuilt) == 3
    assert thread_count(loader_of(dataset, num_workers=0)) == 0


def test_container_quota(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/cpu.max").write_text("250000 100000\n")
    (tmp_path / "job/step/cpu.max").write_text("max 100000\n")
    (tmp_path / "self").write_text("0::/job/step\n")
    assert _machine._cpu_quota(tmp_path, tmp_path / "self") == 2.5
    assert _machine.usable_cores() <= os.cpu_count()


def test_other_data_sets_run_as_under_torch():
    results = []
    for make in DataLoader, torch.utils.data.DataLoader:
        torch.manual_seed(0)
        results.append([batch[0].tolist() for batch in make(TensorDataset(torch.arange(10)), 3, shuffle=True)])
    assert results[0] == results[1]


@pytest.mark.parametrize(("count", "group", "ranks"), [(22, 4, 1), (22, 4, 4), (3, 1, 8), (16, 4, 3)])
def test_epoch_sampler_shares_whole_groups(count, group, ranks):
    samplers = [EpochSampler(range(count), seed=0, group=group, rank=r, num_replicas=ranks) for r in range(ranks)]
    shares = [list(sampler) for sampler in samplers]
    assert [len(share) for share in shares] == [len(sampler) for sampler in samplers]
    assert set(itertools.chain(*shares)) == set(range(count)) and len({-(-len(s) // group) for s in shares}) == 1
    runs = [share[start : start + group] for share in shares for start in range(0, len(share), group)]
    assert all(len({index // group for index in run}) == 1 for run in runs)
