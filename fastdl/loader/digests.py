"""Short checksums that tell whether a replay has met the same things again."""

import marshal
import zlib
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

_MOST_PARTS = 16
_MOST_CHARACTERS = 256
_POINTS_ON_AN_AXIS = {1: 32, 2: 6, 3: 4}


def index_digest(index: Any) -> int | None:
    try:
        array = np.asarray(index)
    except Exception:  # an index can be any object
        return None
    return zlib.crc32(array.astype("<i8").tobytes()) if array.dtype.kind in "iu" else None


def sample_digest(sample: Any) -> int:
    """Of a few values from all over the sample, so that its cost does not grow with the sample's size."""
    parts, digest = deque([sample]), 0
    for _ in range(_MOST_PARTS):
        if not parts:
            break
        part = parts.popleft()
        try:
            if isinstance(part, (list, tuple, Mapping)):
                parts.extend(islice(part.values() if isinstance(part, Mapping) else part, _MOST_PARTS))
            else:
                # Later versions of marshal write the same values differently as their reference counts vary.
                digest = zlib.crc32(marshal.dumps(_excerpt(part), 2), digest)
        except Exception:  # a part can be any object
            continue
    return digest


def _excerpt(part: Any) -> Any:
    if isinstance(part, (np.ndarray, np.generic, torch.Tensor)):
        points = _POINTS_ON_AN_AXIS.get(part.ndim, 2)
        steps = [size // points + 1 for size in part.shape]
        return (part[tuple(slice(step // 2, None, step) for step in steps)] if steps else part).tolist()  # type: ignore[index]
    if isinstance(part, (str, bytes)):
        return part[:: len(part) // _MOST_CHARACTERS + 1]
    return part if isinstance(part, (int, float)) else None
