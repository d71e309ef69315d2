"""The kernels against the CPU's renderer, their compilation, and the self-check."""

import ctypes
import functools
import io
import locale
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import difference, texture
from PIL import Image
from test_render import LAYOUTS, random_plan, render

from fastdl import _core
from fastdl.gpu import nvrtc, selfcheck
from fastdl.gpu.decoders import make_decoder
from fastdl.gpu.driver import Kernels
from fastdl.gpu.lanes import Lane
from fastdl.gpu.renderer import DeviceRenderer
from fastdl.images.render import Rendering

needs_nvrtc = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")


def on_host(decoder="turbojpeg"):
    return DeviceRenderer(Lane(torch.device("cpu")), decoder)


def pixels_at(image):
    return np.ctypeslib.as_array(ctypes.cast(image.address, ctypes.POINTER(ctypes.c_uint8)), image.shape)


def test_random_plans_equal_the_cpus(renderer_for):
    renderer = renderer_for("turbojpeg")
    for seed in range(300):
        (plan, inputs), layout = random_plan(seed), LAYOUTS[seed % 3]
        expected = render(plan, inputs, None, layout).ravel()
        memory = torch.empty(len(expected), dtype=torch.uint8)
        rendering = Rendering(plan, inputs, memory.numpy(), layout)
        staging = renderer.stage(rendering, memory)
        rendering.run_here()
        memory, mark = renderer.render(staging, len(memory))
        renderer.lane.hand_over([memory], mark)
        assert np.array_equal(memory.cpu(), expected), seed


@needs_nvrtc
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_the_kernels(architecture):
    encoding = locale.nl_langinfo(locale.CODESET)
    cubin = nvrtc.cached_kernels(architecture)
    assert locale.nl_langinfo(locale.CODESET) == encoding
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}\0".encode() in cubin for name in _core.GPU_KERNELS)


@needs_nvrtc
def test_the_compiled_arithmetic_rounds_as_the_cpus():
    instructions = set(re.findall(r"[\w.]+\.f(?:32|64)\b", nvrtc.compile_kernels("sm_80", "PTX").decode()))
    assert {"div.rn.f32", "mul.rn.f32", "add.rn.f64"} <= instructions
    # A sum or product with no rounding mode may still be fused by the assembler.
    assert not [name for name in instructions if re.search(r"^(fma|mad)|approx|full|ftz|^(add|sub|mul)\.f", name)]


@needs_nvrtc
def test_a_compiled_cubin_is_reused(monkeypatch):
    cubin = nvrtc.cached_kernels("sm_80")
    monkeypatch.delattr(nvrtc, "compile_kernels")
    assert nvrtc.cached_kernels("sm_80") == cubin


@needs_nvrtc
def test_a_failed_compilation_says_why():
    with pytest.raises(RuntimeError, match=r"sm_11.*architecture"):
        nvrtc.compile_kernels("sm_11")


@needs_nvrtc
def test_calls_to_the_driver_fit_its_header(tmp_path):
    headers = (found for folder in sys.path for found in Path(folder).glob("nvidia/*/include/cuda.h"))
    if not ((header := next(headers, None)) and shutil.which("c++")):
        pytest.skip("needs cuda.h and a compiler")
    (tmp_path / "kernels.h").write_text(_core.GPU_SOURCE)
    source, library = Path(__file__).with_name("stand_in_driver.cpp"), tmp_path / "driver.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", f"-I{header.parent}", f"-I{tmp_path}"]
    subprocess.run(["c++", *flags, source, "-o", library, "-ldl"], check=True)

    kernels, renderer = Kernels(nvrtc.cached_kernels("sm_80"), 3, str(library)), on_host()
    renderer._launch = functools.partial(kernels.launch, stream=0x7F1234567890)
    selfcheck.self_check(renderer)
    with pytest.raises(RuntimeError, match="cuLaunchKernel: invalid argument"):
        kernels.launch([(0, 0, 0, 1, 1)], stream=0)


def test_the_self_check_covers_every_kind_of_everything():
    cases = selfcheck.kernel_cases()
    rows = zip(cases.plan.stages, cases.plan.samples["stage_count"], strict=True)
    stages = np.concatenate([row[:count] for row, count in rows])
    views = stages[stages["kind"] == _core.RESAMPLE]
    assert set(stages["kind"]) == set(range(_core.ERASE + 1))
    assert set(views["filter"]) == set(range(_core.WARP_BICUBIC + 1))
    assert set(views["edge"]) == set(range(_core.EDGE_SYMMETRIC + 1))
    assert len({output[:3] for output in cases.outputs}) == len(LAYOUTS) * (_core.BFLOAT16 + 1) * 2


@pytest.mark.parametrize("broken", _core.GPU_KERNELS)
def test_the_self_check_notices_a_kernel_that_leaves_work_undone(broken):
    renderer, number = on_host(), _core.GPU_KERNELS.index(broken)
    renderer.lane.device_memory = lambda nbytes: torch.zeros(nbytes, dtype=torch.uint8)
    renderer._launch = lambda launches: _core.launch_on_host(
        [(*rest, blocks - (rest[0] == number)) for *rest, blocks in launches]
    )
    with pytest.raises(selfcheck.SelfCheckError, match="kernels differ"):
        selfcheck.self_check(renderer)


def test_the_self_check_gives_its_decoder_whole_files_and_cuts(gpu_decoder, tmp_path):
    renderer, cases, sizes = on_host(gpu_decoder), selfcheck.decoder_cases(tmp_path), []
    decode = renderer._decoder.decode
    renderer._decoder.decode = lambda jpegs: sizes.extend(map(len, jpegs)) or decode(jpegs)
    cases.render(renderer)
    cut = [size < path.stat().st_size for size, path in zip(sizes, cases.inputs, strict=True)]
    assert cut == [False, True] * (len(sizes) // 2)


def test_a_decoder_starts_only_when_the_last_waves_kernels_have_ended(gpu_decoder, tmp_path):
    renderer, cases, calls = on_host(gpu_decoder), selfcheck.decoder_cases(tmp_path), []
    decode = renderer._decoder.decode
    renderer._decoder.decode = lambda jpegs: calls.append("decode") or decode(jpegs)
    renderer.lane.wait_for = lambda mark: calls.append("wait")
    cases.render(renderer), cases.render(renderer)
    assert calls == ["decode", "wait", "decode"]


FAULTS = {
    "swapped channels": lambda pixels: pixels[..., ::-1],
    "a shift of one pixel": lambda pixels: np.roll(pixels, 1, axis=1),
    "video range": lambda pixels: (16 + pixels * (219 / 255)).astype(np.uint8),
    "a turned image": lambda pixels: pixels.transpose(1, 0, 2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_self_check_notices_wrong_decoding(gpu_decoder, fault):
    renderer = on_host(gpu_decoder)
    decode = renderer._decoder.decode

    def spoiled(jpegs):
        for image in decode(jpegs):
            pixels = FAULTS[fault](pixels_at(image)).copy()
            yield image._replace(address=pixels.ctypes.data, shape=pixels.shape, owner=pixels)

    renderer._decoder.decode = spoiled
    with pytest.raises(selfcheck.SelfCheckError, match="JPEG"):
        selfcheck.self_check(renderer)


@pytest.mark.filterwarnings("ignore:DALI failed")
def test_a_decoder_goes_on_after_a_jpeg_that_it_cannot_take(gpu_decoder):
    Image.fromarray(texture(40, 30)).save(file := io.BytesIO(), "JPEG")
    good, host = np.frombuffer(file.getvalue(), np.uint8), make_decoder(gpu_decoder, Lane(torch.device("cpu")))
    assert host.decode([good, good[:30], good])[1] is None
    held, many = host.decode([good]), host.decode([good] * 600)
    assert len(many) == 600
    assert all(difference(pixels_at(image), np.asarray(Image.open(file))).max() <= 1 for image in (held[0], many[-1]))
