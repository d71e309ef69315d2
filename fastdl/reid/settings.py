"""Reads a fast-reid config: a yacs node, nested dicts, or nested namespaces. It is never written to."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastdl._arguments import checked

_SECTIONS = "INPUT", "DATASETS", "DATALOADER", "SOLVER", "TEST"


def _entries(node: Any) -> Mapping[str, Any] | None:
    """None unless it is a node of a config."""
    if isinstance(node, Mapping):
        return node
    names = dir(node) if hasattr(node, "__dict__") and not isinstance(node, np.ndarray) else ()
    return {name: getattr(node, name) for name in names if name.isupper()} or None


def is_config(value: Any) -> bool:
    return isinstance(value, Mapping) or any(hasattr(value, section) for section in _SECTIONS)


def _leaves(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    entries = _entries(node)
    if entries is None:
        yield prefix, node
    for name, value in (entries or {}).items():
        yield from _leaves(value, f"{prefix}.{name}")


def lookup(cfg: Any, section: str, key: str, default: Any) -> Any:
    """For a section that also holds settings that are not about data."""
    return (_entries((_entries(cfg) or {}).get(section)) or {}).get(key, default)


class Settings:
    """One section of a config, in which every key must be among `defaults`.

    A keyword stands for the key of its name in upper case. For a group of keys it takes True or False, as the
    group's ENABLED, or a dict of its keys, which also enables it.
    """

    def __init__(self, cfg: Any, section: str, defaults: Mapping[str, Any], **keywords: Any) -> None:
        if cfg is not None and not (is_config(cfg) and any(name in (_entries(cfg) or ()) for name in _SECTIONS)):
            raise TypeError(
                f"a config needs one of the sections {', '.join(_SECTIONS)}, not {type(cfg).__name__} {cfg!r:.80}"
            )
        self._section = section
        self._values = dict(_leaves(defaults, section))
        given = dict(_leaves((_entries(cfg) or {}).get(section, {}), section))
        for name, value in keywords.items():
            if isinstance(defaults.get(name.upper()), Mapping):
                group = value if isinstance(value, Mapping) else {"enabled": value}
                value = {"ENABLED": True, **{key.upper(): entry for key, entry in group.items()}}
            given.update(_leaves(value, f"{section}.{name.upper()}"))
        if unknown := sorted(given.keys() - self._values.keys()):
            raise ValueError(
                f"this builder cannot honour {', '.join(unknown)}. fastdl.reid takes the keys of fast-reid 1.3, and "
                "fastdl.reid.v2020 those of 2020; remove any other, or pass your own transforms, train_set or sampler"
            )
        self._values.update(given)

    def __getitem__(self, key: str) -> Any:
        return self._values[f"{self._section}.{key}"]

    def flag(self, key: str) -> bool:
        if not isinstance(self[key], int | np.bool_) or self[key] not in (0, 1):
            raise ValueError(f"{self._section}.{key} must be True or False, not {self[key]!r}")
        return bool(self[key])

    def chance(self, switch: str, key: str) -> float:
        """0 if `switch` is off."""
        return checked(f"{self._section}.{key}", self[key], 1) if self.flag(switch) else 0

    @contextlib.contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self._section}.{key}: {error}") from error
