"""What a program written for torchvision can observe of a recognised image folder."""

import functools
import os
import pickle

import numpy as np
import pytest
import torch
from helpers import difference, noise, settle, texture
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError
from torch.utils.data import Subset, default_collate, get_worker_info
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import autoaugment, v2

import fastdl
from fastdl.images.program import program_for
from fastdl.loader.recognise import recognise

FOLDERS = [fastdl.ImageFolder, datasets.ImageFolder]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "cat").mkdir()
    turned = Image.Exif()
    turned[0x112] = 6
    for name in "a.jpg", "b.png":
        Image.fromarray(texture(40, 30)).save(tmp_path / "cat" / name, exif=turned, dpi=(50, 50))
    settle()
    return tmp_path


def cropping():
    return v1.Compose([v1.CenterCrop(8), v1.PILToTensor()])


def relabel_and_resize(offset, number):
    dataset = get_worker_info().dataset.dataset
    assert isinstance(dataset, tuple(FOLDERS))
    dataset.target_transform = lambda label: label + offset + number
    dataset.transform = v1.Compose([v1.CenterCrop(5), v1.PILToTensor()])


@pytest.mark.parametrize("make", FOLDERS)
def test_worker_init_fn_runs(root, make):
    init_fn = functools.partial(relabel_and_resize, 10)
    loader = fastdl.DataLoader(Subset(make(root, cropping()), [0, 1]), num_workers=2, worker_init_fn=init_fn)
    assert [(images.shape[-1], labels.item()) for images, labels in loader] == [(5, 10), (5, 11)]
    assert "worker_init_fn needs worker processes" in loader.explain()


def worker_number():
    return torch.utils.data.get_worker_info().id


class Tagging:
    def __call__(self, samples):
        return self.tag(), default_collate(samples)

    def tag(self):
        return worker_number()


def test_a_collate_fn_that_asks_for_its_worker_has_one(root):
    dataset = datasets.ImageFolder(root, cropping())
    assert [number for number, _ in fastdl.DataLoader(dataset, num_workers=2, collate_fn=Tagging())] == [0, 1]
    plain = fastdl.DataLoader(dataset, num_workers=2, collate_fn=lambda samples: default_collate(samples))
    assert plain.explain().startswith("Native")


@pytest.mark.parametrize("make", FOLDERS)
@pytest.mark.parametrize("transform", [None, v1.Compose([v1.Resize(20), ImageOps.exif_transpose])])
def test_later_code_sees_pillows_info(root, make, transform):
    (samples,) = fastdl.DataLoader(make(root, transform), 2, collate_fn=list)
    for (image, _), (expected, _) in zip(samples, datasets.ImageFolder(root, transform), strict=True):
        assert image.info == expected.info and np.array_equal(image, expected)


def blank(*arguments, **options):
    return Image.new("RGB", (8, 8))


@pytest.mark.parametrize(
    ("owner", "name", "step"),
    [
        (Image, "open", v1.CenterCrop(8)),
        (v1.functional, "center_crop", v1.CenterCrop(8)),
        (v1._functional_pil, "crop", v1.CenterCrop(8)),
        (v2.functional, "center_crop", v2.CenterCrop(8)),
        (autoaugment, "_apply_op", v1.RandAugment()),
        (v2.RandAugment, "_apply_image_or_video_transform", v2.RandAugment()),
    ],
)
def test_patches_are_noticed_also_between_epochs(root, monkeypatch, owner, name, step):
    dataset = datasets.ImageFolder(root, v1.Compose([step, v1.PILToTensor()]))
    loader = fastdl.DataLoader(dataset, 2)
    assert loader.explain().startswith("Native") and next(iter(loader))[0].any()
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, functools.wraps(getattr(owner, name))(lambda *given, **more: blank()))
        assert loader.explain().startswith("Python")
        if owner is not v2.functional:  # v2 calls the kernel that is registered for the function
            assert not next(iter(loader))[0].any()
    assert recognise(dataset).native is not None


@pytest.mark.parametrize("kind", [v2.RandAugment, v2.TrivialAugmentWide, v2.AutoAugment])
def test_edited_magnitudes_are_noticed(monkeypatch, kind):
    policy = kind()
    assert program_for(policy).taken
    other = v2.RandAugment if kind is v2.TrivialAugmentWide else v2.TrivialAugmentWide
    for entry in (lambda bins, height, width: torch.zeros(bins), True), other._AUGMENTATION_SPACE["Rotate"]:
        monkeypatch.setitem(kind._AUGMENTATION_SPACE, "Rotate", entry)
        assert "magnitudes" in program_for(policy).why_not


@pytest.mark.parametrize("name", ["c.jpg", "c.png"])
def test_pillows_limit_on_pixels_holds(root, monkeypatch, name):
    Image.fromarray(noise(100, 100)).save(root / "cat" / name)
    settle()  # so that a batch that is begun for the next epoch could be kept
    loader = fastdl.DataLoader(datasets.ImageFolder(root, cropping()), 3)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 9000)
    with pytest.warns(Image.DecompressionBombWarning):
        list(loader)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    with pytest.raises(Image.DecompressionBombError, match=name):
        list(loader)


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (os.remove, FileNotFoundError),
        (lambda path: path.write_text("<html>"), UnidentifiedImageError),
        (lambda path: path.write_text(""), UnidentifiedImageError),
        (lambda path: os.truncate(path, path.stat().st_size - 50), OSError),
        (lambda path: Image.new("RGB", (4, 4)).save(path), ValueError),
    ],
)
@pytest.mark.parametrize("name", ["a.jpg", "b.png"])
def test_errors_have_torchvisions_types(root, spoil, kind, name):
    dataset = datasets.ImageFolder(root, v1.Compose([v1.RandomCrop(8), v1.PILToTensor()]))
    spoil(root / "cat" / name)
    with pytest.raises(kind):
        list(dataset)
    with pytest.raises(kind, match=name) as caught:
        list(fastdl.DataLoader(dataset, 2))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), fastdl.BadFileError)


def test_full_resolution_gives_pillows_pixels_for_a_chart(root):
    chart = Image.new("RGB", (400, 300), "white")
    for y in range(0, 300, 12):
        ImageDraw.Draw(chart).text((0, y), "Quarterly figures 0123456789 " * 3, fill="red")
    chart.save(root / "cat/a.jpg")
    steps = [v1.Resize((40, 50)), v1.PILToTensor()]
    expected = datasets.ImageFolder(root, v1.Compose(steps))[0][0]
    reduced, full = (
        next(iter(fastdl.DataLoader(datasets.ImageFolder(root, v1.Compose(steps + more)))))[0][0]
        for more in ([], [fastdl.transforms.FullResolution()])
    )
    assert torch.equal(full, expected) and 0 < difference(reduced, expected).mean() < 12


def test_transforms_attribute(root):
    mine, theirs = (make(root, str.upper, abs) for make in FOLDERS)
    assert mine.transforms("a", -1) == theirs.transforms("a", -1)
