"""Whole batches from a TensorDataset, without a Python object for each sample."""

import copy
import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torch.utils.data._utils import collate as stock

from fastdl import _core
from fastdl.collate import default_collate
from fastdl.collate.bridge import TORCH, is_intercepted
from fastdl.loader.buffers import BufferPool

Indices = Sequence[int] | NDArray[np.int64]
_Tree = tuple[Any, list["_Tree"], list[int]]  # a data set, its parts, and where each part of a ConcatDataset ends
_HUGE_PAGE_BYTES = 2 << 20  # a pool's memory has such pages, which are much quicker to fill for the first time


def tensor_gatherer(dataset: Any) -> Callable[[Indices], list[torch.Tensor]] | None:
    """A function from indices to their default-collated batch, or None if that could skip a user's code.

    It serves a TensorDataset of ordinary CPU tensors, and any nest of Subset and ConcatDataset around such. It sees
    later changes to `tensors` and `indices`, but not to which data sets are nested.
    """
    fn_map = stock.default_collate_fn_map
    if fn_map.get(torch.Tensor) is not stock.collate_tensor_fn or any(isinstance((), kind) for kind in fn_map):
        return None
    if (tree := _tree(dataset)) is None:
        return None
    native = _core.Gatherer(TORCH, tree).gather

    def gather(indices: Indices) -> list[torch.Tensor]:
        if not is_intercepted() and (batch := native(indices)) is not None:
            return batch
        # A bad index, or parts of unlike types: torch's own steps give the error or the promoted result.
        listed = indices.tolist() if isinstance(indices, np.ndarray) else indices
        fetch = getattr(dataset, "__getitems__", None)
        return default_collate(fetch(listed) if fetch else [dataset[index] for index in listed])

    return gather


def private_bytes(loader: Any) -> int:
    """The size of the tensors whose later changes torch's worker processes would not see."""
    return sum(tensor.nbytes for tensor in _private_tensors(loader).values())


def frozen_gatherer(loader: Any) -> Callable[[Indices], list[torch.Tensor]] | None:
    """Gathers from the loader's data set as worker processes that started now would see it."""
    copies = {key: _copied(tensor) for key, tensor in _private_tensors(loader).items()}
    return tensor_gatherer(_frozen(loader.dataset, copies))


def _frozen(dataset: Any, copies: dict[int, torch.Tensor]) -> Any:
    if isinstance(dataset, TensorDataset):
        twin = TensorDataset()
        twin.tensors = tuple(copies.get(id(tensor), tensor) for tensor in dataset.tensors)
        return twin
    if isinstance(dataset, Subset):
        indices: Any = dataset.indices
        indices = indices.clone() if isinstance(indices, torch.Tensor) else copy.copy(indices)
        return Subset(_frozen(dataset.dataset, copies), indices)
    joined: ConcatDataset[Any] = ConcatDataset([_frozen(part, copies) for part in dataset.datasets])
    joined.cumulative_sizes = list(dataset.cumulative_sizes)
    return joined


def _private_tensors(loader: Any) -> dict[int, torch.Tensor]:
    """Any start method but fork moves the tensors to shared memory."""
    start_method = (loader.multiprocessing_context or multiprocessing).get_start_method(allow_none=True)
    forks = (start_method or multiprocessing.get_all_start_methods()[0]) == "fork"
    found, datasets = {}, [loader.dataset] * forks
    while datasets:
        dataset = datasets.pop()
        if isinstance(dataset, TensorDataset):
            found.update({id(tensor): tensor for tensor in dataset.tensors if not tensor.is_shared()})  # type: ignore[no-untyped-call]
        else:
            datasets += [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets
    return found


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.nbytes < _HUGE_PAGE_BYTES or not tensor.is_contiguous():
        return tensor.clone()
    return BufferPool().take(tensor.nbytes).view(tensor.dtype).view(tensor.shape).copy_(tensor)


def _tree(dataset: Any) -> _Tree | None:
    parts: Sequence[Any]
    ends: list[int] = []
    if _is_stock(dataset, TensorDataset, "tensors"):
        return (dataset, [], []) if all(map(_is_ordinary, dataset.tensors)) else None
    if _is_stock(dataset, Subset, "dataset", "indices"):
        parts = [dataset.dataset]
    elif _is_stock(dataset, ConcatDataset, "datasets", "cumulative_sizes"):
        parts, ends = dataset.datasets, list(dataset.cumulative_sizes)
        if not ends or len(ends) != len(parts):
            return None
    else:
        return None
    trees = [tree for part in parts if (tree := _tree(part))]
    return (dataset, trees, ends) if len(trees) == len(parts) else None


def _is_stock(dataset: Any, kind: type, *fields: str) -> bool:
    """False also for a method that was patched into torch's class or set on the instance, and for a property."""
    if not isinstance(dataset, kind) or any(hasattr(type(dataset), field) for field in fields):
        return False
    for name in "__getitem__", "__getitems__", "__len__":
        for owner in dataset, type(dataset):
            if (method := getattr(owner, name, None)) is None:
                continue
            # Unlike a function's name and module, its globals are not copied by functools.wraps.
            home = getattr(method, "__globals__", {}).get("__name__")
            if home != kind.__module__ or method.__qualname__ != f"{kind.__name__}.{name}" or name in vars(dataset):
                return False
    return all(field in vars(dataset) for field in fields)


def _is_ordinary(tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad
    )
