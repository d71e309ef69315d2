"""Decides how a room becomes a sample."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastdl import _core
from fastdl._arguments import positive
from fastdl._keys import derive_key
from fastdl.pointcloud.room import Room, as_real
from fastdl.pointcloud.transforms import AnyTransform, Compose, Step, draws_for, split_chain


def voxel_edge(voxel_size: Any) -> float:
    try:
        size = float(voxel_size)
    except (TypeError, ValueError):
        size = math.nan
    if not 0 < size < math.inf:
        raise ValueError(f"voxel_size must be a finite number above 0, not {voxel_size!r}")
    return size


class Sampling(NamedTuple):
    """See `csrc/points/sample.h`."""

    voxel_size: float
    limit: int
    training: bool
    shuffle: bool
    pointcept: bool

    @classmethod
    def of(
        cls, split: str, voxel_size: Any, voxel_max: Any, shuffle_index: bool = False, pointcept: bool = False
    ) -> "Sampling":
        if not isinstance(split, str):
            raise TypeError(f"split must be a name such as 'train' or 'val', not {split!r}")
        size = voxel_edge(voxel_size) if voxel_size or pointcept else 0
        limit = positive("voxel_max", voxel_max) if voxel_max else _core.MAX_POINTS
        return cls(size, limit, "train" in split, bool(shuffle_index), bool(pointcept))


class Order(NamedTuple):
    """With a Sampling, it decides every byte of a sample."""

    room: Room
    coord_steps: list[Step]
    colour_steps: list[Step]
    key: int


def draw_order(
    room: Room, transform: AnyTransform | None, sampling: Sampling, key: int, position: int = 0, lap: int = 0
) -> Order:
    """Outside training, which points are chosen depends only on `lap`, the number of the `loop` over the rooms."""
    called, deferred = split_chain(transform)
    if called:
        label = room.label.astype(room.label.dtype if room.label.dtype.kind == "f" else np.int64)
        coord, feat, label = Compose(called)(as_real(room.coord), as_real(room.feat), label)
        room = Room(coord, feat, label, room.path)
    draws = draws_for(key, position)
    choice = int(draws.integers(1 << 63)) if sampling.training else derive_key("validation", lap)
    order = Order(room, [], [], choice)
    for each in deferred:
        (order.colour_steps if each.on_colour else order.coord_steps).extend(each._draw(draws))
    return order
