"""The masks, depth maps and smaller copies that come with photographs, and are no views themselves."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from .._sources import Folder, Shot, entries
from ._image import SUFFIXES

_PHOTOGRAPHS = re.compile(r"(?:images?|imgs?|photos|pictures|frames|rgb|colou?r|input)(?:_[0-9]+)?", re.IGNORECASE)
_COMPANIONS = re.compile(
    r"(?:mask|alpha|matte|trimap|silhouette|seg|segmentation|semantic|instance|label|annotation"
    r"|depth|disp|disparity|normal|flow|conf|confidence|albedo|thumb|thumbnail)(?:map)?s?|maps?"
)
_FOLDERS = ("masks", "mask", "maps")
_OWN_ENDINGS = ("_mask", "-mask")  # These tell a mask even among the pictures.
_ENDINGS = ("", "-map", *_OWN_ENDINGS)
_LEVELS = 3  # How far above a picture its object's folder may be.


def names_companions(name: str) -> bool:
    """Whether a word of a name is mask, depth, normal or the like."""
    return any(map(_COMPANIONS.fullmatch, re.findall(r"[a-z]+", name.lower())))


def holds_companions(folder: Folder, *, strict: bool = False) -> bool:
    """Whether its pictures belong to the photographs beside it. With ``strict``, an unclear case is an error.

    Its name alone cannot tell, since an object may be a mask or a label.
    """
    pictures = folder.with_suffix(SUFFIXES)
    for inner in (folder.path, folder.path.parent) if pictures else ():
        if inner.name != "images" and _PHOTOGRAPHS.fullmatch(inner.name) and (inner.parent / "images").is_dir():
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


def without_masks(files: list[Path]) -> tuple[Path, ...]:
    """The pictures, but for those that are named as the mask of another beside them."""
    masks = {(file.parent, file.stem + ending) for file in files for ending in _OWN_ENDINGS}
    return tuple(file for file in files if (file.parent, file.stem) not in masks)


class MaskFinder:
    """For ``images/left/2.jpg`` it tries ``masks/left/2.jpg.png``, as COLMAP has it, and then ``masks/left/2.png``."""

    def __init__(self) -> None:
        self._listed: dict[Path, dict[str, Path]] = {}

    def complete(self, shots: list[Shot]) -> list[Shot]:
        """One object's shots, each with its mask if it has one."""
        shots = [shot._replace(mask=shot.mask or self._find(shot.path)) for shot in shots]
        bare = [shot.path for shot in shots if shot.mask is None]
        if bare and len(shots) > 1 and any(map(self._list, self._folders(bare[0]))):
            warnings.warn(
                f"{len(bare)} pictures have no mask in their folder of masks, such as {bare[0]}.", stacklevel=1
            )
        return shots

    def _find(self, picture: Path) -> Path | None:
        stems = [picture.name, *(picture.stem + ending for ending in _ENDINGS)]
        places = [(folder, stem) for folder in self._folders(picture) for stem in stems]
        places += [(picture.absolute().parent, picture.stem + ending) for ending in _OWN_ENDINGS]
        return next(filter(None, (self._list(folder).get(stem) for folder, stem in places)), None)

    def _folders(self, picture: Path) -> Iterator[Path]:
        picture = picture.absolute()
        for base in picture.parents[:_LEVELS]:
            below = picture.parent.relative_to(base).parts
            for name in _FOLDERS:
                yield base.joinpath(name, *below)
                if below and _PHOTOGRAPHS.fullmatch(below[0]):
                    yield base.joinpath(name, *below[1:])

    def _list(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listed:
            self._listed[folder] = {path.stem: path for path in entries(folder) if path.suffix.lower() in SUFFIXES}
        return self._listed[folder]
