"""data.yaml, COCO JSON and class filters."""

import json
import os
import re

import numpy as np
import pytest
from helpers import noise, settle, texture, write_pair, write_pairs
from PIL import Image, ImageOps

from fastdl import BadFileError
from fastdl.detection import LoadImagesAndLabels, coco_file, create_dataloader, yolov4

YAML = "train: train/images\nval: valid/images\nnames:\n  0: no\n  1: 007\n  2: café\n"


@pytest.fixture
def splits(tmp_path):
    root = tmp_path / "données 数据"
    write_pairs(root / "train", [(40, 30)] * 3)
    write_pairs(root / "valid", [(30, 40)] * 2)
    return root


def from_yaml(root, text, **options):
    (root / "data.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return LoadImagesAndLabels(root / "data.yaml", 64, **options)


@pytest.mark.parametrize(
    "text",
    [
        YAML,
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        YAML.replace("é", "e\u0301\xa0"),
        YAML.replace("/", "\\"),
        "path: .\ntest:\nnc: 3\n" + YAML,
        "train: ../train/images\nval: ../valid/images\nnames: [no, 007, café]",
        "path: train\ntrain: [images]\nvalid: ../valid/images\nnames: {2: café, 1: 007, 0: no}",
    ],
)
def test_a_data_yaml_gives_its_splits_and_names(splits, text):
    train, val = from_yaml(splits, text, augment=True), from_yaml(splits, text)
    assert train.im_files == LoadImagesAndLabels(splits / "train/images").im_files
    assert val.im_files == LoadImagesAndLabels(splits / "valid/images").im_files
    assert from_yaml(splits, text, split="train").im_files == train.im_files
    assert train.names == ["no", "007", "café"]


def test_both_builders_pass_the_options_on(splits):
    (file := splits / "data.yml").write_text(YAML)
    for build in create_dataloader, yolov4.create_dataloader:
        loader, _ = build(file, 64, 8, 32, False, split="train", classes=["café"])
        images, targets, _, _ = next(iter(loader))
        assert len(images) == 3 and targets[:, 1].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: train/images", "no split 'val'; its splits are train"),
        ("val: nowhere", "val split is not at .*nowhere"),
        ("val: {a: b}", "val must be text"),
        ("- val", "expected keys"),
        ("", "expected keys"),
        (YAML + "nc: 4", "nc is 4, but there are 3 names"),
        (YAML.replace("1:", "5:"), "has no 1"),
        (YAML.replace("  ", "\t"), "line 4"),
        pytest.param("val: " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param(" " * (5 << 20), "limit of 4 MiB", id="large"),
    ],
)
def test_a_bad_data_yaml_is_refused_by_name(splits, text, message):
    with pytest.raises(BadFileError, match=rf"(?s)data\.yaml: .*{message}"):
        from_yaml(splits, text)


def test_nothing_in_a_data_yaml_is_run(splits):
    mark = splits / "ran"
    with pytest.raises(BadFileError, match="never runs"):
        from_yaml(splits, f"val: nowhere\ndownload: open({str(mark)!r}, 'w')")
    assert len(from_yaml(splits, YAML + f"extra: !!python/object/apply:os.mkdir [{str(mark)!r}]")) == 2
    assert not mark.exists()


def test_a_class_beyond_the_names_leaves_its_image_out(splits):
    text = "val: train/images\nnames: [a, b]"
    dataset = from_yaml(splits, text)
    assert len(dataset) == 2 and "002.jpg: its labels have the class 2" in dataset.problems[0]
    assert len(from_yaml(splits, text, single_cls=True)) == 3


@pytest.mark.parametrize(("stored", "written"), [("caf\xe9", "cafe\u0301"), ("cafe\u0301", "caf\xe9")])
def test_accents_match_however_they_are_composed(tmp_path, stored, written):
    write_pair(tmp_path, f"{stored}.jpg", texture(40, 30, 0), "0 .5 .5 .5 .5")
    (tmp_path / "list.txt").write_text(f".\\images\\{written}.jpg", "utf-8")
    box = dict(image_id=1, category_id=1, bbox=[10, 7.5, 20, 15])
    images = [dict(id=1, file_name=f"{written}.jpg")]
    document = dict(images=images, categories=[dict(id=1, name="a")], annotations=[box])
    (tmp_path / "coco.json").write_text(json.dumps(document))
    for name in "list.txt", "coco.json":
        assert LoadImagesAndLabels(tmp_path / name, 64).labels[0].tolist() == [[0, 0.5, 0.5, 0.5, 0.5]]


def test_a_split_that_a_trainer_took_from_a_windows_yaml(splits):
    assert len(LoadImagesAndLabels(f"{splits}/train\\images", 64)) == 3


def test_a_list_file_from_windows(splits):
    (listing := splits / "train.txt").write_bytes(b'.\\train\\images\\000.jpg\r\n"./train/images/001.jpg"\r\n')
    assert LoadImagesAndLabels(listing).im_files == [str(splits / f"train/images/00{i}.jpg") for i in (0, 1)]


@pytest.mark.parametrize(("fraction", "count"), [(0.5, 11), (0.001, 1), (1, 22), (5, 5), (99, 22)])
def test_fraction_keeps_the_first_images(small, fraction, count):
    assert LoadImagesAndLabels(small, fraction=fraction).im_files == LoadImagesAndLabels(small).im_files[:count]


def test_classes_keep_their_numbers_and_their_polygons(tmp_path):
    text = "0 .1 .1 .5 .1 .3 .6\n2 .5 .5 .2 .2\n2 .2 .2 .9 .2 .4 .7\n1 .3 .3 .8 .3 .5 .9\n"
    write_pair(tmp_path, "a.jpg", noise(32, 32), text)
    write_pair(tmp_path, "b.jpg", noise(32, 32), "1 .3 .3 .8 .3 .5 .9\n")
    whole = LoadImagesAndLabels(tmp_path / "images")
    for classes in 2, [2], np.array([2]), "c":
        dataset = LoadImagesAndLabels(tmp_path / "images", classes=classes, names=["a", "b", "c"])
        assert np.array_equal(dataset.labels[0], whole.labels[0][1:3]) and not len(dataset.labels[1])
        assert np.array_equal(dataset.segments[0], whole.segments[0][1:2]) and not dataset.segments[1]
    merged = LoadImagesAndLabels(tmp_path / "images", classes=[2], single_cls=True, min_items=1)
    assert [rows[:, 0].tolist() for rows in merged.labels] == [[0, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(classes=["cat"]), "has no names"),
        (dict(classes=["cat"], names=map(str, range(22))), "'cat', which is not among"),
        (dict(classes=[-1]), "run from 0"),
        (dict(classes=[0.5]), "numbers or names"),
        (dict(classes=[99], augment=True), r"no labels .* with classes=\[99\]"),
        (dict(split="val"), "chooses from a data.yaml"),
        (dict(image_folder="x"), "is for COCO JSON"),
        (dict(fraction=0), "fraction"),
    ],
)
def test_bad_options_are_refused(small, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LoadImagesAndLabels(small, **options)


@pytest.fixture
def coco(tmp_path):
    for name in "ab":
        write_pair(tmp_path, f"train/{name}.jpg", texture(100, 50), None)
    return {
        "images": [dict(id=i, file_name=f"{name}.jpg", width=100, height=50) for i, name in ((9, "b"), (4, "a"))],
        "categories": [dict(id=90, name="café"), dict(id=7, name="dog")],
        "annotations": [
            dict(image_id=9, category_id=7, bbox=[0, 0, 50, 50]),
            dict(image_id=4, category_id=90, bbox=[10, 10, 20, 30], segmentation=[[10.4, 10, 30, 10, 20, 40]]),
            dict(image_id=4, category_id=7, bbox=[50, 0, 50, 25], iscrowd=0, segmentation={"counts": "a1"}),
            dict(image_id=4, category_id=7, bbox=[0, 0, 99, 49], iscrowd=1),
        ],
    }


def from_coco(root, content, encoding="utf-8", **options):
    (path := root / "annotations" / "instances_train.json").parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False), encoding)
    return LoadImagesAndLabels(path, 64, **options)


def assert_clean(dataset):
    assert [os.path.basename(path) for path in dataset.im_files] == ["a.jpg", "b.jpg"] and not dataset.problems
    np.testing.assert_allclose(dataset.labels[0], [[1, 0.2, 0.5, 0.2, 0.6], [0, 0.75, 0.25, 0.5, 0.5]], atol=1e-6)
    np.testing.assert_allclose(dataset.labels[1], [[0, 0.25, 0.5, 0.5, 1]], atol=1e-6)
    assert dataset.names == ["dog", "café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_gives_yolo_rows(tmp_path, coco, encoding, caplog):
    write_pair(tmp_path, "train/a.jpg", texture(100, 50), "a label file that is not used")
    assert_clean(dataset := from_coco(tmp_path, coco, encoding))
    assert dataset.category_ids == [7, 90] and [dataset.image_ids[path] for path in dataset.im_files] == [4, 9]
    np.testing.assert_allclose(dataset.segments[0], [[[0.1, 0.2], [0.3, 0.2], [0.198, 0.8]]], atol=1e-3)
    assert "1 crowd annotations are not used" in caplog.text


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("images", lambda image: {"file_name": "C:\\Users\\me\\" + image["file_name"]}),
        ("images", lambda image: {"width": None, "height": None}),
        ("images", lambda image: {"id": str(image["id"]), "width": "100"}),
        ("annotations", lambda row: {"category_id": float(row["category_id"]), "bbox": list(map(str, row["bbox"]))}),
        ("annotations", lambda row: {"segmentation": [[0, 0, 1, 1, 0, 1]]}),
        ("annotations", lambda row: {"segmentation": [[None]]}),
    ],
)
def test_coco_as_tools_write_it(tmp_path, coco, table, change):
    coco[table] = [record | change(record) for record in coco[table]]
    assert_clean(from_coco(tmp_path, coco))


def test_coco_images_that_were_resized_later(tmp_path, coco):
    write_pair(tmp_path, "train/a.jpg", texture(67, 33), None)
    assert_clean(from_coco(tmp_path, coco))


def test_a_polygon_in_parts_without_a_bbox(tmp_path, coco):
    parts = [[0, 0, 10, 0, 0, 10], [90, 40, 100, 50, 90, 50], [0, 40, 10, 50, 0, 50]]
    coco["annotations"] = [dict(image_id=4, category_id=7, segmentation=parts)]
    dataset = from_coco(tmp_path, coco)
    np.testing.assert_allclose(dataset.labels[0], [[0, 0.5, 0.5, 1, 1]])
    x, y = (dataset.segments[0][0] * (100, 50)).T
    assert abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 == pytest.approx(150, abs=0.01)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled", ["as stored", "upright"])
def test_coco_boxes_follow_an_exif_turn(tmp_path, coco, orientation, labelled):
    pixels, exif = np.zeros((48, 96, 3), np.uint8), Image.Exif()
    pixels[8:16, 16:48], exif[274] = 255, orientation
    path, _ = write_pair(tmp_path, "train/a.jpg", pixels, None, exif=exif, quality=100)
    upright = ImageOps.exif_transpose(Image.open(path)).convert("L").point(lambda level: 255 * (level > 128))
    x0, y0, x1, y1 = upright.getbbox()
    size, box = ((96, 48), [16, 8, 32, 8]) if labelled == "as stored" else (upright.size, [x0, y0, x1 - x0, y1 - y0])
    coco["images"][1].update(width=size[0], height=size[1])
    coco["annotations"] = [dict(image_id=4, category_id=7, bbox=box)]
    row = from_coco(tmp_path, coco).labels[0][0, 1:] * (48, 96, 48, 96)
    np.testing.assert_allclose(row, [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], atol=1e-4)


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("images", dict(file_name="gone.jpg"), "gone.jpg: .*No such file"),
        ("images", dict(width=50, height=100), "given as 50x100, but the image is 100x50"),
        ("annotations", dict(category_id=8), r"annotations\[0\]: its category_id 8"),
        ("annotations", dict(bbox=[1, 2, -3, 4]), "its bbox is"),
        ("annotations", dict(bbox=[1, 2, float("nan"), 4]), "its bbox is"),
        ("annotations", dict(bbox=None), "its bbox is None"),
        ("annotations", dict(bbox=[200, 0, 5, 5]), "wholly outside"),
    ],
)
def test_a_bad_coco_entry_leaves_out_only_its_image(tmp_path, coco, table, change, cause, caplog):
    coco[table][0].update(change)
    dataset = from_coco(tmp_path, coco)
    assert [len(rows) for rows in dataset.labels] == [2] and len(dataset.problems) == 1
    assert re.search(cause, caplog.text)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda coco: json.dumps(coco)[:-9], "not valid JSON"),
        (lambda coco: "[" * 100_000, "nested too deeply"),
        (lambda coco: coco["annotations"], "no list of images"),
        (lambda coco: coco | {"images": []}, "lists no images"),
        (lambda coco: coco | {"images": coco["images"] * 2}, "two images have the id 9"),
        (lambda coco: coco | {"annotations": [{"image_id": 4}]}, r"annotations\[0\] has no category_id"),
        (lambda coco: coco | {"annotations": [coco["annotations"][0] | {"bbox": [0.1] * 4}]}, "are in pixels"),
    ],
)
def test_a_bad_coco_file_is_refused_by_name(tmp_path, coco, spoil, message):
    with pytest.raises(BadFileError, match=rf"instances_train\.json: .*{message}"):
        from_coco(tmp_path, spoil(coco))


def test_a_nul_in_a_coco_file_name_is_refused_by_name(tmp_path):
    (file := tmp_path / "coco.json").write_text(json.dumps(dict(images=[dict(id=1, file_name="a\0")], categories=[])))
    with pytest.raises(BadFileError, match=r"coco\.json.*NUL"):
        LoadImagesAndLabels(file, 64)


def test_coco_without_annotations_is_all_background(tmp_path, coco):
    del coco["annotations"]
    assert [len(rows) for rows in from_coco(tmp_path, coco).labels] == [0, 0]


def test_the_image_folder_is_never_a_guess_between_two(tmp_path, coco):
    (tmp_path / "images/train").rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match="image_folder="):
        from_coco(tmp_path, coco)
    (tmp_path / "train").symlink_to("elsewhere")
    assert_clean(from_coco(tmp_path, coco))
    for name in "ab":
        write_pair(tmp_path, f"train/{name}.jpg", texture(100, 50), None)
    with pytest.raises(BadFileError, match="could be in"):
        from_coco(tmp_path, coco)
    assert_clean(from_coco(tmp_path, coco, image_folder=tmp_path / "elsewhere"))


def test_names_number_the_categories(tmp_path, coco):
    dataset = from_coco(tmp_path, coco, names=["café", "cat", "dog"])
    assert dataset.labels[0][:, 0].tolist() == [0, 2] and dataset.category_ids == [90, None, 7]
    listed = from_yaml(tmp_path, "val: annotations/instances_train.json\nnames: [café, cat, dog]")
    assert np.array_equal(listed.labels[0], dataset.labels[0])
    with pytest.raises(BadFileError, match="objects of 'café'"):
        from_coco(tmp_path, coco, names=["dog"])


def test_coco_is_parsed_again_only_when_it_changes(tmp_path, coco, monkeypatch):
    path = from_coco(tmp_path, coco).path
    settle()
    LoadImagesAndLabels(path)
    with monkeypatch.context() as patch:
        patch.delattr(coco_file, "_parse")
        assert_clean(LoadImagesAndLabels(path))
    coco["annotations"][0]["category_id"] = 90
    assert from_coco(tmp_path, coco).labels[1][0, 0] == 1


def test_real_coco_json_equals_its_yolo_labels(shared):
    ours = LoadImagesAndLabels(shared / "coco128/annotations/instances_train2017.json")
    theirs = LoadImagesAndLabels(shared / "coco128/data.yaml", split="train")
    assert ours.names == theirs.names and not ours.problems
    rows = dict(zip(theirs.im_files, theirs.labels, strict=True))
    pairs = [(own, rows[path]) for path, own in zip(ours.im_files, ours.labels, strict=True) if len(rows.get(path, ()))]
    assert len(pairs) > 120 and sum(map(len, ours.segments)) > 0.95 * sum(map(len, ours.labels))
    for own, other in pairs:
        assert len(own) == len(other) and abs(own[:, None] - other).max(axis=2).min(axis=1).max() < 1e-4
