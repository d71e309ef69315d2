"""One core: microseconds to read and decode the seen part of a JPEG, in each of the ways that there are."""

import itertools
import math

import numpy as np
import pytest
from PIL import Image

from fastdl import _core
from fastdl.images import stores, turbojpeg

COUNT = 96
ALL, NOTHING = (0, 0, 1 << 16, 1 << 16), (0, 0, 0, 0)


def random_resized_crop(width, height, rng):
    while True:
        area, ratio = width * height * rng.uniform(0.08, 1), math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if w <= width and h <= height:
            x, y = int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1))
            return x, y, x + w, y + h


def mosaic_tile(width, height, rng):
    """What YOLO's default zoom and shift show of the image below and right of the mosaic's centre."""
    side, zoom = max(width, height), rng.uniform(0.5, 1.5)
    middle = side * (rng.uniform(-0.5, 0.5, 2) + rng.uniform(-0.1, 0.1, 2) / zoom)
    corners = np.concatenate([middle - side / zoom / 2, middle + side / zoom / 2])
    x0, y0, x1, y1 = np.clip(corners, 0, [width, height] * 2).astype(int).tolist()
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else mosaic_tile(width, height, rng)


@pytest.fixture(scope="module", params=["photographs", "4:2:0", "64x128", "12 MP"])
def corpus(request, scratch):
    """Its name and files."""
    if request.param == "12 MP":
        return request.param, sorted(request.getfixturevalue("camera_photos").glob("*.jpg"))[:6]
    paths = sorted(request.getfixturevalue("photos").glob("*.jp*g"))[:COUNT]
    if request.param == "photographs":
        return request.param, paths
    copies = [scratch / f"decode-{request.param_index}-{number}.jpg" for number in range(len(paths))]
    for path, copy in zip(paths, copies, strict=True):
        with Image.open(path) as image:
            size = (64, 128) if request.param == "64x128" else image.size
            image.convert("RGB").resize(size).save(copy, quality=90, subsampling=2)
    return request.param, copies


@pytest.fixture
def new_store(tmp_path):
    turbojpeg.bind()
    numbers = itertools.count()
    yield lambda: _core.set_seek_store(_core.Store(tmp_path / f"{next(numbers)}.store", 1 << 30, None))
    stores._seek_settings = None  # the next rendering binds the usual store again


@pytest.mark.parametrize("way", ["whole", "TurboJPEG crop", "walk", "first sight", "cut", "floor"])
@pytest.mark.parametrize("draw", [random_resized_crop, mosaic_tile])
def test_decode(benchmark, report, corpus, new_store, tmp_path, draw, way):
    """The floor is TurboJPEG on a file of just the blocks needed."""
    (name, paths), file, rng = corpus, _core.ImageFile(), np.random.default_rng(0)
    new_store()
    work = [(path, draw(*file.fetch(path), rng)) for path in paths]
    for number, (path, area) in enumerate(work):
        file.fetch(path)
        jpeg = file.encoded(area)[0]
        if way == "floor":
            work[number] = tmp_path / f"{number}.jpg", ALL
            work[number][0].write_bytes(jpeg)
        elif way in ("whole", "walk"):
            work[number] = path, ALL if way == "whole" else NOTHING
    if way in ("whole", "TurboJPEG crop", "floor"):
        _core.set_seek_store(None)

    def decode_all():
        for path, area in work:
            file.fetch(path)
            file.decode(1, area)

    def forget():
        new_store()
        for path in paths:
            path.touch()  # or it would still be known to be sound

    benchmark.group = case = f"decode {name}, {draw.__name__.replace('_', ' ')}"
    benchmark.pedantic(decode_all, setup=forget if way in ("walk", "first sight") else None, rounds=5, warmup_rounds=1)
    report(case, way, benchmark.stats["median"] / len(work) * 1e6, "us")
