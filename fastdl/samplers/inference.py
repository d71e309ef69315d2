"""fast-reid's sampler for testing."""

from typing import Any

import numpy as np

from fastdl._arguments import positive
from fastdl.samplers.rounds import Indices, RoundSampler


class InferenceSampler(RoundSampler):
    """Each rank takes a run of `ceil(size / ranks)` indices. None is repeated, so late ranks may have few or none."""

    def __init__(self, size: int, *, num_replicas: int | None = None, rank: int | None = None) -> None:
        super().__init__(0, num_replicas, rank)
        self._size = positive("size", size)

    def __len__(self) -> int:
        return len(self._run())

    def _shape(self) -> dict[str, Any]:
        return {**super()._shape(), "size": self._size}

    def _run(self) -> range:
        length = -(-self._size // self.num_replicas)
        return range(self._size)[self.rank * length : (self.rank + 1) * length]

    def _share(self, number: int, whole: bool) -> Indices:
        run = self._run()
        return np.arange(run.start, run.stop)
