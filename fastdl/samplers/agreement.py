"""Makes any sampler give the same order on every rank, and checks that it did."""

import hashlib
import operator
import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils import data

from fastdl._machine import in_process_group

_TAKE_A_GENERATOR = data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler
_USE_NO_GLOBALS = *_TAKE_A_GENERATOR, data.BatchSampler, data.SequentialSampler, list, tuple, range


def layers(source: Any) -> list[Any]:
    """`source`, the sampler that it wraps, and so on."""
    found = [source]
    while (inner := getattr(found[-1], "sampler", None)) is not None and all(inner is not seen for seen in found):
        found.append(inner)
    return found


def is_one_permutation(sampler: Any) -> bool:
    return type(sampler) is data.RandomSampler and not sampler.replacement and sampler._num_samples is None


class CommonRandomness:
    """Generators that follow from `key` alone, and stand in for the usual ones while a sampler runs."""

    def __init__(self, source: Any, key: int) -> None:
        self._layers = layers(source)
        self.generator = torch.Generator().manual_seed(key)
        self._states: tuple[Any, Any, Any] | None = None
        # Other threads may be drawing from the global generators, so those are left alone where that is possible.
        if any(type(layer) not in _USE_NO_GLOBALS for layer in self._layers):
            numpy_state = type(np.random.get_bit_generator())(key).state
            self._states = (
                torch.Generator().manual_seed(key + 1).get_state(),
                random.Random(key).getstate(),
                numpy_state,
            )

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with ExitStack() as undo:
            for layer in self._layers:
                if isinstance(layer, _TAKE_A_GENERATOR):
                    undo.callback(setattr, layer, "generator", layer.generator)
                    layer.generator = self.generator
            if self._states:
                self._swap_globals()
                undo.callback(self._swap_globals)
            yield

    def _swap_globals(self) -> None:
        assert self._states
        ours, self._states = self._states, (torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False))
        torch.set_rng_state(ours[0])
        random.setstate(ours[1])
        np.random.set_state(ours[2])


def _comparable(item: Any) -> Any:
    """Leaves out whatever may print differently in another process."""
    if isinstance(item, (np.ndarray, torch.Tensor)):
        item = item.tolist()
    if isinstance(item, (list, tuple)):
        return list(map(_comparable, item))
    if isinstance(item, (int, np.integer)):
        return operator.index(item)
    return item if isinstance(item, str) else None


def _store_key(name: str) -> str:
    return f"fastdl/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"


def job_seed(own: int) -> int:
    """The first seed that rank 0 of the process group gave here. Other ranks wait for it; it waits for none."""
    store, key = dist.distributed_c10d._get_default_store(), _store_key("seed")
    return int(store.compare_set(key, "", str(own)) if dist.get_rank() == 0 else store.get(key))


def ranks_agree(name: str, items: list[Any], num_replicas: int) -> bool:
    """False if another rank has posted other `items` under `name`. It never waits: that rank may not come."""
    if not in_process_group() or not 1 < num_replicas == dist.get_world_size():
        return True
    digest = hashlib.sha256(repr(_comparable(items)).encode()).hexdigest()
    try:
        return dist.distributed_c10d._get_default_store().compare_set(_store_key(name), "", digest) == digest.encode()
    except RuntimeError:  # the store went with a rank that has finished
        return True
