"""Collate functions that find the ragged fields of nested samples."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as stock

from fastdl._arguments import positive
from fastdl.collate.default import FnMap, collate_with, default_collate
from fastdl.collate.ragged import Concatenated, Padded, check_offset_dtype, concatenate, pad

_NUMBERS = int, float, np.number, np.bool_


class _RaggedCollate:
    def __init__(self, fields: Iterable[Any] | None) -> None:
        if isinstance(fields, (str, int)):
            fields = [fields]
        self.fields = None if fields is None else tuple(fields)

    def _join(self, arrays: Sequence[Any], field: Any) -> Any:
        raise NotImplementedError

    def __call__(self, batch: Sequence[Any]) -> Any:
        if not len(batch):
            raise ValueError("there must be at least one sample to collate")
        if self.fields is None:
            return self._collate(batch, None)
        first = batch[0]
        if not isinstance(first, (Mapping, tuple, list)):
            raise TypeError(f"fields need samples that are mappings, tuples or lists, not {type(first).__name__}")
        columns: dict[Any, Sequence[Any]]
        if isinstance(first, Mapping):
            columns = {key: [sample[key] for sample in batch] for key in first}
        elif all(len(sample) == len(first) for sample in batch):
            columns = dict(zip(getattr(first, "_fields", range(len(first))), zip(*batch, strict=True), strict=True))
        else:
            raise ValueError("the samples of a batch must have equally many fields")
        if missing := [field for field in self.fields if field not in columns]:
            raise ValueError(f"fields has {missing}, but the samples have only {list(columns)}")
        collated = {
            key: self._collate(column, key) if key in self.fields else default_collate(column)
            for key, column in columns.items()
        }
        if isinstance(first, Mapping):
            return collated
        return type(first)(*collated.values()) if hasattr(first, "_fields") else list(collated.values())

    def _collate(self, batch: Sequence[Any], field: Any) -> Any:
        def arrays(column: Sequence[Any], *, collate_fn_map: FnMap) -> Any:
            first = next((one for one in column if not isinstance(one, list)), None)
            return default_collate(column) if getattr(first, "ndim", 1) == 0 else self._join(column, field)

        def lists(column: Sequence[Any], *, collate_fn_map: FnMap) -> Any:
            if _holds_numbers(next((one for one in column if len(one)), [])):
                return self._join(column, field)
            if all(isinstance(item, str) for one in column for item in one):
                return list(column)
            return collate_with([tuple(one) for one in column], collate_fn_map)

        return collate_with(
            batch, {**stock.default_collate_fn_map, torch.Tensor: arrays, np.ndarray: arrays, list: lists}
        )


def _holds_numbers(value: Any) -> bool:
    """True for an array, a list of numbers, or a list of such lists."""
    if not isinstance(value, list):
        return isinstance(value, (torch.Tensor, np.ndarray))
    return all(isinstance(item, _NUMBERS) or (isinstance(item, list) and _holds_numbers(item)) for item in value)


class PaddedCollate(_RaggedCollate):
    """A `collate_fn` that makes a `Padded` of each tensor, array or list of numbers, and collates the rest as usual.

    `fields` limits that to what lies under the given keys, names or positions of a sample. A mapping as `fill`
    names such fields, each with a value of its own.
    """

    def __init__(
        self, fill: float | Mapping[Any, float] = 0, *, fields: Iterable[Any] | None = None, multiple: int = 1
    ) -> None:
        if isinstance(fill, Mapping) and fields is not None:
            raise ValueError("a mapping as fill names the fields already; leave fields out")
        super().__init__(fill if isinstance(fill, Mapping) else fields)
        self.fill = dict(fill) if isinstance(fill, Mapping) else fill
        self.multiple = positive("multiple", multiple)

    def _join(self, arrays: Sequence[Any], field: Any) -> Padded:
        return pad(arrays, self.fill[field] if isinstance(self.fill, dict) else self.fill, multiple=self.multiple)


class ConcatCollate(_RaggedCollate):
    """Like `PaddedCollate`, but makes a `Concatenated`."""

    def __init__(self, *, fields: Iterable[Any] | None = None, offset_dtype: torch.dtype = torch.int64) -> None:
        check_offset_dtype(offset_dtype)
        super().__init__(fields)
        self.offset_dtype = offset_dtype

    def _join(self, arrays: Sequence[Any], field: Any) -> Concatenated:
        return concatenate(arrays, offset_dtype=self.offset_dtype)
