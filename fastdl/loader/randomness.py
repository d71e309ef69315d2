"""The states of the random generators that users' code draws from."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from fastdl.loader.plain import from_plain, to_plain

GLOBALS = ("torch", "python", "numpy")


def generator_state(generator: torch.Generator) -> bytes:
    return generator.get_state().numpy().tobytes()


def set_generator_state(generator: torch.Generator, state: bytes) -> None:
    generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return to_plain(state)
    state["state"]["key"] = state["state"]["key"].tobytes()
    return state


_GETTERS = {"torch": lambda: generator_state(torch.default_generator), "python": random.getstate, "numpy": _numpy_state}


def global_states(names: Iterable[str] = GLOBALS) -> dict[str, Any]:
    """The values can be compared with `==`."""
    return {name: _GETTERS[name]() for name in names}


def set_global_states(states: dict[str, Any]) -> None:
    if "torch" in states:
        set_generator_state(torch.default_generator, states["torch"])
    if "python" in states:
        version, words, gauss = states["python"]
        random.setstate((version, tuple(words), gauss))
    if "numpy" in states:
        state = from_plain(states["numpy"])
        if state["bit_generator"] == "MT19937":
            state["state"]["key"] = np.frombuffer(state["state"]["key"], np.uint32)
        np.random.set_state(state)


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Replaying the past must not disturb generators that the trainer has restored."""
    states = global_states()
    try:
        yield
    finally:
        set_global_states(states)
