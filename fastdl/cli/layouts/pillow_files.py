"""The stock way to load labelled images: Pillow, and torchvision's transforms."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from torch.utils.data import Dataset

from fastdl.images.folder import default_loader


def torchvision_transforms() -> ModuleType:
    try:
        from torchvision import transforms  # type: ignore[import-untyped]
    except ImportError:
        raise RuntimeError("it needs `pip install torchvision`") from None
    return transforms


class PillowFiles(Dataset[Any]):
    """Items start with a path. One that fails gives way to the next, where fastdl would skip it."""

    def __init__(self, items: Sequence[Sequence[Any]], transform: Callable[[Any], Any]) -> None:
        self._items, self._transform = items, transform

    def __getitem__(self, index: int) -> tuple[Any, int]:
        for position in range(index - len(self._items), index):
            try:
                image = default_loader(self._items[position][0])
            except Exception:  # Pillow's readers raise many kinds
                continue
            return self._transform(image), index
        raise ValueError("Pillow reads none of the images")
