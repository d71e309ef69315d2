"""Transforms that change colours."""

from typing import Any

import numpy as np

from fastdl._arguments import checked
from fastdl.transforms import _params
from fastdl.transforms._arguments import span
from fastdl.transforms._base import Transform, happens
from fastdl.transforms._operations import greyed, jittered


def _jitter(name: str, value: Any, neutral: float, low: float, high: float) -> tuple[float, float] | None:
    if not np.ndim(value):
        reach = checked(name, value or 0, high)
        value = max(neutral - reach, low), min(neutral + reach, high)
    limits = span(name, value, low, high)
    return None if limits == (neutral, neutral) else limits


class ColorJitter(Transform):
    """The four changes come in a random order."""

    get_params = staticmethod(_params.jitter)

    def __init__(self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> None:
        self.brightness = _jitter("brightness", brightness, 1, 0, 1e6)
        self.contrast = _jitter("contrast", contrast, 1, 0, 1e6)
        self.saturation = _jitter("saturation", saturation, 1, 0, 1e6)
        self.hue = _jitter("hue", hue, 0, -0.5, 0.5)

    def _on_image(self, image: Any) -> Any:
        return jittered(self, image, *self.get_params(self.brightness, self.contrast, self.saturation, self.hue))


class Grayscale(Transform):
    def __init__(self, num_output_channels: int = 1) -> None:
        if num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels!r}")
        self.num_output_channels = num_output_channels


class RandomGrayscale(Transform):
    def __init__(self, p: float = 0.1) -> None:
        self.p = checked("p", p, 1)

    def _on_image(self, image: Any) -> Any:
        return greyed(self, image) if happens(self.p) else image
