"""Whole batches from a TensorDataset, without a Python object for each sample."""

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

Indices = Sequence[int] | NDArray[np.int64]
_Tree = tuple[Any, list["_Tree"], list[int]]  # a data set, its parts, and where each part of a ConcatDataset ends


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
