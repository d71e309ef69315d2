"""A batch's plan, and the kernels with which planners write it. `csrc/render/plan.h` defines the records."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdl._core import BLEND, EDGE_CLAMP, EDGE_FILL, HSV, RESAMPLE, SAMPLE, SOURCE, STAGE, TILE
from fastdl._jit import subkernel
from fastdl.images.matrices import Matrix, linear


class Plan(NamedTuple):
    """Each table has a row for each sample, and `samples` says how much of the row is in use."""

    samples: NDArray[np.void]
    sources: NDArray[np.void]
    stages: NDArray[np.void]
    tiles: NDArray[np.void]

    @classmethod
    def blank(cls, count: int, *, sources: int, stages: int, tiles: int) -> "Plan":
        return cls(
            np.zeros(count, SAMPLE),
            np.zeros((count, sources), SOURCE),
            np.zeros((count, stages), STAGE),
            np.zeros((count, tiles), TILE),
        )

    def output_sizes(self) -> list[tuple[int, int]]:
        """(height, width) of each sample."""
        last = np.arange(len(self.samples)), self.samples["stage_count"] - 1
        return list(zip(self.stages["height"][last].tolist(), self.stages["width"][last].tolist(), strict=True))

    def same_as(self, other: "Plan") -> bool:
        return all(np.array_equal(ours, theirs) for ours, theirs in zip(self, other, strict=True))


class Image(NamedTuple):
    """A source or a finished stage of one sample."""

    id: int  # a stage, or ~n for source n
    width: int
    height: int


@subkernel
def safe_reduction(width: int, height: int, needed_width: int, needed_height: int) -> int:
    """The strongest DCT scaling that still leaves twice the resolution that is needed."""
    reduction = 1
    while reduction < 8 and width >= 4 * reduction * needed_width and height >= 4 * reduction * needed_height:
        reduction *= 2
    return reduction


@subkernel
def add_source(plan: Plan, sample: int, batch_input: int, width: int, height: int, reduction: int) -> Image:
    number = int(plan.samples[sample]["source_count"])
    if number == plan.sources.shape[1]:
        raise IndexError("the plan has no room for another source")
    plan.samples[sample]["source_count"] += 1
    source = plan.sources[sample, number]
    source["input"], source["width"], source["height"], source["reduction"] = batch_input, width, height, reduction
    return Image(~np.int64(number), width, height)  # type: ignore[arg-type]


@subkernel
def add_stage(plan: Plan, sample: int, kind: int, width: int, height: int) -> Image:
    number = int(plan.samples[sample]["stage_count"])
    if number == plan.stages.shape[1]:
        raise IndexError("the plan has no room for another stage")
    plan.samples[sample]["stage_count"] += 1
    stage = plan.stages[sample, number]
    stage["kind"], stage["width"], stage["height"] = kind, width, height
    stage["first_tile"] = plan.samples[sample]["tile_count"]
    return Image(np.int64(number), width, height)  # type: ignore[arg-type]


@subkernel
def add_view(plan: Plan, sample: int, width: int, height: int, to_canvas: Matrix, kind: int, fill: int) -> Image:
    """Starts an image that looks at a canvas of `fill` through a map. `lay_tile` puts images on the canvas."""
    view = add_stage(plan, sample, RESAMPLE, width, height)
    stage = plan.stages[sample, view.id]
    stage["filter"], stage["edge"], stage["fill"] = kind, EDGE_FILL, fill
    for i in range(9):
        stage["values"][i] = to_canvas[i]
    return view


@subkernel
def lay_tile(plan: Plan, sample: int, image: Image, x: int, y: int, canvas_width: int, canvas_height: int) -> None:
    """Puts `image` on the newest view's canvas, cut by the canvas's edges."""
    x0, y0 = max(x, 0), max(y, 0)
    x1, y1 = min(x + image.width, canvas_width), min(y + image.height, canvas_height)
    if x0 >= x1 or y0 >= y1:
        return
    counts = plan.samples[sample]
    if counts["tile_count"] == plan.tiles.shape[1]:
        raise IndexError("the plan has no room for another tile")
    tile = plan.tiles[sample, counts["tile_count"]]
    tile["image"], tile["x"], tile["y"] = image.id, x, y
    tile["x0"], tile["y0"], tile["x1"], tile["y1"] = x0, y0, x1, y1
    counts["tile_count"] += 1
    plan.stages[sample, counts["stage_count"] - 1]["tile_count"] += 1


@subkernel
def resize(plan: Plan, sample: int, image: Image, width: int, height: int, kind: int) -> Image:
    """Adds nothing if the size is already right."""
    if (width, height) == (image.width, image.height):
        return image
    resized = add_view(
        plan, sample, width, height, linear(image.width / width, 0.0, 0.0, image.height / height), kind, 0
    )
    plan.stages[sample, resized.id]["edge"] = EDGE_CLAMP
    lay_tile(plan, sample, image, 0, 0, image.width, image.height)
    return resized


@subkernel
def scale_hsv(
    plan: Plan, sample: int, newest: Image, hue: float, saturation: float, value: float, hue_shift: int = 0
) -> Image:
    """Multiplies each channel by its gain. `hue_shift` is then added, in 180ths of a turn."""
    result = add_stage(plan, sample, HSV, newest.width, newest.height)
    gains = plan.stages[sample, result.id]["values"]
    gains[0], gains[1], gains[2], gains[3] = hue, max(saturation, 0.0), max(value, 0.0), hue_shift % 180
    return result


@subkernel
def blend(plan: Plan, sample: int, newest: Image, other: Image, share: float) -> Image:
    """`share` of the newest image, and the rest of an earlier one."""
    result = add_stage(plan, sample, BLEND, newest.width, newest.height)
    stage = plan.stages[sample, result.id]
    stage["other"] = other.id
    stage["values"][0] = share
    return result
