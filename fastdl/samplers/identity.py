"""fast-reid's two endless samplers of P identities with K images each."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from fastdl._arguments import positive
from fastdl._draws import below, open_stream, shuffle_head
from fastdl._jit import kernel
from fastdl.samplers.identities import MAX_INSTANCES, GroupSampler, Identities, camera_run, grouped
from fastdl.samplers.rounds import Indices


@kernel
def _naive(key: int, number: int, identities: Identities, live: Indices, order: Indices) -> int:
    """Returns how many steps of `order` it has filled."""
    stream, members, starts = open_stream(key, number, 0), identities.members.copy(), identities.starts
    cursors = starts.copy()
    _, width, k = order.shape
    steps, left = 0, len(live)
    while left >= width:
        shuffle_head(stream, live[:left], width)
        for slot in range(width - 1, -1, -1):
            identity = live[slot]
            start, end = cursors[identity], starts[identity + 1]
            if end - start >= k:
                shuffle_head(stream, members[start:end], k)
            for i in range(k):
                order[steps, slot, i] = members[start + (i if end - start >= k else below(stream, end - start))]
            cursors[identity] += k
            if end - start < 2 * k:
                left -= 1
                live[slot] = live[left]
        steps += 1
    return steps


@kernel
def _balanced(key: int, number: int, identities: Identities, turns: Indices, order: Indices) -> None:
    """Goes through the identities as they lie in memory, and writes each to its turn, which spares cache misses."""
    stream, taken = open_stream(key, number, 0), np.zeros(len(identities.members), np.bool_)
    groups, k = order.shape
    shuffle_head(stream, turns, len(turns))
    for identity, group in enumerate(turns):
        if group >= groups:
            continue
        start, end = identities.starts[identity], identities.starts[identity + 1]
        count = end - start
        anchor = below(stream, count)
        # The pool is all the identity's images but these.
        low, high = camera_run(identities.cameras[start:end], anchor)
        if high - low == count:
            low, high = anchor, anchor + (count > 1)
        pool = count - (high - low)
        order[group, 0] = identities.members[start + anchor]
        for i in range(1, k):
            pick = below(stream, pool)
            while pool >= k and taken[start + pick]:
                pick = below(stream, pool)
            taken[start + pick] = True
            order[group, i] = identities.members[start + pick + (high - low if pick >= low else 0)]


class IdentitySampler(GroupSampler):
    """`data_source` holds (path, pid, camid). `mini_batch_size` is for one rank."""

    _endless = True
    _uses_cameras = False

    def __init__(
        self,
        data_source: Sequence[Sequence[Any]],
        mini_batch_size: int,
        num_instances: int,
        seed: int | None = None,
        *,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        size, k = positive("mini_batch_size", mini_batch_size), positive("num_instances", num_instances, MAX_INSTANCES)
        if size % k:
            raise ValueError(f"a rank's batch of {size} images is not divisible by num_instances={k}")
        try:
            pids = list(map(itemgetter(1), data_source))
            cameras = list(map(itemgetter(2), data_source)) if self._uses_cameras else None
        except (TypeError, LookupError) as error:
            raise TypeError(f"data_source must be a list of (path, pid, camid): {error}") from error
        super().__init__(grouped(pids, cameras), size // k, k, seed, num_replicas, rank)
        self.data_source, self.num_instances, self.num_pids_per_batch = data_source, k, self.p

    @property
    def batch_size(self) -> int:
        """Of all ranks together."""
        return self.p * self.k * self.num_replicas

    # The sampler itself has no use for these, so they are built only on request.
    @cached_property
    def index_pid(self) -> dict[int, Any]:
        return dict(enumerate(map(itemgetter(1), self.data_source)))

    @cached_property
    def pid_index(self) -> dict[Any, list[int]]:
        indices = defaultdict(list)
        for index, pid in self.index_pid.items():
            indices[pid].append(index)
        return dict(indices)

    @cached_property
    def pid_cam(self) -> dict[Any, list[Any]]:
        return {pid: [self.data_source[index][2] for index in indices] for pid, indices in self.pid_index.items()}

    @cached_property
    def pids(self) -> list[Any]:
        return sorted(self.pid_index)


class NaiveIdentitySampler(IdentitySampler):
    """Each step picks among the identities that have K unused images, and takes K of each.

    An identity with fewer than K in all is drawn with replacement, once. A pass ends when too few are left for a step.
    """

    def _groups(self, key: int, number: int, width: int) -> Indices:
        groups = np.maximum(np.diff(self._identities.starts) // self.k, 1).sum()
        order = np.empty((groups // width, width, self.k), np.int64)
        return order[: _naive(key, number, self._identities, np.arange(self.num_identities), order)]


class BalancedIdentitySampler(IdentitySampler):
    """A pass visits each identity once, for any one image and K - 1 from its other cameras.

    Without another camera they are its other images. They are drawn with replacement from fewer than K.
    """

    _uses_cameras = True

    def _groups(self, key: int, number: int, width: int) -> Indices:
        order = np.empty((self.num_identities // width * width, self.k), np.int64)
        _balanced(key, number, self._identities, np.arange(self.num_identities), order)
        return order
