"""Detection data: folders and lists of images with YOLO's labels, data.yaml, and COCO JSON."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fastdl._errors import Problem
from fastdl.cli import decoding, pictures
from fastdl.cli.layouts import yolo_stock
from fastdl.cli.layouts.base import WHOLE, Data, Findings, Settings, split_names, subfolders
from fastdl.cli.terminal import counted
from fastdl.detection import LoadImagesAndLabels, data_yaml
from fastdl.detection.catalogue import collect
from fastdl.detection.files import label_path
from fastdl.detection.labels import read_labels
from fastdl.detection.profiles import YOLOV5
from fastdl.detection.scan import label_files
from fastdl.loader import DataLoader

_YAML_NAMES = "data.yaml", "data.yml", "dataset.yaml", "dataset.yml"


def _places(path: str) -> dict[str, str]:
    """Each split's folder or file, if `path` is in one of the usual arrangements."""
    if not os.path.isdir(path):
        if _is_yaml(path):
            return dict.fromkeys(data_yaml.splits_of(path) or ["train"], path)
        if path.lower().endswith(YOLOV5.suffixes):
            raise ValueError(f"{path} is a single image; name the folder of its data set")
        return {WHOLE: path}
    inside = subfolders(path)
    if described := _description(path):
        return _places(described)
    images = os.path.join(path, "images")
    splits = split_names(names := subfolders(images))
    annotated = sorted(Path(path).glob("annotations/instances_*.json"))
    if {"images", "labels"} <= set(inside) or (splits and not annotated):
        whole = len(splits) < len(names) or not splits or _holds_images(images)
        return {WHOLE: images} if whole else {name: os.path.join(images, name) for name in splits}
    files = {file.stem.rpartition("_")[2]: str(file) for file in annotated}
    for name in split_names(inside):  # as Roboflow exports them
        if os.path.isfile(file := os.path.join(path, name, "_annotations.coco.json")):
            files[name] = file
        elif {"images", "labels"} <= set(subfolders(os.path.join(path, name))):
            files[name] = os.path.join(path, name, "images")
    return {name: files[name] for name in (*split_names(files), *files)}


def _description(folder: str) -> str | None:
    """The data.yaml, or else the only YAML file that names classes and training data."""
    for name in _YAML_NAMES:
        if os.path.isfile(file := os.path.join(folder, name)):
            return file
    files = []
    for file in filter(_is_yaml, (os.path.join(folder, name) for name in os.listdir(folder) if name[0] != ".")):
        with contextlib.suppress(OSError):  # some other program's
            files += [file] if data_yaml.read_split(file, "train").names else []
    return files[0] if len(files) == 1 else None


def _is_yaml(path: str) -> bool:
    return path.lower().endswith(data_yaml.SUFFIXES) and not os.path.isdir(path)


def _holds_images(folder: str) -> bool:
    return any(name.lower().endswith(YOLOV5.suffixes) and not name.startswith(".") for name in os.listdir(folder))


def _named_fully(folder: str) -> str:
    """Labels are found by the `images` in a path, which one such as "." would hide."""
    return folder if "images" in Path(folder).parts else os.path.abspath(folder)


def _label_folder(folder: str) -> str:
    return os.path.dirname(label_path(os.path.join(folder, "any.jpg")))


def recognises(path: str) -> bool:
    if _places(path):
        return True
    folder = _named_fully(path)
    has_labels = _label_folder(folder) != folder.rstrip("/") and os.path.isdir(_label_folder(folder))
    return has_labels or (_holds_images(folder) and not subfolders(folder))


class Layout(Data):
    layout, batch_size, size = "yolo", 16, 640
    class_heading = "Class", "Boxes"

    def __init__(self, path: str, image_folder: str | None = None) -> None:
        self.path, self._image_folder = path, image_folder
        self._places = _places(path) or {WHOLE: _named_fully(path)}
        self.splits = list(self._places)
        first = self._places[self.splits[0]]
        self.title = (
            "COCO JSON" if first.lower().endswith(".json") else "YOLO" + f" ({Path(first).name})" * _is_yaml(first)
        )

    def _options(self, split: str) -> dict[str, Any]:
        return dict(split=split if _is_yaml(self._places[split]) else None, image_folder=self._image_folder)

    def _sources(self, split: str) -> list[str]:
        place = self._places[split]
        return data_yaml.read_split(place, split).places if _is_yaml(place) else [place]

    def image_folders(self) -> list[Path]:
        folders: list[Path] = []
        for split in self.splits:
            with contextlib.suppress(OSError):  # a split that is not there
                folders += map(Path, filter(os.path.isdir, self._sources(split)))
        return folders

    def inspect(self, split: str, found: Findings) -> None:
        catalogue = collect([self._places[split]], YOLOV5, quiet=True, **self._options(split))
        refused, is_coco = catalogue.scan.problems, catalogue.image_ids is not None
        paths = [*catalogue.images, *(problem.path for problem in refused)]
        undecodable = decoding.undecodable(paths, split)
        found.problems += _faults(refused, undecodable, is_coco)

        kept = np.array([i for i, path in enumerate(catalogue.images) if path not in undecodable], np.int64)
        good = catalogue.scan.take(kept)
        _, missing, empty, duplicated, _ = good.counts().tolist()
        found.good = len(kept)
        found.counts.update(boxes=len(good.boxes.data), unlabelled=missing, empty=empty, with_duplicates=duplicated)
        found.sizes.update(f"{width}x{height}" for width, height in good.pairs["size"].tolist())
        found.classes.update(dict.fromkeys(enumerate(catalogue.names or ()), 0))
        numbers, counts = np.unique(good.boxes.data[:, 0].astype(np.int64), return_counts=True)
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            found.classes[number, catalogue.names[number] if catalogue.names else str(number)] = count

        place = self._places[split]
        if found.good and not len(good.boxes.data) and "train" in (Path(place).name if split == WHOLE else split):
            found.problems.append(Problem(place, "no image has a box, so the loader would refuse to train"))
        if missing:
            example = label_path(catalogue.images[kept[np.argmin(good.pairs["found"])]])
            found.warnings.append(
                f"no label file for {counted(missing, 'image')}, taken as background; one is {example}"
            )
        if orphans := _orphans(self._sources(split), paths):
            found.warnings.append(f"no image for {counted(len(orphans), 'label file')}; one is {orphans[0]}")

    def loader(self, split: str, settings: Settings) -> DataLoader[Any]:
        dataset = LoadImagesAndLabels(
            self._places[split], settings.size, settings.batch_size, augment=True, **self._options(split)
        )
        self.recipe = f"mosaics with scale, HSV and flips at {settings.size}, in batches of {settings.batch_size}"
        return DataLoader(
            dataset, settings.batch_size, shuffle=True, collate_fn=dataset.collate_fn, **settings.for_loader()
        )

    def draw(self, loader: Any, batch: Any) -> Image.Image:
        return pictures.draw_boxes(batch[0], batch[1], loader.dataset.names)

    def stock(self, loader: Any, settings: Settings, scratch: Path) -> tuple[str, Iterator[Any]]:
        return yolo_stock.batches(loader.dataset, {failure.name for failure in loader.failures}, settings, scratch)

    def samples_in(self, batch: Any) -> int:
        return len(batch["img"] if isinstance(batch, dict) else batch[0])


def _faults(refused: list[Problem], undecodable: dict[str, str], is_coco: bool) -> list[Problem]:
    """The scan gives one cause for a pair, under its image's name. Here each bad file has its own."""
    faults = [Problem(*fault) for fault in undecodable.items()]
    labels = [] if is_coco else label_files([problem.path for problem in refused])[0]
    present = [path for path in labels if os.path.lexists(path)]
    faults += [Problem(present[i], cause) for i, cause in read_labels(present).causes.items()]
    told = {f"its labels {fault}" for fault in faults}
    for problem in refused:
        is_of_labels = problem.cause.startswith(("its labels", "its entry"))
        if problem.cause not in told and (is_of_labels or problem.path not in undecodable):
            faults.append(problem)
    return faults


def _orphans(sources: list[str], images: list[str]) -> list[str]:
    """Only for whole folders: a list may leave images out on purpose."""
    used = {os.path.normpath(label_path(image)) for image in images}
    files = (file for place in filter(os.path.isdir, sources) for file in Path(_label_folder(place)).rglob("[!.]*.txt"))
    return sorted(str(file) for file in files if os.path.normpath(file) not in used and file.name != "classes.txt")
