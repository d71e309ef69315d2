"""The seek index changes neither pixels nor verdicts, and is used where it pays."""

import contextlib
import io
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import noise, same_batches, settle, texture, write_pairs
from jpegs import SAMPLINGS, TRAILER, encode, picture, segment, with_factors
from PIL import Image, ImageOps

from fastdl import DataLoader, _core
from fastdl.detection import LoadImagesAndLabels
from fastdl.images import stores, turbojpeg

ALL = (0, 0, 1 << 16, 1 << 16)
CORNER = (0, 0, 8, 8)
FILE = _core.ImageFile()
current = SimpleNamespace(store=None)


def use_store(path, capacity=1 << 30):
    current.store = _core.Store(path, capacity, None)
    _core.set_seek_store(current.store)


@contextlib.contextmanager
def no_store():
    _core.set_seek_store(None)
    yield
    _core.set_seek_store(current.store)


@pytest.fixture(autouse=True)
def private_store(tmp_path):
    turbojpeg.bind()
    use_store(tmp_path / "store")
    yield
    stores._seek_settings = None  # the next rendering binds the usual store again


@pytest.fixture
def write(tmp_path):
    def write(data, name="a.jpg"):
        (path := tmp_path / name).unlink(missing_ok=True)
        path.write_bytes(data + TRAILER)
        return path

    return write


class Counts:
    """Indices built, and cuts made, since its creation."""

    def __init__(self):
        self.start = _core.seek_counts()

    def __call__(self):
        built, self.cuts = np.subtract(_core.seek_counts(), self.start).tolist()
        return built, self.cuts


def decode(path, area=ALL, reduction=1):
    FILE.fetch(path)
    FILE.decode(reduction, area)
    return FILE.pixels()[..., :3]


def outcome(path, area):
    try:
        return decode(path, area).tobytes()
    except (RuntimeError, ValueError):
        return "bad"


def with_pillow(file):
    with Image.open(file) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def random_span(side, rng):
    """Often on or beside the edge of the image or of a block, and often narrow."""
    near = [0, 1, side - 2, side - 1, *(rng.integers(side) // 8 * 8 + np.arange(-1, 2)), *rng.integers(side, size=4)]
    first, last = sorted(np.clip(rng.choice(near, 2), 0, side - 1).tolist())
    return first, last + 1


def assert_regions_match(path, rng, count, reductions=(1, 2, 4, 8)):
    for reduction in reductions:
        with no_store():
            whole = decode(path, ALL, reduction)
        assert np.array_equal(decode(path, ALL, reduction), whole)
        for _ in range(count):
            (x0, x1), (y0, y1) = random_span(whole.shape[1], rng), random_span(whole.shape[0], rng)
            region = decode(path, (x0, y0, x1, y1), reduction)
            assert np.array_equal(region, whole[y0:y1, x0:x1]), (path, reduction, x0, y0, x1, y1)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("restart", [0, 1, 5, 33])
def test_any_region_equals_that_part_of_the_whole(write, sampling, optimise, restart):
    rng = np.random.default_rng([SAMPLINGS.index(sampling), optimise, restart])
    sizes = [(2, 1), (3, 37), (17, 16), (64, 32), (33, 3), (401, 70), *rng.integers(4, 200, (2, 2)).tolist()]
    for size, orientation in zip(sizes, rng.permutation(8).tolist(), strict=True):
        quality, counts = int(rng.choice([5, 50, 90, 100])), Counts()
        path = write(encode(picture(*size, rng), sampling, quality, optimise, restart, orientation + 1))
        assert np.array_equal(decode(path), with_pillow(path))
        assert_regions_match(path, rng, 12)
        assert counts()[0] == 1
        assert counts.cuts > 0


@pytest.mark.parametrize(("sampling", "luma", "chroma"), [("grey", 0x22, 0), ("411", 0x21, 0x21), ("411", 0x12, 0x12)])
def test_unusual_sampling_factors(write, sampling, luma, chroma):
    # Equal tables for all components, and no DC that drifts, let the blocks be dealt out afresh.
    rng, counts = np.random.default_rng(0), Counts()
    data = bytearray(encode(noise(192, 96) // 4 + 96, "grey", 75))
    if sampling != "grey":
        frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
        data[scan : scan + 10] = segment(0xDA, b"\3\1\0\2\0\3\0\0\x3f\0")
        data[frame : frame + 13] = segment(0xC0, b"\x08\0\x60\0\x40\3\1\0\0\2\0\0\3\0\0")
    path = write(with_factors(data, luma, chroma))
    assert np.array_equal(decode(path), with_pillow(path))
    assert_regions_match(path, rng, 30)
    assert counts()[0] == 1


@pytest.mark.parametrize("factors", [(0x22, 0x12), (0x22, 0x21)])
def test_ffmpegs_spellings_of_half_sampling(write, factors):
    data = bytearray(encode(noise(256, 96) // 4 + 96, "grey", 75))
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[scan : scan + 10] = segment(0xDA, b"\3\1\0\2\0\3\0\0\x3f\0")
    data[frame : frame + 13] = segment(0xC0, b"\x08\0\x60\0\x80\3\1\0\0\2\0\0\3\0\0")
    path, counts = write(with_factors(data, *factors)), Counts()
    assert np.array_equal(decode(path), with_pillow(path))
    assert_regions_match(path, np.random.default_rng(0), 30)
    assert counts()[0] == 1


@pytest.mark.parametrize("step", [3, 40, 255])
def test_values_that_overflow(write, step):
    data = bytearray(encode(noise(100, 60), "444", 100))
    table = data.index(b"\xff\xdb") + 5
    data[table : table + 64] = [step] * 64
    counts = Counts()
    assert_regions_match(write(data), np.random.default_rng(0), 10)
    decode(write(data), (0, 0, 60, 60))
    counts()
    assert counts.cuts > 0


def test_sixteen_bit_quantization_tables(write):
    Image.fromarray(texture(90, 70)).save(buffer := io.BytesIO(), "JPEG", qtables=[[8, 9, 300, *range(10, 71)]])
    assert b"\xff\xdb\0\x83" in buffer.getvalue()
    assert_regions_match(write(buffer.getvalue()), np.random.default_rng(0), 5)


def test_a_dc_table_gets_the_categories_that_a_cut_needs(write):
    ramp = np.repeat(np.linspace(0, 255, 2048).astype(np.uint8)[None, :, None], 8, 0)
    path, counts = write(encode(ramp, "grey", 100, optimise=True)), Counts()
    for x in range(0, 2048, 31):
        assert np.array_equal(decode(path, (x, 0, x + 2, 8)), with_pillow(path)[:, x : x + 2])
    assert counts() == (1, 67)


def test_rgb_files_keep_their_colour_space(write):
    Image.fromarray(texture(90, 70)).save(buffer := io.BytesIO(), "JPEG", keep_rgb=True)
    path, counts = write(buffer.getvalue()), Counts()
    assert np.array_equal(decode(path, (20, 30, 50, 60)), with_pillow(path)[30:60, 20:50])
    assert counts() == (1, 1)


def test_shared_files(shared, write):
    rng, counts, paths = np.random.default_rng(0), Counts(), sorted(shared.rglob("*.jpg"))
    for number, path in enumerate(paths):
        path = path if path.stat().st_size > 2 * len(TRAILER) else write(path.read_bytes())
        if outcome(path, ALL) != "bad":
            assert_regions_match(path, rng, 2, (1, 2 << number % 3))
    assert counts()[0] > len(paths) // 2


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_cut_is_a_small_jpeg_that_another_decoder_reads(write, sampling, orientation):
    data = encode(texture(400, 400), sampling, optimise=True, restart=9, orientation=orientation)
    FILE.fetch(write(data))
    jpeg, (left, top, right, bottom), (x0, y0, x1, y1) = FILE.encoded((150, 130, 230, 200))
    assert (x0, y0, x1, y1) == ((150, 130, 230, 200) if orientation == 1 else (130, 170, 200, 250))
    assert len(jpeg) < len(data) / 8
    part, stored = with_pillow(io.BytesIO(jpeg)), np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    assert part.shape[:2] == (bottom - top, right - left)
    assert np.array_equal(part[y0 - top : y1 - top, x0 - left : x1 - left], stored[y0:y1, x0:x1])


def test_without_an_index_the_whole_file_is_the_encoded_area(tmp_path):
    Image.fromarray(noise(200, 100)).save(path := tmp_path / "a.jpg", progressive=True)
    FILE.fetch(path)
    assert FILE.encoded(CORNER) == (path.read_bytes(), (0, 0, 200, 100), CORNER)


def test_tiny_files_get_no_index(tmp_path):
    counts = Counts()
    (tiny := tmp_path / "tiny.jpg").write_bytes(encode(texture(32, 32), "420", 75))
    decode(tiny, CORNER)
    assert counts() == (0, 0)


def test_no_cut_is_made_of_nearly_all_of_an_image(write):
    path, counts = write(encode(noise(200, 200))), Counts()
    decode(path, (5, 5, 195, 195))
    assert counts() == (0, 0)
    decode(path, CORNER)
    decode(path, ALL)
    assert counts() == (1, 1)


def test_a_pipeline_gives_the_same_batches_with_the_index_off_empty_and_full(tmp_path, monkeypatch):
    images = write_pairs(tmp_path, [(320, 240), (200, 300), (256, 256)] * 2, grain=2)
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "cache"))
    runs, built = [], []
    for setting in "011":
        monkeypatch.setenv("FASTDL_SEEK_INDEX", setting)
        torch.manual_seed(0)
        dataset, counts = LoadImagesAndLabels(images, 320, augment=True), Counts()
        runs.append(list(DataLoader(dataset, 3, num_workers=0, collate_fn=dataset.collate_fn)))
        built.append((counts()[0] > 0, counts()[1] > 0))
    assert built == [(False, False), (True, True), (False, True)]
    assert same_batches(runs[0], runs[1])
    assert same_batches(runs[0], runs[2])


def test_an_index_serves_copies_and_later_runs(tmp_path, write):
    decode(path := write(encode(noise(200, 200))), CORNER)
    use_store(tmp_path / "store")
    counts = Counts()
    assert np.array_equal(
        decode(shutil.copy(path, tmp_path / "b.jpg"), (90, 90, 99, 99)), with_pillow(path)[90:99, 90:99]
    )
    assert counts() == (0, 1)


def test_a_replaced_file_of_the_same_size_and_time_gets_its_own_index(write):
    first, second = (encode(texture(200, 200, seed)) for seed in range(2))
    size = max(len(first), len(second))
    path = write(first.ljust(size, b"\0"))
    before = path.stat()
    decode(path, CORNER)
    write(second.ljust(size, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(decode(path, (100, 100, 150, 150)), with_pillow(path)[100:150, 100:150])


def test_a_damaged_store_costs_only_a_walk(tmp_path, write):
    path, rng = write(encode(noise(200, 200))), np.random.default_rng(0)
    decode(path, CORNER)
    sound, counts = np.fromfile(tmp_path / "store", np.uint8), Counts()
    for number, place in enumerate(rng.choice(np.flatnonzero(sound), 40)):
        damaged = sound.copy()
        damaged[place] ^= 1 << number % 8
        damaged.tofile(tmp_path / f"store{number}")
        use_store(tmp_path / f"store{number}")
        assert np.array_equal(decode(path, (50, 20, 150, 190)), with_pillow(path)[20:190, 50:150])
    assert counts()[0] > 30


def test_a_full_store_costs_no_walk(tmp_path, write):
    use_store(tmp_path / "full", 100)
    path, counts = write(encode(noise(200, 200))), Counts()
    assert np.array_equal(decode(path, CORNER), with_pillow(path)[:8, :8])
    assert counts() == (0, 0)


def without(data, marker):
    while (at := data.find(bytes([0xFF, marker]), 0, data.index(b"\xff\xda"))) >= 0:
        data = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4], "big") :]
    return data


@pytest.mark.parametrize(
    ("change", "bad"),
    [
        pytest.param(lambda d: d[:-900] + d[-2:], True, id="hole"),
        pytest.param(lambda d: d[:3000] + d[2000:], True, id="repeat"),
        pytest.param(lambda d: d.replace(b"\xff\xd3", b"\xff\xd4"), True, id="restart out of order"),
        pytest.param(lambda d: d.replace(b"\xff\xd3", b""), True, id="restart missing"),
        pytest.param(lambda d: without(d, 0xDB), True, id="no quantization table"),
        pytest.param(lambda d: d[:2] + segment(0xF0, b"") + d[2:], True, id="unknown marker"),
        pytest.param(lambda d: without(d, 0xC4), False, id="implied Huffman tables"),
        pytest.param(lambda d: d.replace(b"\xff\xd3", b"\xff\xff\xd3"), False, id="fill byte"),
        pytest.param(lambda d: d[:-2] + bytes(4) + d[-2:], False, id="spare bytes"),
        pytest.param(lambda d: d[:-2] + bytes(400) + d[-2:], False, id="padding"),
        pytest.param(lambda d: d[:2] + segment(0xE2, b"ICC_PROFILE\0\7\1ab") + d[2:], False, id="bogus profile"),
    ],
)
def test_an_odd_file_has_one_outcome(write, change, bad):
    data = encode(texture(120, 200), restart=50)
    expected = with_pillow(io.BytesIO(data))
    decode(write(encode(texture(120, 200), optimise=True), "other.jpg"))  # its tables must not be lent
    path = write(change(data))
    settle()
    for chosen in current.store, None:
        _core.set_seek_store(chosen)
        for x0, y0, x1, y1 in CORNER, (0, 0, 0, 0), (60, 150, 120, 200), ALL:
            assert outcome(path, (x0, y0, x1, y1)) == ("bad" if bad else expected[y0:y1, x0:x1].tobytes())


def test_a_mutated_file_has_one_outcome(write):
    rng, counts = np.random.default_rng(0), Counts()
    seeds = [encode(picture(90, 50, rng), s, 80, optimise=i > 2, restart=i % 2 * 4) for i, s in enumerate(SAMPLINGS)]
    for number in range(1500):
        data = np.frombuffer(seeds[number % 6], np.uint8).copy()
        data[rng.integers(0, 400 if number % 5 == 0 else len(data))] ^= 1 << rng.integers(8)
        path, (x0, x1), (y0, y1) = write(data.tobytes()), random_span(90, rng), random_span(50, rng)
        found = outcome(path, (x0, y0, x1, y1))
        with no_store():
            assert found == outcome(path, (x0, y0, x1, y1)), number
    assert 200 < counts()[0] < 1300
