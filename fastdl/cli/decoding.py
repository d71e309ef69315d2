"""Decodes image files as the loaders do, to find those that fail."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import UnidentifiedImageError

from fastdl import _core
from fastdl._chunks import in_chunks
from fastdl._errors import Problem
from fastdl.cli.layouts.base import Findings
from fastdl.cli.terminal import cause_of, progress
from fastdl.images.matrices import linear
from fastdl.images.plan import Plan, add_source, add_view, lay_tile, safe_reduction
from fastdl.images.render import Rendering
from fastdl.images.sources import pillow_pixel_limit, stored_sizes, upright_sizes

_SIDE = 16  # of a thumbnail. It sees the whole image, so every block of a JPEG is read, though at a reduced scale.
_DAMAGE = "damaged JPEG", "the JPEG is cut short"


def undecodable(paths: Sequence[str], title: str) -> dict[str, str]:
    """The cause for each file that detection would refuse."""

    def decode(part: slice) -> tuple[int, dict[str, str]]:
        files = list(paths[part])
        sizes, causes = upright_sizes(files)
        rest = [position for position in range(len(files)) if position not in causes]
        if rest:
            output = np.empty((len(rest), 3, _SIDE, _SIDE), np.uint8)
            work = Rendering(_thumbnails(sizes[rest].tolist()), [files[position] for position in rest], output)
            work.run_rest()
            causes |= {rest[sample]: cause_of(error) for sample, error in work.failures().items()}
        return len(files), {files[position]: cause for position, cause in causes.items()}

    causes = {}
    with progress(f"Decoding {title}", len(paths), "images") as bar:
        for count, found in in_chunks(len(paths), decode):
            causes.update(found)
            bar.update(count)
    return causes


def _thumbnails(sizes: list[list[int]]) -> Plan:
    plan = Plan.blank(len(sizes), sources=1, stages=1, tiles=1)
    for sample, (width, height) in enumerate(sizes):
        source = add_source(plan, sample, sample, width, height, safe_reduction(width, height, _SIDE, _SIDE))
        add_view(plan, sample, _SIDE, _SIDE, linear(width / _SIDE, 0.0, 0.0, height / _SIDE), _core.BILINEAR, 0)
        lay_tile(plan, sample, source, 0, 0, width, height)
    return plan


def inspect_labelled(
    dataset: Any, paths: Sequence[str], classes: Sequence[tuple[int, str]], title: str, found: Findings
) -> None:
    """For images that have one class each. Item i of `dataset` is the file paths[i]."""
    refused = undecodable(paths, title)
    sizes = (size for chunk in in_chunks(len(paths), lambda part: stored_sizes(list(paths[part]))) for size in chunk)
    limit = pillow_pixel_limit()
    for index, (path, (width, height)) in enumerate(zip(paths, sizes, strict=True)):
        if (path in refused or width * height > limit) and (cause := _verdict(dataset, index, refused.get(path, ""))):
            found.problems.append(Problem(path, cause))
        else:
            found.good += 1
            found.classes[classes[index]] += 1
            found.sizes[f"{width}x{height}"] += 1


def _verdict(dataset: Any, index: int, refusal: str) -> str | None:
    """These data sets leave to Pillow what detection refuses. It reads more formats, and also passes over damage."""
    try:
        dataset[index]
    except UnidentifiedImageError:  # whose message shows a file object
        return refusal
    except Exception as error:  # Pillow's readers raise many kinds
        return cause_of(error)
    return f"{refusal}; Pillow would make up the lost pixels" if refusal.startswith(_DAMAGE) else None
