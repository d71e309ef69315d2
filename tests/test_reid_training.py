import runpy
from pathlib import Path

import pytest
import torch
from people import fastreid_module, write_market

from fastdl import reid


def test_the_triplet_example_learns(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "reid_triplet.py"))
    before, after = example["main"](tmp_path, 200)
    assert before < 0.3 and after > before + 0.3


@pytest.mark.filterwarnings("ignore")
def test_fastreids_trainer_runs_with_only_the_loaders_swapped(tmp_path, monkeypatch):
    engine, config = fastreid_module("engine.defaults", monkeypatch), fastreid_module("config", monkeypatch)
    monkeypatch.setattr(engine, "build_reid_train_loader", reid.build_reid_train_loader)
    monkeypatch.setattr(engine, "build_reid_test_loader", reid.build_reid_test_loader)
    monkeypatch.setenv("FASTREID_DATASETS", str(write_market(tmp_path)))
    cfg = config.get_cfg()
    settings = f"""
        OUTPUT_DIR {tmp_path} MODEL.DEVICE cpu MODEL.BACKBONE.DEPTH 18x MODEL.BACKBONE.FEAT_DIM 512
        MODEL.LOSSES.NAME ('CrossEntropyLoss','TripletLoss') INPUT.SIZE_TRAIN [32,16] INPUT.SIZE_TEST [32,16]
        INPUT.FLIP.ENABLED True INPUT.PADDING.ENABLED True INPUT.REA.ENABLED True
        DATALOADER.SAMPLER_TRAIN NaiveIdentitySampler SOLVER.IMS_PER_BATCH 16 SOLVER.MAX_EPOCH 1 SOLVER.OPT SGD
    """
    cfg.merge_from_list(settings.split())
    cfg.freeze()

    trainer = engine.DefaultTrainer(cfg)
    before = trainer.model.heads.weight.detach().clone()
    results = trainer.train()
    assert len(before) == 8 and not torch.equal(trainer.model.heads.weight, before)
    assert trainer.data_loader.stats().batches == 52 // 16 and 0 < results["mAP"] <= 100

    theirs = fastreid_module("data", monkeypatch)
    market = theirs.datasets.DATASET_REGISTRY.get("Market1501")(root=str(tmp_path), combineall=True)
    assert sorted(market.train) == sorted(reid.Market1501(tmp_path, combineall=True).train)
    cfg = config.get_cfg()
    loader = reid.build_reid_test_loader(cfg, "Market1501")[0]
    dataset = theirs.CommDataset(loader.dataset.img_items, theirs.transforms.build_transforms(cfg, False), False)
    expected, found = theirs.build.fast_batch_collator(list(dataset)), next(iter(loader))
    assert found.pop("img_paths") == expected.pop("img_paths")
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
