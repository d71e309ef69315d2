"""Checks of users' numbers, with errors that name the argument."""

import math
from typing import Any

import numpy as np


def _number(value: Any) -> float:
    try:
        return float(value)  # takes tensors, and the 1e-3 that PyYAML leaves as text
    except (TypeError, ValueError, OverflowError):
        return math.nan


def checked(name: str, value: Any, limit: float) -> float:
    if not 0 <= (number := _number(value)) <= limit:
        raise ValueError(f"{name} must be a number from 0 to {limit:g}, not {value!r}")
    return number


def positive(name: str, value: Any, limit: int = 1 << 31) -> int:
    if not (0 < (number := _number(value)) <= limit and number.is_integer()):
        raise ValueError(f"{name} must be a whole number from 1 to {limit}, not {value!r}")
    return int(number)


def several(name: str, value: Any, count: int) -> list[Any]:
    """One number stands for all."""
    items = np.ravel(value).tolist()
    if len(items) not in (1, count):
        raise ValueError(f"{name} must be one number or {count}, not {value!r}")
    return items * (count // len(items))
