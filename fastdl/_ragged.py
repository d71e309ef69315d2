"""Many arrays of different lengths, held as one."""

from collections.abc import Iterable, Iterator, Sequence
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

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, item: int) -> NDArray[Any]:
        item = range(self.offsets.size - 1)[item]
        return self.data[self.offsets.item(item) : self.offsets.item(item + 1)]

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


def join_columns(parts: Iterable[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """Concatenates the parts' first arrays, their second, and so on, holding only one part at a time."""
    columns: list[tuple[bytearray, NDArray[Any]]] = []
    for part in parts:
        columns = columns or [(bytearray(), array[:0]) for array in part]
        for (column, _), array in zip(columns, part, strict=True):
            column.extend(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return [np.frombuffer(column, like.dtype).reshape(-1, *like.shape[1:]) for column, like in columns]
