from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

OUTPUT: np.dtype[np.void]
SAMPLE: np.dtype[np.void]
SOURCE: np.dtype[np.void]
STAGE: np.dtype[np.void]
TILE: np.dtype[np.void]

RESAMPLE: int
CONTRAST: int
SHARPNESS: int
AUTOCONTRAST: int
EQUALIZE: int
POSTERIZE: int
SOLARIZE: int
HSV: int
BLEND: int
BRIGHTNESS: int
SATURATION: int
HUE: int
ERASE: int
BILINEAR: int
AREA: int
TRIANGLE: int
CUBIC: int
LANCZOS: int
NEAREST: int
WARP_BILINEAR: int
WARP_BICUBIC: int
EDGE_FILL: int
EDGE_CLAMP: int
EDGE_REFLECT: int
EDGE_SYMMETRIC: int
CHANNELS_FIRST: int
CHANNELS_LAST: int
CHANNELS_LAST_BGR: int
UINT8: int
FLOAT32: int
FLOAT16: int
BFLOAT16: int
PLANNED: int
CROP_TOO_LARGE: int
NOTHING_LEFT: int
TOO_MANY_PIXELS: int
MAX_PIXELS: int
MAX_SIDE: int

_Inputs = tuple[str | PathLike[str] | NDArray[np.uint8], ...]
_Decoder = Callable[[bytes], NDArray[np.uint8]]
_Recipe = tuple[int, NDArray[np.float64], int, NDArray[np.void]]

class Job:
    def run_next(self) -> bool: ...
    def wait(self, seconds: float, /) -> bool: ...
    def cancel(self) -> None: ...
    def up_to_date(self) -> bool: ...
    def timings(self) -> tuple[float, float, float]: ...

class RenderJob(Job):
    def failures(self) -> list[tuple[int, int, int, str]]: ...
    def stalled(self) -> float: ...
    def reads(self) -> Job: ...

class Store:
    def __init__(self, path: str | PathLike[str], capacity: int, owner: object, /) -> None: ...
    def find(self, key: tuple[int, int], /) -> bytes | None: ...
    def view(self, key: tuple[int, int], /) -> bytes | None: ...
    def add(self, key: tuple[int, int], record: bytes, /) -> bool: ...
    def limit_to(self, size: int, /) -> None: ...
    def size(self) -> int: ...

def set_seek_store(store: Store | None) -> None: ...

_Corners = tuple[int, int, int, int]

class ImageFile:
    def fetch(self, path: str | PathLike[str], /) -> tuple[int, int]: ...
    def decode(self, reduction: int, area: _Corners, /) -> None: ...
    def pixels(self) -> NDArray[np.uint8]: ...
    def encoded(self, area: _Corners, /) -> tuple[bytes, _Corners, _Corners]: ...

def is_cut_short(path: str | bytes, /) -> bool: ...
def seek_counts() -> tuple[int, int]: ...

GPU_SOURCE: str
GPU_KERNELS: list[str]
GPU_BLOCK_THREADS: int

class Wave:
    def jpegs(self) -> tuple[list[NDArray[np.uint8]], list[tuple[int, int, int]]]: ...
    def decode_on_host(self, refused: list[int], /) -> None: ...
    def sizes(self) -> tuple[int, int]: ...
    def write(
        self, host: NDArray[np.uint8], upload: int, scratch: int, output: int, decoded: list[int]
    ) -> list[tuple[int, int, int, int, int]]: ...

class StagingJob(RenderJob):
    def __init__(self, job: RenderJob, memory: NDArray[np.uint8], leave_coded: bool) -> None: ...
    def take_waves(self, nbytes: int, /) -> list[Wave]: ...

def launch_on_host(launches: list[tuple[int, int, int, int, int]], /) -> None: ...

class WorkQueue:
    def __init__(self, threads: int, /) -> None: ...
    def submit(self, job: Job, /) -> int: ...
    def want(self, threads: int, /) -> None: ...
    def work(self, patience: float, /) -> None: ...
    def close(self) -> None: ...

def planned_job(
    samples: NDArray[np.void],
    sources: NDArray[np.void],
    stages: NDArray[np.void],
    tiles: NDArray[np.void],
    layout: int,
    inputs: _Inputs,
    caches: tuple[Store | None, ...],
    memory: NDArray[np.uint8],
    instruction_set: str,
    decode_other: _Decoder,
    forms: NDArray[np.void] | None,
) -> RenderJob: ...
def deferred_job(
    recipes: tuple[_Recipe, ...],
    sizes: list[tuple[int, int]],
    key: int,
    position: int,
    upright: bool,
    inputs: _Inputs,
    caches: tuple[Store | None, ...],
    memory: NDArray[np.uint8],
    instruction_set: str,
    decode_other: _Decoder,
    most_pixels: int = ...,
) -> RenderJob: ...
def planned_size(recipe: _Recipe, key: int, position: int, width: int, height: int, /) -> tuple[int, int]: ...
def peek_images(paths: list[Any], /) -> tuple[NDArray[np.int32], dict[int, str]]: ...
def bind_turbojpeg(library: str, /) -> bool: ...
def instruction_sets() -> list[str]: ...
def stamp_files(paths: list[Any], /) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]: ...
def probe_images(paths: list[str], /) -> tuple[NDArray[np.int32], dict[int, str]]: ...
def read_tables(
    paths: list[str], max_size: int, /
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int32], dict[int, str]]: ...

class Torch:
    def __init__(self, exchange: object, dtypes: dict[Any, Any], allocator: Callable[[], Any], /) -> None: ...
    def concatenate(self, batch: Any, /) -> tuple[Any, NDArray[np.int64]] | None: ...
    def pad(
        self, batch: Any, layout: Callable[[NDArray[np.int64], Any], tuple[list[int], bytes]], /
    ) -> tuple[Any, NDArray[np.int64]] | None: ...

class Collator:
    def __init__(
        self, torch: Torch, stock: object, other_leaf: Callable[..., Any], other_container: Callable[..., Any], /
    ) -> None: ...
    def collate(self, batch: Any, fn_map: dict[Any, Any], /) -> Any: ...

class Gatherer:
    def __init__(self, torch: Torch, tree: tuple[Any, ...], /) -> None: ...
    def gather(self, indices: Any, /) -> list[Any] | None: ...

POINT_DTYPES: tuple[np.dtype[Any], ...]
MAX_POINTS: int
STEP_LINEAR: int
STEP_MATRIX: int
STEP_NOISE: int
STEP_CLIP: int
STEP_HUE_SATURATION: int
STEP_STRETCH: int
STEP_CENTRE: int

class Mapping:
    def __init__(self, path: str, /) -> None: ...
    def has_shrunk(self) -> bool: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Cloud:
    def __init__(self, coord: NDArray[Any], feat: NDArray[Any] | None, label: NDArray[Any] | None, /) -> None: ...
    def check(self) -> None: ...
    def pick(self, size: float, ravel: bool, key: int, /) -> NDArray[np.int64]: ...
    def group(self, size: float, ravel: bool, from_minimum: bool, /) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
    def take(
        self, rows: NDArray[np.int64], /
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]: ...

class PointJob(Job):
    def failures(self) -> list[tuple[int, str]]: ...

def point_job(
    orders: list[Any],
    sampling: tuple[float, int, bool, bool, bool],
    sizes: NDArray[np.int64],
    coord: NDArray[np.float32],
    feat: NDArray[np.float32],
    label: NDArray[np.int64],
    cells: NDArray[np.int64] | None,
) -> PointJob: ...
def digest(data: NDArray[np.uint8], /) -> int: ...
def apply_point_steps(array: NDArray[Any], steps: list[Any], /) -> NDArray[np.float64]: ...
def read_point_text(
    files: list[tuple[str, int | None]], width: int, total_size: int, /
) -> tuple[NDArray[np.uint8], int, bool]: ...
