"""Trains a small detector and a small classifier with the stock loaders and with fastdl's, and compares them.

Rewrites the table in docs/learning.md, and docs/images/learning.png. `make learning` runs it.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms

import fastdl
from fastdl._machine import usable_cores
from fastdl.cli.synthetic import CLASSES, write_dataset
from fastdl.detection import LoadImagesAndLabels

REPOSITORY = Path(__file__).resolve().parents[1]
TRAINERS = REPOSITORY / "tests" / "trainers"
SIZES = ((320, 240), (240, 320), (320, 214))
COLOURS = {"stock": "tab:gray", "fastdl": "tab:blue"}


class Run(NamedTuple):
    scores: list[float]  # on the validation split, after each epoch
    seconds: float


def write_data(root, train, val):
    """Scenes of shapes for the detector, and each shape cut out into its class's folder for the classifier."""
    scenes = LoadImagesAndLabels(write_dataset(root, train + val, SIZES))
    for split, part in ("train", slice(train)), ("val", slice(train, None)):
        (root / f"{split}.txt").write_text("\n".join(scenes.im_files[part]))
        for path, rows in zip(scenes.im_files[part], scenes.labels[part], strict=True):
            scene = Image.open(path)
            for number, (kind, x, y, width, height) in enumerate(rows):
                corners = np.array([x - 0.7 * width, y - 0.7 * height, x + 0.7 * width, y + 0.7 * height]).clip(0, 1)
                (folder := root / "shapes" / split / CLASSES[int(kind)]).mkdir(parents=True, exist_ok=True)
                shape = scene.resize((96, 96), box=tuple(corners * (scene.size * 2)))
                shape.save(folder / f"{Path(path).stem}-{number}.jpg", quality=90)
    (root / "data.yaml").write_text(f"train: train.txt\nval: val.txt\nnames: {list(CLASSES)}\n")


def train_detector(root, loader, seed, epochs):
    from ultralytics import YOLO

    model, scores = YOLO(TRAINERS / "tiny.yaml"), []
    model.add_callback("on_fit_epoch_end", lambda trainer: scores.append(trainer.metrics["metrics/mAP50(B)"]))
    model.train(
        data=root / "data.yaml",
        trainer=fastdl.detection.ultralytics.Trainer if loader == "fastdl" else None,
        **dict(epochs=epochs, close_mosaic=epochs // 5, imgsz=96, batch=16, nbs=16, seed=seed, device="cpu"),
        **dict(optimizer="AdamW", lr0=0.01, warmup_epochs=0, plots=False, project=root / "runs"),
    )
    return scores[:epochs]  # the last is that of the best weights once more


def train_classifier(root, loader, seed, epochs):
    finish = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    jitter = transforms.ColorJitter(0.3, 0.3, 0.3)
    steps = {
        "train": [transforms.RandomResizedCrop(32, (0.5, 1)), transforms.RandomHorizontalFlip(), jitter, *finish],
        "val": [transforms.Resize(36), transforms.CenterCrop(32), *finish],
    }
    make = fastdl.DataLoader if loader == "fastdl" else torch.utils.data.DataLoader
    train, val = (
        make(
            torchvision.datasets.ImageFolder(root / "shapes" / split, transforms.Compose(steps[split])),
            64,
            shuffle=split == "train",
            num_workers=min(usable_cores(), 4),
            persistent_workers=True,
        )
        for split in steps
    )

    torch.manual_seed(seed)
    blocks = [
        nn.Sequential(nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU())
        for before, after, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 1), (32, 64, 2))
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * 4 * 4, len(CLASSES)))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, epochs * len(train))
    scores = []
    for _ in range(epochs):
        model.train()
        for images, labels in train:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in val)
        scores.append(right / len(val.dataset))
    return scores


def compare(train, root, seeds, epochs):
    runs = {loader: [] for loader in COLOURS}
    for loader in runs:
        train(root, loader, 0, 1)  # imports, compiled kernels and the scans' caches
    for seed in range(seeds):
        for loader in runs:
            start = time.perf_counter()
            runs[loader].append(run := Run(train(root, loader, seed, epochs), time.perf_counter() - start))
            print(f"{train.__name__}, {loader}, seed {seed}: {run.scores[-1]:.3f} in {run.seconds:.1f} s", flush=True)
    return runs


def draw(results, path):
    figure, panels = plt.subplots(1, len(results), figsize=(8, 3), layout="constrained")
    for panel, ((model, metric), by_loader) in zip(panels, results.items(), strict=True):
        for loader, runs in by_loader.items():
            scores = np.array([run.scores for run in runs])
            epochs = np.arange(scores.shape[1]) + 1
            label = f"{loader}, {np.median([run.seconds for run in runs]):.0f} s a run"
            panel.plot(epochs, scores.mean(0), color=COLOURS[loader], label=label)
            panel.fill_between(epochs, scores.min(0), scores.max(0), color=COLOURS[loader], alpha=0.2, linewidth=0)
        panel.set(title=model, xlabel="epoch", ylabel=f"validation {metric}")
        panel.locator_params("x", integer=True)
        panel.legend(loc="lower right", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def table(results, load):
    import ultralytics
    from ultralytics.utils.torch_utils import get_cpu_info

    lines = ["| Model | Loader | Final score of each seed | Mean | Wall time of a run, median |", "|---" * 5 + "|"]
    for (model, metric), by_loader in results.items():
        for loader, runs in by_loader.items():
            finals, seconds = [run.scores[-1] for run in runs], np.median([run.seconds for run in runs])
            each = ", ".join(f"{score:.3f}" for score in finals)
            lines.append(f"| {model}, {metric} | {loader} | {each} | {np.mean(finals):.3f} | {seconds:.1f} s |")
    versions = f"torch {torch.__version__} and Ultralytics {ultralytics.__version__}"
    busy = " Other programs were using the cores, so the times are rough." * (load > usable_cores() / 2)
    return "\n".join([*lines, "", f"Measured on {usable_cores()} cores ({get_cpu_info()}), with {versions}.{busy}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--docs", type=Path, default=REPOSITORY / "docs", help="the folder to write to")
    options, load = parser.parse_args(), os.getloadavg()[0]

    sys.path.append(str(TRAINERS))
    from offline import go_offline

    with tempfile.TemporaryDirectory() as folder:
        go_offline(root := Path(folder))
        os.environ.update(YOLO_VERBOSE="false")
        sys.modules["albumentations"] = None  # where it is installed, the stock loader alone would add its blurs
        write_data(root, train=400, val=100)
        results = {
            ("Detector", "mAP50"): compare(train_detector, root, options.seeds, options.epochs),
            ("Classifier", "accuracy"): compare(train_classifier, root, options.seeds, options.epochs),
        }
    draw(results, options.docs / "images" / "learning.png")
    print(text := table(results, load))
    page = (REPOSITORY / "docs" / "learning.md").read_text()
    (options.docs / "learning.md").write_text(re.sub(r"(?s)(?<=<!-- results -->\n).*(?=<!-- end)", f"{text}\n", page))


if __name__ == "__main__":
    main()
