"""The object in a picture: which pixels it covers, and a square round it."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from ._image import LUMA, Stored, read_stored, turn, turn_back

_MARGIN = 1.15  # The square's side, over the object's longer one.
_SPECK = 0.02  # A piece with less than this share of the largest one's area does not widen the square.
_DARKEST = 1 / 255  # The models take an exact 0 for background.
_EXACT = 1.5 / 255
_NOISE = 8 / 255  # What JPEG adds to a plain background.
# Lossy formats also ring round an edge, by up to this share of its contrast and for so many pixels.
_LOSSY = (".jpg", ".jpeg", ".webp", ".heic", ".heif")
_RINGING = 0.15
_BLOCK = 16
_PLAIN_SHARE = 0.9  # Of the border, which an object may touch.
_NEARLY_WHITE = 15 / 16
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

    kept = alpha >= 0.5 * alpha.max()
    # COLMAP's and nerfstudio's masks mark what to ignore, which need not be all of the background.
    may_ignore = mask is not None and (not upright or mask.stem == path.name)
    if mask is not None:
        marked = _read_mask(mask, path, stored, upright, side)
        hidden = ~marked[len(marked) // 2, marked.shape[1] // 2] if may_ignore else ~marked.all()
        if hidden and _border(marked).all():
            raise ValueError(f"The mask {mask} keeps its picture's whole border, and hides what is inside. Invert it.")
        kept &= marked

    covered = kept
    is_outline = _border(kept).mean() <= 0.5
    if kept.any() and (may_ignore or not is_outline):
        plain = _plain_background(colour, np.ones_like(kept) if is_outline else kept, path.suffix.lower() in _LOSSY)
        rim = kept & ~ndimage.binary_erosion(kept)
        if not is_outline or plain[rim].mean() >= _PLAIN_SHARE:
            covered = kept & ~plain
    if not covered.any() or not alpha.any():
        raise ValueError(f"{mask or path} leaves nothing of the picture. Mend it, or remove the picture.")

    masked = bool(is_outline or (covered != kept).any())
    centre, width = _square(covered) if masked else (np.array(covered.shape) / 2, max(covered.shape))
    square = _resample(colour @ LUMA[:, None] if gray else colour, covered, centre, width, size)
    remaining = 1 if upright or stored.orientation not in _ROTATIONS else stored.orientation
    square = turn(square, remaining).transpose(2, 0, 1)
    rows, columns = covered.shape
    return Cutout(square, masked, centre[::-1] / (columns, rows), columns / rows, _roll(remaining))


def _read_mask(path: Path, picture: Path, stored: Stored, upright: bool, side: int) -> np.ndarray:
    """A mask lies as the picture is used, unless its own tag or its proportions say otherwise."""
    convert = functools.partial(_marked, zero_only=path.stem == picture.name)
    pixels, orientation = read_stored(path, side, convert=convert)
    levels = pixels[:, :, 0]
    used = turn(stored.pixels, stored.orientation if upright else 1).shape[:2]

    choices = [turn(levels, orientation if upright else 1)]
    choices.append((turn if upright else turn_back)(levels, stored.orientation))
    for choice in choices:
        height, width = choice.shape
        if abs(height * used[1] - width * used[0]) <= max(height, width) + max(used):  # Each side was rounded.
            resized = F.interpolate(torch.tensor(choice.copy())[None, None], used, mode="bilinear")[0, 0].numpy()
            return (resized >= 0.5 * levels.max()) & (resized > 0)
    raise ValueError(f"The mask {path} has other proportions than its picture, {picture}. Export both again.")


def _marked(mask: Image.Image, zero_only: bool) -> Image.Image:
    """White where a mask keeps its picture. It is opaque there, or has a label, or is light if it has soft edges."""
    if mask.mode[0] in "IF":
        levels = np.asarray(mask)
        white = 1 if mask.mode == "F" else 65535
        is_grey = True
    else:
        red, green, blue, alpha = map(np.asarray, mask.convert("RGBA").split())
        if alpha.min() < 128:
            return Image.fromarray(alpha > alpha.max() // 2)
        levels = np.maximum(np.maximum(red, green), blue)
        if mask.mode == "P" and levels.all():  # No colour of the palette is black, so the labels themselves tell.
            levels = np.asarray(mask)
        white = 255
        is_grey = bool((red == green).all() and (green == blue).all())

    # Soft edges and the noise of compression give many shades near white, and labels do not.
    is_soft = is_grey and len(np.unique(levels[levels >= _NEARLY_WHITE * white])) > 2
    if mask.format in ("JPEG", "HEIF") or (is_soft and not zero_only):
        return Image.fromarray(levels > levels.max() / 2)
    void = (np.asarray(mask) if mask.mode == "P" else levels) == 255
    labelled = (levels > 0) & ~void
    if not zero_only and 0 < void.sum() < labelled.sum():  # PASCAL VOC draws an outline of 255 round its labels.
        around = ndimage.binary_dilation(labelled) & ~labelled
        if void[around].mean() >= _PLAIN_SHARE and (ndimage.binary_dilation(void) & (levels == 0)).any():
            return Image.fromarray(labelled)
    return Image.fromarray(levels > 0)


def _border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _plain_background(colour: np.ndarray, kept: np.ndarray, is_lossy: bool) -> np.ndarray:
    """The pixels of a white, grey or black background. There are none unless the kept border has one such colour."""
    border = _border(colour)[_border(kept)]
    shade = np.median(border, axis=0)
    noise = abs(border - shade).max(1)
    if np.ptp(shade) > _NOISE or (noise <= _NOISE).mean() < _PLAIN_SHARE:
        return np.zeros_like(kept)

    distance = abs(colour - shade).max(2) * kept
    exact = distance <= _EXACT
    # A faint difference is the object's if the border is cleaner than that, and it is no speckle, as JPEG's is.
    faint = ndimage.binary_opening(distance > _EXACT + 3 * np.quantile(noise, _PLAIN_SHARE), np.ones((3, 3)))
    near = (distance <= _NOISE) & ~faint
    if is_lossy:
        ringing = distance <= _RINGING * ndimage.maximum_filter(distance, 2 * _BLOCK + 1)
        pale = faint & (distance <= _NOISE)
        near |= ringing & ~ndimage.binary_propagation(pale & ~ringing, mask=pale)  # A pale object reaches further.
    inside = ndimage.binary_fill_holes(~near)
    # Where the object encloses some background, as a handle does, that is wider than a contour of its shading.
    holes = ndimage.binary_propagation(ndimage.binary_erosion(exact & inside), mask=near & inside)
    background = ~inside | holes
    return background & ~background.all()


def _square(covered: np.ndarray) -> tuple[np.ndarray, float]:
    """The row and column of its centre, and its side."""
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
