"""Data sets of rooms."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastdl._arguments import positive
from fastdl._keys import call_key
from fastdl.loader.native import NativeDataset, Samples
from fastdl.pointcloud.batch import PlannedPoints
from fastdl.pointcloud.layouts import area_of, s3dis_rooms
from fastdl.pointcloud.room import Array, Room
from fastdl.pointcloud.sampling import Sampling, draw_order
from fastdl.pointcloud.store import RoomStore
from fastdl.pointcloud.transforms import AnyTransform, split_chain

AnyPath = str | os.PathLike[str]

_SPLITS = "train", "val", "test"


def _absolute(path: AnyPath) -> str:
    """So that a later change of directory does no harm. `abspath` would get `link/..` wrong."""
    return os.path.join(os.getcwd(), os.path.expanduser(os.fsdecode(path)))


class PointCloudDataset(NativeDataset[Any]):
    """Gives what `data_prepare` makes of each room, `loop` times over.

    A room is a `.npy` or text table with the columns x, y, z, r, g, b, any other features, and label; a folder in
    Pointcept's layout; or a folder with raw `Annotations`. With `pointcept`, samples are Pointcept's dicts.
    """

    _native_work = "voxelised, cropped and transformed"

    def __init__(
        self,
        files: Iterable[AnyPath],
        split: str = "train",
        voxel_size: float | None = 0.04,
        voxel_max: int | None = None,
        transform: AnyTransform | None = None,
        shuffle_index: bool = False,
        loop: int = 1,
        *,
        pointcept: bool = False,
    ) -> None:
        if isinstance(files, str | bytes | os.PathLike):
            raise TypeError(f"files must list the rooms, as sorted(Path(folder).glob('*.npy')) does, not be {files!r}")
        self.split, self.voxel_size, self.voxel_max, self.transform = split, voxel_size, voxel_max, transform
        self.shuffle_index, self.loop, self.pointcept = shuffle_index, positive("loop", loop), pointcept
        self._sampling()
        split_chain(transform)

        # A glob also finds the `._name` files that macOS leaves beside others.
        names = [name for name in map(os.fsdecode, files) if not os.path.basename(name).startswith("._")]
        if not names:
            raise ValueError("files lists no rooms")
        self._paths = {name: self._locate(name) for name in names}
        self.data_list, self.data_idx = names, np.arange(len(names))
        self._store = RoomStore()
        self._store.convert(list(self._paths.values()))

    def __len__(self) -> int:
        return len(self.data_idx) * self.loop

    def room(self, index: int) -> tuple[Array, Array, Array]:
        """The whole room of an item, as stored: read-only `(coord, feat, label)`."""
        room = self._open(index)
        try:
            room.cloud.check()
        except ValueError as error:
            raise room.error(str(error)) from None
        return room.coord, room.feat, room.label

    def _locate(self, name: str) -> str:
        return _absolute(name)

    def _open(self, index: int) -> Room:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is outside a data set of {len(self)} samples")
        name = self.data_list[self.data_idx[index % len(self.data_idx)]]
        return self._store.open(self._paths.get(name) or self._locate(name))

    def _sampling(self) -> Sampling:
        return Sampling.of(self.split, self.voxel_size, self.voxel_max, self.shuffle_index, self.pointcept)

    def _plan(
        self, indices: Sequence[int], key: int, position: int, among: Sequence[int] | None = None
    ) -> PlannedPoints:
        sampling, orders = self._sampling(), []
        for slot, index in enumerate(map(int, indices)):
            room, lap = self._open(index), index % len(self) // len(self.data_idx)
            orders.append(draw_order(room, self.transform, sampling, key, position + slot, lap))
        return PlannedPoints(orders, sampling)

    def _load(self, indices: Sequence[int]) -> Samples:
        # Not in shared memory, where even the room that the samples leave unused would be taken.
        return self._plan(indices, call_key(), 0).load_here()

    def _is_stock(self) -> bool:
        own = type(self).__getitem__ is NativeDataset.__getitem__
        return own and type(self).__getitems__ is NativeDataset.__getitems__ and not split_chain(self.transform)[0]

    def _why_not_stock(self) -> str:
        if called := split_chain(self.transform)[0]:
            name = getattr(called[-1], "__name__", type(called[-1]).__name__)
            return f"{name} is not a stock transform, so it and those before it run as written, on the whole room."
        return super()._why_not_stock()


class S3DIS(PointCloudDataset):
    """The rooms outside `test_area` for "train", and those inside it for "val" or "test".

    `data_root` holds `Area_1_office_1.npy` and so on, or else `Area_1` and so on, either Pointcept's or raw.
    """

    def __init__(
        self,
        split: str = "train",
        data_root: AnyPath = "trainval",
        test_area: int = 5,
        voxel_size: float | None = 0.04,
        voxel_max: int | None = None,
        transform: AnyTransform | None = None,
        shuffle_index: bool = False,
        loop: int = 1,
        *,
        pointcept: bool = False,
    ) -> None:
        if split not in _SPLITS:
            raise ValueError(f"split must be one of {_SPLITS}, not {split!r}")
        # Any other would match no room, and so put the test area's into training.
        if not (area := re.fullmatch(r"(?:Area_)?(\d+)", str(test_area))):
            raise ValueError(f"test_area must be the number of one area, such as 5, not {test_area!r}")
        self.data_root, self.test_area = data_root, test_area
        self._found = s3dis_rooms(root := _absolute(data_root))
        names = [name for name in self._found if (area_of(name) == int(area[1])) != (split == "train")]
        if not names:
            raise ValueError(f"{root} has no rooms {'outside' if split == 'train' else 'in'} test_area={test_area!r}")
        super().__init__(names, split, voxel_size, voxel_max, transform, shuffle_index, loop, pointcept=pointcept)

    def _locate(self, name: str) -> str:
        return self._found[name]

    def _open(self, index: int) -> Room:
        room = super()._open(index)
        if room.feat.shape[1] != 3:
            raise room.error(f"it has {room.feat.shape[1] + 4} columns, not x, y, z, r, g, b and label")
        return room
