import pickle
import random
from collections import namedtuple

import numpy as np
import pytest
import torch
from oracle import assert_same
from torch.nn.utils.rnn import pad_sequence

from fastdl.collate import ConcatCollate, Concatenated, Padded, PaddedCollate, collate_into, concatenate, pad, ragged

Scene = namedtuple("Scene", "image boxes name")
FORMS = {
    "tensor": lambda tensor: tensor,
    "array": lambda tensor: tensor.numpy(),
    "reversed array": lambda tensor: tensor.flip(0).numpy()[::-1],
    "strided": lambda tensor: tensor.repeat_interleave(2, -1)[..., ::2],
}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


def numbers(*shape, dtype=torch.float32):
    return torch.randint(2, 100, shape).to(dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64, torch.complex128])
def test_against_torch(form, dtype, monkeypatch):
    if form in ("tensor", "array"):
        monkeypatch.delattr(ragged, "_as_tensors")
    for _ in range(40):
        rank, count, fill, multiple = (
            random.randint(1, 4),
            random.randint(1, 5),
            random.randint(0, 1),
            random.choice([1, 4]),
        )
        shapes = torch.randint(0, 5, (count, rank))
        tensors = [numbers(*shape, dtype=dtype) for shape in shapes.tolist()]
        largest = shapes.max(0).values
        largest[0] = -(-largest[0] // multiple) * multiple
        expected = torch.full((count, *largest), fill, dtype=dtype)
        for slot, tensor in zip(expected, tensors, strict=True):
            slot[tuple(map(slice, tensor.shape))] = tensor
        assert_same(pad(list(map(FORMS[form], tensors)), fill, multiple=multiple), Padded(expected, shapes))

        tensors = [numbers(length, *shapes[0, 1:], dtype=dtype) for length in shapes[:, 0]]
        joined = concatenate(list(map(FORMS[form], tensors)))
        assert_same(joined, Concatenated(torch.cat(tensors), shapes[:, 0].cumsum(0)))
        assert_same(joined.lengths, shapes[:, 0].contiguous())


def test_sequences_match_pad_sequence():
    tensors = [numbers(length, 40_000) for length in (2, 0, 3)]
    padded = pad(tensors, -float("inf"))
    assert torch.equal(padded.values, pad_sequence(tensors, True, -float("inf")))
    assert padded.lengths.tolist() == [2, 0, 3]
    assert torch.equal(padded.values[padded.mask()], concatenate(tensors).values)


def test_point_cloud_offsets():
    offsets = concatenate([np.ones((n, 3)) for n in (3, 5, 2)], offset_dtype=torch.int32).offsets
    assert_same(offsets, torch.tensor([3, 8, 10], dtype=torch.int32))
    with pytest.raises(ValueError, match="offset_dtype"):
        concatenate([torch.empty(1 << 30, 0)] * 2, offset_dtype=torch.int32)


def test_lists_and_mixed_types():
    assert_same(pad([[], [1, 2], [3]], -1).values, torch.tensor([[-1, -1], [1, 2], [3, -1]]))
    assert_same(concatenate([[1], [0.5]]).values, torch.tensor([1, 0.5], dtype=torch.float64))
    assert_same(concatenate([[], np.ones((1, 4), np.float32)]).values, torch.ones(1, 4))
    assert pad([[], []]).values.shape == (2, 0)
    assert pad([torch.ones(1, dtype=torch.int32), torch.ones(2)]).values.dtype == torch.float32


def test_gradients_flow():
    leaf = torch.ones(2, requires_grad=True)
    (pad([leaf, torch.ones(3)]).values.sum() + concatenate([leaf, leaf]).values.sum()).backward()
    assert leaf.grad.tolist() == [3, 3]


def test_nested_samples():
    batch = [
        {"ids": [7] * n, "more": [Scene(numbers(n, 2), torch.tensor(n), "a"), n], "words": ["w"] * n} for n in (0, 2)
    ]
    ours = PaddedCollate(-1)(batch)
    points = pad([sample["more"][0].image for sample in batch], -1)
    ids = Padded(torch.tensor([[-1, -1], [7, 7]]), torch.tensor([[0], [2]]))
    more = [Scene(points, torch.tensor([0, 2]), ("a", "a")), torch.tensor([0, 2])]
    assert_same(ours, {"ids": ids, "more": more, "words": [[], ["w", "w"]]})


def test_chosen_fields():
    scenes = [Scene(numbers(3, 4, 4), numbers(n, 5), str(n)) for n in (1, 3)]
    expected = (
        torch.stack([scene.image for scene in scenes]),
        concatenate([scene.boxes for scene in scenes]),
        ("1", "3"),
    )
    assert_same(ConcatCollate(fields="boxes")(scenes), Scene(*expected))
    assert_same(ConcatCollate(fields=[1])(list(map(tuple, scenes))), list(expected))
    batch = PaddedCollate({"ids": 0, "labels": -100})([{"ids": [5] * n, "labels": [6] * n, "n": n} for n in (1, 2)])
    assert batch["ids"].values.tolist() == [[5, 0], [5, 5]] and batch["labels"].values.tolist() == [[6, -100], [6, 6]]
    assert batch["n"].tolist() == [1, 2]


@pytest.mark.parametrize("collate", [PaddedCollate({0: 1}, multiple=8), ConcatCollate(offset_dtype=torch.int32)])
def test_pickled_and_in_workers(collate):
    samples = [(numbers(n, 3), n) for n in range(4)]
    loader = torch.utils.data.DataLoader(samples, 4, num_workers=1, collate_fn=pickle.loads(pickle.dumps(collate)))
    assert_same(list(loader), [collate(samples)])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("join", [pad, concatenate])
def test_collate_into(form, join):
    memory, arrays = torch.full([1 << 16], 255, dtype=torch.uint8), [FORMS[form](numbers(n, 4)) for n in (300, 5)]
    with collate_into(lambda nbytes: memory):
        joined = join(arrays)
    assert joined.values.data_ptr() == memory.data_ptr() and (memory[joined.values.nbytes :] == 255).all()
    assert_same(joined, join(arrays))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: pad([]), "at least one sample"),
        (lambda: PaddedCollate()([]), "at least one sample"),
        (lambda: pad([torch.ones(())]), "at least one dimension"),
        (lambda: pad([torch.ones(2), torch.ones(2, 2)]), r"sample 1 is \(2, 2\)"),
        (lambda: concatenate([torch.ones(2, 3), torch.ones(2, 2)]), r"first dimension.*sample 1 is \(2, 2\)"),
        (lambda: pad([np.ones(2, np.uint8)], -1), "fill=-1"),
        (lambda: pad([np.ones(2, np.uint8)], 256), "fill=256"),
        (lambda: pad([[1]], 0.5), "fill=0.5"),
        (lambda: PaddedCollate(multiple=0), "multiple"),
        (lambda: PaddedCollate({"a": 0}, fields=["a"]), "fields"),
        (lambda: ConcatCollate(offset_dtype=torch.float32), "offset_dtype"),
        (lambda: ConcatCollate(fields=["b"])([{"a": [1]}]), r"fields has \['b'\]"),
        (lambda: ConcatCollate(fields=[0])([([1],), ([1], 2)]), "equally many fields"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ValueError, match=words):
        call()
