import copy
import json
import shutil
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import run_script
from people import PIDS, write_market
from PIL import Image

import fastdl
from fastdl import reid
from fastdl.reid import v2020

CONFIG = {
    "MODEL": {"NAME": "not about data"},
    "INPUT": {"SIZE_TRAIN": [32, 16], "SIZE_TEST": [32, 16], "REA": {"ENABLED": True}},
    "DATASETS": {"NAMES": ("Market1501",), "TESTS": ("Market1501",)},
    "DATALOADER": {"NUM_INSTANCE": 2, "NUM_WORKERS": 2},
    "SOLVER": {"IMS_PER_BATCH": 8, "BASE_LR": 0.1},
    "TEST": {"IMS_PER_BATCH": 8},
}
SMALL = dict(total_batch_size=8, num_instances=4, size_train=(32, 16), rea=True)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_market(tmp_path_factory.mktemp("people"))


@pytest.fixture(autouse=True)
def data_root(root, monkeypatch):
    monkeypatch.setenv("FASTREID_DATASETS", str(root))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # or a config would put batches on the GPU


def config(**sections):
    return {name: {**keys, **sections.get(name, {})} for name, keys in copy.deepcopy(CONFIG).items()}


def namespace(node):
    return SimpleNamespace(**{k: namespace(v) for k, v in node.items()}) if isinstance(node, dict) else node


def contents(batches, count=6):
    return [[np.asarray(value).tobytes() for value in batch.values()] for batch in islice(batches, count)]


def pids_of(paths):
    return [int(Path(path).name[:4]) for path in paths]


def test_training_batches_of_1_3(root, capsys):
    loader = reid.build_reid_train_loader(names=["Market1501"], root=root, total_batch_size=16, num_instances=4)
    assert loader.explain().startswith("Native") and "| train " in capsys.readouterr().out
    assert (len(loader.dataset), loader.dataset.num_classes, loader.dataset.num_cameras) == (52, 8, 3)
    batches = list(islice(loader, 12))
    for batch in batches:
        images, targets, camids, paths = batch.values()
        assert list(batch) == ["images", "targets", "camids", "img_paths"] and type(paths) is list
        assert (images.dtype, targets.dtype, camids.dtype) == (torch.float32, torch.int64, torch.int64)
        assert targets.tolist() == [sorted(PIDS, key=str).index(pid) for pid in pids_of(paths)]
        assert camids.tolist() == [int(Path(path).name[6]) - 1 for path in paths]
        assert targets.unique_consecutive(return_counts=True)[1].tolist() == [4] * 4 and len(targets.unique()) == 4
        expected = np.stack([Image.open(path).resize((128, 256), Image.Resampling.BICUBIC) for path in paths])
        assert np.array_equal(images.permute(0, 2, 3, 1), expected)
        images.sub_(1000)  # as the model does; no other batch may change


def test_training_batches_of_2020():
    batch = next(iter(v2020.build_reid_train_loader(namespace(config()))))
    assert list(batch) == ["images", "targets", "camid", "img_path"] and batch["images"].shape == (8, 3, 32, 16)
    assert batch["targets"].tolist() == [sorted(PIDS).index(pid) for pid in pids_of(batch["img_path"])]
    dataset = v2020.CommDataset([("a", "z", 7), ("b", "y", 5)], relabel=False)
    assert (dataset.pid_dict, dataset.num_classes) == ({"z": 0, "y": 1}, 2)


@pytest.mark.parametrize(
    ("api", "keys", "name"),
    [
        (reid, {}, "TrainingSampler"),
        (reid, {"SAMPLER_TRAIN": "NaiveIdentitySampler"}, "NaiveIdentitySampler"),
        (reid, {"SAMPLER_TRAIN": "BalancedIdentitySampler", "SET_WEIGHT": []}, "BalancedIdentitySampler"),
        (v2020, {}, "BalancedIdentitySampler"),
        (v2020, {"NAIVE_WAY": True}, "NaiveIdentitySampler"),
        (v2020, {"PK_SAMPLER": False}, "TrainingSampler"),
    ],
)
def test_a_config_is_honoured_and_left_unchanged(api, keys, name):
    before = copy.deepcopy(cfg := config(DATALOADER=keys, DATASETS={"COMBINEALL": True}))
    loader = api.build_reid_train_loader(cfg)
    assert type(loader.sampler) is getattr(api.samplers, name) and getattr(loader.sampler, "num_instances", 2) == 2
    assert (len(loader.dataset), loader.num_workers, loader.batch_size, cfg) == (52 + 6 + 12, 2, 8, before)
    assert len(api.build_reid_train_loader(cfg, combineall=False).dataset) == 52


@pytest.mark.parametrize(
    ("api", "sections", "words"),
    [
        (reid, {"INPUT": {"DO_FLIP": True}}, "INPUT.DO_FLIP.*v2020"),
        (reid, {"INPUT": {"PADDING": 10}}, "cannot honour INPUT.PADDING"),
        (v2020, {"INPUT": {"FLIP": {"ENABLED": False}}}, "INPUT.FLIP.ENABLED"),
        (reid, {"DATALOADER": {"NAIVE_WAY": True}}, "DATALOADER.NAIVE_WAY"),
        (reid, {"DATALOADER": {"SAMPLER_TRAIN": "ImbalancedDatasetSampler"}}, "SAMPLER_TRAIN"),
        (reid, {"DATALOADER": {"SET_WEIGHT": [1, 2]}}, "SET_WEIGHT"),
        (reid, {"DATASETS": {"ROOT": "/data"}}, "DATASETS.ROOT"),
        (reid, {"INPUT": {"FLIP": {"ENABLED": "False"}}}, "INPUT.FLIP.ENABLED must be"),
        (reid, {"INPUT": {"FLIP": {"ENABLED": True, "PROB": 50}}}, "INPUT.FLIP.PROB must be"),
        (reid, {"INPUT": {"SIZE_TRAIN": [256, -1]}}, "INPUT.SIZE_TRAIN"),
        (v2020, {"INPUT": {"PADDING_MODE": "wrap"}}, "INPUT.PADDING"),
        (reid, {"INPUT": {"REA": {"ENABLED": True, "VALUE": [1, 2]}}}, "INPUT.REA.VALUE"),
        (reid, {"SOLVER": {"IMS_PER_BATCH": 0}}, "SOLVER.IMS_PER_BATCH"),
        (v2020, {"SOLVER": {"IMS_PER_BATCH": 7}}, "7 images is not divisible by num_instances=2"),
    ],
)
def test_a_config_is_refused_by_key(api, sections, words):
    with pytest.raises(ValueError, match=words):
        api.build_reid_train_loader(config(**sections))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"num_instance": 4}, "takes num_instance"),
        ({"batch_size": 4}, "takes batch_size"),
        ({"sampler": "TrainingSampler", "num_instances": 4}, "num_instances cannot be used"),
        ({"transforms": print, "flip": True}, "flip cannot be used"),
        ({"train_set": reid.CommDataset([("a", 0, 0)]), "transforms": print}, "transforms cannot be used"),
        ({"cfg": "config.yml"}, "must be a config"),
        ({"cfg": {"input": {}}}, "needs one of the sections"),
    ],
)
def test_no_keyword_is_ignored(keywords, words):
    with pytest.raises(TypeError, match=words):
        reid.build_reid_train_loader(**keywords)


def test_the_batch_must_divide_among_ranks(monkeypatch, capsys):
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="IMS_PER_BATCH=8 is not divisible by the 3 ranks"):
        reid.build_reid_train_loader(config())
    assert not capsys.readouterr().out


def test_a_total_batch_size_is_not_kept_when_a_job_starts_later(root, monkeypatch):
    early = [
        reid.build_reid_train_loader(**SMALL, seed=0),
        v2020.samplers.NaiveIdentitySampler(reid.Market1501(root).train, 8, 4),
    ]
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    for source in early:
        with pytest.raises(RuntimeError, match="among 1 ranks, but there are now 2"):
            next(iter(source))


def test_fastreids_own_forms_deliver_to_the_models_gpu(root, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(reid.builders, "DataLoader", lambda *_, device=None, **__: device)
    dataset = reid.CommDataset(reid.Market1501(root).train)
    assert reid.build_reid_train_loader(config(), train_set=dataset, combineall=False) == "cuda"
    assert reid.build_reid_train_loader(dataset, total_batch_size=8) == "cuda"
    assert reid.build_reid_test_loader(dataset, 8, 6)[0] == "cuda"
    assert reid.build_reid_train_loader(config(MODEL={"DEVICE": "cpu"})) is None
    assert reid.build_reid_train_loader(**SMALL) is v2020.build_reid_train_loader(config()) is None


def test_the_test_loader_in_each_form(root):
    market = reid.Market1501(root)
    items = market.query + market.gallery
    test_set = reid.CommDataset(items, reid.build_transforms(config(), False), relabel=False)
    built = [
        reid.build_reid_test_loader(config(), "Market1501"),
        reid.build_reid_test_loader(config(), dataset_name="Market1501"),
        reid.build_reid_test_loader(config(), test_set=test_set, num_query=6),
        reid.build_reid_test_loader(test_set, 8, 6, 0),
        reid.build_reid_test_loader("Market1501", test_batch_size=8, size_test=(32, 16)),
        reid.build_reid_test_loader(market, test_batch_size=8, transforms=test_set.transform),
        v2020.build_reid_test_loader(config(), "Market1501"),
    ]
    for loader, num_query in built:
        batches = [list(batch.values()) for batch in loader]
        assert num_query == 6 and [len(batch[0]) for batch in batches] == [8, 8, 4] and len(loader) == 3
        assert [row for _, pids, cams, paths in batches for row in zip(paths, pids, cams, strict=True)] == items
        assert contents(loader) == contents(built[0][0])


def test_explicit_forms_stay_native(root):
    items, transform = reid.Market1501(root).train, reid.build_transforms(size_train=(32, 16), rea=True)
    dataset, sampler = reid.CommDataset(items, transform), reid.samplers.NaiveIdentitySampler(items, 8, 4, 0)
    batches = torch.utils.data.BatchSampler(sampler, 8, True)
    expected = contents(reid.build_reid_train_loader(**SMALL, seed=0))
    for loader in (
        reid.build_reid_train_loader(dataset, sampler=sampler, total_batch_size=8, num_workers=0, seed=0),
        reid.build_reid_train_loader(train_set=items, transforms=transform, sampler=sampler, seed=0),
        fastdl.DataLoader(dataset, batch_sampler=batches, collate_fn=reid.fast_batch_collator, seed=0),
    ):
        assert loader.explain().startswith("Native") and contents(loader) == expected
    stock = torch.utils.data.DataLoader(dataset, batch_sampler=batches, collate_fn=reid.fast_batch_collator)
    assert [batch[1:] for batch in contents(stock)] == [batch[1:] for batch in expected]
    finite = reid.build_reid_train_loader(dataset, sampler=reid.samplers.PKSampler([item[1] for item in items], 2, 4))
    assert len(list(finite)) == len(finite) == 8


def test_resuming_gives_the_same_pixels():
    original = reid.build_reid_train_loader(**SMALL)
    contents(rest := iter(original), 17)
    resumed = reid.build_reid_train_loader(**SMALL, num_workers=0)
    resumed.load_state_dict(json.loads(json.dumps(original.state_dict())))
    assert contents(resumed) == contents(rest)


def test_overrides_and_python_transforms_run(root):
    class Marked(reid.CommDataset):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "index": index}

    items, resize = reid.Market1501(root).train, reid.build_transforms(size_train=(64, 32))
    plain = next(iter(fastdl.DataLoader(reid.CommDataset(items, resize), 4)))
    assert next(iter(fastdl.DataLoader(Marked(items, resize), 4)))["index"].tolist() == [0, 1, 2, 3]
    for transform in lambda image: -resize(image), fastdl.transforms.Compose([resize, torch.neg]):
        assert torch.equal(
            next(iter(fastdl.DataLoader(reid.CommDataset(items, transform), 4)))["images"], -plain["images"]
        )
    assert reid.CommDataset(items)[0]["images"].size == (64, 128)

    def mixed():
        return contents(reid.build_reid_train_loader(**SMALL, augmix={"prob": 1}, rpt=True, num_workers=1, seed=0), 2)

    assert mixed() == mixed()


def test_the_collator():
    batch = reid.fast_batch_collator([{"a": {"n": np.int32(n), "x": 0.5}, "s": "text", "i": n} for n in range(2)])
    assert (batch["a"]["n"].tolist(), batch["s"]) == ([0, 1], ["text"] * 2)
    assert (batch["a"]["x"].dtype, batch["i"].dtype) == (torch.float64, torch.int64)
    with pytest.raises(TypeError):
        reid.fast_batch_collator([None])


@pytest.mark.filterwarnings("ignore:.*was left out")
def test_a_bad_file_is_named_or_replaced(root, tmp_path):
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    bad = Path(reid.Market1501(tmp_path).train[-1][0])
    bad.write_bytes(bad.read_bytes()[:900])
    with pytest.raises(fastdl.BadFileError, match=bad.name):
        contents(reid.build_reid_train_loader(**SMALL, root=tmp_path, seed=0), 60)
    loader = reid.build_reid_train_loader(**SMALL, root=tmp_path, seed=0, on_error="replace")
    for batch in islice(loader, 60):
        assert batch["targets"].tolist() == [sorted(PIDS, key=str).index(pid) for pid in pids_of(batch["img_paths"])]
        assert batch["targets"].unique_consecutive(return_counts=True)[1].tolist() == [4, 4]
    assert [failure.name for failure in loader.failures] == [str(bad)]
    with pytest.raises(ValueError, match="num_query"):
        reid.build_reid_test_loader("Market1501", on_error="skip")


TWO_RANKS = """
    import itertools, json, sys
    import torch, torch.distributed as dist
    from fastdl import reid
    from fastdl.reid import comm, v2020
    from fastdl.samplers import PKSampler

    torch.manual_seed(comm.get_rank())
    labels = [item[1] for item in reid.Market1501(sys.argv[1]).train]
    early = PKSampler(labels, 2, 2)
    dist.init_process_group("gloo")
    if comm.is_main_process():
        next(iter(reid.samplers.TrainingSampler(5)))  # what one rank does alone must not put the others out
    report = {"seed": comm.shared_random_seed(), "pk": [list(early), list(early)]}
    for api in reid, v2020:
        loader = api.build_reid_train_loader(root=sys.argv[1], total_batch_size=16, num_instances=2)
        report[api.__name__] = [batch["targets"].tolist() for batch in itertools.islice(loader, 12)]
    report["rebuilt"] = [list(itertools.islice(reid.samplers.TrainingSampler(52), 26)) for _ in range(2)]
    report["test"] = [batch["img_paths"] for batch in reid.build_reid_test_loader("Market1501", root=sys.argv[1])[0]]
    try:
        list(PKSampler(labels[:: 1 - 2 * comm.get_rank()], 2, 2))
    except RuntimeError as error:
        report["error"] = str(error)
    with open(f"{sys.argv[2]}/{comm.get_rank()}.json", "w") as file:
        json.dump(report, file)
    dist.barrier()
    dist.destroy_process_group()
"""


def test_two_ranks_under_torchrun(root, tmp_path):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    result = run_script(tmp_path, TWO_RANKS, root, tmp_path, launcher=torchrun)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("=> Loaded") == 3
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    market = reid.Market1501(root)
    assert first["seed"] == second["seed"] and first["pk"][0] != first["pk"][1]
    for ours, theirs in zip(first["pk"], second["pk"], strict=True):
        steps = [a + b for a, b in zip(ours, theirs, strict=True)]
        assert all(len({market.train[index][1] for index in step}) == 4 for step in steps)
        assert len({index for step in steps for index in step}) == 52
    for api in reid, v2020:
        for a, b in zip(first[api.__name__], second[api.__name__], strict=True):
            assert len(a) == len(b) == len(set(a + b)) == 8 and (a + b)[::2] == (a + b)[1::2]
    assert first["rebuilt"][0] != first["rebuilt"][1]
    assert all(sorted(a + b) == list(range(52)) for a, b in zip(first["rebuilt"], second["rebuilt"], strict=True))
    paths = [path for batch in first["test"] + second["test"] for path in batch]
    assert paths == [item[0] for item in market.query + market.gallery]
    assert "other labels" in first.get("error", "") + second.get("error", "")
