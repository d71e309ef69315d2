"""Ultralytics' profile and dicts, without that package. tests/trainers compares the two."""

import cv2
import numpy as np
import torch
from helpers import STILL, difference, noise, settle, write_pair

import fastdl
from fastdl.detection import LoadImagesAndLabels
from fastdl.detection.ultralytics import Dataset


def test_batches_are_dicts_of_the_same_data(small):
    ours, theirs = (kind(small, 160, 8, rect=True, pad=0.5) for kind in (Dataset, LoadImagesAndLabels))
    loaders = [fastdl.DataLoader(dataset, 8, collate_fn=dataset.collate_fn) for dataset in (ours, theirs)]
    for batch, (images, targets, paths, shapes) in zip(*loaders, strict=True):
        assert torch.equal(batch["img"], images) and batch["im_file"] == paths
        assert torch.equal(torch.hstack([batch["batch_idx"][:, None], batch["cls"], batch["bboxes"]]), targets)
        assert tuple(zip(batch["ori_shape"], batch["ratio_pad"], strict=True)) == shapes


def test_validation_shrinks_bilinearly(tmp_path):
    write_pair(tmp_path, "a.png", pixels := noise(100, 100), "")
    settle()
    LoadImagesAndLabels(tmp_path / "images", 32, cache_images="disk")[0]  # leaves a copy that was shrunk by area
    image = Dataset(tmp_path / "images", 32, cache_images="disk")[0]["img"].permute(1, 2, 0)
    assert difference(image, cv2.resize(pixels, (32, 32))).max() <= 1


def test_the_hue_is_shifted_both_ways(tmp_path):
    write_pair(tmp_path, "a.png", np.full((32, 32, 3), (255, 0, 0), np.uint8), "0 .5 .5 .5 .5")
    torch.manual_seed(0)
    samples = Dataset(tmp_path / "images", 32, augment=True, hyp=STILL | dict(hsv_h=0.05)).__getitems__([0] * 300)
    hues = cv2.cvtColor(np.array([[sample["img"][:, 9, 9].numpy() for sample in samples]]), cv2.COLOR_RGB2HSV)
    assert set(hues[0, :, 0].tolist()) == {*range(9), *range(171, 180)}


def test_mixup_needs_no_mosaic(small):
    torch.manual_seed(0)
    dataset = Dataset(small, 64, augment=True, hyp=STILL | dict(mixup=1))
    assert all(len(dataset[i]["cls"]) > len(dataset.labels[i]["cls"]) for i in range(22))


def test_scale_may_be_a_range_of_gains(tmp_path):
    write_pair(tmp_path, "a.png", noise(32, 32), "0 .5 .5 .25 .25")
    torch.manual_seed(0)
    samples = Dataset(tmp_path / "images", 32, augment=True, hyp=STILL | dict(scale=(2, 3))).__getitems__([0] * 200)
    gains = [float(sample["bboxes"][0, 2]) / 0.25 for sample in samples]
    assert 2 <= min(gains) < 2.05 and 2.95 < max(gains) <= 3
