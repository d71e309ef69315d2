"""Whole samples against OpenCV and NumPy. Only the random draws are read from the plan."""

import cv2
import numpy as np
import pytest
import reference
from helpers import STILL, WILD, difference, write_pairs

from fastdl import _core
from fastdl.detection import LoadImagesAndLabels, yolov4
from fastdl.images.render import render_array

FORMS = {
    "v5": (LoadImagesAndLabels, dict(round_up=True), dict(min_area=0.1, max_aspect=100)),
    "v4": (yolov4.LoadImagesAndLabels, dict(round_up=False), dict(min_area=0.2, max_aspect=20)),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """From far smaller than the output to too small for a reduced decode at 320."""
    sizes = [(97, 61), (200, 333), (640, 480), (427, 640), (416, 416), (1100, 731), (901, 1270), (1200, 150)]
    return write_pairs(tmp_path_factory.mktemp("mixed"), sizes)


def pixel_boxes(targets, image):
    return reference.corners(targets.numpy()[:, 1:], 0, 0, image.shape[2], image.shape[1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rect", [False, True])
@pytest.mark.parametrize("size", [320, 416, 640])
def test_validation_samples(folder, size, rect, form):
    make, rounding, _ = FORMS[form]
    dataset = make(folder, size, 3, rect=rect, pad=0.5)
    for index, (image, targets, path, shapes) in enumerate(dataset):
        original = reference.read(path)
        fitted = reference.fit(original, size, False, **rounding)
        box = dataset.batch_shapes[index // 3] if rect else (size, size)
        expected, place = reference.letterbox(fitted, *box, False)
        gap = difference(image.permute(1, 2, 0), expected)
        assert gap.max() <= 1 and gap.mean() < 0.2
        np.testing.assert_allclose(
            pixel_boxes(targets, image), reference.corners(dataset.labels[index], *place), atol=2e-3
        )
        (h0, w0), (h, w) = original.shape[:2], fitted.shape[:2]
        assert shapes == ((h0, w0), ((h / h0, w / w0), place[:2]))


def rebuild(dataset, planned, form):
    """The picture and boxes of a one-sample plan, and whether it has HSV."""
    _, rounding, limits = FORMS[form]
    size, plan = dataset.img_size, planned.plan
    stages = plan.stages[0, : plan.samples[0]["stage_count"]]
    views = [stage for stage in stages if stage["kind"] == _core.RESAMPLE and stage["edge"] == _core.EDGE_FILL]
    per_view = len(planned.inputs) // len(views)
    pictures, boxes = [], []
    for number, view in enumerate(views):
        paths = planned.inputs[number * per_view :][:per_view]
        fitted = [reference.fit(reference.read(path), size, True, **rounding) for path in paths]
        if per_view == 1:
            canvas, place = reference.letterbox(fitted[0], size, size, True)
            places = [place]
        else:
            last = plan.tiles[0, view["first_tile"] + 3]
            canvas, places = np.full((4 * size, 4 * size, 3), 114, np.uint8), []
            for corner, tile in enumerate(fitted):
                h, w = tile.shape[:2]
                left, top = last["x"] - w * (corner in (0, 2)), last["y"] - h * (corner < 2)
                canvas[size + top :, size + left :][:h, :w] = tile
                places.append((left, top, w, h))
            canvas = canvas[size:-size, size:-size]
        labels = [dataset.labels[dataset.im_files.index(path)] for path in paths]
        rows = np.vstack([reference.corners(rows, *place) for rows, place in zip(labels, places, strict=True)])
        rows[:, 1:] = rows[:, 1:].clip(0, len(canvas))

        matrix = np.linalg.inv(view["values"].reshape(3, 3))
        pictures.append(reference.warp(canvas, matrix, size, size))
        # Shear leaves the determinant within about 1% of the gain's square.
        boxes.append(reference.warp_boxes(rows, matrix, abs(np.linalg.det(matrix)) ** 0.5, size, size, **limits))

    picture = pictures[0]
    for stage in stages:
        if stage["kind"] == _core.BLEND:
            picture = (pictures[1] * stage["values"][0] + picture * (1 - stage["values"][0])).astype(np.uint8)
        elif stage["kind"] == _core.HSV:
            picture = reference.hsv(picture, stage["values"][:3])
    return picture, np.vstack(boxes)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [320, 416, 640])
@pytest.mark.parametrize(
    ("hyp", "mean", "most"),
    [
        ({}, 1.0, 10),
        ({**WILD, "shear": 2, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}, 0.3, 2),
        ({**STILL, "mosaic": 1}, 0.2, 1),
    ],
    ids=["stock", "every warp", "plain mosaic"],
)
def test_training_samples(folder, size, form, hyp, mean, most):
    dataset = FORMS[form][0](folder, size, augment=True, hyp=hyp)
    for index in range(len(dataset)):
        planned = dataset._plan([index], size, index)
        ours = render_array(planned.plan, planned.inputs)
        picture, boxes = rebuild(dataset, planned, form)
        gap = difference(ours, picture)
        assert gap.mean() < mean and np.percentile(gap, 99.9) <= most
        image, targets, _, _ = planned.make_samples([ours.transpose(2, 0, 1)])[0]
        np.testing.assert_allclose(pixel_boxes(targets, image), boxes, atol=2e-3)


@pytest.mark.parametrize("size", [320, 416, 640])
def test_large_sources_decoded_at_reduced_scale(tmp_path, size):
    dataset = LoadImagesAndLabels(write_pairs(tmp_path, [(4001, 2999), (2603, 3500)], grain=40), size)
    for index, (image, _, path, _) in enumerate(dataset):
        assert dataset._plan([index], 0, 0).plan.sources[0, 0]["reduction"] > 1
        expected, _ = reference.letterbox(reference.fit(reference.read(path), size, False), size, size, False)
        assert difference(image.permute(1, 2, 0), expected).mean() < 1


@pytest.mark.parametrize("size", [320, 416, 640])
def test_photographs(shared, size):
    dataset = LoadImagesAndLabels(shared / "coco128/images/train2017", size, augment=True)
    assert len(dataset) == 128
    for index in range(0, 128, 16):
        planned = dataset._plan([index], 0, index)
        assert difference(render_array(planned.plan, planned.inputs), rebuild(dataset, planned, "v5")[0]).mean() < 1


@pytest.mark.parametrize("augment", [False, True])
def test_load_image(folder, augment):
    dataset = LoadImagesAndLabels(folder, 416, augment=augment)
    for index, path in enumerate(dataset.im_files):
        image, original, new = dataset.load_image(index)
        assert difference(image, reference.fit(cv2.imread(path), 416, augment)).max() <= 1
        assert (original, new) == (cv2.imread(path).shape[:2], image.shape[:2])
