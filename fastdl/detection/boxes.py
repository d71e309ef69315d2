"""Takes boxes and polygons through a window, and drops those that it hides."""

import math

import numpy as np
from numpy.typing import NDArray

from fastdl._jit import kernel, subkernel
from fastdl.detection.geometry import Rules, Window
from fastdl.images.matrices import Matrix

Floats = NDArray[np.float64]
Bounds = tuple[float, float, float, float]

_MIN_SIDE = 2.0
_POLYGONS_TRIED = 256  # for one row, so that time stays linear
_NOTHING = (math.inf, math.inf, -math.inf, -math.inf)


@subkernel
def find_polygon(points: Floats, at: int, limit: int, box: Bounds) -> tuple[int, int]:
    """The span of the points of the next polygon with these bounds, or (0, 0).

    Going by bounds keeps polygons with their rows when a user has removed or edited some.
    """
    for _ in range(_POLYGONS_TRIED):
        if at >= limit:
            break
        start, at = at + 1, at + 1 + 2 * int(points[at])
        left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
        for p in range(start, at, 2):
            left, right = min(left, points[p]), max(right, points[p])
            top, bottom = min(top, points[p + 1]), max(bottom, points[p + 1])
        if abs(left - box[0]) + abs(top - box[1]) + abs(right - box[2]) + abs(bottom - box[3]) < 1e-5:
            return start, at
    return 0, 0


@subkernel
def _including(bounds: Bounds, m: Matrix, x: float, y: float) -> Bounds:
    """`bounds`, grown to take in where the point lands."""
    depth = m[6] * x + m[7] * y + m[8]
    u, v = (m[0] * x + m[1] * y + m[2]) / depth, (m[3] * x + m[4] * y + m[5]) / depth
    return min(bounds[0], u), min(bounds[1], v), max(bounds[2], u), max(bounds[3], v)


@subkernel
def _half_planes(window: Window) -> Floats:
    """Rows (a, b, c) that keep a x + b y + c >= 0: the horizon, then the output's and the canvas's sides."""
    m = window.matrix
    planes = np.zeros((9, 3))
    for i in range(3):
        planes[0, i] = m[6 + i]
        planes[1, i], planes[2, i] = m[i], window.width * m[6 + i] - m[i]
        planes[3, i], planes[4, i] = m[3 + i], window.height * m[6 + i] - m[3 + i]
    planes[0, 2] -= 1e-6
    planes[5, 0] = planes[7, 1] = 1.0
    planes[6, 0] = planes[8, 1] = -1.0
    planes[6, 2], planes[8, 2] = window.canvas_width, window.canvas_height
    return planes


@subkernel
def _edge_bounds(points: Floats, planes: Floats, m: Matrix) -> Bounds:
    """Where the parts of an outline (x, y, x, y, ...) that are inside all the planes land."""
    bounds = _NOTHING
    x1, y1 = points[-2], points[-1]
    for i in range(0, len(points), 2):
        x0, y0, x1, y1 = x1, y1, points[i], points[i + 1]
        enter, leave = 0.0, 1.0
        for p in range(len(planes)):
            before = planes[p, 0] * x0 + planes[p, 1] * y0 + planes[p, 2]
            after = planes[p, 0] * x1 + planes[p, 1] * y1 + planes[p, 2]
            if before < 0:
                enter = max(enter, before / (before - after) if after >= 0 else 2.0)
            elif after < 0:
                leave = min(leave, before / (before - after))
        if enter <= leave:
            bounds = _including(bounds, m, x0 + enter * (x1 - x0), y0 + enter * (y1 - y0))
            bounds = _including(bounds, m, x0 + leave * (x1 - x0), y0 + leave * (y1 - y0))
    return bounds


@subkernel
def _visible_corners(planes: Floats) -> Floats:
    """The corners (x, y, x, y, ...) of the convex part of the canvas that is in view."""
    corners = np.empty(len(planes) ** 2)
    count = 0
    for p in range(len(planes)):
        for q in range(p):
            depth = planes[p, 0] * planes[q, 1] - planes[p, 1] * planes[q, 0]
            x = (planes[p, 1] * planes[q, 2] - planes[p, 2] * planes[q, 1]) / depth
            y = (planes[p, 2] * planes[q, 0] - planes[p, 0] * planes[q, 2]) / depth
            visible = depth != 0
            for r in range(len(planes)):
                visible &= planes[r, 0] * x + planes[r, 1] * y + planes[r, 2] >= -1e-7
            if visible:
                corners[count], corners[count + 1] = x, y
                count += 2
    return corners[:count]


@subkernel
def _encloses(points: Floats, x: float, y: float) -> bool:
    inside = False
    x1, y1 = points[-2], points[-1]
    for i in range(0, len(points), 2):
        x0, y0, x1, y1 = x1, y1, points[i], points[i + 1]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            inside = not inside
    return inside


@kernel
def warp_labels(
    rows: Floats, points: Floats, spans: NDArray[np.int64], window: Window, rules: Rules, keep: NDArray[np.bool_]
) -> None:
    """Maps rows of class and corners in place. Row i has the polygon points[spans[i, 0] : spans[i, 1]], or none."""
    planes = _half_planes(window)
    visible = _visible_corners(planes) if len(points) else points
    box = np.empty(8)
    for i in range(len(rows)):
        x0, y0, x1, y1 = rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4]
        full_area = (x1 - x0) * (y1 - y0) * window.gain * window.gain
        polygon = points[spans[i, 0] : spans[i, 1]]
        if len(polygon):
            bounds = _edge_bounds(polygon, planes, window.matrix)
            for c in range(0, len(visible), 2):
                if _encloses(polygon, visible[c], visible[c + 1]):
                    bounds = _including(bounds, window.matrix, visible[c], visible[c + 1])
        else:
            box[0], box[1], box[2], box[3], box[4], box[5], box[6], box[7] = x0, y0, x1, y0, x1, y1, x0, y1
            bounds = _edge_bounds(box, planes[:1], window.matrix)

        x0, x1 = max(bounds[0], 0.0), min(bounds[2], window.width)
        y0, y1 = max(bounds[1], 0.0), min(bounds[3], window.height)
        rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4] = x0, y0, x1, y1
        short, long = min(x1 - x0, y1 - y0), max(x1 - x0, y1 - y0)
        min_area = rules.min_polygon_area if len(polygon) else rules.min_area
        keep[i] = full_area > 0 and short > _MIN_SIDE and short * long > min_area * full_area
        keep[i] &= long < rules.max_aspect * short
