"""Whether two files of one shape are painted alike.

A symmetric shape fits its copy in several ways, so paint is not compared point by point. It is compared by integrals
over the surface, which no motion changes, nor any cutting of the triangles.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..io._internal import STEP_SUFFIXES, Paint, Patch
from ._surface import lengths

_INTEGRALS = 0.01  # A copy's noise changes the areas by less.
_VALUES = 0.003  # Below one step of an 8-bit colour, and above the rounding of compressed UVs.
# Points of a triangle and their weights, which integrate a cubic exactly.
_PLACES = np.vstack([np.full(3, 1 / 3), 0.2 + 0.4 * np.eye(3)])
_WEIGHTS = np.array([-27, 25, 25, 25]) / 48
_PAINTED_OFF = re.compile(rb"(?m)\A\s*(?:#.*\s+)*(?:ST|C)\w*OFF|^[ \t]*3(?:[ \t]+\S+){4,}\s*\Z")


class _Field(NamedTuple):
    """Values over a surface, as their integrals, and the distinct ones at its vertices."""

    integrals: np.ndarray
    values: np.ndarray
    triangles: int

    def differs(self, other: "_Field") -> bool:
        if self.integrals.shape != other.integrals.shape:
            return True
        if np.abs(self.integrals - other.integrals).max() > _INTEGRALS * max(1, np.abs(self.integrals).max()):
            return True
        if np.array_equal(self.values, other.values):
            return False
        # A small detail hardly shows in the integrals. Other triangles bring other values, but in the same range.
        if self.triangles != other.triangles:
            ranges = [np.percentile(field.values, [0, 100], axis=0) for field in (self, other)]
            return bool(np.abs(ranges[0] - ranges[1]).max() > _INTEGRALS)
        pairs = (self.values, other.values), (other.values, self.values)
        return any(KDTree(two).query(one)[0].max() > _VALUES for one, two in pairs)


class Appearance(NamedTuple):
    """Fields by name. Each material is one, which is 1 where it lies. None stands for what is not known."""

    materials: dict[str, _Field] | None
    uvs: dict[str, _Field] | None

    def differences(self, other: "Appearance") -> tuple[bool | None, bool | None]:
        """Whether the materials differ, and whether the texture coordinates do."""
        return _differ(self.materials, other.materials), _differ(self.uvs, other.uvs)


def _differ(one: dict[str, _Field] | None, other: dict[str, _Field] | None) -> bool | None:
    if one is None or other is None:
        return None
    return one.keys() != other.keys() or any(field.differs(other[name]) for name, field in one.items())


def read_appearance(path: Path, folders: Sequence[Path]) -> Appearance:
    """Materials and textures may lie in the file's own folder or in one of ``folders``, or below."""
    if path.suffix.lower() in STEP_SUFFIXES:
        return Appearance(None, {})
    if path.suffix.lower() == ".off" and _is_painted(path.read_bytes()):
        return Appearance(None, None)
    try:
        paint = Paint(path, folders)
    except (ValueError, OSError) as error:
        warnings.warn(f"The materials and UVs of {path} are not compared. {error}", stacklevel=2)
        return Appearance(None, None)
    if paint.faults:
        warnings.warn(f"The materials of {path} are not compared, since {paint.faults[0]}.", stacklevel=2)
    if not paint.patches:
        return Appearance({}, {})
    materials, uvs = _fields(paint.patches)
    return Appearance(None if paint.faults else materials, uvs)


def _fields(patches: list[Patch]) -> tuple[dict[str, _Field], dict[str, _Field]]:
    faces = [patch.face if len(patch.face) else np.arange(len(patch.pos)).repeat(3).reshape(-1, 3) for patch in patches]
    corners = np.concatenate([patch.pos[face] for patch, face in zip(patches, faces, strict=True)])
    area = lengths(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    weights = (area / area.sum() if area.any() else np.full(len(area), 1 / len(area)))[:, None] * _WEIGHTS
    points = _PLACES @ corners
    points -= np.tensordot(weights, points)
    points /= np.tensordot(weights, lengths(points) ** 2) ** 0.5

    # For the materials and for the UVs, by name: the numbers of some triangles, and the values at their corners.
    found: list[dict[str, list[tuple[np.ndarray, np.ndarray]]]] = [defaultdict(list), defaultdict(list)]
    starts = np.cumsum([0, *map(len, faces)])
    for patch, face, start in zip(patches, faces, starts, strict=False):
        rows = start + np.arange(len(face))
        if patch.material:
            found[0][patch.material].append((rows, np.ones((len(face), 3, 1))))
        if patch.colours is not None and (patch.colours != 1).any():  # White changes nothing.
            found[0]["colours"].append((rows, 1 - patch.colours[face]))
        if patch.uvs is not None:
            for number, values in enumerate(np.hsplit(patch.uvs, patch.uvs.shape[1] // 2)):
                found[1][f"set {number}"].append((rows, values[face]))

    def field(parts: list[tuple[np.ndarray, np.ndarray]]) -> _Field:
        rows, values = (np.concatenate(some) for some in zip(*parts, strict=True))
        values = np.nan_to_num(values, posinf=0, neginf=0)
        inside = (_PLACES @ values).reshape(-1, values.shape[2])
        weighted = weights[rows].reshape(-1, 1) * inside
        places = points[rows].reshape(-1, 3)
        arms = places.T @ weighted
        integrals = [weighted.sum(0), lengths(places) ** 2 @ weighted, inside.T @ weighted, arms.T @ arms]
        return _Field(np.vstack(integrals), np.unique(values.reshape(-1, values.shape[2]), axis=0), len(corners))

    materials, uvs = ({name: field(parts) for name, parts in kind.items()} for kind in found)
    return materials, uvs


def _is_painted(content: bytes) -> bool:
    """Whether an OFF file has colours or texture coordinates, by its header and its last face."""
    return bool(_PAINTED_OFF.search(content[:1000] + b"\n" + content.rstrip()[-1000:].rpartition(b"\n")[2]))
