"""Image files: their upright sizes, and Pillow for those that TurboJPEG does not take."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from fastdl import _core
from fastdl.images import turbojpeg

# Pillow would also take formats that it reads by running other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def _expect_within_limit(image: Image.Image) -> None:
    if image.width * image.height > _core.MAX_PIXELS or max(image.size) > _core.MAX_SIDE:
        raise ValueError(f"more than the limit of {_core.MAX_PIXELS} pixels, or of {_core.MAX_SIDE} on a side")


def in_eight_bits(image: Image.Image) -> Image.Image:
    """As in OpenCV, 16-bit grey keeps its high byte. Pillow's own conversion would make nearly all of it white."""
    if not image.mode.startswith("I;16") and (image.format, image.mode) != ("PPM", "I"):
        return image
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))


@contextlib.contextmanager
def _opened(path: str | bytes | os.PathLike[str]) -> Iterator[tuple[Image.Image, int]]:
    """The image, and the EXIF orientation that is still to be applied to it."""
    with open(os.fsdecode(path), "rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError(f"not a readable image ({', '.join(_FORMATS)})") from None
        _expect_within_limit(image)
        if image.mode in ("I", "F") and (image.format, image.mode) != ("PPM", "I"):
            raise ValueError("its signed or 32-bit samples have no agreed range; save it with 8 or 16 bits")
        if image.format == "TIFF":
            image.load()  # Pillow turns it as it loads
        # Not getexif, which also follows XMP, as OpenCV does not, and decodes a PNG.
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))
        yield image, exif.get(ExifTags.Base.Orientation, 1)


def upright_image(path: str | bytes | os.PathLike[str]) -> Image.Image:
    """RGB or RGBA, loaded."""
    with _opened(path) as (image, orientation):
        image = in_eight_bits(image)
        if image.mode not in ("RGB", "RGBA"):
            image = image.convert("RGBA")
        if orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        image.load()
        return image


def orientation_of(path: str) -> int:
    with _opened(path) as (_, orientation):
        return orientation if orientation in _UPRIGHT else 1


def decode_upright(path: str | bytes) -> NDArray[np.uint8]:
    """Upright RGBX. As in OpenCV, alpha is dropped."""
    pixels = pixels_of(upright_image(path))
    _expect_whole(path)
    return pixels


def _expect_whole(path: str | bytes) -> None:
    """Pillow silently paints the missing part grey, if a JPEG that is cut short has been given an end marker."""
    if not ImageFile.LOAD_TRUNCATED_IMAGES and _core.is_cut_short(path):
        raise OSError("the JPEG is cut short")


def pixels_of(image: Image.Image) -> NDArray[np.uint8]:
    """Four bytes a pixel, from an RGB or RGBA image."""
    pixels = image.tobytes("raw", "RGBX" if image.mode == "RGB" else "RGBA")
    return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 4)


def decode_as_stored(path: str | bytes, scaled: Sequence[Any] = ()) -> NDArray[np.uint8]:
    """The pixels that torchvision's default loader gives, under whatever settings and plug-ins Pillow has.

    The files in `scaled` get those of fastdl's default loader.
    """
    with open(os.fsdecode(path), "rb") as file:
        try:
            image: Image.Image = Image.open(file)
        except UnidentifiedImageError:  # whose message shows the file object
            raise UnidentifiedImageError("cannot identify image file") from None
        _expect_within_limit(image)
        is_jpeg = image.format in ("JPEG", "MPO")
        is_ours = (is_jpeg or image.mode.startswith("I")) and os.fsencode(path) in map(os.fsencode, scaled)
        image = in_eight_bits(image) if is_ours else image
        pixels = pixels_of(image if image.mode == "RGB" else image.convert("RGB"))
    if is_ours and is_jpeg:
        _expect_whole(path)
    return pixels


def pillow_pixel_limit() -> int:
    """Pillow warns about a larger image, and refuses one of twice the size."""
    return int(min(Image.MAX_IMAGE_PIXELS or _core.MAX_PIXELS, _core.MAX_PIXELS))


def info_of(source: Any) -> dict[Any, Any]:
    """A copy of Pillow's `info`, such as the EXIF data, for an image or for the header of a file."""
    if isinstance(source, str | bytes | os.PathLike):
        with contextlib.suppress(OSError), Image.open(os.fsdecode(source)) as image:  # it may be gone by now
            return {name: value for name, value in image.info.items() if name != "transparency" or image.mode == "RGB"}
    return dict(getattr(source, "info", {}))


def stored_sizes(paths: list[Any]) -> list[list[int]]:
    """Each file's (width, height), from its header. Zeros if it is unreadable: decoding it will say why."""
    sizes = _core.peek_images(paths)[0].tolist()
    for path, size in zip(paths, sizes, strict=True):
        if size[0] * size[1] > pillow_pixel_limit():  # no memory is set aside for what Pillow will refuse
            size[:] = 0, 0
        if not size[0] and os.path.isfile(path):
            with contextlib.suppress(Exception), Image.open(path) as image:
                size[:] = image.size
    return sizes


def _size_from_pillow(path: str) -> tuple[int, int]:
    with _opened(path) as (image, orientation):
        if image.format == "PNG":
            image.verify()  # its checksums find damage without decoding
        elif image.format != "WEBP":  # opening one has checked its length
            image.load()
        return (image.height, image.width) if orientation in (5, 6, 7, 8) else image.size


def upright_sizes(paths: list[str]) -> tuple[NDArray[np.int32], dict[int, str]]:
    """Each file's (width, height), and by position the cause for each file that cannot be used."""
    turbojpeg.bind()
    sizes, causes = _core.probe_images(paths)
    for position in np.flatnonzero(sizes[:, 0] == 0).tolist():
        if position not in causes:
            try:
                sizes[position] = _size_from_pillow(paths[position])
            except Exception as error:  # Pillow's readers raise many kinds
                causes[position] = str(error) or type(error).__name__
    return sizes, causes
