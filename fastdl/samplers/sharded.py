"""One sampler's order, dealt out to the ranks."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from itertools import chain, cycle, islice
from operator import length_hint
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, Sampler, SequentialSampler

from fastdl._iterators import next_only
from fastdl._keys import derive_key
from fastdl.samplers.agreement import CommonRandomness, is_one_permutation, layers, ranks_agree
from fastdl.samplers.epoch import EpochSampler
from fastdl.samplers.rank import RankSampler

_VERSION = 1
_DRAWN_AHEAD = 1024  # indices; exchanging the generators for each would cost more than most samplers do
_built: Counter[str] = Counter()  # tells apart samplers that look alike, in the same way on every rank


@dataclass
class _Place:
    """How far a pass has come, and what the source's own state was at its start."""

    source: Any
    handed: int = 0  # up to the end of the run that is being read
    finished: bool = False
    unread: Iterable[Any] = ()  # of that run
    shares: int = 1  # how many ranks' items are being yielded

    @property
    def position(self) -> int:
        return (self.handed - length_hint(self.unread)) // self.shares


class ShardedSampler(RankSampler):
    """Gives this rank every `num_replicas`-th item of any sampler, finite or endless, and all ranks equally many.

    A short last round is filled from the order's head, or dropped with `drop_last`. While `sampler` runs, the global
    generators of torch, NumPy and `random`, and the `generator` of torch's own samplers, follow from `seed` and the
    epoch, so that the ranks agree. Every pass is the next epoch, unless `set_epoch` names another.
    """

    def __init__(
        self,
        sampler: Iterable[Any],
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(num_replicas, rank)
        if not isinstance(sampler, Iterable) or (isinstance(sampler, Iterator) and not isinstance(sampler, Sampler)):
            raise TypeError(f"sampler must be an iterable that can start again, not {type(sampler).__name__}")
        if not isinstance(seed, (int, np.integer)):
            raise TypeError(f"seed must be an integer, the same on every rank, not {seed!r}")
        for layer in layers(sampler):
            if isinstance(layer, (DistributedSampler, EpochSampler)) and layer.num_replicas > 1:
                raise ValueError(f"sampler is already sharded by its {type(layer).__name__}")
            if isinstance(layer, EpochSampler) and layer.seed is None:
                layer.seed = derive_key("sharded order", seed)
        self.source = sampler  # not `sampler`: a loader would take that for a layer whose epoch it must set
        self.seed = int(seed)
        self.drop_last = bool(drop_last)
        self._latest: _Place | None = None  # None until `epoch` has had a pass
        self._resuming = False
        self._passes = 0
        kind = f"{type(sampler).__name__}/{self.seed}"
        _built[kind] += 1
        self._name = f"{kind}/{_built[kind]}"

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch of a state that has just been loaded keeps the place in it."""
        if not (self._resuming and epoch == self.epoch):
            self.epoch, self._latest, self._resuming = int(epoch), None, False
        self._forward_epoch()

    def __len__(self) -> int:
        if not isinstance(self.source, Sized):
            raise TypeError(f"a sharded {type(self.source).__name__} has no length, because it has none itself")
        rounds, rest = divmod(len(self.source), self.num_replicas)
        return (rounds + bool(rest and not self.drop_last)) * len(self._ranks_served())

    def __iter__(self) -> Iterator[Any]:
        # Lazy, because torch's loader makes an iterator that it never starts.
        return chain.from_iterable(self._pass())

    def state_dict(self) -> dict[str, Any]:
        """The place after the items yielded so far. It is the same on every rank."""
        place = self._latest or _Place(self._source_state())
        state = {"version": _VERSION, "seed": self.seed, "epoch": self.epoch, "ranks": self.num_replicas}
        return {**state, "source": place.source, "position": place.position, "finished": place.finished}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass draws the same order again and goes on from there. After a finished one, it is the next."""
        if state.get("version") != _VERSION:
            raise ValueError(f"state must be version {_VERSION} of a ShardedSampler's state_dict()")
        self.seed, self.epoch = state["seed"], state["epoch"]
        # With another number of ranks, rounding down repeats a few items and skips none.
        position = state["position"] * state["ranks"] // self.num_replicas
        self._latest, self._resuming = _Place(state["source"], position, state["finished"]), not state["finished"]
        if state["source"] is not None:
            self.source.load_state_dict(copy.deepcopy(state["source"]))  # type: ignore[attr-defined]

    def _source_state(self) -> Any:
        source: Any = self.source
        return copy.deepcopy(source.state_dict()) if hasattr(source, "load_state_dict") else None

    def _forward_epoch(self) -> None:
        for layer in layers(self.source):
            if hasattr(layer, "set_epoch"):
                layer.set_epoch(self.epoch)

    def _pass(self) -> Iterator[Iterator[Any]]:
        """This rank's items in runs, so that no Python code runs for each."""
        served = self._ranks_served()
        if self._latest and not self._resuming:
            self.epoch += 1
        saved = self._latest if self._latest and self._resuming else _Place(self._source_state())
        done = saved.position * len(served)
        place = _Place(saved.source, done, shares=len(served))
        self._latest, self._resuming = place, False
        self._forward_epoch()
        randomness = CommonRandomness(self.source, derive_key("sharded", self.seed, self.epoch))
        is_plain = type(self.source) is SequentialSampler or is_one_permutation(self.source)
        for run in self._sliced(randomness) if is_plain and len(served) == 1 else self._dealt(randomness, served):
            run, done = run[done:] if done else run, max(0, done - len(run))
            place.handed, place.unread = place.handed + len(run), iter(run)
            yield place.unread
        place.source, place.finished = self._source_state(), True

    def _sliced(self, randomness: CommonRandomness) -> Iterator[list[Any]]:
        """What `_dealt` gives for torch's two plain samplers, without a Python number for every other rank's index."""
        count, shuffled = len(self.source), type(self.source) is not SequentialSampler  # type: ignore[arg-type]
        order = torch.randperm(count, generator=randomness.generator).numpy() if shuffled else np.arange(count)
        self._check_agreement(order[:_DRAWN_AHEAD])
        yield order[self.rank :: self.num_replicas][: len(self)].tolist()
        if count <= (last := self.rank + (len(self) - 1) * self.num_replicas):
            yield [int(order[last % count])]

    def _dealt(self, randomness: CommonRandomness, served: range) -> Iterator[list[Any]]:
        ranks = self.num_replicas
        with randomness.in_force():
            items = next_only(iter(self.source))
            chunk = _draw(items)
        self._check_agreement(chunk)
        head: list[Any] = []
        rest: list[Any] = []  # too few for a round
        while chunk:
            head += chunk[: ranks - len(head)]
            chunk = rest + chunk if rest else chunk
            whole = len(chunk) - len(chunk) % ranks
            rest = chunk[whole:]
            yield chunk[served.start : whole : ranks // len(served)]
            with randomness.in_force():
                chunk = _draw(items)
        if rest and not self.drop_last:
            yield list(islice(chain(rest, cycle(head)), served.start, served.stop))

    def _check_agreement(self, head: Any) -> None:
        self._passes += 1
        try:
            length = len(self.source)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError, OverflowError):
            length = None
        if not ranks_agree(f"{self._name}/{self.epoch}/{self._passes}", [length, head], self.num_replicas):
            raise RuntimeError(
                f"{type(self.source).__name__} gives rank {self.rank} another order than the other ranks, so they "
                "would repeat and miss samples. Give it the same data, and its own generator the same seed, on each"
            )


def _draw(items: Iterator[Any]) -> list[Any]:
    chunk: list[Any] = []
    indices = 0
    for item in items:
        if type(item) is not list:
            return [*chunk, item, *islice(items, _DRAWN_AHEAD - 1)]
        chunk.append(item.copy())  # a batch sampler may refill one list
        indices += max(len(item), 1)
        if indices >= _DRAWN_AHEAD:
            break
    return chunk


class ShardedBatchSampler(Sampler[list[Any]]):
    """A ShardedSampler of whole batches, kept where frameworks look for one to call `set_epoch` on."""

    def __init__(
        self,
        batch_sampler: Iterable[list[Any]],
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        # With a `batch_size` and a `drop_last` of its own, Lightning would rebuild this around another sampler.
        self.sampler = ShardedSampler(batch_sampler, num_replicas, rank, seed=seed, drop_last=drop_last)

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.sampler)

    def state_dict(self) -> dict[str, Any]:
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.load_state_dict(state)
