"""Decoded-image caches, images shared within a batch, and the cache folder."""

import gc
import os
import pickle

import numpy as np
import pytest
import torch
from helpers import STILL, WILD, run_script, same_batches, settle, texture, write_pair, write_pairs
from PIL import Image

import fastdl
from fastdl import _cache_space, _core
from fastdl import transforms as T
from fastdl._cache import CacheEntry
from fastdl._machine import memory_bytes
from fastdl.detection import LoadImagesAndLabels, create_dataloader
from fastdl.images.plan import Plan
from fastdl.images.render import Rendering, render_array
from fastdl.reid import build_reid_test_loader


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Sources that are enlarged, kept, shrunk and decoded at reduced scale; turned, grey and PNG."""
    root = tmp_path_factory.mktemp("mixed")
    write_pairs(root, [(40, 30), (64, 48), (50, 64), (150, 99), (301, 413), (700, 530), (64, 64), (33, 90)])
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[274] = orientation
        pixels = texture(61 + 75 * orientation, 307, orientation)
        write_pair(root, f"turned{orientation}.jpg", pixels, "0 .5 .5 .4 .4", exif=exif)
    write_pair(root, "grey.jpg", texture(90, 70)[..., 0], "0 .5 .5 .4 .4")
    write_pair(root, "plain.png", texture(290, 270), "0 .5 .5 .4 .4")
    settle()
    return root / "images"


def detection(path, cache, **options):
    options = {"augment": True, "hyp": WILD, **options}
    return create_dataloader(path, 64, 6, 32, cache=cache, shuffle=True, seed=3, **options)[0]


def classification(path, cache):
    steps = T.Compose([T.RandomApply([T.Resize(20)]), T.RandomResizedCrop(24, (0.3, 1)), T.ToTensor()])
    dataset = fastdl.ImageFolder(path.parent, steps, allow_empty=True, cache=cache)
    return fastdl.DataLoader(dataset, 5, shuffle=True, seed=3)


def reidentification(path, cache):
    items = [(file, number % 4, 0) for number, file in enumerate(sorted(path.iterdir()))]
    pairs = lambda batch: (torch.stack([item["images"] for item in batch]), torch.zeros(1))  # noqa: E731
    return build_reid_test_loader(items, 5, 1, cache=cache, size_test=(32, 16), collate_fn=pairs)[0]


PIPELINES = {
    "re-ID": reidentification,
    "mosaic": detection,
    "batch partners": lambda path, cache: detection(path, cache, mosaic_partners="batch"),
    "rect": lambda path, cache: detection(path, cache, augment=False, rect=True, pad=0.5),
    "folder": classification,
}


def epochs(loader, count=3):
    return [batch for _ in range(count) for batch in loader]


@pytest.mark.parametrize("place", ["ram", "disk"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_batches_are_the_same_with_no_cache_or_an_empty_partial_or_full_one(mixed, pipeline, place):
    make = PIPELINES[pipeline]
    expected = epochs(make(mixed, None))
    partial = make(mixed, fastdl.ImageCache(place, budget="170kB"))
    assert same_batches(epochs(partial), expected)
    assert 80_000 < partial.dataset.cache.nbytes <= 170_000
    whole = make(mixed, place)
    assert same_batches(epochs(whole), expected)
    assert whole.dataset.cache.nbytes > 170_000
    assert same_batches(epochs(make(mixed, place)), expected)


def test_a_full_cache_decodes_nothing_and_reports_its_size(mixed, monkeypatch):
    loader = detection(mixed, True, workers=0)
    epochs(loader, 1)
    size = loader.dataset.cache.nbytes
    monkeypatch.setattr("fastdl.images.render.decode_upright", None.__eq__)
    assert len(epochs(loader)) == 9 and loader.dataset.cache.nbytes == size
    assert f"holding {size / 1000:.1f} KB" in repr(loader.dataset.cache)
    assert repr(loader.dataset.cache) in loader.explain()


def test_yolo_images_are_kept_at_img_size(tmp_path):
    dataset = LoadImagesAndLabels(write_pairs(tmp_path, [(900, 900)] * 3), 128, cache_images=True)
    plain = LoadImagesAndLabels(tmp_path / "images", 128)
    for _ in range(2):
        assert all(np.array_equal(dataset.load_image(i)[0], plain.load_image(i)[0]) for i in range(3))
    assert 3 * 128 * 128 * 4 < dataset.cache.nbytes < 3 * 128 * 128 * 4 + 70_000
    dataset.img_size = plain.img_size = 96
    assert torch.equal(dataset[0][0], plain[0][0])


@pytest.mark.parametrize("place", ["ram", "disk"])
def test_a_replaced_or_removed_file_is_noticed(tmp_path, place):
    path, _ = write_pair(tmp_path, "a.bmp", texture(40, 40, 1), None)
    dataset = fastdl.ImageFolder(tmp_path, T.PILToTensor(), allow_empty=True, cache=place)
    for seed in 1, 2:
        before = path.stat()
        Image.fromarray(texture(40, 40, seed)).save(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        settle()
        assert np.array_equal(dataset[0][0].permute(1, 2, 0), texture(40, 40, seed))
    path.unlink()
    with pytest.raises(OSError, match=r"a\.bmp"):
        dataset[0]


def test_a_damaged_disk_cache_gives_the_same_batches(mixed, folder):
    expected = epochs(detection(mixed, "disk"))
    (path,) = folder.glob("pixels-*.store")
    gc.collect()
    content = np.fromfile(path, np.uint8)
    content[::4999] ^= 0x10
    content[:-9000].tofile(path)
    assert same_batches(epochs(detection(mixed, "disk")), expected)


@pytest.mark.parametrize("place", ["ram", "disk"])
def test_a_cache_folder_that_cannot_be_written_costs_nothing_else(mixed, folder, place):
    folder.write_text("not a folder")
    assert same_batches(epochs(detection(mixed, place)), epochs(detection(mixed, None)))


@pytest.mark.parametrize("place", ["ram", "disk"])
@pytest.mark.usefixtures("forking")  # the fork server knows an earlier cache folder
def test_other_processes_share_one_copy(mixed, tmp_path, place):
    dataset = LoadImagesAndLabels(mixed, 64, cache_images=place)
    script = """
        import sys
        from fastdl.detection import LoadImagesAndLabels
        dataset = LoadImagesAndLabels(sys.argv[1], 64, cache_images=sys.argv[2])
        before = dataset.cache.nbytes
        dataset.__getitems__(range(len(dataset)))
        print(before, dataset.cache.nbytes)
    """
    list(torch.utils.data.DataLoader(dataset, 4, sampler=range(8), num_workers=1, collate_fn=dataset.collate_fn))
    half = dataset.cache.nbytes
    done = run_script(tmp_path, script, mixed, place)
    assert done.stdout.split() == [str(half), str(dataset.cache.nbytes)], done.stderr
    assert 0 < half < dataset.cache.nbytes == pickle.loads(pickle.dumps(dataset)).cache.nbytes


def test_a_new_worker_fills_its_parents_memory_without_the_folder(mixed, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "file/cache"))
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    dataset = LoadImagesAndLabels(mixed, 72, cache_images="ram")
    list(torch.utils.data.DataLoader(dataset, None, num_workers=1, multiprocessing_context="forkserver"))
    assert dataset.cache.nbytes


def test_memory_goes_with_the_last_user(mixed):
    dataset = LoadImagesAndLabels(mixed, 80, cache_images="ram")
    dataset[0]
    assert dataset.cache.nbytes
    del dataset
    assert LoadImagesAndLabels(mixed, 80, cache_images="ram").cache.nbytes == 0


def test_the_folder_drops_its_oldest_idle_entries_and_nothing_of_the_users(mixed, folder, monkeypatch):
    folder.mkdir()
    (folder / "notes-v1-mine.txt").write_bytes(bytes(2_000_000))
    monkeypatch.setenv("FASTDL_CACHE_SIZE", "1MB")
    busy = detection(mixed, "disk")
    epochs(busy, 1)
    saved = [CacheEntry("scan", 1, number) for number in range(8)]
    for entry in saved:
        with entry.locked():
            entry.save([np.zeros(200_000, np.uint8)])
        settle()
    kept = [entry.path.exists() for entry in saved]
    assert kept == sorted(kept) and 1 <= sum(kept) <= 4
    assert sum(entry.nbytes for entry in _cache_space.entries()) <= 1_000_000
    assert len(list(folder.glob("pixels-*.store"))) == 1 and (folder / "notes-v1-mine.txt").exists()


@pytest.mark.parametrize("given", ["memory", 2, "RAM"])
def test_an_unknown_cache_is_refused(mixed, given):
    with pytest.raises(ValueError, match="cache must be"):
        LoadImagesAndLabels(mixed, cache_images=given)


def test_sizes_are_read_as_people_write_them():
    sizes = [12, 1e9, "1.5 GB", "512MiB", "3k", " 2T"]
    assert [_cache_space.byte_count("x", size) for size in sizes] == [12, 1e9, 1.5e9, 1 << 29, 3000, 2e12]
    for size in -1, "much", float("nan"), True:
        with pytest.raises(ValueError, match="budget must be"):
            fastdl.ImageCache("ram", size)


@pytest.mark.parametrize("version", [1, 2])
def test_a_container_limits_the_memory(tmp_path, version):
    group = tmp_path / ("memory/job" if version == 1 else "job")
    (group / "step").mkdir(parents=True)
    names = ("memory.limit_in_bytes", "memory.usage_in_bytes") if version == 1 else ("memory.max", "memory.current")
    prefix = "total_" * (version == 1)
    (group / names[0]).write_text("9000000\n")
    (group / names[1]).write_text("7000000\n")
    (group / "memory.stat").write_text(f"{prefix}active_file 1000\n{prefix}inactive_file 500\n")
    (group / "step" / names[0]).write_text("max\n")
    (tmp_path / "own").write_text("4:memory:/job/step\n" if version == 1 else "0::/job/step\n")
    assert memory_bytes(tmp_path, tmp_path / "own") == (9_000_000, 2_001_500)


@pytest.mark.parametrize("partners", ["dataset", "batch"])
def test_sharing_an_image_within_a_batch_changes_no_pixel(mixed, partners):
    dataset = LoadImagesAndLabels(mixed, 64, augment=True, hyp=WILD, mosaic_partners=partners)
    for key in range(5):
        planned = dataset._plan(range(len(dataset)), key, 0)
        together = np.empty((planned.count, 64, 64, 3), np.uint8)
        Rendering(planned.plan, planned.inputs, together, _core.CHANNELS_LAST).run_here()
        # Differently spelled paths are not known to be one file.
        apart = [f"{mixed}{'/.' * number}/{os.path.basename(path)}" for number, path in enumerate(planned.inputs)]
        for sample, image in enumerate(together):
            assert np.array_equal(render_array(Plan(*(t[sample : sample + 1] for t in planned.plan)), apart), image)


def test_batch_partners_are_three_other_images_of_the_batch(small):
    dataset = LoadImagesAndLabels(small, 64, augment=True, hyp={**STILL, "mosaic": 1}, mosaic_partners="batch")
    batch, together = [3, 20, 7, 11, 0, 9], np.zeros((22, 22))
    for key in range(300):
        planned = dataset._plan(batch, key, 0)
        for own, paths in zip(batch, np.reshape(planned.inputs, (6, 4)), strict=True):
            images = {dataset.im_files.index(path) for path in paths}
            assert len(images) == 4 and own in images and images <= set(batch)
            together[own, list(images - {own})] += 1
    assert np.abs(together[together > 0] - 180).max() < 35 and np.count_nonzero(together) == 30
    assert len(set(dataset._plan([3], 1, 0).inputs)) > 1


def test_batch_partners_are_decoded_once_and_alike_on_any_number_of_threads(tmp_path, monkeypatch):
    for number in range(6):
        write_pair(tmp_path, f"{number}.bmp", texture(70, 50, number), "0 .5 .5 .4 .4")
    alone = epochs(detection(tmp_path / "images", None, mosaic_partners="batch", workers=0))
    assert same_batches(epochs(detection(tmp_path / "images", None, mosaic_partners="batch", workers=2)), alone)
    decoded, decode = [], fastdl.images.render.decode_upright
    monkeypatch.setattr("fastdl.images.render.decode_upright", lambda path: decoded.append(path) or decode(path))
    epochs(detection(tmp_path / "images", None, mosaic_partners="batch", workers=0), 1)
    assert len(decoded) == len(set(decoded)) == 6


def test_a_bad_shared_image_fails_only_its_samples(tmp_path):
    loader = detection(write_pairs(tmp_path, [(80, 60)] * 12), None, mosaic_partners="batch")
    (tmp_path / "images/004.jpg").write_bytes(b"")
    with pytest.raises(fastdl.BadFileError, match=r"004\.jpg"):
        epochs(loader, 1)


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_reading_ahead_changes_nothing(mixed, monkeypatch, pipeline):
    expected, reads = epochs(PIPELINES[pipeline](mixed, None)), []
    monkeypatch.setattr(Rendering, "stall_ratio", lambda self: 5.0)
    monkeypatch.setattr(Rendering, "reads", lambda self: reads.append(1) or self.job.reads())
    for cache in None, "ram":
        assert same_batches(epochs(PIPELINES[pipeline](mixed, cache)), expected)
    assert reads
