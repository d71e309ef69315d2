import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import STILL, difference

pytest.importorskip("ultralytics")

from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.data import YOLODataset, build_yolo_dataset
from ultralytics.models.yolo.detect import DetectionTrainer

import fastdl
from fastdl.detection import LoadImagesAndLabels
from fastdl.detection.ultralytics import Trainer, Validator

MODEL = str(Path(__file__).with_name("tiny.yaml"))
QUICK = dict(imgsz=64, batch=8, nbs=8, device="cpu", plots=False, verbose=False, exist_ok=True)


def trainer(kind, data, **settings):
    made = kind(overrides={**QUICK, "model": MODEL, "data": str(data), "project": str(data.parent), **settings})
    made.setup_model()
    return made


def both_loaders(data, mode, **settings):
    trainers = [trainer(kind, data, **settings) for kind in (Trainer, DetectionTrainer)]
    return [made.get_dataloader(made.data[mode], 4, -1, mode) for made in trainers]


class Recording(Trainer):
    def preprocess_batch(self, batch):
        vars(self).setdefault("seen", {}).setdefault(self.epoch, []).append(dict(batch))
        return super().preprocess_batch(batch)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """Ultralytics' own data set cannot be built during this run."""
    model = YOLO(MODEL)
    settings = dict(epochs=70, close_mosaic=60, scale=0.0, translate=0.0, optimizer="AdamW", lr0=0.01, val=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(YOLODataset, "__init__", lambda *_, **__: pytest.fail("the stock data set was built"))
        settings |= QUICK | dict(plots=True, cls_pw=0.5, project=str(tmp_path_factory.mktemp("runs")))
        model.train(data=str(data), trainer=Recording, **settings)
    return model


def test_it_trains_validates_and_plots(trained):
    run = trained.trainer
    assert isinstance(run.validator.dataloader, fastdl.DataLoader) and "Native" in run.train_loader.explain()
    assert run.validator.seen == 21 and trained.metrics.box.map50 > 0.05
    assert all((run.save_dir / name).exists() for name in ("labels.jpg", "train_batch0.jpg", "val_batch0_labels.jpg"))


def test_close_mosaic_applies_from_its_first_batch(trained):
    dataset = trained.trainer.train_loader.dataset
    own = {label["im_file"]: len(label["cls"]) for label in dataset.labels}
    for epoch, closed in (9, False), (10, True):
        for batch in trained.trainer.seen[epoch]:
            most = [own[path] for path in batch["im_file"]]
            assert (np.bincount(batch["batch_idx"].int(), minlength=len(most)) <= most).all() == closed


@pytest.mark.parametrize("settings", [{}, dict(rect=False), dict(classes=[0, 2]), dict(single_cls=True)], ids=str)
def test_both_validators_agree_on_map(trained, data, settings):
    settings = QUICK | settings | dict(data=str(data), project=str(data.parent))
    ours, theirs = (YOLO(trained.trainer.best).val(validator=kind, **settings) for kind in (Validator, None))
    assert theirs.box.map50 > 0.05 and ours.nt_per_class.tolist() == theirs.nt_per_class.tolist()
    assert (ours.box.map50, ours.box.map) == pytest.approx((theirs.box.map50, theirs.box.map), abs=0.01)


@pytest.mark.parametrize(
    "settings", [{}, dict(classes=2), dict(classes=[1, 2], single_cls=True), dict(fraction=[1, 0.33])], ids=str
)
def test_validation_batches_equal_the_stock_ones(data, settings):
    def by_file(loader):
        return {
            path: [batch[key][i] for key in ("img", "ori_shape", "ratio_pad")]
            + [torch.hstack([batch["cls"], batch["bboxes"]])[batch["batch_idx"] == i]]
            for batch in loader
            for i, path in enumerate(batch["im_file"])
        }

    ours, theirs = loaders = both_loaders(data, "val", **settings)
    kinds = [{key: getattr(value, "dtype", tuple) for key, value in next(iter(each)).items()} for each in loaders]
    assert kinds[0] == kinds[1] and np.array_equal(ours.dataset.batch_shapes, theirs.dataset.batch_shapes)
    ours, theirs = map(by_file, loaders)
    assert ours.keys() == theirs.keys()
    # Images of equal proportions may lie either side of a batch's end.
    alike = [path for path in ours if ours[path][0].shape == theirs[path][0].shape]
    assert len(alike) > 0.7 * len(ours)
    for path in alike:
        assert difference(ours[path][0], theirs[path][0]).max() <= 1 and ours[path][1:3] == theirs[path][1:3]
        torch.testing.assert_close(ours[path][3], theirs[path][3])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        dict(mosaic=0.5, mixup=0.5, degrees=20.0, shear=5.0, flipud=0.5, scale=(0.8, 2.0)),
        dict(rect=True, mixup=1.0),
        STILL | dict(hsv_h=0.2),
    ],
    ids=str,
)
def test_augmentation_has_the_stock_statistics(data, settings):
    def statistics(dataset):
        rows = []
        for index in range(len(dataset) * 30):
            sample = dataset[index % len(dataset)]
            image, boxes = sample["img"].float(), sample["bboxes"]
            grey = (image == image[0]).all(0).float().mean()
            rows.append([len(boxes), *boxes.sum(0), *image.mean((1, 2)), image.std(), grey])
        return np.array(rows)

    # With its cache on, Ultralytics too draws partners from all images.
    ours, theirs = (statistics(loader.dataset) for loader in both_loaders(data, "train", cache=True, **settings))
    error = np.sqrt((ours.var(0) + theirs.var(0)) / len(ours))
    assert (abs(ours.mean(0) - theirs.mean(0)) < 4 * error + 0.02 * ours.mean(0)).all()


@pytest.mark.parametrize("fraction", [0.5, 0.33, 0.01, 5])
def test_fraction_keeps_the_same_images(data, fraction):
    ours, theirs = both_loaders(data, "train", fraction=fraction)
    assert ours.dataset.im_files == theirs.dataset.im_files


def test_labels_are_the_stock_dicts_and_edits_apply(data):
    made = trainer(Trainer, data, **STILL)
    dataset = made.build_dataset(made.data["train"])
    stock = build_yolo_dataset(get_cfg(), made.data["train"], 4, made.data)
    np.testing.assert_equal(dataset.labels, stock.labels)
    dataset.labels[0] = {"cls": np.array([[2]]), "bboxes": np.array([[0.5, 0.5, 0.5, 0.5]])}
    assert dataset[0]["cls"].tolist() == [[2]]


def test_a_resumed_run_gets_the_batches_of_an_unbroken_one(data, tmp_path):
    def interrupt(run):
        if run.epoch == 1:
            raise KeyboardInterrupt

    settings = QUICK | dict(data=str(data), epochs=4, close_mosaic=1, project=str(tmp_path), trainer=Recording)
    unbroken, broken = YOLO(MODEL), YOLO(MODEL)
    unbroken.train(name="unbroken", **settings)
    broken.add_callback("on_model_save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        broken.train(name="broken", **settings)
    resumed = YOLO(broken.trainer.last)
    resumed.train(resume=True, trainer=Recording)
    assert list(resumed.trainer.seen) == [2, 3]
    for epoch, batches in resumed.trainer.seen.items():
        for ours, expected in zip(batches, unbroken.trainer.seen[epoch], strict=True):
            assert torch.equal(ours["img"], expected["img"]) and torch.equal(ours["bboxes"], expected["bboxes"])


@pytest.mark.parametrize("setting", [dict(cutmix=0.1), dict(copy_paste=0.1), dict(bgr=0.1), dict(task="segment")])
def test_a_setting_that_is_not_implemented_is_refused_by_name(data, setting):
    with pytest.raises(NotImplementedError, match=next(iter(setting))):
        trainer(Trainer, data, **setting)


def test_grey_data_and_other_tasks_are_refused(data, tmp_path):
    (grey := tmp_path / "grey.yaml").write_text(data.read_text() + "channels: 1\n")
    with pytest.raises(NotImplementedError, match="channels=1"):
        trainer(Trainer, grey)
    with pytest.raises(NotImplementedError, match="task='pose'"):
        YOLO("yolo11n-pose.yaml").val(data=str(data), validator=Validator, project=str(tmp_path))


def test_a_subclass_gives_fastdls_own_options(data):
    class Tuned(Trainer):
        train_options = {"mosaic_partners": "batch"}  # noqa: RUF012
        loader_options = {"on_error": "replace"}  # noqa: RUF012

    made = trainer(Tuned, data, cache="ram", compile=True)
    loader = made.get_dataloader(made.data["train"], 8)
    assert (loader.dataset.mosaic_partners, loader.on_error) == ("batch", "replace") and loader.dataset.cache
    assert [len(batch["img"]) for batch in loader] == [8, 8]


def test_download_is_never_run(tmp_path):
    mark = tmp_path / "ran"
    (data := tmp_path / "data.yaml").write_text(f"train: a\nval: a\nnames: [a]\ndownload: open({str(mark)!r}, 'w')\n")
    with pytest.raises((FileNotFoundError, RuntimeError), match="never runs"):
        trainer(Trainer, data)
    with pytest.raises(FileNotFoundError, match="never runs"):
        YOLO(MODEL).val(data=str(data), validator=Validator, project=str(tmp_path))
    assert not mark.exists()


def test_augmentations_run_and_outlast_close_mosaic(data, tmp_path):
    albumentations = pytest.importorskip("albumentations")
    model = YOLO(MODEL)
    settings = dict(epochs=2, close_mosaic=1, project=str(tmp_path), augmentations=[albumentations.ToGray(p=1)])
    model.train(data=str(data), trainer=Recording, **QUICK, **settings)
    images = torch.cat([batch["img"] for batches in model.trainer.seen.values() for batch in batches])
    assert len(images) == 42 and torch.equal(images[:, 0], images[:, 1])


@pytest.mark.parametrize("ranks", [2, 4, 7])
def test_ranks_validate_each_image_once(data, monkeypatch, ranks):
    made, seen = trainer(Trainer, data), []
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    for rank in range(ranks):
        monkeypatch.setenv("RANK", str(rank))
        share = [path for batch in made.get_dataloader(made.data["val"], 4, rank, "val") for path in batch["im_file"]]
        assert share
        seen += share
    assert len(seen) == len(set(seen)) == 21


def test_the_relaunch_for_several_devices_keeps_the_trainer(data, tmp_path):
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), MODEL, data, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (json.loads((tmp_path / "run" / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert all(module.startswith("fastdl") for module in first["loaders"] + second["loaders"])
    assert first["epochs"][0] != first["epochs"][1]
    for ours, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert len(ours) == len(theirs) == 11 and len({*ours, *theirs}) == 21
    assert first["objects"] == sum(map(len, LoadImagesAndLabels(data).labels))


def test_importing_ultralytics_leaves_image_folders_native(data):
    folder = torchvision.datasets.ImageFolder(data.parent / "images", torchvision.transforms.ToTensor())
    assert fastdl.DataLoader(folder).explain().startswith("Native")
