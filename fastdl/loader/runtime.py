"""All that fastdl adds to a loader's state, under one name, so that a subclass's own names cannot clash with it."""

import copy
import dataclasses
import weakref
from typing import TYPE_CHECKING, Any

import torch

from fastdl._keys import derive_key, draw_key
from fastdl._machine import cores_per_rank, job_rank
from fastdl.loader.epochs import Epoch, starting_epoch
from fastdl.loader.ledger import Ledger
from fastdl.loader.native import native_base
from fastdl.loader.options import Options, Unspecified
from fastdl.loader.prefetch import Prefetcher

if TYPE_CHECKING:
    from fastdl.gpu.delivery import Courier
    from fastdl.gpu.renderer import DeviceRenderer
    from fastdl.loader.dataloader import DataLoader
    from fastdl.loader.iterator import NativeIterator
    from fastdl.loader.route import Route
    from fastdl.loader.state import Resumption


def thread_count(loader: "DataLoader[Any]") -> int:
    return cores_per_rank() if isinstance(vars(loader).get("num_workers"), Unspecified) else loader.num_workers


class Runtime:
    """It does not refer to its loader, so that dropping the loader frees its threads at once."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.ledger = Ledger()
        self.resumption: Resumption | None = None
        self.route: Route | None = None  # while torch's `__iter__` runs
        self.drawn_seed: int | None = None
        self.last_epoch: Epoch | None = None
        self.spare: Prefetcher | None = None
        self.passes: weakref.WeakSet[NativeIterator] = weakref.WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        ledger = copy.deepcopy(dataclasses.replace(self.ledger, latest=None))
        return {**vars(self), "spare": None, "passes": None, "ledger": ledger}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, passes=weakref.WeakSet())

    def seed(self) -> int | None:
        if self.drawn_seed is not None:
            return self.drawn_seed
        return None if self.options.seed is None else int(self.options.seed)

    def begin_epoch(self, loader: "DataLoader[Any]", resumption: "Resumption | None") -> Epoch:
        resumed = resumption is not None and resumption.unfinished() is not None
        keyed = self.options.seed is not None or native_base(loader.dataset) is not None
        if self.seed() is None:
            self.drawn_seed = draw_key(loader.generator)
        elif not (keyed or resumed or loader.persistent_workers):
            draw_key(loader.generator)  # torch's base seed, so that a recognised data set keeps torch's order
        if not resumed or self.last_epoch is None:
            self.last_epoch = starting_epoch(loader.batch_sampler, self.last_epoch)
        return self.last_epoch

    def epoch_key(self, epoch: Epoch) -> int:
        return derive_key("epoch", self.seed() or 0, job_rank(), *epoch)

    def take_prefetcher(
        self, loader: "DataLoader[Any]", courier: "Courier | None", renderer: "DeviceRenderer | None"
    ) -> Prefetcher:
        spare, self.spare = self.spare, None
        pinned = courier.lane.pins if courier else bool(loader.pin_memory) and torch.cuda.is_available()
        wanted = threads, _, _ = thread_count(loader), pinned, renderer
        if spare and not spare.threads.inherited and (spare.threads.count, spare.pinned, spare.renderer) == wanted:
            return spare
        if renderer is None:
            return Prefetcher(threads, pinned)
        from fastdl.gpu.prefetch import DevicePrefetcher

        return DevicePrefetcher(threads, pinned, renderer)
