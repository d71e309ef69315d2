"""Point Transformer's functions, on anyone's arrays."""

from typing import Any

import numpy as np
import torch

from fastdl import _core
from fastdl.pointcloud.batch import PlannedPoints
from fastdl.pointcloud.room import Room, coordinates
from fastdl.pointcloud.sampling import Sampling, draw_order, voxel_edge
from fastdl.pointcloud.transforms import AnyTransform, global_key


def data_prepare(
    coord: Any,
    feat: Any,
    label: Any,
    split: str = "train",
    voxel_size: float | None = 0.04,
    voxel_max: int | None = None,
    transform: AnyTransform | None = None,
    shuffle_index: bool = False,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Transforms a room, keeps one point of each voxel, and then the `voxel_max` that are nearest to one of those.

    Returns float32 coordinates whose minimum is 0, float32 features whose first three columns are divided by 255,
    and int64 labels. The inputs are left as they are. Unless `split` contains "train", the same points are chosen
    every time.
    """
    sampling = Sampling.of(split, voxel_size, voxel_max, shuffle_index)
    order = draw_order(Room(coord, feat, label), transform, sampling, global_key())
    return PlannedPoints([order], sampling).load_here()[0]


def voxelize(coord: Any, voxel_size: float = 0.05, hash_type: str = "fnv", mode: int = 0) -> Any:
    """With `mode` 0, the index of a random point from each voxel, in the order of the voxels' keys.

    With any other, `(idx_sort, count)`: all indices, voxel by voxel in that order, and how many each voxel has.
    """
    if hash_type not in ("fnv", "ravel"):
        raise ValueError(f"hash_type must be 'fnv' or 'ravel', not {hash_type!r}")
    size, ravel, coord = voxel_edge(voxel_size), hash_type == "ravel", coordinates(coord)
    if not len(coord):
        return np.zeros(0, np.int64) if mode == 0 else (np.zeros(0, np.int64), np.zeros(0, np.int64))
    cloud = _core.Cloud(coord, None, None)
    return cloud.pick(size, ravel, global_key()) if mode == 0 else cloud.group(size, ravel, False)
