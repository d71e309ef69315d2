"""torch's `default_collate`, with the common cases in C++."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock

from fastdl import _core
from fastdl.collate.bridge import TORCH, is_intercepted
from fastdl.collate.memory import empty_batch, is_redirected

FnMap = dict[Any, Callable[..., Any]]


def default_collate(batch: Any) -> Any:
    """Gives the results and errors of `torch.utils.data.default_collate`, and follows its `default_collate_fn_map`."""
    fn_map = stock.default_collate_fn_map
    # Strings are left as they are, which takes less time than a call of the core.
    if type(batch) is list and batch and fn_map.get(type(batch[0])) is stock.collate_str_fn:
        return batch
    return collate_with(batch, fn_map)


def collate_with(batch: Any, fn_map: FnMap) -> Any:
    if type(batch) is not list and isinstance(batch, list):
        fn_map = _with_rendered_images(batch, fn_map)
    if is_intercepted():
        return stock.collate(batch, collate_fn_map=fn_map)
    return _COLLATOR.collate(batch, fn_map)


def _with_rendered_images(batch: list[Any], fn_map: FnMap) -> FnMap:
    from fastdl.loader.native import Samples  # the loader imports this package

    if (
        not isinstance(batch, Samples)
        or batch.stacked is None
        or fn_map.get(torch.Tensor) is not stock.collate_tensor_fn
    ):
        return fn_map
    images, unused = batch.images, [batch.stacked]

    def stack(column: Sequence[Any], *, collate_fn_map: FnMap) -> Any:
        # Only one field may have it: two would share their memory.
        if unused and len(column) == len(images) and all(map(operator.is_, column, images)):
            return unused.pop()
        return collate_with(column, fn_map)

    return {**fn_map, torch.Tensor: stack}


def _other_leaf(batch: Sequence[Any], fn_map: FnMap, fn: Callable[..., Any]) -> Any:
    if is_redirected():
        first = batch[0]
        if fn is stock.collate_numpy_array_fn and isinstance(first, np.ndarray) and first.dtype.kind in "biufc":
            return collate_with([torch.as_tensor(array) for array in batch], fn_map)
        if fn is stock.collate_tensor_fn and _stacks_into_memory(batch):
            return torch.stack(list(batch), out=empty_batch((len(batch), *first.shape), first.dtype))
    return fn(batch, collate_fn_map=fn_map)


def _stacks_into_memory(batch: Sequence[Any]) -> bool:
    """Whether `out=` leaves the result as torch's. In a worker torch passes it too, and so never promotes."""
    first = batch[0]
    if not first.is_cpu or first.layout != torch.strided or first.is_nested or first.is_quantized:
        return False
    return get_worker_info() is not None or all(
        type(one) is torch.Tensor and one.dtype == first.dtype and not one.requires_grad for one in batch
    )


def _other_container(batch: Sequence[Any], fn_map: FnMap) -> Any:
    """torch takes the container apart and rebuilds it; its leaves come back here."""

    def leaf(column: Sequence[Any], *, collate_fn_map: FnMap) -> Any:
        return _COLLATOR.collate(column, fn_map)

    return stock.collate(batch, collate_fn_map=dict.fromkeys(fn_map, leaf))


_COLLATOR = _core.Collator(TORCH, stock, _other_leaf, _other_container)
