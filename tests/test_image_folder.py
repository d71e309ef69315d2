"""Image folders, fastdl's and torchvision's, against torchvision under torch's loader."""

import os
import shutil

import numpy as np
import pytest
import torch
import torchvision
from helpers import difference, settle, texture
from PIL import Image, ImageFile
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastdl
from fastdl import transforms as ours
from fastdl.loader.recognise import recognise

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FOLDERS = [fastdl.ImageFolder, torchvision.datasets.ImageFolder]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    turned = Image.Exif()
    turned[0x112] = 6
    files = {
        "cat/b.JPG": {},
        "cat/a.jpg": dict(exif=turned),
        "cat/more/c.jpeg": dict(progressive=True),
        "cat/more-b/grey.jpg": dict(mode="L"),
        "cat/z.jpg": dict(mode="CMYK"),
        "Dog/10.png": dict(mode="RGBA"),
        "Dog/9.png": dict(mode="P"),
        "Dog/really a png.jpg": dict(format="PNG", exif=turned),
        "é/a.webp": {},
        "é/b.bmp": {},
        "é/c.ppm": {},
        "é/d.tif": {},
        "é/not listed.gif": {},
    }
    for number, (name, options) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = texture(50 + 7 * number, 110 - 5 * number, number)
        Image.fromarray(pixels).convert(options.pop("mode", "RGB")).save(root / name, **options)
    (root / "Dog/linked").symlink_to(root / "cat/more")
    settle()
    return root


def evaluation(t):
    return t.Compose([t.Resize(40), t.CenterCrop(32), t.PILToTensor()])


def training(t):
    return t.Compose([t.RandomResizedCrop(32), t.TrivialAugmentWide(), t.ToTensor(), t.RandomErasing(value="random")])


def assert_same(loader, dataset, batch_size, atol=1):
    batches, expected = list(loader), list(torch.utils.data.DataLoader(dataset, batch_size))
    assert [type(batch) for batch in batches] == [list] * len(expected)
    for (images, labels), (their_images, their_labels) in zip(batches, expected, strict=True):
        assert images.dtype == their_images.dtype and torch.equal(labels, their_labels)
        torch.testing.assert_close(images.float(), their_images.float(), atol=atol, rtol=0)


@pytest.mark.parametrize("options", [{}, dict(is_valid_file=lambda path: "a." in path, allow_empty=True)])
def test_listing_is_torchvisions(root, options):
    mine, theirs = (make(root, **options) for make in FOLDERS)
    for name in "root", "classes", "class_to_idx", "samples", "imgs", "targets", "extensions":
        assert getattr(mine, name) == getattr(theirs, name)
    assert all(a == b for a, b in zip(mine, theirs, strict=True))


def test_nothing_to_list(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folders"):
        fastdl.ImageFolder(tmp_path)
    (tmp_path / "hollow").mkdir()
    with pytest.raises(FileNotFoundError, match="hollow"):
        fastdl.ImageFolder(tmp_path)


@pytest.mark.parametrize("make", FOLDERS)
@pytest.mark.parametrize("library", [ours, v1, v2])
@pytest.mark.parametrize("loader", [fastdl.DataLoader, torch.utils.data.DataLoader])
def test_every_format_loads_as_in_torchvision(root, make, library, loader):
    dataset = make(root, evaluation(library), target_transform=(lambda label: label + 5) if library is v2 else None)
    assert recognise(dataset).native is not None
    assert_same(loader(dataset, 5), FOLDERS[1](root, evaluation(v1), dataset.target_transform), 5)


@pytest.mark.parametrize("make", FOLDERS)
def test_sizes_that_depend_on_the_file(root, make):
    dataset = make(root, v1.Compose([v1.RandomRotation((90, 90), expand=True), v1.ToTensor()]))
    assert_same(fastdl.DataLoader(dataset), FOLDERS[1](root, dataset.transform), 1, atol=0)
    (samples,) = fastdl.DataLoader(dataset, 99, collate_fn=list)
    assert all(torch.equal(a[0], b[0]) for a, b in zip(samples, FOLDERS[1](root, dataset.transform), strict=True))
    with pytest.raises(RuntimeError, match="equal size"):
        list(fastdl.DataLoader(dataset, 4))


def test_splits_and_joins_stay_native(root):
    def build(make):
        first = make(root, v1.Compose([v1.Resize((32, 32)), v1.ToTensor(), v1.Normalize(MEAN, STD)]))
        second = FOLDERS[1](root, v1.Compose([v1.CenterCrop(32), v1.ToTensor()]), lambda label: -label)
        part, _ = random_split(first, [0.7, 0.3], torch.Generator().manual_seed(0))
        return Subset(ConcatDataset([part, second]), np.array([-1, 0, 3, 12, 9, 10, 20]))

    for make in FOLDERS:
        assert recognise(build(make)).native is not None
        assert_same(fastdl.DataLoader(build(make), 4), build(FOLDERS[1]), 4, atol=0.02)


@pytest.mark.parametrize("make", FOLDERS)
def test_batches_follow_the_seed_alone(root, make):
    def run(workers):
        torch.manual_seed(0)
        loader = fastdl.DataLoader(make(root, training(v1)), 4, shuffle=True, num_workers=workers)
        return torch.cat([images for _ in range(3) for images, _ in loader])

    images = run(0)
    assert torch.equal(images, run(2)) and len(images.unique(dim=0)) == len(images)


def test_channels_last_batches(root):
    steps = [*evaluation(ours).transforms, ours.ToDtype(torch.bfloat16, scale=True)]
    first, last = (fastdl.ImageFolder(root, ours.Compose(steps + more)) for more in ([], [ours.ChannelsLast()]))
    (expected, _), (images, _) = (next(iter(fastdl.DataLoader(dataset, 4))) for dataset in (first, last))
    assert images.is_contiguous(memory_format=torch.channels_last) and torch.equal(images, expected)


def turn(image):
    return image.transpose(Image.Transpose.TRANSPOSE)


class Darker(v1.CenterCrop):
    def forward(self, image):
        return super().forward(image).point(lambda level: level // 2)


def hooked():
    crop = v1.CenterCrop(20)
    crop.register_forward_hook(lambda module, given, image: turn(image))
    return crop


@pytest.mark.parametrize("make", FOLDERS)
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("steps", "atol", "native"),
    [
        ([v1.Resize((30, 40)), turn, v1.PILToTensor()], 1, 1),
        ([turn, v1.Resize((30, 40)), v1.PILToTensor()], 0, 0),
        ([v1.Grayscale(), Darker(20), v1.PILToTensor()], 0, 1),
        ([hooked(), v1.PILToTensor()], 0, 0),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Pad(2), v1.Resize((9, 9))], 1e-5, 2),
        ([v2.ToImage(), v2.Resize((9, 9), antialias=False)], 0, 1),
    ],
)
@pytest.mark.usefixtures("forking")
def test_unknown_transforms_run_as_written(root, make, workers, steps, atol, native):
    dataset = make(root, v1.Compose(steps))
    assert f"{native} of {len(steps)} transforms run natively" in recognise(dataset).notes[0]
    assert_same(fastdl.DataLoader(dataset, 4, num_workers=workers), FOLDERS[1](root, v1.Compose(steps)), 4, atol)


@pytest.mark.parametrize("make", FOLDERS)
def test_subclasses_loaders_and_patches_run_as_written(root, make, monkeypatch):
    class WithIndex(make):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], index

    class FewerClasses(make):
        def find_classes(self, directory):
            return ["cat"], {"cat": 7}

    assert next(iter(fastdl.DataLoader(WithIndex(root, evaluation(v1)), 3)))[1].tolist() == [0, 1, 2]
    fewer = FewerClasses(root, evaluation(v1))
    assert recognise(fewer).native is not None and next(iter(fastdl.DataLoader(fewer, 9)))[1].tolist() == [7] * 5
    black = make(root, evaluation(v1), loader=lambda path: Image.new("RGB", (50, 50)))
    assert not next(iter(fastdl.DataLoader(black, 3)))[0].any()
    monkeypatch.setattr(v1.CenterCrop, "forward", lambda self, image: image.resize((3, 3)))
    assert next(iter(fastdl.DataLoader(fewer, 3)))[0].shape == (3, 3, 3, 3)


@pytest.mark.parametrize("make", FOLDERS)
def test_changes_between_epochs_apply(root, make):
    dataset = make(root, evaluation(v1))
    loader = fastdl.DataLoader(dataset, 99)
    list(loader)
    dataset.transform.transforms[1].size = 8, 9
    dataset.samples = [(path, 1) for path, _ in reversed(dataset.samples)]
    ((images, labels),) = loader
    assert images.shape[2:] == (8, 9) and labels.unique().tolist() == [1]


@pytest.mark.parametrize("make", FOLDERS)
def test_a_file_is_bad_only_if_pillow_says_so(root, make, tmp_path, monkeypatch):
    (tmp_path / "cat").mkdir()
    shutil.copy(root / "cat/b.JPG", path := tmp_path / "cat/cut.jpg")
    os.truncate(path, path.stat().st_size - 300)
    dataset = make(tmp_path, v1.Compose([v1.CenterCrop(8), v1.PILToTensor()]))
    with pytest.raises(fastdl.BadFileError, match=r"cut\.jpg.*truncated"):
        list(fastdl.DataLoader(dataset))
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(fastdl.DataLoader(dataset), FOLDERS[1](tmp_path, dataset.transform), 1, atol=0)
    with pytest.raises(fastdl.BadFileError, match=r"cut\.jpg.*too small"):
        list(fastdl.DataLoader(make(tmp_path, v1.Compose([v1.RandomCrop(500), v1.ToTensor()]))))


def test_an_end_marker_does_not_hide_that_a_jpeg_is_cut_short(tmp_path, monkeypatch):
    (tmp_path / "cat").mkdir()
    Image.fromarray(texture(200, 160)).save(path := tmp_path / "cat/cut.jpg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + b"\xff\xd9")
    steps = v1.Compose([v1.Resize((40, 40)), v1.PILToTensor()])
    stock, own = FOLDERS[1](tmp_path, steps), fastdl.ImageFolder(tmp_path, steps)
    for dataset in own, fastdl.reid.CommDataset([(path, 0, 0)], steps):
        with pytest.raises(fastdl.BadFileError, match=r"cut\.jpg.*cut short"):
            list(fastdl.DataLoader(dataset))
    assert_same(fastdl.DataLoader(stock), stock, 1, atol=0)  # a program that ran under torch still does
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(fastdl.DataLoader(own), stock, 1, atol=0)


@pytest.mark.parametrize("size", [32, 64, 224])
def test_photographs_also_at_reduced_scale(shared, size):
    steps = v1.Compose([v1.Resize(size), v1.CenterCrop(size), v1.PILToTensor()])
    dataset = Subset(FOLDERS[1](shared / "coco128/images", steps), range(0, 256, 4))
    ((images, _),), ((expected, _),) = fastdl.DataLoader(dataset, 64), torch.utils.data.DataLoader(dataset, 64)
    gap = difference(images, expected)
    assert gap.mean() < 1 if size < 224 else gap.max() == 0
