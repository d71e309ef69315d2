"""`fastdl bench`: times fastdl and the stock loader on a user's data, and names the bottleneck."""

import gc
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fastdl._machine import usable_cores
from fastdl.cli.layouts import open_data
from fastdl.cli.layouts.base import Data, Settings, forever
from fastdl.cli.status import Status
from fastdl.cli.terminal import counted, message_of, progress, say, say_table, tell
from fastdl.loader import Stats

_WARM_UP = 0.25  # of the timed seconds


def run(options: Namespace) -> Status:
    data = open_data(options)
    workers = options.workers or usable_cores()
    settings = Settings(options.batch_size or data.batch_size, options.size or data.size, options.seed, workers)
    split = data.chosen_splits(options.split)[0]
    loader = data.loader(split, settings)
    say(f"{options.path}: {data.title}, {split}, {counted(len(loader.dataset), data.item)}")  # type: ignore[arg-type]
    say(f"Timing {data.recipe}, with {counted(workers, 'worker')} each")

    ours = _rate("fastdl", forever(loader), data, options.seconds, workers, lambda: loader.stats(reset=True))
    stats = loader.stats()
    loader.reset()
    rows = [("Loader", "Samples/s", ""), ("fastdl", f"{ours:,.0f}", "")]
    with tempfile.TemporaryDirectory(prefix="fastdl-bench-") as scratch:
        try:
            name, batches = data.stock(loader, settings, Path(scratch))
            theirs = _rate(name, batches, data, options.seconds, workers)
            rows.append((name, f"{theirs:,.0f}", f"fastdl is {ours / theirs:.1f} times as fast"))
            del batches
        except Exception as error:  # another project's code, and fastdl's figures are still of use
            tell(f"fastdl: warning: the stock loader was not timed: {message_of(error)}")
        gc.collect()  # ends its workers before their files go

    say("")
    say_table(rows, "<><")
    say("", *bottleneck(stats, data.remedies))
    if loader.failures:
        say(f"fastdl skipped {counted(len(loader.failures), 'bad file')}; `fastdl check` gives the causes.")
    return Status.DONE


def _rate(
    name: str, batches: Iterator[Any], data: Data, seconds: float, workers: int, start: Callable[[], object] = object
) -> float:
    """Samples/s, after a warm-up that compiles kernels, starts workers and takes whatever they had loaded ahead."""

    def take(title: str, seconds: float) -> float:
        began, samples, count = time.perf_counter(), 0, 0
        with progress(title, None, "samples") as bar:
            # Worker processes finish a batch each at about the same moment, so only whole rounds count.
            while time.perf_counter() - began < seconds or count % workers:
                size = data.samples_in(next(batches))
                samples, count = samples + size, count + 1
                bar.update(size)
        return samples / (time.perf_counter() - began)

    next(batches)
    take(f"{name}, warming up", _WARM_UP * seconds)
    start()
    return take(name, seconds)


def bottleneck(stats: Stats, remedies: dict[str, str]) -> list[str]:
    seconds = {step: getattr(stats, step) for step in remedies}
    if not (total := sum(seconds.values())):
        return ["Every timed batch was already loaded; raise --seconds to find the bottleneck."]
    worst = max(seconds, key=seconds.__getitem__)
    shares = ", ".join(f"{spent / total:.0%} {step}" for step, spent in seconds.items())
    return [f"fastdl's threads spent {shares}.", f"The bottleneck is {worst}. {remedies[worst]}"]
