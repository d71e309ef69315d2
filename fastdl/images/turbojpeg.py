"""Finds libjpeg-turbo 3 for the core."""

import functools
import sys
import warnings

from PIL import _imaging

from fastdl import _core


@functools.cache
def bind() -> None:
    """The system's TurboJPEG if it is recent enough. Otherwise the library that Pillow's extension module links."""
    system = "libturbojpeg.0.dylib" if sys.platform == "darwin" else "libturbojpeg.so.0"
    if not any(map(_core.bind_turbojpeg, (system, _imaging.__file__))):
        warnings.warn(
            "fastdl found no libjpeg-turbo 3, so whole JPEG files go through Pillow, which is slower. "
            "Install Pillow's wheel from PyPI, or TurboJPEG 3.0 or later.",
            stacklevel=2,
        )
