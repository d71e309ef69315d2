import os

import pytest

from fastdl import reid
from fastdl.reid import v2020

MARKET = "Market-1501-v15.09.15"
ROWS = ["0000/0000_000_01_0303morning_0015_0.jpg 0", "0001/0001_004_15_0113noon_0021_1.jpg 1"]
CLEAN = "\n".join(ROWS) + "\n"


def touch(folder, **splits):
    for split, names in splits.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        for name in names.split():
            (folder / split / name).touch()


def short(items):
    return [(os.path.basename(path), pid, camid) for path, pid, camid in items]


@pytest.fixture
def root(tmp_path):
    """Its own name looks like an image's."""
    root = tmp_path / "0099_c4 é"
    touch(
        root / MARKET,
        bounding_box_train="0010_c2s1_1.JPG 0002_c1s1_1.jpg Thumbs.db ._0002_c1s1_1.jpg .DS_Store",
        query="0005_c6s1_1.jpg.jpg",
        bounding_box_test="-1_c1s1_1.jpg 0000_c1s1_1.jpg 0005_c3s1_1.jpg Thumbs.db",
        images="0000_c2s1_9.jpg -1_c2s1_9.jpg",
    )
    return root


def write_msmt(root, version="V1", text=CLEAN, encoding="utf-8"):
    folder = root / f"MSMT17_{version}"
    touch(folder, **dict.fromkeys(("train", "test") if version == "V1" else ("mask_train_v2", "mask_test_v2"), ""))
    for name in "train", "val", "query", "gallery":
        (folder / f"list_{name}.txt").write_bytes(text.encode(encoding))
    return folder


def test_market(root):
    market = reid.DATASET_REGISTRY.get("Market1501")(root=root)
    assert short(market.train) == [
        ("0002_c1s1_1.jpg", "market1501_2", "market1501_0"),
        ("0010_c2s1_1.JPG", "market1501_10", "market1501_1"),
    ]
    assert market.query == [(str(root / MARKET / "query/0005_c6s1_1.jpg.jpg"), 5, 5)]
    assert short(market.gallery) == [("0000_c1s1_1.jpg", 0, 0), ("0005_c3s1_1.jpg", 5, 2)]
    assert short(reid.Market1501(root, market1501_500k=True).gallery[2:]) == [("0000_c2s1_9.jpg", 0, 1)]
    assert [item[1:] for item in v2020.Market1501(root).train] == [("market1501_2", 0), ("market1501_10", 1)]
    assert (len(market), len(reid.Market1501(root, mode="query"))) == (2, 1)
    with pytest.warns(UserWarning, match="itself"):
        assert reid.Market1501(root / MARKET).train == market.train


def test_combineall(root):
    new, old = ([item[1:] for item in api.Market1501(root, combineall=True).train[2:]] for api in (reid, v2020))
    assert new == [("market1501_test_5", "market1501_test_5"), ("market1501_test_5", "market1501_test_2")]
    assert old == [("market1501_5", 5), ("market1501_5", 2)]


def test_duke_and_veri(tmp_path):
    folders = "bounding_box_train", "query", "bounding_box_test"
    touch(tmp_path / "DukeMTMC-reID", **dict.fromkeys(folders, "7140_c8_f01.jpg"))
    touch(tmp_path / "veri", **dict.fromkeys(["image_train", "image_query", "image_test"], "0776_c020_00015_0.jpg"))
    duke, veri = reid.DukeMTMC(tmp_path), reid.VeRi(tmp_path)
    assert [duke.train[0][1:], duke.gallery[0][1:]] == [("dukemtmc_7140", "dukemtmc_7"), (7140, 7)]
    assert [veri.train[0][1:], veri.query[0][1:]] == [("veri_776", "veri_19"), (776, 19)]


@pytest.mark.parametrize(("version", "images"), [("V1", "test"), ("V2", "mask_test_v2")])
def test_msmt(tmp_path, version, images):
    folder = write_msmt(tmp_path, version)
    msmt = reid.MSMT17(tmp_path)
    assert [item[1:] for item in msmt.train] == [("msmt17_0", "msmt17_0"), ("msmt17_1", "msmt17_14")]
    assert msmt.query[1] == (str(folder / images / ROWS[1][:-2]), 3, 14)
    combined = v2020.MSMT17(tmp_path, combineall=True).train
    assert [item[1] for item in combined] == ["msmt17_0", "msmt17_1"] * 2 + ["msmt17_2", "msmt17_3"] * 2


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(ROWS) + "\r\n",
        "\r".join(ROWS),
        "\n\n" + "\n \t\n".join(ROWS) + "\n\n",
        "\t\n".join(ROWS).replace(" ", "\t"),
        "\n".join(ROWS).replace(" ", "   ").replace("/", "\\"),
    ],
)
def test_list_files_as_windows_saves_them(tmp_path, text):
    write_msmt(tmp_path)
    clean = reid.MSMT17(tmp_path, combineall=True).train
    write_msmt(tmp_path, text=text)
    assert reid.MSMT17(tmp_path, combineall=True).train == clean


@pytest.mark.parametrize(
    ("text", "encoding", "words"),
    [
        (ROWS[0], "utf-16", "list_train.txt is not UTF-8"),
        ("path pid\n" + ROWS[0], "utf-8", "list_train.txt, line 1: .* not 'path pid'"),
        (ROWS[0] + "\n\n" + ROWS[1].replace(" ", ","), "utf-8", "line 3"),
        (ROWS[0] + " 4", "utf-8", "line 1"),
        (f'"{ROWS[0][:-2]}" 0', "utf-8", "line 1"),
        ("\n", "utf-8", "lists no images"),
    ],
)
def test_bad_list_files_are_named(tmp_path, text, encoding, words):
    write_msmt(tmp_path, text=text, encoding=encoding)
    with pytest.raises(ValueError, match=words):
        reid.MSMT17(tmp_path)


@pytest.mark.parametrize(
    ("name", "words"),
    [("holiday.jpg", "must begin"), ("1502_c1s1.jpg", "identity 1502 is not"), ("0001_c12s1.jpg", "camera 12 is not")],
)
def test_bad_file_names_are_named(root, name, words):
    touch(root / MARKET, query=name)
    with pytest.raises(ValueError, match=f"{name}: .*{words}"):
        reid.Market1501(root).show_test()


def test_other_images_are_not_lost_in_silence(root):
    touch(root / MARKET, query="0005_c1s1.png")
    with pytest.warns(UserWarning, match="1 images that do not end in .jpg, such as 0005_c1s1.png"):
        assert len(reid.Market1501(root).query) == 1
    os.remove(root / MARKET / "query/0005_c6s1_1.jpg.jpg")
    with pytest.raises(RuntimeError, match=r"no \.jpg image .* 0005_c1s1\.png"):
        reid.Market1501(root).show_test()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Market1501", f"{MARKET}/\n +bounding_box_train/ .*\n +query/"),
        ("MSMT17", "list_gallery"),
        ("VeRi", "image_test"),
    ],
)
def test_a_missing_folder_shows_the_layout(tmp_path, name, words):
    with pytest.raises(RuntimeError, match=words):
        reid.DATASET_REGISTRY.get(name)(root=tmp_path)


def test_tables(root, capsys):
    market = reid.Market1501(root)
    market.show_train(), market.show_test()
    rows = [line.replace(" ", "") for line in capsys.readouterr().out.splitlines()]
    assert {"|subset|#ids|#images|#cameras|", "|train|2|2|2|", "|query|1|1|1|", "|gallery|2|2|2|"} <= set(rows)


def test_a_users_class_is_registered_and_merged(root, monkeypatch):
    monkeypatch.setattr(reid.DATASET_REGISTRY, "_classes", dict(reid.DATASET_REGISTRY._classes))

    @reid.DATASET_REGISTRY.register()
    class Mine(reid.ImageDataset):
        def __init__(self, root="datasets", copies=1, **kwargs):
            super().__init__(lambda: [("a.jpg", 2, 0)] * copies, pytest.fail, [], **kwargs)

    dataset = reid.build_reid_train_loader(names=["Market1501", "Mine"], root=root, copies=3).dataset
    assert (len(dataset), dataset.pids) == (5, [2, "market1501_10", "market1501_2"])
    with pytest.warns(UserWarning, match="Mine shares 1 pids"):
        reid.build_reid_train_loader(names=["Mine", "Mine"])
    with pytest.raises(ValueError, match="already"):
        reid.DATASET_REGISTRY.register(Mine)
    with pytest.raises(KeyError, match=r"'Yours'.*Market1501, Mine"):
        reid.DATASET_REGISTRY.get("Yours")
