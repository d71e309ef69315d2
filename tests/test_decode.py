"""Files to pixels: formats, regions, orientations, reduced scales and damage."""

import contextlib
import io
import os

import cv2
import numpy as np
import pytest
import reference
from helpers import difference, settle, texture
from PIL import Image, ImageOps

from fastdl import BadFileError, _core
from fastdl.images.matrices import translation
from fastdl.images.plan import Plan, add_source, add_view, lay_tile, resize
from fastdl.images.render import render_array
from fastdl.images.sources import upright_sizes


def size_of(path):
    sizes, causes = upright_sizes([str(path)])
    if causes:
        raise BadFileError(None, causes[0], str(path))
    return sizes[0].tolist()


def decode(path, box=None, size=None, reduction=1, resized=None):
    """`box` is (x, y, width, height), in the image at `resized` if that is given."""
    plan = Plan.blank(1, sources=1, stages=2, tiles=2)
    image = add_source(plan, 0, 0, *(size or size_of(path)), reduction)
    image = resize(plan, 0, image, *resized, _core.AREA) if resized else image
    x, y, width, height = box or (0, 0, image.width, image.height)
    add_view(plan, 0, width, height, translation(float(x), float(y)), _core.BILINEAR, 0)
    lay_tile(plan, 0, image, 0, 0, image.width, image.height)
    return render_array(plan, [str(path)])


def with_pillow(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def save(path, pixels, orientation=1, mode="RGB", **options):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(pixels).convert(mode).save(path, **options, **({"exif": exif} if orientation > 1 else {}))
    settle()
    return path


def jpeg_bytes(**options):
    Image.fromarray(texture(96, 200)).save(buffer := io.BytesIO(), "JPEG", **options)
    return buffer.getvalue()


def assert_regions_match(path, whole, rng, count, **options):
    for _ in range(count):
        (x0, x1), (y0, y1) = (np.sort(rng.integers(0, side, 2)).tolist() for side in whole.shape[1::-1])
        region = decode(path, (x0, y0, x1 - x0 + 1, y1 - y0 + 1), **options)
        assert np.array_equal(region, whole[y0 : y1 + 1, x0 : x1 + 1]), (path, x0, y0, x1, y1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "options",
    [dict(subsampling=0), dict(subsampling=1), dict(subsampling=2), dict(progressive=True), dict(mode="L")],
    ids=str,
)
def test_any_region_equals_that_part_of_pillows_decode(tmp_path, orientation, options):
    path = save(tmp_path / "a.jpg", texture(141, 99, grain=2), orientation, **options)
    assert np.array_equal(decode(path), with_pillow(path))
    assert_regions_match(path, with_pillow(path), np.random.default_rng(orientation), 40)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_a_reduced_decode_is_in_the_right_place_whatever_the_region(tmp_path, orientation, reduction):
    width, height = 130 * reduction + 1, 90 * reduction + 1
    path = save(tmp_path / "a.jpg", texture(width, height, grain=12 * reduction), orientation, quality=95)
    size = (45, 65) if orientation > 4 else (65, 45)
    whole = decode(path, reduction=reduction, resized=size)
    assert difference(whole, cv2.resize(with_pillow(path), size, interpolation=cv2.INTER_AREA)).mean() < 0.8
    assert_regions_match(path, whole, np.random.default_rng(0), 15, reduction=reduction, resized=size)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("JPEG", "CMYK"),
        ("PNG", "RGB"),
        ("PNG", "RGBA"),
        ("PNG", "P"),
        ("PNG", "LA"),
        ("PNG", "1"),
        ("WEBP", "RGB"),
        ("BMP", "RGB"),
        ("TIFF", "RGB"),
        ("TIFF", "L"),
    ],
)
def test_formats_load_by_content(tmp_path, kind, mode):
    path = save(tmp_path / "wrong.jpg", texture(53, 31), mode=mode, format=kind)
    assert difference(decode(path), reference.read(path)).max() <= (2 if mode == "CMYK" else 0)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_other_formats_are_turned_upright(tmp_path, kind, orientation):
    pixels = texture(53, 31)
    path = save(tmp_path / "a", pixels, orientation, format=kind, lossless=True)
    expected = {3: pixels[::-1, ::-1], 5: pixels.transpose(1, 0, 2), 6: np.rot90(pixels, -1)}[orientation]
    assert np.array_equal(decode(path), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bit_samples_are_scaled_not_clipped(tmp_path, suffix, channels):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), texture(40, 30)[..., :channels].astype(np.uint16) * 257)
    assert difference(decode(path), reference.read(path)).max() <= 1


def test_photographs_in_every_orientation(shared):
    for path in sorted((shared / "exif").glob("*.jpg")):
        assert np.array_equal(decode(path), reference.read(path)), path


def test_conformance_files_decode_as_in_pillow_or_are_refused(shared):
    decoded = 0
    for path in sorted((shared / "jpegsuite").rglob("*.jpg")):
        try:
            expected = with_pillow(path)
        except (OSError, SyntaxError, ValueError):
            with pytest.raises(BadFileError):
                decode(path)
            continue
        assert np.array_equal(decode(path), expected), path
        assert_regions_match(path, expected, np.random.default_rng(0), 8)
        decoded += 1
    assert decoded > 50


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.98])
def test_a_truncated_file_is_bad_even_for_a_region_above_the_cut(tmp_path, progressive, share):
    data = jpeg_bytes(progressive=progressive)
    (path := tmp_path / "cut.jpg").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(BadFileError):
        size_of(path)
    with pytest.raises(BadFileError, match=r"cut\.jpg"):
        decode(path, (0, 0, 8, 8), size=(96, 200))


def test_a_hole_below_the_region_is_found(tmp_path):
    data = jpeg_bytes()
    (path := tmp_path / "hole.jpg").write_bytes(data[:-900] + data[-2:])
    settle()
    for _ in range(2):
        with pytest.raises(BadFileError, match=r"hole\.jpg"):
            decode(path, (0, 0, 8, 8))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "blemish",
    [lambda d: d[:-2], lambda d: d + b"trailer" * 50, lambda d: d[:-2] + b"\0" * 20 + d[-2:]],
    ids=["no end marker", "trailer", "padding"],
)
def test_harmless_blemishes_change_nothing_and_are_not_repaired(tmp_path, blemish, progressive):
    data = jpeg_bytes(progressive=progressive)
    (path := tmp_path / "a.jpg").write_bytes(blemish(data))
    assert np.array_equal(decode(path), with_pillow(io.BytesIO(data)))
    assert path.read_bytes() == blemish(data)


@pytest.mark.parametrize(
    "blemish",
    [
        lambda d: d[:20] + b"ab" + d[20:],
        lambda d: d[:11] + b"\2" + d[12:],
        lambda d: d.replace(b"\0\x3f\0", b"\0\0\0", 1),
    ],
    ids=["stray bytes", "version", "scan parameters"],
)
def test_a_blemish_in_the_header_hides_no_damage(tmp_path, blemish):
    data = blemish(jpeg_bytes())
    (path := tmp_path / "a.jpg").write_bytes(data)
    assert np.array_equal(decode(path), with_pillow(path))
    path.write_bytes(data[: len(data) // 2] + data[-2:])
    with pytest.raises(BadFileError, match="cut short"):
        decode(path)


def test_a_repeated_block_is_damage_but_long_padding_is_not(tmp_path):
    data = jpeg_bytes()
    (path := tmp_path / "a.jpg").write_bytes(data[:-2] + bytes(5000) + data[-2:])
    assert np.array_equal(decode(path), with_pillow(io.BytesIO(data)))
    path.write_bytes(data[:3000] + data[2000:])
    with pytest.raises(BadFileError, match="damaged"):
        decode(path)


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGB")])
def test_xmp_turns_nothing(tmp_path, kind, mode):
    path = save(tmp_path / "a", texture(53, 31), mode=mode, format=kind, xmp=b'<x tiff:Orientation="6"/>')
    assert decode(path).shape == reference.read(path).shape == (31, 53, 3)


def test_mutated_files_decode_or_raise(tmp_path):
    rng, outcomes = np.random.default_rng(0), 0
    exif = Image.Exif()
    exif[0x112] = 6
    seeds = [jpeg_bytes(exif=exif), jpeg_bytes(progressive=True), jpeg_bytes(restart_marker_rows=1, subsampling=0)]
    for number in range(900):
        data = np.frombuffer(seeds[number % 3], np.uint8).copy()
        data[rng.integers(0, 700 if number % 2 else len(data), 3)] = rng.choice([0, 1, 255, rng.integers(256)], 3)
        (path := tmp_path / "a.jpg").write_bytes(data.tobytes())
        with contextlib.suppress(BadFileError):
            if np.prod(size := size_of(path)) < 1e6:
                assert decode(path).shape[1::-1] == tuple(size)
                outcomes += 1
    assert 50 < outcomes < 850


def test_a_huge_declared_size_is_refused_from_the_header(tmp_path):
    data = bytearray(jpeg_bytes())
    frame = data.index(b"\xff\xc0")
    data[frame + 5 : frame + 9] = b"\xfd\xe8\xfd\xe8"
    (path := tmp_path / "a.jpg").write_bytes(data)
    with pytest.raises(BadFileError, match="limit"):
        size_of(path)


def test_a_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(path := tmp_path / "a.jpg")
    with pytest.raises(BadFileError, match="regular file"):
        size_of(path)
