"""Taking items from users' iterators."""

from collections.abc import Iterator
from itertools import repeat
from types import GeneratorType


def next_only[Item](iterator: Iterator[Item]) -> Iterator[Item]:
    """For `islice` and `for`, which call `__iter__` again. That rewinds many an iterable that is its own iterator."""
    return iterator if isinstance(iterator, GeneratorType) else map(next, repeat(iterator))
