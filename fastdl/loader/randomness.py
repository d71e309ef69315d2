"""The states of the random generators that users' code draws from."""

import contextlib
import ctypes
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from fastdl.loader.plain import from_plain, to_plain

GLOBALS = ("torch", "python", "numpy")
_TWISTER_BYTES = 4 * 625  # MT19937's words, and its position in them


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


class Watcher:
    """Tells which global generators have moved since it last looked."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}
        self._twister: bytes | None = None

    def changes(self) -> dict[str, Any]:
        states = global_states(GLOBALS if self._numpy_may_have_moved() else ("torch", "python"))
        changed = {name: state for name, state in states.items() if state != self._states.get(name)}
        self._states.update(changed)
        return changed

    def _numpy_may_have_moved(self) -> bool:
        """Reading the generator's memory is far faster than `get_state`."""
        source = np.random.get_bit_generator()  # type: ignore[attr-defined]
        if type(source) is not np.random.MT19937:
            return True
        before, self._twister = self._twister, ctypes.string_at(source.ctypes.state_address, _TWISTER_BYTES)
        # Taking a cached normal number leaves that memory as it is.
        return before != self._twister or self._states["numpy"]["has_gauss"]


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Replaying the past must not disturb generators that the trainer has restored."""
    states = global_states()
    try:
        yield
    finally:
        set_global_states(states)
