"""Pickles batches so that large tensors and arrays travel in shared memory, and small ones in the message."""

import copyreg
import ctypes
import io
import operator
import pickle
import threading
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor

from fastdl.loader.buffers import Bytes
from fastdl.loader.shared import Lender

LARGE = 32 << 10  # below this, a copy through the socket costs less than a block's bookkeeping
_PROTOCOL = pickle.DEFAULT_PROTOCOL  # as torch's queues: it decides whether arrays stay read-only, and their byte order
_USUAL = operator.methodcaller("__reduce_ex__", _PROTOCOL)

Packed = bytes | int  # a pickle, or the piece that holds it
Reduced = tuple[Any, ...]

_incoming = threading.local()

# `ctypes.string_at` takes the size as a C int.
_read_bytes = ctypes.pythonapi["PyBytes_FromStringAndSize"]
_read_bytes.restype, _read_bytes.argtypes = ctypes.py_object, [ctypes.c_void_p, ctypes.c_ssize_t]


class _Memory:
    """Stands for a storage, so that tensors which share one still do on arrival."""

    def __init__(self, reduced: Reduced, source: torch.UntypedStorage) -> None:
        self._reduced = reduced
        self._source = source  # keeps its address from being used again within the batch

    def __reduce__(self) -> Reduced:
        return self._reduced


class _Reducers(dict[type, Callable[[Any], Any]]):
    """A dispatch table that learns each type once, so that ordinary objects are pickled without a Python call."""

    def __init__(self, tensor_subclass: Callable[[Any], Any]) -> None:
        self._tensor_subclass = tensor_subclass

    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        reducer = ForkingPickler._extra_reducers.get(kind) or copyreg.dispatch_table.get(kind)  # type: ignore[attr-defined]
        if reducer is None and issubclass(kind, type):
            raise KeyError(kind)
        self[kind] = reducer or (self._tensor_subclass if _only_adds_methods(kind) else _USUAL)
        return self[kind]


def _only_adds_methods(kind: type) -> bool:
    names = "__reduce_ex__", "__torch_dispatch__"
    return issubclass(kind, torch.Tensor) and all(getattr(kind, name) is getattr(torch.Tensor, name) for name in names)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


class Packer:
    """Without a `lender`, everything travels in the message."""

    def __init__(self, lender: Lender | None = None) -> None:
        self._lender = lender
        self._seen: dict[tuple[int, int], _Memory] = {}
        self._reducers = _Reducers(self._reduce_subclass)
        self._reducers.update({torch.Tensor: self._reduce_tensor, torch.UntypedStorage: self._reduce_storage})
        if lender:
            self._reducers[np.ndarray] = self._reduce_array

    def pack(self, value: Any) -> Packed:
        file = io.BytesIO()
        pickler = pickle.Pickler(file, _PROTOCOL)
        pickler.dispatch_table = self._reducers
        try:
            pickler.dump(value)
        finally:
            self._seen.clear()
        data = file.getvalue()
        piece = self._share(np.frombuffer(data, np.uint8).ctypes.data, len(data)) if len(data) >= LARGE else None
        return data if piece is None else piece

    def _share(self, address: int, nbytes: int) -> int | None:
        if self._lender is None or nbytes < LARGE:
            return None
        piece = self._lender.lend(address, nbytes)
        if piece is None and (memory := self._lender.allocate(nbytes)) is not None:
            ctypes.memmove(memory.ctypes.data, address, nbytes)
            piece = self._lender.lend(memory.ctypes.data, nbytes)
        return piece

    def _reduce_storage(self, storage: torch.UntypedStorage) -> Reduced:
        if storage.device.type != "cpu":
            raise RuntimeError(f"a worker cannot send a bare {storage.device.type} storage; send a tensor")
        address, nbytes = storage.data_ptr(), storage.nbytes()
        if (piece := self._share(address, nbytes)) is not None:
            return _shared_storage, (piece,)
        return _copied_storage, (_read_bytes(address, nbytes),)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Reduced:
        if not _is_dense(tensor) or not tensor.is_leaf:
            return reduce_tensor(tensor)  # type: ignore[no-untyped-call]
        requires_grad = tensor.requires_grad
        storage = tensor.untyped_storage()
        place = storage.data_ptr(), storage.nbytes()
        # A row of a data set's one large tensor must not take all the others along.
        if tensor.is_conj() or tensor.is_neg() or (place[1] > 2 * tensor.nbytes and place not in self._seen):
            tensor = tensor.detach().clone()
            storage = tensor.untyped_storage()
            place = storage.data_ptr(), storage.nbytes()
        if place not in self._seen or not place[1]:
            self._seen[place] = _Memory(self._reduce_storage(storage), storage)
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _tensor, (self._seen[place], str(tensor.dtype)[len("torch.") :], layout, requires_grad)

    def _reduce_subclass(self, tensor: torch.Tensor) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            plain = tensor.detach() if _is_dense(tensor) and not tensor.requires_grad else None
        if plain is None:
            return _USUAL(tensor)
        state = torch._utils._get_obj_state(tensor)  # type: ignore[no-untyped-call]
        return torch._tensor._rebuild_from_type_v2, (_same, type(tensor), (plain,), state)

    def _reduce_array(self, array: np.ndarray[Any, Any]) -> Any:
        if (
            array.nbytes < LARGE
            or array.dtype.kind not in "biufc"
            or not (array.dtype.isnative and array.flags.writeable)
        ):
            return _USUAL(array)
        transposed = array.flags.f_contiguous and not array.flags.c_contiguous
        dense = np.ascontiguousarray(array.T if transposed else array)
        piece = self._share(dense.ctypes.data, dense.nbytes)
        return _USUAL(array) if piece is None else (_array, (piece, dense.dtype, dense.shape, transposed))


def unpack(packed: Packed, pieces: list[Bytes]) -> Any:
    _incoming.pieces = pieces
    try:
        return pickle.loads(packed if isinstance(packed, bytes) else pieces[packed].data)
    finally:
        _incoming.pieces = None


def _same(value: Any) -> Any:
    return value


def _shared_storage(piece: int) -> torch.UntypedStorage:
    return torch.from_numpy(_incoming.pieces[piece]).untyped_storage()


def _copied_storage(data: bytes) -> torch.UntypedStorage:
    storage = torch.UntypedStorage(len(data), device="cpu")  # type: ignore[no-untyped-call]
    ctypes.memmove(storage.data_ptr(), data, len(data))
    return storage


def _tensor(storage: torch.UntypedStorage, dtype: str, layout: Any, requires_grad: bool) -> torch.Tensor:
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device="cpu").set_(storage, *layout)
    return tensor.requires_grad_() if requires_grad else tensor


def _array(piece: int, dtype: np.dtype[Any], shape: tuple[int, ...], transposed: bool) -> np.ndarray[Any, Any]:
    """A copy, as under torch: a process forked later could write to shared memory."""
    array = _incoming.pieces[piece].view(dtype).reshape(shape)
    return (array.T if transposed else array).copy("K")
