"""S3DIS rooms: flat `.npy` files, Pointcept's folders or Stanford's text. Area 5 is for validation."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from fastdl import pointcloud as pc
from fastdl._errors import Problem
from fastdl.cli.layouts.base import Data, Findings, Settings, under_torch
from fastdl.cli.terminal import cause_of, progress
from fastdl.loader import DataLoader
from fastdl.pointcloud import reference
from fastdl.pointcloud.layouts import area_of, class_name, layout_of, s3dis_rooms
from fastdl.pointcloud.picture import draw_points
from fastdl.pointcloud.room import Array

_TEST_AREA, _VOXEL_SIZE, _VOXEL_MAX = 5, 0.04, 80_000
_IGNORED_LABELS = -1, 255  # Pointcept's, and Point Transformer's


def recognises(path: str) -> bool:
    with contextlib.suppress(OSError):
        for room in s3dis_rooms(path).values():
            with contextlib.suppress(OSError):
                return bool(layout_of(room))
    return False


def _copied_room(dataset: pc.S3DIS, good: list[int], index: int) -> list[Array]:
    """Whole and in double precision, as Point Transformer takes it. A good room stands in for a bad one."""
    return [array.astype(np.float64) for array in dataset.room(good[index % len(good)])]


class Layout(Data):
    layout, title, batch_size, size = "s3dis", "S3DIS", 4, 400
    item, class_heading = "room", ("Class", "Points")
    remedies: ClassVar[dict[str, str]] = {
        "reading": "Each room is read once, so raise --seconds; if it stays so, move the data to a faster disk.",
        "rendering": "That is the sampling of points. Use more cores, or store rooms with fewer points.",
    }

    def __init__(self, path: str) -> None:
        self.path, self._rooms = path, s3dis_rooms(path)
        self.splits = sorted({"val" if area_of(name) == _TEST_AREA else "train" for name in self._rooms})

    def _dataset(self, split: str, *arguments: Any) -> pc.S3DIS:
        return pc.S3DIS(split, self.path, _TEST_AREA, _VOXEL_SIZE, _VOXEL_MAX, *arguments)

    def inspect(self, split: str, found: Findings) -> None:
        dataset, found.counts["points"] = self._dataset(split), 0
        with progress(split, len(dataset), "rooms") as bar:
            for index, name in enumerate(dataset.data_list):
                try:
                    dataset[index]  # a stray point can lie too far off for the grid
                    self._count(self._rooms[name], *dataset.room(index)[1:], found)
                except OSError as error:
                    found.problems.append(Problem(str(error.filename or self._rooms[name]), cause_of(error)))
                bar.update()

    def _count(self, path: str, colour: Array, label: Array, found: Findings) -> None:
        kind, files = layout_of(path)
        found.good += 1
        found.counts["points"] += len(label)
        least = 10 ** (len(str(len(label))) - 1)
        found.sizes[f"{least:,} to {10 * least - 1:,} points"] += 1

        numbers, counts = (values.astype(np.int64).tolist() for values in np.unique(label, return_counts=True))
        # Converters to the flat layout disagree on the order of the classes.
        names = {} if kind == "table" else dict(enumerate(pc.CLASSES))
        for number, count in zip(numbers, counts, strict=True):
            found.classes[number, names.get(number, str(number))] += count

        if odd := [number for number in numbers if not 0 <= number < len(pc.CLASSES) and number not in _IGNORED_LABELS]:
            found.warnings.append(f"{path}: it has labels outside 0 to {len(pc.CLASSES) - 1}, such as {odd[0]}")
        low, high = colour.min(), colour.max()
        if low < 0 or not 1 < high <= 255:
            found.warnings.append(f"{path}: its colours run from {low:g} to {high:g}; 0 to 255 is expected")
        for file in files if kind == "objects" else ():
            if class_name(file) not in pc.CLASSES:
                found.warnings.append(f"{file}: {class_name(file)!r} is not a class, so its points count as clutter")

    def loader(self, split: str, settings: Settings) -> DataLoader[Any]:
        colour = pc.ChromaticAutoContrast(), pc.ChromaticTranslation(), pc.ChromaticJitter()
        dataset = self._dataset(split, pc.Compose([pc.RandomScale(), *colour, pc.HueSaturationTranslation()]), True)
        self._side = settings.size
        self.recipe = (
            f"Point Transformer's transforms, voxels of {_VOXEL_SIZE} and crops of {_VOXEL_MAX:,} points, "
            f"in batches of {settings.batch_size}"
        )
        return DataLoader(dataset, settings.batch_size, shuffle=True, collate_fn=pc.collate_fn, **settings.for_loader())

    def draw(self, loader: Any, batch: Any) -> Image.Image:
        return draw_points(batch, self._side, self.samples_in(batch))

    def stock(self, loader: Any, settings: Settings, scratch: Path) -> tuple[str, Iterator[Any]]:
        dataset, good = loader.dataset, []
        for index in range(len(dataset)):
            with contextlib.suppress(OSError):
                dataset.room(index)
                good.append(index)
        recipe = dataset.split, _VOXEL_SIZE, _VOXEL_MAX, reference.stock_transform, True
        rooms = reference.Rooms(partial(_copied_room, dataset, good), len(dataset), *recipe)
        return "torch and NumPy", under_torch(rooms, loader, settings, collate_fn=reference.collate_fn)

    def samples_in(self, batch: Any) -> int:
        return len(batch[3])
