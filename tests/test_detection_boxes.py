"""Boxes follow their pixels, and draws have YOLO's distributions."""

import random

import cv2
import numpy as np
import pytest
import reference
import torch
from helpers import STILL, WILD, write_pair

import fastdl
from fastdl import _core
from fastdl._draws import open_stream, symmetric_beta
from fastdl.detection import LoadImagesAndLabels, random_perspective, yolov4
from fastdl.detection.geometry import Warp, draw_window
from fastdl.detection.profiles import YOLOV4, YOLOV5

NO_COLOUR = dict(hsv_h=0, hsv_s=0, hsv_v=0, mixup=0)


def painted(root, polygons):
    """Each image has a shape of pure red (class 0), green or blue, on grey."""
    rng = np.random.default_rng(0)
    for i in range(12):
        width, height = rng.integers(60, 220, 2)
        pixels = np.full((height, width, 3), 114, np.uint8)
        x0, y0 = rng.integers(0, (width // 2, height // 2))
        x1, y1 = rng.integers((x0 + width // 4, y0 + height // 4), (width + 1, height + 1))
        pixels[y0:y1, x0:x1] = np.eye(3)[i % 3] * 255
        row = [x0, y0, x1, y0, x1, y1, x0, y1] if polygons else [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
        fractions = np.reshape(row, (-1, 2)) / (width, height)
        write_pair(root, f"{i}.png", pixels, " ".join(map(str, [i % 3, *fractions.ravel()])))
    return root / "images"


@pytest.mark.parametrize("make", [LoadImagesAndLabels, yolov4.LoadImagesAndLabels])
@pytest.mark.parametrize("polygons", [False, True])
@pytest.mark.parametrize("hyp", [{}, WILD], ids=["stock", "wild"])
def test_coloured_rectangles_stay_inside_their_boxes(tmp_path, monkeypatch, make, polygons, hyp):
    # With no filter on area or aspect, only a box of 2 pixels or less may be missing.
    lenient = make._profile.rules._replace(min_area=0.0, min_polygon_area=0.0, max_aspect=1e9)
    monkeypatch.setitem(vars(make._profile), "rules", lenient)
    dataset = make(painted(tmp_path, polygons), 96, augment=True, hyp={**hyp, **NO_COLOUR})
    dataset.imgs = [dataset.load_image(i)[0] for i in range(12)]
    dataset.indices = list(range(12)) * 50
    checked = 0
    for images, targets, _, _ in fastdl.DataLoader(dataset, 50, collate_fn=dataset.collate_fn, seed=0):
        for position, image in enumerate(images.numpy()):
            stray = image > 190
            for kind, *box in reference.corners(targets[targets[:, 0] == position, 1:].numpy(), 0, 0, 96, 96):
                x0, y0, x1, y1 = (np.rint(box).astype(int) + np.array([-1, -1, 1, 1])).clip(0)
                stray[int(kind), y0:y1, x0:x1] = False
                if not hyp:  # an upright rectangle also fills its box
                    assert (image[int(kind), y0 + 3 : max(y1 - 3, 0), x0 + 3 : max(x1 - 3, 0)] > 150).all()
                checked += 1
            assert not cv2.erode(stray.any(axis=0).astype(np.uint8), np.ones((4, 4)), borderValue=0).any()
    assert checked > 700


def test_a_polygons_box_is_that_of_its_visible_pixels():
    star = np.array([[5, 5], [100, 70], [195, 5], [130, 100], [195, 195], [100, 130], [5, 195], [70, 100]], float)
    image = np.zeros((200, 200, 3), np.uint8)
    cv2.fillPoly(image, [np.rint((star - 0.5) * 16).astype(np.int32)], (255, 255, 255), shift=4)
    for seed in range(300):
        random.seed(seed)
        border = -30 if seed % 2 else -80
        warped, rows = random_perspective(
            image, [[0.0, 5, 5, 195, 195]], [star], 180, 0.3, 0.3, 5, 1e-3, (border, border)
        )
        if len(rows):
            x, y, w, h = cv2.boundingRect((warped[..., 0] > 128).astype(np.uint8))
            assert np.abs(rows[0, 1:] - (x, y, x + w, y + h)).max() < 5, seed


def test_an_edited_box_is_not_overruled_by_its_old_polygon(tmp_path):
    dataset = LoadImagesAndLabels(painted(tmp_path, polygons=True), 96, augment=True, hyp=STILL)
    dataset.labels[0] = np.float32([[7, 0.5, 0.5, 0.2, 0.2]])
    assert dataset[0][1][0, 1:4].tolist() == pytest.approx([7, 0.5, 0.5], abs=0.01)


def test_removing_a_row_leaves_the_others_their_polygons(tmp_path):
    write_pair(tmp_path, "a.png", np.zeros((90, 90, 3), np.uint8), "0 .1 .1 .3 .1 .2 .3\n1 .3 .5 .5 .3 .7 .5 .5 .7")
    dataset = LoadImagesAndLabels(tmp_path / "images", 96, augment=True, hyp={**STILL, "degrees": 45})
    results = []
    for first in 0, 1:
        dataset.labels[0] = dataset.labels[0][first:]
        torch.manual_seed(0)
        results.append(dataset[0][1][-1])
    assert torch.equal(*results)


def test_boxes_stay_finite_beyond_the_horizon(small):
    dataset = LoadImagesAndLabels(small, 64, augment=True, hyp=dict(perspective=0.05, degrees=180, shear=60, scale=1))
    targets = torch.cat([dataset[i % 22][1] for i in range(400)])
    assert len(targets) and ((targets[:, 2:] >= 0) & (targets[:, 2:] <= 1)).all()


def windows(rules, **limits):
    warp = Warp(**{**dict.fromkeys(Warp._fields, 0.0), **limits})
    drawn = [draw_window(open_stream(1, i, 0), warp, rules, 400, 200, 300, 100) for i in range(2000)]
    return np.reshape([window.matrix for window in drawn], (-1, 3, 3))


def assert_uniform(values, low, high):
    quantiles = np.linspace(0, 1, 9)
    np.testing.assert_allclose(np.quantile(values, quantiles), low + quantiles * (high - low), atol=0.04 * (high - low))


@pytest.mark.parametrize(("profile", "reach"), [(YOLOV5, (30, 10)), (YOLOV4, (40, 20))])
def test_affine_draws(profile, reach):
    matrices = windows(profile.rules, degrees=30.0, scale=0.5, translate=0.1)
    assert_uniform(np.hypot(matrices[:, 0, 0], matrices[:, 0, 1]), 0.5, 1.5)
    assert_uniform(np.degrees(np.arctan2(matrices[:, 0, 1], matrices[:, 0, 0])), -30, 30)
    centres = matrices @ (200, 100, 1)
    assert_uniform(centres[:, 0], 150 - reach[0], 150 + reach[0])
    assert_uniform(centres[:, 1], 50 - reach[1], 50 + reach[1])


@pytest.mark.parametrize(("profile", "point", "image"), [(YOLOV5, (200, 100), (150, 50)), (YOLOV4, (50, 50), (0, 0))])
def test_shear_is_about_the_centre_in_v5_and_the_corner_in_v4(profile, point, image):
    matrices = windows(profile.rules, shear=10.0)
    assert_uniform(np.degrees(np.arctan(matrices[:, 0, 1])), -10, 10)
    assert abs(np.corrcoef(matrices[:, 0, 1], matrices[:, 1, 0])[0, 1]) < 0.1
    assert np.allclose(matrices @ (*point, 1), (*image, 1))


def test_mixup_shares_are_beta_32_32():
    shares = [symmetric_beta(open_stream(0, i, 0), 32) for i in range(4000)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.005)
    assert np.std(shares) == pytest.approx(np.random.default_rng(0).beta(32, 32, 100_000).std(), rel=0.05)


@pytest.mark.parametrize(("make", "own_first"), [(LoadImagesAndLabels, 0.25), (yolov4.LoadImagesAndLabels, 1)])
def test_mosaic_draws(small, make, own_first):
    dataset = make(small, 640, augment=True)
    planned = dataset._plan([3] * 3000, 0, 0)
    tiles = np.reshape([dataset.im_files.index(path) for path in planned.inputs], (-1, 4))
    assert (tiles == 3).any(axis=1).all()
    assert (tiles[:, 0] == 3).mean() == pytest.approx(own_first + (1 - own_first) / 22, abs=0.03)
    assert np.delete(np.bincount(tiles.ravel()), 3) == pytest.approx(9000 / 22, rel=0.2)
    assert_uniform(planned.plan.tiles[:, 7]["x"], 320, 960)
    assert_uniform(planned.plan.tiles[:, 7]["y"], 320, 960)
    for channel, gain in enumerate([0.015, 0.7, 0.4]):
        assert_uniform(planned.plan.stages["values"][:, 5, channel], 1 - gain, 1 + gain)


def test_chances(small):
    dataset = LoadImagesAndLabels(small, 64, augment=True, hyp=dict(mosaic=0.6, mixup=0.25, fliplr=0.3, flipud=0.8))
    plan = dataset._plan([0] * 4000, 0, 0).plan
    counts = plan.samples["source_count"]
    assert [(counts == n).mean() for n in (1, 4, 8)] == pytest.approx([0.4, 0.45, 0.15], abs=0.03)
    views = plan.stages[(plan.stages["tile_count"] > 0) & (plan.stages["edge"] == _core.EDGE_FILL)]
    assert (views["values"][:, [0, 4]] < 0).mean(axis=0) == pytest.approx([0.3, 0.8], abs=0.03)
