"""Finding the meshes that are one shape, however they are turned, moved or cut into triangles."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations, product
from numbers import Real
from pathlib import Path
from typing import NamedTuple, Never

import numpy as np
import torch
import xxhash
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor
from tqdm.auto import tqdm

from .._files import reading
from .._tasks import Paths, each_path, refuse_unreadable
from ..datasets._internal import find_objects, make_recipe
from ..io._internal import read_arrays
from ._appearance import read_appearance
from ._checkpoint import Checkpoint
from ._index import normal_path
from ._pairing import SAME, Link, Pairing, Shapes
from ._surface import Surface

MIN_TOLERANCE = 1e-6
MAX_TOLERANCE = 0.1


class Duplicate(NamedTuple):
    """Two files of one shape. ``scale * pos @ rotation.T + shift`` lays the object on the match.

    Attributes:
        object: The one whose path sorts first.
        match: The other.
        distance: The largest distance that was found between the surfaces, as a share of their mean width. For two
            copies of a third file it may be a bound: the sum of their distances from that one.
        rotation: ``[3, 3]``, in float64. If ``mirrored``, its determinant is -1.
        shift: ``[3]``, in float64.
        scale: 1, unless any size was allowed.
        mirrored: Whether only the object's mirror image fits.
        group: Files that duplicates join share a number, from 1. A near miss has None.
        sizes: The mean widths of the object and of the match, each in its file's unit.
        triangles: How many each has.
        materials_differ: Whether their materials, textures or colours do. None if some could not be read.
        uvs_differ: The same for their texture coordinates.
    """

    object: Path
    match: Path
    distance: float
    rotation: Tensor
    shift: Tensor
    scale: float
    mirrored: bool
    group: int | None = None
    sizes: tuple[float, float] = (0.0, 0.0)
    triangles: tuple[int, int] = (0, 0)
    materials_differ: bool | None = None
    uvs_differ: bool | None = None


def find_duplicates(
    paths: Paths,
    *_misplaced: Never,
    tolerance: float = 0.005,
    near: float | None = None,
    mirrors: bool = False,
    any_size: bool = False,
    progress: bool = False,
    skip_bad: bool = False,
) -> list[Duplicate]:
    """The pairs of meshes that are the same shape, group by group, and then any near misses.

    Args:
        paths: Meshes, or folders with any number of them. A file counts once, however many links lead to it.
        tolerance: How far either surface may be from the other at any point, as a share of their mean width. Thin
            parts must also agree in thickness, to within 16 times this share of it.
        near: Also give the pairs that are within this larger tolerance, whatever their thickness. They have no group.
        mirrors: Count a mirror image as the same shape.
        any_size: Count a scaled copy as the same shape.
        progress: Show progress bars when it takes a while.
        skip_bad: Leave out the meshes that cannot be read, with a warning for each.

    Example:
        >>> import trimesh
        >>> _ = trimesh.creation.box((1, 2, 3)).export("box.off")
        >>> _ = trimesh.creation.box((3, 1, 2)).subdivide().export("turned.stl")
        >>> (pair,) = find_duplicates(["box.off", "turned.stl"])
        >>> pair.match.name, pair.group, pair.triangles
        ('turned.stl', 1, (12, 48))
    """
    if _misplaced or isinstance(paths, Checkpoint):
        raise TypeError(
            "find_duplicates needs no model, and takes one positional argument. Call find_duplicates(paths), with "
            "several paths in a list and the options by name."
        )
    if not isinstance(tolerance, Real) or not MIN_TOLERANCE <= tolerance <= MAX_TOLERANCE:
        raise ValueError(
            f"tolerance is a share of an object's width, from {MIN_TOLERANCE} to {MAX_TOLERANCE}, got {tolerance!r}."
        )
    if near is not None and (not isinstance(near, Real) or not tolerance <= near <= MAX_TOLERANCE):
        raise ValueError(
            f"near is a share of an object's width, from the tolerance, {tolerance}, to {MAX_TOLERANCE}, got {near!r}."
        )
    given = each_path(paths)
    shapes, numbers = _read(_distinct_files(given), progress, skip_bad)

    def links(limit: float, walls: bool) -> dict[tuple[Path, Path], Link]:
        pairing = Pairing(shapes, limit, mirrors=mirrors, any_size=any_size, walls=walls)
        return dict(_between_files(pairing.pairs(progress), numbers))

    duplicates = links(tolerance, walls=True)
    groups = _groups(sorted(duplicates))
    misses = {} if near is None else links(near, walls=False)
    appearance = cache(partial(read_appearance, folders=[path for path in given if path.is_dir()]))
    rows = []
    for pair, link in sorted((misses | duplicates).items()):
        first, second = (shapes.all[numbers[path]] for path in pair)
        volume = np.linalg.det(link.matrix[:3, :3])
        scale = float(np.cbrt(abs(volume))) if any_size else 1.0
        materials_differ, uvs_differ = appearance(pair[0]).differences(appearance(pair[1]))
        row = Duplicate(
            *pair,
            distance=link.distance,
            rotation=torch.tensor(link.matrix[:3, :3] / scale),
            shift=torch.tensor(link.matrix[:3, 3]),
            scale=scale,
            mirrored=bool(volume < 0),
            group=groups[pair[0]] if pair in duplicates else None,
            sizes=(first.size, second.size),
            triangles=(first.triangles, second.triangles),
            materials_differ=materials_differ,
            uvs_differ=uvs_differ,
        )
        rows.append(row)
    return sorted(rows, key=lambda row: row.group or np.inf)


def _distinct_files(given: list[Path]) -> list[Path]:
    """The meshes at those paths, sorted. Of the names that one file has, one that needs no link is preferred."""
    if not given:
        raise ValueError("No paths were given. Name at least one mesh, or a folder of them.")
    if given[0].suffix == ".pt" or (len(given) > 1 and (given[0] / "model.pt").exists()):
        raise ValueError(f"{given[0]} is a trained model, and finding duplicates needs none. Give only the meshes.")
    kind = type(make_recipe({"kind": "meshes"}))
    names = {normal_path(source.path) for path in given for source in find_objects(path, kind).sources}
    files: dict[object, Path] = {}
    for path in sorted(names, key=lambda path: (Path(os.path.realpath(path)) != path, path)):
        status = path.stat() if path.exists() else None
        # Some file systems give every file the number 0.
        files.setdefault((status.st_dev, status.st_ino) if status and status.st_ino else os.path.realpath(path), path)
    return sorted(files.values())


def _read(files: list[Path], progress: bool, skip_bad: bool) -> tuple[Shapes, dict[Path, int]]:
    """The shapes, and each file's number among them. Files with the very same vertices and faces share one."""
    shapes = Shapes()
    seen: dict[tuple[bytes, ...], int] = {}
    numbers = {}
    for path in tqdm(files, "Reading", disable=not progress, delay=2):
        try:
            arrays = read_arrays(path)
            content = tuple(xxhash.xxh3_128_digest(array.tobytes()) for array in arrays)
            if content not in seen:
                with reading(path):
                    seen[content] = shapes.add(path, Surface(*arrays))
            numbers[path] = seen[content]
        except (ValueError, OSError) as error:
            if skip_bad:
                warnings.warn(f"Skipped {path}. {error}", stacklevel=3)
            elif len(files) > 1:
                cause = f"Cannot read {path}: {error.strerror}." if isinstance(error, OSError) else error
                raise ValueError(f"{cause} To leave such files out, pass --skip-bad, or skip_bad=True.") from None
            else:
                raise
    return shapes, numbers or refuse_unreadable()


def _between_files(
    pairs: Iterator[tuple[int, int, Link]], numbers: dict[Path, int]
) -> Iterator[tuple[tuple[Path, Path], Link]]:
    """Pairs of shapes as pairs of files, each from the path that sorts first."""
    files = defaultdict(list)
    for path, number in numbers.items():
        files[number].append(path)
    for same in files.values():
        yield from ((pair, SAME) for pair in combinations(same, 2))
    for first, second, link in pairs:
        for one, other in product(files[first], files[second]):
            yield ((one, other), link) if one < other else ((other, one), link.inverse())


def _groups(pairs: list[tuple[Path, Path]]) -> dict[Path, int]:
    joined = DisjointSet(path for pair in pairs for path in pair)
    for pair in pairs:
        joined.merge(*pair)
    return {path: number for number, group in enumerate(sorted(joined.subsets(), key=min), 1) for path in group}
