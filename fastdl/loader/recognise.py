"""Decides how much of a data set can run natively."""

from dataclasses import dataclass
from typing import Any

from torch.utils.data import Dataset

from fastdl.loader.native import native_base


@dataclass(frozen=True)
class Recognition:
    native: Dataset[Any] | None  # for `plan_batch`, if the data set runs wholly on threads
    fallback: Dataset[Any]  # for the ordinary path
    notes: list[str]  # for `explain()`


def recognise(dataset: Dataset[Any]) -> Recognition:
    base = native_base(dataset)
    return Recognition(dataset if base is not None and base._is_stock() else None, dataset, [])
