"""Finding files, reading labels, and the scan's cache."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import settle, texture, write_pair, write_pairs

from fastdl import BadFileError
from fastdl.detection import LoadImagesAndLabels, scan, yolov4
from fastdl.detection.files import label_path

PIXELS = texture(40, 30)
CLEAN = "1 0.5 0.5 0.25 0.5\n0 0.25 0.75 0.125 0.25\n"
ROWS = [[1, 0.5, 0.5, 0.25, 0.5], [0, 0.25, 0.75, 0.125, 0.25]]


def names(dataset):
    return [Path(path).name for path in dataset.im_files]


def load(root, text):
    write_pair(root, "a.jpg", PIXELS, text)
    write_pair(root, "z.jpg", PIXELS, CLEAN)
    return LoadImagesAndLabels(root / "images")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        "\n\n  " + CLEAN.replace("\n", "  \n \n"),
        CLEAN.strip(),
        CLEAN.replace("1 0.5", "1.0 5e-1"),
        CLEAN + CLEAN,
    ],
    ids=repr,
)
def test_labels_as_people_save_them(tmp_path, text):
    labels = load(tmp_path, text).labels[0]
    assert labels.dtype == np.float32 and labels.tolist() == ROWS


def test_polygons_become_boxes_and_may_be_mixed_with_them(tmp_path):
    dataset = load(tmp_path, "2 0.25 0.5 0.75 0.5 0.5 1.004\n1 0.5 0.5 0.25 0.5\n3 0 0 0.5 0 0.5 0.5 0 0.5\n")
    assert dataset.labels[0].tolist() == [[2, 0.5, 0.75, 0.5, 0.5], ROWS[0], [3, 0.25, 0.25, 0.5, 0.5]]
    assert [polygon.shape for polygon in dataset.segments[0]] == [(3, 2), (4, 2)]
    assert dataset.segments[-1] == []


def test_coordinates_within_one_percent_are_clipped(tmp_path):
    assert load(tmp_path, "0 -0.01 0.5 1.01 0.5").labels[0].tolist() == [[0, 0, 0.5, 1, 0.5]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5 0.2", "4 columns"),
        ("0 0.5 0.5 0.2 0.2 0.9", "6 columns"),
        ("0 320 240 50 60", "320 is outside"),
        ("0 0.5 0.5 -0.2 0.2", "-0.2 is outside"),
        ("0 0.5 0.5 1.02 0.2", "1.02 is outside"),
        ("-1 0.5 0.5 0.2 0.2", "class -1"),
        ("0.5 0.5 0.5 0.2 0.2", "class 0.5"),
        ("cat 0.5 0.5 0.2 0.2", "'cat'"),
        ("0 nan 0.5 0.2 0.2", "'nan'"),
        ("0 0,5 0,5 0,2 0,2", "decimals"),
    ],
)
def test_a_bad_label_is_left_out_and_named_with_its_line(tmp_path, caplog, row, cause):
    dataset = load(tmp_path, f"{CLEAN}\n{row}\n")
    assert names(dataset) == ["z.jpg"] and dataset.labels[0].tolist() == ROWS
    (problem,) = dataset.problems
    assert "a.txt: line 4: " in problem and cause in problem and problem in caplog.text


def test_utf16_is_named(tmp_path):
    assert "UTF-16" in load(tmp_path, CLEAN.encode("utf-16")).problems[0]


def test_counts_and_problems_are_the_same_from_the_cache(tmp_path, capsys, monkeypatch):
    for name, text in dict(good=CLEAN, missing=None, empty="", blank=" \n", twice=CLEAN * 2, bad="x").items():
        write_pair(tmp_path, f"{name}.jpg", PIXELS, text)
    write_pair(tmp_path, "tiny.jpg", texture(9, 30), CLEAN)
    write_pair(tmp_path, "text.jpg", PIXELS, CLEAN)[0].write_text("not a picture")
    settle()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    first = LoadImagesAndLabels(tmp_path / "images")
    assert "4 found, 1 missing, 2 empty, 1 duplicate, 3 corrupt\n" in capsys.readouterr().err

    read, probe = [], scan.upright_sizes
    monkeypatch.setattr(scan, "upright_sizes", lambda paths: read.extend(paths) or probe(paths))
    second = LoadImagesAndLabels(tmp_path / "images")
    assert "4 found, 1 missing, 2 empty, 1 duplicate, 3 corrupt (cached)" in capsys.readouterr().err
    assert [Path(path).stem for path in read] == ["bad", "text", "tiny"]
    assert (second.im_files, second.problems) == (first.im_files, first.problems)
    assert [rows.tolist() for rows in second.labels] == [[], [], ROWS, [], ROWS]
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("wait", [settle, lambda: None], ids=["later", "at once"])
def test_editing_one_digit_is_noticed_even_with_the_time_set_back(tmp_path, wait):
    _, label = write_pair(tmp_path, "a.jpg", PIXELS, CLEAN)
    times = label.stat()
    for digit in range(2, 10):
        wait()
        LoadImagesAndLabels(tmp_path / "images")
        label.write_text(f"{digit}{CLEAN[1:]}")
        os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
        assert LoadImagesAndLabels(tmp_path / "images").labels[0][0, 0] == digit


def test_the_cache_follows_added_removed_and_replaced_files(tmp_path, monkeypatch):
    folder = write_pairs(tmp_path, [(20 + i, 30) for i in range(40)])
    assert not LoadImagesAndLabels(folder, single_cls=True).labels[7][:, 0].any()
    (folder / "003.jpg").unlink()
    (tmp_path / "labels/005.txt").unlink()
    write_pair(tmp_path, "010.jpg", texture(77, 55), None)
    write_pair(tmp_path, "010b.jpg", PIXELS, "2 0.25 0.5 0.75 0.5 0.5 1")
    settle()
    cached = LoadImagesAndLabels(folder)
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "other"))
    fresh = LoadImagesAndLabels(folder)
    assert cached.im_files == fresh.im_files and np.array_equal(cached.shapes, fresh.shapes)
    assert [rows.tolist() for rows in cached.labels] == [rows.tolist() for rows in fresh.labels]
    assert [len(polygons) for polygons in cached.segments] == [i == 10 for i in range(40)]


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "cache"))
    folder = write_pairs(tmp_path, [(20, 30)] * 3)
    expected = np.concatenate(LoadImagesAndLabels(folder).labels)
    (entry,) = (tmp_path / "cache").glob("*.npz")
    sound = entry.read_bytes()
    for damaged in b"", sound[:200], sound.replace(expected[1].tobytes(), bytes(20)):
        entry.write_bytes(damaged)
        assert np.array_equal(np.concatenate(LoadImagesAndLabels(folder).labels), expected)
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(entry / "not a folder"))
    assert np.array_equal(np.concatenate(LoadImagesAndLabels(folder).labels), expected)


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("/d/images/a/images/b.c.JPG", "/d/images/a/labels/b.c.txt"),
        ("images/my_images/images.png", "labels/my_images/images.txt"),
        ("d.1/a", "d.1/a.txt"),
        ("/images/a.jpg", "/labels/a.txt"),
    ],
)
def test_label_path(image, label):
    assert label_path(image) == label


def test_folders(tmp_path, caplog):
    for name in "b.JPG", "sub [1]/a é.png", "c.webp", "._b.JPG", ".ipynb_checkpoints/b.jpg", "d.gif":
        write_pair(tmp_path, name, PIXELS, CLEAN)
    (tmp_path / "labels/b.txt").rename(tmp_path / "labels/b.TXT")
    (tmp_path / "images/sub [1]/loop").symlink_to(tmp_path / "images")
    dataset = LoadImagesAndLabels(tmp_path / "images")
    assert names(dataset) == ["b.JPG", "c.webp", "a é.png"] and all(rows.tolist() == ROWS for rows in dataset.labels)
    assert "1 .gif files are not used" in caplog.text
    assert names(yolov4.LoadImagesAndLabels(tmp_path / "images")) == ["b.JPG"]


def test_list_files_and_lists_of_places(tmp_path, small):
    shutil.copytree(small.parent, tmp_path / "copy")
    listing = tmp_path / "copy/train.TXT"
    listing.write_bytes(f"\ufeff./images/004.jpg \r\n\r\n{small}/002.jpg\r\n./images/gone.jpg".encode())
    dataset = LoadImagesAndLabels(listing)
    assert sorted(rows[0, 0] for rows in dataset.labels) == [2, 4] and "gone.jpg: No such file" in dataset.problems[0]
    both = LoadImagesAndLabels([str(listing), small])
    assert len(both) == 24 and both.im_files == sorted(both.im_files)
    listing.write_text("./images/004.jpg", "utf-16")
    with pytest.raises(BadFileError, match="UTF-16"):
        LoadImagesAndLabels(listing)


def test_nothing_to_load(tmp_path, caplog):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        LoadImagesAndLabels(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match="no images"):
        LoadImagesAndLabels(tmp_path)
    image, label = write_pair(tmp_path, "a.jpg", PIXELS, None)
    with pytest.raises(ValueError, match=r"labels/a\.txt"):
        LoadImagesAndLabels(tmp_path / "images", augment=True)
    assert LoadImagesAndLabels(tmp_path / "images")[0][1].shape == (0, 6) and "no labels" in caplog.text
    with pytest.raises(BadFileError, match="expected a folder"):
        LoadImagesAndLabels(image)
    label.mkdir()
    with pytest.raises(ValueError, match="not a regular file"):
        LoadImagesAndLabels(tmp_path / "images")


def test_coco_labels_equal_numpys_reading(shared, capsys):
    dataset = LoadImagesAndLabels(shared / "coco128/images/train2017")
    assert "126 found, 2 missing" in capsys.readouterr().err
    for rows, path in zip(dataset.labels, dataset.label_files, strict=True):
        assert np.array_equal(rows, np.loadtxt(path, np.float32, ndmin=2) if os.path.exists(path) else np.empty((0, 5)))
