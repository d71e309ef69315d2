"""Finds out how much of a data set the engine can load."""

from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import ConcatDataset, Dataset, Subset

from fastdl.loader.native import Confined, native_base

_FOLDER_CLASSES = {("torchvision.datasets.folder", "DatasetFolder"), ("fastdl.images.folder", "ImageFolder")}


@dataclass(frozen=True)
class Recognition:
    native: Dataset[Any] | None  # what to plan batches from, if it runs wholly on threads
    fallback: Dataset[Any]  # what to load from otherwise
    notes: list[str] = field(default_factory=list)


def holds_only_folders(dataset: Any) -> bool:
    """By name, so that other data sets pay for importing neither torchvision nor Numba."""
    if type(dataset) is Subset:
        return holds_only_folders(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return all(map(holds_only_folders, dataset.datasets))
    is_folder = any((kind.__module__, kind.__name__) in _FOLDER_CLASSES for kind in type(dataset).__mro__)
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
    return Recognition(None, fallback, [f"{type(base).__name__} has an override, which runs as written."])
