"""Re-identification from 64x128 JPEGs to float32 batches of 256x128, with a worker or thread for each core."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from people import fastreid_module
from PIL import Image
from throughput import measure

from fastdl import reid
from fastdl._machine import usable_cores
from fastdl.detection import LoadImagesAndLabels

BATCH, IDENTITIES = 64, 128
TRICKS = "FLIP.ENABLED True PADDING.ENABLED True REA.ENABLED True", dict(flip=True, padding=True, rea=True)
# INPUT's keys for fast-reid, and the same as keywords.
CASES = {
    "re-ID training": TRICKS,
    "re-ID testing": None,
    "re-ID training, jitter, AutoAugment": (
        TRICKS[0] + " CJ.ENABLED True AUTOAUG.ENABLED True AUTOAUG.PROB 0.1",
        dict(TRICKS[1], cj=True, autoaug={"prob": 0.1}),
    ),
}


@pytest.fixture(scope="session")
def items(photos, scratch):
    """Boxes of class 0, which in COCO is people, saved as Market-1501's are."""
    source, crops = LoadImagesAndLabels(photos), []
    for path, boxes in zip(source.im_files, source.labels, strict=True):
        image = reid.read_image(path)
        for _, x, y, w, h in boxes[(boxes[:, 0] == 0) & (boxes[:, 4] * image.height >= 64)].tolist():
            box = np.clip([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, 1) * (image.size * 2)
            crops.append(image.resize((64, 128), Image.Resampling.BICUBIC, tuple(box)))
    if not crops:
        pytest.skip("the data has no large boxes of class 0")
    (folder := Path(scratch, "people")).mkdir()
    listed = [(str(folder / f"{n:06}.jpg"), n % IDENTITIES, n // IDENTITIES % 6) for n in range(4096)]
    for (path, _, _), crop in zip(listed, itertools.cycle(crops)):
        crop.save(path)
    return listed


def ours(items, case, monkeypatch):
    if case is None:
        return reid.build_reid_test_loader(items, BATCH, 0)[0]
    return reid.build_reid_train_loader(items, total_batch_size=BATCH, num_instances=4, **case[1])


def fastreid(items, case, monkeypatch):
    """Its builders need CUDA, so this is their loader without the copy to the GPU."""
    data, cfg = fastreid_module("data", monkeypatch), fastreid_module("config", monkeypatch).get_cfg()
    cfg.INPUT.merge_from_list(case[0].split() if case else [])
    return torch.utils.data.DataLoader(
        data.CommDataset(items, data.transforms.build_transforms(cfg, bool(case))),
        BATCH,
        sampler=data.samplers.NaiveIdentitySampler(items, BATCH, 4, seed=0) if case else None,
        num_workers=usable_cores(),
        collate_fn=data.build.fast_batch_collator,
        persistent_workers=True,
    )


def dali(items, case, monkeypatch):
    """The work on the images, without an identity sampler."""
    library = pytest.importorskip("nvidia.dali")
    if case not in (TRICKS, None):
        pytest.skip("timed on the two main jobs only")
    fn, types, (paths, pids, _) = library.fn, library.types, map(list, zip(*items, strict=True))

    @library.pipeline_def(batch_size=BATCH, num_threads=usable_cores(), device_id=None)
    def pipeline():
        files, labels = fn.readers.file(files=paths, labels=pids, random_shuffle=bool(case))
        image = fn.resize(fn.decoders.image(files), size=[256, 128], interp_type=types.INTERP_CUBIC)
        if case:
            corner = fn.random.uniform(range=[-10, 10], shape=[2], dtype=types.INT32)
            image = fn.slice(image, corner, [256, 128], axes=[0, 1], out_of_bounds_policy="pad")
            image = fn.erase(image, anchor=fn.random.uniform(range=[0, 64], shape=[2]), shape=[64, 40], axes=[0, 1])
        return fn.crop_mirror_normalize(image, dtype=types.FLOAT, mirror=fn.random.coin_flip() if case else 0), labels

    return iter(pipeline().run, None)


CONTENDERS = {"fastdl": ours, "fast-reid": fastreid, "DALI on CPU": dali}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", CASES)
def test_throughput(benchmark, report, monkeypatch, items, case, contender):
    loader = CONTENDERS[contender](items, CASES[case], monkeypatch)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    stream = ((batch["images"],) if isinstance(batch, dict) else batch for batch in batches)
    benchmark.group = case
    report(case, contender, measure(benchmark, stream, 128 if contender == "fastdl" else 12), "samples/s")
