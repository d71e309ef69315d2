import numpy as np
import pytest
import torch
from helpers import STILL, WILD, write_pair

import fastdl
from fastdl.detection import LoadImagesAndLabels

A = pytest.importorskip("albumentations")


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """A red box of class 3 on black, and an image without boxes."""
    root, pixels = tmp_path_factory.mktemp("marked"), np.zeros((64, 64, 3), np.uint8)
    write_pair(root, "b.png", pixels, "")
    pixels[8:24, 32:64, 0] = 255
    write_pair(root, "a.png", pixels, "1 .05 .9 .1 .1\n3 .75 .25 .5 .25\n")
    return root / "images"


def steps():
    return [A.Crop(16, 0, 64, 40), A.HorizontalFlip(p=1)]


@pytest.mark.parametrize(
    "transform",
    [
        *(
            A.Compose(steps(), A.BboxParams(form, fields))
            for form in ("yolo", "coco", "pascal_voc", "albumentations")
            for fields in (["class_labels"], None)
        ),
        A.Compose(steps()),
        A.Sequential(steps(), p=1),
        steps(),
        list(map(A.to_dict, steps())),
    ],
)
def test_boxes_follow_their_pixels(marked, transform):
    given = LoadImagesAndLabels(marked, 64, transform=transform)
    assigned = LoadImagesAndLabels(marked, 64, augment=True, hyp=STILL)
    assigned.albumentations = transform
    for dataset in given, assigned:
        image, targets, _, _ = dataset[0]
        assert image.shape == (3, 40, 48) and image[0, 8:24, :32].all() and image.count_nonzero() == 16 * 32
        np.testing.assert_allclose(targets, [[0, 3, 16 / 48, 16 / 40, 32 / 48, 16 / 40]], atol=1e-4)
        assert dataset[1][1].shape == (0, 6)


def test_a_pipeline_may_end_in_a_normalised_tensor(marked):
    transform = A.Compose([*steps(), A.Normalize(), A.ToTensorV2()], A.BboxParams("pascal_voc"))
    image, targets, _, _ = LoadImagesAndLabels(marked, 64, transform=transform)[0]
    assert (image.shape, image.dtype) == ((3, 40, 48), torch.float32) and targets[0, 2] == pytest.approx(
        1 / 3, abs=1e-4
    )


def test_boxes_at_a_mosaics_edge_are_accepted(small):
    transform = A.Compose([A.HorizontalFlip(p=0)], A.BboxParams("yolo", ["class_labels"]))
    counts = []
    for step in transform, None:
        torch.manual_seed(0)
        dataset = LoadImagesAndLabels(small, 64, augment=True, hyp=WILD, transform=step)
        counts.append([len(sample[1]) for sample in dataset.__getitems__(list(range(22)) * 10)])
    assert counts[0] == counts[1]


def test_workers_and_epochs_draw_afresh_and_follow_the_seed(marked):
    dataset = LoadImagesAndLabels(marked, 64, transform=A.GaussNoise(p=1))
    loader = fastdl.DataLoader(dataset, 1, sampler=[0] * 4, num_workers=2, collate_fn=dataset.collate_fn)

    def two_epochs():
        torch.manual_seed(0)
        return [batch[0].numpy().tobytes() for _ in range(2) for batch in loader]

    first = two_epochs()
    assert len(set(first)) == 8 and two_epochs() == first
