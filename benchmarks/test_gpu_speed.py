"""JPEG files to batches on one GPU, with four cores, beside DALI's own pipeline and torchvision's GPU decoding.

The peers' mosaics carry no labels, which favours them. With FASTDL_REHEARSE=1, every contender runs a few small
batches on the CPU instead. That tries this file where there is no GPU, and its figures mean nothing.
"""

import itertools
import os
import random

import pytest
import torch
import torchvision
from contenders import Job
from throughput import measure
from torchvision.transforms import v2

import fastdl
from fastdl._machine import usable_cores
from fastdl.detection import create_dataloader
from fastdl.gpu.placement import DECODERS, is_installed

REHEARSAL = bool(os.environ.get("FASTDL_REHEARSE"))
DEVICE = "cpu" if REHEARSAL else "cuda"
CORES, SIDE = 4, 640
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSIFICATION, MOSAIC = "GPU classification training", "GPU mosaic training"
BATCH = {CLASSIFICATION: 4, MOSAIC: 1} if REHEARSAL else {CLASSIFICATION: 256, MOSAIC: 64}

pytestmark = pytest.mark.skipif(not (REHEARSAL or torch.cuda.is_available()), reason="needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def four_cores():
    """Threads inherit this, so the file wants a process in which no decoder has started yet."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:CORES])
    yield
    os.sched_setaffinity(0, cores)


def ours(decoder):
    def build(folder, case):
        if decoder and not is_installed(decoder):
            pytest.skip(f"needs the extra '{decoder}'")
        options = dict(device="emulated" if REHEARSAL else "cuda", decoder=decoder)
        if case == MOSAIC:
            return create_dataloader(folder, SIDE, BATCH[case], 32, shuffle=True, **Job("", True).settings, **options)[
                0
            ]
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, True)]
        dataset = torchvision.datasets.ImageFolder(folder.parent, v2.Compose([*steps, v2.Normalize(MEAN, STD)]))
        # An epoch is only a few batches. With a seed, loading runs on across its end, as the peers' does.
        return fastdl.DataLoader(dataset, BATCH[case], True, seed=0, **options)

    return build


def dali(folder, case):
    library = pytest.importorskip("nvidia.dali")
    fn, types, backend = library.fn, library.types, "cpu" if REHEARSAL else "mixed"

    def read():
        return fn.readers.file(file_root=str(folder.parent), random_shuffle=True)[0]

    def classification():
        # Decoded whole, since decoding a region on the GPU can crash this version.
        image = fn.random_resized_crop(fn.decoders.image(read(), device=backend), size=[224, 224])
        levels = dict(mean=[255 * m for m in MEAN], std=[255 * s for s in STD])
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), **levels)

    def mosaic():
        tiles, corners = [], []
        for quarter in [1, 1], [1, 0], [0, 1], [0, 0]:
            size = fn.peek_image_shape(jpeg := read(), dtype=types.FLOAT)[:2]
            size = library.math.floor(size * SIDE / fn.reductions.max(size))
            tiles.append(fn.resize(fn.decoders.image(jpeg, device=backend), size=size, antialias=False))
            corners.append(fn.cast(SIDE - size * types.Constant(quarter, dtype=types.FLOAT), dtype=types.INT32))
        canvas = fn.multi_paste(*tiles, out_anchors=fn.stack(*corners), output_size=[2 * SIDE, 2 * SIDE])
        zoom = fn.random.uniform(range=[0.5, 1.5])
        matrix = fn.transforms.scale(scale=fn.stack(zoom, zoom), center=[SIDE, SIDE])
        matrix = fn.transforms.translation(matrix, offset=fn.random.uniform(range=[-SIDE, 0], shape=[2]))
        image = fn.warp_affine(canvas, matrix=matrix, size=[SIDE, SIDE], inverse_map=False, fill_value=114)
        gains = dict(saturation=fn.random.uniform(range=[0.3, 1.7]), value=fn.random.uniform(range=[0.6, 1.4]))
        image = fn.hsv(image, hue=fn.random.uniform(range=[-5, 5]), **gains)
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), dtype=types.UINT8)

    pipeline = library.Pipeline(BATCH[case], usable_cores(), None if REHEARSAL else 0, exec_dynamic=True)
    with pipeline:
        pipeline.set_outputs(mosaic() if case == MOSAIC else classification())
    return ([torch.from_dlpack(images.as_tensor())] for (images,) in iter(pipeline.run, None))


def torchvision_decoding(folder, case):
    paths, f = [str(path) for path in folder.iterdir()], v2.functional
    crop = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def decode(count):
        files = [torchvision.io.read_file(path) for path in random.choices(paths, k=count)]
        return torchvision.io.decode_jpeg(files, "RGB", DEVICE)

    def classification():
        images = torch.stack([crop(image) for image in decode(BATCH[case])])
        return [f.normalize(f.to_dtype(images, scale=True), MEAN, STD, inplace=True)]

    def mosaic():
        count = BATCH[case]
        canvases = torch.full((count, 3, 2 * SIDE, 2 * SIDE), 114, dtype=torch.uint8, device=DEVICE)
        for number, tile in enumerate(decode(4 * count)):
            height, width = (side * SIDE // max(tile.shape[1:]) for side in tile.shape[1:])
            top, left = SIDE - height * (number % 4 < 2), SIDE - width * (number % 2)
            canvases[number // 4, :, top : top + height, left : left + width] = f.resize(
                tile, [height, width], antialias=False
            )
        windows = []
        for canvas in canvases:
            side = int(SIDE / random.uniform(0.5, 1.5))
            top, left = (random.randint(0, 2 * SIDE - side) for _ in range(2))
            windows.append(f.resized_crop(canvas, top, left, side, side, [SIDE, SIDE], antialias=False))
        # One draw for the whole batch, which is again in its favour.
        return [v2.RandomHorizontalFlip()(v2.ColorJitter(0.4, None, 0.7, 0.015)(torch.stack(windows)))]

    return iter(mosaic if case == MOSAIC else classification, None)


CONTENDERS = {
    "fastdl": ours(None),
    **{f"fastdl, {decoder}": ours(decoder) for decoder in DECODERS},
    "DALI": dali,
    "torchvision": torchvision_decoding,
}


def finished(batches):
    for batch in batches:
        assert batch[0].device.type == DEVICE
        if not REHEARSAL:
            torch.cuda.current_stream().synchronize()
        yield batch


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", BATCH)
def test_throughput(photos, benchmark, report, case, contender):
    loader = CONTENDERS[contender](photos, case)
    stream = finished(itertools.chain.from_iterable(itertools.repeat(loader)))
    benchmark.group = case
    rate = measure(benchmark, stream, 1 if REHEARSAL else 16)
    report(case.replace("GPU", "rehearsed") if REHEARSAL else case, contender, rate, "samples/s")
