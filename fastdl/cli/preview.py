"""`fastdl preview`: saves a picture of augmented batches."""

from argparse import Namespace
from itertools import islice

from fastdl.cli import pictures
from fastdl.cli.layouts import open_data
from fastdl.cli.layouts.base import Settings
from fastdl.cli.status import Status
from fastdl.cli.terminal import say

_MAX_PIXELS = 1 << 27


def run(options: Namespace) -> Status:
    pictures.expect_writable(options.output)
    data = open_data(options)
    for folder in data.image_folders():
        if options.output.parent.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"{options.output} would lie among the images in {folder}; choose another --output")
    settings = Settings(options.batch_size or data.batch_size, options.size or data.size, options.seed)
    if options.batches * settings.batch_size * settings.size**2 > _MAX_PIXELS:
        raise ValueError(f"the picture would pass {_MAX_PIXELS:,} pixels; lower --batches, --batch-size or --size")

    split = data.chosen_splits(options.split)[0]
    loader = data.loader(split, settings)
    sheets = [data.draw(loader, batch) for batch in islice(loader, options.batches)]
    pictures.save(pictures.sheet(sheets, 1, frames=None), options.output)
    say(f"{options.path}: {data.title}, {split}", f"Saved {options.output}: {data.recipe}")
    return Status.DONE
