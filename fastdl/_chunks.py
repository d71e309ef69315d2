"""Shares a pass over many files among threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from fastdl._machine import usable_cores


def in_chunks[Result](count: int, work: Callable[[slice], Result]) -> Iterator[Result]:
    threads = min(max(usable_cores(), 4), 16)  # a few wait on storage even where cores are few
    size = min(max(count // (8 * threads), 16), 1024)
    pool = ThreadPoolExecutor(threads, "fastdl-scan")
    try:
        yield from pool.map(work, [slice(start, start + size) for start in range(0, count, size)])
    finally:
        pool.shutdown(cancel_futures=True)
