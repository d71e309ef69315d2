"""Workers that stay within the loader's process."""

import atexit
import contextlib
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from fastdl.loader.fetch import Recipe
from fastdl.loader.serving import BATCH, Crew, Reply, Server, Task, with_error

_JOIN_SECONDS = 5.0
_POLL_SECONDS = 0.05


class _Threads:
    """Threads that put replies, or what killed them, in one queue. They do not refer to their crew."""

    def __init__(self) -> None:
        self.replies: queue.SimpleQueue[Reply | BaseException] = queue.SimpleQueue()
        self.stopping = threading.Event()
        self.inboxes: list[queue.SimpleQueue[Any]] = []
        self._threads: list[threading.Thread] = []
        _running.add(self)

    def start(self, name: str, work: Callable[..., None], *arguments: Any) -> None:
        def run() -> None:
            try:
                work(self, *arguments)
            except BaseException as error:
                self.replies.put(error)

        self._threads.append(threading.Thread(target=run, name=name, daemon=True))
        self._threads[-1].start()

    def receive(self, timeout: float | None) -> Reply | None:
        try:
            reply = self.replies.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(reply, RuntimeError):
            raise reply
        if isinstance(reply, BaseException):
            raise RuntimeError(f"a DataLoader thread exited unexpectedly: {reply!r}") from reply
        return reply

    def stop(self) -> None:
        self.stopping.set()
        for inbox in self.inboxes:
            inbox.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        while self._threads:
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
        with contextlib.suppress(queue.Empty):
            while True:
                self.replies.get_nowait()


_running: weakref.WeakSet[_Threads] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A daemon thread that returns from torch's C++ while the interpreter ends aborts the process."""
    for threads in list(_running):
        threads.stop()


def _serve(threads: _Threads, inbox: "queue.SimpleQueue[Any]", server: Server) -> None:
    while (message := inbox.get()) is not None and not threads.stopping.is_set():
        if isinstance(message, Task):
            threads.replies.put(server.serve(message))
        else:
            server.begin(message)


class ThreadCrew:
    """The threads share one data set, and the process's random generators."""

    def __init__(self, recipe: Recipe, count: int) -> None:
        self._threads = _Threads()
        for number in range(count):
            own = recipe.collating_into_reused_memory(pinned=False)
            self._threads.inboxes.append(queue.SimpleQueue())
            server = Server(own, f"worker thread {number}", owns_globals=False)
            self._threads.start(f"fastdl worker {number}", _serve, self._threads.inboxes[-1], server)

    def begin(self, worker: int, place: dict[str, Any]) -> None:
        self._threads.inboxes[worker].put(place)

    def send(self, worker: int, task: Task) -> None:
        self._threads.inboxes[worker].put(task)

    def receive(self, timeout: float | None) -> Reply | None:
        return self._threads.receive(timeout)

    def close(self) -> None:
        self._threads.stop()


class DeferredCrew:
    """Does each task when its reply is wanted, for batches that cost less than handing them over would."""

    def __init__(self, recipe: Recipe) -> None:
        self._server = Server(recipe, "worker", owns_globals=False)
        self._tasks: deque[Task] = deque()

    def begin(self, worker: int, place: dict[str, Any]) -> None:
        self._server.begin(place)

    def send(self, worker: int, task: Task) -> None:
        self._tasks.append(task)

    def receive(self, timeout: float | None) -> Reply | None:
        reply = self._server.serve(self._tasks[0])
        self._tasks.popleft()  # only now, in case of Ctrl-C
        return reply

    def close(self) -> None:
        self._tasks.clear()


Pin = Callable[[Any, int], Any]  # takes a batch and its number


def pinner() -> Pin:
    """For the accelerator that is current on the calling thread."""
    device = torch.accelerator.current_device_index()

    def pin(batch: Any, number: int) -> Any:
        torch.accelerator.set_device_index(device)
        return pin_memory(batch)  # type: ignore[no-untyped-call]

    return pin


def _pinned(reply: Reply, pin: Pin) -> Reply:
    try:
        return reply._replace(value=pin(reply.value, reply.number)) if reply.kind == BATCH else reply
    except Exception:
        return with_error(reply, "in the DataLoader's thread for pinning memory")


def _pin(threads: _Threads, crew: Crew, pin: Pin) -> None:
    torch.set_num_threads(1)  # for this thread, whose copies would otherwise take every core
    owed = threads.inboxes[0]
    while owed.get() is not None:
        reply = None
        while reply is None and not threads.stopping.is_set():
            reply = crew.receive(_POLL_SECONDS)
        if reply is None:
            return
        threads.replies.put(_pinned(reply, pin))
        del reply  # its shared block can be filled again


class PinningCrew:
    """Another crew, whose batches a thread pins as they arrive."""

    def __init__(self, crew: Crew, pin: Pin) -> None:
        self._crew, self._threads = crew, _Threads()
        self._threads.inboxes.append(queue.SimpleQueue())
        self._threads.start("fastdl pinning", _pin, crew, pin)

    def begin(self, worker: int, place: dict[str, Any]) -> None:
        self._crew.begin(worker, place)

    def send(self, worker: int, task: Task) -> None:
        self._crew.send(worker, task)
        self._threads.inboxes[0].put(True)

    def receive(self, timeout: float | None) -> Reply | None:
        return self._threads.receive(timeout)

    def close(self) -> None:
        self._threads.stop()
        self._crew.close()
