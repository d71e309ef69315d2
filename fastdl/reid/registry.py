"""Data set classes by name."""

from typing import Any


class Registry:
    def __init__(self, *classes: Any) -> None:
        self._classes: dict[str, Any] = {}
        for kind in classes:
            self.register(kind)

    def register(self, kind: Any = None) -> Any:
        """Use as `@registry.register()`, or call it with the class."""
        if kind is None:
            return self.register
        if kind.__name__ in self._classes:
            raise ValueError(f"a data set named {kind.__name__!r} is already registered")
        self._classes[kind.__name__] = kind
        return kind

    def get(self, name: str) -> Any:
        if name not in self._classes:
            raise KeyError(f"no data set named {name!r} is registered; there are {', '.join(sorted(self._classes))}")
        return self._classes[name]

    def __contains__(self, name: object) -> bool:
        return name in self._classes
