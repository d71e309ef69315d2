"""The `fastdl` command on S3DIS, in each of its layouts."""

# ruff: noqa: F811
import json
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from test_cli import causes, contents, run, write_classes  # noqa: F401
from test_pointcloud_rooms import write_pointcept

from fastdl.pointcloud.synthetic import make_room, write_raw_room

ROOMS = {"Area_1/office_1": make_room(900, 1, 6), "Area_2/hall_1": make_room(1200, 2, 6)}
ROOMS["Area_5/office_1"] = make_room(700, 3, 6)


def write_flat(folder, table):
    folder.parents[1].mkdir(exist_ok=True)
    np.save(f"{folder.parent}_{folder.name}.npy", table)


def written(root, write):
    for name, table in ROOMS.items():
        write(root / name, table)
    return root


@pytest.mark.parametrize("write", [write_flat, write_pointcept, write_raw_room])
def test_each_layout_is_checked_and_drawn_and_left_as_it_was(run, tmp_path, write):
    before = contents(root := written(tmp_path / "data", write))
    report = json.loads(run("check", root, "--json"))
    train, val = report["splits"].values()
    assert (report["layout"], report["ok"], list(report["splits"])) == ("s3dis", True, ["train", "val"])
    assert (train["good"], train["counts"], train["warnings"]) == (2, {"points": 2100}, [])
    assert train["sizes"] == {"100 to 999 points": 1, "1,000 to 9,999 points": 1}
    assert {each["id"]: each["count"] for each in val["classes"]} == Counter(ROOMS["Area_5/office_1"][:, 6])
    assert val["classes"][1]["name"] == ("1" if write is write_flat else "floor")
    assert "val: 1 good room; points: 700" in run("check", root)

    run("preview", root, "--size", 64)
    with Image.open("preview.png") as picture:
        assert picture.size == (128, 128) and len(np.unique(np.asarray(picture))) > 100
    assert contents(root) == before


def test_check_names_bad_and_doubtful_rooms(run, tmp_path):
    root, table = written(tmp_path / "data", write_raw_room), ROOMS["Area_1/office_1"]
    (root / "Area_1/office_1/Annotations/door_1.txt").write_text("1 2 3 4 5 6\n1 2 3\n")
    (root / "Area_2/hall_1/Annotations/stairs_1.txt").write_text("1 2 3 4 5 6\n")
    (root / "Area_2/nothing").mkdir()
    write_flat(root / "Area_3/nan", table * (np.nan, 1, 1, 1, 1, 1, 1))
    write_flat(root / "Area_3/far", table * (1e18, 1, 1, 1, 1, 1, 1))
    write_flat(root / "Area_3/dark", table / (1, 1, 1, 255, 255, 255, 1))
    write_flat(root / "Area_3/other", table + np.eye(7)[6] * 20)
    report = json.loads(run("check", root, "--json", status=1))
    expected = {"door_1.txt": "line 2", "nothing": "must hold", "Area_3_nan.npy": "NaN", "Area_3_far.npy": "too small"}
    assert (found := causes(report, "train")).keys() == expected.keys()
    assert all(expected[name] in cause for name, cause in found.items())
    stairs, dark, other = report["splits"]["train"]["warnings"]
    assert "'stairs' is not a class" in stairs and "dark.npy: its colours" in dark and "such as 20" in other
    assert report["splits"]["train"]["good"] == 3


def test_other_folders_are_not_taken_for_rooms(run, tmp_path):
    root = write_classes(tmp_path / "data", {"Area_1/north": 1, "Area_2/south": 1})
    assert json.loads(run("check", root, "--json"))["layout"] == "folder"
    assert "holds neither" in run("preview", root / "Area_1", "--layout", "s3dis", status=3)


def test_bench_times_both_loaders_past_a_bad_room(run, tmp_path):
    root = written(tmp_path / "data", write_pointcept)
    (root / "Area_2/hall_1/segment.npy").unlink()
    printed = run("bench", root, "--seconds", 0.2, "--workers", 1)
    assert "S3DIS, train, 2 rooms" in printed and "skipped 1 bad file" in printed
    assert re.search(r"^torch and NumPy +[\d,]+ +fastdl is [\d.]+ times", printed, re.M)
    (root / "Area_1/office_1/segment.npy").unlink()
    for command in "bench", "preview":
        assert "segment.npy" in run(command, root, status=3)
