"""Point clouds beside the NumPy reference, on generated rooms, with a warm page cache."""

import functools
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import points_reference as reference
import pytest
import torch
from throughput import measure

from fastdl import DataLoader
from fastdl import pointcloud as pc
from fastdl._machine import usable_cores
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


def rooms(path, split, loop=1):
    return pc.PointCloudDataset([path], split, VOXEL_SIZE, VOXEL_MAX, *recipe(split, STOCK), loop)


def recipe(split, transform):
    return (transform, True) if split == "train" else (None, False)


class ReferenceRooms(torch.utils.data.Dataset):
    def __init__(self, path, split, loop=1):
        self.table, self.split, self.loop = np.load(path), split, loop

    def __len__(self):
        return self.loop

    def __getitem__(self, index):
        options = VOXEL_SIZE, VOXEL_MAX, *recipe(self.split, reference.stock_transform)
        return tuple(map(torch.from_numpy, reference.data_prepare(*columns(self.table), self.split, *options)))


def reference_collate(samples):
    return *map(torch.cat, zip(*samples, strict=True)), torch.tensor([len(each[0]) for each in samples]).cumsum(0)


def rate(benchmark, call, rounds, warmup_rounds=1):
    """Calls a second, from the median."""
    times = []

    def timed():
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)

    benchmark.pedantic(timed, rounds=rounds, warmup_rounds=warmup_rounds)
    return 1 / statistics.median(times[-rounds:])


@pytest.mark.parametrize("contender", ["fastdl", "fastdl data_prepare", "NumPy"])
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize(("size", "stray"), [*((size, False) for size in SIZES), ("1M", True)])
def test_one_sample(benchmark, report, room_file, size, stray, split, contender):
    path = room_file(size, stray)
    if contender == "fastdl data_prepare":
        call = functools.partial(
            pc.data_prepare, *columns(np.load(path)), split, VOXEL_SIZE, VOXEL_MAX, *recipe(split, STOCK)
        )
    else:
        call = functools.partial((rooms if contender == "fastdl" else ReferenceRooms)(path, split).__getitem__, 0)
    rounds = (2, 0) if (size, contender) == ("10M", "NumPy") else (7, 1)
    benchmark.group = case = f"{size} points{', sparse' * stray}, {split}, one core"
    report(case, contender, rate(benchmark, call, *rounds), "samples/s")


@pytest.mark.parametrize("contender", ["fastdl", "NumPy"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_loader(benchmark, report, room_file, split, contender):
    path, cores = room_file("1M"), usable_cores()
    if contender == "fastdl":
        loader = DataLoader(rooms(path, split, 4096), 4, collate_fn=pc.collate_fn)
    else:
        dataset = ReferenceRooms(path, split, 4096)
        loader = torch.utils.data.DataLoader(dataset, 4, num_workers=cores, collate_fn=reference_collate)
    offsets = ([batch[3]] for batch in itertools.chain.from_iterable(itertools.repeat(loader)))
    benchmark.group = case = f"1M points, {split}, loader"
    report(case, contender, measure(benchmark, offsets, cores * (8 if contender == "fastdl" else 1)), "samples/s")


@pytest.mark.parametrize("contender", ["fastdl", "NumPy"])
@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("size", ["100k", "1M"])
def test_voxelize(benchmark, report, room_file, size, mode, contender):
    coord, voxelize = np.load(room_file(size))[:, :3].copy(), (pc if contender == "fastdl" else reference).voxelize
    benchmark.group = case = f"{size} points, voxelize mode {mode}"
    report(case, contender, rate(benchmark, lambda: voxelize(coord, VOXEL_SIZE, mode=mode), 7), "calls/s")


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


FOOTPRINT = """
import sys, time, torch

def private_megabytes():
    return int(next(line for line in open("/proc/self/status") if "RssAnon" in line).split()[1]) / 1e3

before, start = private_megabytes(), time.perf_counter()
from fastdl.pointcloud import PointCloudDataset
sample = PointCloudDataset([sys.argv[1]], voxel_max=80_000, shuffle_index=True)[0]
print(time.perf_counter() - start, private_megabytes() - before)
"""


@pytest.mark.parametrize("size", SIZES)
def test_footprint(benchmark, report, room_file, size):
    """In a new process. A thread keeps its scratch memory, so that what is left is close to the peak."""
    command = [sys.executable, "-c", FOOTPRINT, room_file(size)]
    seconds, megabytes = map(float, benchmark.pedantic(subprocess.check_output, (command,)).split())
    report("first point sample after import torch", size, seconds, "s")
    report("private memory after it", size, megabytes, "MB")
