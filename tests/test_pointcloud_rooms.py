"""Rooms on disk: each layout, text as people save it, and the cache."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastdl import BadFileError
from fastdl import pointcloud as pc
from fastdl.pointcloud.synthetic import make_room, write_raw_room, write_rooms

TEXT = "1.5 -2.25 0.125 10 20 30 2\n512345.678 5412345.678 3 255 0 7 12\n"
TABLE = [[1.5, -2.25, 0.125, 10, 20, 30, 2], [512345.678, 5412345.678, 3, 255, 0, 7, 12]]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def table_of(dataset, index=0):
    return np.column_stack(dataset.room(index))


def read_text(folder, text, name="room.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return table_of(pc.PointCloudDataset([folder / name]))


def write_pointcept(folder, table):
    folder.mkdir(parents=True)
    np.save(folder / "coord.npy", table[:, :3].astype(np.float32))
    np.save(folder / "color.npy", table[:, 3:6].astype(np.uint8))
    np.save(folder / "segment.npy", table[:, 6:].astype(np.int16))


def test_the_three_layouts_give_the_same_samples(tmp_path):
    table = make_room(3000, floor_area=6)
    table = table[np.argsort([pc.CLASSES[int(label)] for label in table[:, 6]], kind="stable")]
    table[:, :3] = (table[:, :3] * 8).round() / 8  # exact in float32 and in three decimals
    flat, pointcept, raw = roots = [tmp_path / name for name in ("données 点", "it's [a]", "raw\udcff")]
    flat.mkdir()
    np.save(flat / "stored.npy", table)
    (flat / "Area_2_office_1.NPY").symlink_to("stored.npy")
    write_pointcept(pointcept / "Area_2/office_1", table)
    annotations = write_raw_room(raw / "Area_2/office_1", table) / "Annotations"
    (annotations / "wall_1.txt").rename(annotations / "wall_1.TXT")
    for litter in flat / "._Area_2_office_1.npy", flat / "Area_2.txt", annotations / "._wall_1.txt", raw / "._Area_2":
        litter.write_bytes(b"\0\5\26\7")
    (pointcept / "Area_2/.ipynb_checkpoints").mkdir()
    (raw / "Area_2/Area_2_alignmentAngle.txt").write_text("office_1 0")

    datasets = [pc.S3DIS("val", root, 2, 0.25, 200) for root in roots]
    for dataset in datasets:
        assert dataset.data_list == ["Area_2_office_1"]
        assert_array_equal(table_of(dataset), table)
        assert not any(array.flags.writeable for array in dataset.room(0))
        assert_array_equal(np.column_stack(dataset[0]), np.column_stack(datasets[0][0]))


def test_splits(tmp_path):
    for name in "Area_1_b", "Area_1_a_10", "Area_1_a_1", "Area_10_a", "Area_5_a":
        np.save(tmp_path / name, TABLE)
    train = pc.S3DIS(data_root=tmp_path, loop=3)
    assert train.data_list == ["Area_10_a", "Area_1_a_1", "Area_1_a_10", "Area_1_b"]
    assert (len(train), train.data_idx.tolist()) == (12, [0, 1, 2, 3])
    assert pc.S3DIS("test", tmp_path, test_area=1).data_list == train.data_list[1:]
    with pytest.raises(ValueError, match="split must be"):
        pc.S3DIS("trainval", tmp_path)
    assert pc.S3DIS("train", tmp_path, "Area_5").data_list == train.data_list
    with pytest.raises(ValueError, match="test_area must be"):
        pc.S3DIS("train", tmp_path, [5, 6])
    with pytest.raises(ValueError, match="no rooms in test_area=3"):
        pc.S3DIS("val", tmp_path, 3)
    with pytest.raises(IndexError):
        train[12]
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="holds neither"):
        pc.S3DIS(data_root=tmp_path / "empty")
    with pytest.raises(TypeError, match="must list"):
        pc.PointCloudDataset(tmp_path)
    (tmp_path / "._Area_5_a.npy").touch()
    assert len(pc.PointCloudDataset(tmp_path.glob("*.npy"))) == 5


@pytest.mark.parametrize("byte", ["\x10", "\x1b", "\0"])
def test_raw_rooms_lose_no_point(tmp_path, byte):
    (folder := tmp_path / "Area_5/hallway_6/Annotations").mkdir(parents=True)
    (folder / "ceiling_1.txt").write_text(f"1 2 3 4 5 6\n22.350 6.692 3.048 185{byte}187 182\n")
    (folder / "door_1.txt").touch()
    (folder / "sofa_2.txt").write_text("0 0 0 0.5 1 2")
    (folder / "stairs_1.txt").write_text("7 8 9 1 2 3\n")
    expected = [[1, 2, 3, 4, 5, 6, 0], [22.35, 6.692, 3.048, 185, 187, 182, 0], [0, 0, 0, 0.5, 1, 2, 9]]
    assert table_of(pc.S3DIS("val", tmp_path)).tolist() == [*expected, [7, 8, 9, 1, 2, 3, 12]]
    (folder / "door_1.txt").write_text("1 2 3 4 5 6\n\n1 2 3 4 5\n")
    with pytest.raises(BadFileError, match=r"hallway_6/Annotations/door_1\.txt: line 3 has 5 values, not 6"):
        pc.S3DIS("val", tmp_path)[0]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.strip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \n\n \t\n"),
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", " \t "),
        TEXT.replace(" ", "\xa0"),
        TEXT.replace(" ", ", "),
        TEXT.replace(" ", ";"),
        "\ufeff" + TEXT.replace(" ", ",").replace("\n", ",,\r\n,,,,,,,,\r\n"),
        "".join('"' + line.replace(" ", '","') + '"\n' for line in TEXT.splitlines()),
        "\ufeff#XYZ RGB LABEL\n#Scan 2\n#1 2 3 4 5 6 7\n" + TEXT,
        "# x y z r g b label\n" + TEXT.replace("0.125", "1.25E-01").replace(" 30 ", " +30.0 "),
    ],
)
def test_text_as_it_is_really_saved(tmp_path, text):
    assert read_text(tmp_path, text, "ROOM.CSV").tolist() == TABLE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.encode("utf-16-le"), "UTF-16"),
        (TEXT.replace("10 20", "10" + "\0" * 4 + "20"), "binary"),
        (TEXT.replace(".", ","), "line 1: .*decimals with a point"),
        (TEXT.replace(".", ",").replace(" ", ";"), "line 1: .*decimals with a point"),
        (TEXT.replace(".", ",").replace(" ", "\t"), "line 1: .*decimals with a point"),
        (TEXT.replace("\n", " 1\n").replace(" 20", " ").replace(" ", ","), "line 1: a field is empty"),
        (TEXT.replace("\n", " 1\n").replace(" 20", " ").replace(" 0 ", "  ").replace(" ", "\t"), "empty"),
        ("x,y,z,r,g,b,label\n" + TEXT, "line 1: 'x' is not.*header"),
        (TEXT.replace("1.5", "#VALUE!").replace(" ", ","), "line 1: '#VALUE!' is not"),
        (TEXT.replace("512345.678", "#N/A"), "line 2: '#N/A' is not"),
        (TEXT + "nan 0 0 0 0 0 0", "line 3: 'nan' is not"),
        (TEXT + "1 2 3", "line 3 has 3 values, not 7"),
        ("1 2 3 4 5 6", "line 1 has 6 values, not x, y, z"),
        ("1 " * 200_000, "longer than the limit"),
        ("\n", "no points"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_text_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(BadFileError, match=f"room.txt: .*{cause}"):
        read_text(tmp_path, text)


@pytest.mark.parametrize("style", ["%.3f", "%.13f", "%.18e"])
def test_long_text_equals_loadtxt(tmp_path, style):
    table = np.random.default_rng(0).uniform(-200, 200, (12_000, 8))
    table[:, 3:] = np.abs(table[:, 3:]).round()
    table[-5, -1] = -1  # the first value that is no byte
    np.savetxt(path := tmp_path / "room.txt", table, style, newline="\r\n")
    assert_array_equal(table_of(pc.PointCloudDataset([path])), np.loadtxt(path))


def test_text_is_converted_once_and_again_when_it_must_be(tmp_path, cache, monkeypatch):
    assert read_text(tmp_path, TEXT).tolist() == TABLE
    [entry] = cache.glob("room-v1-*.npy")

    def reopened():
        return table_of(pc.PointCloudDataset([tmp_path / "room.txt"])).tolist()

    with monkeypatch.context() as patch:
        patch.delattr("fastdl._core.read_point_text")
        assert reopened() == TABLE
    os.truncate(entry, 200)
    assert reopened() == TABLE
    dataset = pc.PointCloudDataset([tmp_path / "room.txt"])
    shutil.rmtree(cache)
    assert table_of(dataset).tolist() == reopened() == TABLE
    (tmp_path / "room.txt").write_text(TEXT.replace("1.5", "7.5"))
    assert table_of(dataset)[0, 0] == 7.5
    monkeypatch.setenv("FASTDL_CACHE_DIR", str(tmp_path / "room.txt/not a folder"))
    assert reopened()[0][0] == 7.5


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-60] + bytes(24) + content[-36:],
        lambda content: content.replace(b"<f8", b"<i8"),
        lambda content: content.replace(b"(2,)", b"(1,)"),
        lambda content: bytes(len(content)),
    ],
    ids=["zeros", "type", "length", "header"],
)
def test_a_damaged_conversion_is_made_again(tmp_path, cache, damage):
    read_text(tmp_path, TEXT)
    [entry] = cache.glob("room-v1-*.npy")
    content = entry.read_bytes()
    assert damage(content) != content
    entry.write_bytes(damage(content))
    assert table_of(pc.PointCloudDataset([tmp_path / "room.txt"])).tolist() == TABLE
    assert entry.read_bytes() == content


def test_a_conversion_that_is_cut_short_while_open_is_made_again(tmp_path, cache):
    (tmp_path / "room.txt").write_text(TEXT)
    dataset = pc.PointCloudDataset([tmp_path / "room.txt"])
    os.truncate(*cache.glob("room-v1-*.npy"), 0)
    assert sorted(dataset[0][2].tolist()) == [2, 12]


def cut_short(path):
    np.save(path, make_room(50))
    os.truncate(path, 1000)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: np.save(path, np.zeros((0, 7))), "no points"),
        (lambda path: np.save(path, np.zeros((9, 6))), r"not the shape \(9, 6\)"),
        (lambda path: np.save(path, np.zeros((9, 8))), "8 columns"),
        (lambda path: np.save(path, np.full((9, 7), np.inf)), "point 0 has a coordinate"),
        (lambda path: np.save(path, np.eye(7) * (1e18, 1, 1, 1, 1, 1, 1)), "voxel_size=0.04 is too small"),
        (lambda path: np.save(path, np.zeros((9, 7), object)), "not a whole .npy array"),
        (cut_short, "not a whole .npy array"),
        (lambda path: path.write_text("version https://git-lfs"), "not a whole .npy array"),
        (lambda path: path.write_text(""), "empty"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_bad_room_is_named(tmp_path, spoil, cause):
    dataset = pc.S3DIS("val", write_rooms(tmp_path, 1, 100))
    assert len(dataset[0][0])
    spoil(tmp_path / "Area_5_office_0.npy")
    with pytest.raises(BadFileError, match=f"Area_5_office_0.npy: .*{cause}"):
        dataset[0]


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_rooms_are_mapped_without_descriptors_and_released(tmp_path):
    dataset = pc.S3DIS("train", write_rooms(tmp_path, 4, 100))
    assert len([dataset[index] for index in range(3)]) == 3
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) == 3
    assert not [link for link in Path("/proc/self/fd").iterdir() if str(tmp_path) in os.path.realpath(link)]
    del dataset
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
