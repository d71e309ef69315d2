"""Cuts a whole room into samples that can be traced back to its points. Nothing here is random from call to call."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastdl.pointcloud.room import Array, Room
from fastdl.pointcloud.sampling import Sampling, voxel_edge
from fastdl.pointcloud.transforms import draws_for

Indices = NDArray[np.int64]


class Piece(NamedTuple):
    """A sample as `data_prepare` gives it, and the row in the room of each of its points."""

    coord: torch.Tensor
    feat: torch.Tensor
    label: torch.Tensor
    index: torch.Tensor  # type: ignore[assignment]  # hides tuple.index


def _piece(room: Room, rows: Indices) -> Piece:
    return Piece(*map(torch.from_numpy, (*room.cloud.take(rows), rows)))


def room_voxels(coord: Any, feat: Any, label: Any, voxel_size: float = 0.04) -> tuple[Piece, torch.Tensor]:
    """One point from each voxel, and each of the room's points' position among those.

    So `prediction[inverse]` has a row for every point in the room.
    """
    room = Room(coord, feat, label)
    order, counts = room.cloud.group(voxel_edge(voxel_size), False, True)
    inverse = np.empty(len(room), np.int64)
    inverse[order] = np.repeat(np.arange(len(counts)), counts)
    return _piece(room, order[counts.cumsum() - counts + draws_for(0).integers(counts)]), torch.from_numpy(inverse)


def room_pieces(
    coord: Any, feat: Any, label: Any, voxel_size: float | None = 0.04, voxel_max: int | None = None
) -> Iterator[Piece]:
    """Pieces that together hold every point. Each has at most one point from a voxel, and at most `voxel_max`."""
    room, sampling = Room(coord, feat, label), Sampling.of("test", voxel_size, voxel_max)
    if sampling.voxel_size:
        order, counts = room.cloud.group(sampling.voxel_size, False, True)
        starts = counts.cumsum() - counts
        passes = (order[starts + number % counts] for number in range(counts.max()))
    else:
        room.cloud.check()
        passes = (np.arange(len(room)) for _ in range(1))
    return (_piece(room, crop) for rows in passes for crop in _crops(room.coord, rows, sampling.limit))


def _crops(coord: Array, rows: Indices, limit: int) -> Iterator[Indices]:
    """Each is centred on the point that the crops before it have covered least."""
    if len(rows) <= limit:
        yield rows
        return
    axes = np.ascontiguousarray(coord[rows].T, np.float64)
    scores = draws_for(0, int(rows.sum())).random(len(rows)) / 1000
    missing = np.ones(len(rows), bool)
    while missing.any():
        centre = scores.argmin()
        distances = np.square(axes - axes[:, centre, None]).sum(axis=0)
        distances[centre] = -1  # it must be in its own crop, however many points lie on it
        nearest = distances.argpartition(limit - 1)[:limit]
        nearest = nearest[distances[nearest].argsort()]
        distances[centre] = 0
        scores[nearest] += np.square(1 - distances[nearest] / (distances[nearest[-1]] or 1))
        missing[nearest] = False
        yield rows[nearest]
