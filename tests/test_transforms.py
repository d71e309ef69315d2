"""Transforms against torchvision on Pillow."""

import functools
import pickle

import numpy as np
import pytest
import torch
from helpers import difference, noise, texture
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision.transforms import autoaugment, v2

from fastdl import _core
from fastdl import transforms as ours
from fastdl.images.program import program_for
from fastdl.transforms._engine import described, run

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEAREST, BILINEAR, BICUBIC, LANCZOS = (v1.InterpolationMode(m) for m in ("nearest", "bilinear", "bicubic", "lanczos"))
SIZES = [(1, 1), (32, 32), (47, 131), (200, 150), (333, 64)]


def natively(transform, image):
    """Runs anyone's transform in the engine, and nowhere else."""
    program = program_for(transform, described(image))
    assert not program.rest, program.why_not
    return run(program, image)


def fixed(value):
    return value, value


GEOMETRY = {
    "resize short side": lambda t: t.Resize(41),
    "resize max_size": lambda t: t.Resize(41, max_size=70),
    "enlarge": lambda t: t.Resize((257, 390)),
    "shrink far": lambda t: t.Resize((5, 7)),
    "bicubic": lambda t: t.Resize((60, 97), BICUBIC),
    "lanczos": lambda t: t.Resize((60, 97), LANCZOS),
    "nearest": lambda t: t.Resize((45, 150), NEAREST),
    "centre crop": lambda t: t.CenterCrop((40, 61)),
    "resize then crop": lambda t: t.Compose([t.Resize(64), t.CenterCrop(57), t.RandomHorizontalFlip(1)]),
    "crop then resize": lambda t: t.Compose([t.RandomVerticalFlip(1), t.CenterCrop(30), t.Resize(77, BICUBIC)]),
    "flip then crop": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.CenterCrop(21), t.Resize(50, NEAREST)]),
    "pad": lambda t: t.Pad((1, 2, 3, 4), fill=(9, 8, 7)),
    "pad after flip": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.Pad((5, 0, 0, 2)), t.RandomVerticalFlip(1)]),
    "pad edge": lambda t: t.Pad((40, 3), padding_mode="edge"),
    "pad reflect": lambda t: t.Pad(70, padding_mode="reflect"),
    "pad symmetric": lambda t: t.Compose([t.CenterCrop(20), t.Pad([45], padding_mode="symmetric"), t.CenterCrop(99)]),
    "padded crop": lambda t: t.Compose([t.Resize((9, 9)), t.RandomCrop((15, 13), (1, 2, 3, 4), fill=200)]),
    "fallback crop": lambda t: t.RandomResizedCrop(24, scale=(4, 5)),
    **{
        f"rotate {degrees} {mode.value} {expand}": lambda t, d=degrees, m=mode, e=expand: t.RandomRotation(
            fixed(d), m, e, fill=77
        )
        for degrees in (0, 17.25, 90, -123, 180)
        for mode in (NEAREST, BILINEAR, BICUBIC)
        for expand in (False, True)
    },
    "rotate off centre": lambda t: t.RandomRotation(fixed(33), center=(5, 9)),
    **{
        f"affine {mode.value}": lambda t, m=mode: t.RandomAffine(
            fixed(21), None, fixed(0.75), (11, 11, -6, -6), m, (1, 2, 3)
        )
        for mode in (NEAREST, BILINEAR, BICUBIC)
    },
    "zoom": lambda t: t.RandomAffine(0, scale=fixed(1.375), center=(3, 4)),
}

COLOUR = {
    **{
        f"{name} {factor}": lambda t, n=name, f=factor: t.ColorJitter(**{n: fixed(f)})
        for name in ("brightness", "contrast", "saturation")
        for factor in (0, 0.37, 1.81)
    },
    "hue": lambda t: t.ColorJitter(hue=fixed(-0.13)),
    "grey": lambda t: t.Compose([t.Grayscale(), t.ColorJitter(contrast=fixed(1.5)), t.Pad(2, fill=9)]),
    "grey, three channels": lambda t: t.Grayscale(3),
    "random grey": lambda t: t.RandomGrayscale(1),
    "statistic before crop": lambda t: t.Compose([t.ColorJitter(contrast=fixed(0.2)), t.CenterCrop(5)]),
    "colour after pad": lambda t: t.Compose([t.Pad(9, fill=200), t.ColorJitter(brightness=fixed(0.5))]),
    "always": lambda t: t.RandomApply([t.Grayscale(3), t.RandomVerticalFlip(1)], 1),
    "never": lambda t: t.RandomApply([t.Grayscale(3)], 0),
}
CASES = {**GEOMETRY, **COLOUR}


def assert_close_to_pillow(result, expected):
    assert (result.mode, result.size) == (expected.mode, expected.size)
    gap = difference(np.asarray(result), np.asarray(expected))
    assert gap.max() <= 2 and (gap.mean() < 0.3 or gap.size < 100)


@pytest.mark.parametrize("case", CASES)
def test_deterministic_steps_match_pillow(case):
    for number, size in enumerate(SIZES):
        image = Image.fromarray((noise if number % 2 else texture)(*size))
        expected = CASES[case](v1)(image)
        for library in ours, v1, v2:
            assert_close_to_pillow(natively(CASES[case](library), image), expected)


@pytest.mark.parametrize("mode", [NEAREST, BILINEAR, BICUBIC, LANCZOS])
def test_resizing_equals_pillow(mode):
    rng = np.random.default_rng(0)
    for seed in range(150):
        width, height, *size = rng.integers(1, 100, 4).tolist()
        steps = v1.Compose([v1.Resize(size, mode), v1.CenterCrop(size[0] // 2 + 1), v1.RandomHorizontalFlip(seed % 2)])
        image = Image.fromarray(noise(width * (1 + seed % 5), height + 4, seed))
        assert np.array_equal(natively(steps, image), steps(image)), (image.size, size)


def test_passes_change_order_where_pillows_do():
    image = Image.fromarray(noise(30, 60))
    for width in 20, 29, 30, 31, 40:
        for height in 39, 40, 41, 57, 58, 59, 60, 61:
            resize = v1.Resize((height, width), BICUBIC)
            assert np.array_equal(natively(resize, image), resize(image)), (width, height)


@pytest.mark.parametrize("name", [name for name in v1.AutoAugment()._augmentation_space(10, (9, 9))])
@pytest.mark.parametrize("mode", [NEAREST, BILINEAR])
def test_each_policy_operation_matches_torchvision(name, mode):
    image = Image.fromarray(texture(83, 61) // 2 + 30)
    magnitudes, signed = v1.AutoAugment()._augmentation_space(10, (61, 83))[name]
    for level in 1, 3, 8:
        policy = ours.AutoAugment(interpolation=mode, fill=(1, 2, 3))
        policy.policies = [((name, 1.0, level if magnitudes.ndim else None),)]
        size = float(magnitudes[level]) if magnitudes.ndim else 0.0
        choices = [autoaugment._apply_op(image, name, m, mode, (1, 2, 3)) for m in {size, -size if signed else size}]
        result = natively(policy, image)
        assert_close_to_pillow(
            result, min(choices, key=lambda choice: difference(np.asarray(choice), np.asarray(result)).sum())
        )


@pytest.mark.parametrize(
    "transform",
    [
        v1.RandomInvert(1),
        v2.RandomSolarize(99.5, 1),
        v1.RandomPosterize(3, 1),
        v2.RandomAutocontrast(1),
        v1.RandomEqualize(1),
        v2.RandomAdjustSharpness(2.5, 1),
    ],
    ids=repr,
)
def test_other_torchvision_colour_steps(transform):
    # Older Pillow stretches in floating point, which can fall a level short.
    short = ImageOps.autocontrast(Image.frombytes("L", (2, 1), bytes([0, 25]))).getpixel((1, 0)) < 255
    tolerance = short and isinstance(transform, v2.RandomAutocontrast)
    for size in SIZES:
        image = Image.fromarray(texture(*size))
        found = natively(v1.Compose([transform, v1.CenterCrop(40)]), image)
        assert difference(np.asarray(found), np.asarray(v1.CenterCrop(40)(transform(image)))).max() <= tolerance


def test_hue_over_the_colour_cube():
    levels = np.r_[0:256:2, 255].astype(np.uint8)
    image = Image.fromarray(np.stack(np.meshgrid(levels, levels - 1, levels), axis=-1).reshape(len(levels), -1, 3))
    jitter = v1.ColorJitter(hue=fixed(0.3))
    gap = difference(np.asarray(natively(jitter, image)), np.asarray(jitter(image)))
    assert gap.max() <= 1 and gap.mean() < 0.01


@pytest.mark.parametrize("policy", v1.AutoAugmentPolicy)
def test_policies_are_torchvisions(policy):
    assert ours.AutoAugment(policy).policies == v1.AutoAugment(policy).policies


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("width", [1, 15, 16, 49, 100])
def test_floating_point_output(dtype, last, width):
    image = Image.fromarray(noise(width, 9))
    steps = [ours.ToImage(), ours.ToDtype(dtype, scale=True), ours.Normalize(MEAN, STD), *[ours.ChannelsLast()] * last]
    result = natively(ours.Compose(steps), image)
    torch.testing.assert_close(result, v1.Normalize(MEAN, STD)(v1.ToTensor()(image)).to(dtype))
    assert (result.permute(1, 2, 0) if last else result).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("std", [1e-6, 0.7, -3e4, 1e9])
def test_half_precision_rounds_as_torch_does(dtype, std):
    image = Image.fromarray(noise(100, 20))
    single = [ours.ToTensor(), ours.Normalize(0.4, std)]
    assert torch.equal(ours.Compose([*single, ours.ToDtype(dtype)])(image), ours.Compose(single)(image).to(dtype))


def test_conversions_equal_torchvisions():
    for image in map(
        Image.fromarray, (noise(40, 30), noise(40, 30)[..., 0], np.dstack([noise(9, 9), noise(9, 9)])[..., :4])
    ):
        assert torch.equal(ours.ToTensor()(image), v1.ToTensor()(image))
        assert torch.equal(ours.PILToTensor()(image), v1.PILToTensor()(image))
    pipeline = v2.Compose([v2.ToImage(), v2.Resize(20), v2.ToDtype(torch.float32, scale=True)])
    image = Image.fromarray(texture(50, 40))
    result = natively(pipeline, image)
    assert type(result) is type(pipeline(image))
    torch.testing.assert_close(result, pipeline(image), atol=1.01 / 255, rtol=0)


RANDOM = {
    "resized crop": lambda t: t.RandomResizedCrop(16, (0.1, 0.9), (0.5, 3)),
    "crop": lambda t: t.RandomCrop((40, 16), 4, pad_if_needed=True, padding_mode="reflect"),
    "flips": lambda t: t.Compose([t.RandomHorizontalFlip(0.3), t.RandomVerticalFlip(0.8)]),
    "rotation": lambda t: t.RandomRotation((-10, 50)),
    "affine": lambda t: t.RandomAffine(20, (0.1, 0.3), (0.6, 1.2), (0, 20, -15, 0)),
    "jitter": lambda t: t.ColorJitter((1, 3), 0.8, 0.9, (0, 0.2)),
    "apply": lambda t: t.RandomApply([t.RandomGrayscale(0.6), t.RandomVerticalFlip(1)], 0.3),
    "auto": lambda t: t.AutoAugment(v1.AutoAugmentPolicy.CIFAR10),
    "rand": lambda t: t.RandAugment(3, 20),
    "trivial": lambda t: t.TrivialAugmentWide(),
    "erase": lambda t: t.Compose(
        [t.ToTensor(), t.RandomErasing(0.7, ratio=(0.8, 4), value=(1, 0, 0.5)), t.Normalize(MEAN, STD)]
    ),
    "erase with noise": lambda t: t.Compose([t.ToTensor(), t.Normalize(MEAN, STD), t.RandomErasing(1, value="random")]),
}


@pytest.mark.parametrize("case", RANDOM)
def test_random_steps_have_torchvisions_distributions(case):
    """A two-sample Kolmogorov-Smirnov test on several summaries of the result."""
    x, y = np.meshgrid(np.linspace(20, 230, 36), np.linspace(40, 200, 24))
    image, count = Image.fromarray(np.dstack([x, y, texture(36, 24)[..., 0]]).astype(np.uint8)), 1000

    def summaries(transform):
        results = [transform(image) for _ in range(count)]
        pixels = np.stack([r.permute(1, 2, 0) * 50 if torch.is_tensor(r) else np.asarray(r, float) for r in results])
        parts = pixels.mean((1, 2)), pixels.std((1, 2)), pixels[:, :6, :6].mean((1, 2)), pixels[:, -6:, :6].mean((1, 2))
        return np.sort(np.hstack(parts), axis=0).T

    torch.manual_seed(0)
    in_engine = functools.partial(natively, RANDOM[case](ours))
    for a, b in zip(summaries(in_engine), summaries(RANDOM[case](v1)), strict=True):
        for first, second in (a, b), (b, a):  # with half a level of slack, for outcomes that are not continuous
            assert (np.arange(count) - np.searchsorted(second, first + 0.5)).max() / count < 0.09


@pytest.mark.parametrize("instruction_set", _core.instruction_sets()[:-1])
def test_vector_kernels_equal_the_scalar_reference(monkeypatch, instruction_set):
    steps = [
        make(ours) for name, make in {**CASES, **RANDOM}.items() if not name.startswith(("erase", "grey", "resize"))
    ]
    for seed in range(250):
        rng = np.random.default_rng(seed)
        dtype = [torch.uint8, torch.float32, torch.float16, torch.bfloat16][seed % 4]
        ending = [
            ours.ToImage(),
            ours.ToDtype(dtype, True),
            ours.RandomErasing(),
            *[ours.ChannelsLast()] * (seed % 3 == 0),
        ]
        pipeline = ours.Compose([*(steps[i] for i in rng.integers(len(steps), size=2)), *ending])
        image, results = Image.fromarray(noise(*rng.integers(1, 70, 2).tolist())), []
        for name in instruction_set, "scalar":
            monkeypatch.setenv("FASTDL_SIMD", name)
            torch.manual_seed(seed)
            results.append(natively(pipeline, image))
        assert torch.equal(*results), pipeline


def test_unknown_steps_run_in_their_place():
    image = Image.fromarray(texture(50, 40))

    def pipeline(t):
        halve = t.RandomApply([lambda x: x / 2], 1)
        steps = [
            t.CenterCrop(30),
            lambda x: x.rotate(90),
            t.Pad(2),
            t.ToTensor(),
            halve,
            t.Resize(17),
            t.RandomVerticalFlip(1),
        ]
        return t.Compose([*steps, t.Normalize(MEAN, STD)])

    torch.testing.assert_close(pipeline(ours)(image), pipeline(v1)(image))


def test_erasing_a_tensor_leaves_the_original():
    tensor = torch.ones(3, 30, 30)
    erased = ours.RandomErasing(1, scale=(0.25, 0.25), ratio=(1, 1), value=(2, 3, 4))(tensor)
    assert (erased - 1).sum((1, 2)).tolist() == [225, 450, 675] and tensor.sum() == 2700


def test_edits_and_subclasses_are_honoured():
    class Mine(ours.CenterCrop):
        def __call__(self, image):
            return super().__call__(image).rotate(90, expand=True)

    image, pipeline = Image.fromarray(noise(50, 40)), ours.Compose([ours.Resize((10, 20))])
    assert pickle.loads(pickle.dumps(pipeline))(image).size == pipeline(image).size == (20, 10)
    pipeline.transforms[0].size = 30, 31
    assert pipeline(image).size == (31, 30)
    pipeline.transforms.append(Mine((4, 6)))
    assert pipeline(image).size == (4, 6)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: ours.Resize(0), "size"),
        (lambda: ours.Resize((1, 2, 3)), "size"),
        (lambda: ours.Resize(10, max_size=5), "max_size"),
        (lambda: ours.Resize(10, "cubic"), "interpolation"),
        (lambda: ours.Pad(1.5), "padding"),
        (lambda: ours.Pad(1, fill="red"), "fill"),
        (lambda: ours.RandomResizedCrop(9, scale=(1, 0.5)), "scale"),
        (lambda: ours.RandomRotation(-1), "degrees"),
        (lambda: ours.ColorJitter(hue=0.6), "hue"),
        (lambda: ours.RandomHorizontalFlip(2), "p must"),
        (lambda: ours.Normalize(0, 0), "std"),
        (lambda: ours.RandAugment(magnitude=31), "magnitude"),
        (lambda: ours.Compose([ours.ToTensor]), "ToTensor"),
        (lambda: ours.Normalize(0, 1)(Image.new("RGB", (4, 4))), "ToTensor"),
        (lambda: ours.RandomCrop(9)(Image.new("RGB", (4, 4))), "4x4, and too small"),
        (lambda: ours.Pad(-2)(Image.new("RGB", (4, 4))), "no pixel"),
        (lambda: ours.Resize(10**4)(Image.new("RGB", (40, 4))), "limit"),
        (lambda: ours.Resize((10**5, 10**5)), "limit"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises((TypeError, ValueError), match=name):
        call()
