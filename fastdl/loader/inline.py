"""One pass with no workers."""

from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from torch.utils.data._utils.pin_memory import pin_memory

from fastdl._keys import draw_key
from fastdl.loader.fetch import DROPPED, Fetcher, Recipe
from fastdl.loader.passes import Pass, pins
from fastdl.loader.state import Resumption, places_for

if TYPE_CHECKING:
    from fastdl.gpu.delivery import Courier
    from fastdl.loader.dataloader import DataLoader


class InlineIterator(Pass):
    def __init__(
        self, loader: "DataLoader[Any]", recipe: Recipe, resumption: Resumption | None, courier: "Courier | None"
    ) -> None:
        super().__init__(loader, courier, arrays=recipe.gather is not None)
        self._pinned = not courier and pins(loader)
        self._recipe = recipe.collating_into_reused_memory(courier.lane.pins if courier else self._pinned)
        self._generator = loader.generator
        self._begin(resumption)

    def _begin(self, resumption: Resumption | None, seeded: bool = False) -> None:
        places = places_for(resumption, self._is_stream, workers=0)
        if not self._open(resumption) and not seeded:
            draw_key(self._generator)  # torch's base seed, which it draws even for no workers
        self._fetcher = Fetcher(self._recipe, places[0])
        if self._fetcher.diverged:
            self._warn_of_another_stream()
        place = self._fetcher.place
        self._progress.places = lambda: [{**place.save(), "opening": place.opening}]

    def _start_afresh(self) -> None:
        self._begin(None, seeded=not self._resumed)

    def _step(self) -> Any:
        number, index = next(self._batches)
        started = perf_counter()
        try:
            batch = self._fetcher.fetch(index, partial(self._spares_for, number) if self._tolerant else tuple)
        except Exception:
            self._count(number, started)
            raise
        self._count(number, started)  # not after Ctrl-C, so that a state saved then still has this batch to come
        return pin_memory(batch) if self._pinned and batch is not DROPPED else batch  # type: ignore[no-untyped-call]

    def _count(self, number: int, started: float) -> None:
        self._ledger.stats.fetching += perf_counter() - started
        self._progress.steps += 1
        del self._progress.order.pending[number]
        if self._fetcher.failures:
            self._ledger.note_failures(self._progress, self._fetcher.take_failures())
