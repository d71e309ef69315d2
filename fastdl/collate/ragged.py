"""Arrays of different sizes in one tensor: padded to one size, or laid end to end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastdl._arguments import positive
from fastdl.collate.bridge import TORCH, is_intercepted
from fastdl.collate.memory import empty_batch

Sizes = NDArray[np.int64]  # a row for each sample, a column for each of its dimensions


class Padded(NamedTuple):
    values: torch.Tensor
    sizes: torch.Tensor  # int64 (batch, dimensions of a sample), before padding

    @property
    def lengths(self) -> torch.Tensor:
        return self.sizes[:, 0]

    def mask(self) -> torch.Tensor:
        """(batch, padded length): True at a sample's own rows."""
        return torch.arange(self.values.shape[1], device=self.sizes.device) < self.lengths[:, None]


class Concatenated(NamedTuple):
    values: torch.Tensor
    offsets: torch.Tensor  # where each sample ends: lengths 3, 5, 2 give 3, 8, 10

    @property
    def lengths(self) -> torch.Tensor:
        return self.offsets.diff(prepend=self.offsets.new_zeros(1))


def pad(arrays: Sequence[Any], fill: float = 0, *, multiple: int = 1) -> Padded:
    """Stacks tensors, arrays or lists of numbers, filling the end of each dimension up to the largest size in it.

    The first dimension of a sample is further rounded up to a `multiple`.
    """
    multiple = positive("multiple", multiple)

    def layout(sizes: Sizes, dtype: torch.dtype) -> tuple[list[int], bytes]:
        length, *rest = sizes.max(axis=0).tolist()
        return [length + -length % multiple, *rest], _element(fill, dtype)

    def in_torch(tensors: list[torch.Tensor], sizes: Sizes) -> torch.Tensor:
        shape = len(tensors), *layout(sizes, tensors[0].dtype)[0]
        values = (empty_batch(shape, tensors[0].dtype) if _are_plain(tensors) else tensors[0].new_empty(shape)).fill_(
            fill
        )
        for slot, tensor in enumerate(tensors):
            values[slot][tuple(slice(size) for size in tensor.shape)] = tensor
        return values

    values, sizes = _join(arrays, lambda batch: TORCH.pad(batch, layout), in_torch)
    return Padded(values, torch.from_numpy(sizes))


def concatenate(arrays: Sequence[Any], *, offset_dtype: torch.dtype = torch.int64) -> Concatenated:
    """Joins tensors, arrays or lists of numbers along their first dimension."""
    check_offset_dtype(offset_dtype)

    def in_torch(tensors: list[torch.Tensor], sizes: Sizes) -> torch.Tensor:
        _require_alike(tensors, lambda tensor: tensor.shape[1:], "may differ only in their first dimension")
        shape = int(sizes[:, 0].sum()), *tensors[0].shape[1:]
        return torch.cat(tensors, out=empty_batch(shape, tensors[0].dtype) if _are_plain(tensors) else None)

    values, sizes = _join(arrays, TORCH.concatenate, in_torch)
    ends = sizes[:, 0].cumsum()
    if ends[-1] > torch.iinfo(offset_dtype).max:
        raise ValueError(f"offset_dtype={offset_dtype} cannot count to {ends[-1]}")
    return Concatenated(values, torch.from_numpy(ends).to(offset_dtype))


def _join(
    arrays: Sequence[Any],
    natively: Callable[[Sequence[Any]], tuple[torch.Tensor, Sizes] | None],
    in_torch: Callable[[list[torch.Tensor], Sizes], torch.Tensor],
) -> tuple[torch.Tensor, Sizes]:
    if not is_intercepted() and (joined := natively(arrays)):
        return joined
    tensors = _as_tensors(arrays)
    return in_torch(tensors, sizes := np.array([tensor.shape for tensor in tensors], np.int64)), sizes


def _as_tensors(arrays: Sequence[Any]) -> list[torch.Tensor]:
    """Of one dtype and rank. An empty list has neither, and takes those of the others."""
    if not len(arrays):
        raise ValueError("there must be at least one sample to collate")
    given = {
        slot: array if isinstance(array, torch.Tensor) else torch.as_tensor(np.array(array, order="C"))
        for slot, array in enumerate(arrays)
        if not isinstance(array, (list, tuple)) or array
    }
    known = list(given.values()) or [torch.empty(0, dtype=torch.int64)]
    dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in known})
    nothing = known[0].new_empty((0, *known[0].shape[1:]))
    tensors = [given.get(slot, nothing).to(dtype) for slot in range(len(arrays))]
    _require_alike(tensors, torch.Tensor.dim, "must have equally many dimensions")
    if not tensors[0].dim():
        raise ValueError("ragged samples must have at least one dimension")
    return tensors


def _require_alike(tensors: list[torch.Tensor], trait: Callable[[torch.Tensor], object], rule: str) -> None:
    for slot, tensor in enumerate(tensors):
        if trait(tensor) != trait(tensors[0]):
            shapes = f"sample 0 is {tuple(tensors[0].shape)} and sample {slot} is {tuple(tensor.shape)}"
            raise ValueError(f"ragged samples {rule}, but {shapes}")


def _are_plain(tensors: list[torch.Tensor]) -> bool:
    return not is_intercepted() and all(tensor.is_cpu and not tensor.requires_grad for tensor in tensors)


@functools.lru_cache(typed=True)
def _element(fill: float, dtype: torch.dtype) -> bytes:
    """torch would wrap -1 to 255 and cut 0.5 to 0 without a word."""
    try:
        element = torch.full((1,), fill, dtype=dtype, device="cpu")
    except (RuntimeError, OverflowError):
        element = None
    if element is None or not (dtype.is_floating_point or dtype.is_complex or element.item() == fill):
        raise ValueError(f"fill={fill!r} is not a value of {dtype}")
    return element.view(torch.uint8).numpy().tobytes()


def check_offset_dtype(dtype: torch.dtype) -> None:
    if dtype not in (torch.int32, torch.int64):
        raise ValueError(f"offset_dtype must be torch.int32 or torch.int64, not {dtype!r}")
