"""Loads and collates the batches of a data set that is not native, wherever it runs."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch

from fastdl._iterators import next_only
from fastdl.collate import collate_into, default_collate
from fastdl.loader import randomness
from fastdl.loader.buffers import StoragePool, take_pinned
from fastdl.loader.digests import sample_digest
from fastdl.loader.failures import Failed, Failure, Policy, attempt, failures_in
from fastdl.loader.plain import from_plain, is_stateful, to_plain

DROPPED = object()  # in place of a batch whose samples were all skipped
_PATIENCE = 1000  # failures in a row, after which a stream is taken to be broken
_BATCH_TRIES = 3
_WORTH_REUSING = 1 << 20  # malloc reuses smaller blocks by itself
_DIGEST_GAP = 64  # samples; a digest of each would slow a stream that is not batched

SpareSource = Callable[[], Iterable[Any]]


class Recipe(NamedTuple):
    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool
    policy: Policy
    is_stream: bool
    gather: Callable[[Any], list[torch.Tensor]] | None

    def restore(self, state: Any) -> None:
        self.dataset.load_state_dict(from_plain(state))

    def collating_into_reused_memory(self, pinned: bool) -> "Recipe":
        """For one thread of the loader's own process. Pinned memory saves the copy that pinning would make."""
        if self.collate_fn is not default_collate or self.gather:
            return self
        allocate, least = (take_pinned, 1) if pinned else (StoragePool().take, _WORTH_REUSING)
        return Recipe(self.dataset, partial(_collate_in, collate_into(allocate, min_bytes=least)), *self[2:])


def _collate_in(memory: collate_into, samples: Any) -> Any:
    with memory:
        return default_collate(samples)


class Place:
    """Where one copy of the data set stands. It holds an iterator only if that has state to give."""

    def __init__(self, dataset: Any) -> None:
        self.keepers = {"dataset": dataset} if is_stateful(dataset) else {}
        self.taken = 0  # requests for a sample that did not meet the end
        self.raised = 0  # those of them whose error went to the caller
        self.digest: tuple[int, int] | None = None  # the position of a recent sample, and its digest
        self.ended = False
        self.opening: dict[str, Any] = {}  # the global generators, when the stream began

    def save(self) -> dict[str, Any]:
        try:
            states = {name: to_plain(keeper.state_dict()) for name, keeper in self.keepers.items()}
        except Exception:  # torch's loader never calls it, so it must not stop this one; a stream is replayed instead
            states = {}
        position = {"taken": self.taken, "raised": self.raised, "digest": self.digest, "ended": self.ended}
        return {**position, "states": states, "unsaved": len(states) < len(self.keepers)}


class Fetcher:
    """One pass over one copy of the data set. `saved` is a Place's state, with or without its position."""

    def __init__(self, recipe: Recipe, saved: dict[str, Any], owns_globals: bool = True) -> None:
        self._recipe, self._dataset, self._collate = recipe, recipe.dataset, recipe.collate_fn
        self._tolerant = recipe.policy.on_error != "raise"
        self._stream: Iterator[Any] | None = None
        self._early: list[Any] = []  # pulled from the stream before their turn
        self._last_good: list[Any] = []
        self._failed_in_a_row = 0
        self._pulled = saved.get("taken", 0)
        self._next_digest = 0
        self._is_generator = False
        self.diverged = False  # a replay did not meet the samples that had been given
        self.failures: list[Failure] = []
        self.place = Place(recipe.dataset)
        states = saved.get("states", {})
        if "dataset" in states:
            recipe.restore(states["dataset"])
        if not recipe.is_stream:
            return
        if saved.get("taken"):
            with randomness.globals_kept():
                self._reopen(saved, states)
        else:
            self.place.opening = randomness.global_states() if owns_globals else {}
            self._open()

    def fetch(self, index: Any, spares: SpareSource) -> Any:
        """StopIteration at a stream's end."""
        if self._stream is not None:
            return self._from_stream(self._stream)
        if self._recipe.gather:
            return self._recipe.gather(index)
        if self._tolerant:
            return self._tolerating(index, spares)
        dataset = self._dataset
        if not self._recipe.batched:
            return self._collate(dataset[index])
        if getitems := getattr(dataset, "__getitems__", None):
            return self._collate(getitems(index))
        return self._collate([dataset[each] for each in index])

    def take_failures(self) -> list[Failure]:
        failures, self.failures = self.failures, []
        return failures

    def _open(self) -> Any:
        iterator = iter(self._dataset)
        self._stream, self._is_generator = next_only(iterator), inspect.isgenerator(iterator)
        if iterator is not self._dataset and is_stateful(iterator):
            self.place.keepers["iterator"] = iterator
        return iterator

    def _reopen(self, saved: dict[str, Any], states: dict[str, Any]) -> None:
        place = self.place
        place.opening = saved.get("opening", {})
        randomness.set_global_states(place.opening)
        iterator = self._open()
        place.taken, place.ended = saved["taken"], saved["ended"]
        place.raised, place.digest = saved.get("raised", 0), saved.get("digest")
        if "iterator" in states:
            iterator.load_state_dict(from_plain(states["iterator"]))
        if not (states or place.ended):
            self._replay(iterator)

    def _replay(self, iterator: Iterator[Any]) -> None:
        errors, (checked, digest) = 0, self.place.digest or (None, None)
        for position in range(self.place.taken):
            try:
                sample = next(iterator)
            except StopIteration:
                self.diverged = True
                return
            except Exception:
                errors += 1
                if errors > self.place.raised and (self._is_generator or not self._tolerant):
                    raise
            else:
                self.diverged |= position == checked and sample_digest(sample) != digest

    def _tolerating(self, index: Any, spares: SpareSource) -> Any:
        if not self._recipe.batched:
            samples = self._mended([index], self._dataset.__getitem__, lambda: ([spare] for spare in spares()))
            return self._collate(samples[0]) if samples else DROPPED
        indices = list(index)
        getitems = getattr(self._dataset, "__getitems__", None)
        if not getitems:
            samples = self._mended(indices, self._dataset.__getitem__, spares)
            return self._collate(samples) if samples or not indices else DROPPED
        # The result of `__getitems__` need not be a list, so the indices are mended rather than the samples.
        for _ in range(_BATCH_TRIES):
            if type(samples := attempt(getitems, indices)) is not Failed:
                return self._collate(samples)
            if not (indices := self._mended(indices, lambda each: (getitems([each]), each)[1], spares)):
                return DROPPED
        return self._collate(getitems(indices))

    def _mended(self, indices: list[Any], load: Callable[[Any], Any], spares: SpareSource) -> list[Any]:
        loaded = [attempt(load, index) for index in indices]
        if not (failures := failures_in(loaded)):
            return loaded
        self.failures += failures
        return self._recipe.policy.mend(indices, loaded, load, spares())

    def _from_stream(self, stream: Iterator[Any]) -> Any:
        place, size = self.place, self._recipe.batch_size or 1
        if place.ended:
            raise StopIteration
        samples: list[Any] = []
        try:
            samples += islice(self._tolerant_pulls(stream) if self._tolerant else stream, size)
        except Exception:  # the samples before the error are lost with it, as under torch
            place.taken += len(samples) + 1
            place.raised += 1
            raise
        place.taken += len(samples)
        place.ended = len(samples) < size
        if place.taken >= self._next_digest and samples and type(samples[-1]) is not Failed:
            place.digest = place.taken - 1, sample_digest(samples[-1])
            self._next_digest = place.taken + min(place.taken // 2, _DIGEST_GAP)
        if not samples or (place.ended and self._recipe.drop_last):
            raise StopIteration
        if self._tolerant and not (samples := self._mend_stream(samples, stream)):
            return DROPPED
        return self._collate(samples if self._recipe.batched else samples[0])

    def _tolerant_pulls(self, stream: Iterator[Any]) -> Iterator[Any]:
        while self._early:
            yield self._early.pop(0)
        while True:
            try:
                sample = next(stream)
            except StopIteration:
                return
            except Exception as error:
                self._failed_in_a_row += 1
                # An exception ends a generator: going on would silently lose the rest of the epoch.
                if self._is_generator or self._failed_in_a_row > _PATIENCE:
                    raise
                sample = Failed(f"{self._pulled} of the stream", error)
                self.failures.append(sample.failure)
            else:
                self._failed_in_a_row, self._last_good = 0, [sample]
            self._pulled += 1
            yield sample

    def _mend_stream(self, samples: list[Any], stream: Iterator[Any]) -> list[Any]:
        """A stream cannot load a sample again, so stand-ins are repeats."""
        if not failures_in(samples):
            return samples
        policy = self._recipe.policy
        if not self._last_good and (policy.keep_steps or policy.on_error == "replace"):
            early = []
            for sample in self._tolerant_pulls(stream):
                early.append(sample)
                if self._last_good:
                    break
            self._early = early
        return policy.mend(samples, samples, lambda sample: sample, [self._last_good])
