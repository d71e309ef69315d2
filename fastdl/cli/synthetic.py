"""Generates a labelled detection data set whose JPEGs cost about as much to decode as photographs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from fastdl._machine import usable_cores

CLASSES = ("rectangle", "ellipse", "triangle")
COCO_SIZES = ((640, 480), (640, 427), (640, 480), (480, 640), (640, 426), (500, 375), (427, 640), (640, 360))


def write_dataset(
    root: Path, count: int, sizes: Sequence[tuple[int, int]] = COCO_SIZES, *, camera: bool = False
) -> Path:
    """Returns the folder of images. `camera` gives 4:2:0 files as phones write them, instead of COCO's 4:4:4."""
    images, labels = root / "images" / "train", root / "labels" / "train"
    images.mkdir(parents=True)
    labels.mkdir(parents=True)

    def write(number: int) -> None:
        picture, rows = _scene(np.random.default_rng(number), *sizes[number % len(sizes)])
        picture.save(images / f"{number:06}.jpg", quality=90 if camera else 95, subsampling=2 if camera else 0)
        (labels / f"{number:06}.txt").write_text("".join(rows))

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(write, range(count)))
    return images


def _noise(rng: np.random.Generator, width: int, height: int, grain: int, amplitude: int) -> Image.Image:
    levels = rng.integers(128 - amplitude, 128 + amplitude, (height // grain + 2, width // grain + 2, 3), np.uint8)
    return Image.fromarray(levels).resize((width, height), Image.Resampling.BILINEAR)


def _scene(rng: np.random.Generator, width: int, height: int) -> tuple[Image.Image, list[str]]:
    picture = _noise(rng, width, height, width // 4, 70)
    pen = ImageDraw.Draw(picture)
    rows = []
    for _ in range(rng.integers(2, 12)):
        kind = int(rng.integers(len(CLASSES)))
        size = rng.uniform(0.06, 0.3, 2)
        centre = rng.uniform(size / 2, 1 - size / 2)
        x0, y0, x1, y1 = (
            np.concatenate([centre - size / 2, centre + size / 2]) * (width, height, width, height)
        ).tolist()
        colour = tuple(rng.integers(0, 256, 3).tolist())
        if CLASSES[kind] == "triangle":
            pen.polygon([(x0, y1), (x1, y1), ((x0 + x1) / 2, y0)], colour)
        else:
            getattr(pen, CLASSES[kind])((x0, y0, x1, y1), colour)
        rows.append("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(kind, *centre, *size))
    return ImageChops.add(picture, _noise(rng, width, height, 2, 14), offset=-128), rows
