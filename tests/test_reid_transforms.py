import math
import random

import numpy as np
import pytest
import torch
from helpers import difference, texture
from PIL import Image, ImageEnhance, ImageOps

import fastdl
from fastdl import _core, reid
from fastdl.reid import v2020

FILL = torch.tensor([123.675, 116.28, 103.53]).view(3, 1, 1)
BICUBIC = Image.Resampling.BICUBIC


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("person") / "person.jpg"
    Image.fromarray(texture(24, 48) // 2 + 40).save(path)
    return path


def levels(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1).float()


def drawn(path, transform, count):
    loader = fastdl.DataLoader(reid.CommDataset([(path, 0, 0)] * count, transform), count, seed=0)
    assert loader.explain().startswith("Native")
    return next(iter(loader))["images"]


def names(transform):
    return " ".join(type(getattr(part, "transforms", [part])[0]).__name__ for part in transform.transforms)


def test_the_order_of_each_edition():
    on = dict(cj=True, rea=True, rpt=True)
    new = reid.build_transforms(
        autoaug={"prob": 0.1}, crop=True, padding=True, flip=True, affine=True, augmix={"prob": 0.1}, **on
    )
    assert names(new) == (
        "AutoAugment Resize RandomResizedCrop Pad RandomCrop RandomHorizontalFlip ColorJitter RandomAffine AugMix "
        "ToTensor RandomErasing RandomPatch"
    )
    assert names(v2020.build_transforms(do_autoaug=True, do_augmix=True, **on)) == (
        "AutoAugment Resize RandomHorizontalFlip Pad RandomCrop ColorJitter AugMix ToTensor RandomErasing RandomPatch"
    )
    assert names(reid.build_transforms()) == "Resize ToTensor"


@pytest.mark.parametrize("api", [reid, v2020])
@pytest.mark.parametrize("size", [(64, 128), (37, 90), (200, 333), (600, 1100)])
def test_test_images_are_pillows(tmp_path, api, size):
    Image.fromarray(texture(*size, grain=3)).save(path := tmp_path / "a.jpg")
    transform, expected = api.build_transforms(is_train=False), levels(Image.open(path).resize((128, 256), BICUBIC))
    for image in drawn(path, transform, 1)[0], transform(Image.open(path)):
        assert image.dtype == torch.float32 and difference(image, expected).max() <= 1


def test_short_side_and_centre_crop(path):
    transform = reid.build_transforms(is_train=False, size_test=[32], crop={"size": [20]})
    assert torch.equal(
        drawn(path, transform, 1)[0], levels(Image.open(path).resize((32, 64), BICUBIC).crop((6, 22, 26, 42)))
    )


@pytest.mark.parametrize("size", [(0,), (30, 20)])
@pytest.mark.parametrize(
    ("suffix", "mode", "orientation"),
    [
        *(("jpg", "RGB", n) for n in range(1, 9)),
        ("jpg", "L", 6),
        ("jpg", "CMYK", 3),
        ("png", "P", 1),
        ("png", "RGBA", 8),
    ],
)
def test_files_are_upright_rgb(tmp_path, size, suffix, mode, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(texture(24, 40)).convert(mode).save(path := tmp_path / f"a.{suffix}", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    assert reid.read_image(path).tobytes() == upright.tobytes()
    transform = reid.build_transforms(is_train=False, size_test=size)
    expected = levels(upright.resize(size[::-1], BICUBIC) if size[0] else upright)
    assert difference(drawn(path, transform, 1)[0], expected).max() <= 1
    assert difference(transform(ImageOps.exif_transpose(Image.open(path))), expected).max() <= 1


@pytest.mark.parametrize("api", [reid, v2020])
def test_pad_crop_and_flip_reach_every_place(path, api):
    options = dict(padding={"size": 2}, flip=True) if api is reid else dict(padding=2)
    images = drawn(path, api.build_transforms(size_train=(64, 32), **options), 600)
    canvas = torch.nn.functional.pad(levels(Image.open(path).resize((32, 64), BICUBIC)), [2] * 4)
    crops = [whole[:, y : y + 64, x : x + 32] for whole in (canvas, canvas.flip(2)) for y in range(5) for x in range(5)]
    assert {image.numpy().tobytes() for image in images} == {crop.numpy().tobytes() for crop in crops}


def plain_erasure(generator, old):
    for _ in range(100 if old else 10):
        area = 64 * 32 * generator.uniform(0.02, 0.4 if old else 0.33)
        ratio = generator.uniform(0.3, 1 / 0.3) if old else math.exp(generator.uniform(math.log(0.3), math.log(3.3)))
        if (h := round(math.sqrt(area * ratio))) < 64 and (w := round(math.sqrt(area / ratio))) < 32:
            return h, w
    return 0, 0


@pytest.mark.parametrize("api", [reid, v2020])
@pytest.mark.parametrize("called", [False, True])
def test_erasing(path, api, called):
    torch.manual_seed(0)
    transform = api.build_transforms(
        size_train=(64, 32), rea={"prob": 0.75}, **({} if api is reid else {"do_pad": False})
    )
    images = torch.stack([transform(Image.open(path)) for _ in range(500)]) if called else drawn(path, transform, 2000)
    erased = (images == FILL).all(1)
    sides = np.stack([erased.any(2).sum(1), erased.any(1).sum(1)], 1)
    assert np.array_equal(sides.prod(1), erased.sum((1, 2))) and abs(sides.any(1).mean() - 0.75) < 0.07
    generator, sides = random.Random(0), sides[sides.any(1)]
    plain = np.array([plain_erasure(generator, api is v2020) for _ in range(10000)])
    assert (abs(sides.mean(0) - plain.mean(0)) < 4 * plain.std(0) / len(sides) ** 0.5).all()


def plain_operation(image, name, level):
    """Every result that it can have."""
    strength, grey = (level or 0) / 10, (128,) * 3
    warps = [(sign, kind) for sign in (1, -1) for kind in (Image.Resampling.BILINEAR, BICUBIC)]
    if name == "Rotate":
        return [image.rotate(sign * 30 * strength, kind, fillcolor=grey) for sign, kind in warps]
    if name == "ShearX":
        return [
            image.transform(image.size, 0, (1, s * 0.3 * strength, 0, 0, 1, 0), k, fillcolor=grey) for s, k in warps
        ]
    if name in ("Color", "Contrast", "Sharpness"):
        return [getattr(ImageEnhance, name)(image).enhance(0.1 + 1.8 * strength)]
    amount = {"Posterize": [4 + int(4 * strength)], "Solarize": [int(256 * strength)]}.get(name, [])
    return [getattr(ImageOps, name.lower())(image, *amount)]


def test_each_operation_of_auto_augment(path):
    transform = reid.transforms.AutoAugment()
    for name, level in {(name, level) for policy in transform.policies for name, _, level in policy}:
        transform.policies = [[(name, 1.0, level)]]
        images = drawn(path, reid.transforms.Compose([transform, reid.transforms.ToTensor()]), 40)
        possible = torch.stack([levels(image) for image in plain_operation(Image.open(path), name, level)])
        errors, nearest = (images[:, None] - possible).abs().mean((2, 3, 4)).min(1)
        assert errors.max() < 0.2 and len(set(nearest.tolist())) == len(possible), (name, level)


def test_everything_but_augmix_and_patches_is_native(path):
    transform = reid.build_transforms(
        autoaug={"prob": 1}, crop={"size": (256, 128)}, padding=True, flip=True, cj=True, affine=True, rea=True
    )
    images = drawn(path, transform, 16)
    assert images.shape == (16, 3, 256, 128) and len({image.sum().item() for image in images}) == 16
    assert transform(Image.open(path)).shape == (3, 256, 128)
    jittered = drawn(path, v2020.build_transforms(cj={"prob": 1}, do_pad=False, do_flip=False), 8)
    assert len({image.sum().item() for image in jittered}) == 8


def test_augmix_makes_mild_changes_by_chance(path):
    torch.manual_seed(0)
    image, augmix = Image.open(path), reid.transforms.AugMix(0.5, aug_prob_coeff=1, mixture_depth=-1)
    changes = np.array([difference(np.asarray(augmix(image)), np.asarray(image)).mean() for _ in range(200)])
    assert 0.38 < (changes > 0).mean() < 0.62 and 2 < changes[changes > 0].mean() < 25


def test_random_patch_pastes_parts_of_earlier_images():
    torch.manual_seed(0)
    patch = reid.transforms.RandomPatch(1, pool_capacity=20, min_sample_size=10)
    found = [set(patch(torch.full((3, 32, 16), float(n))).unique().tolist()) - {n} for n in range(100)]
    assert not any(found[:9]) and sum(map(len, found)) > 70
    assert all(n - 20 < other < n for n, others in enumerate(found) for other in others)


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
def test_large_float_images_equal_small_steps(path, monkeypatch, instruction_set):
    """Their rows are written by a kernel of their own, and their weights are kept from one image to the next."""
    monkeypatch.setenv("FASTDL_SIMD", instruction_set)
    T, mean, deviation = fastdl.transforms, (1.5, 0, 100), (3, 1, 0.7)
    moves = [T.Resize((256, 128), "bicubic"), T.RandomCrop((192, 128)), T.RandomHorizontalFlip()]
    found = drawn(path, T.Compose([*moves, reid.transforms.ToTensor(), T.Normalize(mean, deviation)]), 12)
    whole = T.Normalize(mean, deviation)(levels(Image.open(path).resize((128, 256), BICUBIC)))
    crops = [image[:, top : top + 192] for image in (whole, whole.flip(2)) for top in range(65)]
    assert all(any(torch.equal(image, crop) for crop in crops) for image in found)
