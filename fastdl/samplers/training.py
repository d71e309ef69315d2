"""fast-reid's endless shuffle."""

import numpy as np

from fastdl._arguments import positive
from fastdl._draws import open_stream, shuffle_head
from fastdl._jit import kernel
from fastdl.samplers.rounds import Indices, RoundSampler

_LEAST_ROUND = 1 << 16


@kernel
def _permutations(key: int, first: int, shuffle: bool, rows: Indices) -> None:
    for number, row in enumerate(rows):
        for index in range(len(row)):
            row[index] = index
        shuffle_head(open_stream(key, first + number, 0), row, len(row) if shuffle else 0)


class TrainingSampler(RoundSampler):
    """One permutation of `range(size)` after another, for ever. Rank r takes every `ranks`-th index from the rth."""

    _endless = True

    def __init__(
        self,
        size: int,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        super().__init__(positive("size", size), seed if shuffle else 0, num_replicas, rank)
        self._shuffle = bool(shuffle)

    def _round(self, key: int, number: int) -> Indices:
        # A round ends with the last rank's turn, which may be within a permutation.
        size, ranks = self._size, self.num_replicas
        length = -(-size * max(1, _LEAST_ROUND // size) // ranks) * ranks
        first, start = divmod(number * length, size)
        rows = np.empty((-(-(start + length) // size), size), np.int64)
        _permutations(key, first, self._shuffle, rows)
        return rows.ravel()[start : start + length].reshape(-1, ranks, 1)
