"""Plans a batch of detection samples: which images, where their pixels go, and where their boxes land."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdl._core import AREA, BILINEAR
from fastdl._draws import Stream, below, open_stream, symmetric, symmetric_beta, unit
from fastdl._jit import kernel, subkernel
from fastdl.detection.boxes import Floats, find_polygon, warp_labels
from fastdl.detection.geometry import GREY, Rules, Warp, Window, draw_window, fitted_size, letterbox_size
from fastdl.images.matrices import IDENTITY, inverse, mirror, product
from fastdl.images.plan import Image, Plan, add_source, add_view, blend, lay_tile, resize, safe_reduction, scale_hsv

Ints = NDArray[np.int64]
Flips = tuple[bool, bool]  # across, down

# A sample is one scene, or two under mixup. A mosaic has four pieces, and the other scenes one.
LETTERBOX, MOSAIC, FINISHED_MOSAIC = 0, 1, 2

_CHOICE, _LAYOUT = 0, 1  # the purposes of a sample's two random streams


class Settings(NamedTuple):
    img_size: int
    augment: bool
    mosaic: float
    mosaic_width: int
    mosaic_height: int
    mixup: float
    warp: Warp
    hsv_h: float
    hsv_s: float
    hsv_v: float
    fliplr: float
    flipud: float


class Pieces(NamedTuple):
    """The images of a batch, in the order in which its scenes use them. Piece i is the plan's input i."""

    samples: Ints
    scenes: Ints
    sizes: Ints  # (width, height)
    fitted: NDArray[np.bool_]  # it came from `load_image` or `load_mosaic`, and keeps its size
    row_offsets: Ints
    rows: Floats  # class, then a normalised centre box; planning turns it into pixel corners
    point_offsets: Ints
    points: Floats  # polygons as in `Segments`; planning moves them onto the canvas
    spans: Ints  # zeros; planning notes where each row's polygon is
    keep: NDArray[np.bool_]  # ones; planning clears the rows that are hidden


@kernel
def choose_pieces(
    count: int, pool: int, key: int, position: int, settings: Settings, rules: Rules, mosaic_scene: int
) -> Ints:
    """Columns of (sample, scene, pick). A pick is a position in the pool of partners, or -1 for the sample's own.

    With a `pool` of 0, the batch is the pool, and a sample repeats none of it while others are left.
    """
    chosen = np.empty((3, 8 * count), np.int64)
    used, others = 0, np.arange(count)
    for sample in range(count):
        stream = open_stream(key, position + sample, _CHOICE)
        scene = mosaic_scene if unit(stream) < settings.mosaic else LETTERBOX
        mixed = (scene != LETTERBOX or rules.mix_any_scene) and unit(stream) < settings.mixup
        own = below(stream, 4 if scene == MOSAIC else 1) if rules.shuffle_tiles else 0
        left = 0
        for _ in range(1 + mixed):
            for i in range(4 if scene == MOSAIC else 1):
                pick = -1
                if i != own and pool:
                    pick = below(stream, pool)
                elif i != own:
                    left = (left or count - 1) - 1
                    drawn = below(stream, left + 1)
                    others[drawn], others[left] = others[left], others[drawn]
                    pick = (sample + 1 + others[left]) % count
                chosen[0, used], chosen[1, used], chosen[2, used] = sample, scene, pick
                used += 1
            own = -1
            if rules.mix_any_scene:
                scene = mosaic_scene if unit(stream) < settings.mosaic else LETTERBOX
    return chosen[:, :used]


@subkernel
def add_fitted(plan: Plan, sample: int, piece: int, width: int, height: int, settings: Settings, rules: Rules) -> Image:
    """A source, resized so that its longer side is `img_size`."""
    new_width, new_height = fitted_size(width, height, settings.img_size, rules.round_up)
    source = add_source(plan, sample, piece, width, height, safe_reduction(width, height, new_width, new_height))
    by_area = rules.shrink_by_area and max(width, height) > settings.img_size and not settings.augment
    return resize(plan, sample, source, new_width, new_height, AREA if by_area else BILINEAR)


@subkernel
def _add_piece(plan: Plan, pieces: Pieces, piece: int, settings: Settings, rules: Rules) -> Image:
    sample, width, height = pieces.samples[piece], pieces.sizes[piece, 0], pieces.sizes[piece, 1]
    if pieces.fitted[piece]:
        return add_source(plan, sample, piece, width, height, 1)
    return add_fitted(plan, sample, piece, width, height, settings, rules)


@subkernel
def _place_labels(pieces: Pieces, piece: int, image: Image, x: int, y: int) -> None:
    """Moves a piece's boxes and polygons to where its image lies on the canvas."""
    rows, points = pieces.rows, pieces.points
    at, limit = pieces.point_offsets[piece], pieces.point_offsets[piece + 1]
    for r in range(pieces.row_offsets[piece], pieces.row_offsets[piece + 1]):
        x0, x1 = rows[r, 1] - rows[r, 3] / 2, rows[r, 1] + rows[r, 3] / 2
        y0, y1 = rows[r, 2] - rows[r, 4] / 2, rows[r, 2] + rows[r, 4] / 2
        rows[r, 1], rows[r, 3] = x0 * image.width + x, x1 * image.width + x
        rows[r, 2], rows[r, 4] = y0 * image.height + y, y1 * image.height + y
        start, end = find_polygon(points, at, limit, (x0, y0, x1, y1))
        if end > 0:
            at = end
            for p in range(start, at, 2):
                points[p], points[p + 1] = points[p] * image.width + x, points[p + 1] * image.height + y
            pieces.spans[r, 0], pieces.spans[r, 1] = start, at


@subkernel
def _clip(rows: Floats, width: float, height: float) -> None:
    for r in range(len(rows)):
        for column in range(1, 5):
            rows[r, column] = min(max(rows[r, column], 0.0), width if column % 2 else height)


@subkernel
def _note_tile(tile: Ints, image: Image, x: int, y: int) -> None:
    tile[0], tile[1], tile[2], tile[3], tile[4] = image.id, image.width, image.height, x, y


@subkernel
def _lay_mosaic(
    stream: Stream, plan: Plan, pieces: Pieces, first: int, settings: Settings, rules: Rules, tiles: Ints
) -> None:
    centre_y = int(settings.img_size + symmetric(stream, settings.mosaic_height / 2))
    centre_x = int(settings.img_size + symmetric(stream, settings.mosaic_width / 2))
    for t in range(4):
        image = _add_piece(plan, pieces, first + t, settings, rules)
        _note_tile(
            tiles[t], image, centre_x - (0 if t % 2 else image.width), centre_y - (0 if t // 2 else image.height)
        )


@subkernel
def _lay_letterbox(
    plan: Plan, pieces: Pieces, piece: int, width: int, height: int, settings: Settings, rules: Rules, tile: Ints
) -> tuple[int, int, int, int]:
    fitted = _add_piece(plan, pieces, piece, settings, rules)
    _, new_width, new_height = letterbox_size(fitted.width, fitted.height, width, height, settings.augment)
    left, top = (width - new_width) // 2, (height - new_height) // 2
    _note_tile(tile, resize(plan, pieces.samples[piece], fitted, new_width, new_height, BILINEAR), left, top)
    return fitted.width, fitted.height, left, top


@subkernel
def _add_scene(
    plan: Plan, pieces: Pieces, first: int, tiles: Ints, window: Window, warped: bool, flips: Flips, rules: Rules
) -> Image:
    """Adds the window's view of the tiles, and takes their labels through it."""
    sample, (across, down) = pieces.samples[first], flips
    # A flip commutes with mixup and HSV, so it is part of the map.
    to_canvas = product(inverse(window.matrix), mirror(window.width, window.height, across, down))
    view = add_view(plan, sample, window.width, window.height, to_canvas, BILINEAR, GREY)
    for t in range(len(tiles)):
        image, x, y = Image(tiles[t, 0], tiles[t, 1], tiles[t, 2]), tiles[t, 3], tiles[t, 4]
        lay_tile(plan, sample, image, x, y, window.canvas_width, window.canvas_height)
        _place_labels(pieces, first + t, image, x, y)

    begin, end = pieces.row_offsets[first], pieces.row_offsets[first + len(tiles)]
    rows = pieces.rows[begin:end]
    if warped:
        _clip(rows, float(window.canvas_width), float(window.canvas_height))
        warp_labels(rows, pieces.points, pieces.spans[begin:end], window, rules, pieces.keep[begin:end])
    _clip(rows, window.width - rules.edge_margin, window.height - rules.edge_margin)
    for r in range(len(rows)):
        if across:
            rows[r, 1], rows[r, 3] = window.width - rows[r, 3], window.width - rows[r, 1]
        if down:
            rows[r, 2], rows[r, 4] = window.height - rows[r, 4], window.height - rows[r, 2]
    return view


@kernel
def plan_samples(
    plan: Plan, pieces: Pieces, boxes: Ints, key: int, position: int, settings: Settings, rules: Rules
) -> Ints:
    """Fills the plan. `boxes` has each sample's letterbox (height, width).

    Returns the fitted (width, height) and the (left, top) of each sample that is letterboxed.
    """
    padded = np.zeros((len(boxes), 4), np.int64)
    tiles = np.empty((4, 5), np.int64)
    first = 0
    for sample in range(len(boxes)):
        stream = open_stream(key, position + sample, _LAYOUT)
        flips = unit(stream) < settings.fliplr, unit(stream) < settings.flipud
        result = Image(-1, 0, 0)
        while first < len(pieces.samples) and pieces.samples[first] == sample:
            scene = pieces.scenes[first]
            if scene == MOSAIC:
                used, width, height = 4, settings.mosaic_width, settings.mosaic_height
                canvas_width = canvas_height = 2 * settings.img_size
                _lay_mosaic(stream, plan, pieces, first, settings, rules, tiles)
            else:
                used, width, height = 1, boxes[sample, 1], boxes[sample, 0]
                if scene == FINISHED_MOSAIC:
                    width, height = pieces.sizes[first, 0], pieces.sizes[first, 1]
                canvas_width, canvas_height = width, height
                for i, value in enumerate(
                    _lay_letterbox(plan, pieces, first, width, height, settings, rules, tiles[0])
                ):
                    padded[sample, i] = value

            window = Window(IDENTITY, 1.0, width, height, canvas_width, canvas_height)
            if warped := settings.augment and scene != FINISHED_MOSAIC:
                window = draw_window(stream, settings.warp, rules, canvas_width, canvas_height, width, height)
            view = _add_scene(plan, pieces, first, tiles[:used], window, warped, flips, rules)
            result = view if result.id < 0 else blend(plan, sample, view, result, symmetric_beta(stream, 32))
            first += used

        if settings.hsv_h or settings.hsv_s or settings.hsv_v:
            turn, saturation = symmetric(stream, settings.hsv_h), 1.0 + symmetric(stream, settings.hsv_s)
            hue, shift = (1.0, math.floor(180 * turn)) if rules.add_hue else (1.0 + turn, 0)
            scale_hsv(plan, sample, result, hue, saturation, 1.0 + symmetric(stream, settings.hsv_v), shift)
    return padded
