"""Draws batches of images, and saves pictures without harming a user's file."""

import colorsys
import io
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw, PngImagePlugin

from fastdl._errors import printable

_SIGNATURE = "Drawn by fastdl"
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_FONT_SIZE = 14

Colour = tuple[int, ...]


def colour_of(number: int) -> Colour:
    """Steps of the golden ratio keep neighbouring numbers far apart in hue."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1))


def as_picture(image: torch.Tensor) -> Image.Image:
    """From CHW: uint8, or floats from 0 to 1."""
    levels = (image * 255).round().byte() if image.is_floating_point() else image
    return Image.fromarray(levels.permute(1, 2, 0).numpy())


def caption(picture: Image.Image, x: float, y: float, number: int, name: object) -> None:
    """Pillow's own font has few scripts, so a name outside ASCII also gets its class's number."""
    text = printable(name)[:40]
    pen, text = ImageDraw.Draw(picture), text if text.isascii() else f"{number} {text}"
    width = pen.textlength(text, font_size=_FONT_SIZE) + 6
    x = max(0, min(x, picture.width - width))
    pen.rectangle((x, y, x + width, y + _FONT_SIZE + 3), colour_of(number))
    pen.text((x + 3, y), text, "black", font_size=_FONT_SIZE)


def draw_boxes(images: torch.Tensor, targets: torch.Tensor, names: Sequence[str] | None) -> Image.Image:
    pictures = list(map(as_picture, images))
    height, width = images.shape[2:]
    for position, kind, x, y, w, h in targets.tolist():
        picture, number = pictures[int(position)], int(kind)
        box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
        ImageDraw.Draw(picture).rectangle(box, outline=colour_of(number), width=2)
        caption(picture, box[0], max(0, box[1] - _FONT_SIZE - 3), number, names[number] if names else number)
    return sheet(pictures, 4)


def sheet(pictures: Sequence[Image.Image], columns: int, frames: Sequence[Colour] | None = ()) -> Image.Image:
    """A grid, with a frame drawn over each picture's edge: white unless given, and none for None."""
    columns = min(columns, len(pictures))
    width, height = map(max, zip(*(picture.size for picture in pictures), strict=True))
    whole = Image.new("RGB", (columns * width, -(-len(pictures) // columns) * height), "white")
    for position, picture in enumerate(pictures):
        x, y = position % columns * width, position // columns * height
        whole.paste(picture, (x, y))
        if frames is not None:
            edge = x, y, x + picture.width - 1, y + picture.height - 1
            ImageDraw.Draw(whole).rectangle(edge, outline=frames[position] if frames else "white", width=2)
    return whole


def expect_writable(path: Path) -> None:
    """Called before the work, so that a refusal is quick."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"--output must end in {', '.join(_FORMATS)}, not be {path}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} for --output")
    if os.path.lexists(path) and not _is_ours(path):
        raise FileExistsError(f"{path} exists, and fastdl did not draw it; choose another --output")


def save(picture: Image.Image, path: Path) -> None:
    expect_writable(path)
    notes, encoded = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text("comment", _SIGNATURE)
    # Each format ignores the other's options.
    picture.save(
        encoded, _FORMATS[path.suffix.lower()], pnginfo=notes, compress_level=1, comment=_SIGNATURE, quality=90
    )
    path.unlink(missing_ok=True)  # it may be a link to a copy that the user has kept
    path.write_bytes(encoded.getbuffer())


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            return picture.info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    except Exception:  # Pillow's readers raise many kinds
        return False
