"""What a loader remembers of its passes. It refers to no iterator, so dropping one frees its workers."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from fastdl.loader.failures import Failure
from fastdl.loader.order import Order


@dataclass
class Progress:
    """How far one pass has come."""

    order: Order
    steps: int = 0  # batches delivered, raised or dropped
    ended: bool = False
    failures: int = 0
    position: int = 0  # on native pipelines, the samples in those steps
    base_seed: int | None = None
    workers: int = 0
    turn: int = 0  # the worker that the next batch comes from
    places: Callable[[], list[dict[str, Any]]] = list  # each copy of the data set, as of its last step


@dataclass
class Stats:
    """Seconds and counts. Work on several threads or processes is added up."""

    reading: float = 0.0
    decoding: float = 0.0
    rendering: float = 0.0
    fetching: float = 0.0  # in the data set's and `collate_fn`'s own code, which cannot be told apart further
    waiting: float = 0.0  # spent by the training loop inside the loader
    batches: int = 0
    failures: int = 0


@dataclass
class Ledger:
    stats: Stats = field(default_factory=Stats)
    failures: dict[str, Failure] = field(default_factory=dict)
    latest: Progress | None = None

    def note_failures(self, progress: Progress, failures: Iterable[Failure]) -> None:
        for failure in failures:
            self.failures[failure.name] = failure
            self.stats.failures += 1
            progress.failures += 1
            if progress.failures == 1:
                message = f"{failure.name} was left out ({failure.error}); loader.failures lists all such samples"
                warnings.warn(message, stacklevel=2)
