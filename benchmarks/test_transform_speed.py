"""One core: each transform from a decoded image to a uint8 tensor, in the engine and in torchvision on Pillow."""

import timeit

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1

from fastdl import _core
from fastdl.images.program import program_for
from fastdl.images.render import Deferred, Rendering
from fastdl.images.sources import pixels_of

BILINEAR, BICUBIC = v1.InterpolationMode.BILINEAR, v1.InterpolationMode.BICUBIC
SOURCES = {"32 px": (32, 32, 256), "500 px": (500, 375, 32), "12 MP": (4032, 3024, 1)}  # width, height, samples
TRANSFORMS = {
    "Resize": lambda side: v1.Resize(side),
    "Resize, bicubic": lambda side: v1.Resize(side, BICUBIC),
    "CenterCrop": lambda side: v1.CenterCrop(side),
    "RandomCrop, reflected": lambda side: v1.RandomCrop(side, 4, padding_mode="reflect"),
    "RandomResizedCrop": lambda side: v1.RandomResizedCrop(side),
    "Pad": lambda side: v1.Pad(4),
    "RandomHorizontalFlip": lambda side: v1.RandomHorizontalFlip(1),
    "RandomVerticalFlip": lambda side: v1.RandomVerticalFlip(1),
    "RandomRotation": lambda side: v1.RandomRotation(30),
    "RandomAffine, bilinear": lambda side: v1.RandomAffine(30, interpolation=BILINEAR),
    "RandomAffine, bicubic": lambda side: v1.RandomAffine(30, interpolation=BICUBIC),
    "ColorJitter": lambda side: v1.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "Grayscale": lambda side: v1.Grayscale(3),
    "AutoAugment": lambda side: v1.AutoAugment(),
    "RandAugment": lambda side: v1.RandAugment(),
    "TrivialAugmentWide": lambda side: v1.TrivialAugmentWide(),
    "ToTensor, Normalize": lambda side: v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.2)]),
    "ToTensor, RandomErasing": lambda side: v1.Compose([v1.ToTensor(), v1.RandomErasing(1, value="random")]),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(benchmark, report, name, source):
    width, height, count = SOURCES[source]
    if count == 1 and "Augment" in name:
        pytest.skip("a single draw says nothing")
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    pipeline = v1.Compose([TRANSFORMS[name](224 if width > 32 else 28), *[v1.PILToTensor()] * ("ToTensor" not in name)])
    program, pixels = program_for(pipeline), pixels_of(image)
    sizes = [_core.planned_size(program.recipe, 0, sample, width, height) for sample in range(count)]
    memory = np.ones(sum(program.nbytes(*size) for size in sizes), np.uint8)

    def ours():
        Rendering(Deferred((program.recipe,) * count, sizes, 0, 0), [pixels] * count, memory).run_here()

    torch.set_num_threads(1)
    benchmark.group = "transforms"
    benchmark.pedantic(ours, rounds=5, warmup_rounds=1)
    theirs = np.median(timeit.repeat(lambda: pipeline(image), number=count, repeat=3))
    report(f"{name}, {source}", "fastdl", count / benchmark.stats["median"], "images/s")
    report(f"{name}, {source}", "torchvision", count / theirs, "images/s")
