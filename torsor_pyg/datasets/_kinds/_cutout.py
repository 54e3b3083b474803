"""The object in a picture: which pixels it covers, and a square round it."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from ._image import LUMA, Stored, read_stored, turn, turn_back

_MARGIN = 1.15  # The square's side, over the object's longer one.
_SPECK = 0.02  # A piece with less than this share of the largest one's area does not widen the square.
_DARKEST = 1 / 255  # The models take an exact 0 for background.
_EXACT = 1.5 / 255
_NOISE = 8 / 255  # What JPEG adds to a plain background.
_PLAIN_SHARE = 0.9  # Of the border, which an object may touch.
_ROTATIONS = (1, 3, 6, 8)  # The EXIF orientations that mirror nothing.


class Cutout(NamedTuple):
    """An upright square of a picture.

    Attributes:
        pixels: ``[1 or 3, size, size]`` in [0, 1]. The background, and nothing else, is 0.
        masked: Whether a background was taken away.
        centre: Where the square's centre is in the picture that the pose describes, as shares of its width and height.
        aspect: That picture's width over its height.
        roll: From the axes of that picture to those of the square, ``[3, 3]``.
    """

    pixels: np.ndarray
    masked: bool
    centre: np.ndarray
    aspect: float
    roll: np.ndarray


def read_cutout(path: Path, mask: Path | None, size: int, *, gray: bool, upright: bool) -> Cutout:
    """Take the background away, as the mask, the alpha or a plain colour tells it, and crop to what is left.

    Args:
        path: The picture.
        mask: Its mask, if it has one.
        size: The square's side.
        gray: Give one channel.
        upright: Whether the pose describes the picture as a viewer shows it, and not its stored pixels.
    """
    side = max(512, 8 * size)
    stored = read_stored(path, side)
    pixels = turn(stored.pixels, stored.orientation) if upright else stored.pixels
    alpha = pixels[:, :, 3]
    colour = pixels[:, :, :3] / alpha[:, :, None].clip(min=_DARKEST)

    covered = alpha >= 0.5 * alpha.max()
    if mask is not None:
        kept = _read_mask(mask, path, stored, upright, side)
        if _border(kept).all() and not kept[len(kept) // 2, kept.shape[1] // 2]:
            warnings.warn(
                f"A mask in {mask.parent} keeps its picture's whole border and hides the centre. The object must be "
                "light: invert the mask if it is dark.",
                stacklevel=1,
            )
        covered &= kept
    elif covered.all():
        covered = ~_plain_background(colour)
    if not covered.any() or not alpha.any():
        raise ValueError(f"{mask or path} leaves nothing of the picture. Mend it, or remove the picture.")

    centre, width = _square(covered)
    square = _resample(colour @ LUMA[:, None] if gray else colour, covered, centre, width, size)
    remaining = 1 if upright or stored.orientation not in _ROTATIONS else stored.orientation
    square = turn(square, remaining).transpose(2, 0, 1)
    rows, columns = covered.shape
    return Cutout(square, not covered.all(), centre[::-1] / (columns, rows), columns / rows, _roll(remaining))


def _read_mask(path: Path, picture: Path, stored: Stored, upright: bool, side: int) -> np.ndarray:
    """A mask lies as the picture is used, unless its own tag or its proportions say otherwise."""
    pixels, orientation = read_stored(path, side)
    alpha = pixels[:, :, 3]
    levels = alpha if alpha.min() < 0.5 else pixels[:, :, :3].max(2)
    used = turn(stored.pixels, stored.orientation if upright else 1).shape[:2]

    choices = [turn(levels, orientation if upright else 1)]
    choices.append((turn if upright else turn_back)(levels, stored.orientation))
    for choice in choices:
        height, width = choice.shape
        if abs(height * used[1] - width * used[0]) <= max(height, width) + max(used):  # Each side was rounded.
            resized = F.interpolate(torch.tensor(choice.copy())[None, None], used, mode="bilinear")[0, 0].numpy()
            return (resized >= 0.5 * levels.max()) & (resized > 0)
    raise ValueError(f"The mask {path} has other proportions than its picture, {picture}. Export both again.")


def _border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _plain_background(colour: np.ndarray) -> np.ndarray:
    """The pixels of a white, grey or black background. There are none unless the border has one such colour."""
    border = _border(colour)
    shade = np.median(border, axis=0)
    if np.ptp(shade) > _NOISE or (abs(border - shade).max(1) <= _NOISE).mean() < _PLAIN_SHARE:
        return np.zeros(colour.shape[:2], bool)

    distance = abs(colour - shade).max(2)
    exact = distance <= _EXACT
    near = distance <= _NOISE
    inside = ndimage.binary_fill_holes(~near)
    # Where the object encloses some background, as a handle does, that is wider than a contour of its shading.
    holes = ndimage.binary_propagation(ndimage.binary_erosion(exact & inside), mask=near & inside)
    background = ~inside | holes
    return background & ~background.all()


def _square(covered: np.ndarray) -> tuple[np.ndarray, float]:
    """The row and column of its centre, and its side. A picture with no background gets no margin."""
    if covered.all():
        return np.array(covered.shape) / 2, max(covered.shape)
    pieces, _ = ndimage.label(covered, np.ones((3, 3)))
    areas = np.bincount(pieces[covered])
    solid = covered & (areas >= _SPECK * areas.max())[pieces]
    (box,) = ndimage.find_objects(solid.view(np.uint8))
    start, stop = np.array([(span.start, span.stop) for span in box]).T
    return (start + stop) / 2, _MARGIN * (stop - start).max()


def _resample(colour: np.ndarray, covered: np.ndarray, centre: np.ndarray, width: float, size: int) -> np.ndarray:
    """The square as ``[size, size, C]``. No colour of the background bleeds into the object."""
    side = round(width)
    top, left = np.floor(centre - side / 2 + 0.5).astype(int)
    layers = torch.tensor(np.dstack([colour * covered[:, :, None], covered]), dtype=torch.float32).permute(2, 0, 1)
    layers = F.pad(layers, [-left, left + side - covered.shape[1], -top, top + side - covered.shape[0]])
    square = F.interpolate(layers[None], (size, size), mode="bicubic", antialias=True)[0].permute(1, 2, 0).numpy()
    cover = square[:, :, -1:]
    # Thin parts, such as a chair's legs, cover little of a pixel in a small square.
    return np.where(cover > 0.25, (square[:, :, :-1] / cover.clip(min=0.25)).clip(_DARKEST, 1), 0)


def _roll(orientation: int) -> np.ndarray:
    """In a camera's axes, with x to the right and y down, a clockwise quarter turn takes x to y."""
    quarters = {1: 0, 6: 1, 3: 2, 8: 3}[orientation]
    return np.linalg.matrix_power(np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]), quarters)
