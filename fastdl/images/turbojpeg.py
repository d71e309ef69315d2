"""Finds a TurboJPEG 3 library for the core."""

import functools
import importlib.util
import sys
import warnings

from fastdl import _core


@functools.cache
def bind() -> None:
    """Prefers the system's library, which is newer if it has the version 3 functions at all."""
    if _core.bind_turbojpeg("libturbojpeg.0.dylib" if sys.platform == "darwin" else "libturbojpeg.so.0"):
        return
    # The wheel's extension module links the library, so its functions are found through it.
    wheel = importlib.util.find_spec("turbojpeg")
    if not (wheel and wheel.origin and _core.bind_turbojpeg(wheel.origin)):
        warnings.warn(
            "fastdl found no TurboJPEG 3, so Pillow decodes JPEG files, which is slower. "
            "Install libjpeg-turbo 3.0 or later, or run `pip install turbojpeg`.",
            stacklevel=2,
        )
