"""fastdl's transforms called on their own, against torchvision's."""

import copy
from inspect import signature

import numpy as np
import pytest
import torch
from helpers import difference, noise, texture
from PIL import Image
from test_transforms import BILINEAR, NEAREST, RANDOM, natively
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from fastdl import transforms as ours
from fastdl.images.program import program_for
from fastdl.transforms import _operations, _policies, _torchvision


def seeded(transform, *inputs, seed=0):
    """The result, and the state in which it leaves torch's generator."""
    torch.manual_seed(seed)
    return transform(*inputs), torch.rand(()).item()


@pytest.mark.parametrize("case", RANDOM)
@pytest.mark.parametrize("size", [(61, 40), (130, 100)])
def test_a_seed_gives_torchvisions_draws(case, size):
    image = Image.fromarray(texture(*size))
    for seed in range(12):
        (result, after), (expected, their_after) = (seeded(RANDOM[case](t), image, seed=seed) for t in (ours, v1))
        assert after == their_after
        if torch.is_tensor(result):
            torch.testing.assert_close(result, expected)
        else:
            assert difference(np.asarray(result), np.asarray(expected)).mean() < 0.3


@pytest.mark.parametrize(
    "as_mask",
    [
        lambda labels: Image.fromarray(labels).convert("P"),
        lambda labels: Image.fromarray(labels.astype(np.int32)),
        lambda labels: torch.from_numpy(labels)[None].long(),
        lambda labels: tv_tensors.Mask(labels),
    ],
    ids=["P", "I", "int64", "Mask"],
)
def test_a_seed_aligns_an_image_and_its_mask(as_mask):
    labels = np.kron(noise(8, 6)[..., 0], np.ones((8, 8), np.uint8))
    if (
        isinstance(as_mask(labels), tv_tensors.Mask)
        and "interpolation" not in signature(v2.functional.resize_mask).parameters
    ):
        pytest.skip("this torchvision resizes a Mask with NEAREST, whatever it is asked for")
    steps = ours.Compose(
        [
            ours.RandomCrop((48, 56)),
            ours.RandomHorizontalFlip(),
            ours.RandomApply([ours.RandomVerticalFlip(0.7), ours.RandomRotation(40)]),
            ours.RandomAffine(10, (0.2, 0.2), (0.8, 1.2), 5),
            ours.RandomResizedCrop(40, (0.4, 1), interpolation=v1.InterpolationMode.NEAREST_EXACT),
        ]
    )
    for seed in range(12):
        image, after = seeded(steps, Image.fromarray(labels).convert("RGB"), seed=seed)
        mask, mask_after = seeded(steps, as_mask(labels), seed=seed)
        assert (np.asarray(image)[..., 0] == np.asarray(mask)).mean() > 0.95
        assert after == mask_after


def test_a_transform_that_draws_nothing_leaves_the_generator_alone():
    image = Image.fromarray(noise(9, 9))
    assert seeded(ours.Compose([ours.Grayscale(), ours.Resize(4)]), image)[1] == seeded(lambda _: 0, image)[1]


def test_overrides_and_hooks_run():
    class Corner(ours.RandomCrop):
        @staticmethod
        def get_params(img, output_size):
            return 1, 2, *output_size

    class Turned(ours.Resize):
        def forward(self, image):
            return super().forward(image).rotate(90, expand=True)

    pixels = noise(50, 40)
    image = Image.fromarray(pixels)
    assert np.array_equal(ours.Compose([Corner(5)])(image), pixels[1:6, 2:7])
    assert ours.Compose([Turned((4, 6))])(image).size == (4, 6)
    crop = ours.CenterCrop(8)
    steps = torch.nn.Sequential(crop, ours.ToTensor()).eval()
    assert not program_for(steps).rest and copy.deepcopy(steps)(image).shape == (3, 8, 8)
    crop.register_forward_hook(lambda module, given, result: result.resize((3, 3)))
    assert program_for(steps).taken == 0 and ours.Compose([steps])(image).shape == (3, 3, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.RandomHorizontalFlip(1),
        lambda t: t.RandomVerticalFlip(1),
        lambda t: t.ToDtype(torch.float32, scale=True),
        lambda t: t.Compose([t.RandomResizedCrop(9), t.RandomApply([t.RandomRotation(30)], 1), t.Pad(2)]),
    ],
)
def test_masks_and_boxes_are_treated_as_in_torchvision(make):
    image = tv_tensors.Image(noise(30, 20).transpose(2, 0, 1))
    mask = tv_tensors.Mask(noise(30, 20)[..., 0])
    boxes = tv_tensors.BoundingBoxes([[1, 2, 19, 14]], format="XYXY", canvas_size=(20, 30))
    for inputs in (image,), (mask,), (boxes,), (image, mask, boxes), ({"image": image, "boxes": boxes},):
        result, expected = (seeded(make(t), *inputs)[0] for t in (ours, v2))
        assert type(result) is type(expected)
        torch.testing.assert_close(result, expected, atol=0, rtol=0)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "constant"])
def test_the_second_api_pads_a_crop_once(mode):
    image = Image.fromarray(noise(9, 11))
    crop = v2.RandomCrop((16, 15), (1, 2, 3, 1), pad_if_needed=True, padding_mode=mode)
    torch.manual_seed(0)
    assert {natively(crop, image).tobytes() for _ in range(150)} == {crop(image).tobytes() for _ in range(150)}


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.RandomRotation((17, 17), BILINEAR),
        lambda t: t.RandomAffine(0, scale=(0.5, 0.5), interpolation=NEAREST),
        lambda t: t.ColorJitter(hue=(0.1, 0.1)),
        lambda t: t.Resize(11, antialias=None),
        lambda t: t.RandomResizedCrop(11, antialias=None),
        lambda t: t.RandomAffine(30, interpolation=BILINEAR, fill=(1, 2, 3)),
    ],
)
def test_tensors_get_torchvisions_results_where_pillows_differ(make):
    image = Image.fromarray(noise(40, 30))
    expected = seeded(make(v2), v2.PILToTensor()(image))[0]
    for library in ours, v2:
        assert torch.equal(seeded(ours.Compose([ours.PILToTensor(), make(library)]), image)[0], expected)
        assert program_for(v2.Compose([v2.ToImage(), make(library)])).taken == 1


@pytest.mark.parametrize(
    ("make", "image"),
    [
        (lambda t: t.Resize(7, t.InterpolationMode.BOX), Image.fromarray(noise(20, 20))),
        (lambda t: t.RandomResizedCrop(7, interpolation=Image.Resampling.HAMMING), Image.fromarray(noise(20, 20))),
        (lambda t: t.Pad(2, fill=(1, 2, 3, 4)), Image.new("RGBA", (4, 4))),
        (lambda t: t.RandomCrop(8, 2, fill=-1), torch.ones(1, 4, 4, dtype=torch.int64)),
        (lambda t: t.RandomRotation(45, fill=-0.5), torch.ones(3, 9, 9)),
        (lambda t: t.RandomGrayscale(1), torch.rand(3, 9, 9)),
    ],
)
def test_settings_beyond_the_engine(make, image):
    assert np.allclose(*(seeded(make(t), image)[0] for t in (ours, v1)), atol=1e-6)


def test_constants_equal_torchvisions():
    assert ours.Resize(3).interpolation == BILINEAR != ours.InterpolationMode.BICUBIC
    assert v1.AutoAugment(ours.AutoAugmentPolicy.SVHN).policies == v1.AutoAugment(v1.AutoAugmentPolicy.SVHN).policies


@pytest.mark.parametrize("library", [ours, v1])
def test_a_mean_that_needs_gradients_gets_them(library):
    mean = torch.zeros(3, requires_grad=True)
    ours.Compose([ours.ToTensor(), library.Normalize(mean, [1.0] * 3)])(Image.new("RGB", (4, 4))).sum().backward()
    assert mean.grad.tolist() == [-16] * 3


def test_pictures_need_no_torchvision(monkeypatch):
    for module in _torchvision, _policies, _operations:
        monkeypatch.setattr(module, "is_installed", lambda: False)
    for make in RANDOM.values():
        assert np.size(np.asarray(make(ours)(Image.fromarray(noise(36, 24)))))
    with pytest.raises(TypeError, match="needs torchvision"):
        ours.Resize(4)(torch.rand(3, 9, 9))
