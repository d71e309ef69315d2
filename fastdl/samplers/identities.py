"""Images grouped by identity and camera, and what all samplers of P identities with K images share."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from fastdl._arguments import positive
from fastdl._jit import kernel, subkernel
from fastdl.samplers.agreement import ranks_agree
from fastdl.samplers.rounds import Indices, RoundSampler

MAX_INSTANCES = 1 << 16
_MOST_FOR_DICT = 1 << 20

_built: Counter[str] = Counter()  # tells apart samplers that look alike, in the same way on every rank


class Identities(NamedTuple):
    members: Indices  # all indices, by identity and then by camera
    starts: Indices  # identity i has members[starts[i] : starts[i + 1]]
    cameras: Indices  # of each member; empty if they are not known


def _numbered(name: str, labels: Iterable[Hashable]) -> Indices:
    """Each label's number, in order of first appearance."""
    numbers: dict[Any, int] = defaultdict(count().__next__)
    try:
        # A tensor is hashed by its address, so it has to become numbers.
        items: list[Any] = labels.tolist() if hasattr(labels, "tolist") else list(labels)
        # Past the CPU's cache, a dict takes several times as long as a table.
        if len(items) > _MOST_FOR_DICT and set(map(type, items)) == {int}:
            values = np.array(items)
            if values.dtype == np.int64 and int(values.max()) - int(values.min()) < len(items):
                values -= values.min()
                _renumber(values, np.full(values.max() + 1, -1))
                return values
        coded = np.fromiter(map(numbers.__getitem__, items), np.int64, len(items))
    except TypeError as error:
        raise TypeError(f"{name} must be a sequence with a hashable value for each sample: {error}") from None
    if any(issubclass(kind, torch.Tensor) for kind in set(map(type, numbers))):
        return _numbered(name, [item.item() if isinstance(item, torch.Tensor) else item for item in items])
    if any(label != label for label in numbers):
        raise ValueError(f"{name} must not hold NaN, which equals no other value")
    return coded


@kernel
def _renumber(values: Indices, numbers: Indices) -> None:
    known = 0
    for at in range(len(values)):
        if numbers[values[at]] < 0:
            numbers[values[at]] = known
            known += 1
        values[at] = numbers[values[at]]


@kernel
def _sort_by(codes: Indices, order: Indices, cursors: Indices, result: Indices) -> None:
    for index in order:
        result[cursors[codes[index]]] = index
        cursors[codes[index]] += 1


def _sorted_by(codes: Indices, order: Indices) -> tuple[Indices, Indices]:
    """A stable counting sort, and where each code starts."""
    starts, result = np.append(0, np.bincount(codes).cumsum()), np.empty_like(order)
    _sort_by(codes, order, starts.copy(), result)
    return result, starts


def grouped(labels: Iterable[Hashable], cameras: Iterable[Hashable] | None) -> Identities:
    codes = _numbered("labels", labels)
    order = np.arange(len(codes))
    if cameras is None:
        return Identities(*_sorted_by(codes, order), np.empty(0, np.int64))
    views = _numbered("cameras", cameras)
    if len(views) != len(codes):
        raise ValueError(f"there are {len(codes)} labels, but {len(views)} cameras")
    members, starts = _sorted_by(codes, _sorted_by(views, order)[0])
    return Identities(members, starts, views[members])


@subkernel
def camera_run(cameras: Indices, at: int) -> tuple[int, int]:
    """The part of one identity's `cameras` that equals the entry `at`."""
    return _first_from(cameras, cameras[at]), _first_from(cameras, cameras[at] + 1)


@subkernel
def _first_from(cameras: Indices, camera: int) -> int:
    low, high = 0, len(cameras)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if cameras[middle] < camera else (low, middle)
    return low


class GroupSampler(RoundSampler):
    """In each step, every rank has `p` identities that no other rank has, with `k` images of each."""

    def __init__(
        self, identities: Identities, p: int, k: int, seed: int | None, num_replicas: int | None, rank: int | None
    ) -> None:
        super().__init__(len(identities.members), seed, num_replicas, rank)
        self._identities, self.p, self.k = identities, positive("p", p), positive("k", k, MAX_INSTANCES)
        self.num_identities = len(identities.starts) - 1
        self._identities_per_step()
        kind = f"{type(self).__name__}/{self._size}"
        _built[kind] += 1
        self._unchecked: str | None = f"{kind}/{_built[kind]}"

    def _identities_per_step(self) -> int:
        ranks = self.num_replicas
        if self.num_identities < self.p * ranks:
            need = f"{self.p * ranks} ({self.p} on each of {ranks} ranks)" if ranks > 1 else self.p
            raise ValueError(f"the data has {self.num_identities} identities, but a step needs {need}")
        return self.p * ranks

    def _shape(self) -> dict[str, Any]:
        return {**super()._shape(), "p": self.p, "k": self.k}

    def _can_be_dealt_in(self, batch_size: int | None) -> bool:
        return batch_size == self.p * self.k

    def _groups(self, key: int, number: int, width: int) -> Indices:
        """(steps, `width` identities, k)"""
        raise NotImplementedError

    def _round(self, key: int, number: int) -> Indices:
        if self._unchecked and self.num_replicas > 1:
            facts = [self.seed, self.p, self.k, *(zlib.crc32(part.data) for part in self._identities)]
            if not ranks_agree(self._unchecked, facts, self.num_replicas):
                raise RuntimeError(
                    f"{type(self).__name__} has other labels, sizes or another seed on rank {self.rank} than on the "
                    "other ranks, so they would share identities. Give each the whole data, in the same order"
                )
            self._unchecked = None
        return self._groups(key, number, self._identities_per_step()).reshape(-1, self.num_replicas, self.p * self.k)
