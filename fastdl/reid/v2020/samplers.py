"""The samplers of 2020, whose `batch_size` is that of all ranks together. Each rank still gets whole identities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from fastdl._arguments import positive
from fastdl.reid import comm
from fastdl.samplers import InferenceSampler, PKSampler, TrainingSampler, identity

__all__ = ["BalancedIdentitySampler", "InferenceSampler", "NaiveIdentitySampler", "PKSampler", "TrainingSampler"]


class _TakesTotal(identity.IdentitySampler):
    def __init__(
        self,
        data_source: Sequence[Sequence[Any]],
        batch_size: int,
        num_instances: int,
        seed: int | None = None,
        *,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        ranks = comm.get_world_size() if num_replicas is None else positive("num_replicas", num_replicas)
        size, rest = divmod(positive("batch_size", batch_size), ranks)
        if rest:
            raise ValueError(f"batch_size={batch_size} is not divisible by the {ranks} ranks")
        super().__init__(data_source, size, num_instances, seed, num_replicas=num_replicas, rank=rank)
        self.num_pids_per_batch *= ranks
        self._sized_for = ranks

    @cached_property
    def pids(self) -> list[Any]:
        return list(self.pid_index)


class NaiveIdentitySampler(_TakesTotal, identity.NaiveIdentitySampler):
    pass


class BalancedIdentitySampler(_TakesTotal, identity.BalancedIdentitySampler):
    pass
