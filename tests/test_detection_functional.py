import random

import cv2
import numpy as np
import pytest
import reference
from helpers import difference, noise, texture

from fastdl.detection import augment_hsv, letterbox, random_affine, random_perspective, yolov4


@pytest.mark.parametrize("size", [(97, 61), (640, 427), (333, 1000), (320, 320)])
@pytest.mark.parametrize("scaleup", [False, True])
@pytest.mark.parametrize("shape", [320, (416, 640)])
def test_letterbox(size, scaleup, shape):
    image, box = noise(*size), np.broadcast_to(shape, 2)
    result, (rw, rh), (dw, dh) = letterbox(image, shape, auto=False, scaleup=scaleup)
    expected, (_, _, width, height) = reference.letterbox(image, *box, scaleup)
    assert difference(result, expected).max() <= 1
    assert rw == rh and round(size[0] * rw) == width
    assert (dw, dh) == ((box[1] - width) / 2, (box[0] - height) / 2)


def test_letterbox_options():
    image = noise(200, 97)
    result, ratio, slack = letterbox(image, 400, color=(1, 2, 3), stride=64)
    assert (result.shape, ratio, slack, result[0, 0].tolist()) == ((208, 400, 3), (2, 2), (0, 7), [1, 2, 3])
    result, ratio, slack = letterbox(image, (194, 100), auto=False, scaleFill=True)
    assert (ratio, slack) == ((0.5, 2), (0, 0)) and difference(result, cv2.resize(image, (100, 194))).max() <= 1
    assert letterbox(noise(2000, 1), 64)[0].shape == (32, 64, 3)


def test_letterbox_takes_grey_images_and_any_strides():
    image = noise(60, 40)
    assert np.array_equal(letterbox(image[..., 1], 96)[0], letterbox(image, 96)[0][..., 1])
    for view in image[::-1], image[:, ::2], image[..., ::-1], image.transpose(1, 0, 2), np.asfortranarray(image):
        assert np.array_equal(letterbox(view, 96)[0], letterbox(view.copy(), 96)[0])


def test_yolov4_letterbox_pads_fully_and_has_one_ratio():
    result, ratio, slack = yolov4.letterbox(noise(200, 97), 416)
    assert (result.shape, ratio, slack) == ((416, 416, 3), 2.08, (0, 107))
    assert yolov4.letterbox(noise(200, 97), 416, auto=True)[0].shape == (224, 416, 3)


@pytest.mark.parametrize("warp", [random_affine, random_perspective])
def test_a_warp_moves_boxes_with_pixels_and_leaves_its_arguments(warp):
    image = np.zeros((120, 160, 3), np.uint8)
    image[40:80, 50:110] = 255
    targets = np.float32([[3, 50, 40, 110, 80], [4, 60, 60, 61, 61]])
    for seed in range(50):
        random.seed(seed)
        result, rows = warp(image, targets, border=(10, -5))
        x, y, w, h = cv2.boundingRect((result[..., 0] > 128).astype(np.uint8))
        assert result.shape == (140, 150, 3) and rows.dtype == np.float32
        np.testing.assert_allclose(rows, [[3, x, y, x + w, y + h]], atol=1.5)
        random.seed(seed)
        assert np.array_equal(warp(image, border=(10, -5))[0], result)
    assert targets[0].tolist() == [3, 50, 40, 110, 80]


def test_augment_hsv_works_in_place_on_a_view():
    whole = texture(90, 50)
    before = whole.copy()
    np.random.seed(1)
    gains = np.random.uniform(-1, 1, 3) * (0.1, 0.7, 0.4) + 1
    np.random.seed(1)
    assert augment_hsv(whole[:, 10:70], 0.1, 0.7, 0.4) is None
    assert difference(whole[:, 10:70, ::-1], reference.hsv(before[:, 10:70, ::-1].copy(), gains)).max() <= 1
    assert np.array_equal(whole[:, 70:], before[:, 70:])
    augment_hsv(unchanged := before.copy(), 0, 0, 0)
    assert np.array_equal(unchanged, before)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: letterbox(None), "img"),
        (lambda: letterbox(np.zeros((4, 4, 3))), "float64"),
        (lambda: letterbox(noise(4, 4), 0), "new_shape"),
        (lambda: letterbox(noise(4, 4), (1, 2, 3)), "new_shape"),
        (lambda: letterbox(noise(4, 4), color=(300, 0, 0)), "color"),
        (lambda: random_affine(noise(4, 4), border=(-2, 0)), "border"),
        (lambda: random_affine(noise(4, 4), [1, 2, 3, 4, 5]), "targets"),
        (lambda: random_perspective(noise(4, 4), degrees=float("nan")), "degrees"),
        (lambda: augment_hsv(noise(4, 4)[..., 0]), "img"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()
