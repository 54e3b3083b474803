"""The masks, depth maps and smaller copies that come with photographs, and are no views themselves."""

import functools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._sources import Folder, Shot, entries
from ._image import SUFFIXES

_PHOTOGRAPHS = re.compile(r"(?:images?|imgs?|photos|pictures|frames|rgb|colou?r|input)(?:_[0-9]+)?", re.IGNORECASE)

_MASKS = "mask|maskcrop|alpha|matte|silhouette"
_OTHERS = (
    "trimap|seg|segmentation|semantic|instance|label|annotation|depth|disp|disparity|normal|flow|conf|confidence|albedo"
    "|thumb|thumbnail|depthcrop"
)
_FOLDERS = [form for name in ("masks", "mask", "maps") for form in (name, name.title(), name.upper())]
_LEVELS = 3  # How far above a picture its object's folder may be.


def _word(choices: str) -> re.Pattern[str]:
    """One of those words in a name, with what parts it from the rest."""
    word = rf"(?<![^\W\d_])(?:{choices})(?![^\W\d_])"
    return re.compile(rf"^{word}[-_. ]?|[-_. ]?{word}", re.IGNORECASE)


_COLOUR_WORD = _word("rgb|colou?r|image|img|frame|photo|crop")
_MASK_WORD = _word(f"(?:{_MASKS})s?")
_COMPANION_WORD = _word(f"(?:{_MASKS}|{_OTHERS})(?:[-_ ]?map)?s?|maps?")


def names_companions(name: str) -> bool:
    """Whether a word of a name is mask, depth, normal or the like."""
    return bool(_COMPANION_WORD.search(name))


def holds_companions(folder: Folder, *, strict: bool = False) -> bool:
    """Whether its pictures belong to the photographs beside it. With ``strict``, an unclear case is an error.

    Its name alone cannot tell, since an object may be a mask or a label.
    """
    pictures = folder.with_suffix(SUFFIXES)
    for inner in (folder.path, folder.path.parent) if pictures else ():
        if inner.name.lower() != "images" and _PHOTOGRAPHS.fullmatch(inner.name) and (inner.parent / "images").is_dir():
            return True
        if not names_companions(inner.name):
            continue
        beside = Folder(inner.parent, entries(inner.parent))
        stems = {path.stem for path in beside.with_suffix(SUFFIXES)}
        if any(_PHOTOGRAPHS.fullmatch(path.name) for path in beside.files):
            return True
        if any(stems.intersection(_beginnings(path.name)) for path in pictures):
            return True
        if strict and len(stems) >= len(pictures):
            raise ValueError(
                f"Cannot tell whether {inner} is an object, or belongs to the pictures beside it, whose names differ. "
                "Move those into a folder named images if they are the photographs, and otherwise away."
            )
    return False


def _beginnings(name: str) -> list[str]:
    """For ``a_mask.png``, these are ``a`` and ``a_mask``."""
    return [name[: gap.start()] for gap in re.finditer(r"[-_. ]", name)]


def without_companions(pictures: Sequence[Path]) -> tuple[Path, ...]:
    """Leave out those that are named after another beside them, such as ``a.mask.png`` or ``a_depth_0001.png``."""
    known = {(path.parent, _plain(name)) for path in pictures for name in (path.stem, path.name)}

    def is_companion(path: Path) -> bool:
        stem = path.stem
        words = list(_COMPANION_WORD.finditer(stem))
        names = [stem[: word.start()] + stem[word.end() :] for word in words]
        names += [stem[: word.start()] for word in words if word.start()]
        if stem.lower().endswith(SUFFIXES) and path.with_name(stem) in pictures:  # COLMAP's a.jpg.png
            return True
        return any((path.parent, _plain(name)) in known for name in names)

    views = tuple(path for path in pictures if not is_companion(path))
    named: dict[Path, Path] = {}
    for path in views:
        if (other := named.setdefault(path.with_suffix(""), path)) != path:
            raise ValueError(
                f"{other} and {path.name} have one name, so one may be a copy, a mask or a depth map. Move that one "
                "away, or rename it as in a_depth.png."
            )
    return views


def _plain(name: str) -> str:
    """What ``7_rgb`` shares with ``7_depth``."""
    return _COLOUR_WORD.sub("", name).lstrip("_")


class MaskFinder:
    """For ``images/left/2.jpg`` it tries ``masks/left/2.jpg.png``, as COLMAP has it, and then ``masks/left/2.png``."""

    def __init__(self) -> None:
        self._masks = functools.cache(_list_masks)

    def complete(self, shots: list[Shot]) -> list[Shot]:
        """One object's shots, each with its mask if it has one."""
        shots = [shot._replace(mask=self._find(shot)) for shot in shots]
        bare = [shot.path for shot in shots if shot.mask is None]
        if bare and len(shots) > 1 and self._masks(bare[0].absolute().parent)[0]:
            warnings.warn(
                f"{len(bare)} pictures have no mask in their folder of masks, such as {bare[0]}.", stacklevel=1
            )
        return shots

    def _find(self, shot: Shot) -> Path | None:
        if shot.mask and shot.mask.is_file():
            return shot.mask
        picture = shot.path.absolute()
        names = picture.name, picture.stem, _plain(picture.stem)
        choices = (masks.get(name) for masks in self._masks(picture.parent) for name in names)
        found = next((mask for mask in choices if mask and mask != picture), None)
        if shot.mask and not found:  # A path from another machine is no fault if the search by name succeeds.
            raise ValueError(f"The mask {shot.mask} is missing. Restore it, or remove its mask_path.")
        return found


def _list_masks(folder: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """The masks of a folder's pictures, by their pictures' names: those in folders of masks, and those among them."""
    apart: dict[str, Path] = {}
    for place in _mask_folders(folder):
        masks = Folder(place, entries(place)).with_suffix(SUFFIXES)
        by_words = {_plain(_MASK_WORD.sub("", mask.stem.removesuffix("-map"))): mask for mask in masks}
        apart = by_words | {mask.stem: mask for mask in masks} | apart

    beside = {}
    for path in Folder(folder, entries(folder)).with_suffix(SUFFIXES):
        if path.stem.lower().endswith(SUFFIXES):
            beside[path.stem] = path
        for word in _MASK_WORD.finditer(path.stem):
            beside[_plain(path.stem[: word.start()] + path.stem[word.end() :])] = path
    return apart, beside


def _mask_folders(folder: Path) -> Iterator[Path]:
    for base in (folder, *folder.parents)[:_LEVELS]:
        below = folder.relative_to(base).parts
        for name in _FOLDERS:
            yield base.joinpath(name, *below)
            if below and _PHOTOGRAPHS.fullmatch(below[0]):
                yield base.joinpath(name, *below[1:])
