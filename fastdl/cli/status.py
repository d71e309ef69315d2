"""The command's exit codes."""

from enum import IntEnum


class Status(IntEnum):
    DONE = 0
    BAD_DATA = 1
    BAD_USAGE = 2
    FAILED = 3
    INTERRUPTED = 130  # this and the next are what a shell reports for the signal
    BROKEN_PIPE = 141
