"""Data for tests, and comparisons of batches."""

import subprocess
import sys
import textwrap
import time

import cv2
import numpy as np
import torch
from PIL import Image

STILL = dict(hsv_h=0, hsv_s=0, hsv_v=0, translate=0, scale=0, fliplr=0, mosaic=0)
WILD = dict(degrees=25, shear=6, perspective=5e-4, mixup=0.5, flipud=0.5, mosaic=0.7)


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def texture(width, height, seed=0, grain=6):
    """Smooth enough to compress, and busy enough to show a shift of a fraction of a pixel."""
    return cv2.resize(noise(width // grain + 2, height // grain + 2, seed), (width, height))


def write_pair(root, name, pixels, text, **options):
    image, label = root / "images" / name, (root / "labels" / name).with_suffix(".txt")
    for path in image, label:
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(image, **options)
    if text is not None:
        label.write_bytes(text.encode() if isinstance(text, str) else text)
    return image, label


def write_pairs(root, sizes, grain=6):
    """Image i has boxes of class i."""
    for i, (width, height) in enumerate(sizes):
        rng = np.random.default_rng(i)
        extent = rng.uniform(0.1, 0.6, (1 + i % 4, 2))
        rows = np.hstack([rng.uniform(extent / 2, 1 - extent / 2), extent])
        text = "".join(f"{i} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for x, y, w, h in rows)
        write_pair(root, f"{i:03}.jpg", texture(width, height, i, grain), text, quality=92, subsampling=i % 3)
    settle()
    return root / "images"


def settle():
    """Files written within the last clock tick are not cached."""
    time.sleep(0.03)


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(np.asarray(a).astype(int) - np.asarray(b))


def same_batches(ours, theirs):
    return len(ours) == len(theirs) and all(
        torch.equal(a[0], b[0]) and torch.equal(a[1], b[1]) and a[2:] == b[2:]
        for a, b in zip(ours, theirs, strict=True)
    )


def run_script(folder, source, *arguments, launcher=()):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, *launcher, script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180)
