"""Finding the meshes that are one shape, however they are turned, moved or cut into triangles."""

from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from .._tasks import Described, Objects, Paths, describe, require_meshes
from ._checkpoint import Checkpoint
from ._congruence import Comparison
from ._index import normal_path
from ._surface import WIDTH_ERROR, Surface

MIN_TOLERANCE = 1e-6
MAX_TOLERANCE = 0.1
_MISSES = 5
_KEPT_TRIANGLES = 2_000_000  # About 500 MB.
_LEAST_TRIANGLES = 1000  # What a surface costs however small it is.


class Duplicate(NamedTuple):
    """Two files of one shape. ``scale * pos @ rotation.T + shift`` lays the object on the match.

    Attributes:
        object: The one whose path sorts first.
        match: The other.
        distance: The largest distance that was found between the surfaces, as a share of the match's mean width.
        rotation: ``[3, 3]``, in float64. If ``mirrored``, its determinant is -1.
        shift: ``[3]``, in float64.
        scale: 1, unless any size was allowed.
        mirrored: Whether only the object's mirror image fits.
    """

    object: Path
    match: Path
    distance: float
    rotation: Tensor
    shift: Tensor
    scale: float
    mirrored: bool


def find_duplicates(
    checkpoint: Checkpoint,
    paths: Paths,
    *,
    tolerance: float = 0.005,
    mirrors: bool = False,
    any_size: bool = False,
    progress: bool = False,
    skip_bad: bool = False,
) -> list[Duplicate]:
    """The pairs of meshes that are the same shape. The model proposes pairs, and their surfaces decide.

    Args:
        checkpoint: Any model of meshes.
        paths: Meshes, or folders with any number of them.
        tolerance: How far either surface may be from the other at any point, as a share of their mean width.
        mirrors: Count a mirror image as the same shape.
        any_size: Count a scaled copy as the same shape.
        progress: Show progress bars when it takes a while.
        skip_bad: Leave out the meshes that cannot be read, with a warning for each.
    """
    if not isinstance(tolerance, Real) or not MIN_TOLERANCE <= tolerance <= MAX_TOLERANCE:
        raise ValueError(
            f"tolerance is a share of an object's width, from {MIN_TOLERANCE} to {MAX_TOLERANCE}, got {tolerance!r}."
        )
    require_meshes(checkpoint, "Finding duplicates")
    objects = Objects(checkpoint, paths, progress=progress, skip_bad=skip_bad)
    # One file may have been named in two ways.
    objects.sources = sorted({normal_path(source.path): source for source in objects.sources}.values())
    search = _Search(describe(checkpoint.model, objects, mirrors=mirrors), tolerance, mirrors, any_size, progress)
    for number in tqdm(search.by_size(), "Surfaces", disable=not progress, delay=2):
        search.look_around(number)
    return [pair for _, pair in sorted(search.verdicts.items()) if pair is not None]


class _Surfaces:
    """Reads surfaces, and keeps the latest as far as they fit in memory."""

    def __init__(self) -> None:
        self.kept: dict[tuple[Path, bool], Surface] = {}
        self.triangles = 0

    def read(self, path: Path, mirrored: bool = False) -> Surface:
        surface = self.kept.pop((path, mirrored), None)
        if surface is None:
            surface = Surface.read(path, mirrored=mirrored)
            self.triangles += len(surface) + _LEAST_TRIANGLES
        self.kept[path, mirrored] = surface
        while self.triangles > _KEPT_TRIANGLES and len(self.kept) > 2:
            self.triangles -= len(self.kept.pop(next(iter(self.kept)))) + _LEAST_TRIANGLES
        return surface


class _Search:
    """Objects are numbered in the order of their paths, and ``verdicts`` holds each pair that has been compared."""

    def __init__(self, described: Described, tolerance: float, mirrors: bool, any_size: bool, progress: bool) -> None:
        self.described = described
        self.tolerance = tolerance
        self.any_size = any_size
        self.hands = 1 + mirrors
        self.paths = described.paths[:: self.hands]
        self.descriptors = described.descriptors.double().unflatten(0, (-1, self.hands)).numpy()
        self.verdicts: dict[tuple[int, int], Duplicate | None] = {}
        self.surfaces = _Surfaces()

        paths = tqdm(self.paths, "Sizes", disable=not progress, delay=2)
        widths = np.stack([self.surfaces.read(path).widths for path in paths])
        self.widths = widths / widths.mean(1, keepdims=True) if any_size else widths
        self.sizes = self.widths.mean(1)

    def by_size(self) -> list[int]:
        """In this order, an object's candidates are often still in memory."""
        return self.widths[:, 0].argsort().tolist()

    def look_around(self, number: int) -> None:
        """Compare an object with those of its size, most similar first, until several have turned out to differ."""
        # Where sizes are divided out, an error in the mean width adds to that in each other.
        allowed = (2 * self.tolerance * (1 + self.any_size) + WIDTH_ERROR) * np.maximum(self.sizes, self.sizes[number])
        fitting = np.flatnonzero(np.abs(self.widths - self.widths[number]).max(1) <= allowed)
        fitting = fitting[fitting != number]
        similarity = (self.descriptors[fitting] @ self.descriptors[number, 0]).max(1)
        misses = 0
        for other in fitting[np.argsort(-similarity, kind="stable")].tolist():
            pair = min(number, other), max(number, other)
            if pair not in self.verdicts:
                self.verdicts[pair] = self._compare(*pair)
            misses += self.verdicts[pair] is None
            if misses == _MISSES:
                return

    def _compare(self, first: int, second: int) -> Duplicate | None:
        fixed = self.surfaces.read(self.paths[second])
        for mirrored in (False, True)[: self.hands]:
            moving = self.surfaces.read(self.paths[first], mirrored)
            guesses = self.described.guess_rotations(self.hands * first + mirrored, self.hands * second)
            fit = Comparison(moving, fixed, self.tolerance, self.any_size).find_fit(guesses)
            if fit is None:
                continue
            rotation, shift, growth = (part[0] for part in fit.motion)
            scale = float(growth * fixed.size / moving.size) if self.any_size else 1.0
            return Duplicate(
                object=self.paths[first],
                match=self.paths[second],
                distance=fit.distance,
                rotation=torch.tensor(rotation * [-1, 1, 1] if mirrored else rotation),
                shift=torch.tensor(fixed.centre + fixed.size * shift - scale * rotation @ moving.centre),
                scale=scale,
                mirrored=mirrored,
            )
        return None
