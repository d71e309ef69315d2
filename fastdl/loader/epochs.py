"""Which epoch a pass over a loader is, and which the next one will probably be."""

import copy
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler, SequentialSampler

from fastdl.samplers import EpochSampler


class Epoch(NamedTuple):
    number: int  # the sampler's, so that a run resumed through `set_epoch` gets the same batches
    repeat: int  # earlier passes in a row with that number, so that each is augmented afresh


def _epoch_keeper(batch_sampler: Any) -> Any:
    return batch_sampler if hasattr(batch_sampler, "epoch") else getattr(batch_sampler, "sampler", None)


def _moves_on(sampler: Any) -> bool:
    return isinstance(sampler, EpochSampler) and sampler.moves_on


def starting_epoch(batch_sampler: Any, previous: Epoch | None) -> Epoch:
    sampler = _epoch_keeper(batch_sampler)
    told = getattr(sampler, "epoch", 0)
    number = int(told) if isinstance(told, Integral) else 0
    # One that moves on by itself repeats a number only when asked for the same epoch.
    if previous is None or previous.number != number or _moves_on(sampler):
        return Epoch(number, 0)
    return Epoch(number, previous.repeat + 1)


def forecast(batch_sampler: Any, current: Epoch) -> tuple[Epoch, Iterable[list[int]]] | None:
    """The likely next epoch and its batches, if they can be known without touching the sampler."""
    if type(batch_sampler) is not BatchSampler:
        return None
    if type(batch_sampler.sampler) not in (EpochSampler, SequentialSampler, DistributedSampler):
        return None
    twin = copy.copy(batch_sampler)
    twin.sampler = copy.copy(batch_sampler.sampler)
    if isinstance(twin.sampler, DistributedSampler | EpochSampler) and not (current.repeat or _moves_on(twin.sampler)):
        twin.sampler.set_epoch(current.number + 1)
    return starting_epoch(twin, current), twin
