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


_numpy_seen: dict[bytes, Any] = {}  # the last state that was read, by the generator's memory


def _numpy_state() -> Any:
    """Reading the generator's memory is far faster than `get_state`, and tells whether that is needed."""
    source = np.random.get_bit_generator()
    if type(source) is not np.random.MT19937:
        return to_plain(np.random.get_state(legacy=False))
    memory = ctypes.string_at(source.ctypes.state_address, _TWISTER_BYTES)
    if (state := _numpy_seen.get(memory)) is None:
        state = dict(np.random.get_state(legacy=False))
        state["state"]["key"] = state["state"]["key"].tobytes()
        _numpy_seen.clear()
        if not state["has_gauss"]:  # taking a cached normal number leaves that memory as it is
            _numpy_seen[memory] = state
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
        _numpy_seen.clear()


class Watcher:
    """Tells which global generators have moved since it last looked."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    def changes(self) -> dict[str, Any]:
        changed = {name: state for name, state in global_states().items() if state != self._states.get(name)}
        self._states.update(changed)
        return changed


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Replaying the past must not disturb generators that the trainer has restored."""
    _numpy_seen.clear()  # the trainer may have gone back to before a cached normal number was taken
    states = global_states()
    try:
        yield
    finally:
        set_global_states(states)
