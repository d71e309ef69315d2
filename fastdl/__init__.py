"""fastdl: a faster drop-in DataLoader for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from fastdl import samplers
from fastdl._errors import BadFileError
from fastdl.collate import default_collate
from fastdl.loader import DataLoader

if TYPE_CHECKING:
    from fastdl import transforms
    from fastdl.images.cache import ImageCache
    from fastdl.images.folder import ImageFolder

__all__ = ["BadFileError", "DataLoader", "ImageCache", "ImageFolder", "default_collate", "samplers", "transforms"]


def __getattr__(name: str) -> Any:
    """The image pipelines need Numba, which other programs should not wait for."""
    if name == "ImageFolder":
        return importlib.import_module("fastdl.images.folder").ImageFolder
    if name == "ImageCache":
        return importlib.import_module("fastdl.images.cache").ImageCache
    if name in ("detection", "transforms"):
        return importlib.import_module(f"fastdl.{name}")
    raise AttributeError(f"module 'fastdl' has no attribute {name!r}")
