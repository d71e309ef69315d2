"""A room's arrays, checked for shape and handed to the core without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastdl import _core
from fastdl._errors import BadFileError

Array = NDArray[Any]


def readable(name: str, values: Any) -> Array:
    """Copied only if the core cannot read its element type."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}")
    if array.dtype in _core.POINT_DTYPES:
        return array
    converted = array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
    converted.flags.writeable = array.flags.writeable
    return converted


def coordinates(values: Any) -> Array:
    coord = readable("coord", values)
    if coord.shape[1:] != (3,):
        raise ValueError(f"coord must have the shape (N, 3), not {coord.shape}")
    if len(coord) > _core.MAX_POINTS:
        raise ValueError(f"there are more points than the limit of {_core.MAX_POINTS:,}")
    return coord


def features(values: Any, count: int) -> Array:
    feat = readable("feat", values)
    if feat.ndim != 2 or len(feat) != count or feat.shape[1] < 3:
        raise ValueError(f"feat must have {count} rows that start with three colours, not the shape {feat.shape}")
    return feat


def as_real(array: Array) -> Array:
    """A copy that arithmetic can change in place. Integers become the smallest float that holds them."""
    return array.astype(np.result_type(array.dtype, np.float32))


class Room:
    """`path` names it in errors. `files` are the mappings that its arrays lie in."""

    def __init__(
        self, coord: Any, feat: Any, label: Any, path: str | None = None, files: Sequence[_core.Mapping] = ()
    ) -> None:
        self.path, self.files = path, list(files)
        try:
            self.coord = coordinates(coord)
            if not (count := len(self.coord)):
                raise ValueError("the room has no points")
            self.feat, label = features(feat, count), readable("label", label)
            if label.shape not in ((count,), (count, 1)):
                raise ValueError(f"label must have the shape ({count},), not {label.shape}")
        except ValueError as error:
            raise self.error(str(error)) from None
        self.label: Array = label.reshape(count)
        self.cloud = _core.Cloud(self.coord, self.feat, self.label[:, None])

    def __len__(self) -> int:
        return len(self.coord)

    def error(self, cause: str) -> Exception:
        return BadFileError(None, cause, self.path) if self.path else ValueError(cause)
