"""Point clouds under fastdl's loader and torch's."""

import copy
import io
import os
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch.utils import data

from fastdl import BadFileError, DataLoader
from fastdl import pointcloud as pc
from fastdl.pointcloud import reference
from fastdl.pointcloud.picture import draw_points
from fastdl.pointcloud.synthetic import make_room

SIZES = [9000, 300, 2000, 40, 1500]
STOCK = pc.Compose([pc.RandomScale(), pc.ChromaticAutoContrast(), pc.ChromaticJitter(), pc.HueSaturationTranslation()])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each point's label is its room's number and its row."""
    folder = tmp_path_factory.mktemp("rooms")
    for number, size in enumerate(SIZES):
        table = make_room(size, number, 4)
        table[:, 6] = 10_000 * number + np.arange(size)
        np.save(folder / f"Area_1_office_{number}.npy", table)
    return folder


def training(root, kind=pc.S3DIS, transform=STOCK, **options):
    return kind("train", root, 5, 0.1, 500, transform, True, 3, **options)


def loader_of(dataset, **options):
    return DataLoader(dataset, 4, **{"collate_fn": pc.collate_fn, "seed": 1, **options})


def plain(batches):
    fields = (batch.values() if isinstance(batch, dict) else batch for batch in batches)
    return [[field.numpy().tobytes() for field in batch] for batch in fields]


def samples_of(batches):
    """Each as its labels."""
    return [part.tolist() for batch in batches for part in batch[2].tensor_split(batch[3][:-1].long())]


def rooms_of(batches):
    return [labels[0] // 10_000 for labels in samples_of(batches)]


def test_batches_are_the_samples_end_to_end(root):
    dataset = pc.S3DIS("val", root, 1, 0.1, 500)
    coord, feat, label, offset = batch = next(iter(loader_of(dataset)))
    expected = [pc.data_prepare(*dataset.room(index), "val", 0.1, 500) for index in range(4)]
    for found, parts in zip([coord, feat, label], zip(*expected, strict=True), strict=True):
        assert_array_equal(found, torch.cat(parts))
    assert offset.dtype == torch.int32
    assert offset.tolist() == np.cumsum([len(sample[0]) for sample in expected]).tolist()
    assert plain([pc.collate_fn(expected)]) == plain([batch])
    torch.save(batch, io.BytesIO())


def test_the_collate_copies_only_samples_that_were_changed(root):
    samples = training(root).__getitems__([0, 1, 2])
    assert pc.collate_fn(samples)[0].data_ptr() == samples[0][0].data_ptr()
    for twin in copy.deepcopy(samples), pickle.loads(pickle.dumps(samples)):
        twin[1][2].fill_(-1)
        assert rooms_of([pc.collate_fn(twin)]) == [0, -1, 2]
    samples[0] = (*samples[0][:2], samples[0][2] + 40_000)
    assert rooms_of([pc.collate_fn(samples)]) == [4, 1, 2]
    samples = training(root).__getitems__([0, 1, 2])
    samples.reverse()
    assert rooms_of([pc.collate_fn(samples)]) == [2, 1, 0]


def test_batches_follow_the_seed_and_epoch_whatever_the_threads(root):
    def epochs(**options):
        loader = loader_of(training(root), shuffle=True, **options)
        return [plain(loader) for _ in range(3)]

    first, second, third = expected = epochs(num_workers=0)
    assert first != second != third
    assert epochs(num_workers=1) == epochs(num_workers=4) == expected != epochs(seed=2)


def test_each_loop_is_sampled_afresh_and_validation_repeats(root):
    samples = samples_of(loader_of(training(root)))
    assert [labels[0] // 10_000 for labels in samples] == [0, 1, 2, 3, 4] * 3
    assert len({frozenset(labels) for labels in samples[::5]}) == 3
    validation = pc.S3DIS("val", root, 1, 0.2, 200, loop=2)
    loader = loader_of(validation, seed=None)
    samples = samples_of(loader)
    assert samples == samples_of(loader) == samples_of(data.DataLoader(validation, 3, collate_fn=pc.collate_fn))
    assert samples[0] != samples[5]


def test_changes_between_epochs_are_seen(root, tmp_path):
    dataset = pc.S3DIS("val", shutil.copytree(root, tmp_path / "copy"), 1, 0.1, 500)
    loader = loader_of(dataset, num_workers=2)
    assert rooms_of(loader) == [0, 1, 2, 3, 4]
    os.replace(shutil.copy(root / "Area_1_office_3.npy", tmp_path), tmp_path / "copy/Area_1_office_0.npy")
    assert rooms_of(loader) == [3, 1, 2, 3, 4]
    dataset.voxel_max, dataset.data_idx = 7, [4, 2]
    assert rooms_of(loader) == [4, 2]
    assert next(iter(loader))[3].tolist() == [7, 14]


def test_resume(root):
    loader = loader_of(training(root), shuffle=True, seed=None)
    list(loader)
    batches = iter(loader)
    next(batches)
    resumed = loader_of(training(root), shuffle=True, seed=None, num_workers=0)
    resumed.load_state_dict(loader.state_dict())
    assert plain(resumed) == plain(batches)
    assert plain(resumed) == plain(loader)


def test_ranks_share_the_looped_rooms(root):
    dataset, seen = training(root), []
    for rank in range(3):
        sampler = data.DistributedSampler(dataset, 3, rank)
        loader = loader_of(dataset, sampler=sampler)
        for epoch in range(2):
            sampler.set_epoch(epoch)
            assert rooms_of(loader) == [index % 5 for index in sampler]
        seen += rooms_of(loader)
    assert sorted(seen) == sorted([0, 1, 2, 3, 4] * 3)


@pytest.mark.parametrize("damage", [np.full((9, 7), np.nan), np.zeros((9, 2))], ids=["values", "shape"])
def test_on_error(root, tmp_path, damage):
    np.save(shutil.copytree(root, tmp_path / "copy") / "Area_1_office_1.npy", damage)
    dataset, faultless = training(tmp_path / "copy"), samples_of(loader_of(training(root)))
    with pytest.raises(BadFileError, match="Area_1_office_1"):
        list(loader_of(dataset))
    skipping = loader_of(dataset, on_error="skip")
    assert samples_of(skipping) == [labels for labels in faultless if labels[0] // 10_000 != 1]
    assert [Path(failure.name).name for failure in skipping.failures] == ["Area_1_office_1.npy"]
    replaced = rooms_of(loader_of(dataset, on_error="replace"))
    assert len(replaced) == 15 and 1 not in replaced


def test_a_room_that_shrinks_under_a_planned_batch_is_an_error(root, tmp_path):
    planned = pc.PointCloudDataset([path := shutil.copy(root / "Area_1_office_0.npy", tmp_path)])._plan([0], 0, 0)
    os.truncate(path, 200)
    with pytest.raises(BadFileError, match="shrank"):
        planned.load_here()


def test_explain_and_stats(root):
    loader = loader_of(data.Subset(training(root), [4, 2]))
    assert "Native path: samples are voxelised" in loader.explain()
    assert rooms_of(loader) == [4, 2]
    assert loader.stats().rendering > 0


def blacken(coord, feat, label):
    feat *= 0
    return coord, feat, label


class Relabelled(pc.S3DIS):
    def __getitem__(self, index):
        coord, feat, label = super().__getitem__(index)
        return coord, feat, label + 10_000


@pytest.mark.parametrize("workers", [0, 2])
def test_users_code_runs(root, workers):
    loader = loader_of(training(root, transform=pc.Compose([STOCK, blacken, pc.RandomFlip()])), num_workers=workers)
    assert "blacken is not a stock transform" in loader.explain()
    assert [batch[1].any() for batch in loader] == [False] * 4
    assert rooms_of(loader_of(training(root, Relabelled), num_workers=workers)) == [1, 2, 3, 4, 5] * 3


def test_under_torchs_loader(root):
    dataset = training(root)
    dataset[0]

    def epoch(dataset):
        torch.manual_seed(0)
        return list(data.DataLoader(dataset, 4, num_workers=2, collate_fn=pc.collate_fn))

    assert rooms_of(batches := epoch(dataset)) == [0, 1, 2, 3, 4] * 3
    assert plain(batches) == plain(epoch(pickle.loads(pickle.dumps(dataset))))


def test_pointcept_batches(root):
    dataset = pc.S3DIS("val", root, 1, 0.1, 500, pointcept=True)
    batch = next(iter(loader_of(dataset)))
    assert set(batch) == {"coord", "grid_coord", "segment", "feat", "offset"}
    assert batch["offset"].dtype == batch["grid_coord"].dtype == torch.int64
    samples = [dataset[index] for index in range(4)]
    assert plain([pc.collate_fn(samples)]) == plain([batch])
    for index, sample in enumerate(samples):
        coord, rows = dataset.room(index)[0], sample["segment"].numpy() % 10_000
        cells = reference.cells_of(coord, 0.1)
        assert_array_equal(sample["grid_coord"], (cells - cells.min(axis=0))[rows])
        assert len(np.unique(cells[rows], axis=0)) == len(rows) == min(500, len(np.unique(cells, axis=0)))
        middle = (coord[rows].min(axis=0) + coord[rows].max(axis=0)) / 2
        assert_allclose(sample["coord"], coord[rows] - middle * (1, 1, 0), atol=1e-6)
    assert pc.collate_fn(samples, mix_prob=1)["offset"].tolist() == batch["offset"][1::2].tolist()
    assert pc.collate_fn(samples[:3], mix_prob=1)["offset"].tolist() == batch["offset"][1:3].tolist()
    assert pc.collate_fn([{**sample, "name": "a"} for sample in samples])["name"] == ["a"] * 4
    assert draw_points(batch, side=50).size == (200, 100)


def test_the_example_learns_and_draws_a_batch(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/train_pointcloud.py"))
    accuracy = example["main"](["--points", "4000", "--epochs", "2", "--output", str(tmp_path / "batch.png")])
    assert accuracy > 0.7
    with Image.open(tmp_path / "batch.png") as picture:
        assert len(np.unique(np.asarray(picture))) > 100
