"""What the commands ask of a layout."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from PIL import Image

from fastdl._errors import Problem
from fastdl.images.listing import is_folder, is_litter
from fastdl.loader import DataLoader

WHOLE = "all"  # the split of a data set that has none

_SPLIT_NAME = re.compile(r"(train|training|val|valid|validation|test|testing)([-_]?\d+)?", re.IGNORECASE)


class Settings(NamedTuple):
    batch_size: int
    size: int
    seed: int
    workers: int | None = None

    def for_loader(self) -> dict[str, Any]:
        return dict(num_workers=self.workers, seed=self.seed, on_error="skip")


@dataclass
class Findings:
    """What `check` has learnt of a split. The counts are of what is good."""

    good: int = 0
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    classes: Counter[tuple[int, str]] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)


class Data(ABC):
    """A user's data set. Nothing here writes to it."""

    layout: ClassVar[str]
    batch_size: ClassVar[int]
    size: ClassVar[int]
    item: ClassVar[str] = "image"
    class_heading: ClassVar[tuple[str, str]] = "Class", "Images"
    # For each of the loader's stats, what to do if that is the largest.
    remedies: ClassVar[dict[str, str]] = {
        "reading": "Move the data to a faster disk, or pass cache='disk' or 'ram', so that each file is read once.",
        "decoding": "Pass cache='ram' or 'disk', so that each image is decoded once, or store smaller JPEGs.",
        "rendering": "Use more cores, a smaller size or uint8 batches; a cache would gain little.",
    }

    path: str
    title: str
    splits: list[str]  # training's first
    recipe: str  # what the latest `loader` does

    @abstractmethod
    def inspect(self, split: str, found: Findings) -> None: ...

    @abstractmethod
    def loader(self, split: str, settings: Settings) -> DataLoader[Any]:
        """With the usual training recipe. It skips bad files."""

    @abstractmethod
    def draw(self, loader: DataLoader[Any], batch: Any) -> Image.Image: ...

    @abstractmethod
    def stock(self, loader: DataLoader[Any], settings: Settings, scratch: Path) -> tuple[str, Iterator[Any]]:
        """The name and the endless batches of what `loader` replaces. Whatever writes must work in `scratch`."""

    def image_folders(self) -> list[Path]:
        """Those in which, at any depth, a new picture would join the data."""
        return []

    def samples_in(self, batch: Any) -> int:
        return len(batch[0])

    def chosen_splits(self, split: str | None) -> list[str]:
        if split is not None and split not in self.splits:
            known = "it is not divided" if self.splits == [WHOLE] else f"its splits are {', '.join(self.splits)}"
            raise ValueError(f"{self.path} has no split {split!r}; {known}")
        return self.splits if split is None else [split]


def subfolders(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        return []
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if is_folder(entry) and not is_litter(entry.name))


def split_names(names: Iterable[str]) -> list[str]:
    """Those like train, val2017 or test, in that order."""
    return sorted(filter(_SPLIT_NAME.fullmatch, names), key=lambda name: "rae".index(name[1].lower()))


def forever(batches: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from batches


def under_torch(dataset: Any, like: DataLoader[Any], settings: Settings, **options: Any) -> Iterator[Any]:
    """torch's loader, over the batches that `like` would make. It never pauses between epochs."""
    order = forever(like.batch_sampler or ())
    return iter(torch.utils.data.DataLoader(dataset, batch_sampler=order, num_workers=settings.workers or 0, **options))
