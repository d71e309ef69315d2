"""The inside of a worker process."""

import contextlib
import gc
import multiprocessing
import os
import random
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import signal_handling
from torch.utils.data._utils import worker as torch_worker

from fastdl.collate import collate_into
from fastdl.loader.channel import Channel
from fastdl.loader.fetch import Recipe
from fastdl.loader.native import StandIn
from fastdl.loader.packing import LARGE, Packer, unpack
from fastdl.loader.serving import ERROR, Server, Task, with_error
from fastdl.loader.shared import Lender

GRACE_SECONDS = 5.0  # for the batch in hand, once the loader has hung up


def run_worker(
    connection: socket.socket,
    recipe: Recipe,
    init_fn: Callable[[int], None] | None,
    number: int,
    count: int,
    base_seed: int,
    collects_garbage: bool,
) -> None:
    # The parent's garbage may hold delivered batches or CUDA events. Freeing one calls CUDA, which aborts after a fork.
    gc.freeze()
    if collects_garbage:
        gc.enable()
    with contextlib.suppress(KeyboardInterrupt, EOFError):  # the parent reports Ctrl-C
        channel = Channel(connection)
        threading.Thread(target=_watch, args=(connection, os.getppid()), name="fastdl watchdog", daemon=True).start()
        dataset = recipe.dataset._source if isinstance(recipe.dataset, StandIn) else recipe.dataset
        _become_worker(dataset, number, count, base_seed)
        lender = Lender()
        _divert_shared_storage(lender)
        server = Server(recipe, f"worker process {number}", owns_globals=True)
        if init_fn is not None:
            server.prepare(lambda: init_fn(number))

        def allocate(nbytes: int) -> torch.Tensor:
            memory = lender.allocate(nbytes)
            return torch.empty(nbytes, dtype=torch.uint8, device="cpu") if memory is None else torch.from_numpy(memory)

        packer = Packer(lender)
        with collate_into(allocate, min_bytes=LARGE):
            while not channel.broken:
                _answer(channel, server, packer, lender)


def _answer(channel: Channel, server: Server, packer: Packer, lender: Lender) -> None:
    while not channel.messages:
        channel.read()
    number, packed, returns = channel.messages.popleft()
    lender.take_back(returns)
    if number is None:
        server.begin(unpack(packed, []))
        return
    reply = server.serve(Task(number, *unpack(packed, [])))
    # A data set's state travels apart: torch never asks for it, so it must not cost a batch if it cannot be pickled.
    states = None
    if reply.place.get("states"):
        with contextlib.suppress(Exception):
            states = packer.pack(reply.place["states"])
        reply.place.update(states={}, unsaved=True)
    try:
        packed = packer.pack((reply.value, reply.place))
    except Exception:
        if reply.kind == ERROR:  # its class is local to a function, say
            reply.value.exc_type = RuntimeError
        else:
            reply = with_error(reply, f"{server.where}, while pickling its batch")
        packed = packer.pack((reply.value, reply.place))
    shipment, descriptors = lender.ship()
    channel.send((number, reply.kind, packed, states, reply.seconds, reply.failures, shipment), descriptors)


def _become_worker(dataset: Any, number: int, count: int, base_seed: int) -> None:
    """All that a data set can observe of torch's own workers."""
    signal_handling._set_worker_signal_handlers()  # type: ignore[attr-defined]
    torch.set_num_threads(1)
    seed = base_seed + number
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(torch_worker._generate_state(base_seed, number))  # type: ignore[no-untyped-call]
    torch_worker._worker_info = torch_worker.WorkerInfo(id=number, num_workers=count, seed=seed, dataset=dataset)


def _divert_shared_storage(lender: Lender) -> None:
    """In a worker, torch's collate and its many copies stack into a new file in /dev/shm. They get a block instead."""
    original, owner = torch.UntypedStorage._new_shared, (os.getpid(), threading.get_ident())

    def new_shared(size: int, *, device: Any = "cpu") -> Any:
        if torch.device(device).type != "cpu" or (os.getpid(), threading.get_ident()) != owner:
            return original(size, device=device)  # type: ignore[no-untyped-call]
        memory = lender.allocate(size) if size >= LARGE else None
        if memory is None:
            return torch.zeros(size, dtype=torch.uint8, device="cpu").untyped_storage()
        memory.fill(0)  # as a new file would be
        return torch.from_numpy(memory).untyped_storage()

    torch.UntypedStorage._new_shared = staticmethod(new_shared)  # type: ignore[method-assign]


def _watch(connection: socket.socket, parent: int) -> None:
    """Ends a worker that is stuck in a sample when its loader goes."""
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    poller.poll()
    deadline = time.monotonic() + GRACE_SECONDS
    # Under forkserver, `parent` is the server. Under fork, later siblings keep the loader's process looking alive.
    loaders_process: Any = multiprocessing.parent_process()
    while os.getppid() == parent and loaders_process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    os._exit(0)
