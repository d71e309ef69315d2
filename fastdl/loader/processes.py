"""Worker processes, as their parent sees them."""

import contextlib
import gc
import math
import os
import pickle
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from typing import Any

import torch.multiprocessing

from fastdl.loader.channel import Channel
from fastdl.loader.fetch import Recipe
from fastdl.loader.packing import Packer, unpack
from fastdl.loader.serving import Reply, Task, with_error
from fastdl.loader.shared import Borrower
from fastdl.loader.worker import GRACE_SECONDS, run_worker

_CHECK_SECONDS = 0.5  # for a death that no hang-up tells of, because another process has a copy of the socket


def _preload_workers() -> None:
    """A fork server that has yet to start then imports torch and fastdl once, rather than every worker every epoch."""
    listed = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]  # there is only a setter
    forkserver.set_forkserver_preload(list(dict.fromkeys([*listed, run_worker.__module__])))


def _start(process: BaseProcess) -> None:
    try:
        process.start()
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        error.add_note(
            "Workers that are not forked get the data set, collate_fn and worker_init_fn by pickle. Define them at the "
            "top level of a module, or first call multiprocessing.set_start_method('fork')."
        )
        raise


class ProcessCrew:
    def __init__(
        self, recipe: Recipe, count: int, base_seed: int, init_fn: Callable[[int], None] | None, context: Any
    ) -> None:
        self.processes: list[BaseProcess] = []
        self._pid = os.getpid()
        self._channels: list[Channel] = []
        self._borrowers = [Borrower() for _ in range(count)]
        self._packer = Packer()
        self._replies: deque[Reply] = deque()
        self._poller = select.poll()
        self._workers_by_descriptor: dict[int, int] = {}
        _preload_workers()
        collects = gc.isenabled()
        try:
            gc.disable()  # until the worker has set aside what it inherits
            for number in range(count):
                ours, theirs = socket.socketpair()
                with theirs:
                    self._channels.append(Channel(ours))
                    self._poller.register(ours, select.POLLIN)
                    self._workers_by_descriptor[ours.fileno()] = number
                    arguments = theirs, recipe, init_fn, number, count, base_seed, collects
                    process = (context or torch.multiprocessing).Process(target=run_worker, args=arguments, daemon=True)
                    _start(process)
                self.processes.append(process)
        except BaseException:
            self.close()
            raise
        finally:
            if collects:
                gc.enable()

    def begin(self, worker: int, place: dict[str, Any]) -> None:
        self._channels[worker].send((None, self._packer.pack(place), ()))

    def send(self, worker: int, task: Task) -> None:
        packed = self._packer.pack(task[1:])
        self._channels[worker].send((task.number, packed, self._borrowers[worker].returns()))

    def receive(self, timeout: float | None) -> Reply | None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._replies:
            left = deadline - time.monotonic()
            events = self._poller.poll(1000 * max(0, min(left, _CHECK_SECONDS)))
            for descriptor, _ in events:
                self._read(self._workers_by_descriptor[descriptor])
            if not events:
                for worker, process in enumerate(self.processes):
                    if not process.is_alive():
                        raise self._death(worker)
                if left <= _CHECK_SECONDS:
                    return None
        return self._replies.popleft()

    def close(self) -> None:
        channels, self._channels = self._channels, []
        if not channels or os.getpid() != self._pid:
            return
        for channel in channels:
            channel.hang_up()
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            for process in self.processes:
                process.join(max(0, deadline - time.monotonic()))
        finally:
            for process in self.processes:
                if process.is_alive():
                    process.kill()
                    process.join(GRACE_SECONDS)
            for channel in channels:
                channel.close()
            self._replies.clear()
            self._borrowers.clear()

    def abandon(self) -> None:
        """Ends the workers without waiting for their batches."""
        for process in self.processes:
            process.terminate()

    def _read(self, worker: int) -> None:
        channel = self._channels[worker]
        try:
            channel.read()
        except EOFError:
            raise self._death(worker) from None
        while channel.messages:
            number, kind, packed, states, seconds, failures, shipment = channel.messages.popleft()
            pieces = self._borrowers[worker].receive(shipment, channel.descriptors) if shipment else []
            try:
                value, place = unpack(packed, pieces)
                reply = Reply(number, kind, value, seconds, failures, place)
            except Exception:
                reply = Reply(number, kind, None, seconds, failures, {})
                reply = with_error(reply, f"while unpickling a batch from DataLoader worker process {worker}")
            if states is not None:
                with contextlib.suppress(Exception):
                    reply.place.update(states=unpack(states, pieces), unsaved=False)
            self._replies.append(reply)

    def _death(self, worker: int) -> RuntimeError:
        process = self.processes[worker]
        process.join(1)
        code = process.exitcode
        cause = f"with exit code {code}"
        if code is not None and code < 0:
            cause = f"on signal {-code} ({signal.strsignal(-code)})"
        if code == -signal.SIGKILL:
            cause += ", which often means that memory ran out; try fewer workers or a lower prefetch_factor"
        return RuntimeError(
            f"DataLoader worker (pid(s) {process.pid}) exited unexpectedly: worker {worker} ended {cause}"
        )
