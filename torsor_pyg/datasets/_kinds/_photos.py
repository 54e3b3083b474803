"""Photographs, one folder to an object, with a pose for all, some or none of them."""

import itertools
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..._cameras import upright_cameras
from ..._options import choose
from ...io._internal import PARSERS
from .._recipe import Evidence, ViewOptions, check_counts
from .._sources import Folder, Shot, Source, entries, name_below, walk
from ._angles import AnglePattern
from ._companions import MaskFinder, holds_companions, without_companions
from ._image import SUFFIXES, read_image
from ._matching import name_parts
from ._pictures import Colour, Direction, PictureRecipe
from ._pose_files import Capture, Frame, angle_table, has_pose_file, read_capture, table_frames
from ._rendered import numbered_runs, numbers_of

_DEFAULT_VIEWS = 64
_TABLE_LEVELS = 4  # How far above an object's folder a table for many objects may lie.

_Tables = dict[Path, dict[tuple[str, ...], Frame]]  # The rows of each table that has been read, by their names.


class PhotoRecipe(PictureRecipe):
    """A source with no ``files`` yet is a folder with a pose file. The arguments are `PhotoMultiView`'s."""

    kind = "photos"
    description = "folders of photographs"
    counts_vary = True
    _are_queries = False

    @classmethod
    def is_asked_for(cls, options: ViewOptions) -> bool:
        return options.angles is not None

    @classmethod
    def claim(cls, folder: Path) -> Source | None:
        if not has_pose_file(folder) or (angle_table(folder) and _holds_several(folder)):
            return None
        return Source(folder, ())

    @classmethod
    def find(cls, folder: Folder) -> list[Source]:
        pictures = without_companions(folder.with_suffix(SUFFIXES))
        if not pictures or holds_companions(folder):
            return []
        return [Source(folder.path.parent if folder.path.name.lower() == "images" else folder.path, pictures)]

    @classmethod
    def evidence(cls, sources: list[Source], options: ViewOptions | None) -> Evidence:
        if any(not source.files for source in sources):
            return Evidence.CERTAIN
        return Evidence.WEAK if options and options.unposed and not options.rig else Evidence.NONE

    @classmethod
    def passed_over(cls, root: Path, folders: list[Folder]) -> dict[str, list[Path]]:
        meshes = [path for folder in folders for path in folder.with_suffix(PARSERS)]
        return super().passed_over(root, folders) | {"meshes, since this is read as photographs": meshes}

    @classmethod
    def advice(cls, path: Path) -> str | None:
        return f"For these photographs, give their whole folder, {path.parent}." if has_pose_file(path.parent) else None

    @classmethod
    def thumbnail(cls, path: Path, size: int) -> np.ndarray | None:
        if not path.is_dir():
            return None
        if has_pose_file(path):
            with warnings.catch_warnings(action="ignore"):  # Reading the object gave those.
                pictures = [shot.path for shot in read_capture(path, lenses=False).shots]
        else:
            pictures = [file for folder in walk(path) for source in cls.find(folder) for file in source.files]
        return read_image(pictures[len(pictures) // 2], size, gray=False, upright=True) if pictures else None

    @classmethod
    def evaluation_views(cls, options: ViewOptions) -> dict[str, Any]:
        if options.rig:
            raise ValueError(
                "These are photographs, which bring their own poses. Leave out rig, and EMVN, which needs one."
            )
        own = {"num_views": options.num_views or 12, "unposed": options.unposed, "angles": options.angles}
        return super().evaluation_views(options) | own

    def __init__(
        self,
        num_views: int | None = None,
        image_size: int = 32,
        mode: Colour = "rgb",
        neighbors: int | None = None,
        stored_views: int | None = None,
        *,
        unposed: bool = False,
        angles: str | None = None,
        elevation: float | None = None,
        direction: Direction | None = None,
        **options: Any,
    ) -> None:
        check_counts(num_views=num_views, stored_views=stored_views)
        num_views = num_views or min(_DEFAULT_VIEWS, stored_views or _DEFAULT_VIEWS)
        super().__init__(num_views, stored_views or num_views, image_size, mode, neighbors, **options)
        if angles is None and (elevation is not None or direction is not None):
            raise ValueError("elevation and direction describe a ring or a pattern. Give --rig ring, or --angles.")
        choose("direction", direction or "anticlockwise", Direction)
        self.pattern = None if angles is None else AnglePattern(angles, elevation, direction == "clockwise")
        self.unposed = unposed
        self.settings |= {"photos": self.stored, "angles": [angles, elevation, direction]}

    def training_views(self, options: ViewOptions) -> dict[str, Any]:
        stored = max(options.stored_views, self.num_views, options.step_views or 1)
        return super().training_views(options) | {"stored_views": stored}

    def select(self, sources: list[Source], *, queries: bool) -> list[Source]:
        # Pictures beside an object's images/, or beside other objects' folders, are previews and the like.
        homes = {source.files[0].parent if source.files else source.path for source in sources}
        above = {folder for home in homes for folder in home.parents}
        strays = {each.files for each in sources if each.files and not each.shots and each.files[0].parent in above}
        for files in strays:
            _check_strays(files, sources)
        if many := [file for files in strays if len(files) > 1 for file in files]:
            warnings.warn(
                f"Skipped {len(many)} pictures that lie beside folders of them, such as {min(many)}.", stacklevel=1
            )
        sources = [part for source in sources if source.files not in strays for part in self._part(source)]
        self._are_queries = queries
        if queries:
            self.unposed |= any(source.files for source in sources)
            return super().select(sources, queries=True)

        loose = [source for source in sources if source.files]
        if self.pattern and loose and not any(self.pattern.angles(file) for source in loose for file in source.files):
            raise ValueError(
                f"No picture's name ends as the pattern {self.pattern.pattern!r} says. One is {loose[0].files[0].name}."
            )
        if self.unposed or self.pattern:
            return sources
        bare = [source.path for source in loose if not _table_above(source.files[0])]
        if len(bare) == len(sources):
            raise ValueError(
                f"No folder of pictures has a pose file, such as {bare[0]}. Add poses, or do without them: pass "
                "unposed=True, or leave out --skip-unposed."
            )
        if bare:
            warnings.warn(
                f"Skipped {len(bare)} folders of pictures with no pose file, such as {bare[0]}.", stacklevel=1
            )
        return [source for source in sources if source.path not in set(bare)]

    def apart(self, source: Source) -> list[Source]:
        if not source.files or any(shot.rotation is not None for shot in self._capture(source, {}).shots):
            return [source]
        return [alone for file in source.files for alone in self.object_of(file)]

    def _part(self, source: Source) -> list[Source]:
        """A folder holds several objects if their names say so: each with its angles, or with the very same numbers."""
        if len(source.files) < 4 or source.files[0].parent != source.path:
            return [source]
        if self.pattern:
            by_prefix = defaultdict(list)
            for file in source.files:
                by_prefix[self.pattern.prefix(file)].append(file)
            groups = [] if None in by_prefix else list(by_prefix.values())
        else:
            groups = numbered_runs(source.files)
            first = numbers_of(groups[0]) if groups else [0]
            if any(numbers_of(run) != list(range(first[0], first[0] + len(first))) for run in groups):
                return [source]
        if len(groups) < 2 or min(map(len, groups)) < 2 or sum(map(len, groups)) < len(source.files):
            return [source]
        return [Source(group[0], tuple(group)) for group in groups]

    def prepare(self, sources: list[Source]) -> list[Source]:
        finder = MaskFinder()
        tables: _Tables = {}
        prepared = []
        lacking = False
        for source in sources:
            shots, files = self._capture(source, tables)
            if not self.unposed and not source.shots:
                shots = _only_posed(source, shots)
            lacking |= len(shots) > 1 and any(shot.rotation is None for shot in shots)
            chosen = [shots[i] for i in self.choose(len(shots), self.stored)]
            chosen.sort(key=lambda shot: shot.rotation is None)  # A graph's frame is that of its first view.
            prepared.append(self._with_shots(source, chosen, finder, files))
        if lacking:
            has_poses = any(shot.rotation is not None for source in prepared for shot in source.shots)
            advice = "Poses can come from COLMAP, a transforms.json, a poses.csv, --angles or --rig."
            if self._are_queries and any(len(source.shots) > 1 for source in prepared):
                advice += " A folder's pictures count as one object. For an answer about each, name the files."
            warnings.warn(
                f"{'Some' if has_poses else 'All'} pictures lack a pose. They are taken as views with no edges, and no "
                f"pose is guessed. {advice}",
                stacklevel=1,
            )
        self.stored = max(len(source.shots) for source in prepared)
        return prepared

    def _capture(self, source: Source, tables: _Tables) -> Capture:
        if source.shots:
            return Capture(list(source.shots), [])
        if not source.files:
            return read_capture(source.path, lenses=self.masks)
        if self.pattern:
            angles = {file: self.pattern.angles(file) for file in source.files}
            return Capture([Shot(file, at and upright_cameras(*map(np.array, at))) for file, at in angles.items()], [])
        if (table := _table_above(source.files[0])) is None:
            return Capture(list(map(Shot, source.files)), [])
        if table not in tables:
            tables[table] = {name_parts(frame.name): frame for frame in table_frames(table)}
        rows = [tables[table].get(name_parts(name_below(table.parent, file.absolute()))) for file in source.files]
        return Capture(
            [Shot(file, row and row.rotation) for file, row in zip(source.files, rows, strict=True)], [table]
        )


def _check_strays(pictures: tuple[Path, ...], sources: list[Source]) -> None:
    """Previews are fewer than the photographs below them. Other pictures may be the object, with extras in a folder."""
    if len(pictures) < 2:
        return
    folder = pictures[0].parent
    below = [each for each in sources if each.files != pictures and each.path.is_relative_to(folder)]
    if all(each.files for each in below) and sum(len(each.files) for each in below) <= len(pictures):
        raise ValueError(
            f"Cannot tell whether the pictures in {folder} are an object, or those in {below[0].files[0].parent}. Move "
            "away those that are none, or give each object a folder of its own."
        )


def _only_posed(source: Source, shots: list[Shot]) -> list[Shot]:
    unposed = [shot.path for shot in shots if shot.rotation is None]
    if len(unposed) == len(shots):
        raise ValueError(f"No picture of {source.path} has a pose. Give their poses, or remove the object.")
    if unposed:
        warnings.warn(f"Skipped {len(unposed)} pictures with no pose, such as {unposed[0]}.", stacklevel=5)
    return [shot for shot in shots if shot.rotation is not None]


def _table_above(picture: Path) -> Path | None:
    tables = map(angle_table, picture.absolute().parents[: 1 + _TABLE_LEVELS])
    return next(filter(None, tables), None)


def _holds_several(folder: Path) -> bool:
    """Whether a folder with a table is a class or a dataset: its pictures lie in several folders, none named images."""
    if any(path.suffix.lower() in SUFFIXES or path.name.lower() == "images" for path in entries(folder)):
        return False
    homes = (inside for inside in walk(folder) if PhotoRecipe.find(inside))
    return len(list(itertools.islice(homes, 2))) > 1
