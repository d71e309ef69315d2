"""The process-wide settings that decide what a native data set gives, for children that are not forked."""

from typing import Any

import torch
from PIL import Image, ImageFile

from fastdl import _machine


class Heritage:
    """Unpickling one applies the settings of the process that pickled it."""

    def __reduce__(self) -> tuple[Any, ...]:
        pillow = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        return _inherit, (_machine.job_position(), torch.get_default_dtype(), *pillow)


def _inherit(position: tuple[int, int] | None, dtype: torch.dtype, truncated: bool, pixels: int | None) -> None:
    _machine.parents_position = position
    torch.set_default_dtype(dtype)
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = truncated, pixels
