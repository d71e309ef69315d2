from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLE: np.dtype[np.void]
SOURCE: np.dtype[np.void]
STAGE: np.dtype[np.void]
TILE: np.dtype[np.void]

RESAMPLE: int
HSV: int
BLEND: int
BILINEAR: int
AREA: int
EDGE_FILL: int
EDGE_CLAMP: int
CHANNELS_FIRST: int
CHANNELS_LAST: int
CHANNELS_LAST_BGR: int
MAX_PIXELS: int

class RenderJob:
    def __init__(
        self,
        samples: NDArray[np.void],
        sources: NDArray[np.void],
        stages: NDArray[np.void],
        tiles: NDArray[np.void],
        inputs: tuple[str | PathLike[str] | NDArray[np.uint8], ...],
        output: NDArray[np.uint8],
        layout: int,
        instruction_set: str,
        decode_other: Callable[[bytes], NDArray[np.uint8]],
    ) -> None: ...
    def run_next(self) -> bool: ...
    def wait(self, seconds: float, /) -> bool: ...
    def cancel(self) -> None: ...
    def up_to_date(self) -> bool: ...
    def failures(self) -> list[tuple[int, int, int, str]]: ...
    def timings(self) -> tuple[float, float, float]: ...

class WorkQueue:
    def __init__(self, threads: int, /) -> None: ...
    def submit(self, job: RenderJob, /) -> int: ...
    def work(self, patience: float, /) -> None: ...
    def close(self) -> None: ...

def bind_turbojpeg(library: str, /) -> bool: ...
def instruction_sets() -> list[str]: ...
def stamp_files(paths: list[Any], /) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]: ...
def probe_images(paths: list[str], /) -> tuple[NDArray[np.int32], dict[int, str]]: ...
def read_tables(
    paths: list[str], max_size: int, /
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int32], dict[int, str]]: ...
