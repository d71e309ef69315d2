"""Compiles the kernels with the NVRTC that torch brings."""

import ctypes
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from fastdl import _core
from fastdl._cache import CacheEntry

# Without fused multiply-adds the GPU rounds as the CPU does. The reference's functions are not marked __device__.
_OPTIONS = ["--std=c++17", "--fmad=false", "--device-as-default-execution-space"]
# NVRTC 11 lacks this builtin, which the kernels use only for the bits of a float.
_OPTIONS += ["-D__builtin_bit_cast(type,x)=__float_as_uint(x)"]


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(f"libnvrtc.so.{str(torch.version.cuda).split('.')[0]}")  # importing torch has loaded it
    except OSError:  # but not every build does; this one links it, wherever it is
        return ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libcaffe2_nvrtc.so"))


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with status {status}")


def _product(program: ctypes.c_void_p, kind: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"nvrtcGet{kind}Size", program, ctypes.byref(size))
    product = ctypes.create_string_buffer(size.value)
    _call(f"nvrtcGet{kind}", program, product)
    return product.raw


def compile_kernels(architecture: str, kind: str = "CUBIN") -> bytes:
    """A cubin, or the "PTX" on the way to it, for an architecture such as "sm_90"."""
    # NVRTC 12.4 leaves its thread in the C locale, where `open` reads and writes only ASCII.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_compile, architecture, kind).result()


def _compile(architecture: str, kind: str) -> bytes:
    options = [option.encode() for option in (f"--gpu-architecture={architecture}", *_OPTIONS)]
    program = ctypes.c_void_p()
    _call("nvrtcCreateProgram", ctypes.byref(program), _core.GPU_SOURCE.encode(), b"fastdl.cu", 0, None, None)
    try:
        if _library().nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
            log = _product(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise RuntimeError(f"NVRTC cannot compile the kernels for {architecture}: {log}")
        return _product(program, kind)
    finally:
        _call("nvrtcDestroyProgram", ctypes.byref(program))


def cached_kernels(architecture: str) -> bytes:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    entry = CacheEntry("kernels", 1, (_core.GPU_SOURCE, *_OPTIONS, architecture, major.value, minor.value))
    with entry.locked():
        if arrays := entry.load():
            return arrays[0].tobytes()
        cubin = compile_kernels(architecture)
        entry.save([np.frombuffer(cubin, np.uint8)])
        return cubin
