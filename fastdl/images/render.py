"""Runs a plan on the CPU."""

import errno
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdl import _core
from fastdl._errors import BadFileError
from fastdl.images import turbojpeg
from fastdl.images.cache import ImageCache
from fastdl.images.plan import Plan
from fastdl.images.sources import decode_upright, pillow_pixel_limit
from fastdl.images.stored import StoredDecoder
from fastdl.images.stores import bind_seek_store
from fastdl.loader.native import Work

# A file, or upright uint8 pixels: packed RGB, RGBX, or a BGR array seen through `[..., ::-1]`.
Input = str | os.PathLike[str] | NDArray[np.uint8]

_FASTEST = _core.instruction_sets()[0]


class Recipe(NamedTuple):
    """What the core needs to plan a sample once it has read the image's size. See `csrc/engine/recipe.h`."""

    planner: int  # an address
    steps: NDArray[np.float64]
    capacity: int
    output: NDArray[np.void]


class Deferred(NamedTuple):
    """Stands for the plan of a batch that has one input for each sample."""

    recipes: tuple[Recipe, ...]
    sizes: list[tuple[int, int]]  # (height, width) of each output
    key: int
    position: int
    upright: bool = False  # whether files are turned as their EXIF data say


class Rendering(Work):
    """A plan on its way into `output`, where the samples lie end to end."""

    job: _core.RenderJob
    _stored: StoredDecoder | None = None

    def __init__(
        self,
        plan: Plan | Deferred,
        inputs: Sequence[Input],
        output: NDArray[np.uint8],
        layout: int = _core.CHANNELS_FIRST,
        instruction_set: str | None = None,
        caches: Sequence[ImageCache | None] = (),
        scaled: Sequence[Input] = (),
        forms: NDArray[np.void] | None = None,
    ) -> None:
        """`caches` has one for each input, or is empty. `scaled` is as for `decode_as_stored`.

        `forms` gives each sample of a Plan an OUTPUT record of its own.
        """
        turbojpeg.bind()
        self._inputs = tuple(inputs)
        if not all(isinstance(source, np.ndarray) for source in self._inputs):
            bind_seek_store()
        opened = {cache: cache._store() for cache in set(caches) if cache}
        given = self._inputs, tuple(map(opened.get, caches)) if opened else (), output  # type: ignore[arg-type]
        instruction_set = instruction_set or os.environ.get("FASTDL_SIMD") or _FASTEST
        if isinstance(plan, Plan):
            self.job = _core.planned_job(*plan, layout, *given, instruction_set, decode_upright, forms)
        elif plan.upright:
            self.job = _core.deferred_job(*plan, *given, instruction_set, decode_upright)
        else:
            self._stored = StoredDecoder(scaled)
            self.job = _core.deferred_job(*plan, *given, instruction_set, self._stored, pillow_pixel_limit())

    def failures(self) -> dict[int, Exception]:
        return {sample: self._error(*details) for sample, *details in self.job.failures()}

    def reads(self) -> _core.Job:
        return self.job.reads()

    def stall_ratio(self) -> float:
        _, decoding, rendering = self.job.timings()
        return self.job.stalled() / max(decoding + rendering, 1e-6)

    def _error(self, position: Any, code: Any, cause: Any) -> Exception:
        culprit = self._inputs[position] if position >= 0 else None
        name = None if culprit is None or isinstance(culprit, np.ndarray) else os.fspath(culprit)
        if code == errno.ENOMEM:
            return MemoryError(f"out of memory while loading {name or 'a sample'}")
        if name and self._stored:
            return self._stored.error(code, cause, name)
        return BadFileError(code or None, cause, name) if name else ValueError(cause)


def render_array(
    plan: Plan, inputs: Sequence[Input], layout: int = _core.CHANNELS_LAST, cache: ImageCache | None = None
) -> NDArray[np.uint8]:
    """The (height, width, 3) image of a plan that has one sample."""
    output = np.empty((*plan.output_sizes()[0], 3), np.uint8)
    Rendering(plan, inputs, output, layout, caches=[cache] * len(inputs)).run_here()
    return output


def packed_pixels(image: NDArray[np.uint8], name: str) -> NDArray[np.uint8]:
    """A user's three-channel array, copied only if the core cannot read it where it is."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        found = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise ValueError(f"{name} must be a non-empty uint8 array of shape (height, width, 3), not {found}")
    return image if image.strides[1] == 3 and abs(image.strides[2]) == 1 else image.copy()
