"""Where the tensors of a batch get their memory."""

import math
import threading
from collections.abc import Callable, Sequence

import torch
from torch.utils.data import get_worker_info


class _Target(threading.local):
    allocate: Callable[[int], torch.Tensor] | None = None
    min_bytes = 0


_target = _Target()


class collate_into:
    """Makes fastdl's collates, on this thread, put each tensor of `min_bytes` or more in `allocate(nbytes)`.

    That returns a flat uint8 CPU tensor of at least `nbytes`, aligned to 64 bytes. Smaller tensors get ordinary memory.
    """

    def __init__(self, allocate: Callable[[int], torch.Tensor], *, min_bytes: int = 4096) -> None:
        self._inner = allocate, max(min_bytes, 1)

    def __enter__(self) -> None:
        self._outer = _target.allocate, _target.min_bytes
        _target.allocate, _target.min_bytes = self._inner

    def __exit__(self, *_: object) -> None:
        _target.allocate, _target.min_bytes = self._outer


def is_redirected() -> bool:
    return _target.allocate is not None


def allocator() -> Callable[..., torch.Tensor]:
    return torch.empty if _target.allocate is None and get_worker_info() is None else empty_batch


def empty_batch(size: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    allocate = _target.allocate
    nbytes = math.prod(size) * dtype.itemsize
    if allocate is None and nbytes and get_worker_info() is not None:
        # torch would otherwise copy the batch in order to send it.
        storage = torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-untyped-call]
        return torch.empty(0, dtype=dtype).set_(storage, 0, size)  # type: ignore[call-overload]
    if allocate is None or nbytes < _target.min_bytes:
        return torch.empty(size=size, dtype=dtype)
    memory = allocate(nbytes)
    if not (
        isinstance(memory, torch.Tensor)
        and (memory.dtype, memory.is_cpu, memory.stride()) == (torch.uint8, True, (1,))
        and len(memory) >= nbytes
    ):
        raise ValueError(f"allocate({nbytes}) must return a flat uint8 CPU tensor of at least that size")
    start = memory[:nbytes].view(dtype).storage_offset()
    # Not a view, since torch's batches are not.
    return torch.empty(0, dtype=dtype, device="cpu").set_(memory.untyped_storage(), start, size)  # type: ignore[call-overload]
