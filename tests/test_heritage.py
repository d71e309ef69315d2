"""Native data sets give the same batches in workers that inherit nothing as in forked ones."""

import pytest
import torch
from torchvision import transforms as v1

import fastdl


def first_images(root, method):
    steps = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor(), torch.neg])
    torch.manual_seed(0)
    dataset = fastdl.ImageFolder(root, steps)
    return next(iter(torch.utils.data.DataLoader(dataset, 4, num_workers=1, multiprocessing_context=method)))[0]


@pytest.fixture
def root(small, tmp_path):
    (tmp_path / "only").symlink_to(small)
    return tmp_path


def test_a_rank_known_only_to_the_process_group(root, monkeypatch):
    alone = first_images(root, "forkserver")
    for name, value in dict(is_initialized=True, get_rank=1, get_world_size=2).items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    second = first_images(root, "forkserver")
    assert torch.equal(second, first_images(root, "fork")) and not torch.equal(second, alone)


def test_the_default_dtype(root):
    torch.set_default_dtype(torch.float64)
    try:
        assert first_images(root, "forkserver").dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
