"""The batches that stand-ins come from, when no sample of a batch loads."""

from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any

_MOST_BATCHES = 64
_ENOUGH_INDICES = 1024


class Spares:
    """A pass's first batches, by number."""

    def __init__(self) -> None:
        self.batches: dict[int, Any] = {}
        self.is_full = False
        self._indices = 0

    def add(self, number: int, batch: Any) -> None:
        if self.is_full or number in self.batches:
            return
        self.batches[number] = batch
        self._indices += len(batch) if type(batch) is list else 1
        self.is_full = len(self.batches) >= (4 if self._indices >= _ENOUGH_INDICES else _MOST_BATCHES)

    def before(self, number: int) -> list[Any]:
        """In an order that varies with `number` alone."""
        earlier = [batch for its_number, batch in self.batches.items() if its_number < number]
        start = number % max(1, len(earlier))
        return earlier[start:] + earlier[:start]


class Lookahead(Iterator[tuple[int, Any]]):
    """A pass's numbered batches. A sampler can tell when it is read, so it is read early only for want of a spare."""

    def __init__(self, batches: Iterator[tuple[int, Any]], spares: Spares) -> None:
        self._batches, self.spares = batches, spares
        self._early: deque[tuple[int, Any]] = deque()

    def __next__(self) -> tuple[int, Any]:
        return self._early.popleft() if self._early else next(self._batches)

    def spares_for(self, number: int) -> Iterator[Any]:
        """Earlier batches, then later ones, however many the workers have drawn ahead."""
        yield from self.spares.before(number)
        for later in count(number + 1):
            while later not in self.spares.batches:
                if self.spares.is_full or (drawn := next(self._batches, None)) is None:
                    return
                self._early.append(drawn)
            yield self.spares.batches[later]
