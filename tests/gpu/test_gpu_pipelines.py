"""Loaders that render on a device, against the same loaders on the CPU."""

import gc
import itertools
import shutil
import threading
import time
from types import SimpleNamespace

import pytest
import torch
import torchvision
from helpers import WILD, run_script, settle
from PIL import ExifTags, Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastdl
from fastdl import reid
from fastdl import transforms as ours
from fastdl.collate import default_collate
from fastdl.detection import create_dataloader, yolov4
from fastdl.gpu import placement, renderer, selfcheck
from fastdl.loader.native import plan_batch
from fastdl.reid import v2020

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BILINEAR, BICUBIC = v1.InterpolationMode.BILINEAR, v1.InterpolationMode.BICUBIC


def assert_alike(found, expected, device, tolerance=0.0):
    """Images, which have three dimensions or more, may differ by a mean of `tolerance`. Nothing else may differ."""
    assert type(found) is type(expected)
    if isinstance(found, torch.Tensor):
        assert found.is_cuda == (device == "cuda")
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if found.ndim >= 3:
            assert found.stride() == expected.stride()
            assert (found.cpu().double() - expected.double()).abs().mean() <= tolerance
        else:
            assert torch.equal(found.cpu(), expected)
    elif isinstance(found, dict):
        assert_alike(list(found.items()), list(expected.items()), device, tolerance)
    elif isinstance(found, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, device, tolerance)
    else:
        assert found == expected


@pytest.fixture
def levels(device, decoder):
    """The decoders' CPU backends are libjpeg-turbo too. Colour stages can magnify what a GPU decodes otherwise."""
    return 0 if device == "emulated" or decoder == "turbojpeg" else 2 * selfcheck.MEAN_TOLERANCE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("classes")
    for i in range(14):
        (root / str(i % 3)).mkdir(exist_ok=True)
        image = selfcheck._photograph(70 + 23 * i % 50, 60 + 37 * i % 60, i)
        image.save(root / str(i % 3) / f"{i:02}.jpg", quality=95, subsampling=i % 3)
    settle()
    return root


def training():
    return v1.Compose([v1.RandomResizedCrop(40), v1.RandomHorizontalFlip(), v1.PILToTensor()])


def folder_loader(root, transform=None, batch_size=4, **options):
    dataset = torchvision.datasets.ImageFolder(root, transform or training())
    return fastdl.DataLoader(dataset, batch_size, seed=5, **options)


DETECTION = {
    "mosaic": dict(augment=True, shuffle=True),
    "every augmentation": dict(augment=True, shuffle=True, hyp=WILD),
    "cached": dict(augment=True, shuffle=True, cache="ram"),
    "rect": dict(rect=True, pad=0.5),
}


@pytest.mark.parametrize("case", DETECTION)
def test_detection(small, device, decoder, levels, case):
    def epochs(**options):
        loader, _ = create_dataloader(small, 96, 4, 32, seed=1, **DETECTION[case], **options)
        return [*loader, *loader]

    assert_alike(epochs(device=device, decoder=decoder), epochs(), device, levels)


def test_yolov4s_builder(small, device):
    def epoch(**options):
        return list(yolov4.create_dataloader(small, 64, 4, 32, SimpleNamespace(single_cls=False), seed=1, **options)[0])

    assert_alike(epoch(device=device, decoder="turbojpeg"), epoch(), device)


TRANSFORMS = {
    "training": [v1.RandomResizedCrop(40), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "validation": [v1.Resize(48, BICUBIC), v1.CenterCrop(41), v1.ToTensor()],
    "trivial": [v1.RandomResizedCrop(37), v1.TrivialAugmentWide(), v1.ToTensor(), v1.RandomErasing(value="random")],
    "rand augment": [v1.Resize((45, 35)), v1.RandAugment(4, interpolation=BILINEAR), v1.ToTensor()],
    "jitter": [v1.RandomCrop(50, 9, padding_mode="reflect"), v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.ToTensor()],
    "grey": [v1.Grayscale(), v1.Resize((33, 35)), v1.ToTensor()],
    "half": [v2.Resize((40, 40)), v2.ToImage(), v2.ToDtype(torch.float16, scale=True), ours.ChannelsLast()],
}


@pytest.mark.parametrize("case", TRANSFORMS)
def test_classification(folder, device, decoder, levels, case, renderer_for):
    def epochs(**options):
        loader = folder_loader(folder, v1.Compose(TRANSFORMS[case]), shuffle=True, **options)
        return [*loader, *loader]

    before = renderer_for(decoder).decoded
    assert_alike(epochs(device=device, decoder=decoder), epochs(), device, levels / 50)
    assert decoder == "turbojpeg" or renderer_for(decoder).decoded >= before + 28


def people(folder):
    return [(str(path), number % 4, number % 2) for number, path in enumerate(sorted(folder.glob("*/*")))]


@pytest.mark.parametrize("edition", [reid, v2020])
def test_reid(folder, device, decoder, levels, edition):
    steps = [v1.Resize((48, 24), BICUBIC), v1.Pad(5), v1.RandomCrop((48, 24)), reid.transforms.ToTensor()]

    def batches(**options):
        transforms = v1.Compose([*steps, v1.RandomErasing(value=(124, 116, 104))])
        train = edition.build_reid_train_loader(
            people(folder), transforms=transforms, total_batch_size=4, num_instances=2, seed=2, **options
        )
        test, _ = edition.build_reid_test_loader(people(folder), 8, 3, size_test=(32, 16), **options)
        assert train.explain().startswith("GPU path") == test.explain().startswith("GPU path") == bool(options)
        return [*itertools.islice(train, 5), *test]

    assert_alike(batches(device=device, decoder=decoder), batches(), device, levels)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_only_a_config_of_fast_reid_1_3_implies_the_gpu(folder, monkeypatch, has_gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(has_gpu))
    config, items, implied = {"SOLVER": {"IMS_PER_BATCH": 4}}, people(folder), "cuda" if has_gpu else None
    assert reid.build_reid_train_loader(config, train_set=items).device == implied
    assert reid.build_reid_test_loader(config, test_set=items)[0].device == implied
    assert reid.build_reid_train_loader(config, train_set=items, device=None).device is None
    assert reid.build_reid_train_loader(items, total_batch_size=4).device is None
    assert v2020.build_reid_train_loader(config, train_set=items).device is None


def test_files_that_a_gpu_does_not_decode_join_the_batch(tmp_path, device, decoder, levels, renderer_for):
    (root := tmp_path / "only").mkdir()
    image = selfcheck._photograph(90, 70, 0)
    image.save(root / "plain.jpg")
    image.convert("L").save(root / "grey.jpg")
    image.save(root / "lossless.png")
    image.convert("CMYK").save(root / "cmyk.jpg")
    image.save(root / "progressive.jpg", progressive=True)
    image.save(root / "rgb.jpg", keep_rgb=True)
    before = renderer_for(decoder).decoded
    found = list(folder_loader(tmp_path, batch_size=6, device=device, decoder=decoder, num_workers=0))
    assert_alike(found, list(folder_loader(tmp_path, batch_size=6)), device, levels)
    assert renderer_for(decoder).decoded - before == (0 if decoder == "turbojpeg" else 2)


@pytest.mark.filterwarnings("ignore:.*was left out")
def test_the_conformance_files(shared, tmp_path, device, decoder, levels):
    shutil.copytree(shared / "jpegsuite", tmp_path / "only")

    def epoch(**options):
        loader = folder_loader(tmp_path, batch_size=32, on_error="skip", **options)
        return list(loader), loader.failures

    assert_alike(epoch(device=device, decoder=decoder), epoch(), device, levels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_turned_photograph_is_reduced_within_the_tolerance(tmp_path, device, decoder, orientation):
    (root := tmp_path / "images").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    selfcheck._photograph(571, 397, 0).save(root / "0.jpg", exif=exif, subsampling=orientation % 3)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/0.txt").write_text("0 0.5 0.5 0.4 0.4\n")

    def epoch(**options):
        return list(create_dataloader(root, 64, 1, 32, augment=True, seed=orientation, **options)[0])

    assert_alike(epoch(device=device, decoder=decoder), epoch(), device, 0 if decoder == "turbojpeg" else 2)


@pytest.mark.filterwarnings("ignore:.*was left out")
@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_a_corrupt_file_follows_on_error(folder, tmp_path, device, decoder, levels, on_error):
    root = shutil.copytree(folder, tmp_path / "copy")
    bad = root / "1/04.jpg"
    bad.write_bytes(bad.read_bytes()[:-400])  # only its last rows are missing, which few crops show

    def outcomes(**options):
        loader, found = folder_loader(root, on_error=on_error, **options), []
        batches = iter(loader)
        for _ in range(len(loader)):
            try:
                found.append(next(batches))
            except OSError as error:
                found.append(error.filename)
        assert str(bad) in [name for name, _ in loader.failures] + [each for each in found if isinstance(each, str)]
        return found

    assert_alike(outcomes(device=device, decoder=decoder), outcomes(), device, levels)


def test_what_the_decoder_refuses_is_decoded_on_the_cpu(folder, device, gpu_decoder, renderer_for, monkeypatch):
    shared = renderer_for(gpu_decoder)
    decode, before = shared._decoder.decode, shared.refused
    monkeypatch.setattr(shared._decoder, "decode", lambda jpegs: [None, *decode(jpegs)[1:]])
    found = list(folder_loader(folder, device=device, decoder=gpu_decoder))
    assert_alike(found, list(folder_loader(folder)), device, selfcheck.MEAN_TOLERANCE * (device == "cuda"))
    assert shared.refused >= before + 4


def test_a_file_without_its_end_marker_loads_in_every_epoch(tmp_path, device, gpu_decoder, renderer_for):
    (root := tmp_path / "only").mkdir()
    selfcheck._photograph(40, 30, 0).save(path := root / "open.jpg")
    path.write_bytes(path.read_bytes()[:-2])
    settle()  # so that it is remembered as sound, and not examined again

    def epochs(**options):
        loader = folder_loader(tmp_path, num_workers=0, **options)
        return [*loader, *loader]

    before = renderer_for(gpu_decoder).refused
    found = epochs(device=device, decoder=gpu_decoder)
    assert_alike(found, epochs(), device, selfcheck.MEAN_TOLERANCE * (device == "cuda"))
    assert renderer_for(gpu_decoder).refused == before


@pytest.mark.filterwarnings("ignore:.*was left out")
def test_a_refused_jpeg_is_judged_as_on_the_cpu(tmp_path, renderer_for, device, gpu_decoder, monkeypatch):
    """The stray bytes in these files span the most that is harmless, which depends on how libjpeg is called."""
    (root := tmp_path / "only").mkdir()
    for number in range(80):
        selfcheck._photograph(40, 30, number).save(path := root / f"{number}.jpg")
        path.write_bytes(path.read_bytes()[:-2] + bytes(range(62 + number % 10)) + b"\xff\xd9")
    monkeypatch.setattr(renderer_for(gpu_decoder)._decoder, "decode", lambda jpegs: [None] * len(jpegs))

    def epoch(**options):
        loader = folder_loader(tmp_path, batch_size=80, on_error="skip", **options)
        return list(loader), loader.failures

    assert_alike(epoch(device=device, decoder=gpu_decoder), epoch(), device)


@pytest.mark.parametrize("threads", [0, 1])
def test_a_batch_is_made_again_after_the_device_ran_out_of_memory(folder, device, threads, renderer_for, monkeypatch):
    shared, errors = renderer_for("turbojpeg"), [torch.OutOfMemoryError()]
    run = shared._run

    def fail_once(wave, memory):
        if errors:
            raise errors.pop()
        run(wave, memory)

    monkeypatch.setattr(shared, "_run", fail_once)
    batches = iter(folder_loader(folder, device=device, decoder="turbojpeg", num_workers=threads))
    with pytest.raises(torch.OutOfMemoryError):
        next(batches)
    assert_alike(list(batches), list(folder_loader(folder)), device)


def test_a_batch_past_the_memory_bound_goes_in_waves(folder, device, decoder, levels, renderer_for, monkeypatch):
    shared, needs = renderer_for(decoder), []
    run = shared._run
    monkeypatch.setattr(renderer, "WAVE_BYTES", 120_000)
    monkeypatch.setattr(shared, "_run", lambda wave, memory: needs.append(sum(wave.sizes())) or run(wave, memory))
    found = list(folder_loader(folder, batch_size=14, device=device, decoder=decoder, num_workers=0))
    assert_alike(found, list(folder_loader(folder, batch_size=14)), device, levels)
    assert len(needs) > 2 and max(needs) <= 120_000


def test_an_early_break_and_a_resume(folder, device, decoder, levels):
    reference = folder_loader(folder, shuffle=True)
    first, second = list(reference), list(reference)
    loader, resumed = (folder_loader(folder, shuffle=True, device=device, decoder=decoder) for _ in range(2))
    begun = list(itertools.islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    assert_alike([*begun, *resumed], first, device, levels)
    assert_alike(list(loader), second, device, levels)


def test_a_dropped_loader_leaves_no_thread(folder, device):
    before = set(threading.enumerate())
    batches = iter(folder_loader(folder, device=device, decoder="turbojpeg"))
    next(batches)
    assert any(thread.name.startswith("fastdl device") for thread in set(threading.enumerate()) - before)
    del batches
    gc.collect()
    deadline = time.monotonic() + 10
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not set(threading.enumerate()) - before


def test_a_script_ends_cleanly_in_mid_epoch_beside_forked_workers(folder, tmp_path, device):
    source = """
        import sys, torch, fastdl
        from fastdl import transforms as t

        assert not [name for name in sys.modules if name.startswith(("fastdl.gpu", "nvidia.dali"))]
        images = fastdl.ImageFolder(sys.argv[1], t.Compose([t.Resize((32, 32)), t.ToTensor()]))
        batches = iter(fastdl.DataLoader(images, 2, device=sys.argv[2]))
        next(batches)
        forked = fastdl.DataLoader(range(9), 2, num_workers=1, multiprocessing_context="fork", device=sys.argv[2])
        assert torch.cat(list(forked)).tolist() == list(range(9))
        next(batches)
    """
    result = run_script(tmp_path, source, folder, device)
    assert result.returncode == 0 and "Error" not in result.stderr, result.stderr


def test_a_users_collate_sees_the_cpu_unless_a_decoder_is_named(folder, device):
    def collate(samples):
        return samples[0][0].device.type, default_collate(samples)

    plain = folder_loader(folder, collate_fn=collate, device=device)
    named = folder_loader(folder, collate_fn=collate, device=device, decoder="turbojpeg")
    assert "collate_fn may expect CPU tensors" in plain.explain() and named.explain().startswith("GPU path")
    (place, batch), (named_place, named_batch) = next(iter(plain)), next(iter(named))
    assert (place, named_place) == ("cpu", "cuda" if device == "cuda" else "cpu")
    assert_alike(batch, [part.cpu() for part in named_batch], device)


def test_collates_read_no_pixel_on_the_host(folder, small):
    """Memory on the meta device cannot be read, any more than a GPU's."""
    detection, classes = create_dataloader(small, 64, 4, 32)[1], fastdl.ImageFolder(folder, training())
    for dataset, collate in (detection, detection.collate_fn), (classes, default_collate):
        planned = plan_batch(dataset, [0, 1, 2], 0, 0)
        samples = planned.finish(torch.empty(planned.nbytes, dtype=torch.uint8, device="meta"))
        assert planned.suits_gpu() and collate(samples)[0].is_meta and collate(samples[1:])[0].is_meta


def test_the_default_decoder_is_the_first_installed(folder, monkeypatch):
    monkeypatch.setattr(placement, "_tried", {})
    for missing in [], ["dali"], ["dali", "nvimgcodec"]:
        monkeypatch.setattr(placement, "is_installed", lambda name, missing=missing: name not in missing)
        expected = ["dali", "nvimgcodec", "turbojpeg"][len(missing)]
        assert f"decoder='{expected}'" in folder_loader(folder, device="emulated").explain()


def test_a_stack_that_fails_the_self_check_is_never_used(folder, monkeypatch):
    monkeypatch.setattr(placement, "_tried", {})
    monkeypatch.setattr(placement, "is_installed", lambda name: name == "turbojpeg")
    monkeypatch.setattr(renderer, "_launcher", lambda lane: lambda launches: None)
    with pytest.raises(RuntimeError, match=r"refuses.*kernels differ.*Leave decoder out"):
        iter(folder_loader(folder, device="emulated", decoder="turbojpeg", on_error="skip"))
    loader = folder_loader(folder, device="emulated")
    with pytest.warns(UserWarning, match="refuses"):
        assert_alike(list(loader), list(folder_loader(folder)), "emulated")
    assert "was refused" in loader.explain()


def test_a_slow_consumer_on_another_stream_sees_every_batch_intact(folder, device, decoder, slow_consumer):
    """Each batch is dropped while the reads of it are still queued, and the loader is free to run ahead."""

    def stream():
        loader = folder_loader(folder, shuffle=True, device=device, decoder=decoder)
        return itertools.chain.from_iterable(itertools.repeat(loader, 100 if device == "cuda" else 2))

    expected = [[part.cpu() for part in batch] for batch in stream()]
    assert_alike(slow_consumer(stream()), expected, device, 0 if decoder == "turbojpeg" else 1)
