"""What all samplers share that give each rank a part."""

import inspect
import sys
from numbers import Integral
from typing import Any

from torch.utils.data import DistributedSampler

from fastdl._machine import job_position


class RankSampler(DistributedSampler[Any]):
    """A DistributedSampler in name only, which is what stops Lightning from sharding it again.

    The job is asked for its ranks at each use: Lightning starts one after the user has built the loaders.
    """

    def __init__(self, num_replicas: int | None, rank: int | None) -> None:
        self._place: tuple[int, int] | None = None
        if num_replicas is not None or rank is not None:
            if not (isinstance(rank, Integral) and isinstance(num_replicas, Integral) and 0 <= rank < num_replicas):
                raise ValueError(f"give both or neither, with 0 <= rank < num_replicas, not {rank=}, {num_replicas=}")
            self._place = int(rank), int(num_replicas)
        self.epoch = 0

    @property
    def rank(self) -> int:  # type: ignore[override]
        return (self._place or job_position() or (0, 1))[0]

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return (self._place or job_position() or (0, 1))[1]

    def _sharding_caller(self) -> Any:
        """Accelerate shards whatever it prepares, and tells a sampler nothing: only the call stack shows it."""
        accelerate = sys.modules.get("accelerate.data_loader")
        frame = inspect.currentframe() if accelerate and self.num_replicas > 1 else None
        while frame := frame and frame.f_back:
            if frame.f_globals is not vars(accelerate):
                continue
            caller: Any = frame.f_locals.get("self")
            kind = type(caller).__name__
            if kind == "DataLoaderDispatcher" and caller.state.num_processes > 1:
                return caller
            if kind == "BatchSamplerShard" and caller.num_processes > 1:
                return caller
        return None

    def _refuse_second_sharding(self) -> None:
        if self._sharding_caller() is not None:
            raise RuntimeError(
                f"Accelerate would shard this {type(self).__name__} a second time, and so lose samples. "
                "Do not pass its loader to prepare(), or give prepare() a loader with an unsharded sampler"
            )
