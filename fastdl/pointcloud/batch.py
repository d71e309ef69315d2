"""Batches of point clouds, as the loader runs them."""

from collections.abc import Sequence

import torch
from torch.utils.data import get_worker_info

from fastdl import _core
from fastdl.loader.native import PlannedBatch, Samples, Work
from fastdl.pointcloud.collate import JoinedSamples
from fastdl.pointcloud.room import Array, Room
from fastdl.pointcloud.sampling import Order, Sampling


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % 64


class _Sampler(Work):
    job: _core.PointJob

    def __init__(self, job: _core.PointJob, orders: Sequence[Order]) -> None:
        self.job, self._rooms = job, [order.room for order in orders]

    def failures(self) -> dict[int, Exception]:
        return {slot: self._error(self._rooms[slot], cause) for slot, cause in self.job.failures()}

    @staticmethod
    def _error(room: Room, cause: str) -> Exception:
        return room.error(cause) if cause else MemoryError(f"out of memory while sampling {room.path or 'a room'}")


class PlannedPoints(PlannedBatch):
    """The memory holds the samples' sizes, and then each field, with room for the most points that they could keep.

    Pages that stay unused cost nothing.
    """

    def __init__(self, orders: Sequence[Order], sampling: Sampling) -> None:
        self._orders, self._sampling = orders, sampling
        self.count = len(orders)
        width = orders[0].room.feat.shape[1]
        for room, *_ in orders:
            if room.feat.shape[1] != width:
                raise room.error(f"it has {room.feat.shape[1]} features, but {orders[0].room.path} has {width}")
        self._rows = sum(min(len(order.room), sampling.limit) for order in orders)
        fields = [("coord", torch.float32, (3,)), ("feat", torch.float32, (width,)), ("segment", torch.int64, ())]
        if sampling.pointcept:
            fields.append(("grid_coord", torch.int64, (3,)))
        self._fields, self.nbytes = [], _aligned(8 * self.count)
        for name, dtype, shape in fields:
            row_bytes = dtype.itemsize * (shape[0] if shape else 1)
            self._fields.append((name, dtype, shape, self.nbytes, row_bytes))
            self.nbytes += _aligned(self._rows * row_bytes)

    def has_same_pixels(self, other: PlannedBatch) -> bool:
        return type(other) is PlannedPoints and (self._orders, self._sampling) == (other._orders, other._sampling)

    def start(self, memory: torch.Tensor) -> Work:
        into = {name: field.numpy() for name, field in self._views(memory, self._rows).items()}
        orders = [(room.cloud, room.files, *steps, key) for room, *steps, key in self._orders]
        fields = into["coord"], into["feat"], into["segment"], into.get("grid_coord")
        return _Sampler(_core.point_job(orders, self._sampling, self._sizes(memory), *fields), self._orders)

    def finish(self, memory: torch.Tensor) -> Samples:
        sizes = self._sizes(memory).tolist()
        fields = self._views(memory, sum(sizes))
        # torch cannot save views of one storage that differ in type, and would send all of it to another process.
        # Pinned memory must stay torch's own, which follows its copies to a device.
        if get_worker_info() is not None or not memory.is_pinned():
            fields = {name: torch.from_numpy(field.numpy()) for name, field in fields.items()}
        # The first sample's key is as good as random, and is the same after a resume.
        chance = self._orders[0].key / 2**63
        return JoinedSamples.of(fields, sizes, self._sampling.pointcept, chance)

    def load_here(self) -> Samples:
        memory = torch.empty(self.nbytes, dtype=torch.uint8, device="cpu")
        self.start(memory).run_here()
        return self.finish(memory)

    def _sizes(self, memory: torch.Tensor) -> Array:
        return memory.numpy()[: 8 * self.count].view("int64")

    def _views(self, memory: torch.Tensor, rows: int) -> dict[str, torch.Tensor]:
        return {
            name: memory[start : start + rows * row_bytes].view(dtype).view(rows, *shape)
            for name, dtype, shape, start, row_bytes in self._fields
        }
