"""Runs the engine on one image that is already in memory."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from fastdl import _core
from fastdl._keys import call_key
from fastdl.images.program import Program
from fastdl.images.render import Deferred, Input, Rendering
from fastdl.images.sources import pixels_of
from fastdl.images.translate import Pixels


def described(image: Any) -> Pixels | None:
    """None unless the engine can read it."""
    if isinstance(image, Image.Image):
        return Pixels(None, len(image.mode), False) if image.mode in ("RGB", "L") else None
    if type(image) is torch.Tensor and image.dtype == torch.uint8 and image.is_cpu and image.ndim == 3:
        return Pixels(None, len(image), True) if len(image) in (1, 3) else None
    return None


def is_small(image: Any) -> bool:
    """Whether Pillow would be done with one step before the engine had started."""
    return isinstance(image, Image.Image) and image.width * image.height <= 96 * 96


def run(program: Program, image: Image.Image | torch.Tensor, draws: bool = True) -> Any:
    """Without `draws`, the program's ranges must each hold one value, and torch's generator is left alone."""
    source: Input
    if isinstance(image, Image.Image):
        source = pixels_of(image if image.mode == "RGB" else image.convert("RGB"))
    else:
        source = np.dstack(list(image.expand(3, -1, -1).numpy()))
    key = call_key() if draws and program.is_random else 0
    size = program.pixels.size or _core.planned_size(program.recipe, key, 0, source.shape[1], source.shape[0])
    memory = torch.empty(program.nbytes(*size), dtype=torch.uint8, device="cpu")
    Rendering(Deferred((program.recipe,), [size], key, 0), [source], memory.numpy()).run_here()
    return program.finish(program.view(memory, 1, *size)[0], image)
