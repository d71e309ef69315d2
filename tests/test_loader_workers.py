"""Worker processes and threads: what travels, what is kept, and what is left when something dies."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from sources import Noisy, Stream, same
from torch.utils import data
from torchvision import tv_tensors

from fastdl import DataLoader
from fastdl.loader import crews, shared
from fastdl.loader.buffers import BufferPool

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Calls(data.Dataset):
    def __init__(self, function, count=40):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function(index)


def filled(index):
    return torch.full((20_000,), float(index))


def unchanged(sample):
    return sample


def blocks(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:fastdl")


def torchs_files():
    return Path("/proc/self/maps").read_text().count("/dev/shm/torch")


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def cargo(size):
    base = torch.arange(size * 24.0)
    frozen = np.arange(size * 4)
    frozen.flags.writeable = False
    boxes = tv_tensors.BoundingBoxes(base.view(-1, 4)[:size], format="XYWH", canvas_size=(5, 6))
    return [
        [base.to(dtype) for dtype in (torch.bool, torch.uint8, torch.bfloat16, torch.float64, torch.complex64)],
        [base[5:9], base[::3], base.view(-1, 4).T, base[:1].expand(size, 7), base[:0], torch.empty(0, 3), base[2]],
        [base.view(size, 2, 3, 4).contiguous(memory_format=torch.channels_last), base.clone().requires_grad_()],
        [torch.nn.Parameter(base.clone()), boxes, tv_tensors.Image(base.view(3, -1, 4))],
        [
            frozen,
            np.arange(size * 24.0)[::2],
            np.arange(size * 24.0).reshape(-1, 4).T,
            np.array(["text"] * size),
            np.array([None, {}]),
        ],
        [np.zeros(size, "i4,f8"), np.arange(size, dtype=">i8"), np.float32(3), b"x" * size * 50, {1, 2}, int],
        types.SimpleNamespace(names=[f"name {i}" for i in range(size)]),
    ]


@pytest.mark.parametrize("size", [2, 9000])
@pytest.mark.usefixtures("forking")
def test_whatever_a_collate_returns_arrives_as_under_torch(size):
    options = dict(dataset=Calls(lambda _: cargo(size), 3), batch_size=None, collate_fn=unchanged, num_workers=1)
    ours, theirs = list(DataLoader(**options)), list(data.DataLoader(**options))
    assert same(ours, theirs)
    batch = ours[0]
    assert batch[2][0].is_contiguous(memory_format=torch.channels_last) and batch[4][2].flags.f_contiguous
    assert batch[3][1].canvas_size == (5, 6) and batch[1][3].stride() == theirs[0][1][3].stride()


@pytest.mark.usefixtures("forking")
def test_unusual_tensors_and_shared_storages():
    def sample(_):
        base = torch.arange(20_000.0)
        nested = torch.nested.nested_tensor([base[:2], base[:3]], layout=torch.jagged)
        return base[:-1], base[1:], torch.eye(3).to_sparse(), torch.tensor([1j]).conj(), nested.values()

    first, second, sparse, conjugate, values = next(iter(DataLoader(Calls(sample), None, num_workers=1)))
    first[1] = -1
    assert second[0] == -1 and torch.equal(sparse.to_dense(), torch.eye(3)) and conjugate.item() == -1j
    assert values.tolist() == [0, 1, 0, 1, 2]


def test_a_row_does_not_bring_its_whole_tensor():
    table = torch.rand(40, 20_000)
    row = next(iter(DataLoader(Calls(table.__getitem__), None, num_workers=1)))
    assert torch.equal(row, table[0]) and row.untyped_storage().nbytes() == row.nbytes


@pytest.mark.usefixtures("forking")
def test_long_index_lists_and_many_tensors_do_not_block():
    long = DataLoader(range(400_000), 100_000, num_workers=1, collate_fn=lambda batch: batch)
    assert [batch[-1] for batch in long] == [99_999, 199_999, 299_999, 399_999]
    many = DataLoader(Calls(filled, 1200), 300, num_workers=1, collate_fn=list)
    assert [sample[-1].item() for batch in many for sample in batch] == list(range(1200))


@pytest.mark.usefixtures("forking")
def test_what_cannot_be_pickled_is_an_error_in_its_turn():
    class LocalError(Exception):
        pass

    def sample(index):
        if index == 1:
            raise LocalError("its message")
        return index or threading.Lock()

    batches = iter(DataLoader(Calls(sample, 3), None, num_workers=1))
    with pytest.raises(TypeError, match="while pickling"):
        next(batches)
    with pytest.raises(RuntimeError, match="its message"):
        next(batches)
    assert list(batches) == [2]


@linux
@pytest.mark.parametrize("collate_fn", [None, torch.stack, lambda batch: data.default_collate(batch)])
@pytest.mark.usefixtures("forking")
def test_kept_batches_stay_intact_and_hold_no_descriptors(collate_fn):
    gc.collect()
    before, kept = (descriptors(), blocks(), torchs_files()), []
    for number, batch in enumerate(DataLoader(Calls(filled, 400), 2, num_workers=2, collate_fn=collate_fn)):
        if number % 4:
            kept.append((2 * number + 1, [batch, batch[1:, :5], batch.numpy()][number % 4 - 1]))
        assert descriptors() < before[0] + 12 and torchs_files() <= before[2]
    assert all((view[-1] == index).all() for index, view in kept) and descriptors() == before[0]
    del kept, batch
    assert blocks() == before[1]


@linux
@pytest.mark.usefixtures("forking")
def test_blocks_are_reused_and_a_surplus_is_freed():
    before, batches = blocks(), iter(DataLoader(Calls(filled, 200), None, num_workers=1))
    kept = [next(batches) for _ in range(50)]
    assert blocks() >= before + len(kept)
    del kept
    addresses = [next(batches).data_ptr() for _ in range(100)]
    assert len(set(addresses[50:])) <= 6 and blocks() <= before + 6


@pytest.mark.usefixtures("forking")
def test_kept_batches_beyond_the_limit_on_mappings_are_copies(monkeypatch):
    monkeypatch.setattr(shared, "_MOST_KEPT", 5)
    kept = list(DataLoader(Calls(filled), None, num_workers=1))
    assert len(shared._kept) <= 5 and same(kept, [filled(index) for index in range(40)])


def test_batches_arrive_without_any_shared_memory(monkeypatch):
    monkeypatch.setattr(shared, "_nameless_file", lambda: os.open("/no/such/file", os.O_RDWR))
    assert same(list(DataLoader(Calls(filled), 8, num_workers=2)), list(data.DataLoader(Calls(filled), 8)))


@pytest.mark.usefixtures("forking")
def test_a_batch_that_the_worker_keeps_is_not_overwritten():
    cache = []

    def collate(batch):
        cache.append(data.default_collate(batch))
        return cache[len(cache) // 2]

    firsts = [batch[0, 0].item() for batch in DataLoader(Calls(filled), 1, num_workers=1, collate_fn=collate)]
    assert firsts == [(number + 1) // 2 for number in range(40)]


def test_a_batch_that_a_forked_process_holds_is_not_overwritten():
    batches = iter(DataLoader(Calls(filled), None, num_workers=1))
    holder = [next(batches)]
    context = multiprocessing.get_context("fork")
    go = context.Event()
    child = context.Process(target=lambda: go.wait() and sys.exit(int(holder[0].numpy().max())))
    child.start()
    holder.clear()
    assert sum(1 for _ in batches) == 39
    go.set()
    child.join()
    assert child.exitcode == 0


@pytest.mark.usefixtures("forking")
def test_a_killed_worker_is_reported_at_once_and_replaced_next_epoch():
    slow = multiprocessing.Value("b", 1, lock=False)
    loader = DataLoader(
        Calls(lambda index: time.sleep(60 * slow.value) or index), num_workers=2, persistent_workers=True
    )
    batches = iter(loader)
    workers = list(batches._workers)
    os.kill(workers[1].pid, signal.SIGKILL)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=rf"{workers[1].pid}.*exited unexpectedly.*signal 9.*memory"):
            next(batches)
    slow.value = 0
    assert not any(worker.is_alive() for worker in workers) and len(list(loader)) == 40


@linux
@pytest.mark.parametrize("context", ["fork", "forkserver"])
def test_a_killed_parent_leaves_nothing(tmp_path, context):
    script = """
import multiprocessing, sys, time, torch, fastdl
fastdl.loader.worker.GRACE_SECONDS = 100
class Stuck:
    def __len__(self): return 100
    def __getitem__(self, index): return time.sleep(600 * (index == 3)) or torch.zeros(100_000)
if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["fastdl"])
    batches = iter(fastdl.DataLoader(Stuck(), num_workers=3, multiprocessing_context=sys.argv[1]))
    next(batches)
    print(*[worker.pid for worker in batches._workers], flush=True)
    time.sleep(600)
"""
    (tmp_path / "script.py").write_text(script)
    before, command = set(os.listdir("/dev/shm")), [sys.executable, tmp_path / "script.py", context]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        workers = parent.stdout.readline().split()
        parent.kill()
        parent.communicate(timeout=20)  # the workers hold the pipe open for as long as they live
    assert len(workers) == 3 and not any("fastdl" in name for name in set(os.listdir("/dev/shm")) - before)


@pytest.mark.parametrize("method", ["multiprocessing", "thread"])
def test_leaving_a_loop_or_dropping_a_loader_ends_the_workers(method):
    def alive():
        return set(multiprocessing.active_children()) | {t for t in threading.enumerate() if "worker" in t.name}

    gc.collect()
    gc.disable()
    try:
        before = alive()
        for persistent in False, True:
            loader = DataLoader(Noisy(), num_workers=2, worker_method=method, persistent_workers=persistent)
            for _ in loader:
                assert len(alive() - before) == 2
                break
            assert len(alive() - before) == 2 * persistent
            del loader
            assert alive() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("method", ["multiprocessing", "thread"])
@pytest.mark.usefixtures("forking")
def test_timeout_and_out_of_order(method):
    go = multiprocessing.Event()
    dataset = Calls(lambda index: index if index or go.wait(30) else None, 12)
    options = dict(batch_size=None, num_workers=2, worker_method=method)
    stuck = iter(DataLoader(dataset, timeout=0.05, **options))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.05"):
        next(stuck)
    batches = iter(DataLoader(dataset, in_order=False, **options))
    early = [next(batches) for _ in range(10)]
    go.set()
    assert 0 not in early and sorted([*early, *batches]) == list(range(12))


def test_threads_load_at_the_same_time_in_torchs_order():
    together = threading.Barrier(3, timeout=30)
    dataset = Calls(lambda index: (together.wait(), index)[1], 12)
    results = []
    for loader in (
        DataLoader(dataset, 2, True, num_workers=3, worker_method="thread"),
        data.DataLoader(range(12), 2, True),
    ):
        torch.manual_seed(0)
        results.append([list(loader), list(loader)])
    assert same(*results)


def test_threads_do_not_duplicate_a_stream_or_run_worker_init_fn():
    loader = DataLoader(Stream(), 4, num_workers=3, worker_method="thread")
    assert sorted(torch.cat([batch["index"] for batch in loader]).tolist()) == list(range(23))
    with pytest.raises(ValueError, match="worker_init_fn"):
        iter(DataLoader(Noisy(), num_workers=1, worker_method="thread", worker_init_fn=print))


class Pinnable:
    def __init__(self, samples):
        self.samples, self.thread = samples, None

    def pin_memory(self):
        self.thread = threading.current_thread().name
        return self


@pytest.mark.parametrize("options", [{}, dict(num_workers=2), dict(num_workers=2, worker_method="thread")])
def test_pinning_calls_the_batchs_method_off_the_main_thread(monkeypatch, options):
    for name, value in dict(
        is_available=True, current_accelerator=torch.device("cuda"), current_device_index=0
    ).items():
        monkeypatch.setattr(torch.accelerator, name, lambda value=value: value)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    batches = list(DataLoader(range(10), 2, collate_fn=Pinnable, pin_memory=True, **options))
    assert [index for batch in batches for index in batch.samples] == list(range(10))
    assert {batch.thread for batch in batches} == {"fastdl pinning" if options else "MainThread"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", [{}, dict(num_workers=2), dict(num_workers=2, worker_method="thread")])
@pytest.mark.parametrize("dataset", [Calls(lambda index: [filled(index)]), data.TensorDataset(torch.rand(40, 9))])
def test_batches_are_pinned(dataset, options):
    batches = list(DataLoader(dataset, 4, pin_memory=True, **options))
    assert all(batch[0].is_pinned() for batch in batches) and same(batches, list(data.DataLoader(dataset, 4)))


@pytest.mark.usefixtures("forking")
def test_a_delivered_array_is_private_to_its_process():
    arrays = list(DataLoader(Calls(lambda _: np.zeros(20_000), 2), None, collate_fn=unchanged, num_workers=1))
    list(DataLoader(Calls(lambda index: arrays[index].fill(1) or 0, 2), num_workers=1))
    assert not any(array.any() for array in arrays)


def test_stuck_threads_share_one_wait(monkeypatch):
    release, started, waits, join = threading.Event(), threading.Barrier(4), [], threading.Thread.join
    monkeypatch.setattr(crews, "_JOIN_SECONDS", 0.05)
    monkeypatch.setattr(threading.Thread, "join", lambda thread, time: waits.append(time) or join(thread, time))
    stuck = Calls(lambda _: (started.wait(30), release.wait(30)), 3)
    batches = iter(DataLoader(stuck, num_workers=3, worker_method="thread"))
    started.wait(30)
    del batches
    release.set()
    assert len(waits) == 3 and sum(waits) <= 0.05


@pytest.mark.parametrize("source", ["worker", "pool"])
def test_freeing_a_batch_runs_no_python_that_could_swallow_ctrl_c(source):
    batches, pool, calls = iter(DataLoader(Calls(filled), None, num_workers=1)), BufferPool(), []
    batch = next(batches) if source == "worker" else pool.take(1 << 20)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del batch
    sys.setprofile(None)
    assert not calls


def test_a_data_set_that_cannot_be_pickled_names_the_remedies():
    with pytest.raises(pickle.PicklingError, match=r"top level of a module.*set_start_method"):
        iter(DataLoader(Calls(lambda index: index), num_workers=1, multiprocessing_context="forkserver"))
