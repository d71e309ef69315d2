"""Where work for a device is queued. Every use of torch's CUDA streams, events and pinned memory is here."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch


class Lane:
    """For a device on which each call simply takes effect in turn."""

    pins = False
    stream_handle = 0

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Within this, the thread's allocations, copies and marks belong to the lane."""
        yield

    def host_memory(self, nbytes: int) -> torch.Tensor:
        """torch reuses a pinned block only after the copies from it have ended."""
        return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=self.pins)

    def device_memory(self, nbytes: int) -> torch.Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self.device)

    def staged(self, tensor: torch.Tensor, may_share: bool) -> torch.Tensor:
        """`tensor` in memory that the device can copy from while the host goes on."""
        return tensor

    def mark(self) -> Any:
        """Stands for the work queued so far."""

    def wait_for(self, mark: Any) -> None:
        """Blocks this thread."""

    def hand_over(self, tensors: Iterable[torch.Tensor], mark: Any) -> None:
        """Makes tensors from the lane safe to use, and to drop, on the thread's current stream. Not when entered."""


class CudaLane(Lane):
    pins = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        # With the higher priority, the loader's few blocks need not wait for all of a training kernel's.
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
        self.stream_handle = self._stream.cuda_stream

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        # The stream's context alone would go back to a new thread's device 0, and so claim memory there.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def staged(self, tensor: torch.Tensor, may_share: bool) -> torch.Tensor:
        if may_share and tensor.is_pinned():
            return tensor
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor)

    def mark(self) -> Any:
        event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]  # a wait sleeps, rather than spin
        event.record(self._stream)
        return event

    def wait_for(self, mark: Any) -> None:
        mark.synchronize()

    def hand_over(self, tensors: Iterable[torch.Tensor], mark: Any) -> None:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(mark)
        for tensor in tensors:
            tensor.record_stream(consumer)  # or the lane could refill its memory while the consumer still reads


def lane_for(device: torch.device, purpose: str) -> Lane:
    """One for each purpose, since torch's allocator keeps freed memory for the stream that asked for it."""
    return _lane(device, purpose, os.getpid())  # in a forked child, torch then says that CUDA cannot be used


@functools.cache
def _lane(device: torch.device, purpose: str, pid: int) -> Lane:
    return CudaLane(device) if device.type == "cuda" else Lane(device)
