"""fast-reid's sampler for testing."""

import numpy as np

from fastdl._arguments import positive
from fastdl.samplers.rounds import Indices, RoundSampler


class InferenceSampler(RoundSampler):
    """Each rank takes a run of `ceil(size / ranks)` indices. None is repeated, so late ranks may have few or none."""

    def __init__(self, size: int, *, num_replicas: int | None = None, rank: int | None = None) -> None:
        super().__init__(positive("size", size), 0, num_replicas, rank)

    def __len__(self) -> int:
        return len(self._run())

    def _run(self) -> range:
        length, ranks = -(-self._size // self.num_replicas), self._ranks_served()
        return range(self._size)[ranks.start * length : ranks.stop * length]

    def _share(self, number: int, whole: bool) -> Indices:
        run = self._run()
        return np.arange(run.start, run.stop)
