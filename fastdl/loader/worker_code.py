"""Finds users' code that would miss its worker process on the native path."""

import functools
from types import CodeType
from typing import Any

from torch.utils.data import get_worker_info

# These only seed the global generators, which native pipelines do not use.
_SEEDERS = ("pl_worker_init_function", "seed_worker")
_FRAMEWORKS = ("lightning.", "lightning_fabric.", "pytorch_lightning.", "transformers.")
_DEPTH = 3  # of calls from one function to another


def only_seeds(init_fn: Any) -> bool:
    """Whether it is a trainer's own `worker_init_fn`."""
    function = init_fn.func if isinstance(init_fn, functools.partial) else init_fn
    return getattr(function, "__name__", None) in _SEEDERS and function.__module__.startswith(_FRAMEWORKS)


def asks_for_worker(function: Any, depth: int = _DEPTH) -> bool:
    """Whether it names `get_worker_info`, or names a function or a method of its own that does."""
    if function is get_worker_info:
        return True
    if isinstance(function, functools.partial):
        return asks_for_worker(function.func, depth)
    if depth < 0 or not callable(function) or isinstance(function, type):
        return False
    owner = getattr(function, "__self__", None)
    if not isinstance(getattr(function, "__code__", None), CodeType):
        owner, function = function, type(function).__call__
    if getattr(function, "__globals__", {}).get("__name__", "torch.").startswith(("torch.", "fastdl.")):
        return False  # torch's and fastdl's collates ask only in order to choose their memory
    names = _names(function.__code__)
    named = [function.__globals__.get(name, getattr(type(owner), name, None)) for name in names]
    named.append(getattr(function, "__wrapped__", None))
    return "get_worker_info" in names or any(asks_for_worker(other, depth - 1) for other in named)


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(code.co_freevars, *inner)
