"""Point Transformer's sampling and transforms in plain NumPy: what the core is tested and timed against."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fastdl.pointcloud.room import Array


def cells_of(coord: Array, voxel_size: float) -> Array:
    return np.floor(np.asarray(coord, np.float64) / voxel_size).astype(np.int64)


def keys_of(cells: Array, hash_type: str = "fnv") -> Array:
    if hash_type == "ravel":
        x, y, z = shifted = (cells - cells.min(axis=0)).astype(np.uint64).T
        _, ny, nz = shifted.max(axis=1) + np.uint64(1)
        return (x * ny + y) * nz + z
    keys = np.full(len(cells), 14695981039346656037, np.uint64)
    for axis in cells.view(np.uint64).T:
        keys = keys * np.uint64(1099511628211) ^ axis
    return keys


def voxelize(coord: Array, voxel_size: float, hash_type: str = "fnv", mode: int = 0) -> Any:
    keys = keys_of(cells_of(coord, voxel_size), hash_type)
    order = np.argsort(keys)
    _, counts = np.unique(keys[order], return_counts=True)
    return (order, counts) if mode else order[counts.cumsum() - counts + np.random.randint(counts)]


def data_prepare(
    coord: Array,
    feat: Array,
    label: Array,
    split: str = "train",
    voxel_size: float | None = 0.04,
    voxel_max: int | None = None,
    transform: Callable[[Array, Array], tuple[Array, Array]] | None = None,
    shuffle: bool = False,
) -> tuple[Array, Array, Array]:
    if transform:
        coord, feat = transform(coord, feat)
    if voxel_size:
        coord = coord - coord.min(axis=0)
        rows = voxelize(coord, voxel_size)
        coord, feat, label = coord[rows], feat[rows], label[rows]
    if voxel_max and len(coord) > voxel_max:
        centre = np.random.randint(len(coord)) if "train" in split else len(coord) // 2
        rows = np.argsort(np.square(coord - coord[centre]).sum(axis=1))[:voxel_max]
        coord, feat, label = coord[rows], feat[rows], label[rows]
    if shuffle:
        rows = np.random.permutation(len(coord))
        coord, feat, label = coord[rows], feat[rows], label[rows]
    return (coord - coord.min(axis=0)).astype(np.float32), feat.astype(np.float32) / 255, label.astype(np.int64)


def auto_contrast(colour: Array, blend: float) -> Array:
    low, high = colour.min(axis=0), colour.max(axis=0)
    return (1 - blend) * colour + blend * 255 * (colour - low) / np.where(high > low, high - low, 1)


def shift_hsv(colour: Array, turn: float, factor: float) -> Array:
    """Before truncation."""
    r, g, b = colour.T
    value = np.maximum(np.maximum(r, g), b)
    spread = value - np.minimum(np.minimum(r, g), b)
    divisor = np.where(spread > 0, spread, 1)
    hue = np.select([r == value, g == value], [(g - b) / divisor, 2 + (b - r) / divisor], 4 + (r - g) / divisor)
    sixths = (hue / 6 + turn) % 1 * 6
    saturation = np.clip(spread / np.where(value > 0, value, 1) * factor, 0, 1)
    sector, rest = sixths.astype(int) % 6, sixths % 1
    p, q, t = (value * (1 - saturation * part) for part in (1, rest, 1 - rest))
    wheel = [value, q, p, p, t, value]
    return np.stack([np.choose((sector + shift) % 6, wheel) for shift in (0, 4, 2)], axis=1)


def stock_transform(coord: Array, colour: Array) -> tuple[Array, Array]:
    """The training recipe."""
    uniform = np.random.uniform
    coord = coord * uniform(0.9, 1.1)
    if uniform() < 0.2:
        colour = auto_contrast(colour, uniform())
    if uniform() < 0.95:
        colour = np.clip(colour + uniform(-0.05, 0.05, 3) * 255, 0, 255)
    if uniform() < 0.95:
        colour = np.clip(colour + np.random.randn(*colour.shape) * (0.005 * 255), 0, 255)
    return coord, shift_hsv(colour, uniform(-0.5, 0.5), 1 + uniform(-0.2, 0.2)).astype(np.uint8)


class Rooms(torch.utils.data.Dataset[tuple[torch.Tensor, ...]]):
    """Item i is made of the arrays that `room(i)` gives, with `data_prepare`'s other arguments."""

    def __init__(self, room: Callable[[int], Sequence[Array]], length: int, *arguments: Any) -> None:
        self.room, self.length, self.arguments = room, length, arguments

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        coord, feat, label = self.room(index)
        return tuple(map(torch.from_numpy, data_prepare(coord, feat, label, *self.arguments)))


def collate_fn(samples: Sequence[Sequence[torch.Tensor]]) -> tuple[torch.Tensor, ...]:
    offset = np.cumsum([len(sample[0]) for sample in samples], dtype=np.int32)
    return *map(torch.cat, zip(*samples, strict=True)), torch.from_numpy(offset)
