"""One pass with workers: which worker gets each batch, and in which order the batches leave."""

import os
import traceback
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from torch.utils.data._utils.pin_memory import pin_memory

from fastdl._keys import derive_key, draw_key
from fastdl._machine import job_rank
from fastdl.loader.crews import DeferredCrew, PinningCrew, ThreadCrew, pinner
from fastdl.loader.fetch import DROPPED, Recipe
from fastdl.loader.passes import Pass, pins
from fastdl.loader.processes import ProcessCrew
from fastdl.loader.serving import BATCH, END, ERROR, WANTS_SPARES, Crew, Reply, Task
from fastdl.loader.state import Resumption, places_for
from fastdl.loader.tensors import frozen_gatherer

if TYPE_CHECKING:
    from fastdl.gpu.delivery import Courier
    from fastdl.loader.dataloader import DataLoader


def _reraise(wrapper: Any) -> None:
    try:
        wrapper.reraise()
    except Exception as error:
        # That frame refers to the exception, and the cycle would keep the workers alive until a collection.
        traceback.clear_frames(error.__traceback__)
        raise


class WorkerIterator(Pass):
    """Assigns batches, and draws from the sampler and generators, exactly when torch's iterator would."""

    _crew: Crew | None = None

    def __init__(
        self,
        loader: "DataLoader[Any]",
        recipe: Recipe,
        method: str,
        count: int,
        resumption: Resumption | None,
        courier: "Courier | None",
    ) -> None:
        super().__init__(loader, courier, arrays=recipe.gather is not None)
        self._pid = os.getpid()
        self._num_workers, self._depth = count, count * (loader.prefetch_factor or 2)
        self._timeout, self._in_order, self._persistent = loader.timeout, loader.in_order, loader.persistent_workers
        self._assigned: dict[int, int] = {}  # the worker of each undelivered batch, oldest first
        self._arrived: dict[int, Reply] = {}
        self._workers: list[BaseProcess] = []
        self._processes: ProcessCrew | None = None
        self._failure: str | None = None
        if recipe.gather and "multiprocessing" == loader._fastdl.options.worker_method != method:
            recipe = recipe._replace(gather=frozen_gatherer(loader))  # no process is there to hold a copy
        self._recipe, self._method, self._pinned = recipe, method, not courier and pins(loader)
        self._pins_here = self._pinned and method == "deferred"
        self._generator, self._init_fn = loader.generator, loader.worker_init_fn
        self._context = loader.multiprocessing_context

        places = places_for(resumption, self._is_stream, count)
        self._base_seed = self._choose_base_seed(resumption)
        if resumption and method == "multiprocessing" and not (resumption.unfinished() or self._persistent):
            places = [{} for _ in places]  # new workers would have started from the parent's data set
        # Threads share one data set, which must be restored once, before any of them loads.
        if method != "multiprocessing" and not self._is_stream and "dataset" in (states := places[0].get("states", {})):
            recipe.restore(states["dataset"])
            places = [{} for _ in places]
        self._hire()
        self._places = places
        self._begin(resumption, places)

    def __del__(self) -> None:
        self._shutdown_workers()

    @property
    def is_usable(self) -> bool:
        return self._crew is not None and self._pid == os.getpid() and all(each.is_alive() for each in self._workers)

    def _reset(self, loader: "DataLoader[Any]") -> None:
        """Starts the next pass on the same workers. They first finish the last one's tasks, as torch's do."""
        self._claimed_length = loader._IterableDataset_len_called
        self._start_afresh()

    def _shutdown_workers(self) -> None:
        crew, self._crew = self._crew, None
        if crew is not None and self._pid == os.getpid():
            self._assigned.clear()
            self._arrived.clear()
            crew.close()

    def _hire(self) -> None:
        recipe, count = self._recipe, self._num_workers
        if self._method == "multiprocessing":
            self._crew = self._processes = ProcessCrew(recipe, count, self._base_seed, self._init_fn, self._context)
            self._workers = self._processes.processes
        else:
            self._crew = DeferredCrew(recipe) if self._method == "deferred" else ThreadCrew(recipe, count)
        if self._pinned and not self._pins_here:
            self._crew = PinningCrew(self._crew, pinner())
        elif self._courier and self._method != "deferred":
            self._crew = PinningCrew(self._crew, self._courier.send)

    def _choose_base_seed(self, resumption: Resumption | None) -> int:
        saved = resumption and (resumption.latest if self._persistent else resumption.unfinished())
        if resumption and saved and (saved["base_seed"] is not None or resumption.unfinished()):
            if resumption.same_rank and saved["workers"] == self._num_workers and saved["base_seed"] is not None:
                return saved["base_seed"]
            # The same seeds would repeat the draws of the epoch's start, or another rank's.
            return derive_key("resumed", saved["base_seed"] or 0, saved["steps"], job_rank()) >> 1
        iter(self._index_sampler)  # torch makes one more iterator than it uses, and a sampler can tell
        return draw_key(self._generator)

    def _start_afresh(self) -> None:
        if self._resumed and not self._persistent:  # the saved epoch had nothing left, and its workers end with it
            self._shutdown_workers()
            self._base_seed, self._places = self._choose_base_seed(None), [{} for _ in self._places]
            self._hire()
        while self._assigned:
            self._take()
        self._places = [{key: place[key] for key in ("globals", "states") if key in place} for place in self._places]
        self._begin(None, [{} for _ in self._places])

    def _begin(self, resumption: Resumption | None, starts: list[dict[str, Any]]) -> None:
        assert self._crew is not None
        saved, progress, places = self._open(resumption), self._progress, self._places
        progress.base_seed, progress.workers, progress.places = self._base_seed, self._num_workers, lambda: places
        self._turn = progress.turn = saved["turn"] % self._num_workers if saved else 0
        self._load = [0] * self._num_workers
        self._live = [True] * self._num_workers
        for worker, start in enumerate(starts):
            self._crew.begin(worker, dict(start))
        for _ in range(self._depth):
            self._assign()

    def _assign(self) -> None:
        for _ in range(self._num_workers):
            worker, self._turn = self._turn, (self._turn + 1) % self._num_workers
            if self._live[worker] and (self._in_order or self._load[worker] * sum(self._live) < self._depth):
                break
        else:
            return
        if self._crew is not None and (drawn := next(self._batches, None)):
            number, index = drawn
            spares = self._progress.order.spares
            self._crew.send(worker, Task(number, index, spares.before(number) if spares else []))
            self._assigned[number] = worker
            self._load[worker] += 1

    def _retry(self, worker: int, number: int) -> None:
        """With later batches as spares too. The batch keeps its turn."""
        assert self._crew is not None
        indices, spares = self._progress.order.pending[number], list(self._spares_for(number))
        self._crew.send(worker, Task(number, indices, spares, is_retry=True))
        self._assigned = {number: worker, **self._assigned}
        self._load[worker] += 1

    def _take(self) -> tuple[int, Reply]:
        """Waits for the reply whose turn it is."""
        oldest = next(iter(self._assigned))
        while not (oldest in self._arrived if self._in_order else self._arrived):
            reply = self._receive()
            self._arrived[reply.number] = reply
        reply = self._arrived.pop(oldest) if self._in_order else self._arrived.popitem()[1]
        worker = self._assigned.pop(reply.number)
        self._load[worker] -= 1
        self._ledger.stats.fetching += reply.seconds
        if reply.place:
            if reply.place.pop("diverged", False):
                self._warn_of_another_stream()
            place = self._places[worker]
            place.update(reply.place, globals={**place.get("globals", {}), **reply.place.get("globals", {})})
        return worker, reply

    def _receive(self) -> Reply:
        assert self._crew is not None
        try:
            reply = self._crew.receive(self._timeout or None)
        except (RuntimeError, OSError) as error:
            self._failure = str(error)
            if self._processes:
                self._processes.abandon()
            self._shutdown_workers()
            raise
        if reply is None:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
        return reply

    def _step(self) -> Any:
        if self._pid != os.getpid():
            raise RuntimeError("a fastdl iterator cannot be used in a forked process; call iter(loader) there")
        if self._failure is not None:
            raise RuntimeError(self._failure)
        progress = self._progress
        while self._assigned:
            worker, reply = self._take()
            if reply.kind == WANTS_SPARES:
                self._retry(worker, reply.number)
                continue
            del progress.order.pending[reply.number]
            progress.turn = (worker + 1) % self._num_workers
            if reply.kind == END:
                self._live[worker] = False
            else:
                progress.steps += 1
            self._assign()
            if reply.failures:
                self._ledger.note_failures(progress, reply.failures)
            if reply.kind == BATCH:
                return pin_memory(reply.value) if self._pins_here else reply.value  # type: ignore[no-untyped-call]
            if reply.kind == ERROR:
                _reraise(reply.value)
            if reply.kind != END:
                return DROPPED
        self._on_trial &= self._crew is not None
        raise StopIteration

    def _finish(self) -> None:
        if not self._persistent:
            self._shutdown_workers()
