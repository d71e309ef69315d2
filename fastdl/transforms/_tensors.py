"""Transforms that make tensors, or work on them. Each also has a form in torch, for use after a user's transform."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from fastdl._arguments import checked
from fastdl.transforms import _params
from fastdl.transforms._arguments import span
from fastdl.transforms._base import Transform, happens
from fastdl.transforms._engine import is_small


def _tensor(transform: Transform, image: Any) -> torch.Tensor:
    if not isinstance(image, torch.Tensor) or image.ndim < 3:
        found = tuple(image.shape) if isinstance(image, torch.Tensor) else type(image).__name__
        raise TypeError(f"{type(transform).__name__} needs a CHW tensor, not {found}; put ToTensor() before it")
    return image


class PILToTensor(Transform):
    """To a CHW tensor of the same type."""

    def _on_image(self, image: Any) -> Any:
        return self._without_engine(image) if is_small(image) else super()._on_image(image)

    def _without_engine(self, image: Any) -> torch.Tensor:
        if not isinstance(image, Image.Image | np.ndarray):
            raise TypeError(f"{type(self).__name__} needs a PIL image or an array, not {type(image).__name__}")
        return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())


class ToImage(PILToTensor):
    """As PILToTensor, and passes a tensor on."""

    def _without_engine(self, image: Any) -> torch.Tensor:
        return image if isinstance(image, torch.Tensor) else super()._without_engine(image)


class ToTensor(PILToTensor):
    """To a CHW tensor, with uint8 scaled to floating point from 0 to 1."""

    def _without_engine(self, image: Any) -> torch.Tensor:
        tensor = super()._without_engine(image.convert("L") if getattr(image, "mode", None) == "1" else image)
        return tensor / 255 if tensor.dtype == torch.uint8 else tensor


class ToPureTensor(Transform):
    _takes_tv_tensors = True

    def _without_engine(self, image: Any) -> Any:
        return image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else image


class ToDtype(Transform):
    """With `scale`, uint8 becomes 0 to 1."""

    def __init__(self, dtype: torch.dtype, scale: bool = False) -> None:
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
        self.dtype = dtype
        self.scale = scale

    def _without_engine(self, image: Any) -> Any:
        tensor = _tensor(self, image)
        if (
            not self.scale
            or tensor.dtype == self.dtype
            or (tensor.is_floating_point() and self.dtype.is_floating_point)
        ):
            return tensor.to(self.dtype)
        if tensor.dtype == torch.uint8 and self.dtype.is_floating_point:
            return tensor.to(self.dtype) / 255
        return super()._without_engine(image)


class ConvertImageDtype(ToDtype):
    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(dtype, scale=True)


class ChannelsLast(Transform):
    """Batches come in `torch.channels_last` format. Shapes and values stay the same."""

    _takes_tv_tensors = True

    def _without_engine(self, image: Any) -> torch.Tensor:
        return _tensor(self, image).movedim(-3, -1).contiguous().movedim(-1, -3)


class Normalize(Transform):
    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        means, deviations = (torch.as_tensor(values, dtype=torch.float64) for values in (mean, std))
        if not (means.isfinite().all() and deviations.isfinite().all() and deviations.all()):
            raise ValueError(f"mean and std must be finite, and std other than 0, not {mean!r} and {std!r}")
        self.mean = mean
        self.std = std
        self.inplace = inplace

    def _without_engine(self, image: Any) -> torch.Tensor:
        tensor = _tensor(self, image)
        if not tensor.is_floating_point():
            raise TypeError(
                f"Normalize needs floating point, not {tensor.dtype}; put ToDtype(..., scale=True) before it"
            )
        mean, std = (_per_channel(name, getattr(self, name), tensor) for name in ("mean", "std"))
        return (tensor.sub_(mean) if self.inplace else tensor - mean).div_(std)


class RandomErasing(Transform):
    """`value` is a number, one for each channel, or "random" for normal noise."""

    get_params = staticmethod(_params.erasure)
    _search = (False, 0)  # whether the ratio is uniform rather than log-uniform, and the tries beyond ten

    def __init__(
        self,
        p: float = 0.5,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        if isinstance(value, str) and value != "random":
            raise ValueError(f'value must be a number, one for each channel, or "random", not {value!r}')
        self.p = checked("p", p, 1)
        self.scale = span("scale", scale, 0, 1)
        self.ratio = span("ratio", ratio, 1e-6)
        self.value = value
        self.inplace = inplace

    def _on_image(self, image: Any) -> torch.Tensor:
        tensor = _tensor(self, image)
        if not happens(self.p):
            return tensor
        value = None
        if not isinstance(self.value, str):
            value = _per_channel("value", self.value, tensor).flatten().tolist()
        search = self._search if any(self._search) else ()
        top, left, height, width, contents = self.get_params(tensor, self.scale, self.ratio, value, *search)
        if contents is not tensor:
            tensor = tensor if self.inplace else tensor.clone()
            tensor[..., top : top + height, left : left + width] = contents
        return tensor


def _per_channel(name: str, values: Any, image: torch.Tensor) -> torch.Tensor:
    column = torch.as_tensor(values, dtype=image.dtype, device=image.device).reshape(-1, 1, 1)
    if len(column) not in (1, image.shape[-3]):
        raise ValueError(f"{name} has {len(column)} values, but the image has {image.shape[-3]} channels")
    return column
