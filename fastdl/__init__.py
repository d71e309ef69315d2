"""fastdl: a faster drop-in DataLoader for PyTorch."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from fastdl._errors import BadFileError

__version__ = "0.1.0"
__all__ = ["BadFileError", "DataLoader", "ImageCache", "ImageFolder", "default_collate", "samplers", "transforms"]

_HOMES = {
    "DataLoader": "loader",
    "ImageCache": "images.cache",
    "ImageFolder": "images.folder",
    "default_collate": "collate",
}

if TYPE_CHECKING:
    from fastdl import collate as collate
    from fastdl import detection as detection
    from fastdl import reid as reid
    from fastdl import samplers, transforms
    from fastdl.collate import default_collate
    from fastdl.images.cache import ImageCache
    from fastdl.images.folder import ImageFolder
    from fastdl.loader import DataLoader
else:

    def __getattr__(name):
        """Loaded on first use: `fastdl --help` should not wait for torch, nor a plain loader for Numba."""
        if name in _HOMES:
            return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name))
        if name.isalpha() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
