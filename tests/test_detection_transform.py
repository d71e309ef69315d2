"""A user's own step after the native ones. tests/trainers has Albumentations itself."""

import numpy as np
import pytest
import torch
from helpers import STILL, same_batches

import fastdl
from fastdl.detection import LoadImagesAndLabels


def mirror(image, labels):
    labels[:, 1] = 1 - labels[:, 1]
    return image[:, ::-1], labels


def batches(dataset, loader=fastdl.DataLoader, **options):
    return list(loader(dataset, 8, collate_fn=dataset.collate_fn, **options))


@pytest.mark.parametrize("loader", [fastdl.DataLoader, torch.utils.data.DataLoader])
@pytest.mark.parametrize("workers", [0, 1])
def test_the_transform_runs_under_any_loader(small, loader, workers):
    plain = batches(LoadImagesAndLabels(small, 64))
    for _, targets, _, _ in plain:
        targets[:, 2] = 1 - targets[:, 2]
    changed = batches(LoadImagesAndLabels(small, 64, transform=mirror), loader, num_workers=workers)
    assert same_batches(changed, [(images.flip(-1), *rest) for images, *rest in plain])


def test_it_runs_once_inside_an_override(small):
    class Own(LoadImagesAndLabels):
        def __getitem__(self, index):
            return super().__getitem__(index)

    expected = batches(LoadImagesAndLabels(small, 64, transform=mirror))
    assert same_batches(batches(Own(small, 64, transform=mirror)), expected)


def test_it_may_change_the_size_and_type_and_drop_every_box(small):
    dataset = LoadImagesAndLabels(small, 64, transform=lambda image, labels: (image[:32] / np.float32(255), []))
    images, targets, _, _ = batches(dataset)[0]
    assert (images.shape, images.dtype, targets.shape) == ((8, 3, 32, 64), torch.float32, (0, 6))


def test_dataset_albumentations_sees_bgr_and_only_when_augmenting(small):
    def drop_first_channel(image, labels):
        image[..., 0] = 0
        return image, labels

    dataset = LoadImagesAndLabels(small, 64, augment=True, hyp=STILL)
    expected = dataset[0][0]
    dataset.albumentations = drop_first_channel
    image = batches(dataset)[0][0][0]
    assert torch.equal(image[:2], expected[:2]) and not image[2].any()
    dataset.augment = False
    assert dataset[0][0][2].any()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("blur", "must be a function"),
        (lambda image, labels: image, r"must return \(image, labels\)"),
        (lambda image, labels: (image, labels[:, 1:]), "rows of class"),
        (lambda image, labels: (image, labels * 64), "fractions of the image"),
    ],
)
def test_a_wrong_transform_is_explained(small, transform, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LoadImagesAndLabels(small, 64, transform=transform)[0]
