"""Many arrays of different lengths, held as one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Ragged:
    data: NDArray[Any]
    offsets: NDArray[np.int64]  # item i is data[offsets[i] : offsets[i + 1]]

    @classmethod
    def from_lengths(cls, data: NDArray[Any], lengths: ArrayLike) -> "Ragged":
        return cls(data, np.concatenate(([0], np.cumsum(lengths, dtype=np.int64))))

    @classmethod
    def of(cls, items: Sequence[NDArray[Any]]) -> "Ragged":
        return cls.from_lengths(np.concatenate(items), [len(item) for item in items])

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        data = np.concatenate([part.data for part in parts])
        return cls.from_lengths(data, np.concatenate([part.lengths for part in parts]))

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, item: int) -> NDArray[Any]:
        return self.data[self.offsets[item] : self.offsets[item + 1]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (self.data[start:end] for start, end in pairwise(self.offsets))

    def take(self, items: NDArray[np.int64]) -> "Ragged":
        starts = self.offsets[items]
        lengths = self.offsets[items + 1] - starts
        taken = Ragged.from_lengths(np.empty((lengths.sum(), *self.data.shape[1:]), self.data.dtype), lengths)
        # In blocks, because an index for every element at once would be larger than the data.
        block = 4096
        for first in range(0, len(items), block):
            part = slice(first, first + block)
            bounds = taken.offsets[first : first + block + 1]
            shifts = np.repeat(starts[part] - bounds[:-1], lengths[part])
            taken.data[bounds[0] : bounds[-1]] = self.data[shifts + np.arange(bounds[0], bounds[-1])]
        return taken
