"""Long runs with early breaks, resumes, vanishing files and killed workers. `make soak` runs a million samples."""

import gc
import io
import multiprocessing
import os
import random
import signal
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import WILD, settle, texture, write_pair
from PIL import Image

import fastdl
from fastdl import transforms as T
from fastdl.detection import LoadImagesAndLabels
from fastdl.samplers import EpochSampler

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.filterwarnings("error:.*did not repeat", "ignore:.*was left out", "ignore:This DataLoader will create"),
]
SAMPLES = int(os.environ.get("FASTDL_SOAK_SAMPLES", 5000))  # for all pipelines together
FILES, BATCH = (1000, 32) if SAMPLES >= 100_000 else (90, 8)
SANITIZED = "libtsan" in os.environ.get("LD_PRELOAD", "")  # its own records then grow with every thread
ORDERS = 3  # the epochs repeat, so that one undisturbed run of each is the reference


class Decoded(torch.utils.data.Dataset):
    """A batch is large enough to travel in shared memory."""

    def __init__(self, files, noise):
        self.files, self.noise = files, noise

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        noise = self.noise * torch.rand(())
        with Image.open(self.files[index]) as image:
            return torch.from_numpy(np.array(image.resize((24, 24)))) + noise, index


def labelled(batch):
    return [(int(label), zlib.crc32(image.contiguous().numpy())) for image, label in zip(*batch, strict=True)]


def detected(batch):
    images, boxes, paths = batch[0].numpy(), batch[1].numpy(), batch[2]
    own_boxes = (boxes[boxes[:, 0] == slot, 1:].tobytes() for slot in range(len(images)))
    digests = (zlib.crc32(rows, zlib.crc32(image)) for image, rows in zip(images, own_boxes, strict=True))
    return list(zip((int(Path(path).stem) for path in paths), digests, strict=True))


def folder(files):
    steps = T.Compose([T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4), T.ToTensor()])
    dataset = fastdl.ImageFolder(files[0].parents[1], steps)
    return dict(dataset=dataset, seed=0), labelled


def detection(files, mixes):
    hyp = dict(WILD, **{} if mixes else dict(mosaic=0, mixup=0))
    dataset = LoadImagesAndLabels(files[0].parents[1], 32, augment=True, hyp=hyp)
    return dict(dataset=dataset, seed=0, collate_fn=dataset.collate_fn), detected


PIPELINES = {
    "image folder": folder,
    "detection": lambda files: detection(files, mixes=False),
    "mosaic": lambda files: detection(files, mixes=True),
    "workers": lambda files: (dict(dataset=Decoded(files, 1), num_workers=2), labelled),
    "persistent workers": lambda files: (
        dict(dataset=Decoded(files, 0), num_workers=2, persistent_workers=True),
        labelled,
    ),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """File i is the only one of class i. Some are PNGs, which the threads decode in Python."""
    root, written = tmp_path_factory.mktemp("soak"), []
    for i in range(FILES):
        name = f"{i:04}/{i:04}.{'jpg' if i % 16 else 'png'}"
        written.append(write_pair(root, name, texture(24 + i % 23, 24 + i % 17, i), "0 0.5 0.5 0.6 0.6")[0])
    settle()
    return written


class Soak:
    def __init__(self, name, files):
        self.files, self.rng = files, random.Random(name)
        self.options, self.read = PIPELINES[name](files)
        self.has_processes = "num_workers" in self.options
        self.skips_exactly = name != "mosaic"  # there, a missing file takes other samples with it
        self.hidden = []
        self.events = dict.fromkeys(["samples", "breaks", "resumes", "skipped", "missing files", "deaths"], 0)
        undisturbed = self.build(threads=0)
        self.expected = [[self.read(batch) for batch in self.begin(undisturbed, order)] for order in range(ORDERS)]
        assert all(sorted(n for batch in epoch for n, _ in batch) == list(range(FILES)) for epoch in self.expected)
        self.loader = self.build(threads=2)

    def build(self, threads):
        sampler = EpochSampler(self.files, seed=0)
        return fastdl.DataLoader(batch_size=BATCH, sampler=sampler, **{"num_workers": threads, **self.options})

    def begin(self, loader, order):
        torch.manual_seed(order)
        loader.sampler.set_epoch(order)
        return iter(loader)

    def resume(self, state):
        """In the loader that lasts, or in a new one with any number of threads."""
        torch.save(state, file := io.BytesIO())
        loader = self.loader if self.rng.random() < 0.5 else self.build(self.rng.randrange(4))
        loader.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        self.events["resumes"] += 1
        return loader, iter(loader)

    def hide(self):
        self.hidden = self.rng.sample(range(FILES), 3)
        for number in self.hidden:
            self.files[number].rename(self.files[number].with_suffix(".hidden"))

    def restore(self):
        while self.hidden:
            file = self.files[self.hidden.pop()]
            file.with_suffix(".hidden").rename(file)

    def skipping_epoch(self, order):
        self.hide()
        self.loader.on_error = "skip"
        seen = [sample for batch in self.begin(self.loader, order) for sample in self.read(batch)]
        assert seen == [sample for batch in self.expected[order] for sample in batch if sample[0] not in self.hidden]
        self.loader.on_error = "raise"
        self.events["samples"] += len(seen)
        self.events["skipped"] += len(self.hidden)
        self.restore()

    def disturbed_epoch(self, order, event):
        loader, batches, expected = self.loader, self.begin(self.loader, order), self.expected[order]
        when = self.rng.randrange(len(expected) // 2)
        for step, samples in enumerate(expected):
            state = loader.state_dict()
            if step == when and event == "break":
                self.events["breaks"] += 1
                return
            if step == when and event == "resume":
                loader, batches = self.resume(state)
            if step == when and event == "vanish":
                self.hide()
            if step == when and event == "kill":
                os.kill(self.rng.choice(batches._workers).pid, signal.SIGKILL)
            try:
                batch = next(batches)
            except (OSError, RuntimeError) as error:
                assert self.hidden if isinstance(error, OSError) else event == "kill" and "signal 9" in str(error)
                self.events["missing files" if self.hidden else "deaths"] += 1
                self.restore()
                loader, batches = self.resume(state)
                batch = next(batches)
            assert self.read(batch) == samples, (event, when, step)
            self.events["samples"] += len(samples)
        assert next(batches, None) is None
        self.restore()

    def epochs(self, samples):
        """Yields after each epoch."""
        kinds = ["none", "break", "resume", "vanish", *["kill"] * self.has_processes, *["skip"] * self.skips_exactly]
        while self.events["samples"] < samples:
            for event in self.rng.sample(kinds, len(kinds)):
                order = self.rng.randrange(ORDERS)
                self.skipping_epoch(order) if event == "skip" else self.disturbed_epoch(order, event)
                yield


def resources():
    return {
        "MiB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "shared blocks": Path("/proc/self/maps").read_text().count("memfd:fastdl"),
        "processes": len(multiprocessing.active_children()),
    }


@pytest.mark.parametrize("name", PIPELINES)
def test_no_sample_is_lost_repeated_or_changed_and_nothing_grows(files, name):
    gc.collect()
    soak, before = Soak(name, files), resources()
    history = [resources() for _ in soak.epochs(SAMPLES / len(PIPELINES))]
    events, third = soak.events, len(history) // 3
    del soak
    gc.collect()
    after = resources()
    print(f"\n{name}: {len(history)} epochs, {events}")
    # Between epochs a loader may hold its threads or workers, and a few batches.
    slacks = {"MiB": 64 if SANITIZED else 8, "threads": 4, "descriptors": 8, "shared blocks": 16, "processes": 2}
    for kind, slack in slacks.items():
        early, late = (max(each[kind] for each in part) for part in (history[:third], history[-third:]))
        print(f"  {kind}: at most {early:.1f} in the first third and {late:.1f} in the last; {after[kind]:.1f} after")
        assert late <= early + slack and (kind == "MiB" or after[kind] <= before[kind]), kind
    assert events["missing files"] and (events["deaths"] or "workers" not in name)
