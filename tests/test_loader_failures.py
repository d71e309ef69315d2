"""on_error, stats() and explain()."""

import re
import shutil

import pytest
import torch
from helpers import WILD, same_batches, settle
from sources import Bulk, Noisy
from torch.utils import data

from fastdl import DataLoader
from fastdl.detection import LoadImagesAndLabels
from fastdl.samplers import EvaluationSampler

pytestmark = pytest.mark.filterwarnings("ignore:.*was left out", "ignore:This DataLoader will create")
BAD = [0, 1, 2, 3, 6, 20]
WORKERS = [{}, dict(num_workers=2), dict(num_workers=2, worker_method="thread")]


def indices(loader):
    return [sorted(batch["index"].view(-1).tolist()) for batch in loader]


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("kind", [Noisy, Bulk])
def test_skip_and_replace(kind, workers):
    loader = DataLoader(kind(bad=BAD), 4, on_error="skip", **workers)
    with pytest.warns(UserWarning, match="sample 0 was left out"):
        assert indices(loader) == [[4, 5, 7], [8, 9, 10, 11], [12, 13, 14, 15], [16, 17, 18, 19], [21, 22]]
    assert [failure.name for failure in loader.failures] == [f"sample {index}" for index in BAD]
    assert loader.failures[0].error == "KeyError: 'no sample 0'" and loader.stats().failures == 6

    loader = DataLoader(kind(bad=BAD), 4, on_error="replace", **workers)
    batches = indices(loader)
    assert list(map(len, batches)) == [4, 4, 4, 4, 4, 3] and set(batches[1]) == {4, 5, 7}
    assert set(sum(batches, [])) == set(range(23)) - set(BAD) and loader.stats().failures == 6  # noqa: RUF017


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_ranks_keep_equal_steps_and_their_own_samples(on_error, batch_size):
    dataset = Noisy(24, bad=[0, 2, 4, 22])
    for rank in range(2):
        sampler = data.DistributedSampler(dataset, 2, rank, shuffle=False)
        loader = DataLoader(dataset, batch_size, sampler=sampler, on_error=on_error)
        seen = [torch.as_tensor(batch["index"]).view(-1) for batch in loader]
        assert len(seen) == len(loader) and set(torch.cat(seen).tolist()) == set(sampler) - set(dataset.bad)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_a_data_set_that_never_loads_is_an_error(on_error):
    with pytest.raises(RuntimeError, match=r"no sample.*KeyError"):
        list(DataLoader(Noisy(bad=range(23)), 4, on_error=on_error))


def test_errors_of_the_collate_are_never_skipped():
    with pytest.raises(TypeError):
        list(DataLoader([None, None], 2, on_error="skip"))


class Mapped(data.IterableDataset):
    def __iter__(self):
        return map(Noisy(bad=BAD).__getitem__, range(23))


class Generated(data.IterableDataset):
    def __iter__(self):
        yield from Mapped()


def test_streams(monkeypatch):
    assert list(map(len, indices(DataLoader(Mapped(), 4, on_error="skip")))) == [3, 4, 4, 4, 2]
    assert indices(DataLoader(Mapped(), 4, on_error="replace"))[:2] == [[4, 4, 4, 4], [4, 4, 5, 7]]
    with pytest.raises(KeyError):
        list(DataLoader(Generated(), 4, on_error="skip"))
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert list(map(len, indices(DataLoader(Mapped(), 4, on_error="skip")))) == [1, 3, 4, 4, 4, 2]


@pytest.fixture
def spoil(small, tmp_path):
    shutil.copytree(small.parent, tmp_path / "data")
    settle()
    return lambda: [(tmp_path / f"data/images/{index:03}.jpg").write_text("text") for index in BAD]


def native(dataset, **options):
    return DataLoader(dataset, 4, collate_fn=dataset.collate_fn, seed=0, **options)


def test_native_skip_leaves_the_other_samples_as_they_were(spoil, tmp_path):
    dataset = LoadImagesAndLabels(tmp_path / "data/images", 64, augment=True, hyp=dict(mosaic=0))
    whole = {path: image for images, _, paths, _ in native(dataset) for image, path in zip(images, paths, strict=True)}
    spoil()
    loader = native(dataset, on_error="skip")
    batches = list(loader)
    assert [len(batch[0]) for batch in batches] == [3, 4, 4, 4, 1]
    assert all(
        torch.equal(whole[path], image) for batch in batches for image, path in zip(batch[0], batch[2], strict=True)
    )
    assert [failure.name for failure in loader.failures] == [dataset.im_files[index] for index in BAD]


def test_native_replace_is_the_same_for_any_thread_count(spoil, tmp_path):
    dataset = LoadImagesAndLabels(tmp_path / "data/images", 64, augment=True, hyp=dict(WILD))
    spoil()
    alone, threaded = (list(native(dataset, on_error="replace", num_workers=count)) for count in (0, 2))
    assert [len(batch[0]) for batch in alone] == [4, 4, 4, 4, 4, 2] and same_batches(alone, threaded)


def test_a_native_batch_that_cannot_be_planned_loses_only_the_culprit(small):
    loader = native(LoadImagesAndLabels(small, 64), sampler=[0, 99, 1], on_error="skip")
    assert len(next(iter(loader))[0]) == 2 and loader.failures[0].name == "sample 99"


def test_stats(small):
    loader = native(LoadImagesAndLabels(small, 64))
    list(loader)
    stats = loader.stats(reset=True)
    assert min(stats.reading, stats.decoding, stats.rendering, stats.waiting) > 0 and stats.batches == 6
    assert loader.stats().batches == loader.stats().waiting == 0
    for workers in WORKERS:
        loader = DataLoader(Noisy(), 4, **workers)
        list(loader)
        assert loader.stats().fetching > 0 == loader.stats().decoding and loader.stats().batches == 6


def test_explain(small):
    dataset, rows = LoadImagesAndLabels(small, 64), data.TensorDataset(torch.arange(5))
    for loader, words in (
        (native(dataset, num_workers=3), "Native path.*3 threads"),
        (native(dataset, native=False, num_workers=0), "Native path.*num_workers"),
        (DataLoader(dataset, None), "Python path.*batch_size=None"),
        (DataLoader(rows, 2), "Tensor path"),
        (DataLoader(rows, 2, native=False), "Python path.*native=False"),
        (DataLoader(rows, 2, collate_fn=list), "Python path.*collate_fn"),
        (DataLoader(Noisy(), num_workers=2), "2 worker processes.*persistent_workers"),
    ):
        assert re.search(words, loader.explain(), re.DOTALL)


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_on_error_reads_no_further_ahead_in_the_sampler(workers):
    def drawn_at_each_step(**options):
        drawn = []
        sampler = (drawn.append(index) or index for index in range(23))
        return [len(drawn) for _ in DataLoader(sampler=sampler, **options, **workers)]

    assert drawn_at_each_step(dataset=Noisy(bad=[9]), on_error="replace") == drawn_at_each_step(dataset=Noisy())


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("kind", [Noisy, Bulk])
def test_an_epoch_may_begin_with_many_bad_samples(kind, workers):
    loader = DataLoader(kind(bad=range(12)), on_error="replace", **workers)
    assert indices(loader) == [[12]] * 12 + [[index] for index in range(12, 23)] and loader.stats().failures == 12


def test_skipping_repeats_no_sample_of_an_evaluation():
    dataset = Noisy(bad=[4, 6])
    loaders = [DataLoader(dataset, 2, sampler=EvaluationSampler(dataset, 2, rank), on_error="skip") for rank in (0, 1)]
    seen = [index for loader in loaders for batch in indices(loader) for index in batch]
    assert sorted(seen) == sorted(set(range(23)) - {4, 6})
