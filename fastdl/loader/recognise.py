"""Finds out how much of a data set the engine can load."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch.utils.data import ConcatDataset, Dataset, Subset

from fastdl.loader.native import Confined, native_base

_FOLDER_CLASSES = {("torchvision.datasets.folder", "DatasetFolder"), ("fastdl.images.folder", "ImageFolder")}


class Recognition(NamedTuple):
    native: Dataset[Any] | None  # what to plan batches from, if it runs wholly on threads
    fallback: Dataset[Any]  # what to load from otherwise
    notes: Sequence[str] = ()


@lru_cache
def _is_folder_class(kind: type) -> bool:
    """By name, so that other data sets pay for importing neither torchvision nor Numba."""
    return any((base.__module__, base.__name__) in _FOLDER_CLASSES for base in kind.__mro__)


def holds_only_folders(dataset: Any) -> bool:
    if type(dataset) is Subset:
        return holds_only_folders(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return all(map(holds_only_folders, dataset.datasets))
    is_folder = _is_folder_class(type(dataset))  # type: ignore[arg-type]
    return is_folder and all(hasattr(dataset, name) for name in ("samples", "loader", "transform", "target_transform"))


def recognise(dataset: Dataset[Any]) -> Recognition:
    if holds_only_folders(dataset):
        from fastdl.images.adopt import Adopted, obstacles, with_native_prefixes

        if notes := obstacles(dataset):
            return Recognition(None, with_native_prefixes(dataset), notes)
        return Recognition(Adopted(dataset), dataset)
    base = native_base(dataset)
    if base is None:
        return Recognition(None, dataset)
    if base._is_stock():
        return Recognition(dataset, dataset)
    fallback = dataset if base is dataset else Confined(dataset)
    return Recognition(None, fallback, [base._why_not_stock()])
