"""Maps `.npy` files, so that every thread, worker and rank reads the same pages."""

import os

import numpy as np

from fastdl import _core
from fastdl._errors import BadFileError
from fastdl.pointcloud.room import Array


def map_array(path: str) -> tuple[Array, _core.Mapping]:
    """The array is read-only, and holds no file descriptor."""
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path)):
        raise BadFileError(None, "it is empty, or not a regular file", path)
    mapping = _core.Mapping(path)
    try:
        like = np.lib.format.open_memmap(path, "r")
        return np.ndarray(like.shape, like.dtype, memoryview(mapping), like.offset, like.strides), mapping
    except Exception as error:  # a damaged header can fail anywhere in Python's parser
        raise BadFileError(None, f"it is not a whole .npy array of numbers ({error})", path) from None
