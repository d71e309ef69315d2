"""The indices of one pass, and how to find the same place in them again."""

import copy
import warnings
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch.utils import data

from fastdl._iterators import next_only
from fastdl._keys import draw_key
from fastdl._machine import job_position
from fastdl.loader import randomness
from fastdl.loader.digests import index_digest
from fastdl.loader.plain import is_stateful, to_plain
from fastdl.loader.spares import Spares
from fastdl.samplers import EpochSampler
from fastdl.samplers.agreement import is_one_permutation

# Which global generators a sampler may draw from. Any other sampler may use all.
_DRAWS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys([data.BatchSampler, data.SequentialSampler, data.DistributedSampler, list, tuple, range], ()),
    **dict.fromkeys([data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler], ("torch",)),
    EpochSampler: ("torch",),
}


def nested_samplers(source: Any) -> list[Any]:
    """`source`, the sampler that it wraps, and so on."""
    found = [source]
    while len(found) < 8 and (inner := getattr(found[-1], "sampler", None)) is not None:
        found.append(inner)
    return found


def epoch_of(sampler: Any) -> int | None:
    epoch = getattr(sampler, "epoch", None)
    return int(epoch) if epoch is not None and isinstance(epoch, Integral) and hasattr(sampler, "set_epoch") else None


def generator_of(sampler: Any) -> torch.Generator | None:
    generator = getattr(sampler, "generator", None)
    return generator if generator is not None and isinstance(generator, torch.Generator) else None


def set_epochs(samplers: list[Any], epochs: list[int | None]) -> None:
    for sampler, epoch in zip(samplers, epochs, strict=True):
        if epoch is not None and epoch_of(sampler) not in (None, epoch):
            sampler.set_epoch(epoch)


def place_keeper(source: Any) -> Any:
    """The sampler that is asked to keep its own place. A batch sampler other than torch's may hold indices back."""
    return source.sampler if type(source) is data.BatchSampler else source


def _grouped(indices: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    if drop_last:
        return map(list, zip(*[indices] * size, strict=False))  # as BatchSampler does, with its calls of `__iter__`
    indices = next_only(indices)
    return iter(lambda: list(islice(indices, size)), [])


def _sliced(sampler: Any, private: torch.Generator | None, size: int, drop_last: bool, arrays: bool) -> Iterator[Any]:
    """The batches of torch's two plain samplers, as arrays or lists, with the same draws at the same moments."""
    count, given = len(sampler.data_source), generator_of(sampler)
    order: Any
    batch_of: Any = np.asarray if arrays else list
    if type(sampler) is data.SequentialSampler:
        order = np.arange(count) if arrays else range(count)
    else:
        order = torch.randperm(count, generator=given or private)
        order = order.numpy() if arrays else order.tolist()
    whole = count - count % size
    for start in range(0, whole, size):
        yield batch_of(order[start : start + size])
    if given is not None:
        torch.randperm(count, generator=given)  # RandomSampler discards one as it runs out
    if whole < count and not drop_last:
        yield batch_of(order[whole:])


class Order:
    """Numbers the batches of `source`, and tracks which have been drawn but not delivered.

    A sampler with `state_dict` resumes itself. Any other is replayed from the states that its generators had.
    """

    def __init__(
        self, source: Iterable[Any], *, arrays: bool = False, spares: bool = False, replayable: bool = True
    ) -> None:
        self.source: Any = source
        self.samplers = nested_samplers(source)
        self.pending: dict[int, Any] = {}
        self.drawn = 0
        self.exhausted = False
        self.spares = Spares() if spares else None
        self._arrays, self._notes_moments = arrays, replayable
        self._moments: dict[str, Any] = {}
        self._latest: Any = None
        self._seed: int | None = None
        keeper = place_keeper(source)
        self._self_seeding = keeper if type(keeper) is data.RandomSampler and keeper.generator is None else None
        self._is_plain = keeper is not source and (type(keeper) is data.SequentialSampler or is_one_permutation(keeper))
        if self._is_plain and getattr(keeper, "generator", None) is None:
            self._notes_moments = False  # `_seed` is all that there is to save
        self._ran_out = False  # the sampler has, though some of its batches may not have been handed on
        self._stateful_iterator: Any = None
        self._trail: dict[int, Any] = {}  # a stateful sampler's states, by the count of batches drawn until then

    def open(self) -> Iterator[tuple[int, Any]]:
        """The caller alone holds the result, so that leaving a loop closes the sampler's iterator."""
        if type(self.source) in (data.BatchSampler, data.RandomSampler):  # they do nothing until they are asked
            return self._numbered(None)
        self._note("opened")
        return self._numbered(self._batches())

    def is_complete(self) -> bool:
        return not self.pending and (self.has_run_out() or self.drawn == self.length())

    def length(self) -> int | None:
        try:
            return len(self.source)
        except Exception:  # samplers without a length raise several types
            return None

    def first_epochs(self) -> list[int | None] | None:
        return next((moment["epochs"] for moment in self._moments.values()), None)

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"drawn": self.drawn, "pending": list(self.pending), "exhausted": self.exhausted}
        if not self._keeps_its_place():
            return {**saved, "moments": self._moments, "seed": self._seed, "digest": index_digest(self._latest)}
        delivered = self.drawn - len(self.pending)
        if delivered in self._trail and min(self.pending, default=None) == delivered:
            saved = {"drawn": delivered, "pending": [], "exhausted": False, "batches": [], **self._trail[delivered]}
        else:
            saved.update(exhausted=self.has_run_out(), batches=list(self.pending.values()), **self._states())
        spares = self.spares.batches.items() if self.spares else ()
        return {**saved, "spares": [spare for spare in spares if spare[0] < saved["drawn"]]}

    def resume(self, saved: dict[str, Any], same_rank: bool) -> Iterator[tuple[int, Any]]:
        if not saved["drawn"]:
            return self.open()
        if "batches" in saved:
            self.pending = dict(zip(saved["pending"], saved["batches"], strict=True))
            self.drawn, self._ran_out = saved["drawn"], saved["exhausted"]
            if self.spares:
                for spare in chain(saved.get("spares", ()) if same_rank else (), self.pending.items()):
                    self.spares.add(*spare)
            rest = self._numbered(iter(()) if saved["exhausted"] else self._batches(saved["iterator"]))
            return chain(list(self.pending.items()), rest)
        self._seed = saved["seed"]
        with randomness.globals_kept():
            self._return_to(saved["moments"].get("opened"))
            rest, wanted, again = self.open(), set(saved["pending"]), []
            self._return_to(saved["moments"].get("first"))
            number, index = -1, None
            for number, index in islice(rest, saved["drawn"] + saved["exhausted"]):
                if number in wanted:
                    again.append((number, index))
                else:
                    del self.pending[number]
        if same_rank and (number + 1, index_digest(index)) != (saved["drawn"], saved["digest"]):
            name = type(self.samplers[-1]).__name__
            warnings.warn(
                f"{name} did not repeat the order that it had when the state was saved, so this epoch may repeat or "
                "miss samples. Give it state_dict() and load_state_dict() methods",
                stacklevel=2,
            )
        return chain(again, rest)

    def _keeps_its_place(self) -> bool:
        return self._stateful_iterator is not None or is_stateful(place_keeper(self.source))

    def has_run_out(self) -> bool:
        """A short batch shows it a step early. Such a sampler may already stand at its next epoch."""
        grouped = type(self.source) is data.BatchSampler and self._latest is not None
        return self.exhausted or self._ran_out or (grouped and len(self._latest) < self.source.batch_size)

    def _states(self) -> dict[str, Any]:
        keeper, iterator = place_keeper(self.source), self._stateful_iterator
        return {
            "sampler": to_plain(keeper.state_dict()) if is_stateful(keeper) else None,
            "iterator": None if iterator is None else to_plain(iterator.state_dict()),
        }

    def _leaving_trail(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Frameworks give rank 0's state to every rank, so it must not hold indices that were drawn ahead."""
        drawn = self.drawn
        self._trail[drawn] = self._states()
        for index in batches:
            drawn += 1
            self._trail[drawn] = self._states()
            while (oldest := next(iter(self._trail))) < next(iter(self.pending), self.drawn):
                del self._trail[oldest]
            yield index

    def _batches(self, iterator_state: Any = None) -> Iterator[Any]:
        source, sampler = self.source, place_keeper(self.source)
        private = None if self._self_seeding is None else self._private_generator()
        if self._is_plain:
            return _sliced(sampler, private, source.batch_size, source.drop_last, self._arrays)
        seeded = sampler
        if private is not None:
            seeded = copy.copy(sampler)
            seeded.generator = private
        iterator: Any = iter(seeded)
        if sampler is not source:
            batches = _grouped(iterator, source.batch_size, source.drop_last)
        else:  # a batch sampler may refill one list
            batches = (index.copy() if type(index) is list else index for index in next_only(iterator))
        if not isinstance(iterator, Generator) and is_stateful(iterator):
            self._stateful_iterator = iterator
            if iterator_state is not None:
                iterator.load_state_dict(iterator_state)
        return batches

    def _private_generator(self) -> torch.Generator:
        """The one that RandomSampler would make. Replaying its draw would race with threads that draw too."""
        if self._seed is None:
            self._seed = draw_key()
        return torch.Generator().manual_seed(self._seed)

    def _numbered(self, batches: Iterator[Any] | None) -> Iterator[tuple[int, Any]]:
        self._note("first")
        batches = self._batches() if batches is None else batches
        if not self._is_plain and (job_position() or (0, 1))[1] > 1 and self._keeps_its_place():
            batches = self._leaving_trail(batches)
        yield from map(self._count, batches)
        self.exhausted = True

    def _count(self, index: Any) -> tuple[int, Any]:
        number = self.drawn
        self.pending[number] = self._latest = index
        self.drawn += 1
        if self.spares:
            self.spares.add(number, index)
        return number, index

    def _note(self, moment: str) -> None:
        if not self._notes_moments:
            return
        drawing = () if self._is_plain else [sampler for sampler in self.samplers if sampler is not self._self_seeding]
        names = {name for sampler in drawing for name in _DRAWS.get(type(sampler), randomness.GLOBALS)}
        self._moments[moment] = {
            "globals": randomness.global_states(sorted(names)),
            "generators": [
                (generator := generator_of(sampler)) and randomness.generator_state(generator)
                for sampler in self.samplers
            ],
            "epochs": list(map(epoch_of, self.samplers)),
        }

    def _return_to(self, moment: dict[str, Any] | None) -> None:
        if moment is None:
            return
        randomness.set_global_states(moment["globals"])
        set_epochs(self.samplers, moment["epochs"])
        for sampler, state in zip(self.samplers, moment["generators"], strict=True):
            if state and (generator := generator_of(sampler)):
                randomness.set_generator_state(generator, state)
