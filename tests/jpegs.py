"""JPEG files in every form that the seek index serves. Run as a script, it writes seeds for the fuzzer."""

import io
import itertools
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

SAMPLINGS = ["444", "422", "420", "440", "411", "grey"]
# Small files get no index. This follows the end marker, so that images of any size do.
TRAILER = bytes(2048)


def picture(width, height, rng):
    """Patches of flat colour, gradients and noise, so that blocks range from empty to full."""
    smooth = cv2.resize(rng.integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8), (width, height))
    kinds = cv2.resize(rng.integers(0, 6, (4, 4), np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    noise = rng.integers(0, 256, smooth.shape, np.uint8)
    return np.choose(kinds[..., None], [smooth, smooth, noise, noise // 16 + smooth // 2, np.uint8(0), np.uint8(255)])


def encode(pixels, sampling="444", quality=90, optimise=False, restart=0, orientation=1):
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimise)]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, restart]
    if sampling != "grey":
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    data = cv2.imencode(".jpg", pixels[..., 0] if sampling == "grey" else pixels, options)[1].tobytes()
    exif = Image.Exif()
    exif[0x112] = orientation
    return data[:2] + segment(0xE1, exif.tobytes()) + data[2:]


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2, "big") + body


def with_factors(data, luma, chroma):
    """Another shape of MCU over the same blocks, which scrambles the picture. No encoder at hand writes these."""
    data = bytearray(data)
    frame = data.index(b"\xff\xc0")
    data[frame + 11 : frame + 10 + 3 * data[frame + 9] : 3] = [luma, chroma, chroma][: data[frame + 9]]
    return bytes(data)


def write_seeds(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number, (sampling, optimise, restart) in enumerate(itertools.product(SAMPLINGS, [False, True], [0, 1, 7])):
        pixels = picture(int(rng.integers(1, 200)), int(rng.integers(1, 60)), rng)
        data = encode(pixels, sampling, int(rng.choice([20, 80, 100])), optimise, restart, number % 8 + 1)
        (folder / f"{number}.jpg").write_bytes(data)
    for number, options in enumerate([dict(progressive=True), dict(keep_rgb=True), dict(icc_profile=bytes(40))]):
        Image.fromarray(picture(70, 40, rng)).save(buffer := io.BytesIO(), "JPEG", **options)
        (folder / f"pillow{number}.jpg").write_bytes(buffer.getvalue())


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
