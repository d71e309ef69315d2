"""Splits a pipeline of transforms into the part that the engine runs and the rest."""

import functools
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fastdl import _core
from fastdl.images import steps
from fastdl.images.render import Recipe
from fastdl.images.sources import info_of
from fastdl.images.steps import Step
from fastdl.images.stock import flattened, is_v2, patched_function, snapshot, stock_name
from fastdl.images.translate import (
    NOTHING,
    UNUSUAL,
    Block,
    NotNative,
    Pixels,
    area_limits,
    known_name,
    perhaps,
    step,
    translate,
)

_ELEMENTS = {
    torch.uint8: _core.UINT8,
    torch.float32: _core.FLOAT32,
    torch.float16: _core.FLOAT16,
    torch.bfloat16: _core.BFLOAT16,
}
_ONLY_MOVE_PIXELS = ("RandomHorizontalFlip", "RandomVerticalFlip", "Identity")
_REMEMBERED = 64
_FROM_FILE = Pixels()


@dataclass(frozen=True, eq=False)
class Program:
    """An element of the result is (level + offset) / divisor."""

    pixels: Pixels
    block: Block = NOTHING
    dtype: torch.dtype = torch.uint8
    offsets: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))
    divisors: NDArray[np.float64] = field(default_factory=lambda: np.ones(3))
    erased: bool = False
    channels_last: bool = False
    tv_image: bool = False  # the result is torchvision's subclass of Tensor
    taken: int = 0  # how many transforms the engine runs
    rest: tuple[Any, ...] = ()
    why_not: str = ""  # about the first of the rest

    @functools.cached_property
    def recipe(self) -> Recipe:
        table = np.zeros((len(self.block.rows), steps.ROW_LENGTH))
        for row, numbers in zip(table, self.block.rows, strict=True):
            row[: len(numbers)] = numbers
            if numbers[0] == Step.ERASE:  # until here its values were levels, so that later steps applied to them
                row[5:8], row[8:11] = (row[5:8] + self.offsets) / self.divisors, row[8:11] / self.divisors
        layout = _core.CHANNELS_LAST if self.interleaved else _core.CHANNELS_FIRST
        output = np.array(
            [(layout, _ELEMENTS[self.dtype], self.pixels.channels, self.offsets, self.divisors)], _core.OUTPUT
        )
        return Recipe(steps.planner(), table, self.block.stages + 1, output)

    @functools.cached_property
    def is_random(self) -> bool:
        """Like torchvision's, a transform that draws nothing must leave torch's generator alone."""
        fixed = Step.RESIZE, Step.CENTRE_CROP, Step.PAD, Step.ADJUST
        return any(
            row[1] != row[2] or row[4] if row[0] == Step.DRAW else row[0] not in fixed for row in self.block.rows
        )

    @property
    def interleaved(self) -> bool:
        return self.channels_last or not self.pixels.is_tensor

    @functools.cached_property
    def form(self) -> tuple[Any, ...]:
        """Programs of one form can fill one batch."""
        return self.dtype, self.pixels.channels, self.pixels.is_tensor, self.channels_last, self.tv_image

    def nbytes(self, height: int, width: int) -> int:
        return height * width * self.pixels.channels * self.dtype.itemsize

    def view(self, memory: torch.Tensor, count: int, height: int, width: int) -> torch.Tensor:
        """Rendered images as (count, channels, height, width)."""
        if self.interleaved:
            return memory.view(self.dtype).view(count, height, width, self.pixels.channels).permute(0, 3, 1, 2)
        return memory.view(self.dtype).view(count, self.pixels.channels, height, width)

    def finish(self, rendered: torch.Tensor, source: Any = None) -> Any:
        """One rendered image, in the type that the transforms would give, after the rest of them.

        A PIL image gets the `info` of `source`, which is the file or image that it came from.
        """
        image: Any = rendered
        if not self.pixels.is_tensor:
            mode, (height, width) = "RGB" if self.pixels.channels == 3 else "L", rendered.shape[1:]
            image = Image.frombytes(mode, (width, height), rendered.permute(1, 2, 0).numpy().data)
            image.info = info_of(source)
        elif self.tv_image:
            image = rendered.as_subclass(sys.modules["torchvision.tv_tensors"].Image)
        for transform in self.rest:
            image = transform(image)
        return image


def _converted(program: Program, dtype: Any, scale: bool) -> Program:
    from_levels = program.dtype == torch.uint8
    if not isinstance(dtype, torch.dtype) or dtype not in _ELEMENTS or (dtype == torch.uint8 and not from_levels):
        raise NotNative(f"converting {program.dtype} to {dtype} is not native")
    return replace(
        program, dtype=dtype, divisors=program.divisors * (255 if scale and from_levels and dtype != torch.uint8 else 1)
    )


def _per_channel(values: Any, program: Program) -> NDArray[np.float64]:
    if getattr(values, "requires_grad", False):
        raise NotNative("an argument needs gradients")
    numbers = np.broadcast_to(np.broadcast_to(np.asarray(values, np.float64), program.pixels.channels), 3)
    if not np.isfinite(numbers).all():
        raise NotNative("an argument is not finite")
    return numbers


def _normalised(program: Program, t: Any) -> Program:
    mean, deviation = _per_channel(t.mean, program), _per_channel(t.std, program)
    if program.dtype == torch.uint8 or not deviation.all():
        raise NotNative("it needs floating-point input and a standard deviation other than 0")
    return replace(program, offsets=program.offsets - mean * program.divisors, divisors=program.divisors * deviation)


def _erased(program: Program, t: Any) -> Program:
    noise = t.value is None or isinstance(t.value, str)
    values = _per_channel(0 if noise else t.value, program)
    if program.dtype == torch.uint8 and (noise or not np.array_equal(values, values.clip(0, 255).round())):
        raise NotNative("its value does not fit uint8")
    levels = values * program.divisors - program.offsets
    erase = step(Step.ERASE, *area_limits(t), *levels, *(program.divisors * noise), *getattr(t, "_search", ()))
    return replace(program, block=program.block.then(perhaps(t.p, erase)), erased=True)


def _with(program: Program, t: Any) -> Program:
    """`program`, followed by one more transform."""
    name, is_tensor = known_name(t), program.pixels.is_tensor
    if name and hasattr(t, "_parts"):  # a pipeline's own transform, in terms of those below
        return functools.reduce(_with, t._parts(), program)
    if name in ("ToTensor", "PILToTensor", "ToImage") and (not is_tensor or name == "ToImage"):
        program = replace(
            program, pixels=program.pixels._replace(is_tensor=True), tv_image=name == "ToImage" and is_v2(t)
        )
        return _converted(program, torch.get_default_dtype(), True) if name == "ToTensor" else program
    if name in ("ToDtype", "ConvertImageDtype") and is_tensor:
        return _converted(program, t.dtype, getattr(t, "scale", True))
    if name in ("Normalize", "RandomErasing") and is_tensor:
        return (_normalised if name == "Normalize" else _erased)(program, t)
    if name == "ChannelsLast" and is_tensor:
        return replace(program, channels_last=True)
    if name == "FullResolution":
        return program
    if name == "ToPureTensor":
        return replace(program, tv_image=False)
    block, pixels = translate(t, program.pixels)
    if program.erased or (program.dtype != torch.uint8 and name not in _ONLY_MOVE_PIXELS):
        raise NotNative(
            "it comes after RandomErasing" if program.erased else "it comes after the conversion to floating point"
        )
    return replace(program, block=program.block.then(block), pixels=pixels)


def _build(transform: Any, pixels: Pixels) -> Program:
    parts = flattened(transform)
    program = Program(pixels._replace(unreduced="FullResolution" in map(stock_name, parts)))
    for taken, part in enumerate(parts):
        try:
            program = _with(program, part)
        except (NotNative, *UNUSUAL) as error:
            why = str(error) if isinstance(error, NotNative) else f"its arguments are unusual ({error})"
            return replace(program, taken=taken, rest=tuple(parts[taken:]), why_not=why)
    return replace(program, taken=len(parts))


_programs: dict[tuple[int, Pixels], tuple[list[Any], Any, Program]] = {}


def program_for(transform: Any, pixels: Pixels = _FROM_FILE) -> Program:
    """Follows the transform's present settings. `pixels` describes its input."""
    key, state = (id(transform), pixels), [torch.get_default_dtype(), patched_function(), snapshot(transform)]
    known = _programs.get(key)
    if known is None or known[0] != state:
        if len(_programs) >= _REMEMBERED:
            _programs.clear()
        # Holding the transforms keeps their ids their own.
        known = _programs[key] = state, (transform, flattened(transform)), _build(transform, pixels)
    return known[2]
