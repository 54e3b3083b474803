"""Photographs and rendered pictures, through Pillow."""

import functools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ..._files import reading

_HEIF_SUFFIXES = (".heic", ".heif")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", *_HEIF_SUFFIXES)
MAX_PIXELS = 80_000_000
_FORMATS = ["PNG", "JPEG", "BMP", "TIFF", "WEBP"]
_TOO_LARGE = f"it has more than {MAX_PIXELS} pixels, which is the limit. Scale it down."
_UNDOING = {6: 8, 8: 6}  # The quarter turns. Every other orientation undoes itself.
_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1)  # Cameras write that many bits into 16, and do not say so.
LUMA = np.array([0.299, 0.587, 0.114])


class Stored(NamedTuple):
    """A picture as its file has it.

    Attributes:
        pixels: ``[H, W, 4]`` in [0, 1]: the colours times alpha, and alpha.
        orientation: EXIF's number, from 1 to 8, for how to `turn` it upright.
    """

    pixels: np.ndarray
    orientation: int


def read_image(path: Path, size: int, *, gray: bool, upright: bool = False) -> np.ndarray:
    """The picture fitted into a square, ``[1 or 3, size, size]`` in [0, 1]. Margins and transparent parts are 0.

    With ``upright`` it is turned as its EXIF orientation says. Otherwise it lies as its pixels are stored.
    """
    pixels, orientation = read_stored(path, size, enlarge=True)
    pixels = turn(pixels[:, :, :3], orientation if upright else 1)
    pixels = pixels @ LUMA[:, None] if gray else pixels
    margins = [(gap // 2, gap - gap // 2) for gap in (size - pixels.shape[0], size - pixels.shape[1])]
    return np.pad(pixels.transpose(2, 0, 1), [(0, 0), *margins])


def read_stored(
    path: Path, side: int, *, enlarge: bool = False, convert: Callable[[Image.Image], Image.Image] | None = None
) -> Stored:
    """The picture with its longer side shrunk to ``side``. ``convert`` first gets it at its full size."""
    # Given a file's name, Pillow maps a plain TIFF into memory, and scrambles one that lies on its side.
    with reading(path), path.open("rb") as file:
        formats = _FORMATS + (_heif() if path.suffix.lower() in _HEIF_SUFFIXES else [])
        try:
            with Image.open(file, formats=formats) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(_TOO_LARGE)
                stored = _as_stored(image, side if enlarge else min(side, max(image.size)), convert or _with_low_bits)
        except Image.DecompressionBombError:
            raise ValueError(_TOO_LARGE) from None
        except (OSError, SyntaxError, EOFError) as error:
            raise ValueError(f"it is truncated, or no picture ({error}). Export or copy it again.") from None
        if not (abs(stored.pixels - 0.5) <= 0.501).all():
            raise ValueError("its values are not between black and white. Save it with 8 or 16 bits.")
    return stored


@functools.cache
def _heif() -> list[str]:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise ValueError("HEIC needs a plug-in. Run `pip install pillow-heif`, or export it as JPEG.") from None
    pillow_heif.register_heif_opener()
    return ["HEIF"]


def _as_stored(image: Image.Image, side: int, convert: Callable[[Image.Image], Image.Image]) -> Stored:
    if image.format == "HEIF":  # Its decoder turns it upright, and moves the tag.
        tag = image.info.get("original_orientation") or 1
        orientation = tag if tag <= 8 else 1
    elif image.format == "TIFF":  # Loading turns it upright, and removes the tag.
        orientation = _orientation(image)
    else:
        return Stored(_shrink(convert(image), side), _orientation(image))
    converted = convert(image)
    converted.load()
    return Stored(turn_back(_shrink(converted, side), orientation), orientation)


def _with_low_bits(image: Any) -> Image.Image:
    """Of 16-bit colours, Pillow keeps the high bytes, which are nearly black if only 12 bits are used."""
    if image.mode not in ("RGB", "RGBA") or not image.tile or ";16" not in str(image.tile[0].args):
        return image
    tile = image.tile[0]
    file = image.fp
    high = np.asarray(image)
    if high[:, :, :3].max() > _WHITES[-2] >> 8:
        return image
    if image.format != "PNG" or tile.args != f"{image.mode};16B":
        raise ValueError("it uses at most 12 of its 16 bits. Scale its values to 16 bits, or save it as an RGB PNG.")
    again: Any = Image.open(file, formats=["PNG"])
    again.tile = [tile._replace(args=f"{image.mode};16L")]  # In the other order, the low bytes are kept.
    levels = 256 * high.astype(np.uint16) + np.asarray(again)
    bands = [_scaled(part) for part in np.split(levels, [3], axis=2) if part.size]
    return Image.fromarray((255 * np.dstack(bands)).round().astype(np.uint8))


def _scaled(levels: np.ndarray) -> np.ndarray:
    """16-bit values in [0, 1]."""
    brightest = levels.max()
    return levels.astype(np.float32) / next(white for white in _WHITES if brightest <= white)


def _orientation(image: Image.Image) -> int:
    """From 1 to 8. Viewers show a picture whose tag is missing or unreadable as it is stored."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return int(value) if value in range(1, 9) else 1


def turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Orientations 1 to 4 flip neither axis, the columns, both or the rows. 5 to 8 do the same after transposing."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return np.flip(pixels, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])


def turn_back(pixels: np.ndarray, orientation: int) -> np.ndarray:
    return turn(pixels, _UNDOING.get(orientation, orientation))


def _shrink(image: Image.Image, size: int) -> np.ndarray:
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    image.draft(None, (4 * width, 4 * height))
    if image.mode == "I":
        raise ValueError("its 32-bit numbers do not say what white is. Save it with 8 or 16 bits.")
    if image.mode[0] in "IF":  # Conversion to RGB would clip these.
        plane = Image.fromarray(np.asarray(image) if image.mode == "F" else _scaled(np.asarray(image)))
        levels = np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR))
        return np.stack([levels, levels, levels, np.ones_like(levels)], 2)
    premultiplied = image.convert("RGBA").convert("RGBa")
    return np.asarray(premultiplied.resize((width, height), Image.Resampling.BILINEAR)) / 255
