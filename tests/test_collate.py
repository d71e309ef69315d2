import random
import sys
import threading
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import MappingProxyType

import numpy as np
import pytest
import torch
from helpers import run_script
from oracle import assert_same, outcome
from torch.utils.data._utils import collate as stock

from fastdl import _core
from fastdl.collate import bridge, collate_into, default, default_collate
from fastdl.loader.native import Samples

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

Pair = namedtuple("Pair", "left right")
TORCH_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint64", "float16", "float32", "float64"]


class Marked(torch.Tensor):
    pass


def values(*shape):
    return torch.rand(shape) * 100


def read_only(array):
    array.flags.writeable = False
    return array


LEAVES = {
    **{f"tensor {name}": lambda name=name: values(2, 3).to(getattr(torch, name)) for name in TORCH_DTYPES},
    **{f"array {name}": lambda name=name: values(2, 3).numpy().astype(name) for name in TORCH_DTYPES},
    **{f"scalar {name}": lambda name=name: values(1).numpy().astype(name)[0] for name in TORCH_DTYPES},
    "bfloat16": lambda: values(2, 3).bfloat16(),
    "float8": lambda: values(2, 3).to(torch.float8_e4m3fn),
    "complex": lambda: torch.randn(2, 3, dtype=torch.complex64),
    "complex array": lambda: torch.randn(2, 3, dtype=torch.complex128).numpy(),
    "complex scalar": lambda: np.complex64(random.random()),
    "conjugate": lambda: torch.randn(2, 3, dtype=torch.complex64).conj(),
    "negated": lambda: torch.randn((), dtype=torch.complex64).conj().imag,
    "no dimensions": values,
    "array of no dimensions": lambda: values().numpy(),
    "empty": lambda: values(0, 3),
    "empty array": lambda: values(3, 0).numpy(),
    "other shape": lambda: values(3, 2),
    "offset": lambda: values(4, 3)[2:],
    "transposed": lambda: values(3, 2).T,
    "expanded": lambda: values(1, 3).expand(2, 3),
    "permuted": lambda: values(4, 5, 3).permute(2, 0, 1),
    "channels last": lambda: values(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "rank 8": lambda: values(*[1] * 7, 2),
    "rank 9": lambda: values(*[1] * 8, 2),
    "large": lambda: values(33_000),
    "gradient": lambda: values(2, 3).requires_grad_(),
    "parameter": lambda: torch.nn.Parameter(values(2, 3), requires_grad=False),
    "subclass": lambda: values(2, 3).as_subclass(Marked),
    "meta": lambda: torch.empty(2, 3, device="meta"),
    "sparse": lambda: values(2, 3).to_sparse(),
    "nested": lambda: torch.nested.nested_tensor([values(2), values(3)]),
    "fortran array": lambda: values(3, 2).numpy().T,
    "reversed array": lambda: values(2, 3).numpy()[::-1],
    "read-only array": lambda: read_only(values(2, 3).numpy()),
    "big-endian array": lambda: values(2, 3).numpy().astype(">f4"),
    "masked array": lambda: np.ma.masked_less(values(2, 3).numpy(), 50),
    "long double array": lambda: np.ones((2, 3), np.longdouble),
    "text array": lambda: np.array(["a", "b"]),
    "object array": lambda: np.array([None]),
    "date array": lambda: np.array(["2020-01-01"], "M8[D]"),
    "int": lambda: random.randint(-2, 2),
    "huge int": lambda: 1 << 63,
    "float": random.random,
    "bool": lambda: random.random() < 0.5,
    "str": lambda: str(random.random()),
    "numpy str": lambda: np.str_("a"),
    "bytes": lambda: b"a",
    "none": lambda: None,
    "range": lambda: range(3),
    "set": set,
}
CONTAINERS = {
    "tuple": lambda a, b: (a, b),
    "list": lambda a, b: [a, b],
    "short": lambda a, b: (a,),
    "nothing": lambda a, b: (),
    "dict": lambda a, b: {"a": a, 1: b},
    "reordered": lambda a, b: {1: b, "a": a},
    "other keys": lambda a, b: {"a": a},
    "namedtuple": Pair,
    "ordered": lambda a, b: OrderedDict(a=a, b=b),
    "default": lambda a, b: defaultdict(int, a=a, b=b),
    "user": lambda a, b: UserDict(a=a, b=b),
    "proxy": lambda a, b: MappingProxyType({"a": a, "b": b}),
    "deque": lambda a, b: deque([a, b]),
}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["table", "capsules"])
def each_bridge(request, monkeypatch):
    if request.param == "capsules":
        older = _core.Torch(None, bridge._dtypes(), bridge.allocator)
        monkeypatch.setattr(
            default, "_COLLATOR", _core.Collator(older, stock, default._other_leaf, default._other_container)
        )


def check(batch):
    assert_same(outcome(default_collate, batch), outcome(stock.default_collate, batch))


class Arena:
    def __init__(self):
        self.blocks = []

    def __call__(self, nbytes):
        self.blocks.append(torch.full([nbytes + 128], 0xA5, dtype=torch.uint8)[64:])
        return self.blocks[-1]

    def holds(self, tensor):
        return any(tensor.data_ptr() == block.data_ptr() for block in self.blocks)


@pytest.mark.parametrize("name", LEAVES)
def test_leaves_alone_and_mixed(each_bridge, name):
    for count in 1, 3:
        check([LEAVES[name]() for _ in range(count)])
    for other in LEAVES.values():
        check([LEAVES[name](), other()])


def test_generated_nests():
    def maker(depth):
        if depth == 0 or random.random() < 0.2:
            return random.choice(list(LEAVES.values()))
        build, left, right = random.choice(list(CONTAINERS.values())), maker(depth - 1), maker(depth - 1)
        return lambda: build(left(), right())

    for _ in range(400):
        make = maker(3)
        check([make() for _ in range(random.choice([1, 2, 5]))])


@pytest.mark.parametrize("name", CONTAINERS)
def test_mixed_containers(name):
    for other in CONTAINERS.values():
        check([CONTAINERS[name](1, "x"), other(2, "y")])


@pytest.mark.parametrize("batch", [[], (), None, (1, 2), values(3, 2), np.ones((3, 2)), {0: 1}, "ab", deque([1.0])])
def test_batches_that_are_not_lists(batch):
    check(batch)


def test_common_samples_never_reach_torch():
    batch = [{"x": (values(3), np.ones(2)), "y": Pair(1, [2.0, True, np.int32(3)])} for _ in range(4)]
    with torch.autograd.profiler.profile() as profile:
        default_collate(batch)
    assert {event.name for event in profile.function_events} - {"aten::as_strided"} == {"aten::empty"}
    check(batch)


def test_a_sample_that_contains_itself():
    sample = []
    sample.append(sample)
    with pytest.raises(RecursionError):
        default_collate([sample])


@pytest.mark.parametrize("kind", [torch.Tensor, np.ndarray, int, dict, tuple, type(None), (set, list), object])
def test_entries_in_torchs_map(monkeypatch, kind):
    def count(batch, *, collate_fn_map):
        assert collate_fn_map is stock.default_collate_fn_map
        return len(batch), type(batch)

    monkeypatch.setitem(stock.default_collate_fn_map, kind, count)
    for build in CONTAINERS.values():
        for leaf in values(2), np.ones(2), 1, True, None:
            check([build(leaf, [leaf])] * 2)


def test_default_device_and_forward_gradients():
    with torch.device("meta"):
        check([1, 2])
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(values(2), torch.ones(2))
        assert torch.autograd.forward_ad.unpack_dual(default_collate([dual])).tangent.tolist() == [[1, 1]]


def test_the_batch_is_a_copy_and_nothing_leaks():
    sample = (values(3), {"a": np.ones(3)})
    watched = sample, sample[0], sample[1], sample[1]["a"]
    before = list(map(sys.getrefcount, watched))
    batch = default_collate([sample])
    batch[0].zero_(), batch[1]["a"].zero_()
    assert sample[0].all() and sample[1]["a"].all()
    assert list(map(sys.getrefcount, watched)) == before


@pytest.mark.parametrize("name", LEAVES)
def test_collate_into_changes_no_value(name):
    batch = [LEAVES[name]() for _ in range(3)]
    with collate_into(Arena(), min_bytes=0):
        ours = outcome(default_collate, batch)
    theirs = outcome(stock.default_collate, batch)
    assert_same(ours, theirs.contiguous() if name == "channels last" else theirs)


def test_collate_into_takes_large_tensors_on_its_own_thread():
    sample = OrderedDict(a=values(2000), b=values(50, 50).T, c=values(50, 50).numpy().T, d=values(40_000), small=1)
    arena, elsewhere = Arena(), []
    with collate_into(arena):
        thread = threading.Thread(target=lambda: elsewhere.append(default_collate([sample] * 2)))
        thread.start(), thread.join()
        batch = default_collate([sample] * 2)
    default_collate([sample] * 2)
    assert_same(batch, elsewhere[0])
    assert [arena.holds(tensor) for tensor in batch.values()] == [True] * 4 + [False]
    assert len(arena.blocks) == 4 and all((block[-64:] == 0xA5).all() for block in arena.blocks)


@pytest.mark.parametrize("memory", [None, torch.empty(8, dtype=torch.uint8), torch.empty(1 << 16)])
def test_unfit_memory_is_refused(memory):
    with collate_into(lambda nbytes: memory), pytest.raises(ValueError, match=r"allocate\(8000\)"):
        default_collate([values(2000)])


def collate_and_look(samples):
    batch = default_collate(samples)
    return batch, [tensor.is_shared() for tensor in batch[:3]]


def test_in_torchs_workers():
    samples = [(values(5), values(3, 2).T, np.ones(2), values(0), i) for i in range(4)]
    [(batch, shared)] = torch.utils.data.DataLoader(samples, 4, num_workers=1, collate_fn=collate_and_look)
    assert_same(batch, stock.default_collate(samples))
    assert shared == [True] * 3


def test_rendered_images_are_not_copied():
    stacked = values(3, 3, 4, 4)
    images = stacked.unbind()
    samples = Samples({"image": image, "again": image, "other": image + 1} for image in images)
    samples.stacked, samples.images = stacked, images
    batch = default_collate(samples)
    assert batch["image"] is stacked and batch["again"].data_ptr() != stacked.data_ptr()
    check(samples)
    for change in samples.reverse, samples.pop:
        change()
        assert default_collate(samples)["image"] is not stacked
        check(samples)


def test_importing_loads_no_numba(tmp_path):
    result = run_script(tmp_path, "import sys, fastdl.collate, fastdl.samplers; assert 'numba' not in sys.modules")
    assert result.returncode == 0, result.stderr
