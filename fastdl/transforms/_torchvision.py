"""Hands torchvision the inputs and settings that the engine does not take."""

import enum
import functools
import importlib
import importlib.util
import inspect
import sys
from typing import Any

import torch


@functools.cache
def is_installed() -> bool:
    return importlib.util.find_spec("torchvision") is not None


def is_tv_tensor(image: Any) -> bool:
    module = sys.modules.get("torchvision.tv_tensors")
    return module is not None and isinstance(image, module.TVTensor)


def library(transform: Any, image: Any, version: str = ".v2") -> Any:
    if not is_installed():
        found = f"{image.dtype} {tuple(image.shape)}" if isinstance(image, torch.Tensor) else repr(image)
        raise TypeError(f"{transform!r} needs torchvision for {found}; install it")
    return importlib.import_module(f"torchvision.transforms{version}")


def theirs(module: Any, value: Any) -> Any:
    """fastdl's constants become torchvision's."""
    return getattr(module, type(value).__name__)(value.value) if isinstance(value, enum.Enum) else value


@functools.cache
def _parameters(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def twin(transform: Any, image: Any, version: str = ".v2") -> Any:
    """torchvision's transform of the same name and settings."""
    module = library(transform, image, version)
    ours = next(kind for kind in type(transform).__mro__ if kind.__module__.startswith("fastdl."))
    if not (ours.__module__.startswith("fastdl.transforms.") and hasattr(module, ours.__name__)):
        raise TypeError(f"{ours.__name__} does not take {type(image).__name__} {getattr(image, 'mode', '')}".strip())
    kind = getattr(module, ours.__name__)
    settings = {name: theirs(module, getattr(transform, name)) for name in _parameters(kind)}
    return kind(**{name: value for name, value in settings.items() if value is not None or name == "antialias"})
