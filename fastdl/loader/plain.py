"""Turns saved state into data that `torch.load(weights_only=True)` accepts, and back."""

import base64
import copy
import inspect
from typing import Any

import numpy as np


def to_plain(value: Any) -> Any:
    """A deep copy. Objects of other types than those below are left to whoever saves the result."""
    if isinstance(value, bytes):
        return {"__bytes__": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"__array__": to_plain(value.tobytes()), "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is dict:
        return {to_plain(key) if isinstance(key, np.generic) else key: to_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_plain, value))
    return copy.deepcopy(value)


def from_plain(value: Any) -> Any:
    if type(value) is dict:
        if "__bytes__" in value:
            return base64.b64decode(value["__bytes__"])
        if "__array__" in value:
            return np.frombuffer(from_plain(value["__array__"]), value["dtype"]).reshape(value["shape"]).copy()
        return {key: from_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(from_plain, value))
    return copy.deepcopy(value)


def is_stateful(thing: Any) -> bool:
    """Some streaming data sets have a `state_dict` of another meaning, which takes arguments."""
    if not (hasattr(type(thing), "state_dict") and hasattr(type(thing), "load_state_dict")):
        return False
    try:
        inspect.signature(thing.state_dict).bind()
    except (TypeError, ValueError):
        return False
    return True
