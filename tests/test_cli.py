"""The `fastdl` command, run as a user would, on small data sets with known faults."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import run_script, settle, texture, write_pair, write_pairs
from people import write_market
from PIL import Image

import fastdl
from fastdl._cache import CacheEntry
from fastdl._cache_space import entries, locked
from fastdl.cli import bench, pictures
from fastdl.cli.layouts import yolo_stock
from fastdl.cli.layouts.base import Data
from fastdl.cli.main import main
from fastdl.detection import LoadImagesAndLabels
from fastdl.loader import Stats

HOSTILE = os.fsdecode(b"a\x1b[2J\r\nb\xff")
SHOWN = r"a\x1b[2J\r\nb\udcff"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run(*arguments, status=0):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, out + err
        assert "\x1b" not in out + err
        return out if status < 2 else err

    return run


def contents(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in [root, *root.rglob("*")]}


def causes(report, split):
    return {os.path.basename(each["path"]): each["cause"] for each in report["splits"][split]["problems"]}


def cut_short(path, ending=b""):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3] + ending)


def write_classes(root, counts):
    for name, count in counts.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(texture(96, 80, number)).save(root / name / f"{number}.jpg")
    settle()
    return root


def test_help_and_the_cache_need_no_torch(tmp_path):
    script = (
        "import sys; from fastdl.cli.main import main; main(['cache']); assert not {'torch', 'numpy'} & {*sys.modules}"
    )
    assert (result := run_script(tmp_path, script)).returncode == 0, result.stderr
    printed = subprocess.check_output([sys.executable, "-m", "fastdl", "--version"], text=True)
    assert printed == f"fastdl {fastdl.__version__}\n"


def test_errors_are_one_line(run, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "data.yaml").write_text("train: [a\nval: b: c")
    for arguments, status, words in [
        ([], 2, "required: COMMAND"),
        (["demo", "--images", "0"], 2, "--images: must be from 1"),
        (["bench", ".", "--seconds", "nan"], 2, "--seconds: must be"),
        (["check", ".", HOSTILE], 2, SHOWN),
        (["check", HOSTILE], 3, f"{SHOWN}: No such file"),
        (["check", tmp_path / "empty"], 3, "none of the layouts"),
        (["check", tmp_path / "data.yaml"], 3, "line 2"),
        (["preview", tmp_path / "empty", "--layout", "folder"], 3, "expected one for each class"),
        (["demo", "-o", "x.gif"], 3, "must end in .png"),
    ]:
        error = run(*arguments, status=status)
        assert words in error and error.count("\n") == 1


def test_demo_prints_a_rate_and_saves_a_batch(run):
    assert "samples/s" in run("demo", "--images", 6, "--epochs", 1)
    with Image.open("demo-batch.png") as picture:
        assert picture.size == (4 * 640, 2 * 640)


def test_check_finds_every_fault_of_a_detection_set(run, tmp_path):
    root, box = tmp_path / "data", "1 0.5 0.5 0.2 0.2\n"

    def pair(name, text):
        return write_pair(root, f"train/{name}", texture(200, 160), text)[0]

    pair("good.jpg", box + "0 0.3 0.3 0.1 0.1\n")
    pair("also.png", box)
    pair("background.jpg", None)
    pair("pixels.jpg", "0 100 80 20 20\n")
    pair("beyond.jpg", "3 0.5 0.5 0.2 0.2\n")
    cut_short(pair("cut.jpg", box))
    cut_short(pair("hidden.jpg", box), b"\xff\xd9")  # only decoding finds this one
    pair("both.jpg", "0 0.5\n").write_bytes(b"")
    pair(f"{HOSTILE}.jpg", box).write_text("not an image")
    pair("orphan.jpg", box).unlink()
    (root / "data.yaml").write_text("train: images/train\nval: images/gone\nnames: [cat, dog, unseen]\n")
    settle()
    before = contents(root)

    report = json.loads(run("check", root, "--json", status=1))
    found, train = causes(report, "train"), report["splits"]["train"]
    assert found.keys() == {
        "pixels.txt",
        "beyond.jpg",
        "cut.jpg",
        "hidden.jpg",
        "both.jpg",
        "both.txt",
        f"{HOSTILE}.jpg",
    }
    assert len(train["problems"]) == len(found) and not report["ok"]
    assert "line 1: the coordinate 100" in found["pixels.txt"] and "class 3" in found["beyond.jpg"]
    assert "not at" in causes(report, "val")["data.yaml"]
    assert (train["good"], train["sizes"], train["counts"]["unlabelled"]) == (3, {"200x160": 3}, 1)
    assert [(each["name"], each["count"]) for each in train["classes"]] == [("cat", 1), ("dog", 2), ("unseen", 0)]
    assert "background.txt" in train["warnings"][0] and "orphan.txt" in train["warnings"][1]

    assert json.loads(run("check", root, "--json", status=1)) == report  # now with the scan cached
    printed = run("check", root, status=1)
    assert f"{SHOWN}.jpg: " in printed and printed.endswith("Found 8 problems\n")
    assert contents(root) == before


def test_detection_layouts_are_recognised(run, tmp_path, monkeypatch):
    root = tmp_path / "data"
    images = write_pairs(root / "train", [(64, 48)] * 3)
    write_pairs(root / "valid", [(64, 48)] * 2)
    (tmp_path / "list.txt").write_text(f"{images / '001.jpg'}\n")
    coco = dict(
        images=[dict(id=1, file_name="000.jpg", width=64, height=48)],
        annotations=[dict(id=1, image_id=1, category_id=7, bbox=[1, 1, 20, 20])],
        categories=[dict(id=7, name="cat")],
    )
    (tmp_path / "coco.json").write_text(json.dumps(coco))

    def boxes(*arguments):
        report = json.loads(run("check", *arguments, "--json"))
        return {name: split["counts"]["boxes"] for name, split in report["splits"].items()}

    assert boxes(root) == {"train": 6, "valid": 3}
    assert boxes(root, "--split", "valid") == {"valid": 3}
    assert boxes(root / "train") == boxes(images) == {"all": 6}
    assert boxes(tmp_path / "list.txt") == {"all": 2}
    assert boxes(tmp_path / "coco.json", "--image-folder", images) == {"all": 1}
    assert "its splits are train, valid" in run("check", root, "--split", "test", status=3)
    monkeypatch.chdir(images)
    assert boxes(".") == {"all": 6}


def test_check_fails_training_data_without_boxes(run, tmp_path):
    for split in "train", "test":
        write_pair(tmp_path / "data", f"{split}/a.jpg", texture(64, 48), None)
    shutil.rmtree(tmp_path / "data/labels")
    report = json.loads(run("check", tmp_path / "data", "--json", status=1))
    assert report["layout"] == "yolo" and "no image has a box" in causes(report, "train")["train"]
    assert not causes(report, "test")
    run("check", tmp_path / "data/images/train", status=1)
    assert "single image" in run("check", tmp_path / "data/images/train/a.jpg", status=3)


def test_a_data_yaml_may_have_any_name(run, tmp_path):
    write_pair(root := tmp_path / "data", "train/a.jpg", texture(64, 48), "7 0.5 0.5 0.2 0.2")
    (root / "pets.yaml").write_text("train: images/train\nnames: [cat]\n")
    (root / "hyp.yaml").write_text("mosaic: 1\n")
    (root / "other.yml").write_text("- a\n")
    assert "class 7" in causes(json.loads(run("check", root, "--json", status=1)), "train")["a.jpg"]


def test_check_tells_what_an_image_folder_leaves_out(run, tmp_path):
    root = tmp_path / "data"
    for split in "train", "holdout":
        write_classes(root / split, {"cat": 1})
    for name in "phone.HEIC", "Thumbs.db", ".DS_Store", "page.jpg":
        (root / "train/cat" / name).write_text("<html>")
    report = json.loads(run("check", root, "--json", status=1))
    files, folders = report["splits"]["train"]["warnings"]
    assert "1 file " in files and files.endswith("phone.HEIC") and folders.endswith("holdout")
    assert causes(report, "train")["page.jpg"].startswith("not a readable image")


def test_check_tells_damage_that_pillow_hides_from_formats_that_only_it_reads(run, tmp_path):
    root = write_classes(tmp_path / "data", {"cat": 2})
    cut_short(root / "cat/1.jpg", b"\xff\xd9")
    Image.fromarray(texture(40, 30)).save(root / "cat/pcx.jpg", "PCX")
    Image.fromarray(texture(1, 300)).save(root / "cat/thin.png")
    Image.fromarray(texture(900, 700)).save(root / "cat/large.png")
    report = json.loads(run("check", root, "--json", status=1))
    assert causes(report, "all") == {"1.jpg": "the JPEG is cut short; Pillow would make up the lost pixels"}
    assert report["splits"]["all"]["sizes"] == {"96x80": 1, "40x30": 1, "1x300": 1, "900x700": 1}


def test_check_of_an_image_folder(run, tmp_path):
    root = tmp_path / "data"
    write_classes(root / "train", {"cat": 3, HOSTILE: 2, "none": 0})
    write_classes(root / "val", {"cat": 1})
    cut_short(root / "train/cat/1.jpg")
    report = json.loads(run("check", root, "--json", status=1))
    assert report["layout"] == "folder" and causes(report, "train").keys() == {"1.jpg", "none"}
    assert {each["name"]: each["count"] for each in report["splits"]["train"]["classes"]} == {"cat": 2, HOSTILE: 2}
    assert report["splits"]["train"]["sizes"] == {"96x80": 4}
    assert "classes differ" in report["splits"]["val"]["warnings"][0]
    assert SHOWN in run("check", root / "train", status=1)
    assert "Saved" in run("preview", root)


def test_check_of_reid_goes_past_bad_names(run, tmp_path):
    folder = write_market(tmp_path / "data") / "Market-1501-v15.09.15/bounding_box_train"
    first = min(folder.iterdir())
    for name in "0001_c9s1_0.jpg", "person.jpg":
        shutil.copy(first, folder / name)
    first.write_bytes(b"")
    report = json.loads(run("check", tmp_path / "data", "--json", status=1))
    assert causes(report, "train").keys() == {"0001_c9s1_0.jpg", "person.jpg", first.name}
    assert {name: split["good"] for name, split in report["splits"].items()} == dict(train=51, query=6, gallery=14)
    assert report["splits"]["train"]["counts"] == dict(identities=8, cameras=3)
    assert json.loads(run("check", folder.with_name("query"), "--json"))["layout"] == "reid"


def test_check_of_msmt17_goes_past_bad_rows(run, tmp_path):
    root = tmp_path / "MSMT17_V1"
    for split in "train", "test":
        (root / split / "0000").mkdir(parents=True)
        Image.fromarray(texture(32, 64)).save(root / split / "0000/0000_000_01_x.jpg")
    for split in "query", "gallery":
        (root / f"list_{split}.txt").write_text("0000/0000_000_01_x.jpg 0\n")
    (root / "list_train.txt").write_text("nonsense\n0000/0000_000_01_x.jpg 0\n0000/0000_001_02_x.jpg 0\n")
    report = json.loads(run("check", root, "--json", status=1))
    found = causes(report, "train")
    assert found.keys() == {"list_train.txt", "0000_001_02_x.jpg"} and found["list_train.txt"].startswith("line 1")
    assert [split["good"] for split in report["splits"].values()] == [1, 1, 1]


def test_boxes_are_drawn_where_they_are():
    targets = torch.tensor([[1, 2, 0.5, 0.75, 0.5, 0.25]])
    drawn = np.asarray(pictures.draw_boxes(torch.zeros(2, 3, 200, 100, dtype=torch.uint8), targets, None))
    rows, columns = np.nonzero((drawn[125:] == pictures.colour_of(2)).all(axis=2))
    assert (columns.min(), columns.max(), rows.min() + 125, rows.max() + 125) == (125, 175, 125, 175)


def test_preview_shows_groups_of_one_identity(run, tmp_path):
    run("preview", write_market(tmp_path / "data"), "--batch-size", 16, "--size", 128)
    with Image.open("preview.png") as picture:
        frames = [picture.getpixel((64 * tile, 100)) for tile in range(16)]
    assert frames == [pictures.colour_of(tile // 4) for tile in range(16)]


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_preview_overwrites_only_its_own_pictures(run, tmp_path, name):
    images = write_pairs(tmp_path / "data", [(64, 48)] * 8)
    before, small = contents(images.parent), ["--size", 64, "--batch-size", 4]
    for batches in 1, 2:
        run("preview", images, *small, "--batches", batches, "-o", name)
        with Image.open(name) as picture:
            assert picture.size == (256, 64 * batches)
    os.symlink(images / "000.jpg", "link.jpg")
    os.symlink(images / "new.jpg", "dangling.jpg")
    for output in images / "000.jpg", "link.jpg", "dangling.jpg":
        assert "did not draw it" in run("preview", images, *small, "-o", output, status=3)
    assert "among the images" in run("preview", images, *small, "-o", images / name, status=3)
    assert contents(images.parent) == before


def test_bench_times_both_loaders_and_changes_nothing(run, tmp_path):
    root = write_classes(tmp_path / "data", {"cat": 9, "dog": 9})
    cut_short(root / "cat/1.jpg")
    before = contents(root)
    printed = run("bench", root, "--seconds", 0.2, "--workers", 1, "--batch-size", 4, "--size", 32)
    ours, theirs = (
        float(rate.replace(",", "")) for rate in re.findall(r"^(?:fastdl|torch\D+) +([\d,]+)", printed, re.M)
    )
    assert float(re.search(r"is ([\d.]+) times", printed)[1]) == pytest.approx(ours / theirs, rel=0.1, abs=0.06)
    assert "The bottleneck is" in printed and "skipped 1 bad file" in printed
    assert contents(root) == before


def test_stock_detection_loaders_get_a_copy(small, tmp_path):
    dataset = LoadImagesAndLabels(small)
    assert yolo_stock.write_copy(dataset, {dataset.im_files[0]}, tmp_path) == (21, 22)
    copy = LoadImagesAndLabels(tmp_path / "images")
    for path, rows in zip(copy.im_files, copy.labels, strict=True):
        number = int(rows[0, 0])
        np.testing.assert_allclose(rows, dataset.labels[number], atol=1e-6)
        assert number and not os.path.samefile(path, dataset.im_files[number])
        with open(path, "rb") as ours, open(dataset.im_files[number], "rb") as theirs:
            assert ours.read() == theirs.read()


@pytest.mark.parametrize("step", ["reading", "decoding", "rendering"])
def test_the_bottleneck_is_the_largest_share(step):
    shares, verdict = bench.bottleneck(Stats(**dict(reading=1, decoding=1, rendering=1) | {step: 2}), Data.remedies)
    assert f"50% {step}" in shares and verdict.startswith(f"The bottleneck is {step}.")


def test_cache_lists_and_clears_all_but_what_is_in_use(run, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path))
    idle, busy = CacheEntry("labels", 1, 0), CacheEntry("room", 1, 0)
    idle.save([np.zeros(250_000)])
    busy.save([np.zeros(1)])
    (tmp_path / "notes.txt").write_text("mine")
    assert re.search(r"labels +2\.0 MB +\d{4}-", run("cache"))
    with locked(busy.path.with_suffix(""), fcntl.LOCK_SH):
        removed, skipped = run("cache", "--clear").split("Skipped")
    assert "2.0 MB in 1 entry" in removed and "room" in skipped
    assert [entry.kind for entry in entries()] == ["room"] and (tmp_path / "notes.txt").exists()
