"""Counter-based random draws for kernels. A stream depends only on its key, position and purpose."""

import math

import numpy as np
from numpy.typing import NDArray

from fastdl._jit import kernel, subkernel

Stream = NDArray[np.uint64]

_STEP = np.uint64(0x9E3779B97F4A7C15)


@subkernel
def _scramble(z: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def open_stream(key: int, position: int, purpose: int) -> Stream:
    stream = np.empty(1, np.uint64)
    sample = _scramble(_scramble(np.uint64(key) + _STEP) + np.uint64(position) * _STEP)
    stream[0] = _scramble(sample + np.uint64(purpose) * _STEP)
    return stream


@kernel
def unit(stream: Stream) -> float:
    """Uniform in [0, 1)."""
    stream[0] += _STEP
    return float(_scramble(stream[0]) >> np.uint64(11)) / 2.0**53


@subkernel
def symmetric(stream: Stream, limit: float) -> float:
    """Uniform in [-limit, limit)."""
    return (2.0 * unit(stream) - 1.0) * limit


@subkernel
def between(stream: Stream, low: float, high: float) -> float:
    return low + (high - low) * unit(stream)


@subkernel
def below(stream: Stream, count: int) -> int:
    return int(unit(stream) * count)


@subkernel
def shuffle_head(stream: Stream, items: NDArray[np.int64], count: int) -> None:
    """Makes the first `count` items a uniform choice among all, in uniform order."""
    for i in range(count):
        other = i + below(stream, len(items) - i)
        items[i], items[other] = items[other], items[i]


@subkernel
def symmetric_beta(stream: Stream, shape: int) -> float:
    """Beta(shape, shape), from two sums of exponentials."""
    first = second = 0.0
    for _ in range(shape):
        first -= math.log(1.0 - unit(stream))
        second -= math.log(1.0 - unit(stream))
    return first / (first + second)
