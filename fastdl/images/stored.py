"""Reads the files of image folders with Pillow, and fails as a program written for torchvision expects."""

import copy
import errno
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from fastdl._errors import BadFileError
from fastdl.images.sources import decode_as_stored


class MissingFileError(BadFileError, FileNotFoundError):
    pass


class ForbiddenFileError(BadFileError, PermissionError):
    pass


class UnidentifiedFileError(BadFileError, UnidentifiedImageError):
    pass


class OversizedFileError(BadFileError, Image.DecompressionBombError):
    pass


class UnsuitableFileError(BadFileError, ValueError):
    pass


_BY_CODE = {0: UnsuitableFileError, errno.ENOENT: MissingFileError, errno.EACCES: ForbiddenFileError}
_KINDS = *_BY_CODE.values(), UnidentifiedFileError, OversizedFileError, BadFileError


class StoredDecoder:
    """Pillow, for one batch. It keeps what Pillow raised, since the core passes on only a message."""

    def __init__(self, scaled: Sequence[Any]) -> None:
        self._scaled = scaled
        self._raised: dict[bytes, Exception] = {}

    def __call__(self, path: bytes) -> NDArray[np.uint8]:
        try:
            return decode_as_stored(path, self._scaled)
        except Exception as error:
            self._raised[path] = copy.copy(error)  # without the traceback, whose frames would keep the batch alive
            raise

    def error(self, code: int, cause: str, name: str) -> Exception:
        raised = self._raised.get(os.fsencode(name))
        if raised is None:
            return _BY_CODE.get(code, BadFileError)(code or None, cause, name)
        for kind in _KINDS:
            if isinstance(raised, kind.__bases__[-1]):
                return kind(getattr(raised, "errno", None), cause, name)
        # Python cannot join an OSError with a SyntaxError, which is what Pillow raises for a broken PNG.
        return SyntaxError(f"{name}: {cause}") if type(raised) is SyntaxError else copy.copy(raised)
