"""A folder for each class, perhaps within a folder for each split."""

import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from fastdl import transforms
from fastdl._errors import Problem
from fastdl.cli import pictures
from fastdl.cli.decoding import inspect_labelled
from fastdl.cli.layouts.base import WHOLE, Data, Findings, Settings, split_names, subfolders, under_torch
from fastdl.cli.layouts.pillow_files import PillowFiles, torchvision_transforms
from fastdl.cli.terminal import counted
from fastdl.images.folder import IMG_EXTENSIONS, ImageFolder
from fastdl.images.listing import walk
from fastdl.loader import DataLoader

_WINDOWS_LITTER = "Thumbs.db", "desktop.ini"


def recognises(path: str) -> bool:
    names = (name for inner in subfolders(path) for _, files in walk(os.path.join(path, inner)) for name in files)
    return any(name.lower().endswith(IMG_EXTENSIONS) for name in names)


def _steps(T: ModuleType, size: int) -> Any:
    return T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ToTensor()])


class Layout(Data):
    layout, title, batch_size, size = "folder", "image folder", 64, 224

    def __init__(self, path: str) -> None:
        self.path = path
        roots = {name: os.path.join(path, name) for name in split_names(subfolders(path))}
        # A class may be called "train" too, but it would not hold folders.
        self._roots = roots if any(map(subfolders, roots.values())) else {WHOLE: path}
        self.splits = list(self._roots)

    def image_folders(self) -> list[Path]:
        return [Path(root, name) for root in self._roots.values() for name in subfolders(root)]

    def inspect(self, split: str, found: Findings) -> None:
        dataset = ImageFolder(root := self._roots[split], allow_empty=True)
        found.counts["classes"] = len(dataset.classes)
        for target in set(range(len(dataset.classes))).difference(dataset.targets):
            found.problems.append(Problem(os.path.join(root, dataset.classes[target]), "the class has no images"))
        if dataset.classes != (first := subfolders(self._roots[self.splits[0]])) and split != self.splits[0]:
            odd = ", ".join(sorted(set(first).symmetric_difference(dataset.classes))[:5])
            cause = f"its classes differ from those of {self.splits[0]} ({odd}), so their numbers may not match"
            found.warnings.append(f"{root}: {cause}")
        if others := self._left_out(split):
            cause = f"left out {counted(len(others), 'file')} with a suffix that ImageFolder does not take"
            found.warnings.append(f"{cause}; one is {others[0]}")
        if split == self.splits[0] != WHOLE and (others := sorted({*subfolders(self.path)} - {*self.splits})):
            found.warnings.append(f"not checked, since no split has such a name: {', '.join(others[:5])}")
        classes = [(target, dataset.classes[target]) for target in dataset.targets]
        inspect_labelled(dataset, [path for path, _ in dataset.samples], classes, split, found)

    def _left_out(self, split: str) -> list[str]:
        root = self._roots[split]
        return sorted(
            os.path.join(folder, name)
            for inner in subfolders(root)
            for folder, names in walk(os.path.join(root, inner))
            for name in names
            if not name.lower().endswith(IMG_EXTENSIONS) and name[0] != "." and name not in _WINDOWS_LITTER
        )

    def loader(self, split: str, settings: Settings) -> DataLoader[Any]:
        dataset = ImageFolder(self._roots[split], _steps(transforms, settings.size), allow_empty=True)
        if not len(dataset):
            raise FileNotFoundError(f"{self._roots[split]} has no images in its class folders")
        self.recipe = f"random resized crops and flips at {settings.size}, in batches of {settings.batch_size}"
        return DataLoader(dataset, settings.batch_size, shuffle=True, **settings.for_loader())

    def draw(self, loader: Any, batch: Any) -> Image.Image:
        tiles = list(map(pictures.as_picture, batch[0]))
        for tile, target in zip(tiles, batch[1].tolist(), strict=True):
            pictures.caption(tile, 2, 2, target, loader.dataset.classes[target])
        return pictures.sheet(tiles, 8)

    def stock(self, loader: Any, settings: Settings, scratch: Path) -> tuple[str, Iterator[Any]]:
        files = PillowFiles(loader.dataset.samples, _steps(torchvision_transforms(), settings.size))
        return "torch and torchvision", under_torch(files, loader, settings)
