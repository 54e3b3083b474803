"""Objects on disk, and the folders that they lie in."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._files import hash_files
from ..io._internal import Lens, geometry_files


class Shot(NamedTuple):
    """One picture.

    Attributes:
        path: Its file.
        rotation: From the world to its camera, if that is known.
        upright: Whether the rotation describes the picture after it is turned as its EXIF orientation says.
        lens: Its camera's intrinsics, if those are known.
        mask: The file that marks the object's pixels, if there is one.
    """

    path: Path
    rotation: np.ndarray | None = None
    upright: bool = True
    lens: Lens | None = None
    mask: Path | None = None


class Source(NamedTuple):
    """One object.

    Attributes:
        path: The mesh, the folder of photographs, or the first of the numbered pictures.
        files: Everything that its views are made from. Pictures come first.
        name: What seeds its random cameras.
        rotations: The pictures' world-to-camera rotations.
        shots: What is known of each picture.
    """

    path: Path
    files: tuple[Path, ...]
    name: str = ""
    rotations: np.ndarray | None = None
    shots: tuple[Shot, ...] = ()

    def all_files(self) -> tuple[Path, ...]:
        """Its files, and those in which a mesh keeps its geometry. Finding these reads the mesh."""
        return (*self.files, *geometry_files(self.path))

    def content(self) -> str:
        """A hash of all its files' bytes, in 32 hexadecimal digits."""
        return hash_files(self.all_files())


class Folder(NamedTuple):
    """A folder, and the files that lie directly in it."""

    path: Path
    files: list[Path]

    def with_suffix(self, suffixes: Container[str]) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]


def name_below(folder: Path, path: Path) -> str:
    """The way from a folder down to a path, or the whole path if it lies elsewhere."""
    depth = len(folder.parts)
    return "/".join(path.parts[depth:]) if path.parts[:depth] == folder.parts else path.as_posix()


def entries(folder: Path) -> list[Path]:
    """Sorted, without what file managers and archivers leave behind."""
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
    return [folder / name for name in sorted(names) if not name.startswith((".", "__MACOSX"))]


def walk(path: Path, stop: Callable[[Path], bool] | None = None, above: tuple[Path, ...] = ()) -> Iterator[Folder]:
    """Each folder, parents first, but none at or below one where ``stop`` holds. Links are followed, unless upwards."""
    real = path.resolve()
    if any(folder.is_relative_to(real) for folder in above) or (stop and stop(path)):
        return
    is_folder = {entry: entry.is_dir() for entry in entries(path)}
    yield Folder(path, [entry for entry in is_folder if not is_folder[entry]])
    for entry in is_folder:
        if is_folder[entry]:
            yield from walk(entry, stop, (*above, real))


def same_objects(sources: Sequence[Source]) -> list[list[int]]:
    """For each object, the numbers of the sources that linked folders make of it. One that needs no link is first."""
    resolve = functools.cache(Path.resolve)
    groups: dict[tuple[Path, str], list[int]] = defaultdict(list)
    for number, source in enumerate(sources):
        is_file = source.path in source.files[:1]
        folder = source.path.parent if is_file else source.path
        group = groups[resolve(folder), source.path.name if is_file else ""]
        group.insert(0 if group and folder.absolute() == resolve(folder) else len(group), number)
    return list(groups.values())
