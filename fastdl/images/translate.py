"""Turns one transform that keeps 8-bit pixels into steps.

fastdl's transforms have the attributes of torchvision's first API, so the same code reads both, and v2.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from fastdl import _core
from fastdl.images.steps import Step
from fastdl.images.stock import flattened, is_stock_function, is_v2, name_of, parts_of, patched_function, stock_name

Size = tuple[int, int] | None  # (height, width), if it is the same for every image and draw


class NotNative(Exception):
    """The engine would not give this transform's result. The message says why."""


# An argument that makes no sense here is left to the transform itself, which has the better error.
UNUSUAL = TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError


class Block(NamedTuple):
    rows: list[list[float]]
    stages: int = 0  # the most that any way through it adds to a plan

    def then(self, other: "Block") -> "Block":
        return Block(self.rows + other.rows, self.stages + other.stages)


class Pixels(NamedTuple):
    """What is known of the image at some point in a pipeline."""

    size: Size = None
    channels: int = 3
    is_tensor: bool = False
    unreduced: bool = False  # it must be decoded at full resolution


Result = tuple[Block, Pixels]

NOTHING = Block([])

# Some releases of Pillow truncate a blend, and others round it. Results follow the one that is installed.
_BIAS = 0.5 * Image.blend(Image.new("L", (1, 1), 0), Image.new("L", (1, 1), 1), 0.75).tobytes()[0]


def _pillow_adapts_its_passes() -> bool:
    """Older releases always resize across first. The order shows, since levels are clipped between the passes."""
    image = Image.frombytes("L", (4, 64), bytes(255 * (i * i % 7 < 2) for i in range(256)))
    return image.resize((9, 40)) != image.resize((9, 64)).resize((9, 40))


_ADAPTIVE = _pillow_adapts_its_passes()


def step(*numbers: float) -> Block:
    """A step may first have to draw a waiting crop, so it adds up to two stages."""
    if not all(math.isnan(number) or abs(number) <= 1 << 24 for number in numbers):
        raise NotNative("an argument is too large")
    return Block([list(map(float, numbers))], 2)


def perhaps(chance: float, block: Block) -> Block:
    return Block([[Step.SKIP, 1 - float(chance), len(block.rows)], *block.rows], block.stages)


def one_of(blocks: Sequence[Block]) -> Block:
    jumps: list[list[float]] = []
    bodies: list[list[float]] = []
    total = sum(len(block.rows) + 1 for block in blocks)
    for number, block in enumerate(blocks):
        jumps.append([Step.SKIP, 1.0, len(blocks) - 1 - number + len(bodies)])
        bodies += block.rows
        bodies.append([Step.SKIP, 1.0, total - len(bodies) - 1])
    return Block([[Step.CHOOSE, len(blocks)], *jumps, *bodies], max(block.stages for block in blocks))


def in_turn(blocks: Sequence[Block]) -> Block:
    return Block([row for block in blocks for row in block.rows], sum(block.stages for block in blocks))


def draw(low: float, high: float, bins: int = 0, signed: bool = False, base: float = 0) -> Block:
    return Block(step(Step.DRAW, low, high, bins, signed, base).rows)


def adjust(kind: int, low: float = 0, high: float | None = None) -> Block:
    return draw(low, low if high is None else high).then(step(Step.ADJUST, kind, _BIAS))


def mode_name(interpolation: Any) -> str:
    """From fastdl's, torchvision's or Pillow's constant."""
    mode = getattr(interpolation, "value", interpolation)
    return {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}.get(mode, mode)


def _resize_filter(transform: Any, pixels: Pixels) -> int:
    mode = mode_name(transform.interpolation)
    if mode == "nearest-exact" or (mode == "nearest" and not pixels.is_tensor):
        return _core.NEAREST
    if pixels.is_tensor and (transform.antialias is not True or mode == "nearest"):
        raise NotNative("on a tensor, it resizes differently from Pillow")
    return _look_up(mode, bilinear=_core.TRIANGLE, bicubic=_core.CUBIC, lanczos=_core.LANCZOS)


def _warp_style(transform: Any, pixels: Pixels) -> tuple[int, int]:
    kind = _look_up(
        mode_name(transform.interpolation),
        nearest=_core.NEAREST,
        bilinear=_core.WARP_BILINEAR,
        bicubic=_core.WARP_BICUBIC,
    )
    if kind != _core.NEAREST:
        _only_on_pillow(pixels, "warps")
    return kind, _fill(transform, pixels)


def _only_on_pillow(pixels: Pixels, does: str) -> None:
    if pixels.is_tensor:
        raise NotNative(f"on a tensor, it {does} differently from Pillow")


def _look_up(mode: str, **known: int) -> int:
    if mode not in known:
        raise NotNative(f"the mode {mode!r} is not native")
    return known[mode]


def _fill(transform: Any, pixels: Pixels) -> int:
    fill = transform.fill
    if isinstance(fill, dict):
        if pixels.is_tensor:
            raise NotNative("its fill depends on the tensor's type")
        fill = fill[Image.Image] if Image.Image in fill else fill["others"]
    levels = np.broadcast_to(np.asarray(0 if fill is None else fill).astype(int), pixels.channels)
    return int.from_bytes(bytes(np.broadcast_to(levels, 3).tolist()), "little")


def _pair(size: Any) -> tuple[int, int]:
    height, width = np.broadcast_to(size, 2).tolist()
    if not (isinstance(height, int) and min(height, width) > 0 and height * width <= _core.MAX_PIXELS):
        raise NotNative(f"the size {size!r} is not one or two positive integers within the limit")
    return height, width


def _centre(transform: Any) -> tuple[float, float]:
    x, y = (math.nan, math.nan) if transform.center is None else transform.center
    return x, y


def _resize(t: Any, pixels: Pixels) -> Result:
    kind, manner = _resize_filter(t, pixels), (_ADAPTIVE and not pixels.is_tensor, pixels.unreduced)
    if np.size(t.size) == 2:
        if t.max_size is not None:
            raise NotNative("it has both a full size and max_size")
        return step(Step.RESIZE, *_pair(t.size), kind, 0, 0, *manner), pixels._replace(size=_pair(t.size))
    short = 0 if t.size is None else _pair(t.size)[0]
    if not short < (t.max_size or (math.inf if short else 0)):
        raise NotNative("max_size is not above size")
    return step(Step.RESIZE, 0, 0, kind, short, t.max_size or 0, *manner), pixels._replace(size=None)


def area_limits(t: Any) -> tuple[float, float, float, float]:
    (least, most), (narrowest, widest) = t.scale, t.ratio
    if not (0 <= least <= most and 0 < narrowest <= widest):
        raise NotNative("scale and ratio are not ascending ranges")
    return least, most, narrowest, widest


def _random_resized_crop(t: Any, pixels: Pixels) -> Result:
    block = step(Step.RANDOM_RESIZED_CROP, *_pair(t.size), _resize_filter(t, pixels), *area_limits(t), pixels.unreduced)
    return block, pixels._replace(size=_pair(t.size))


def _edge(t: Any) -> int:
    edges = dict(edge=_core.EDGE_CLAMP, reflect=_core.EDGE_REFLECT, symmetric=_core.EDGE_SYMMETRIC)
    return _look_up(t.padding_mode, constant=_core.EDGE_FILL, **edges)


def _sides(t: Any, padding: Any) -> tuple[int, int, int, int]:
    sides = np.ravel(padding).tolist()
    left, top, right, bottom = sides * (4 // len(sides))
    if not isinstance(left, int) or (min(sides) < 0 and t.padding_mode != "constant"):
        raise NotNative(f"the padding {sides} is not native")
    return left, top, right, bottom


def _pad(t: Any, pixels: Pixels) -> Result:
    left, top, right, bottom = _sides(t, t.padding)
    size = pixels.size and (pixels.size[0] + top + bottom, pixels.size[1] + left + right)
    block = step(Step.PAD, left, top, right, bottom, _edge(t), _fill(t, pixels))
    return block, pixels._replace(size=size if size and min(size) > 0 else None)


def _random_crop(t: Any, pixels: Pixels) -> Result:
    settings = *_pair(t.size), bool(t.pad_if_needed), _edge(t), _fill(t, pixels)
    if t.padding is None:
        block = step(Step.RANDOM_CROP, *settings)
    elif is_v2(t):  # it pads once for both purposes, and stores left, right, top, bottom
        block = step(Step.RANDOM_CROP, *settings, *_sides(t, [t.padding[i] for i in (0, 2, 1, 3)]))
    else:
        block = _pad(t, pixels)[0].then(step(Step.RANDOM_CROP, *settings))
    return block, pixels._replace(size=_pair(t.size))


def _rotation(t: Any, pixels: Pixels) -> Result:
    _only_on_pillow(pixels, "rotates")
    block = draw(*t.degrees).then(step(Step.ROTATE, *_warp_style(t, pixels), *_centre(t), bool(t.expand)))
    return block, pixels._replace(size=None) if t.expand else pixels


def _affine(t: Any, pixels: Pixels) -> Result:
    _only_on_pillow(pixels, "warps")
    shears = [*(() if t.shear is None else t.shear), 0, 0, 0, 0][:4]
    limits = *t.degrees, *(t.translate or (0, 0)), *(t.scale or (1, 1)), *shears
    if max(map(abs, shears)) > 80 or min(t.scale or (1, 1)) < 0.01:
        raise NotNative("its shear or scale is extreme")
    return step(Step.AFFINE, *_warp_style(t, pixels), *_centre(t), *limits, hasattr(t, "_shifts_in_pixels")), pixels


def _colour_jitter(t: Any, pixels: Pixels) -> Result:
    if t.hue is not None:
        _only_on_pillow(pixels, "shifts hues")
    ranges = {
        _core.BRIGHTNESS: t.brightness,
        _core.CONTRAST: t.contrast,
        _core.SATURATION: t.saturation,
        _core.HUE: t.hue,
    }
    blocks = [adjust(kind, *limits) for kind, limits in ranges.items() if limits is not None]
    return one_of([in_turn(order) for order in itertools.permutations(blocks)]), pixels


def _grayscale(t: Any, pixels: Pixels) -> Result:
    if t.num_output_channels not in (1, 3):
        raise NotNative("it needs 1 or 3 channels")
    return adjust(_core.SATURATION), pixels._replace(channels=t.num_output_channels)


def _random_apply(t: Any, pixels: Pixels) -> Result:
    block, after = NOTHING, pixels
    for part in (leaf for held in parts_of(t) for leaf in flattened(held)):
        added, after = translate(part, after)
        block = block.then(added)
    if after.channels != pixels.channels:
        raise NotNative("it changes the number of channels by chance")
    return perhaps(t.p, block), pixels if after == pixels else pixels._replace(size=None)


# Each operation's magnitude in its first and last bin.
_USUAL = dict(
    Shear=(0, 0.3), Translate=(0, 150 / 331), Rotate=(0, 30), Factor=(0, 0.9), Posterize=(8, 4), Solarize=(255, 0)
)
_WIDE = {
    **_USUAL,
    "Shear": (0, 0.99),
    "Translate": (0, 32),
    "Rotate": (0, 135),
    "Factor": (0, 0.99),
    "Posterize": (8, 2),
}
_FACTORS = dict(Brightness=_core.BRIGHTNESS, Color=_core.SATURATION, Contrast=_core.CONTRAST, Sharpness=_core.SHARPNESS)
_FIXED = dict(AutoContrast=_core.AUTOCONTRAST, Equalize=_core.EQUALIZE, Invert=_core.SOLARIZE)
_RANDOM_OPERATIONS = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *(*_FACTORS, "Posterize", "Solarize", "AutoContrast", "Equalize"),
)


def _family(operation: str) -> str:
    return "Factor" if operation in _FACTORS else operation.rstrip("XY")


def _expect_stock_space(t: Any, ranges: dict[str, Any], names: tuple[str, ...]) -> None:
    """v2 keeps its operations in a table, which users edit."""
    space = getattr(t, "_AUGMENTATION_SPACE", None)
    if space is None:
        return
    if set(space) != set(names) or not all(_is_stock_entry(name, space[name], ranges) for name in names):
        raise NotNative("its operations or their magnitudes have been changed")


def _is_stock_entry(name: str, entry: Any, ranges: dict[str, Any]) -> bool:
    magnitudes, signed = entry
    if not is_stock_function(magnitudes):
        return False
    family, found = _family(name), magnitudes(2, 1, 1)
    if family not in ranges:
        return found is None
    ends = np.array(found.tolist()) * (255 if family == "Solarize" else 1)
    return bool(np.allclose(ends, ranges[family])) and signed == (family not in ("Posterize", "Solarize"))


def _operation(name: str, ranges: dict[str, Any], bins: int, level: int | None, style: tuple[int, int]) -> Block:
    """`level` is the magnitude's bin, or None for any."""
    if name == "Identity" or name in _FIXED:
        return adjust(_FIXED[name]) if name in _FIXED else NOTHING
    family = _family(name)
    low, high = ranges[family]
    if level is not None:
        low = high = float(torch.linspace(low, high, bins, device="cpu")[level])
    if family in ("Posterize", "Solarize"):
        return draw(low, high, bins).then(
            step(Step.ADJUST, _core.POSTERIZE if family == "Posterize" else _core.SOLARIZE)
        )
    if family == "Factor":
        return draw(low, high, bins, True, 1).then(step(Step.ADJUST, _FACTORS[name], _BIAS))
    if family == "Rotate":
        action = step(Step.ROTATE, *style, math.nan, math.nan)
    else:
        action = step(Step.SHEAR if family == "Shear" else Step.SHIFT, *style, name[-1] == "Y", ranges is _USUAL)
    return draw(low, high, bins, True).then(action)


def _auto_augment(t: Any, pixels: Pixels) -> Result:
    _expect_stock_space(t, _USUAL, (*_RANDOM_OPERATIONS[1:], "Invert"))
    style = _warp_style(t, pixels)
    choices = [
        in_turn([perhaps(chance, _operation(name, _USUAL, 10, level, style)) for name, chance, level in policy])
        for policy in (t._policies if is_v2(t) else t.policies)
    ]
    return one_of(choices), pixels


def _any_operation(t: Any, pixels: Pixels, ranges: dict[str, Any], level: int | None) -> Block:
    _expect_stock_space(t, ranges, _RANDOM_OPERATIONS)
    style = _warp_style(t, pixels)
    return one_of([_operation(name, ranges, t.num_magnitude_bins, level, style) for name in _RANDOM_OPERATIONS])


def _by_chance(make: Callable[[Any], Block]) -> Callable[[Any, Pixels], Result]:
    return lambda t, pixels: (perhaps(t.p, make(t)), pixels)


TRANSLATORS: dict[str | None, Callable[[Any, Pixels], Result]] = {
    "Identity": lambda t, pixels: (NOTHING, pixels),
    "FullResolution": lambda t, pixels: (NOTHING, pixels),
    "Resize": _resize,
    "RandomResizedCrop": _random_resized_crop,
    "CenterCrop": lambda t, pixels: (step(Step.CENTRE_CROP, *_pair(t.size)), pixels._replace(size=_pair(t.size))),
    "RandomCrop": _random_crop,
    "Pad": _pad,
    "RandomHorizontalFlip": _by_chance(lambda t: step(Step.FLIP, True, False)),
    "RandomVerticalFlip": _by_chance(lambda t: step(Step.FLIP, False, True)),
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "ColorJitter": _colour_jitter,
    "Grayscale": _grayscale,
    "RandomGrayscale": _by_chance(lambda t: adjust(_core.SATURATION)),
    "RandomInvert": _by_chance(lambda t: adjust(_core.SOLARIZE)),
    "RandomSolarize": _by_chance(lambda t: adjust(_core.SOLARIZE, t.threshold)),
    "RandomPosterize": _by_chance(lambda t: adjust(_core.POSTERIZE, range(9).index(t.bits))),
    "RandomAutocontrast": _by_chance(lambda t: adjust(_core.AUTOCONTRAST)),
    "RandomEqualize": _by_chance(lambda t: adjust(_core.EQUALIZE)),
    "RandomAdjustSharpness": _by_chance(lambda t: adjust(_core.SHARPNESS, t.sharpness_factor)),
    "RandomApply": _random_apply,
    "AutoAugment": _auto_augment,
    "RandAugment": lambda t, pixels: (in_turn([_any_operation(t, pixels, _USUAL, t.magnitude)] * t.num_ops), pixels),
    "TrivialAugmentWide": lambda t, pixels: (_any_operation(t, pixels, _WIDE, None), pixels),
}


def known_name(transform: Any) -> str | None:
    if type(transform).__module__.startswith("torchvision.") and (patched := patched_function()):
        raise NotNative(f"{patched} has been replaced")
    return stock_name(transform)


def translate(transform: Any, pixels: Pixels) -> Result:
    name = known_name(transform)
    if name and hasattr(transform, "_steps"):  # a pipeline's own transform
        return transform._steps(pixels)
    translator = TRANSLATORS.get(name)
    if translator is None:
        raise NotNative(f"fastdl does not know {name_of(transform)}")
    return translator(transform, pixels)
