"""Loads and launches the compiled kernels, through CUDA's driver API."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_void_p

from fastdl import _core

# (kernel, the address of its tasks, the address of their first blocks, tasks, blocks), as in csrc/gpu/schedule.h.
Launch = tuple[int, int, int, int, int]


class Kernels:
    """They live in the device's primary context, which is torch's, for as long as the process."""

    def __init__(self, cubin: bytes, device_index: int, library: str = "libcuda.so.1") -> None:
        self._driver = ctypes.CDLL(library)
        device, module = c_int(), c_void_p()
        self._context = c_void_p()
        self._functions = [c_void_p() for _ in _core.GPU_KERNELS]
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), device_index)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)
        with self._current():
            self._call("cuModuleLoadData", byref(module), cubin)
            for function, name in zip(self._functions, _core.GPU_KERNELS, strict=True):
                self._call("cuModuleGetFunction", byref(function), module, name.encode())

    def launch(self, launches: list[Launch], stream: int) -> None:
        with self._current():
            for kernel, tasks, first_blocks, count, blocks in launches:
                values = c_void_p(tasks), c_void_p(first_blocks), c_int(count)
                parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
                shape = blocks, 1, 1, _core.GPU_BLOCK_THREADS, 1, 1
                self._call("cuLaunchKernel", self._functions[kernel], *shape, 0, c_void_p(stream), parameters, None)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """A thread has no context until it happens to make one of the runtime's calls that bind it."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            text = c_char_p()
            self._driver.cuGetErrorString(status, byref(text))
            raise RuntimeError(f"CUDA error in {name}: {(text.value or b'unknown').decode()} ({status})")
