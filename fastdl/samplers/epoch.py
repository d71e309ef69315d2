"""An order that follows from a seed and an epoch, so that a loader can know it in advance."""

from collections.abc import Iterator, Sized
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Sampler

from fastdl._keys import derive_key, draw_key


class EpochSampler(Sampler[int]):
    """Yields each index once an epoch. Every pass is the next epoch, unless `set_epoch` names another.

    Runs of `group` consecutive indices stay together, and a short last run stays last. Ranks take
    turns at the runs, and the first runs are repeated until all ranks have equally many, as
    DistributedSampler does with indices. Without a `seed`, the first pass draws one from `generator`
    or from torch's global generator. Several ranks need a `seed` in common, and only `set_epoch`
    moves them on: a pass that one rank made alone would otherwise put their shares out of step.
    """

    def __init__(
        self,
        data_source: Sized,
        *,
        shuffle: bool = True,
        seed: int | None = None,
        generator: torch.Generator | None = None,
        group: int = 1,
        rank: int = 0,
        num_replicas: int = 1,
    ) -> None:
        if group < 1 or not 0 <= rank < num_replicas:
            raise ValueError(f"need group >= 1 and 0 <= rank < num_replicas, not {group=}, {rank=}, {num_replicas=}")
        if shuffle and num_replicas > 1 and seed is None:
            raise ValueError(f"{num_replicas} ranks can share a shuffled order only if they are given the same seed")
        self.data_source = data_source
        self.shuffle = shuffle
        self.seed = seed
        self.generator = generator
        self.group = group
        self.rank = rank
        self.num_replicas = num_replicas
        self.epoch = 0

    @property
    def moves_on(self) -> bool:
        return self.num_replicas == 1

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._share(self._runs()))

    def __iter__(self) -> Iterator[int]:
        runs = self._runs()
        if self.shuffle:
            if self.seed is None:
                self.seed = draw_key(self.generator)
            whole = len(self.data_source) // self.group
            np.random.default_rng(derive_key("order", self.seed, self.epoch)).shuffle(runs[:whole])
        self.epoch += self.moves_on
        indices = self._share(runs)
        return chain.from_iterable(indices[start : start + 4096].tolist() for start in range(0, len(indices), 4096))

    def _runs(self) -> NDArray[np.int64]:
        return np.arange(0, len(self.data_source), self.group)

    def _share(self, runs: NDArray[np.int64]) -> NDArray[np.int64]:
        turns = np.arange(self.rank, len(runs) + -len(runs) % self.num_replicas, self.num_replicas)
        indices = (runs.take(turns, mode="wrap")[:, None] + np.arange(self.group)).ravel()
        return indices[indices < len(self.data_source)]
