"""Geometry on one image, as Pillow does it. Crops and flips cost no pass: they wait for the next stage."""

import math
from typing import NamedTuple

from fastdl._core import EDGE_CLAMP, EDGE_FILL, LANCZOS, NEAREST, RESAMPLE, TRIANGLE
from fastdl._jit import subkernel
from fastdl.images.matrices import IDENTITY, Matrix, linear, mirror, product, translation
from fastdl.images.plan import Image, Plan, add_view, lay_tile


class Crop(NamedTuple):
    """A rectangle of an image in the plan's only sample, perhaps mirrored."""

    image: int
    x: int
    y: int
    width: int
    height: int
    across: bool
    down: bool


@subkernel
def whole(image: Image) -> Crop:
    return Crop(image.id, 0, 0, image.width, image.height, False, False)


@subkernel
def cropped(crop: Crop, left: int, top: int, width: int, height: int) -> Crop:
    x = crop.x + (crop.width - left - width if crop.across else left)
    y = crop.y + (crop.height - top - height if crop.down else top)
    return Crop(crop.image, x, y, width, height, crop.across, crop.down)


@subkernel
def flipped(crop: Crop, across: bool, down: bool) -> Crop:
    return Crop(crop.image, crop.x, crop.y, crop.width, crop.height, crop.across != across, crop.down != down)


@subkernel
def _to_image(crop: Crop) -> Matrix:
    return product(translation(float(crop.x), float(crop.y)), mirror(crop.width, crop.height, crop.across, crop.down))


@subkernel
def _show(plan: Plan, crop: Crop, width: int, height: int, to_crop: Matrix, kind: int, edge: int, fill: int) -> Crop:
    view = add_view(plan, 0, width, height, product(_to_image(crop), to_crop), kind, fill)
    plan.stages[0, view.id]["edge"] = edge
    lay_tile(plan, 0, Image(crop.image, crop.x + crop.width, crop.y + crop.height), 0, 0, 1 << 30, 1 << 30)
    tile = plan.tiles[0, plan.samples[0]["tile_count"] - 1]
    tile["x0"], tile["y0"] = crop.x, crop.y
    return whole(view)


@subkernel
def drawn(plan: Plan, crop: Crop) -> Image:
    """The crop as an image of its own: the plan's newest."""
    if crop.image >= 0:
        stage = plan.stages[0, crop.image]
        if (crop.width, crop.height) == (stage["width"], stage["height"]) and not (crop.across or crop.down):
            return Image(crop.image, crop.width, crop.height)
        m = stage["values"]
        shifts = (
            stage["filter"] == NEAREST and abs(m[0]) == abs(m[4]) == 1 and m[1] == m[3] == m[2] % 1 == m[5] % 1 == 0
        )
        if stage["kind"] == RESAMPLE and (shifts or TRIANGLE <= stage["filter"] <= LANCZOS):
            folded = product((m[0], 0.0, m[2], 0.0, m[4], m[5], 0.0, 0.0, 1.0), _to_image(crop))
            m[0], m[2], m[4], m[5] = folded[0], folded[2], folded[4], folded[5]
            stage["width"], stage["height"] = crop.width, crop.height
            return Image(crop.image, crop.width, crop.height)
    shown = _show(plan, crop, crop.width, crop.height, IDENTITY, NEAREST, EDGE_FILL, 0)
    return Image(shown.image, crop.width, crop.height)


@subkernel
def resized(plan: Plan, crop: Crop, width: int, height: int, kind: int, reduction: int, adaptive: bool) -> Crop:
    """`reduction` applies if the crop is of the source.

    If `adaptive`, the vertical pass comes first where recent releases of Pillow put it first.
    """
    if (width, height) == (crop.width, crop.height):
        return crop
    if kind == NEAREST:
        crop = whole(drawn(plan, crop))
    elif crop.image < 0 and reduction > 1:
        plan.sources[0, 0]["reduction"] = reduction
    elif adaptive and width != crop.width and crop.height - height > 2 * max(crop.width - width, 0):
        crop = _show(plan, crop, crop.width, height, linear(1.0, 0.0, 0.0, crop.height / height), kind, EDGE_CLAMP, 0)
    return _show(
        plan, crop, width, height, linear(crop.width / width, 0.0, 0.0, crop.height / height), kind, EDGE_CLAMP, 0
    )


@subkernel
def padded(plan: Plan, crop: Crop, left: int, top: int, right: int, bottom: int, edge: int, fill: int) -> Crop:
    if left == top == right == bottom == 0:
        return crop
    width, height = crop.width + left + right, crop.height + top + bottom
    return _show(plan, crop, width, height, translation(float(-left), float(-top)), NEAREST, edge, fill)


@subkernel
def warped(plan: Plan, crop: Crop, width: int, height: int, m: Matrix, kind: int, fill: int) -> Crop:
    """`m` goes from the result to the crop."""
    shifts = m[0] == m[4] == 1 and m[1] == m[3] == m[2] % 1 == m[5] % 1 == 0
    return _show(plan, whole(drawn(plan, crop)), width, height, m, NEAREST if shifts else kind, EDGE_FILL, fill)


@subkernel
def about(m: Matrix, x: float, y: float) -> Matrix:
    return product(translation(x, y), product(m, translation(-x, -y)))


@subkernel
def rotated(plan: Plan, crop: Crop, degrees: float, expand: bool, x: float, y: float, kind: int, fill: int) -> Crop:
    """Anticlockwise about (x, y), or about the centre if `x` is NaN."""
    angle = math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    width, height, centred = crop.width, crop.height, math.isnan(x)
    m = about(linear(cos, -sin, sin, cos), width / 2 if centred else x, height / 2 if centred else y)
    if expand:
        if centred and degrees % 180 == 90:
            width, height = height, width
        else:
            width, height = _extent(m[0] * width, m[1] * height, m[2]), _extent(m[3] * width, m[4] * height, m[5])
        m = product(m, translation((crop.width - width) / 2, (crop.height - height) / 2))
    return warped(plan, crop, width, height, m, kind, fill)


@subkernel
def _extent(a: float, b: float, shift: float) -> int:
    return math.ceil(max(a, 0.0) + max(b, 0.0) + shift) - math.floor(min(a, 0.0) + min(b, 0.0) + shift)
