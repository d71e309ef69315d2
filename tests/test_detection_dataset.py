"""The data set and its builders, as trainers use them."""

import copy
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import STILL, WILD, same_batches

import fastdl
from fastdl.detection import LoadImagesAndLabels, create_dataloader, yolov4


def classes_in(loader):
    return set(torch.cat([targets[:, 1] for _, targets, _, _ in loader]).tolist())


def test_batches(small):
    loader, dataset = create_dataloader(str(small), 64, 8, 32, hyp=dict(lr0=0.01, momentum=0.9), augment=True)
    batches = list(loader)
    assert isinstance(loader, torch.utils.data.DataLoader) and isinstance(dataset, torch.utils.data.Dataset)
    assert len(loader) == 3 and [tuple(batch[0].shape) for batch in batches] == [(n, 3, 64, 64) for n in (8, 8, 6)]
    images, targets, paths, shapes = batches[0]
    assert (images.dtype, targets.dtype, targets.shape[1]) == (torch.uint8, torch.float32, 6) and images.is_contiguous()
    assert paths == tuple(dataset.im_files[:8]) and shapes == (None,) * 8
    assert targets[:, 0].tolist() == sorted(targets[:, 0].tolist()) and targets[-1, 0] == 7
    assert create_dataloader(small, 64, 100, 32)[0].batch_size == 22


def test_attributes(small):
    dataset = LoadImagesAndLabels(small, 64, 4, augment=True)
    before = copy.deepcopy(dataset.labels)
    list(dataset)
    assert all(map(np.array_equal, before, dataset.labels))
    assert dataset.n == dataset.num_files == len(dataset.label_files) == 22 and dataset.img_files is dataset.im_files
    assert dataset.shapes[1].tolist() == [57, 65] and dataset.mosaic_border == [-32, -32]
    assert dataset.imgs == dataset.img_hw0 == dataset.img_hw == [None] * 22 and dataset.batch[-1] == 5
    assert dataset[-1][2] == dataset[torch.tensor(21)][2] == dataset.im_files[21]
    assert len(LoadImagesAndLabels(small, min_items=4)) == 5


@pytest.mark.parametrize("builder", [create_dataloader, yolov4.create_dataloader])
@pytest.mark.parametrize("single", [False, True])
def test_opt_is_read_for_single_cls(small, builder, single):
    loader, _ = builder(small, 64, 8, 32, SimpleNamespace(single_cls=single))
    assert len(classes_in(loader)) == (1 if single else 22)
    with pytest.raises(TypeError, match="single_cls"):
        builder(small, 64, 8, 32, SimpleNamespace(epochs=3))


def test_rect_batches_shuffle_whole(small):
    loader, dataset = create_dataloader(small, 128, 4, 32, rect=True, pad=0.5, shuffle=True, seed=0)
    ratios = dataset.shapes[:, 1] / dataset.shapes[:, 0]
    assert (np.diff(ratios) >= 0).all()
    expected = {}
    for start in range(0, 22, 4):
        group = ratios[start : start + 4]
        unit = (group.max(), 1) if group.max() < 1 else (1, 1 / group.min()) if group.min() > 1 else (1, 1)
        expected[tuple(dataset.im_files[start : start + 4])] = tuple(math.ceil(u * 4 + 0.5) * 32 for u in unit)
    by_hand = fastdl.DataLoader(dataset, 4, shuffle=True, collate_fn=dataset.collate_fn, seed=1)
    epochs = [{paths: images.shape[2:] for images, _, paths, _ in source} for source in (loader, loader, by_hand)]
    assert all(epoch == expected for epoch in epochs) and len({tuple(epoch) for epoch in epochs}) == 3
    with pytest.raises(ValueError, match="rect=True"):
        dataset.collate_fn([dataset[0], dataset[21]])


def test_image_weights_apply_at_the_next_epoch(small):
    loader, dataset = create_dataloader(small, 64, 8, 32, augment=True, hyp=WILD, rect=True, image_weights=True)
    assert not dataset.rect and len(classes_in(loader)) > 15
    dataset.indices = [5, 9] * 11
    assert [path for batch in loader for path in batch[2]] == [dataset.im_files[5], dataset.im_files[9]] * 11
    assert classes_in(loader) == {5, 9}


def test_closing_mosaic_drops_prefetched_batches(small):
    hyp = dict(mixup=0.5)
    loader, dataset = create_dataloader(small, 64, 2, 32, augment=True, hyp=hyp)
    next(batches := iter(loader))
    dataset.close_mosaic(hyp=hyp)
    loader.reset()
    shapes = [entry for batch in batches for entry in batch[3]]
    assert len(shapes) == 20 and None not in shapes and hyp == dict(mixup=0.5)


def test_mosaic_border(small):
    loader, dataset = create_dataloader(small, 63, 8, 32, augment=True)
    assert {batch[0].shape[2:] for batch in loader} == {(63, 63)}
    dataset.mosaic_border = [-23, -39]
    assert {batch[0].shape[2:] for batch in loader} == {(80, 48)}


@pytest.mark.parametrize(
    ("options", "error", "name"),
    [
        (dict(hyp=dict(copy_paste=0.1)), NotImplementedError, "copy_paste"),
        (dict(hyp=SimpleNamespace(cutmix=0.1)), NotImplementedError, "cutmix"),
        (dict(quad=True), NotImplementedError, "quad"),
        (dict(hyp=dict(mosaic=2)), ValueError, "mosaic"),
        (dict(hyp=dict(degrees=None)), ValueError, "degrees"),
        (dict(hyp="hyp.yaml"), TypeError, "hyp"),
        (dict(imgsz=0), ValueError, "img_size"),
        (dict(imgsz=10**6), ValueError, "img_size"),
        (dict(batch_size=-1), ValueError, "batch_size"),
        (dict(rank=1), ValueError, "rank"),
    ],
)
def test_settings_are_refused_by_name(small, options, error, name):
    with pytest.raises(error, match=name):
        create_dataloader(**{**dict(path=small, imgsz=64, batch_size=4, stride=32, augment=True), **options})


def test_a_misspelt_key_warns(small):
    with pytest.warns(UserWarning, match="'flip_lr' but not 'fliplr'"):
        LoadImagesAndLabels(small, augment=True, hyp=dict(flip_lr=0))


@pytest.mark.parametrize("make", [LoadImagesAndLabels, yolov4.LoadImagesAndLabels])
def test_pickling(small, make):
    dataset = make(small, 64, augment=True, hyp=WILD)
    loader = fastdl.DataLoader(dataset, 8, shuffle=True, collate_fn=dataset.collate_fn)
    list(loader)
    assert same_batches(list(pickle.loads(pickle.dumps(loader))), list(loader))


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_under_torchs_loader(small, workers, context):
    loader, dataset = create_dataloader(small, 64, 8, 32)
    options = dict(collate_fn=dataset.collate_fn, num_workers=workers, multiprocessing_context=context)
    assert same_batches(list(loader), list(torch.utils.data.DataLoader(dataset, 8, **options)))


def test_torchs_seed_decides_under_torchs_loader(small):
    dataset = LoadImagesAndLabels(small, 64, augment=True)
    loader = torch.utils.data.DataLoader(dataset, 2, sampler=[0] * 4, collate_fn=dataset.collate_fn, num_workers=2)
    torch.manual_seed(0)
    first, second = list(loader), list(loader)
    torch.manual_seed(0)
    assert same_batches(first, list(loader))
    assert len({image.numpy().tobytes() for batch in first + second for image in batch[0]}) == 8


def test_collate_copies_only_samples_that_were_replaced(small):
    dataset = LoadImagesAndLabels(small, 64)
    samples = dataset.__getitems__([0, 1, 2])
    assert dataset.collate_fn(samples)[0].data_ptr() == samples[0][0].data_ptr()
    samples.reverse()
    assert torch.equal(dataset.collate_fn(samples)[0][0], dataset[2][0])


class Inverted(LoadImagesAndLabels):
    def __getitem__(self, index):
        image, *rest = super().__getitem__(index)
        return 255 - image, *rest


class Blue(LoadImagesAndLabels):
    def load_image(self, index):
        image, original, size = super().load_image(index)
        image[:] = 255, 0, 0
        return image, original, size


class OneBox(yolov4.LoadImagesAndLabels):
    def load_mosaic(self, index):
        return np.full((64, 32, 3), (1, 2, 3), np.uint8), np.array([[index, 0, 16, 8, 48]])


@pytest.mark.parametrize("loader", [fastdl.DataLoader, torch.utils.data.DataLoader])
def test_overrides_always_run(small, loader):
    def first(dataset):
        return next(iter(loader(dataset, 4, collate_fn=dataset.collate_fn)))

    stock = first(LoadImagesAndLabels(small, 64))
    assert torch.equal(first(Inverted(small, 64))[0], 255 - stock[0])
    blue = first(Blue(small, 64))
    assert torch.equal(blue[1], stock[1]) and blue[3] == stock[3] and blue[0][0, :, 32, 32].tolist() == [0, 0, 255]
    mosaics = first(Blue(small, 64, augment=True, hyp={**STILL, "mosaic": 1}))[0]
    assert mosaics.permute(0, 2, 3, 1).reshape(-1, 3).unique(dim=0).tolist() == [[0, 0, 255], [114, 114, 114]]
    images, targets, _, _ = first(OneBox(small, 64, augment=True, hyp={**STILL, "mosaic": 1, "fliplr": 1}))
    assert images[0, :, 0, 0].tolist() == [3, 2, 1]
    assert targets.tolist() == [[i, i, 0.875, 0.5, 0.25, 0.5] for i in range(4)]


@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.usefixtures("forking")
def test_a_patch_between_epochs_runs(small, monkeypatch, on_class):
    loader, dataset = create_dataloader(small, 64, 8, 32, workers=1)
    list(loader)
    black = np.zeros((64, 64, 3), np.uint8), (64, 64), (64, 64)
    monkeypatch.setattr(LoadImagesAndLabels if on_class else dataset, "load_image", lambda *_: black)
    assert not any(batch[0].any() for batch in loader)


@pytest.mark.parametrize("make", [fastdl.DataLoader, torch.utils.data.DataLoader])
@pytest.mark.parametrize("kind", [LoadImagesAndLabels, Inverted])
def test_a_patch_that_a_worker_does_not_inherit_is_an_error(small, monkeypatch, make, kind):
    dataset = kind(small, 64)
    monkeypatch.setattr(LoadImagesAndLabels, "load_mosaic", lambda *_: None)
    with pytest.raises(RuntimeError, match="load_mosaic was patched in the main process, but not in this one"):
        list(make(dataset + dataset, 4, num_workers=1, worker_init_fn=abs, multiprocessing_context="forkserver"))


@pytest.mark.usefixtures("forking")
def test_an_instances_getitem_and_the_yolov4_modules_functions_run(small, monkeypatch):
    loader, dataset = yolov4.create_dataloader(small, 64, 8, 32, False)
    stock = yolov4.load_image
    monkeypatch.setattr(yolov4, "load_image", lambda self, i: (stock(self, i)[0] * 0, *stock(self, i)[1:]))
    assert next(iter(loader))[0].unique().tolist() == [0, 114]
    dataset.__getitem__ = lambda index: index
    assert next(iter(fastdl.DataLoader(dataset, 3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_subset_confines_the_mosaics_of_an_override(small, workers):
    part = torch.utils.data.Subset(Inverted(small, 64, augment=True), [3, 4, 5] * 4)
    assert classes_in(fastdl.DataLoader(part, 4, collate_fn=Inverted.collate_fn, num_workers=workers)) == {3, 4, 5}


def test_load_mosaic_is_the_samples_picture_and_boxes(small):
    dataset = yolov4.LoadImagesAndLabels(small, 64, augment=True, hyp={**STILL, "mosaic": 1, "scale": 0.5})
    torch.manual_seed(3)
    image, rows = yolov4.load_mosaic(dataset, 4)
    torch.manual_seed(3)
    sample, targets, _, _ = dataset[4]
    assert np.array_equal(image[..., ::-1], sample.permute(1, 2, 0))
    np.testing.assert_allclose((rows[:, 3:] - rows[:, 1:3]) / 64, targets[:, 4:], atol=1e-6)


def test_yolov4_names(small):
    opt = SimpleNamespace(single_cls=False)
    with yolov4.torch_distributed_zero_first(-1):
        loader, dataset = yolov4.create_dataloader(small, 64, 22, 32, opt, augment=True, local_rank=-1, world_size=-1)
    assert sorted(paths := next(iter(loader))[2]) == dataset.img_files != list(paths)
    assert list(next(iter(yolov4.create_dataloader(small, 64, 22, 32, opt)[0]))[2]) == dataset.img_files
    cache = dataset.cache_labels()
    assert cache[dataset.img_files[1]][1] == (57, 65) and ".jpg" in yolov4.img_formats
    assert (
        cache["hash"] == yolov4.get_hash(dataset.label_files + dataset.img_files) != yolov4.get_hash(dataset.img_files)
    )
