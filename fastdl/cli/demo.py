"""`fastdl demo`: streams mosaic batches from a generated data set, and saves a picture of one."""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

from fastdl.cli import pictures
from fastdl.cli.status import Status
from fastdl.cli.synthetic import CLASSES, write_dataset
from fastdl.cli.terminal import counted, progress, say
from fastdl.detection import create_dataloader


def run(options: Namespace) -> Status:
    pictures.expect_writable(options.output)
    with tempfile.TemporaryDirectory() as folder:
        say(f"Generating {counted(options.images, 'labelled JPEG')}")
        path = write_dataset(Path(folder), options.images)
        loader, dataset = create_dataloader(path, 640, 16, 32, augment=True, shuffle=True, seed=0)
        say("Loading a first batch; the very first run also compiles the planner")
        images, targets, _, _ = next(iter(loader))

        total, start = options.epochs * len(dataset), time.perf_counter()
        with progress("Mosaic", total, "samples") as bar:
            for _ in range(options.epochs):
                for batch in loader:
                    bar.update(len(batch[0]))
        say(f"{total / (time.perf_counter() - start):.0f} samples/s on {counted(loader.num_workers, 'thread')}")
    pictures.save(pictures.draw_boxes(images, targets, CLASSES), options.output)
    say(f"Saved a batch with its boxes as {options.output}")
    return Status.DONE
