"""What the recipes of photographs and of rendered views share."""

import hashlib
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..._cameras import check_size
from ..._options import check_count, choose
from .._recipe import Recipe, ViewOptions
from .._sources import Folder, Shot, Source
from ._companions import MaskFinder, holds_companions
from ._cutout import Cutout, read_cutout
from ._image import SUFFIXES, read_image
from ._jitter import jitter

Colour = Literal["rgb", "gray"]
Direction = Literal["anticlockwise", "clockwise"]
Masked = Literal["all", "some", "none"]

_MOST_COPIES = 64
_NO_POSE = np.full((3, 3), np.nan)


class PictureRecipe(Recipe):
    """Reads the shots of a prepared source. A picture with no pose has NaN for its rotation.

    Args:
        masks: Take each picture's background away, and crop to the object.
        saw_masks: How many of a model's training pictures lost a background in that way.
        copies: How many jittered copies of the pictures are stored after the plain ones, as further orientations.
    """

    is_pictures = True

    @classmethod
    def object_of(cls, file: Path) -> list[Source]:
        return [Source(file, (file,), shots=(Shot(file),))] if file.suffix.lower() in SUFFIXES else []

    @classmethod
    def passed_over(cls, root: Path, folders: list[Folder]) -> dict[str, list[Path]]:
        for folder in folders[1:]:
            holds_companions(folder, strict=True)
        return {}

    @classmethod
    def evaluation_views(cls, options: ViewOptions) -> dict[str, Any]:
        own = {"mode": options.mode or "rgb", "masks": options.masks}
        own |= {"direction": options.direction, "elevation": options.elevation}
        return super().evaluation_views(options) | own

    def __init__(
        self,
        num_views: int | None,
        stored: int,
        image_size: int,
        mode: Colour,
        neighbors: int | None,
        *,
        masks: bool = False,
        saw_masks: Masked | None = None,
        copies: int = 0,
    ) -> None:
        check_size(image_size)
        choose("mode", mode, Colour, " Pictures have no depth.")
        check_count("augmented_copies", copies, 0, _MOST_COPIES)
        if masks not in (True, False):
            raise ValueError(f"masks must be True or False, got {masks!r}. They are found by their names.")
        super().__init__(num_views, stored, 3 if mode == "rgb" else 1, image_size, neighbors)
        self.masks = masks
        self.saw_masks = saw_masks
        self.orientations = 1 + copies
        self.settings = {"image": self.image_shape, "masks": masks, "copies": copies}
        self._has_warned = False

    def training_views(self, options: ViewOptions) -> dict[str, Any]:
        return super().training_views(options) | {"copies": options.copies}

    def settled_views(self) -> dict[str, Any]:
        return super().settled_views() | {"saw_masks": self.saw_masks}

    def _with_shots(self, source: Source, shots: list[Shot], finder: MaskFinder, files: Iterable[Path] = ()) -> Source:
        """The prepared source of these pictures, whose poses came from those files."""
        shots = finder.complete(shots) if self.masks else shots
        masks = [shot.mask for shot in shots if shot.mask and self.masks]
        rotations = np.stack([_NO_POSE if shot.rotation is None else shot.rotation for shot in shots])
        self.lacks_poses |= any(shot.rotation is None for shot in shots)
        pictures = [shot.path for shot in shots]
        return source._replace(files=(*pictures, *files, *masks), rotations=rotations, shots=tuple(shots))

    def record(self, source: Source) -> np.dtype:
        return np.dtype([*super().record(source).descr, ("masked", "?", (len(source.shots),))])

    def make(self, source: Source) -> np.void:
        images, rotations, masked = self._read(source)
        record = self._fill(source, images, rotations)
        record["masked"] = masked
        return record

    def views(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        return self._read(source)[:2]

    def _read(self, source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        plain, rotations, masked = map(np.stack, zip(*map(self._read_shot, source.shots), strict=True))
        random = np.random.default_rng(int.from_bytes(hashlib.sha256(os.fsencode(source.name)).digest()))
        images = [plain, *(jitter(plain, random) for _ in range(1, self.orientations))]
        return np.stack(images), np.stack([rotations] * self.orientations), masked

    def _read_shot(self, shot: Shot) -> tuple[np.ndarray, np.ndarray, bool]:
        channels, size, _ = self.image_shape
        rotation = _NO_POSE if shot.rotation is None else shot.rotation
        if not self.masks:
            return read_image(shot.path, size, gray=channels == 1, upright=shot.upright), rotation, False
        cutout = read_cutout(shot.path, shot.mask, size, gray=channels == 1, upright=shot.upright)
        if _lies_across(cutout, shot):  # The poses were found on copies that had been turned upright.
            cutout = read_cutout(shot.path, shot.mask, size, gray=channels == 1, upright=True)
        if _lies_across(cutout, shot):
            raise ValueError(
                f"{shot.path} lies on its side, by the width and height of its camera in the pose file. Give the "
                "picture that the pose was found on."
            )
        if shot.lens is not None:  # The square is what a camera would see that had turned to face the object.
            rotation = shot.lens.facing(cutout.centre, cutout.aspect) @ rotation
        return cutout.pixels, cutout.roll @ rotation, cutout.masked

    def inspect(self, made: Iterable[tuple[Source, np.void]]) -> None:
        """Pictures that are not masked as those of the training were get one warning."""
        if self.saw_masks not in ("all", "none") or self._has_warned:
            return
        examples = {
            bool(masked): shot.path
            for source, record in made
            for shot, masked in zip(source.shots, record["masked"], strict=True)
        }
        if self.saw_masks == "all" and False in examples:
            fault = f"{examples[False]} has no mask, alpha or plain background, but every training picture had one"
            fix = "Put its mask in a folder named masks beside it, or train with --no-masks"
        elif self.saw_masks == "none" and True in examples:
            fault = f"{examples[True]} has a mask, alpha or a plain background, but no training picture had one"
            fix = "Give it with its background, or train on masked pictures"
        else:
            return
        self._has_warned = True
        warnings.warn(f"{fault}. The answers for it, and for any others like it, are less sure. {fix}.", stacklevel=1)

    def learn(self, made: Iterable[tuple[Source, np.void]]) -> None:
        if self.masks:
            masked = np.concatenate([record["masked"] for _, record in made])
            self.saw_masks = "all" if masked.all() else "some" if masked.any() else "none"


def _lies_across(cutout: Cutout, shot: Shot) -> bool:
    """Whether one of a picture and its camera is in portrait, and the other in landscape."""
    if shot.lens is None or shot.lens.aspect is None:
        return False
    return math.log(cutout.aspect) * math.log(shot.lens.aspect) < -1e-3
