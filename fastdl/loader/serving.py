"""What a worker does with its tasks, be it a process or a thread."""

import contextlib
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from torch._utils import ExceptionWrapper

from fastdl.loader import randomness
from fastdl.loader.failures import Failure, NoStandInError
from fastdl.loader.fetch import DROPPED, Fetcher, Recipe

BATCH, ERROR, SKIPPED, END, WANTS_SPARES = range(5)


class Task(NamedTuple):
    number: int
    indices: Any
    spares: list[Any]
    is_retry: bool = False  # with all the spares that there are, after WANTS_SPARES


class Reply(NamedTuple):
    number: int
    kind: int
    value: Any  # a batch, or an ExceptionWrapper
    seconds: float
    failures: list[Failure]
    place: dict[str, Any]  # those parts of the worker's place that have changed


class Crew(Protocol):
    """Workers that each answer their tasks in order."""

    def begin(self, worker: int, place: dict[str, Any]) -> None: ...

    def send(self, worker: int, task: Task) -> None: ...

    def receive(self, timeout: float | None) -> Reply | None:
        """None if the time ran out. RuntimeError if a worker has died."""

    def close(self) -> None: ...


def with_error(reply: Reply, where: str) -> Reply:
    """Call while handling the exception."""
    return reply._replace(kind=ERROR, value=ExceptionWrapper(where=where))  # type: ignore[no-untyped-call]


class Server:
    def __init__(self, recipe: Recipe, where: str, owns_globals: bool) -> None:
        self._recipe, self.where, self._owns_globals = recipe, f"in DataLoader {where}", owns_globals
        self._is_stream = recipe.is_stream
        self._error: Any = None
        self._prepared = True
        self._globals = randomness.Watcher()
        self._news: dict[str, Any] = {}

    def prepare(self, function: Callable[[], None]) -> None:
        """If `function` raises, so does every task."""
        try:
            function()
        except Exception:
            self._error, self._prepared = ExceptionWrapper(where=self.where), False  # type: ignore[no-untyped-call]

    def begin(self, place: dict[str, Any]) -> None:
        if not self._prepared:
            return
        try:
            if self._owns_globals:
                randomness.set_global_states(place.get("globals", {}))
            self._fetcher, self._error = Fetcher(self._recipe, place, self._owns_globals), None
            self._news = {"opening": self._fetcher.place.opening, "diverged": self._fetcher.diverged}
        except Exception:
            self._error = ExceptionWrapper(where=self.where)  # type: ignore[no-untyped-call]

    def serve(self, task: Task) -> Reply:
        if self._error is not None:
            return Reply(task.number, ERROR, self._error, 0.0, [], {})
        started, fetcher = perf_counter(), self._fetcher
        if task.is_retry:  # it runs out of turn, so it must leave no trace in the worker's place
            with randomness.globals_kept() if self._owns_globals else contextlib.nullcontext():
                kind, value = self._outcome(task)
            return Reply(task.number, kind, value, perf_counter() - started, fetcher.take_failures(), {})
        kind, value = self._outcome(task)
        seconds = perf_counter() - started
        news, self._news = self._news, {}
        if self._is_stream or fetcher.place.keepers:
            news.update(fetcher.place.save())
        if self._owns_globals and (changed := self._globals.changes()):
            news["globals"] = changed
        return Reply(task.number, kind, value, seconds, fetcher.take_failures(), news)

    def _outcome(self, task: Task) -> tuple[int, Any]:
        try:
            value = self._fetcher.fetch(task.indices, task.spares.__iter__)
        except Exception as error:
            if self._is_stream and isinstance(error, StopIteration):
                return END, None
            if isinstance(error, NoStandInError) and not (self._is_stream or task.is_retry):
                return WANTS_SPARES, None
            return ERROR, ExceptionWrapper(where=self.where)  # type: ignore[no-untyped-call]
        return (SKIPPED, None) if value is DROPPED else (BATCH, value)
