"""Any data set's batches on a device. torch's meta device shows what has been moved."""

import collections
import dataclasses
import gc
import os
import pickle
import types

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils import data
from torchvision import tv_tensors

import fastdl
from fastdl.detection import create_dataloader
from fastdl.gpu import placement
from fastdl.gpu.delivery import BATCHES_AHEAD, Courier
from fastdl.gpu.lanes import Lane

Pair = collections.namedtuple("Pair", "first second")
WAYS = {
    "inline": {},
    "processes": dict(num_workers=2),
    "persistent": dict(num_workers=2, persistent_workers=True, pin_memory=True),
    "threads": dict(num_workers=2, worker_method="thread"),
}


@dataclasses.dataclass(frozen=True)
class Record:
    values: torch.Tensor
    name: str


class Filled(data.Dataset):
    def __init__(self, count=11, size=3):
        self.count, self.size = count, size

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.full((self.size,), float(index)), index


@pytest.mark.parametrize("way", WAYS)
def test_batches_are_the_same_on_the_device(device, way):
    loader = fastdl.DataLoader(Filled(), 4, device=device, **WAYS[way])
    next(iter(loader))
    for found, expected in zip(loader, data.DataLoader(Filled(), 4), strict=True):
        assert all(part.is_cuda == (device == "cuda") for part in found)
        assert all(torch.equal(ours.cpu(), theirs) for ours, theirs in zip(found, expected, strict=True))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dataset", [Filled(), data.TensorDataset(torch.zeros(11, 3), torch.arange(11))])
def test_every_path_moves_its_batches(way, dataset):
    batches = list(fastdl.DataLoader(dataset, 4, device="meta", **WAYS[way]))
    assert [len(rows) for rows, _ in batches] == [4, 4, 3]
    assert all(part.is_meta for batch in batches for part in batch)


def test_a_native_data_sets_batches_are_moved(small):
    loader, _ = create_dataloader(small, 64, 4, 32, device="meta")
    assert all(images.is_meta and targets.is_meta for images, targets, *_ in loader)


def test_a_datapipes_batches_are_moved():
    pipe = data.datapipes.iter.IterableWrapper(range(5))
    assert [batch.is_meta for batch in fastdl.DataLoader(pipe, 2, device="meta")] == [True] * 3


def test_containers_keep_their_types():
    one, names = torch.ones(2), ["a", ("b", 1)]
    batch = {
        "pair": Pair(one, 3),
        "ordered": collections.OrderedDict(x=[one, (one,)]),
        "fixed": types.MappingProxyType({"x": one}),
        "record": Record(one, "r"),
        "packed": pack_sequence([torch.ones(3), torch.ones(2)]),
        "image": tv_tensors.Image(torch.ones(3, 2, 2)),
        "expanded": one.expand(4, 2),
        "array": np.ones(2),
        "names": names,
    }
    (moved,) = fastdl.DataLoader([0], collate_fn=lambda _: batch, device="meta")
    assert {key: type(item) for key, item in moved.items()} == {key: type(item) for key, item in batch.items()}
    tensors = moved["pair"].first, moved["ordered"]["x"][1][0], moved["fixed"]["x"], moved["record"].values
    assert all(tensor.is_meta for tensor in (*tensors, moved["packed"].data, moved["image"], moved["expanded"]))
    assert moved["packed"].batch_sizes.is_cpu and moved["names"] is names
    assert batch["ordered"]["x"][0] is one and batch["record"].values is one


def test_the_next_batches_are_copied_ahead_and_no_more():
    courier = Courier(Lane(torch.device("meta")), True)
    shipments = [courier.send([torch.ones(2)], number) for number in range(6)]
    while shipments:
        assert [each.batch[0].is_meta for each in shipments] == [i < BATCHES_AHEAD for i in range(len(shipments))]
        assert courier.deliver(shipments.pop(0))[0].is_meta


def test_copying_ahead_does_not_move_the_saved_position(device):
    loader, resumed = (fastdl.DataLoader(Filled(), 2, num_workers=2, device=device) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert torch.cat([labels for _, labels in resumed]).tolist() == list(range(2, 11))


@pytest.mark.parametrize("way", WAYS)
def test_a_slow_consumer_on_another_stream_sees_every_copy_intact(device, way, slow_consumer):
    dataset = Filled(1200, 1 << 16) if device == "cuda" else Filled(24)
    batches = slow_consumer(fastdl.DataLoader(dataset, 4, device=device, **WAYS[way]))
    assert torch.cat([labels for _, labels in batches]).tolist() == list(range(len(dataset)))
    assert all((rows == labels[:, None]).all() for rows, labels in batches)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_cuda_means_the_gpu_that_is_current(small):
    loader, _ = create_dataloader(small, 64, 4, 32, device="cuda")
    with torch.cuda.device(1):
        assert {part.device.index for batch in loader for part in batch[:2]} == {1}


def test_persistent_workers_follow_the_current_device(monkeypatch):
    loader = fastdl.DataLoader(Filled(), 4, device="emulated", num_workers=1, persistent_workers=True)
    assert next(iter(loader))[0].is_cpu
    monkeypatch.setattr(placement.Placement, "device", torch.device("meta"))
    assert next(iter(loader))[0].is_meta


@pytest.mark.parametrize("collects", [True, False])
def test_a_forked_worker_leaves_its_parents_garbage_alone(collects):
    """Freeing a delivered batch calls CUDA, which would abort the worker."""
    freed_in = []

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            freed_in.append(os.getpid())

    def collate(_):
        gc.collect()
        return os.getpid() in freed_in, gc.isenabled()

    loader = fastdl.DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context="fork")
    garbage = Cycle()
    gc.collect()  # which makes it old, so that it lasts until the fork
    del garbage
    try:
        (gc.enable if collects else gc.disable)()
        assert list(loader) == [(False, collects)] and gc.isenabled() == collects
    finally:
        gc.enable()


def test_a_buffer_that_a_users_collate_may_refill_is_not_copied_from(small, monkeypatch):
    stock, dataset = create_dataloader(small, 64, 4, 32, device="meta")
    users = fastdl.DataLoader(dataset, 4, collate_fn=lambda samples: dataset.collate_fn(samples), device="meta")
    for loader in stock, users:
        shared = set()
        monkeypatch.setattr(Lane, "staged", lambda _, tensor, may_share, seen=shared: seen.add(may_share) or tensor)
        next(iter(loader))
        assert shared == {loader is stock}


@pytest.mark.parametrize("before", [True, False])
def test_a_subclass_keeps_its_own_device(before):
    class Own(fastdl.DataLoader):
        def __init__(self, dataset):
            if before:
                self.device = "meta"
            super().__init__(dataset)
            if not before:
                self.device = "meta"

    loader = Own(Filled())
    assert loader.device == "meta" and next(iter(loader))[0].is_cpu


def test_a_loader_with_a_device_can_be_pickled():
    loader = fastdl.DataLoader(Filled(), device="meta", num_workers=1)
    next(iter(loader))
    assert next(iter(pickle.loads(pickle.dumps(loader))))[0].is_meta


def test_the_cpu_as_device_changes_nothing():
    loader = fastdl.DataLoader(Filled(), device=torch.device("cpu"))
    assert loader.explain() == fastdl.DataLoader(Filled()).explain() and next(iter(loader))[0].is_cpu


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(device="cuda"), RuntimeError, "needs a GPU.*leave device out"),
        (dict(device=0), RuntimeError, "needs a GPU"),
        (dict(device="gpu"), ValueError, "as 'cuda'"),
        (dict(decoder="dali"), ValueError, "pass device='cuda'"),
        (dict(device="emulated", decoder="nvjpeg"), ValueError, "one of"),
        (dict(device="emulated", decoder="dali"), ImportError, r"pip install 'fastdl-loader\[dali\]'"),
        (dict(device="emulated", decoder="nvimgcodec"), ImportError, r"fastdl-loader\[nvimgcodec\]"),
    ],
)
def test_errors_name_the_remedy(options, error, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(placement, "find_spec", lambda name: None)
    with pytest.raises(error, match=message):
        fastdl.DataLoader(Filled(), **options)
