"""One core: mosaics with HSV from decoded pixels into a batch, and the planning of a batch."""

import numpy as np
import pytest

from fastdl import _core
from fastdl.detection import LoadImagesAndLabels
from fastdl.images.render import Rendering

SAMPLES = 64


@pytest.mark.parametrize("instruction_set", _core.instruction_sets()[:-1])
@pytest.mark.parametrize("degrees", [0, 10])
def test_mosaic(benchmark, report, photos, instruction_set, degrees):
    dataset = LoadImagesAndLabels(photos, 640, augment=True, hyp={"degrees": degrees})
    dataset.indices = range(min(len(dataset), 16))
    for index in dataset.indices:
        dataset.imgs[index] = dataset.load_image(index)[0]
    batch = dataset._plan([index % len(dataset) for index in range(SAMPLES)], 0, 0)
    # Four bytes a pixel, as the JPEG decoder hands them over.
    decoded = {id(pixels.base): np.dstack([pixels, pixels[..., :1]]) for pixels in batch.inputs}
    inputs, output = [decoded[id(pixels.base)] for pixels in batch.inputs], np.ones(batch.nbytes, np.uint8)

    benchmark.group = case = f"render a mosaic with HSV, {degrees} degrees"
    benchmark(lambda: Rendering(batch.plan, inputs, output, instruction_set=instruction_set).run_here())
    report(case, instruction_set, benchmark.stats["median"] / SAMPLES * 1e3, "ms")


def test_plan(benchmark, report, photos):
    dataset = LoadImagesAndLabels(photos, 640, augment=True)
    indices = [index % len(dataset) for index in range(16)]
    dataset._plan(indices, 0, 0)
    benchmark(dataset._plan, indices, 0, 0)
    report("plan a batch of 16 mosaics", "fastdl", benchmark.stats["median"] * 1e3, "ms")
