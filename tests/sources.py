"""Python data sets and samplers for the loader's tests. They live in a module so that spawned workers find them."""

import random

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, Sampler, get_worker_info


def draws():
    return torch.rand(2), random.random(), np.random.randn()


def whoami():
    info = get_worker_info()
    return (info.id, info.num_workers, info.seed, getattr(info.dataset, "tag", -1)) if info else (-1,) * 4


class Noisy(Dataset):
    """Each sample shows the state of every generator, and the worker that loaded it."""

    def __init__(self, count=23, bad=()):
        self.count, self.bad = count, bad

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index in self.bad:
            raise KeyError(f"no sample {index}")
        return {"index": index, "draws": draws(), "worker": whoami(), "name": f"n{index}", "row": np.full(3, index)}


class Bulk(Noisy):
    def __getitems__(self, indices):
        return [self[index] for index in reversed(indices)]


class Stream(IterableDataset):
    """Workers get shares of unequal length, in an order that the pass's start decides."""

    def __init__(self, count=23):
        self.count = count

    def __len__(self):
        return self.count

    def share(self):
        info = get_worker_info()
        return [i for i in range(self.count) if not info or min(i % 5, info.num_workers - 1) == info.id]

    def __iter__(self):
        share = self.share()
        for index in random.sample(share, len(share)):
            yield {"index": index, "draws": draws(), "worker": whoami()}


class EagerBatches:
    """Draws when asked for an iterator, not at its first batch."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter([part.tolist() for part in torch.randperm(self.count).split(4)])


def tag_worker(number):
    get_worker_info().dataset.tag = 10 * number + random.randrange(10)


def collate_twice(batch):
    return torch.utils.data.default_collate(batch), batch, draws()


def same(ours, theirs):
    """Equal in type, layout and every bit."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, torch.Tensor):
        return (ours.dtype, ours.requires_grad) == (theirs.dtype, theirs.requires_grad) and torch.equal(ours, theirs)
    if isinstance(ours, np.ndarray):
        return (ours.dtype, ours.flags.writeable) == (theirs.dtype, theirs.flags.writeable) and np.array_equal(
            ours, theirs
        )
    if isinstance(ours, dict):
        return list(ours) == list(theirs) and same(list(ours.values()), list(theirs.values()))
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours == theirs


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


class Rewinding(Sampler):
    """Its own iterator, which starts again whenever it is asked for one."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        self.left = random.sample(self.items, len(self.items))
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()


class RewindingStream(Rewinding, IterableDataset):
    pass
