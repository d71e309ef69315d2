"""Image folders as people really have them: odd names, links, litter, rare formats, damage and huge files."""

import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import noise, run_script, settle, texture
from PIL import Image
from torchvision import datasets

import fastdl
from fastdl import transforms as T
from fastdl.images import stored

pytestmark = pytest.mark.filterwarnings("ignore:.*was left out")


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(texture(24, 16))).save(path, **options)
    return path


def loaded(root, make=fastdl.ImageFolder, **options):
    loader = fastdl.DataLoader(make(root, T.PILToTensor()), **options)
    assert loader.explain().startswith("Native")
    return [images[0].permute(1, 2, 0).numpy() for images, _ in loader], loader


def with_pillow(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(width, height, colour_type, data):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", data[:9]) + chunk(b"IDAT", data[9:]) + chunk(b"IEND", b"")


def test_names_in_any_script(tmp_path):
    root = tmp_path / "mes données"
    names = ["e\u0301té 1.JPG", "猫.png", "кот #1%20.jpeg", "قطة🐈.webp", os.fsdecode(b"latin\xe9.jpg")]
    paths = sorted(str(save(root / "a b" / name)) for name in names)
    assert all(np.array_equal(*pair) for pair in zip(loaded(root)[0], map(with_pillow, paths), strict=True))
    for path in paths[1:]:
        os.truncate(path, 100)
    assert [failure.name for failure in loaded(root, on_error="skip")[1].failures] == paths[1:]


def test_links_are_followed_but_never_in_circles(tmp_path):
    root = tmp_path / "data"
    for name in "data/cat/1.jpg", "data/dog/2.jpg", "elsewhere/3.jpg":
        save(tmp_path / name)
    links = {"cat/self": ".", "cat/up": "..", "cat/top": "../..", "cat/4.jpg": "1.jpg", "bird": "../elsewhere"}
    for name, target in {**links, "knot": "knot", "all": ".", "bird/back": "../data"}.items():
        (root / name).symlink_to(target)
    samples = fastdl.ImageFolder(root).samples
    assert [(os.path.relpath(path, root), target) for path, target in samples] == [
        ("bird/3.jpg", 0),
        ("cat/1.jpg", 1),
        ("cat/4.jpg", 1),
        ("dog/2.jpg", 2),
    ]
    (root / "dog/gone.jpg").symlink_to("nowhere.jpg")
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        loaded(root)


def test_litter_changes_nothing(tmp_path):
    save(tmp_path / "cat/1.jpg")
    clean = fastdl.ImageFolder(tmp_path)
    for name in ".ipynb_checkpoints/1.jpg", "cat/.ipynb_checkpoints/1-checkpoint.jpg", "__MACOSX/cat/1.jpg":
        save(tmp_path / name)
    (tmp_path / "cat/._1.jpg").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    littered = fastdl.ImageFolder(tmp_path)
    assert (littered.classes, littered.samples) == (clean.classes, clean.samples)
    images, loader = loaded(tmp_path, datasets.ImageFolder, on_error="skip")
    assert len(images) == 4 and [os.path.basename(failure.name) for failure in loader.failures] == ["._1.jpg"]


@pytest.mark.filterwarnings("ignore:Palette images")
def test_palettes_and_transparency_load_as_in_torchvision(tmp_path):
    image = Image.fromarray(np.dstack([noise(24, 16), noise(24, 16, 1)[..., 0]]))
    paths = [save(tmp_path / f"a/{mode}.png", image.convert(mode)) for mode in ("1", "L", "LA", "P", "RGBA")]
    paths.append(save(tmp_path / "a/keyed.png", image.convert("RGB"), transparency=(1, 2, 3)))
    paths.append(save(tmp_path / "a/packed.png", image.convert("RGB").quantize(4), bits=2, transparency=0))
    assert all(np.array_equal(*pair) for pair in zip(loaded(tmp_path)[0], map(with_pillow, paths), strict=True))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bit_grey_is_scaled_unless_the_loader_is_torchvisions(tmp_path, name):
    grey = noise(24, 16)[..., 0]
    (tmp_path / "a").mkdir()
    cv2.imwrite(str(path := tmp_path / "a" / name), grey.astype(np.uint16) * 257)
    assert np.array_equal(loaded(tmp_path)[0][0], np.dstack([grey] * 3))
    assert np.array_equal(fastdl.ImageFolder(tmp_path)[0][0], np.dstack([grey] * 3))
    assert np.array_equal(loaded(tmp_path, datasets.ImageFolder)[0][0], with_pillow(path))


def test_small_pngs_skip_pillow_and_equal_it(tmp_path, monkeypatch):
    rng, paths = np.random.default_rng(0), [tmp_path / f"a/{number:02}.png" for number in range(60)]
    (tmp_path / "a").mkdir()
    for number, path in enumerate(paths):
        (width, height), (colour_type, step) = rng.integers(1, 40, 2), [(0, 1), (2, 3), (6, 4)][number % 3]
        rows = rng.integers(0, 4 if number % 2 else 256, (height, 1 + width * step), np.uint8)
        rows[:, 0] = rng.integers(0, 5, height)
        path.write_bytes(png(width, height, colour_type, zlib.compress(rows.tobytes())))
    monkeypatch.setattr(stored, "decode_as_stored", None)
    assert all(np.array_equal(*pair) for pair in zip(loaded(tmp_path)[0], map(with_pillow, paths), strict=True))


def assert_loads_as_in_pillow(root):
    expected, refused = [], []
    for path, _ in fastdl.ImageFolder(root).samples:
        try:
            expected.append(with_pillow(path))
        except Exception:
            refused.append(path)
    images, loader = loaded(root, on_error="skip")
    assert all(np.array_equal(*pair) for pair in zip(images, expected, strict=True))
    assert all(path in failure.error for path, failure in zip(refused, loader.failures, strict=True))
    return len(expected), len(refused)


def test_damaged_pngs_load_as_in_pillow_or_are_refused(tmp_path):
    rng, rows = np.random.default_rng(0), bytes(range(4)) * 40
    (tmp_path / "a").mkdir()
    for number in range(200):
        data = bytearray(png(5, 10 - number % 3, 2, zlib.compress(rows if number % 5 else rows[5:])))
        data[rng.integers(len(data))] ^= number % 2
        (tmp_path / f"a/{number}.png").write_bytes(data[: rng.integers(len(data)) if number % 7 == 0 else None])
    assert min(assert_loads_as_in_pillow(tmp_path)) > 20


@pytest.mark.parametrize("name", ["jpegsuite", "exif"])
def test_conformance_files_in_a_folder(shared, tmp_path, name):
    (tmp_path / name).symlink_to(shared / name)
    assert assert_loads_as_in_pillow(tmp_path)[0] > 5


@pytest.mark.parametrize("progressive", [False, True])
def test_a_missing_end_marker_is_harmless_and_a_cut_follows_on_error(tmp_path, progressive):
    data = save(tmp_path / "a/1.jpg", Image.fromarray(noise(64, 64)), progressive=progressive).read_bytes()
    (tmp_path / "a/2.jpg").write_bytes(data[:-2])
    (tmp_path / "a/3.jpg").write_bytes(data[:-500])
    settle()
    images, loader = loaded(tmp_path, on_error="skip")
    assert len(images) == 2 and np.array_equal(*images)
    assert [failure.name for failure in loader.failures] == [str(tmp_path / "a/3.jpg")]
    with pytest.raises(fastdl.BadFileError, match=r"3\.jpg"):
        loaded(tmp_path)


def test_files_past_a_limit_are_refused_under_a_memory_cap(tmp_path):
    save(tmp_path / "a/good.jpg")
    Image.new("RGB", (16, 16)).save(buffer := io.BytesIO(), "JPEG", progressive=True)
    jpeg = buffer.getvalue()
    size_at = jpeg.index(b"\xff\xc2") + 5
    files = {
        "pixels.jpg": jpeg[:size_at] + struct.pack(">HH", 30000, 30000) + jpeg[size_at + 4 :],
        "pixels.png": png(30000, 30000, 2, zlib.compress(bytes(1000))),
        "scans.jpg": jpeg[:-2] + jpeg[jpeg.rindex(b"\xff\xda") : -2] * 500 + jpeg[-2:],
        "size.jpg": jpeg,
    }
    for name, data in files.items():
        (tmp_path / "a" / name).write_bytes(data)
    os.truncate(tmp_path / "a/size.jpg", 2 << 30)
    os.mkfifo(tmp_path / "a/pipe.jpg")
    (tmp_path / "large.jpg").write_bytes(jpeg[:size_at] + struct.pack(">HH", 9400, 9400) + jpeg[size_at + 4 :])
    (tmp_path / "large.png").write_bytes(png(9400, 9400, 2, zlib.compress(bytes(1000))))
    source = """
        import resource, sys
        from PIL import Image
        import fastdl
        from fastdl import transforms as T

        dataset = fastdl.ImageFolder(sys.argv[1], T.ToTensor())
        dataset[0]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20),) * 2)
        for Image.MAX_IMAGE_PIXELS in Image.MAX_IMAGE_PIXELS, None:
            loader = fastdl.DataLoader(dataset, num_workers=0, on_error="skip")
            assert len(list(loader)) == 1
            print(*(failure.error for failure in loader.failures), sep="\\n")
        dataset.transform = T.CenterCrop(8)
        for name in "large.jpg", "large.png":  # within the limits, but not within the cap
            dataset.samples = [(f"{sys.argv[1]}/{name}", 0)]
            try:
                list(fastdl.DataLoader(dataset, num_workers=0, on_error="skip"))
            except MemoryError as error:
                print(error)
    """
    result = run_script(tmp_path, source, tmp_path)
    assert result.returncode == 0, result.stderr
    causes = ["regular file", "limit of", "limit of", "limit of 500 JPEG scans", "limit of 1024 MiB"] * 2
    causes += ["large.jpg", "large.png"]
    assert all(cause in line for cause, line in zip(causes, result.stdout.splitlines(), strict=True)), result.stdout
