"""Errors that users catch, and faults that are collected instead of raised."""

from typing import NamedTuple


class BadFileError(OSError):
    """A data file cannot be used. `filename` names it, and `strerror` says why."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}" if self.filename else super().__str__()


class Problem(NamedTuple):
    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def printable(text: object) -> str:
    """Spells out what a terminal would obey or could not show: control characters, and bytes that are not text."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text))
