"""Errors that users catch."""


class BadFileError(OSError):
    """A data file cannot be used. `filename` names it, and `strerror` says why."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}" if self.filename else super().__str__()
