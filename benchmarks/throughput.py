"""Times an endless stream of batches."""

import gc
import itertools
import statistics
import time

ROUNDS = 5


def measure(benchmark, stream, batches):
    """The median samples/s over rounds of so many batches, after two rounds that empty whatever was loaded ahead."""
    gc.collect()  # ends the workers of the loader before
    rates = []

    def one_round():
        start = time.perf_counter()
        taken = itertools.islice(stream, batches)
        samples = sum(len(batch["img"] if isinstance(batch, dict) else batch[0]) for batch in taken)
        rates.append(samples / (time.perf_counter() - start))

    benchmark.pedantic(one_round, rounds=ROUNDS, warmup_rounds=2)
    return statistics.median(rates[-ROUNDS:])
