"""Tells torchvision's and fastdl's own transforms from users' code, without importing torchvision."""

import sys
from types import BuiltinFunctionType
from typing import Any

import torch

_HOMES = ("torchvision.transforms.", "torchvision.datasets.", "fastdl.", "torch.nn.modules.")
_METHODS = (
    "__call__",
    "forward",
    "get_params",
    "make_params",
    "transform",
    "_augmentation_space",
    "_apply_image_or_video_transform",
    "_get_random_item",
    "_call_kernel",
)
# The modules through which torchvision's transforms reach their pixels.
_FUNCTIONAL = tuple(
    f"torchvision.transforms.{name}"
    for name in (
        *("functional", "_functional_pil", "_functional_tensor", "autoaugment", "v2.functional"),
        *("v2.functional._geometry", "v2.functional._color", "v2.functional._misc"),
    )
)
_CONTAINERS = ("Compose", "Sequential")
MODULE_STATE = frozenset(vars(torch.nn.Module()))


def is_stock_function(function: Any, homes: tuple[str, ...] = _HOMES) -> bool:
    """By where its code was defined, which `functools.wraps` does not copy."""
    return getattr(function, "__globals__", {}).get("__name__", "").startswith(homes)


def _is_foreign(value: Any) -> bool:
    if not callable(value) or isinstance(value, type | BuiltinFunctionType):
        return False
    return type(value).__module__ not in ("typing", "types") and not is_stock_function(
        value, ("torchvision.", "torch.")
    )


_examined: dict[str, tuple[dict[str, Any], str | None]] = {}


def patched_function() -> str | None:
    """The name of one of torchvision's functions on images that a user has replaced."""
    for home in _FUNCTIONAL:
        if home in sys.modules:
            names = vars(sys.modules[home])
            if (known := _examined.get(home)) is None or known[0] != names:
                names = names.copy()
                known = _examined[home] = names, next((k for k, v in names.items() if _is_foreign(v)), None)
            if known[1]:
                return f"{home}.{known[1]}"
    return None


def stock_name(transform: Any) -> str | None:
    """The class's name, unless the class is a user's, or anything is patched or hooked into it."""
    kind = type(transform)
    if not kind.__module__.startswith(_HOMES) or not hasattr(transform, "__dict__"):
        return None
    if kind.__module__.startswith("torch.") and kind.__name__ not in ("Sequential", "Identity"):
        return None
    own = vars(transform)
    if own.get("_forward_hooks") or own.get("_forward_pre_hooks"):
        return None
    for name in _METHODS:
        if name in own or ((method := getattr(kind, name, None)) and not is_stock_function(method)):
            return None
    return kind.__name__


def name_of(transform: Any) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def parts_of(transform: Any) -> list[Any]:
    """The transforms that a container holds."""
    return list(getattr(transform, "transforms", transform))


def flattened(transform: Any) -> list[Any]:
    if stock_name(transform) in _CONTAINERS:
        return [leaf for part in parts_of(transform) for leaf in flattened(part)]
    return [] if transform is None else [transform]


def snapshot(transform: Any) -> list[Any]:
    """Equal to an earlier one only if nothing that could change the result has been assigned or edited."""
    name = stock_name(transform)
    if name is None:
        return [id(transform)]
    if name in (*_CONTAINERS, "RandomApply"):
        return [id(transform), getattr(transform, "p", None), *map(snapshot, parts_of(transform))]
    settings = [_frozen(v) for k, v in vars(transform).items() if k not in MODULE_STATE]
    return [id(transform), _frozen(getattr(type(transform), "_AUGMENTATION_SPACE", None)), *settings]


def _frozen(value: Any) -> Any:
    if isinstance(value, list | dict):
        return value.copy()
    return value.tolist() if hasattr(value, "tolist") else value
