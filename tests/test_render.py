"""The renderer: each instruction set against the scalar reference, and that against OpenCV."""

import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import reference
from helpers import difference, noise, texture

from fastdl import _core
from fastdl.images.matrices import IDENTITY
from fastdl.images.plan import Plan, add_source, add_view, blend, lay_tile, resize, scale_hsv
from fastdl.images.render import Rendering, render_array

VECTOR_SETS = _core.instruction_sets()[:-1]
LAYOUTS = _core.CHANNELS_FIRST, _core.CHANNELS_LAST, _core.CHANNELS_LAST_BGR
GUARD = 64


def render(plan, inputs, instruction_set, layout=_core.CHANNELS_LAST):
    ((height, width),) = plan.output_sizes()
    memory = np.full(3 * height * width + 2 * GUARD + 1, 77, np.uint8)
    Rendering(plan, inputs, memory[GUARD + 1 : -GUARD], layout, instruction_set).run_here()
    assert (memory[: GUARD + 1] == 77).all() and (memory[-GUARD:] == 77).all()
    return memory[GUARD + 1 : -GUARD].reshape(height, width, 3)


def blank():
    return Plan.blank(1, sources=8, stages=12, tiles=16)


def source(plan, pixels, number=0):
    return add_source(plan, 0, number, pixels.shape[1], pixels.shape[0], 1)


def view(plan, image, to_canvas=IDENTITY, size=None):
    result = add_view(plan, 0, *(size or image[1:]), to_canvas, _core.BILINEAR, 0x727272)
    lay_tile(plan, 0, image, 0, 0, image.width, image.height)
    return result


def random_map(rng):
    matrix = np.eye(3)
    style = rng.integers(6)
    matrix[:2, 2] = rng.integers(-20, 60, 2) + (rng.random(2) if style else 0)
    if style >= 1:
        matrix[[0, 1], [0, 1]] = rng.choice([-1, 1], 2) * (1 if style == 1 else np.exp(rng.uniform(-1.5, 2, 2)))
        matrix[:2, 2] = matrix[:2, 2].round() if style == 1 else matrix[:2, 2]
    if style >= 4:
        matrix[[0, 1], [1, 0]] = rng.uniform(-1, 1, 2) * rng.choice([0.1, 1])
    if style == 5:
        matrix[2, :2] = rng.uniform(-0.02, 0.02, 2)
    return tuple(matrix.ravel().tolist())


def random_plan(seed):
    rng = np.random.default_rng(seed)
    plan, inputs, result = blank(), [], None
    width, height = int(rng.choice([1, 2, 15, 16, 17, 33, 63, 64, 65, 131, 200])), int(rng.integers(1, 50))
    for _ in range(rng.integers(1, 3)):
        images = []
        for _ in range(rng.integers(0, 5)):
            pixels = noise(*rng.integers(1, 160, 2).tolist(), seed)
            forms = pixels, pixels[..., ::-1], np.dstack([pixels, pixels[..., :1]])
            inputs.append(forms[rng.integers(3)])
            image = source(plan, pixels, len(inputs) - 1)
            if rng.random() < 0.5:
                image = resize(plan, 0, image, *rng.integers(1, 120, 2).tolist(), int(rng.integers(2)))
            images.append(image)
        scene = add_view(plan, 0, width, height, random_map(rng), _core.BILINEAR, int(rng.integers(1 << 24)))
        for image in images:
            lay_tile(plan, 0, image, *rng.integers(-40, 100, 2).tolist(), 150, 130)
        result = blend(plan, 0, scene, result, rng.random()) if result else scene
    if rng.random() < 0.5:
        scale_hsv(plan, 0, result, *rng.uniform(0, 2, 3))
    return plan, inputs


@pytest.mark.parametrize("instruction_set", VECTOR_SETS)
def test_vector_kernels_equal_the_scalar_reference(instruction_set):
    for seed in range(1500):
        plan, inputs = random_plan(seed)
        layout = LAYOUTS[seed % 3]
        assert np.array_equal(render(plan, inputs, instruction_set, layout), render(plan, inputs, "scalar", layout)), (
            seed
        )


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
def test_layouts(instruction_set):
    pixels, plan = noise(83, 5), blank()
    view(plan, source(plan, pixels))
    first, last, bgr = (render(plan, [pixels], instruction_set, layout) for layout in LAYOUTS)
    assert np.array_equal(first.reshape(3, 5, 83), pixels.transpose(2, 0, 1))
    assert np.array_equal(last, pixels)
    assert np.array_equal(bgr, pixels[..., ::-1])


@pytest.mark.parametrize("size", [(1, 1), (50, 37), (100, 75), (133, 100), (199, 149), (416, 312)])
@pytest.mark.parametrize(("kind", "flag"), [(_core.BILINEAR, cv2.INTER_LINEAR), (_core.AREA, cv2.INTER_AREA)])
def test_resize_matches_opencv(size, kind, flag):
    pixels, plan = noise(200, 150), blank()
    resize(plan, 0, source(plan, pixels), *size, kind)
    expected = cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR if size[0] > 200 else flag)
    assert difference(render_array(plan, [pixels]), expected).max() <= 1


@pytest.mark.parametrize("seed", range(12))
def test_warp_matches_opencv(seed):
    rng = np.random.default_rng(seed)
    matrix = np.eye(3) + rng.uniform(-1, 1, (3, 3)) * [[0.4, 0.4, 30], [0.4, 0.4, 30], [1e-3 * (seed % 2)] * 3]
    pixels, plan = texture(160, 120), blank()
    view(plan, source(plan, pixels), tuple(np.linalg.inv(matrix).ravel().tolist()), (140, 130))
    gap = difference(render_array(plan, [pixels]), reference.warp(pixels, matrix, 140, 130))
    assert gap.max() <= 4 and gap.mean() < 0.3  # OpenCV 4 rounds positions to 1/32 of a pixel


@pytest.mark.parametrize("gains", [(1.0, 1.0, 1.0), (1.0149, 1.693, 0.613), (0.9851, 0.307, 1.391), (1.9713, 0.0, 1.0)])
def test_hsv_matches_opencv_and_is_the_same_on_every_instruction_set(gains):
    levels = np.r_[0:255:3, 1, 254, 255].astype(np.uint8)
    pixels, plan = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(len(levels), -1, 3), blank()
    scale_hsv(plan, 0, view(plan, source(plan, pixels)), *gains)
    ours = render(plan, [pixels], "scalar")
    gap = difference(ours, reference.hsv(pixels, gains))
    assert gap.max() <= 1 and gap.mean() < 0.4
    assert all(np.array_equal(render(plan, [pixels], name), ours) for name in VECTOR_SETS)


@pytest.mark.parametrize("shift", [-3, 1, 90, 179])
def test_a_hue_shift_matches_opencv(shift):
    pixels, plan = noise(131, 40), blank()
    scale_hsv(plan, 0, view(plan, source(plan, pixels)), 1.0, 1.0, 1.0, shift)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0].astype(int) + shift) % 180
    ours = render(plan, [pixels], "scalar")
    assert difference(ours, cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).max() <= 1
    assert all(np.array_equal(render(plan, [pixels], name), ours) for name in VECTOR_SETS)


def test_blend_matches_numpy():
    a, b, plan = noise(70, 9, 1), noise(70, 9, 2), blank()
    first = view(plan, source(plan, a))
    blend(plan, 0, view(plan, source(plan, b, 1)), first, 0.371)
    assert difference(render_array(plan, [a, b]), (b * 0.371 + a * 0.629).astype(np.uint8)).max() <= 1


@pytest.mark.parametrize(
    ("table", "field", "value"),
    [
        ("samples", "stage_count", 0),
        ("samples", "tile_count", 99),
        ("sources", "input", 3),
        ("sources", "reduction", 3),
        ("sources", "width", 9),
        ("stages", "kind", 70),
        ("stages", "width", 5000),
        ("stages", "tile_count", 5),
        ("stages", "values", np.nan),
        ("tiles", "image", 0),
        ("tiles", "x1", 9),
    ],
)
def test_a_plan_that_would_leave_its_memory_is_refused(table, field, value):
    pixels, plan = noise(8, 8), blank()
    view(plan, source(plan, pixels))
    getattr(plan, table)[field] = value
    with pytest.raises(ValueError):
        Rendering(plan, [pixels], np.empty(8 * 8 * 3, np.uint8)).run_here()


def test_unknown_instruction_set_is_named(monkeypatch):
    monkeypatch.setenv("FASTDL_SIMD", "mmx")
    with pytest.raises(ValueError, match="mmx"):
        render_array(*random_plan(0))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_the_reference_kernels_need_no_standard_library():
    folder = Path(__file__).parents[1] / "csrc" / "render"
    command = [
        "c++",
        "-std=c++17",
        "-nostdinc",
        "-fsyntax-only",
        "-xc++",
        "-include",
        "plan.h",
        "-include",
        "lanes.h",
        "-include",
        "colour.h",
        "-include",
        "sampling.h",
        "-",
    ]
    assert subprocess.run(command, cwd=folder, input=b"").returncode == 0
