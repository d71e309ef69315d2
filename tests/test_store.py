"""The file of records that caches and seek indices live in."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from fastdl._core import Store

LARGE = 1 << 30


def record(number):
    return np.random.default_rng(number).bytes(number * 37 % 700)


def filled(path, count):
    store = Store(path, LARGE, None)
    assert all(store.add((number, 7), record(number)) for number in range(count))
    return store


def test_records_outlive_the_store_and_fill_several_tables(tmp_path):
    store = Store(tmp_path / "s", LARGE, None)
    for number in range(20_000):
        assert store.add((number, 1), str(number).encode())
    store.add((5, 1), b"replaced")
    again = Store(tmp_path / "s", LARGE, None)
    assert again.find((5, 1)) == again.view((5, 1)) == b"replaced"
    assert all(again.find((number, 1)) == str(number).encode() for number in range(6, 20_000))
    assert again.find((5, 2)) is None and again.view((1, 5)) is None


def test_it_stays_within_its_limit(tmp_path):
    store = Store(tmp_path / "s", 200_000, None)
    added = [store.add((number, 0), bytes(10_000)) for number in range(30)]
    assert 10 < sum(added) < 20 and (tmp_path / "s").stat().st_size <= 200_000
    assert [store.view((number, 0)) is not None for number in range(30)] == added


@pytest.mark.parametrize("seed", range(20))
def test_damage_loses_records_but_never_changes_one(tmp_path, seed):
    path, rng = tmp_path / "s", np.random.default_rng(seed)
    filled(path, 200)
    content = np.fromfile(path, np.uint8)
    for at in rng.integers(0, [len(content), 96][seed % 5 == 0], 100):
        content[at : at + rng.integers(1, 20)] = rng.integers(256)
    content[: len(content) * (2 + seed % 2) // 3].tofile(path)
    store = Store(path, LARGE, None)
    found = [[read((number, 7)) for number in range(200)] for read in (store.find, store.view)]
    assert found[0] == found[1] and None in found[0]
    assert all(item in (None, record(number)) for number, item in enumerate(found[0]))
    assert store.add((0, 8), b"more") and store.find((0, 8)) == b"more"


def test_threads_with_stores_of_their_own_lose_nothing(tmp_path):
    def write(start):
        store = Store(tmp_path / "s", LARGE, None)
        for number in range(start, 1200, 4):
            store.limit_to(LARGE)
            store.add((number, 7), record(number))

    threads = [threading.Thread(target=write, args=(start,)) for start in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    store = Store(tmp_path / "s", LARGE, None)
    assert all(store.view((number, 7)) == record(number) for number in range(1200))


WRITER = """
import importlib.util, itertools, resource, sys
spec = importlib.util.spec_from_file_location("_core", sys.argv[1])
spec.loader.exec_module(core := importlib.util.module_from_spec(spec))
store = core.Store(sys.argv[2], 1 << 30, None)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
for number in itertools.count():
    if not store.add((number, 0), bytes([number % 256]) * 300_000):
        break
    print(number, flush=True)
"""


@pytest.mark.parametrize("fault", ["killed", "full"])
def test_a_writer_that_is_killed_or_runs_out_of_room_leaves_a_sound_store(tmp_path, fault):
    limit = LARGE if fault == "killed" else 4_000_000
    command = [sys.executable, "-c", WRITER, sys.modules[Store.__module__].__file__, tmp_path / "s", str(limit)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        assert [int(writer.stdout.readline()) for _ in range(10)] == list(range(10))
        if fault == "killed":
            os.kill(writer.pid, signal.SIGKILL)
        written = 10 + len(writer.stdout.readlines())
    assert writer.returncode == (-signal.SIGKILL if fault == "killed" else 0)
    store = Store(tmp_path / "s", LARGE, None)
    assert all(store.view((number, 0)) == bytes([number % 256]) * 300_000 for number in range(written))
    assert store.view((written, 0)) in (None, bytes([written % 256]) * 300_000)
    assert store.add((0, 1), b"more") and store.view((0, 1)) == b"more"


def test_a_file_that_cannot_be_made_is_an_empty_store(tmp_path):
    store = Store(tmp_path / "absent" / "s", LARGE, None)
    assert not store.add((1, 1), b"x") and store.find((1, 1)) is None and store.size() == 0
