import functools
import random

import numpy as np
import pytest
import torch
from oracle import assert_same, outcome
from torch.utils.data import ConcatDataset, Subset, TensorDataset, default_collate, random_split
from torch.utils.data._utils import collate as stock
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from fastdl.loader import tensors
from fastdl.loader.tensors import tensor_gatherer

INDEX_FORMS = [
    list,
    tuple,
    np.array,
    torch.tensor,
    lambda indices: np.array(indices, np.int32),
    lambda indices: np.repeat(indices, 2)[::2],
    lambda indices: list(np.array(indices)),
]


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


def table(rows):
    wide = torch.randn(rows, 9)
    columns = wide, torch.arange(rows), wide[:, 2:5], wide[:, -1], torch.randn(3, rows).T, wide.bfloat16(), wide > 0
    more = torch.randn(rows, 4, 5, 3).permute(0, 3, 1, 2), torch.randn(1, 2).expand(rows, 2), torch.empty(rows, 0)
    return TensorDataset(*columns, *more, torch.randn(rows, 200))


def nest(depth):
    if depth == 0:
        return table(random.randint(1, 9))
    if random.random() < 0.5:
        return ConcatDataset([table(0), *(nest(random.randrange(depth)) for _ in range(3)), table(0)])
    inner = nest(depth - 1)
    picks = [random.randrange(-len(inner), len(inner)) for _ in range(6)]
    return Subset(inner, random.choice([form(picks) for form in INDEX_FORMS] + [range(len(inner) - 1, -1, -2)]))


def check(dataset, indices, gather=None):
    theirs = outcome(_MapDatasetFetcher(dataset, True, default_collate, False).fetch, indices)
    assert_same(outcome(gather or tensor_gatherer(dataset), indices), theirs)


def test_generated_nests_are_gathered_natively(monkeypatch):
    monkeypatch.delattr(tensors, "default_collate")
    for _ in range(60):
        dataset = nest(random.randrange(4))
        for count in 1, 70:
            indices = [random.randrange(-len(dataset), len(dataset)) for _ in range(count)]
            check(dataset, random.choice(INDEX_FORMS)(indices))


@pytest.mark.parametrize("bad", [99, -99, 1 << 62, 1 << 70, 1.0, True, None, "a", slice(2), [0], torch.tensor([0])])
def test_irregular_indices(bad):
    for dataset in table(5), Subset(table(5), [4, 2]), ConcatDataset([table(2), table(3)]):
        for indices in [bad], [0, bad], []:
            check(dataset, indices)
    check(Subset(table(5), [0, bad]), [1])


def test_the_first_index_past_each_end():
    for dataset in table(5), Subset(table(9), range(5)), ConcatDataset([table(2), table(3)]):
        check(dataset, [5])
        check(dataset, [-6])
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        tensor_gatherer(table(5))(np.array([0, 5]))


@pytest.mark.parametrize("indices", [np.array([1, 0], np.uint8), torch.tensor([True, False]), np.array([[0], [1]])])
def test_subsets_of_unusual_indices(indices):
    check(Subset(table(5), indices), [0, 1])


@pytest.mark.parametrize(
    "other", [[torch.ones(2, 3, dtype=torch.float64)], [torch.ones(2, 4)], [torch.ones(2)], [torch.ones(2, 3)] * 2]
)
def test_parts_that_differ(other):
    dataset = ConcatDataset([TensorDataset(torch.randn(2, 3)), TensorDataset(*other)])
    for indices in [0, 1], [3, 2], [0, 2], [2, 0]:
        check(dataset, indices)


def test_large_and_channels_last_rows():
    check(TensorDataset(torch.randn(3, 40_000)), [2, 0])
    check(TensorDataset(torch.randn(3, 2, 4, 5, 3).permute(0, 1, 4, 2, 3)), [2, 0])


def test_later_changes_are_seen():
    base = TensorDataset(torch.randn(8, 3))
    subset, _ = random_split(base, [5, 3])
    gather = tensor_gatherer(subset)
    for change in (
        lambda: base.tensors[0].mul_(2),
        lambda: base.tensors[0].set_(torch.randn(8, 5)),
        lambda: subset.indices.reverse(),
        lambda: setattr(subset, "indices", [7, 7, 0]),
        lambda: setattr(base, "tensors", (torch.arange(8), torch.randn(8))),
        lambda: base.tensors[1].requires_grad_(),
        lambda: base.tensors[0].resize_(2),
    ):
        change()
        check(subset, [0, 2, 1], gather)


def test_a_users_code_is_never_skipped(monkeypatch):
    class Renamed(TensorDataset):
        pass

    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index) * 2

    class Batched(TensorDataset):
        def __getitems__(self, indices):
            return []

    data = torch.ones(3)
    patched = Subset(table(3), [0])
    patched.__getitems__ = Subset(table(3), [1]).__getitems__
    check(Renamed(data), [1])
    unknown = [1, 2], Doubled(data), Batched(data), patched, TensorDataset(data.clone().requires_grad_())
    for dataset in unknown:
        for wrapped in dataset, Subset(dataset, [0]), ConcatDataset([table(1), dataset]):
            assert tensor_gatherer(wrapped) is None
    for kind in torch.Tensor, tuple:
        with monkeypatch.context() as patch:
            patch.setitem(stock.default_collate_fn_map, kind, print)
            assert tensor_gatherer(table(3)) is None
    monkeypatch.setattr(TensorDataset, "__getitem__", functools.wraps(TensorDataset.__getitem__)(lambda *_: 0))
    assert tensor_gatherer(table(3)) is None
