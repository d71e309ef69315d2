"""voxelize, data_prepare and whole-room evaluation, against plain NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fastdl import pointcloud as pc
from fastdl.pointcloud import reference
from fastdl.pointcloud.synthetic import make_room


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def traced(coord):
    """Labels that are the rows, so that each point of a sample can be followed back."""
    colour = np.random.default_rng(1).integers(0, 256, (len(coord), 3)).astype(np.float64)
    return coord, colour, np.arange(len(coord))


def clouds():
    draws = np.random.default_rng(0)
    room = make_room(6000, floor_area=4)[:, :3]
    box = draws.uniform(-0.5, 0.5, (3000, 3))
    survey = np.array([512_345.678, 5_412_345.678, 312.5])
    return {
        "room": room,
        "float32": room.astype(np.float32),
        "negative": box,
        "survey": room + survey,
        "sparse": np.repeat(draws.uniform(-300, 300, (3000, 3)), 2, axis=0),
        "cells wider than a word": np.repeat(draws.uniform(-1e9, 1e9, (700, 3)), 3, axis=0),
        "on boundaries": draws.integers(-20, 20, (3000, 3)) * 0.1,
        "by columns": np.asfortranarray(box),
        "backwards": box[::-1, ::-1],
        "big-endian": box.astype(">f8"),
        "integers": draws.integers(-3, 3, (257, 3), np.int32),
        "one point": box[:1],
    }


CLOUDS = clouds()
every_cloud = pytest.mark.parametrize("coord", CLOUDS.values(), ids=CLOUDS)


def voxels_in_order(cells, hash_type="fnv"):
    distinct, counts = np.unique(cells, axis=0, return_counts=True)
    order = np.argsort(reference.keys_of(distinct, hash_type), kind="stable")
    return distinct[order], counts[order]


@every_cloud
@pytest.mark.parametrize("hash_type", ["fnv", "ravel"])
def test_voxelize_groups_by_exact_cell_in_key_order(coord, hash_type):
    cells = reference.cells_of(coord, 0.1)
    voxels, counts = voxels_in_order(cells, hash_type)
    picked = pc.voxelize(coord, 0.1, hash_type)
    order, found = pc.voxelize(coord, 0.1, hash_type, mode=1)
    assert picked.dtype == order.dtype == found.dtype == np.int64
    assert_array_equal(cells[picked], voxels)
    assert_array_equal(found, counts)
    assert_array_equal(cells[order], np.repeat(voxels, counts, axis=0))
    assert_array_equal(np.sort(order), np.arange(len(coord)))


def test_voxels_that_share_a_key_stay_apart():
    cells = np.stack(np.meshgrid(*[np.arange(-6, 6)] * 3), axis=-1).reshape(-1, 3)
    assert len(np.unique(reference.keys_of(cells))) < len(cells)
    assert len(pc.voxelize(cells + 0.5, 1)) == len(cells)


def test_the_key_is_point_transformers():
    key = 14695981039346656037
    for cell in 3, 1, 4:
        key = key * 1099511628211 % 2**64 ^ cell
    assert reference.keys_of(np.array([[3, 1, 4]]))[0] == key


@pytest.mark.parametrize("spacing", [1, 1000], ids=["dense", "sparse"])
def test_each_point_of_a_voxel_is_equally_likely(spacing):
    # Populations of 3 and 4: a draw below the larger, modulo 3, would take the first of three half of the time.
    populations = np.tile([3, 4], 6000)
    coord = np.repeat(np.arange(len(populations)) * spacing + 0.5, populations)[:, None] * (1, 0, 0)
    places = np.sort(pc.voxelize(coord, 1)) - (populations.cumsum() - populations)
    for population in 3, 4:
        assert_allclose(np.bincount(places[populations == population]) / 6000, 1 / population, atol=0.025)


@every_cloud
@pytest.mark.parametrize("split", ["train", "val"])
def test_one_point_of_each_voxel_keeps_its_features(coord, split):
    inputs = coord, colour, _ = traced(coord)
    before = [array.copy() for array in inputs]
    points, feat, rows = pc.data_prepare(*inputs, split, 0.1)
    assert (points.dtype, feat.dtype, rows.dtype) == (torch.float32, torch.float32, torch.int64)
    shifted, rows = coord - coord.min(axis=0), rows.numpy()
    cells = reference.cells_of(shifted, 0.1)
    assert_array_equal(cells[rows], voxels_in_order(cells)[0])
    assert_array_equal(points, (shifted[rows] - shifted[rows].min(axis=0)).astype(np.float32))
    assert_array_equal(feat, colour[rows].astype(np.float32) / 255)
    for array, original in zip(inputs, before, strict=True):
        assert_array_equal(array, original)


@pytest.mark.parametrize("name", ["room", "survey", "sparse", "on boundaries"])
@pytest.mark.parametrize("voxel_size", [0.1, None])
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("limit", [1, 30, 700])
def test_the_crop_is_the_nearest_set(name, voxel_size, split, limit):
    inputs = traced(CLOUDS[name])

    def rows(voxel_max, shuffle_index=False):
        np.random.seed(limit)
        return pc.data_prepare(*inputs, split, voxel_size, voxel_max, None, shuffle_index)[2].numpy()

    whole, crop, shuffled = rows(None), rows(limit), rows(limit, True)
    coord = inputs[0] - inputs[0].min(axis=0) if voxel_size else inputs[0]
    distances = np.square(coord - coord[crop[0]]).sum(axis=1)
    assert len(set(crop) & set(whole)) == limit
    assert_array_equal(distances[crop], np.sort(distances[whole])[:limit])
    assert sorted(shuffled) == sorted(crop)
    assert limit == 1 or shuffled.tolist() != crop.tolist()
    if split == "val":
        assert_array_equal(coord[crop[0]], coord[whole[len(whole) // 2]])


def test_centres_and_shuffles_are_uniform():
    inputs = traced(np.arange(12.0).reshape(4, 3))
    centres = [int(pc.data_prepare(*inputs, voxel_max=1)[2]) for _ in range(400)]
    assert_allclose(np.bincount(centres), 100, atol=30)
    assert len({tuple(pc.data_prepare(*inputs, shuffle_index=True)[2].tolist()) for _ in range(200)}) == 24


def test_validation_repeats_and_training_follows_numpys_seed():
    inputs = traced(CLOUDS["room"])

    def rows(split, seed):
        np.random.seed(seed)
        return pc.data_prepare(*inputs, split, 0.2, 300, None, True)[2].tolist()

    assert rows("val", 1) == rows("val", 2)
    assert rows("train", 1) == rows("trainval", 1) != rows("train", 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int8, np.int16, np.int64, np.float16, np.float32])
def test_other_features_pass_unchanged(dtype):
    feat = np.random.randint(0, 128, (3000, 5)).astype(dtype)
    labels = np.arange(3000) + 2**60
    _, found, rows = pc.data_prepare(torch.from_numpy(CLOUDS["negative"]), feat, labels[:, None], voxel_max=99)
    assert_array_equal(found, feat[rows - 2**60].astype(np.float32) / np.float32([255, 255, 255, 1, 1]))


def spoiled(column, value):
    table = make_room(600)
    table[300, column] = value
    return table[:, :3], table[:, 3:6], table[:, 6]


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (spoiled(0, np.nan), {}, "point 300 has a coordinate that is NaN"),
        (spoiled(1, -np.nan), {}, "point 300 has a coordinate that is NaN"),
        (spoiled(2, -np.inf), {"voxel_size": None}, "point 300 has a coordinate"),
        (spoiled(4, np.nan), {}, "point 300 has a colour"),
        (spoiled(6, 0.5), {}, "point 300 has a label"),
        (spoiled(6, np.nan), {}, "point 300 has a label"),
        (spoiled(0, 1e300), {}, "voxel_size=0.04 is too small"),
        (spoiled(0, 1e300), {"transform": pc.RandomScale([1e300, 1e300])}, "too large"),
        (spoiled(0, 0), {"voxel_size": 1e-300}, "too small"),
        (spoiled(0, 0), {"voxel_size": -1}, "voxel_size must"),
        (spoiled(0, 0), {"voxel_size": np.nan}, "voxel_size must"),
        (spoiled(0, 0), {"voxel_max": -5}, "voxel_max must"),
        (traced(np.zeros((0, 3))), {}, "no points"),
        (traced(np.zeros((5, 2))), {}, r"coord must have the shape \(N, 3\)"),
        ((np.zeros((5, 3)), np.zeros((4, 3)), np.zeros(5)), {}, "feat must have 5 rows"),
        ((np.zeros((5, 3)), np.zeros((5, 3)), np.zeros(6)), {}, "label must have"),
        ((np.zeros((5, 3)), np.zeros((5, 3)), None), {}, "label must hold numbers"),
    ],
)
def test_bad_input_is_refused(inputs, options, cause):
    with pytest.raises(ValueError, match=cause):
        pc.data_prepare(*inputs, **options)


def test_voxelize_checks_its_arguments():
    assert pc.voxelize(np.zeros((0, 3))).shape == (0,)
    for arguments, cause in [((0,), "voxel_size"), ((1, "md5"), "hash_type")]:
        with pytest.raises(ValueError, match=cause):
            pc.voxelize(CLOUDS["room"], *arguments)
    with pytest.raises(ValueError, match="point 300"):
        pc.voxelize(spoiled(1, np.nan)[0])


@pytest.mark.parametrize("name", ["room", "survey", "integers", "one point"])
@pytest.mark.parametrize(("voxel_size", "voxel_max"), [(0.2, None), (0.2, 150), (None, 900), (None, None)])
def test_pieces_cover_every_point(name, voxel_size, voxel_max):
    inputs = coord, colour, _ = traced(CLOUDS[name])
    pieces = list(pc.room_pieces(*inputs, voxel_size, voxel_max))
    assert_array_equal(torch.cat([piece.index for piece in pieces]).unique(), np.arange(len(coord)))
    cells = reference.cells_of(coord - coord.min(axis=0), voxel_size or 1)
    for piece in pieces:
        rows = piece.index.numpy()
        assert len(rows) <= (voxel_max or len(coord))
        assert not voxel_size or len(np.unique(cells[rows], axis=0)) == len(rows)
        assert_array_equal(piece.coord, (coord[rows] - coord[rows].min(axis=0)).astype(np.float32))
        assert_array_equal(piece.feat, colour[rows].astype(np.float32) / 255)
        assert_array_equal(piece.label, rows)
    again = pc.room_pieces(*inputs, voxel_size, voxel_max)
    assert [piece.index.tolist() for piece in again] == [piece.index.tolist() for piece in pieces]


def test_pieces_cover_points_that_coincide():
    pieces = pc.room_pieces(*traced(np.ones((40, 3))), None, 7)
    assert len(torch.cat([piece.index for piece in pieces]).unique()) == 40


@every_cloud
def test_the_inverse_leads_each_point_to_its_voxel(coord):
    piece, inverse = pc.room_voxels(*traced(coord), 0.1)
    cells = reference.cells_of(coord - coord.min(axis=0), 0.1)
    assert_array_equal(cells[piece.index.numpy()], voxels_in_order(cells)[0])
    assert_array_equal(cells[piece.label[inverse].numpy()], cells)
