"""Market-1501, DukeMTMC, VeRi, MSMT17, and others that are laid out like them."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from fastdl import transforms
from fastdl._errors import Problem
from fastdl.cli import pictures
from fastdl.cli.decoding import inspect_labelled
from fastdl.cli.layouts.base import WHOLE, Data, Findings, Settings, subfolders, under_torch
from fastdl.cli.layouts.pillow_files import PillowFiles, torchvision_transforms
from fastdl.cli.terminal import tell
from fastdl.loader import DataLoader
from fastdl.reid import CommDataset, DukeMTMC, Market1501, VeRi
from fastdl.reid.listing import Labelled, from_list, from_names
from fastdl.samplers import PKSampler

_K = 4
_SPLITS = "train", "query", "gallery"
_MARKS = Market1501._folders[0], VeRi._folders[0], "list_train.txt"
_SPLIT_FOLDERS = {*Market1501._folders, *VeRi._folders} - {"query"}
_ANY_CAMERA = range(1 << 16)

Lister = Callable[[list[Problem]], list[Labelled]]


def _homes(path: str) -> list[str]:
    """The folder, or else those in it, that hold a data set."""

    def is_home(folder: str) -> bool:
        return any(os.path.exists(os.path.join(folder, mark)) for mark in _MARKS)

    return [path] if is_home(path) else list(filter(is_home, (os.path.join(path, name) for name in subfolders(path))))


def recognises(path: str) -> bool:
    folder = Path(path).resolve()
    is_query = folder.name == "query" and str(folder.parent) in _homes(str(folder.parent))
    return bool(_homes(path)) or folder.name in _SPLIT_FOLDERS or is_query


def _steps(T: ModuleType, height: int) -> Any:
    size = height, height // 2
    resize = T.Resize(size, T.InterpolationMode.BICUBIC)
    return T.Compose([resize, T.Pad(10), T.RandomCrop(size), T.RandomHorizontalFlip(), T.ToTensor(), T.RandomErasing()])


class Layout(Data):
    layout, batch_size, size = "reid", 64, 256
    class_heading = "Identity", "Images"

    def __init__(self, path: str) -> None:
        homes = _homes(path)
        if len(homes) > 1:
            raise ValueError(f"{path} holds several data sets; name one of {', '.join(homes)}")
        self.path, self.title = homes[0] if homes else path, "re-ID"
        self._folders: list[str] = []
        self._listers: dict[str, Lister] = {}
        if not homes:
            self._add(WHOLE, path, functools.partial(from_names, path, None, _ANY_CAMERA))
        elif os.path.exists(os.path.join(self.path, "list_train.txt")):
            self._add_lists()
        else:
            self._add_folders()
        self.splits = list(self._listers)

    def _add(self, split: str, folder: str, lister: Lister) -> None:
        self._folders.append(folder)
        self._listers[split] = lister

    def _add_lists(self) -> None:
        self.title = "re-ID (MSMT17)"
        form = "mask_{}_v2" if "mask_train_v2" in subfolders(self.path) else "{}"
        for split in (*_SPLITS, "val"):
            rows = os.path.join(self.path, f"list_{split}.txt")
            folder = os.path.join(self.path, form.format("train" if split in ("train", "val") else "test"))
            if split != "val" or os.path.exists(rows):
                self._add(split, folder, functools.partial(from_list, rows, folder))

    def _add_folders(self) -> None:
        """A public data set's limits on identities and cameras hold only under its own name."""
        name = Path(self.path).resolve().name.lower()
        known = next((kind for kind in (Market1501, DukeMTMC, VeRi) if kind.dataset_dir.lower() == name), None)
        limits = (known._pids, known._cameras) if known else (None, _ANY_CAMERA)
        self.title += f" ({known.__name__})" if known else ""
        folders = (VeRi if VeRi._folders[0] in subfolders(self.path) else Market1501)._folders
        for split, folder in zip(_SPLITS, (os.path.join(self.path, name) for name in folders), strict=True):
            self._add(split, folder, functools.partial(from_names, folder, *limits))

    def image_folders(self) -> list[Path]:
        return list(map(Path, self._folders))

    def inspect(self, split: str, found: Findings) -> None:
        items = self._listers[split](found.problems)
        paths, pids, cameras = zip(*items, strict=True)
        found.counts.update(identities=len(set(pids)), cameras=len(set(cameras)))
        inspect_labelled(CommDataset(items), paths, [(pid, str(pid)) for pid in pids], split, found)

    def loader(self, split: str, settings: Settings) -> DataLoader[Any]:
        if settings.batch_size % _K:
            raise ValueError(f"--batch-size must be a multiple of the {_K} images of an identity")
        bad: list[Problem] = []
        items = self._listers[split](bad)
        for problem in bad:
            tell(f"fastdl: warning: Left out {problem}")
        dataset = CommDataset(items, _steps(transforms, settings.size), relabel=False)
        p = min(settings.batch_size // _K, dataset.num_classes)
        sampler = PKSampler([pid for _, pid, _ in items], p, _K, seed=settings.seed)
        self.recipe = (
            f"{p} identities of {_K} images at {settings.size}x{settings.size // 2}, shifted, flipped and erased"
        )
        return DataLoader(dataset, batch_sampler=sampler, **settings.for_loader())

    def draw(self, loader: Any, batch: Any) -> Image.Image:
        tiles, pids = list(map(pictures.as_picture, batch["images"])), batch["targets"].tolist()
        groups = list(map(list(dict.fromkeys(pids)).index, pids))
        for tile, group, pid, camera in zip(tiles, groups, pids, batch["camids"].tolist(), strict=True):
            pictures.caption(tile, 2, 2, group, f"id {pid}, cam {camera + 1}")
        return pictures.sheet(tiles, 4 * _K, list(map(pictures.colour_of, groups)))

    def stock(self, loader: Any, settings: Settings, scratch: Path) -> tuple[str, Iterator[Any]]:
        files = PillowFiles(loader.dataset.img_items, _steps(torchvision_transforms(), settings.size))
        return "torch and torchvision", under_torch(files, loader, settings)

    def samples_in(self, batch: Any) -> int:
        return len(batch["images"] if isinstance(batch, dict) else batch[0])
