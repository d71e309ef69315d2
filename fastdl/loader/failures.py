"""What `on_error` does about samples that cannot be loaded."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

POLICIES = ("raise", "skip", "replace")


class Failure(NamedTuple):
    name: str  # the file, if the error names one, or else the sample
    error: str  # the exception's type and message


class NoStandInError(RuntimeError):
    pass


class Failed:
    """Takes the place of a sample."""

    def __init__(self, index: Any, error: Exception) -> None:
        if isinstance(error, MemoryError):  # no fault of the sample's
            raise error
        file = error.filename if isinstance(error, OSError) else None
        name = os.fsdecode(file) if isinstance(file, str | bytes | os.PathLike) else f"sample {index}"
        self.failure = Failure(name, f"{type(error).__name__}: {error}")


def attempt(load: Callable[[Any], Any], index: Any) -> Any:
    try:
        return load(index)
    except Exception as error:
        return Failed(index, error)


def failures_in(loaded: Sequence[Any]) -> list[Failure]:
    return [sample.failure for sample in loaded if type(sample) is Failed]


class Policy(NamedTuple):
    on_error: str
    keep_steps: bool  # other ranks would wait for ever for a step that this one dropped
    run: int = 0  # each run of so many samples has one identity, which a stand-in should keep

    def mend(
        self, indices: Sequence[Any], loaded: list[Any], load: Callable[[Any], Any], spares: Iterable[Sequence[Any]]
    ) -> list[Any]:
        """`loaded` without its failures. An empty result means that the batch is dropped.

        Stand-ins come from the batch itself, or else from one of `spares`. Any other index might be one that the
        sampler holds out, or have another shape.
        """
        if self.run and self.on_error == "replace":
            loaded = self._mended_within_runs(indices, loaded, load)
            if not failures_in(loaded):
                return loaded
        good = [slot for slot, sample in enumerate(loaded) if type(sample) is not Failed]
        if self.on_error == "skip" and (good or not self.keep_steps):
            return [loaded[slot] for slot in good]
        if self.on_error == "skip":
            loaded = loaded[:1]
        for donors in chain([[indices[slot] for slot in good]], spares):
            if stand_ins := _load_from(deque(donors), len(loaded) - len(good), load):
                return [stand_ins.pop() if type(sample) is Failed else sample for sample in loaded]
        name, error = failures_in(loaded)[0]
        raise NoStandInError(f"on_error={self.on_error!r} found no sample that loads, to stand in for {name}: {error}")

    def _mended_within_runs(self, indices: Sequence[Any], loaded: list[Any], load: Callable[[Any], Any]) -> list[Any]:
        mended = loaded.copy()
        for start in range(0, len(loaded), self.run):
            slots = range(len(loaded))[start : start + self.run]
            bad = [slot for slot in slots if type(loaded[slot]) is Failed]
            donors = deque(indices[slot] for slot in slots if slot not in bad)
            for slot, sample in zip(bad, _load_from(donors, len(bad), load), strict=False):
                mended[slot] = sample
        return mended


def _load_from(donors: deque[Any], count: int, load: Callable[[Any], Any]) -> list[Any]:
    samples: list[Any] = []
    while donors and len(samples) < count:
        index = donors.popleft()
        if type(sample := attempt(load, index)) is not Failed:
            samples.append(sample)
            donors.append(index)
    return samples if len(samples) == count else []
