"""Point clouds beside the NumPy reference, on generated rooms, with a warm page cache."""

import functools
import gc
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from fastdl import DataLoader
from fastdl import pointcloud as pc
from fastdl._machine import usable_cores
from fastdl.pointcloud import reference
from fastdl.pointcloud.synthetic import make_room, write_raw_room

VOXEL_SIZE, VOXEL_MAX = 0.04, 80_000
SIZES = {"100k": 100_000, "1M": 1_000_000, "10M": 10_000_000}
STOCK = pc.Compose(
    [
        pc.RandomScale(),
        pc.ChromaticAutoContrast(),
        pc.ChromaticTranslation(),
        pc.ChromaticJitter(),
        pc.HueSaturationTranslation(),
    ]
)


@pytest.fixture(scope="session")
def room_file(scratch):
    """The floor grows with the points, so that voxels do too. One stray point makes the grid too sparse to index."""

    @functools.cache
    def write(size, stray=False):
        table = make_room(SIZES[size], floor_area=48e-6 * SIZES[size])
        table[0, :3] += 1000 * stray
        np.save(path := scratch / f"room-{size}-{stray}.npy", table)
        return path

    return write


def columns(table):
    return table[:, :3], table[:, 3:6], table[:, 6]


def options(split, contender):
    transform = STOCK if contender == "fastdl" else reference.stock_transform
    return split, VOXEL_SIZE, VOXEL_MAX, *((transform, True) if split == "train" else (None, False))


def rooms(path, split, contender, loop=1):
    if contender == "fastdl":
        return pc.PointCloudDataset([path], *options(split, contender), loop)
    room = columns(np.load(path))
    return reference.Rooms(lambda _: room, loop, *options(split, contender))


def rate(benchmark, call, rounds, warmup_rounds=1):
    """Calls a second, from the median."""
    gc.collect()  # ends the workers of the loader before
    times = []

    def timed():
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)

    benchmark.pedantic(timed, rounds=rounds, warmup_rounds=warmup_rounds)
    return 1 / statistics.median(times[-rounds:])


def rounds_for(size, contender):
    return {"100k": 15, "1M": 5, "10M": 1 if contender == "NumPy" else 3}[size]


@pytest.mark.parametrize("contender", ["fastdl", "NumPy"])
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize(("size", "stray"), [*((size, False) for size in SIZES), ("1M", True)])
def test_data_prepare(benchmark, report, room_file, size, stray, split, contender):
    """Unlike a data set, which measures and checks a room once, it must do so in every call."""
    room, prepare = columns(np.load(room_file(size, stray))), (pc if contender == "fastdl" else reference).data_prepare
    call, rounds = functools.partial(prepare, *room, *options(split, contender)), rounds_for(size, contender)
    benchmark.group = case = f"{size}{' sparse' * stray} points, {split}, data_prepare"
    report(case, contender, rate(benchmark, call, rounds, int(rounds > 1)), "samples/s")


@pytest.mark.parametrize("contender", ["fastdl", "NumPy"])
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("size", SIZES)
def test_loader(benchmark, report, room_file, size, split, contender):
    """On all cores. Workers finish a batch each at about the same moment, so a round has as many from each."""
    dataset, cores = rooms(room_file(size), split, contender, 1 << 16), usable_cores()
    batch_size = {"100k": 4, "1M": 2, "10M": 1}[size]
    if contender == "fastdl":
        loader = DataLoader(dataset, batch_size, collate_fn=pc.collate_fn)
    else:
        loader = torch.utils.data.DataLoader(dataset, batch_size, num_workers=cores, collate_fn=reference.collate_fn)
    batches, count = iter(loader), cores * (4 if contender == "fastdl" else 1)
    benchmark.group = case = f"{size} points, {split}, loader"
    found = rate(benchmark, lambda: deque(itertools.islice(batches, count), 0), rounds_for(size, contender))
    report(case, contender, count * batch_size * found, "samples/s")


@pytest.mark.parametrize("contender", ["fastdl", "NumPy"])
@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("size", SIZES)
def test_voxelize(benchmark, report, room_file, size, mode, contender):
    coord, voxelize = np.load(room_file(size))[:, :3].copy(), (pc if contender == "fastdl" else reference).voxelize
    benchmark.group = case = f"{size} points, voxelize mode {mode}"
    call, rounds = functools.partial(voxelize, coord, VOXEL_SIZE, mode=mode), rounds_for(size, contender)
    report(case, contender, rate(benchmark, call, rounds, int(rounds > 1)), "calls/s")


@pytest.mark.parametrize("contender", ["fastdl", "NumPy"])
def test_transforms_on_a_whole_room(benchmark, report, room_file, contender):
    coord, colour, label = columns(np.load(room_file("1M")))
    calls = {"fastdl": lambda: STOCK(coord, colour, label), "NumPy": lambda: reference.stock_transform(coord, colour)}
    report("1M points, stock transforms called", contender, rate(benchmark, calls[contender], 5), "calls/s")


@pytest.mark.parametrize("voxel_max", [None, VOXEL_MAX])
def test_whole_room_pieces(benchmark, report, room_file, voxel_max):
    room = columns(np.load(room_file("1M")))
    found = rate(benchmark, lambda: sum(1 for _ in pc.room_pieces(*room, VOXEL_SIZE, voxel_max)), 3)
    report(f"1M points in pieces of {voxel_max or 'any size'}", "fastdl", found, "rooms/s")


@pytest.fixture(scope="session")
def raw_rooms(scratch):
    first = write_raw_room(scratch / "raw/Area_1/office_0", make_room(SIZES["1M"]))
    return [first, *(shutil.copytree(first, first.with_name(f"office_{number}")) for number in (1, 2, 3))]


def load_text(room):
    return sum(len(np.loadtxt(file)) for file in (room / "Annotations").iterdir())


@pytest.mark.parametrize("contender", ["fastdl", "loadtxt"])
@pytest.mark.parametrize("count", [1, 4], ids=["one room", "all cores"])
def test_conversion(benchmark, report, raw_rooms, tmp_path, monkeypatch, count, contender):
    """fastdl's time includes writing its cache; loadtxt only reads."""
    caches = (tmp_path / str(number) for number in itertools.count())

    def convert():
        monkeypatch.setenv("FASTDL_CACHE_DIR", str(next(caches)))
        pc.PointCloudDataset(raw_rooms[:count])

    with ProcessPoolExecutor(min(count, usable_cores())) as pool:
        call = convert if contender == "fastdl" else lambda: list(pool.map(load_text, raw_rooms[:count]))
        found = count * rate(benchmark, call, 3)
    shutil.rmtree(tmp_path)
    report(f"raw text, {count} x 1M points", contender, found, "rooms/s")


PEAK = """
import sys
from pathlib import Path

import numpy as np
from fastdl import pointcloud as pc
from fastdl.pointcloud import reference
from test_pointcloud_speed import columns, options

def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

room = columns(np.load(sys.argv[1]))
for contender, module in ("fastdl", pc), ("NumPy", reference):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_megabytes()
    module.data_prepare(*room, *options("train", contender))
    print(contender, peak_megabytes() - before)
"""


@pytest.mark.parametrize("size", SIZES)
def test_peak_memory(benchmark, report, room_file, size):
    """Of a first training sample in a new process, beyond the room itself, which takes 56 bytes a point."""
    command = [sys.executable, "-c", PEAK, room_file(size)]
    printed = benchmark.pedantic(subprocess.check_output, (command,), dict(cwd=Path(__file__).parent, text=True))
    for contender, megabytes in map(str.split, printed.splitlines()):
        report(f"{size} points, train, peak memory", contender, float(megabytes), "MB")
