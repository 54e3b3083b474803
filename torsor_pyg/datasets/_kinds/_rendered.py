"""Numbered pictures from a known rig, one run of numbers to an object."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..._cameras import RIGS, upright_cameras
from ..._options import choose
from .._recipe import MAX_VIEWS, Evidence, ViewOptions, check_counts, rig_rotations
from .._sources import Folder, Shot, Source, entries
from ._angles import check_elevation
from ._companions import MaskFinder, holds_companions, without_companions
from ._image import SUFFIXES, read_image
from ._pictures import Colour, Direction, PictureRecipe


def numbering(path: Path) -> tuple[str, int] | None:
    """A numbered picture's name up to the number, and the number."""
    match = re.fullmatch(r"(.*?)([0-9]+)", path.stem, re.DOTALL) if path.suffix.lower() in SUFFIXES else None
    return match and (match[1], int(match[2]))


def numbered_runs(files: Iterable[Path]) -> list[list[Path]]:
    """The pictures whose names differ only in a final number, each run by ascending number."""
    runs = defaultdict(list)
    for (prefix, _), path in sorted((key, path) for path in files if (key := numbering(path))):
        runs[prefix].append(path)
    return list(runs.values())


def numbers_of(run: Iterable[Path]) -> list[int]:
    return [key[1] for key in map(numbering, run) if key]


class RenderedRecipe(PictureRecipe):
    """``cameras`` is the size of the ring. Unless it is given, most of the objects decide it."""

    kind = "rendered"
    description = "numbered pictures"

    @classmethod
    def is_asked_for(cls, options: ViewOptions) -> bool:
        return bool(options.direction)

    @classmethod
    def find(cls, folder: Folder) -> list[Source]:
        runs = numbered_runs(without_companions(folder.with_suffix(SUFFIXES)))
        return [] if not runs or holds_companions(folder) else [Source(run[0], tuple(run)) for run in runs]

    @classmethod
    def object_of(cls, file: Path) -> list[Source]:
        runs = cls.find(Folder(file.parent, entries(file.parent)))
        return [run for run in runs if file in run.files and len(run.files) > 1] or super().object_of(file)

    @classmethod
    def evidence(cls, sources: list[Source], options: ViewOptions | None) -> Evidence:
        return Evidence.SLIGHT

    @classmethod
    def thumbnail(cls, path: Path, size: int) -> np.ndarray | None:
        return read_image(path, size, gray=False, upright=True) if path.suffix.lower() in SUFFIXES else None

    @classmethod
    def evaluation_views(cls, options: ViewOptions) -> dict[str, Any]:
        return super().evaluation_views(options) | {"rig": options.rig}

    def __init__(
        self,
        num_views: int | None = None,
        rig: str | Tensor | None = None,
        direction: Direction | None = None,
        image_size: int = 32,
        mode: Colour = "rgb",
        neighbors: int | None = None,
        cameras: int | None = None,
        *,
        elevation: float | None = None,
        **options: Any,
    ) -> None:
        if rig is None or (isinstance(rig, str) and rig == "random"):
            raise ValueError(
                "These numbered pictures come with no poses, and poses are never guessed. Name the rig that took them "
                f"({', '.join(RIGS[1:])}), as in --rig ring --direction anticlockwise, or put a COLMAP model or a "
                "transforms.json in each object's folder."
            )
        self.ring = isinstance(rig, str) and rig == "ring"
        if self.ring:
            choose("direction", direction, Direction, " It is the camera's way round the ring, seen from above.")
        elif direction is not None or elevation is not None:
            raise ValueError(
                "Only the ring has a direction and an elevation. The other rigs are as camera_rig gives them."
            )
        if elevation is not None:
            check_elevation(elevation)
        self.elevation = elevation
        check_counts(num_views=num_views)
        super().__init__(num_views, MAX_VIEWS, image_size, mode, neighbors, **options)
        self.rig, self.clockwise, self.wanted = rig, direction == "clockwise", num_views
        self.cameras = cameras if self.ring else len(rig_rotations(rig, None))

    def settled_views(self) -> dict[str, Any]:
        return super().settled_views() | {"cameras": self.stored}

    def prepare(self, sources: list[Source]) -> list[Source]:
        runs = [source for source in sources if not source.shots]  # The others are single pictures.
        rotations = self._settle_rig(runs) if runs else np.zeros((0, 3, 3))
        finder = MaskFinder()
        return [
            self._with_shots(source, list(source.shots or map(Shot, source.files, rotations)), finder)
            for source in sources
        ]

    def _settle_rig(self, sources: list[Source]) -> np.ndarray:
        """Check that each run has one picture from every camera, and give the cameras."""
        self.stored = self.cameras = count = self.cameras or statistics.mode(len(source.files) for source in sources)
        self.num_views = self.wanted or count
        if self.num_views > count:
            raise ValueError(
                f"num_views is {self.num_views}, but the objects have {count} pictures each. Ask for fewer."
            )
        runs = [numbers_of(source.files) for source in sources]
        first = statistics.mode(numbers[0] for numbers in runs)
        for source, numbers in zip(sources, runs, strict=True):
            start = numbers[0] if self.ring else first  # A ring may start anywhere, since only relative poses count.
            if numbers != list(range(start, start + count)):
                raise ValueError(
                    f"The rig has {count} cameras, so {source.path} must start a run of {count} consecutive numbers "
                    f"from {start}, but its run has {len(numbers)}, from {numbers[0]} to {numbers[-1]}. Restore, "
                    "renumber or remove the object. To ask about one picture, copy it to a folder of its own."
                )
        if self.elevation is None:
            rotations = rig_rotations(self.rig, count)
        else:
            rotations = upright_cameras(np.arange(count) * 360 / count, np.array(self.elevation)).round(14)
        rotations = rotations[[-i for i in range(count)]] if self.clockwise else rotations
        self.settings = self.settings | {"rendered": rotations.tolist()}
        return rotations
