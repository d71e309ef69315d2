"""Before its first batch, a renderer must give the CPU's results for a few small plans.

They use every kernel, stage, filter, edge, layout and element type, and every kind of JPEG that a decoder is given.
They are written without Numba, so that checking never waits for it.
"""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fastdl import _core
from fastdl.gpu.renderer import DeviceRenderer
from fastdl.images.plan import Plan
from fastdl.images.render import Input, Rendering

# In levels, for each decoded test image. Decoders may round the DCT and upsample colour in ways of their own.
MEAN_TOLERANCE, MAX_TOLERANCE = 2.0, 24

_WIDTH, _HEIGHT = 44, 38  # of every output: more than one block each way, and not whole blocks
_ELEMENT_SIZES = {_core.FLOAT32: 4, _core.FLOAT16: 2, _core.BFLOAT16: 2, _core.UINT8: 1}
_TURNED = 0.9, 0.35, -6.2, -0.3, 1.1, 9.4, 0, 0, 1


class SelfCheckError(RuntimeError):
    pass


class Cases:
    """A batch in which each sample has a name."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.inputs: list[Input] = []
        self.plan = Plan.blank(128, sources=4, stages=8, tiles=8)
        self.outputs: list[tuple[Any, ...]] = []

    def begin(
        self, name: str, layout: int = _core.CHANNELS_FIRST, element: int = _core.UINT8, channels: int = 3
    ) -> None:
        self.names.append(name)
        self.outputs.append((layout, element, channels, (-123.7, -116.3, -103.5), (58.4, 57.1, 57.4)))

    def source(self, given: Input, width: int, height: int, reduction: int = 1) -> tuple[int, ...]:
        """A tile of it at the canvas's origin."""
        self.inputs.append(given)
        return ~self._add("source", (len(self.inputs) - 1, width, height, reduction)), 0, 0, 0, 0, width, height

    def stage(
        self, kind: int, values: Sequence[float] = (), tiles: Sequence[tuple[int, ...]] = (), **fields: int
    ) -> tuple[int, ...]:
        """A tile of its image at the canvas's origin."""
        stage = np.zeros((), _core.STAGE)
        places = [self._add("tile", tile) for tile in tiles] or [0]
        given = dict(
            kind=kind, width=_WIDTH, height=_HEIGHT, fill=0x30A070, first_tile=places[0], tile_count=len(tiles)
        )
        for name, value in (given | fields).items():
            stage[name] = value
        stage["values"][: len(values)] = values
        return self._add("stage", stage), 0, 0, 0, 0, _WIDTH, _HEIGHT

    def resize(self, tile: tuple[int, ...], kind: int) -> tuple[int, ...]:
        to_canvas = tile[5] / _WIDTH, 0, 0, 0, tile[6] / _HEIGHT, 0, 0, 0, 1
        return self.stage(_core.RESAMPLE, to_canvas, [tile], filter=kind, edge=_core.EDGE_CLAMP)

    def render(self, renderer: DeviceRenderer | None) -> list[NDArray[np.uint8]]:
        """Each sample's bytes, from the CPU if there is no renderer."""
        sizes = [_WIDTH * _HEIGHT * channels * _ELEMENT_SIZES[element] for _, element, channels, *_ in self.outputs]
        memory = torch.zeros(sum(sizes), dtype=torch.uint8, device="cpu")
        plan = Plan(*(table[: len(sizes)] for table in self.plan))
        rendering = Rendering(plan, self.inputs, memory.numpy(), forms=np.array(self.outputs, _core.OUTPUT))
        if renderer is None:
            rendering.run_here()
        else:
            staging = renderer.stage(rendering, memory)
            rendering.run_here()
            memory, mark = renderer.render(staging, len(memory))
            renderer.lane.hand_over([memory], mark)
        return np.split(memory.cpu().numpy(), np.cumsum(sizes)[:-1])

    def _add(self, kind: str, record: Any) -> int:
        sample, counts = len(self.names) - 1, self.plan.samples[f"{kind}_count"]
        getattr(self.plan, f"{kind}s")[sample, counts[sample]] = record
        counts[sample] += 1
        return int(counts[sample]) - 1


def kernel_cases() -> Cases:
    cases, random = Cases(), np.random.default_rng(0)

    def noise(width: int = 61, height: int = 47) -> tuple[int, ...]:
        return cases.source(random.integers(20, 230, (height, width, 3), np.uint8), width, height)

    for name in "BILINEAR", "AREA", "TRIANGLE", "CUBIC", "LANCZOS", "NEAREST":
        for size in (131, 97), (19, 23):
            cases.begin(f"the filter {name}")
            cases.resize(noise(*size), getattr(_core, name))
    for name in "BILINEAR", "NEAREST", "WARP_BILINEAR", "WARP_BICUBIC":
        cases.begin(f"a rotation with the filter {name}")
        cases.stage(_core.RESAMPLE, _TURNED, [noise()], filter=getattr(_core, name))
    for name in "EDGE_FILL", "EDGE_CLAMP", "EDGE_REFLECT", "EDGE_SYMMETRIC":
        cases.begin(f"a mirror with {name}")
        mirror = -1, 0, 30, 0, 1, -9, 0, 0, 1
        cases.stage(_core.RESAMPLE, mirror, [noise(21, 17)], filter=_core.NEAREST, edge=getattr(_core, name))

    cases.begin("a mosaic in perspective, blended")
    other, resized = cases.resize(noise(), _core.BILINEAR), cases.resize(noise(), _core.AREA)
    tiles = [
        (resized[0], -20, -15, 0, 0, 24, 23),
        (noise()[0], 24, 3, 24, 5, 50, 23),
        (noise()[0], 2, 23, 2, 23, 40, 60),
    ]
    cases.stage(_core.RESAMPLE, (*_TURNED[:6], 0.002, -0.003, 1), tiles, filter=_core.BILINEAR)
    cases.stage(_core.BLEND, (0.37, 0), other=other[0])

    adjustments = dict(CONTRAST=(1.4,), SHARPNESS=(1.8,), AUTOCONTRAST=(), EQUALIZE=(), POSTERIZE=(0xE0,))
    adjustments |= dict(SOLARIZE=(140,), HSV=(1.01, 1.5, 0.7, 5), BRIGHTNESS=(1.3,), SATURATION=(0.4,), HUE=(41,))
    for name, values in adjustments.items():
        cases.begin(f"the stage {name}")
        cases.resize(noise(), _core.BILINEAR)
        cases.stage(getattr(_core, name), values)

    layouts = "CHANNELS_FIRST", "CHANNELS_LAST", "CHANNELS_LAST_BGR"
    for element, layout, channels in itertools.product(("UINT8", "FLOAT32", "FLOAT16", "BFLOAT16"), layouts, (3, 1)):
        cases.begin(
            f"{channels} channels of {element}, {layout}", getattr(_core, layout), getattr(_core, element), channels
        )
        cases.resize(noise(), _core.BILINEAR)
        cases.stage(_core.ERASE, (9, 70, 200), [(0, 0, 0, 3, 4, 20, 15)])
        cases.stage(_core.ERASE, (100, 90, 80, 30, 0, 20), [(0, 0, 0, 15, 10, 41, 36)])
    return cases


def _photograph(width: int, height: int, seed: int) -> Image.Image:
    """Its brightness is busy enough to show a shift of one pixel, and its colour is smooth, as in real ones."""
    random = np.random.default_rng(seed)

    def field(grain: int, channels: int) -> NDArray[np.uint8]:
        coarse = random.integers(0, 128, (height // grain + 2, width // grain + 2, channels), np.uint8)
        smooth = Image.fromarray(coarse.squeeze()).resize((width, height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(smooth))

    return Image.fromarray(field(2, 1) + field(40, 3))


def decoder_cases(folder: Path) -> Cases:
    """Small files go whole. Of the larger ones a corner is seen, which the seek index cuts out."""
    cases = Cases()
    kinds: list[tuple[str, dict[str, Any]]] = [(name, dict(subsampling=name)) for name in ("4:4:4", "4:2:2", "4:2:0")]
    kinds += [("grey", {}), ("4:2:0, optimised", dict(optimize=True)), ("restarts", dict(restart_marker_blocks=3))]
    for number, ((name, options), large) in enumerate(itertools.product(kinds, (False, True))):
        reduction, orientation = (1, 2, 4, 8)[number // 2 % 4] if number >= 6 or large else 1, number % 8 + 1
        width, height = (_WIDTH * reduction + 1, _HEIGHT * reduction + 3)
        width, height = (width + 200, height + 150) if large else (width, height)
        image, exif, path = _photograph(width, height, number), Image.Exif(), folder / f"{number}.jpg"
        if orientation > 4:
            image = image.transpose(Image.Transpose.TRANSPOSE)
        exif[ExifTags.Base.Orientation] = orientation
        image.convert("L" if name == "grey" else "RGB").save(path, quality=92, exif=exif, **options)
        cases.begin(f"a JPEG ({name}, {width}x{height}, orientation {orientation}, at 1/{reduction})")
        window = reduction, 0, 136 * large, 0, reduction, 72 * large, 0, 0, 1
        cases.stage(_core.RESAMPLE, window, [cases.source(path, width, height, reduction)], edge=_core.EDGE_CLAMP)
    return cases


def self_check(renderer: DeviceRenderer) -> None:
    """The kernels must match bit for bit, and the decoder within the tolerances."""
    cases = kernel_cases()
    for name, ours, theirs in zip(cases.names, cases.render(None), cases.render(renderer), strict=True):
        if not np.array_equal(ours, theirs):
            raise SelfCheckError(f"the kernels differ from the CPU's in {(ours != theirs).sum()} bytes for {name}")

    with tempfile.TemporaryDirectory() as folder:
        cases, refused = decoder_cases(Path(folder)), renderer.refused
        results = zip(cases.names, cases.render(None), cases.render(renderer), strict=True)
    if refused := renderer.refused - refused:
        raise SelfCheckError(f"the decoder failed on {refused} of {len(cases.names)} ordinary JPEGs")
    for name, ours, theirs in results:
        gap = np.abs(ours.astype(int) - theirs)
        if gap.mean() > MEAN_TOLERANCE or gap.max() > MAX_TOLERANCE:
            raise SelfCheckError(f"{name} is off by {gap.mean():.1f} levels on average, and {gap.max()} at most")
