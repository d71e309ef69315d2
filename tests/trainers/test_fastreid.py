import sys
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from people import fastreid_module, write_market

from fastdl import reid

pytest.importorskip("fastreid")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_market(tmp_path_factory.mktemp("people"))


@pytest.fixture
def fastreid(root, monkeypatch):
    monkeypatch.setenv("FASTREID_DATASETS", str(root))
    fastreid_module("engine", monkeypatch)
    return sys.modules["fastreid"]


def config(fastreid, settings=""):
    cfg = fastreid.config.get_cfg()
    cfg.merge_from_list(f"MODEL.DEVICE cpu DATALOADER.NUM_WORKERS 1 {settings}".split())
    cfg.freeze()
    return cfg


def test_its_trainer_runs_with_only_the_loaders_swapped(fastreid, tmp_path, monkeypatch):
    engine = fastreid.engine.defaults
    monkeypatch.setattr(engine, "build_reid_train_loader", reid.build_reid_train_loader)
    monkeypatch.setattr(engine, "build_reid_test_loader", reid.build_reid_test_loader)
    # Whatever its loader, it would build an extension in its own folder, and torch 2's zero_grad() would cut its
    # contiguous parameters off from their gradients.
    monkeypatch.setattr(engine, "build_optimizer", partial(engine.build_optimizer, contiguous=False))
    monkeypatch.setattr(fastreid.evaluation.ReidEvaluator, "_compile_dependencies", lambda _: None)
    settings = f"""
        OUTPUT_DIR {tmp_path} MODEL.BACKBONE.DEPTH 18x MODEL.BACKBONE.FEAT_DIM 512
        MODEL.LOSSES.NAME ('CrossEntropyLoss','TripletLoss') INPUT.SIZE_TRAIN [32,16] INPUT.SIZE_TEST [32,16]
        INPUT.FLIP.ENABLED True INPUT.PADDING.ENABLED True INPUT.REA.ENABLED True TEST.FLIP.ENABLED True
        DATALOADER.SAMPLER_TRAIN NaiveIdentitySampler SOLVER.IMS_PER_BATCH 16 SOLVER.MAX_EPOCH 2 SOLVER.OPT SGD
    """
    trainer = engine.DefaultTrainer(config(fastreid, settings))
    before = trainer.model.heads.weight.detach().clone()
    results = trainer.train()
    assert len(before) == 8 and not torch.equal(trainer.model.heads.weight, before)
    assert trainer.data_loader.stats().batches == 2 * (52 // 16) and 0 < results["mAP"] <= 100
    assert trainer.data_loader.explain().startswith("Native")


@pytest.mark.parametrize("combineall", [False, True])
@pytest.mark.parametrize("name", ["Market1501", "DukeMTMC", "VeRi", "MSMT17"])
def test_data_sets_list_the_same_items(fastreid, tmp_path, monkeypatch, name, combineall):
    monkeypatch.chdir(tmp_path)  # fast-reid would find identities in a folder's name
    people = [(pid, camera) for pid in (0, 2, 10) for camera in (1, 6)]
    usual = "bounding_box_train", "query", "bounding_box_test"
    files = [
        *(f"Market-1501-v15.09.15/{part}/{p:04}_c{c}s1_01.jpg.jpg" for part in usual for p, c in [*people, (-1, 2)]),
        *(f"DukeMTMC-reID/{part}/{p:04}_c{c}_f01.jpg" for part in usual for p, c in people),
        *(f"veri/image_{part}/{p:04}_c{c:03}_01_0.jpg" for part in ("train", "query", "test") for p, c in people),
        *(f"MSMT17_V1/{part}/Thumbs.db" for part in ("train", "test")),
    ]
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    for part in "train", "val", "query", "gallery":
        rows = (f"{p:04}/{p:04}_000_{c:02}_0303{part}_0015_0.jpg {p}\n" for p, c in people)
        (tmp_path / f"MSMT17_V1/list_{part}.txt").write_text("".join(rows))
    ours, theirs = (
        api.datasets.DATASET_REGISTRY.get(name)(".", combineall=combineall) for api in (reid, fastreid.data)
    )
    for split in "train", "query", "gallery":
        assert sorted(getattr(ours, split)) == sorted(getattr(theirs, split)) != []


@pytest.mark.parametrize("settings", ["", "INPUT.SIZE_TEST [96] INPUT.CROP.ENABLED True INPUT.CROP.SIZE [80]"])
def test_test_batches_are_the_same(fastreid, settings):
    cfg, theirs = config(fastreid, settings), fastreid.data
    loader = reid.build_reid_test_loader(cfg, "Market1501")[0]
    dataset = theirs.CommDataset(loader.dataset.img_items, theirs.transforms.build_transforms(cfg, False), False)
    expected, found = theirs.build.fast_batch_collator(list(dataset)), next(iter(loader))
    assert found.pop("img_paths") == expected.pop("img_paths")
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize("step", ["AUTOAUG", "CROP", "PADDING", "CJ", "AUGMIX", "REA", "RPT"])
def test_augmentation_has_the_stock_statistics(fastreid, root, step):
    chance = f"INPUT.{step}.PROB 0.8" * (step not in ("CROP", "PADDING"))
    cfg = config(fastreid, f"INPUT.SIZE_TRAIN [48,24] INPUT.CROP.SIZE [48,24] INPUT.{step}.ENABLED True {chance}")
    image = reid.read_image(reid.Market1501(root).train[0][0])
    plain = reid.build_transforms(size_train=(48, 24))(image)

    def statistics(api):
        transform = api.transforms.build_transforms(cfg, True)
        images = torch.stack([transform(image) for _ in range(700)])[100:]
        changes = (images - plain).abs()
        return torch.hstack([images.mean((2, 3)), images.std((2, 3)), changes.mean((2, 3))]).numpy()

    fastreid.utils.env.seed_all_rng(0)
    ours, theirs = statistics(reid), statistics(fastreid.data)
    error = np.sqrt((ours.var(0) + theirs.var(0)) / len(ours))
    assert (abs(ours.mean(0) - theirs.mean(0)) < 4 * error + 0.5).all()


@pytest.mark.usefixtures("forking")  # a new process would lack the shims that fast-reid needs
def test_its_own_classes_work_in_the_builders(fastreid, monkeypatch):
    """That is the way to the data sets and samplers that fastdl lacks."""
    cfg, theirs = config(fastreid, "SOLVER.IMS_PER_BATCH 8"), fastreid.data
    monkeypatch.setattr(reid.DATASET_REGISTRY, "_classes", {})
    reid.DATASET_REGISTRY.register(theirs.datasets.Market1501)
    items = reid.build_reid_train_loader(cfg, combineall=False).dataset.img_items
    assert len(items) == 52 and reid.build_reid_test_loader(cfg, "Market1501")[1] == 6

    stock = theirs.CommDataset(items, theirs.transforms.build_transforms(cfg, True))
    loaders = [
        reid.build_reid_train_loader(cfg, sampler=theirs.samplers.ImbalancedDatasetSampler(items, seed=0)),
        reid.build_reid_train_loader(cfg, transforms=stock.transform),
        reid.build_reid_train_loader(cfg, train_set=stock),
    ]
    numbers = {item[0]: number for number, item in enumerate(items)}
    for batch in (batch for loader in loaders for batch in islice(loader, 2)):
        expected = theirs.build.fast_batch_collator([stock[numbers[path]] for path in batch["img_paths"]])
        assert all(torch.equal(batch[key], expected[key]) for key in ("images", "targets", "camids"))
