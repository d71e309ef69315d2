"""A loader's saved state."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import BatchSampler, IterableDataset, RandomSampler

from fastdl._machine import job_rank
from fastdl.loader.epochs import Epoch
from fastdl.loader.order import (
    Order,
    epoch_of,
    generator_of,
    nested_samplers,
    place_keeper,
    set_epochs,
)
from fastdl.loader.plain import from_plain, is_stateful, to_plain
from fastdl.loader.randomness import generator_state, set_generator_state
from fastdl.samplers import EpochSampler

if TYPE_CHECKING:
    from fastdl.loader.dataloader import DataLoader

VERSION = 1
_KEYS = "rank", "seed", "epoch", "generators", "samplers", "pass"


def _generators(loader: "DataLoader[Any]") -> list[torch.Generator | None]:
    return [generator_of(owner) for owner in (loader, *nested_samplers(loader._index_sampler))]


def _shape(loader: "DataLoader[Any]") -> dict[str, Any]:
    """What must be equal for a place in one loader's epoch to mean the same in another's."""
    source = loader._index_sampler
    return {
        "batch_size": getattr(source, "batch_size", None) if isinstance(loader.batch_size, int) else None,
        "batches": Order(source).length(),
        "samplers": [type(sampler).__name__ for sampler in nested_samplers(source)],
    }


def save(loader: "DataLoader[Any]") -> dict[str, Any]:
    progress, source = loader._fastdl.ledger.latest, loader._index_sampler
    samplers, keeper = nested_samplers(source), place_keeper(source)
    generators, epochs, latest = _generators(loader), list(map(epoch_of, samplers)), None
    first_epochs = (progress and progress.order.first_epochs()) or epochs
    if progress is not None:
        finished = progress.ended or progress.order.is_complete()
        latest = {
            "finished": finished,
            "shape": _shape(loader),
            "order": None if finished or isinstance(loader.dataset, IterableDataset) else progress.order.save(),
            **{name: getattr(progress, name) for name in ("steps", "position", "base_seed", "workers", "turn")},
            "places": progress.places(),
        }
        if any(place.get("unsaved") for place in latest["places"]):
            warnings.warn(
                f"{type(loader.dataset).__name__}'s own state is left out, because its state_dict() raised an error or "
                "gave something that cannot be pickled",
                stacklevel=3,
            )
        if finished:
            generators = _after_last_draw(generators, progress.order)
    if latest and not latest["finished"]:
        epochs = first_epochs
    else:  # unless the sampler has moved on, its next epoch is the trainer's to name
        epochs = [now if now != first else None for now, first in zip(epochs, first_epochs, strict=True)]
    if latest and latest["order"] and "sampler" in latest["order"]:
        kept = latest["order"].pop("sampler")
    else:
        kept = keeper.state_dict() if is_stateful(keeper) else None
    state = {
        "version": VERSION,
        "rank": job_rank(),
        "seed": loader._fastdl.seed(),
        "epoch": loader._fastdl.last_epoch and list(loader._fastdl.last_epoch),
        "generators": [generator and generator_state(generator) for generator in generators],
        "samplers": [
            {
                "type": type(sampler).__name__,
                "epoch": sampler.epoch if isinstance(sampler, EpochSampler) and epoch is None else epoch,
                "seed": sampler.seed if isinstance(sampler, EpochSampler) else None,
                "state": kept if sampler is keeper else None,
            }
            for sampler, epoch in zip(samplers, epochs, strict=True)
        ],
        "pass": latest,
    }
    return to_plain(state)


def _after_last_draw(generators: list[torch.Generator | None], order: Order) -> list[torch.Generator | None]:
    """A loop that has its last batch goes on to exhaust the sampler, which makes RandomSampler draw again."""
    sampler = place_keeper(order.source)
    if order.has_run_out() or type(sampler) is not RandomSampler or sampler.generator is None:
        return generators
    twin = torch.Generator(sampler.generator.device).set_state(sampler.generator.get_state())
    given = order.drawn * (order.source.batch_size if type(order.source) is BatchSampler else 1)
    size, wanted = len(sampler.data_source), sampler.num_samples
    if sampler.replacement:  # it draws 32 at a time
        torch.randint(size, (max(0, wanted - given - -given % 32),), generator=twin)
    else:
        for _ in range(wanted // size + 1 - math.ceil(given / size)):
            torch.randperm(size, generator=twin)
    return [twin if generator is sampler.generator else generator for generator in generators]


class Resumption:
    """A loaded state. Samplers take their part at once, so that a later `set_epoch` has the last word."""

    def __init__(self, loader: "DataLoader[Any]", state: Mapping[str, Any]) -> None:
        if state.get("version") != VERSION:
            found = f"has version {state['version']!r}" if "version" in state else "is not from a fastdl.DataLoader"
            raise ValueError(f"the state {found}; this fastdl reads version {VERSION}")
        if missing := [key for key in _KEYS if key not in state]:
            raise ValueError(f"the state lacks {', '.join(missing)}")
        self.state = from_plain(dict(state))
        self.same_rank = self.state["rank"] == job_rank()
        self.epoch = self.state["epoch"] and Epoch(*self.state["epoch"])
        self.latest: dict[str, Any] | None = self.state["pass"]
        if self.latest and not self.latest["finished"] and self.latest["shape"] != _shape(loader):
            warnings.warn(
                f"the state was saved in mid-epoch by a loader with {self.latest['shape']}, but this one has "
                f"{_shape(loader)}; the epoch starts from its beginning",
                stacklevel=3,
            )
            self.latest = None

        self._samplers = nested_samplers(loader._index_sampler)
        self._generators = _generators(loader)
        entries = self.state["samplers"]
        if [entry["type"] for entry in entries] == _shape(loader)["samplers"]:
            set_epochs(self._samplers, [entry["epoch"] for entry in entries])
            for sampler, entry in zip(self._samplers, entries, strict=True):
                if entry["seed"] is not None:
                    sampler.seed = entry["seed"]
                if entry["state"] is not None and (self.latest or not self.state["pass"]):
                    sampler.load_state_dict(from_plain(entry["state"]))
        self._restore_generators()
        self._epochs = list(map(epoch_of, self._samplers))

    def unfinished(self) -> dict[str, Any] | None:
        """The pass to go on with, unless the trainer has since named another epoch."""
        if self.latest and not self.latest["finished"] and self._epochs == list(map(epoch_of, self._samplers)):
            return self.latest
        return None

    def reopen(self, order: Order, saved: dict[str, Any]) -> Iterator[tuple[int, Any]]:
        if not self.same_rank and saved.get("batches"):
            warnings.warn(
                f"the state holds indices that rank {self.state['rank']} had drawn ahead from a sampler with its own "
                "state_dict; save and load a state on each rank",
                stacklevel=2,
            )
        batches = order.resume(saved, self.same_rank)
        self._restore_generators()
        return batches

    def _restore_generators(self) -> None:
        for generator, state in zip(self._generators, self.state["generators"], strict=False):
            if generator and state:
                set_generator_state(generator, state)


def places_for(resumption: Resumption | None, is_stream: bool, workers: int) -> list[dict[str, Any]]:
    """What each copy of the data set starts from."""
    blank: list[dict[str, Any]] = [{} for _ in range(workers)] if workers else [{}]
    if resumption is None or not resumption.latest or not (places := resumption.latest["places"]):
        return blank
    unfinished = resumption.unfinished()
    if resumption.latest["workers"] != workers:
        if unfinished and (is_stream or any(place.get("states") for place in places)):
            raise ValueError(
                f"the state was saved with num_workers={resumption.latest['workers']}, not {workers}; a data set "
                "that is iterable or has its own state_dict can go on only with as many workers as before"
            )
        return blank
    # Another rank's generators would give this one the same augmentation.
    dropped = set() if resumption.same_rank else {"globals", "opening", "digest"}
    if not unfinished:
        dropped |= {"taken", "raised", "digest", "ended", "opening"}
    return [{key: value for key, value in place.items() if key not in dropped} for place in places]
