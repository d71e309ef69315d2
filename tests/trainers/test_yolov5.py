import csv
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("yolov5")

import yolov5
from yolov5 import train

import fastdl.detection

MODEL = Path(yolov5.__file__).parent / "models" / "yolov5n.yaml"


@pytest.mark.parametrize(
    "options", [{}, dict(image_weights=True, cache="ram"), dict(rect=True, single_cls=True)], ids=str
)
def test_its_training_loop_runs_with_only_the_loader_swapped(data, tmp_path, monkeypatch, options):
    # YOLOv5 7.0 predates NumPy 2.4 and torch 2.6, whatever its loader.
    monkeypatch.setattr(np, "trapz", np.trapezoid, raising=False)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    monkeypatch.setattr(train, "check_git_status", lambda: None, raising=False)  # it would fetch from GitHub

    loaders = []

    def create_dataloader(*arguments, **keywords):
        loader, dataset = fastdl.detection.create_dataloader(*arguments, **keywords)
        loaders.append(loader)
        return loader, dataset

    monkeypatch.setattr(train, "create_dataloader", create_dataloader)
    settings = dict(imgsz=64, epochs=2, batch_size=8, device="cpu", project=str(tmp_path), name="run", noplots=True)
    train.run(data=str(data), cfg=str(MODEL), weights="", **settings, **options)

    with open(tmp_path / "run" / "results.csv") as file:
        epochs = list(csv.DictReader(file, skipinitialspace=True))
    assert len(epochs) == 2 and all(
        0 < float(row[f"{part}/box_loss"]) < 1 for row in epochs for part in ("train", "val")
    )
    # The last of the three validations is that of the saved weights.
    assert [loader.stats().batches for loader in loaders] == [2 * 3, 3 * 2]
