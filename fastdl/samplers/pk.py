"""Batches of P identities with K images each, in epochs that cover the data."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable

import numpy as np

from fastdl._draws import Stream, below, open_stream, shuffle_head
from fastdl._jit import kernel, subkernel
from fastdl.samplers.identities import GroupSampler, Identities, camera_run, grouped
from fastdl.samplers.rounds import Indices


@subkernel
def _spread(stream: Stream, images: Indices, cameras: Indices, wanted: int, k: int, result: Indices) -> None:
    """Chooses `wanted` images at random, and deals them camera by camera to the runs of `k` in `result`."""
    count = len(images)
    first = start = camera_run(cameras, below(stream, count))[0]
    left, needed, place = count, wanted, 0
    while left:
        run = images[start : camera_run(cameras, start)[1]]
        shuffle_head(stream, run, len(run))
        for image in run:
            if below(stream, left) < needed:
                result[place] = image
                place, needed = place + k if place + k < wanted else place % k + 1, needed - 1
            left -= 1
        start = (first + count - left) % count


@kernel
def _fill(key: int, identities: Identities, chosen: Indices, quotas: Indices, steps: Indices, order: Indices) -> None:
    """Lays the identities' groups along rows that visit the steps in random orders. Each row is a slot of all steps.

    So every step is full. An identity that runs on into the next row avoids the steps that it has.
    """
    stream, members = open_stream(key, 0, 0), identities.members.copy()
    length, width, k = order.shape
    spread = np.empty(len(identities.cameras), np.int64)
    slot = column = 0
    for identity in chosen:
        start, end, quota = identities.starts[identity], identities.starts[identity + 1], quotas[identity]
        images, wanted = members[start:end], min(end - start, quota * k)
        if len(identities.cameras):
            _spread(stream, images, identities.cameras[start:end], wanted, k, spread)
            images = spread
        else:
            shuffle_head(stream, images, wanted)
        free = length
        for group in range(quota):
            if column == length:
                slot, column, free = slot + 1, 0, length - group
            other = column + below(stream, free - column)
            step, steps[other] = steps[other], steps[column]
            steps[column] = step
            column += 1
            for i in range(k):  # a short group is filled from the first
                order[step, slot, i] = images[group * k + i if group * k + i < wanted else i % wanted]
    # A row would otherwise keep its identities on one rank.
    for step in range(length):
        for slot in range(1, width):
            other = below(stream, slot + 1)
            for i in range(k):
                order[step, slot, i], order[step, other, i] = order[step, other, i], order[step, slot, i]


class PKSampler(GroupSampler):
    """A batch sampler. Each batch has `p` distinct labels, with `k` consecutive samples of each; `p` is per rank.

    An identity's images are cut into groups of `k`, and a short group is filled up with its other images. An epoch
    has as many batches as can be made without using a group twice. Every pass is the next epoch, unless `set_epoch`
    names another. With `cameras`, one for each label, a camera's images are spread evenly over the groups.
    """

    _yields_batches = True

    def __init__(
        self,
        labels: Iterable[Hashable],
        p: int,
        k: int,
        *,
        seed: int | None = None,
        cameras: Iterable[Hashable] | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(grouped(labels, cameras), p, k, seed, num_replicas, rank)
        self.batch_size = self.p * self.k
        self._sizes = np.diff(self._identities.starts)
        self._group_counts = -(-self._sizes // self.k)
        self._lengths: dict[int, int] = {}

    def __len__(self) -> int:
        return self._steps(self._identities_per_step()) * len(self._ranks_served())

    def _steps(self, width: int) -> int:
        """The most that can be filled if each identity gives at most one group to each."""
        if width not in self._lengths:
            counts = self._group_counts
            candidates = range(1, int(counts.sum()) // width + 1)
            self._lengths[width] = bisect_left(candidates, True, key=lambda n: np.minimum(counts, n).sum() < n * width)
        return self._lengths[width]

    def _groups(self, key: int, number: int, width: int) -> Indices:
        length, generator = self._steps(width), np.random.default_rng(key)
        quotas, chosen = np.minimum(self._group_counts, length), generator.permutation(self.num_identities)
        # Fewer than `width` groups are left over. They are those with the fewest new images, but an identity's
        # only group goes last, or the same identity might be left out of every epoch.
        new = np.where(quotas > 1, np.minimum(self._sizes - (quotas - 1) * self.k, self.k), self.k + 1)
        ranking = generator.permutation(self.num_identities)
        quotas[ranking[np.argsort(new[ranking], kind="stable")[: quotas.sum() - length * width]]] -= 1
        order = np.empty((length, width, self.k), np.int64)
        _fill(key, self._identities, chosen[quotas[chosen] > 0], quotas, np.arange(length), order)
        return order
