"""Samplers that compute their order as arrays, a round at a time, from a seed that all ranks share."""

import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from numbers import Integral
from operator import length_hint
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastdl._keys import derive_key
from fastdl._machine import in_process_group, job_rank
from fastdl.samplers.agreement import job_seed
from fastdl.samplers.rank import RankSampler

Indices = NDArray[np.int64]

_VERSION = 1
_CHUNK = 2048  # indices that become Python objects at a time
_unseeded: Counter[str] = Counter()  # how many endless samplers of each kind and size have been built


@dataclass
class _Place:
    """How far a pass has come. Asking the chunk what it has left saves counting each item."""

    round: int = 0
    end: int = 0  # of the chunk, in the round
    finished: bool = False
    chunk: Iterator[Any] = field(default_factory=lambda: iter(()))
    shares: int = 1  # how many ranks' items are being yielded

    @property
    def position(self) -> int:
        return (self.end - length_hint(self.chunk)) // self.shares


class RoundSampler(RankSampler):
    """A finite sampler has one round in each epoch. An endless one goes from round to round."""

    _endless = False
    _yields_batches = False
    _sized_for: int | None = None  # the number of ranks, if the batch's size was worked out from it

    def __init__(self, size: int, seed: int | None, num_replicas: int | None, rank: int | None) -> None:
        super().__init__(num_replicas, rank)
        self._size = size
        if seed is not None and not isinstance(seed, Integral):
            raise TypeError(f"seed must be an integer or None, not {seed!r}")
        self._seed: int | None = None if seed is None else int(seed)
        # This follows torch.manual_seed without moving the generator on.
        self._own_seed = derive_key("sampler", zlib.crc32(torch.get_rng_state().numpy().data))
        if seed is None and in_process_group() and job_rank() == 0:
            job_seed(self._own_seed)
        # A job has one seed. An endless sampler has no epochs, so one that is built again needs another order.
        self._serial = 0
        if seed is None and self._endless:
            _unseeded[kind := f"{type(self).__name__}/{size}"] += 1
            self._serial = _unseeded[kind]
        self._latest: _Place | None = None  # None until `epoch` has had a pass
        self._resuming = False

    @property
    def seed(self) -> int:  # type: ignore[override]
        if self._seed is None and self.num_replicas > 1:
            if not in_process_group():
                raise ValueError(
                    f"{self.num_replicas} ranks without a process group cannot agree on a seed; "
                    f"give {type(self).__name__} the same seed on each"
                )
            self._seed = derive_key("sampler", job_seed(self._own_seed), self._serial)
        return self._own_seed if self._seed is None else self._seed

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of a state that has just been loaded keeps the place in it."""
        if not (self._resuming and epoch == self.epoch):
            self.epoch, self._latest, self._resuming = int(epoch), None, False

    def __bool__(self) -> bool:
        return self._endless or len(self) > 0

    def __len__(self) -> int:
        raise TypeError(f"a {type(self).__name__} is endless, and has no length")

    def __iter__(self) -> Iterator[Any]:
        # Nothing may happen yet: torch's loader makes an iterator that it never starts.
        return chain.from_iterable(self._chunks())

    def state_dict(self) -> dict[str, Any]:
        """The place after the items yielded so far. It is the same on every rank."""
        place = self._latest or _Place()
        where = {"epoch": self.epoch, "round": place.round, "position": place.position, "finished": place.finished}
        return {"version": _VERSION, "seed": self.seed, "shape": self._shape(), **where}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from there. After a finished one, it is the next epoch."""
        if state.get("version") != _VERSION or "shape" not in state:
            raise ValueError(f"state must be version {_VERSION} of a {type(self).__name__}'s state_dict()")
        place = _Place(state["round"], state["position"], state["finished"])
        if state["shape"] != self._shape() and place.end and not place.finished:
            warnings.warn(
                f"the state was saved by a sampler with {state['shape']}, but this one has {self._shape()}; "
                "its pass over the data starts from the beginning",
                stacklevel=2,
            )
            place.end = 0
        self._seed, self.epoch = state["seed"], state["epoch"]
        self._latest, self._resuming = place, not place.finished

    def _shape(self) -> dict[str, Any]:
        """What must be equal for a place in one sampler's order to mean the same in another's."""
        return {"kind": type(self).__name__, "ranks": self.num_replicas, "size": self._size}

    def _round(self, key: int, number: int) -> Indices:
        """(steps, ranks, the indices of a rank in a step)"""
        raise NotImplementedError

    def _share(self, number: int, whole: bool) -> Indices:
        """This rank's steps of a round, or with `whole` those of each rank in turn."""
        order = self._round(derive_key("rounds", self.seed, self.epoch), number)
        return order.reshape(-1, order.shape[2]) if whole else order[:, self.rank]

    def _chunks(self) -> Iterator[Iterator[Any]]:
        if self._sized_for not in (None, self.num_replicas):
            raise RuntimeError(
                f"the total batch size was divided among {self._sized_for} ranks, but there are now "
                f"{self.num_replicas}. Build it once the job has started, as in Lightning's train_dataloader()"
            )
        shares = len(self._ranks_served())
        if self._latest and not (self._resuming or self._endless):
            self.epoch += 1
        saved = self._latest if self._latest and self._resuming else _Place()
        place = self._latest = _Place(saved.round, saved.position * shares, shares=shares)
        self._resuming = False
        while True:
            items = self._share(place.round, shares > 1)
            items, count = (
                (items, max(1, _CHUNK // items.shape[1])) if self._yields_batches else (items.ravel(), _CHUNK)
            )
            while chunk := items[place.end : place.end + count].tolist():
                place.end, place.chunk = place.end + len(chunk), iter(chunk)
                yield place.chunk
            if not self._endless:
                break
            place.round, place.end = place.round + 1, 0
        place.finished = True
