"""Point Transformer's transforms. Each maps `(coord, feat, label)` to the same, with colours from 0 to 255.

A transform only draws steps, which the core applies: to all points in a call, and to the survivors in a data set.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator

from fastdl import _core
from fastdl._arguments import checked
from fastdl.pointcloud.room import Array, coordinates, features

AnyTransform = Callable[[Any, Any, Any], tuple[Any, Any, Any]]
Step = tuple[int, Sequence[float]]  # see csrc/points/view.h

_TO_LEVELS: Step = (_core.STEP_CLIP, (0, 255))
_HUGE = 1e12


def global_key() -> int:
    """One draw from NumPy's global generator, which is where Point Transformer's users set their seed."""
    return int(np.random.randint(1 << 63, dtype=np.int64))


def draws_for(key: int, position: int = 0) -> Generator:
    return Generator(np.random.Philox(key=key << 64 | position))


def _linear(factor: Iterable[float] = (1, 1, 1), offset: Iterable[float] = (0, 0, 0)) -> Step:
    return _core.STEP_LINEAR, (0, 0, 0, *factor, *offset)


def _noise(draws: Generator, deviation: float, limit: float) -> Step:
    return _core.STEP_NOISE, (deviation, limit, int(draws.integers(1 << 53)))


def _symmetric(draws: Generator, limits: Any) -> Array:
    return (2 * draws.random(len(limits)) - 1) * np.asarray(limits, np.float64)


def _numbers(name: str, values: Any, count: int) -> list[float]:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be {count} finite numbers, not {values!r}")
    return numbers


class Transform:
    on_colour: ClassVar[bool] = False

    def _draw(self, draws: Generator) -> list[Step]:
        raise NotImplementedError

    def __call__(self, coord: Any, feat: Any, label: Any) -> tuple[Any, Any, Any]:
        steps = self._draw(draws_for(global_key()))
        if self.on_colour:
            return coord, _applied(features(feat, len(feat)), steps), label
        return _applied(coordinates(coord), steps), feat, label

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def _applied(array: Array, steps: list[Step]) -> Array:
    """Always a new array of floats, so that what comes next may work in place."""
    changed = _core.apply_point_steps(array, steps) if len(array) else array[:, :3]
    if array.shape[1] > 3:
        changed = np.concatenate([changed, array[:, 3:]], axis=1)
    return changed.astype(np.result_type(array.dtype, np.float32), copy=False)


class Compose:
    def __init__(self, transforms: Sequence[AnyTransform]) -> None:
        self.transforms = transforms

    def __call__(self, coord: Any, feat: Any, label: Any) -> tuple[Any, Any, Any]:
        for transform in self.transforms:
            coord, feat, label = transform(coord, feat, label)
        return coord, feat, label

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.transforms)!r})"


class ToTensor:
    """To float32, float32 and int64, without scaling."""

    def __call__(self, coord: Any, feat: Any, label: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        def copied(array: Any, dtype: type) -> torch.Tensor:
            return torch.from_numpy(np.asarray(array).astype(dtype, order="C"))

        return copied(coord, np.float32), copied(feat, np.float32), copied(label, np.int64)


class RandomRotate(Transform):
    """About the origin: round x, then y, then z, each by up to `angle` half turns either way."""

    def __init__(self, angle: Sequence[float] = (0, 0, 1)) -> None:
        self.angle = _numbers("angle", angle, 3)

    def _draw(self, draws: Generator) -> list[Step]:
        matrix = np.eye(3)
        for axis, angle in enumerate(_symmetric(draws, self.angle) * math.pi):
            turn, a, b = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
            turn[a, a] = turn[b, b] = math.cos(angle)
            turn[b, a], turn[a, b] = math.sin(angle), -math.sin(angle)
            matrix = turn @ matrix
        return [(_core.STEP_MATRIX, matrix.ravel().tolist())]


class RandomScale(Transform):
    def __init__(self, scale: Sequence[float] = (0.9, 1.1), anisotropic: bool = False) -> None:
        self.scale, self.anisotropic = _numbers("scale", scale, 2), anisotropic

    def _draw(self, draws: Generator) -> list[Step]:
        low, high = self.scale
        factors = low + (high - low) * draws.random(3)
        return [_linear(factor=factors if self.anisotropic else [factors[0]] * 3)]


class RandomShift(Transform):
    def __init__(self, shift: Sequence[float] = (0.2, 0.2, 0)) -> None:
        self.shift = _numbers("shift", shift, 3)

    def _draw(self, draws: Generator) -> list[Step]:
        return [_linear(offset=_symmetric(draws, self.shift))]


class RandomFlip(Transform):
    """Negates x, and independently y."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = checked("p", p, 1)

    def _draw(self, draws: Generator) -> list[Step]:
        return [_linear(factor=[*np.where(draws.random(2) < self.p, -1, 1), 1])]


class RandomJitter(Transform):
    def __init__(self, sigma: float = 0.01, clip: float = 0.05) -> None:
        self.sigma, self.clip = checked("sigma", sigma, _HUGE), checked("clip", clip, math.inf)

    def _draw(self, draws: Generator) -> list[Step]:
        return [_noise(draws, self.sigma, self.clip)]


class CenterShift(Transform):
    """Pointcept's: centres x and y on the bounding box, and with `apply_z` moves the lowest point to a height of 0."""

    def __init__(self, apply_z: bool = True) -> None:
        self.apply_z = apply_z

    def _draw(self, draws: Generator) -> list[Step]:
        return [(_core.STEP_CENTRE, [bool(self.apply_z)])]


class ChromaticAutoContrast(Transform):
    """Blends towards each channel stretched to 0-255 over the whole room. A constant channel is left alone."""

    on_colour = True

    def __init__(self, p: float = 0.2, blend_factor: float | None = None) -> None:
        self.p = checked("p", p, 1)
        self.blend_factor = None if blend_factor is None else checked("blend_factor", blend_factor, 1)

    def _draw(self, draws: Generator) -> list[Step]:
        if draws.random() >= self.p:
            return []
        return [(_core.STEP_STRETCH, [draws.random() if self.blend_factor is None else self.blend_factor]), _TO_LEVELS]


class ChromaticTranslation(Transform):
    on_colour = True

    def __init__(self, p: float = 0.95, ratio: float = 0.05) -> None:
        self.p, self.ratio = checked("p", p, 1), checked("ratio", ratio, _HUGE)

    def _draw(self, draws: Generator) -> list[Step]:
        if draws.random() >= self.p:
            return []
        return [_linear(offset=_symmetric(draws, [255 * self.ratio] * 3)), _TO_LEVELS]


class ChromaticJitter(Transform):
    on_colour = True

    def __init__(self, p: float = 0.95, std: float = 0.005) -> None:
        self.p, self.std = checked("p", p, 1), checked("std", std, _HUGE)

    def _draw(self, draws: Generator) -> list[Step]:
        return [_noise(draws, 255 * self.std, math.inf), _TO_LEVELS] if draws.random() < self.p else []


class HueSaturationTranslation(Transform):
    """The result is truncated to whole levels."""

    on_colour = True

    def __init__(self, hue_max: float = 0.5, saturation_max: float = 0.2) -> None:
        self.hue_max = checked("hue_max", hue_max, _HUGE)
        self.saturation_max = checked("saturation_max", saturation_max, _HUGE)

    def _draw(self, draws: Generator) -> list[Step]:
        turn, gain = _symmetric(draws, [self.hue_max, self.saturation_max])
        return [(_core.STEP_HUE_SATURATION, (turn, 1 + gain))]


class RandomDropColor(Transform):
    on_colour = True

    def __init__(self, p: float = 0.2) -> None:
        self.p = checked("p", p, 1)

    def _draw(self, draws: Generator) -> list[Step]:
        return [_linear(factor=(0, 0, 0))] if draws.random() < self.p else []


def split_chain(transform: AnyTransform | None) -> tuple[list[AnyTransform], list[Transform]]:
    """The transforms up to the last that is not stock, which must be called, and the stock ones after it."""

    def flattened(item: Any) -> list[Any]:
        if type(item).__call__ is Compose.__call__:
            return [leaf for part in item.transforms for leaf in flattened(part)]
        if not callable(item):
            raise TypeError(f"a transform must be callable, not {item!r}; put several in a Compose")
        return [item]

    called, deferred = [] if transform is None else flattened(transform), []
    while called and type(called[-1]).__call__ in (Transform.__call__, ToTensor.__call__):
        # A sample ends as tensors anyway, and float32 any sooner would round a survey to half a metre.
        if not isinstance(last := called.pop(), ToTensor):
            deferred.append(last)
    return called, deferred[::-1]
