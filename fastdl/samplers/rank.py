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

    def _dealer(self) -> Any:
        """Accelerate's sharding, if that is the caller. It is given the whole order, and so is the only sharding."""
        caller = self._sharding_caller()
        if caller is None:
            return None
        if type(caller).__name__ != "BatchSamplerShard" or caller.split_batches:
            setting = "split_batches" if caller.split_batches else "dispatch_batches"
        elif caller.num_processes != self.num_replicas:
            setting = f"{caller.num_processes} shards for {self.num_replicas} ranks"
        elif not self._can_be_dealt_in(caller.batch_size):
            setting = f"a batch_size of {caller.batch_size}"
        else:
            return caller
        raise RuntimeError(
            f"With {setting}, Accelerate would shard this {type(self).__name__} a second time. "
            "Do not pass its loader to prepare(), or give prepare() a loader with an unsharded sampler"
        )

    def _can_be_dealt_in(self, batch_size: int | None) -> bool:
        """Whether each rank gets a right share if batches of the whole order are dealt out in turn."""
        return True

    def _ranks_served(self) -> range:
        """Those whose items a pass yields."""
        return range(self.rank, self.rank + 1) if self._dealer() is None else range(self.num_replicas)
