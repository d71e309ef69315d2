"""Streams mosaic batches from a generated data set, and saves a picture of one."""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from tqdm import tqdm

from fastdl.cli.synthetic import CLASSES, write_dataset
from fastdl.detection import create_dataloader

_COLUMNS = 4
_COLOURS = ("red", "lime", "yellow")


def draw_batch(images: torch.Tensor, targets: torch.Tensor) -> Image.Image:
    count, _, height, width = images.shape
    sheet = Image.new("RGB", (_COLUMNS * width, -(-count // _COLUMNS) * height))
    for position, image in enumerate(images):
        picture = Image.fromarray(image.permute(1, 2, 0).numpy())
        pen = ImageDraw.Draw(picture)
        for kind, x, y, w, h in targets[targets[:, 0] == position, 1:].tolist():
            box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
            pen.rectangle(box, outline=_COLOURS[int(kind)], width=2)
            pen.text((box[0] + 4, box[1] + 2), CLASSES[int(kind)], _COLOURS[int(kind)], font_size=14)
        pen.rectangle((0, 0, width - 1, height - 1), outline="white", width=2)
        sheet.paste(picture, (position % _COLUMNS * width, position // _COLUMNS * height))
    return sheet


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=256, help="how many to generate")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--output", type=Path, default=Path("demo-batch.png"))
    options = parser.parse_args(arguments)
    if options.images < 1 or options.epochs < 1:
        parser.error("--images and --epochs must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        print(f"Generating {options.images} labelled JPEGs")
        path = write_dataset(Path(folder), options.images)
        loader, dataset = create_dataloader(path, 640, 16, 32, augment=True, shuffle=True, seed=0)
        print("Loading a first batch; the very first run also compiles the planner")
        images, targets, _, _ = next(iter(loader))

        total, start = options.epochs * len(dataset), time.perf_counter()
        with tqdm(total=total, unit=" samples", desc="Mosaic") as bar:
            for _ in range(options.epochs):
                for batch in loader:
                    bar.update(len(batch[0]))
        print(f"{total / (time.perf_counter() - start):.0f} samples/s on {loader.num_workers} threads")
    draw_batch(images, targets).save(options.output, compress_level=1)
    print(f"Saved a batch with its boxes as {options.output}")


if __name__ == "__main__":
    main()
