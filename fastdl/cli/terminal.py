"""What the command prints. File and class names are other people's text, so every line is made printable."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fastdl._errors import printable


def say(*lines: object) -> None:
    for line in lines:
        print(printable(line), flush=True)


def tell(*lines: object) -> None:
    """For what is not the command's result."""
    for line in lines:
        print(printable(line), file=sys.stderr)


def say_table(rows: Sequence[Sequence[object]], alignment: str, indent: str = "") -> None:
    """`alignment` has < or > for each column."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say(indent + "  ".join(map("{:{}{}}".format, row, alignment, widths)).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def progress(title: str, total: int | None, unit: str) -> Any:
    """A bar, if there is a terminal to draw it on."""
    from tqdm import tqdm

    return tqdm(desc=printable(title), total=total, unit=f" {unit}", leave=False, disable=None)


def cause_of(error: BaseException) -> str:
    """On one line, and without the file that the error names."""
    text = error.strerror if isinstance(error, OSError) and error.filename and error.strerror else str(error)
    return " ".join(map(str.strip, text.split("\n"))) or type(error).__name__


def message_of(error: BaseException) -> str:
    return f"{error.filename}: {cause_of(error)}" if isinstance(error, OSError) and error.filename else cause_of(error)


class _Relay(logging.Handler):
    def __init__(self, receive: Callable[[str], None]) -> None:
        super().__init__()
        self._receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        self._receive(record.getMessage())


@contextlib.contextmanager
def warnings_to(receive: Callable[[str], None]) -> Iterator[None]:
    """Both Python's warnings and fastdl's log."""
    log = logging.getLogger("fastdl")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [_Relay(receive)], False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: receive(str(message))
            yield
    finally:
        log.handlers, log.propagate = before
