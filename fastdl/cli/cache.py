"""`fastdl cache`: lists or clears the cache folder."""

import time
from argparse import Namespace

from fastdl._cache_space import Entry, cache_folder, entries, folder_bound, remove, size_text
from fastdl.cli.status import Status
from fastdl.cli.terminal import say, say_table


def run(options: Namespace) -> Status:
    listed = entries()
    if not options.clear:
        say(f"{cache_folder()} holds {_total(listed)}; its bound is {size_text(folder_bound())}")
        _list(listed)
        return Status.DONE
    kept = [entry for entry in listed if not remove(entry.stem)]
    say(f"Removed {_total([entry for entry in listed if entry not in kept])} from {cache_folder()}")
    if kept:
        say(f"Skipped {_total(kept)}, in use or not yours to remove:")
        _list(kept)
    return Status.DONE


def _total(listed: list[Entry]) -> str:
    return (
        f"{size_text(sum(entry.nbytes for entry in listed))} in {len(listed)} entr{'y' if len(listed) == 1 else 'ies'}"
    )


def _list(listed: list[Entry]) -> None:
    rows = [
        (entry.kind, size_text(entry.nbytes), time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)))
        for entry in reversed(listed)
    ]
    if rows:
        say_table([("Kind", "Size", "Last used"), *rows], "<><", "  ")
