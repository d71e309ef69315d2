"""Tells torchvision's and fastdl's own transforms from users' code, without importing torchvision."""

from typing import Any

_HOMES = ("torchvision.transforms.", "torchvision.datasets.", "fastdl.", "torch.nn.modules.")
_METHODS = ("__call__", "forward", "get_params", "make_params", "transform", "_augmentation_space")
_CONTAINERS = ("Compose", "Sequential")
_MODULE_STATE = (
    "_parameters",
    "_buffers",
    "_modules",
    "_non_persistent",
    "_backward",
    "_forward",
    "_state_dict",
    "_load_state",
)


def is_stock_function(function: Any) -> bool:
    """By where its code was defined, which `functools.wraps` does not copy."""
    return getattr(function, "__globals__", {}).get("__name__", "").startswith(_HOMES)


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
    return [id(transform), *(_frozen(v) for k, v in vars(transform).items() if not k.startswith(_MODULE_STATE))]


def _frozen(value: Any) -> Any:
    if isinstance(value, list | dict):
        return value.copy()
    return value.tolist() if hasattr(value, "tolist") else value
