"""Each transform against its formula, and deferred work against work on the whole room."""

import colorsys
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fastdl import pointcloud as pc
from fastdl.pointcloud import reference
from fastdl.pointcloud.transforms import Transform

COUNT = 1000


@pytest.fixture
def room():
    np.random.seed(0)
    arrays = np.random.uniform(-2, 3, (COUNT, 3)), np.random.randint(20, 230, (COUNT, 3)) * 1.0, np.arange(COUNT)
    for array in arrays:
        array.flags.writeable = False
    return arrays


def assert_uniform(values, low, high):
    assert low <= np.min(values) and np.max(values) <= high
    quarters = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    assert_allclose(quarters, np.linspace(low, high, 5), atol=0.1 * (high - low))


def test_rotation_is_z_after_y_after_x(room):
    angles = []
    for _ in range(200):
        matrix = pc.RandomRotate([0.1, 0.2, 0.9])(np.eye(3), *room[1:])[0].T
        assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-12)
        angles.append([math.atan2(*matrix[2, 1:]), -math.asin(matrix[2, 0]), math.atan2(*matrix[1::-1, 0])])
    for found, limit in zip(np.transpose(angles) / math.pi, [0.1, 0.2, 0.9], strict=True):
        assert_uniform(found, -limit, limit)
    assert_array_equal(pc.RandomRotate()(*room)[0][:, 2], room[0][:, 2])


def test_scale_shift_and_flip(room):
    def outcomes(transform):
        return np.array([transform(np.ones((1, 3)), *room[1:])[0][0] for _ in range(300)])

    same, apart, shifts = map(outcomes, [pc.RandomScale(), pc.RandomScale([1, 2], True), pc.RandomShift()])
    assert not np.ptp(same, axis=1).any() and np.ptp(apart, axis=1).all() and (shifts[:, 2] == 1).all()
    assert_uniform(same, 0.9, 1.1)
    assert_uniform(apart, 1, 2)
    assert_uniform(shifts[:, :2], 0.8, 1.2)
    signs, counts = np.unique(outcomes(pc.RandomFlip(0.25)), axis=0, return_counts=True)
    assert signs.tolist() == [[-1, -1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, 1]]
    assert_allclose(counts / 300, np.array([1, 3, 3, 9]) / 16, atol=0.08)


def test_jitter_is_independent_gaussian_noise(room):
    noise = pc.RandomJitter(1, 100)(np.zeros((200_000, 3)), *room[1:])[0]
    for z in -3.5, -2, -1, -0.1, 0, 0.5, 1.5, 3.5:
        share = (1 + math.erf(z / math.sqrt(2))) / 2
        assert abs((noise < z).mean() - share) < 4 * math.sqrt(share * (1 - share) / noise.size)
    assert_allclose(np.cov(np.hstack([noise[1:], noise[:-1]]).T), np.eye(6), atol=0.015)
    assert_allclose(np.abs(pc.RandomJitter(0.1, 0.05)(*room)[0] - room[0]).max(), 0.05)
    assert_allclose((pc.ChromaticJitter(1, 0.01)(*room)[1] - room[1]).std(), 2.55, rtol=0.05)


def test_auto_contrast_leaves_a_constant_channel(room):
    coord, colour, label = room
    transform = pc.ChromaticAutoContrast(1, 0.3)
    assert_allclose(transform(*room)[1], reference.auto_contrast(colour, 0.3))
    assert_array_equal(transform(coord, colour * (1, 0, 1) + (0, 7, 0), label)[1][:, 1], 7)


def test_translation_clips_and_each_chance_is_kept(room):
    coord, _, label = room
    colour = np.array([[128.0] * 3, [0] * 3, [255] * 3])
    found = np.array([pc.ChromaticTranslation(1)(coord, colour, label)[1] for _ in range(200)])
    assert_uniform(found[:, 0], 128 - 12.75, 128 + 12.75)
    assert_allclose(found, np.clip(colour + found[:, :1] - 128, 0, 255), atol=1e-9)
    for kind in pc.ChromaticAutoContrast, pc.ChromaticTranslation, pc.ChromaticJitter, pc.RandomDropColor:
        changed = [(kind(0.2)(coord, colour / 2, label)[1] != colour / 2).any() for _ in range(300)]
        assert abs(np.mean(changed) - 0.2) < 0.08
    assert not pc.RandomDropColor(1)(*room)[1].any()


@pytest.mark.parametrize("seed", range(8))
def test_hue_and_saturation_match_colorsys(room, seed):
    transform = pc.HueSaturationTranslation(0.5, 1.5)
    [(_, (turn, factor))] = steps = transform._draw(np.random.default_rng(seed))
    transform._draw = lambda draws: steps
    colour = np.vstack([room[1] + np.random.random((COUNT, 3)), np.indices((3, 3, 3)).reshape(3, -1).T * 127.5])
    hsv = [colorsys.rgb_to_hsv(*each) for each in colour]
    exact = np.array([colorsys.hsv_to_rgb((h + turn) % 1, np.clip(s * factor, 0, 1), v) for h, s, v in hsv])
    assert_array_equal(transform(room[0], colour, room[2])[1], np.floor(exact + 1e-9))
    assert_allclose(reference.shift_hsv(colour, turn, factor), exact, atol=1e-9)
    assert_array_equal(pc.HueSaturationTranslation(0, 0)(*room)[1], room[1])


def test_centre_shift_and_to_tensor(room):
    coord = pc.CenterShift()(*room)[0]
    assert_allclose([*(coord.min(axis=0) + coord.max(axis=0))[:2], coord[:, 2].min()], 0, atol=1e-12)
    assert_array_equal(pc.CenterShift(apply_z=False)(*room)[0][:, 2], room[0][:, 2])
    tensors = pc.Compose([pc.ToTensor()])(*room)
    assert [tensor.dtype for tensor in tensors] == [torch.float32, torch.float32, torch.int64]
    assert_array_equal(tensors[1], room[1])


def test_types_and_further_features_are_kept(room):
    feat = np.hstack([room[1], room[0]]).astype(np.float32)
    chain = pc.Compose([pc.RandomRotate(), pc.RandomDropColor(1)])
    coord, found, _ = chain(room[0].astype(np.float32), feat, room[2])
    assert coord.dtype == found.dtype == np.float32
    assert_array_equal(found, feat * (0, 0, 0, 1, 1, 1))


def fixed(transform, seed):
    steps = transform._draw(np.random.default_rng(seed))
    transform._draw = lambda draws: steps
    return transform


@pytest.mark.parametrize("seed", range(25))
def test_deferring_work_to_the_survivors_changes_nothing(room, seed):
    chances = [kind(1) for kind in (pc.ChromaticAutoContrast, pc.ChromaticTranslation, pc.ChromaticJitter)]
    others = [pc.RandomRotate([1, 1, 1]), pc.RandomScale(), pc.RandomShift(), pc.RandomFlip(), pc.RandomJitter()]
    everything = [*chances, *others, pc.CenterShift(), pc.HueSaturationTranslation(), pc.RandomDropColor()]
    assert {type(each) for each in everything} == set(Transform.__subclasses__())
    chosen = np.random.default_rng(seed).permutation(len(everything))[: 1 + seed % 11]
    chain = pc.Compose([fixed(everything[number], seed) for number in chosen])
    deferred = pc.data_prepare(*room, "val", 0.7, 100, chain)
    for found, expected in zip(deferred, pc.data_prepare(*chain(*room), "val", 0.7, 100), strict=True):
        assert_array_equal(found, expected)


def test_a_users_transform_runs_on_the_whole_room_in_its_place(room):
    seen = []

    def halve(coord, feat, label):
        seen.append(coord.copy())
        feat[:] = 51
        label += 1
        return coord[::2], feat[::2], label[::2]

    chain = pc.Compose([pc.Compose([pc.RandomScale([2, 2]), halve]), pc.RandomScale([3, 3])])
    coord, feat, label = pc.data_prepare(*room, voxel_size=None, transform=chain)
    assert_array_equal(seen, [room[0] * 2])
    assert_allclose(coord, (room[0][::2] - room[0][::2].min(axis=0)) * 6, atol=1e-5)
    assert_allclose(feat, 0.2)
    assert_array_equal(label, room[2][::2] + 1)


def test_to_tensor_costs_a_survey_no_precision(room):
    survey = room[0] + (512_345.678, 5_412_345.678, 0), *room[1:]
    found = pc.data_prepare(*survey, "val", transform=pc.Compose([pc.ToTensor(), pc.RandomFlip(0)]))
    for field, expected in zip(found, pc.data_prepare(*survey, "val"), strict=True):
        assert_array_equal(field, expected)


def test_an_override_of_a_stock_transform_runs(room):
    class Whitening(pc.RandomDropColor):
        def __call__(self, coord, feat, label):
            return coord, super().__call__(coord, feat, label)[1] + 255, label

    assert (pc.data_prepare(*room, transform=Whitening(1))[1] == 1).all()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(pc.RandomRotate, "angle", 1), (pc.RandomScale, "scale", [1, math.nan]), (pc.RandomFlip, "p", 2)],
)
def test_bad_arguments_are_named(kind, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        kind(**{name: value})
