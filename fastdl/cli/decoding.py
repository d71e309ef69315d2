"""Decodes image files as the loaders do, to find those that fail."""

from collections.abc import Sequence
from typing import Any

import torch

from fastdl import transforms as T
from fastdl._chunks import in_chunks
from fastdl._errors import Problem
from fastdl.cli.layouts.base import Findings
from fastdl.cli.terminal import cause_of, progress
from fastdl.images.sources import stored_sizes
from fastdl.loader.native import plan_batch
from fastdl.reid import CommDataset

# It sees the whole image, so every block of a JPEG is read, though at a reduced scale.
THUMBNAIL = T.Compose([T.Resize((16, 16)), T.PILToTensor()])


def upright_files(paths: Sequence[str]) -> CommDataset:
    """Reads them as detection and re-ID do."""
    return CommDataset([(path, 0, 0) for path in paths], THUMBNAIL)


def decode_all(dataset: Any, paths: Sequence[str], title: str) -> list[Problem]:
    """Item i of the native `dataset` is the file paths[i], with THUMBNAIL as its transform."""

    def decode(part: slice) -> tuple[int, list[Problem]]:
        batch = plan_batch(dataset, indices := range(len(paths))[part], 0, 0)
        work = batch.start(torch.empty(batch.nbytes, dtype=torch.uint8))
        work.run_rest()
        return len(indices), [Problem(paths[indices[slot]], cause_of(error)) for slot, error in work.failures().items()]

    problems = []
    with progress(f"Decoding {title}", len(paths), "images") as bar:
        for count, found in in_chunks(len(paths), decode):
            problems += found
            bar.update(count)
    return problems


def inspect_labelled(
    dataset: Any, paths: Sequence[str], classes: Sequence[tuple[int, str]], title: str, found: Findings
) -> None:
    """For images that have one class each."""
    found.problems += decode_all(dataset, paths, title)
    bad = {problem.path for problem in found.problems}
    good = [path for path in paths if path not in bad]
    found.good = len(good)
    found.classes.update(kind for path, kind in zip(paths, classes, strict=True) if path not in bad)
    for sizes in in_chunks(len(good), lambda part: stored_sizes(good[part])):
        found.sizes.update(f"{width}x{height}" for width, height in sizes)
