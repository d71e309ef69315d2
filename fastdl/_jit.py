"""The decorators for Numba kernels: serial, without the GIL, and cached on disk."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numba.extending

from fastdl import _core

_compiling = threading.Lock()


@functools.cache
def _kernel_digest() -> str:
    """Covers everything that compiled code freezes: all kernel sources, and the core's constants."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    constants = sorted((name, repr(value)) for name, value in vars(_core).items() if name.isupper())
    frozen = b"".join(text for text in sources if b"from fastdl._jit import" in text) + repr(constants).encode()
    return hashlib.sha256(frozen).hexdigest()[:12]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Constants and named tuples that kernels read must be in a file that imports this one."""
    # Numba notices edits only to a kernel's own file, but names its cache after the function.
    function.__qualname__ += f"_{_kernel_digest()}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


def subkernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiled into the kernels that call it, in half the time of a kernel. From Python, it runs as Python."""
    return cast(Function, numba.extending.register_jitable(error_model="numpy", no_cfunc_wrapper=True)(function))


def callback(signature: Any) -> Callable[[Callable[..., Any]], Callable[[], int]]:
    """For a function that C++ calls. The name then stands for a function that gives its address."""

    def decorate(function: Callable[..., Any]) -> Callable[[], int]:
        function.__qualname__ += f"_{_kernel_digest()}"

        @functools.cache
        def compiled() -> Any:
            try:
                return numba.cfunc(signature, error_model="numpy", cache=True)(function)
            except RuntimeError:  # no folder is writable
                return numba.cfunc(signature, error_model="numpy")(function)

        def address() -> int:
            with _compiling:  # a second copy would be freed while its address was in use
                return compiled().address

        return address

    return decorate
