"""Making a nearly right orientation exact, by the object's flat faces."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.transform import Rotation

_REACH = math.radians(15)  # The farthest that a face may pull an answer.
_UPRIGHT = math.radians(10)
_MODEL_ERROR = math.radians(5)
_FLAT = math.radians(1)  # Triangles whose normals are this close make one face.
_EXACT = math.radians(0.05)
_LARGE = 0.02  # Of the surface.
_SEEDS = 64
_ROUNDING = 1e-4
_X, _, _Z = np.eye(3)


class Faces(NamedTuple):
    """Unit normals, and each one's share of its surface's area."""

    normals: np.ndarray
    shares: np.ndarray

    def within(self, direction: np.ndarray, angle: float) -> "Faces":
        kept = self.normals @ direction > math.cos(angle)
        return Faces(self.normals[kept], self.shares[kept])


class Flats:
    """The flat faces of a mesh, and those on which it could rest, as a chair does on the square between its legs.

    Directions are in the mesh's coordinates, and rotations lead from those to axes with z up.
    """

    def __init__(self, pos: np.ndarray, face: np.ndarray) -> None:
        pos = pos - pos.mean(0)
        own = _faces(pos[face])
        self._own = Faces(np.vstack([own.normals, -own.normals]), np.tile(own.shares, 2))  # Any winding will do.
        self._rests = _rests(pos[np.unique(face)] if len(face) else pos)

    def evidence(self, up: np.ndarray) -> float:
        """How much speaks for a floor or a top near to that direction: 0 if nothing does."""
        return self._floor(up)[1]

    def stands(self, up: np.ndarray, guess: np.ndarray) -> bool:
        """Whether it is level with that direction up, or has no face near a guess to say otherwise."""
        if self._facing(up, _EXACT).shares.sum() >= _LARGE:
            return True
        nearest = guess if guess @ up > math.cos(2 * _REACH) else up  # The guess may be another way of standing.
        return nearest @ up > math.cos(_UPRIGHT) and not self.evidence(nearest)

    def level(self, rotation: np.ndarray, up: np.ndarray) -> np.ndarray:
        """The rotation, tilted until its nearest large face is level, or the present ``up`` stays if that will do."""
        keeps_up = rotation[2] @ up > math.cos(_UPRIGHT) and self.stands(up, rotation[2])
        normal = up if keeps_up else self._floor(rotation[2])[0]
        return _shortest_turn(rotation @ normal, _Z) @ rotation

    def square(self, rotation: np.ndarray) -> np.ndarray:
        """A level rotation, turned about z until the nearest large wall looks along x or y. Quarter turns are exact."""
        x, y, z = rotation @ self._own.normals.T
        is_wall = abs(z) < math.sin(_FLAT)
        angles = (np.arctan2(y, x)[is_wall] + np.pi / 4) % (np.pi / 2) - np.pi / 4
        walls = Faces(np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]), self._own.shares[is_wall] / 2)
        normal, _ = _nearest_large(walls.within(_X, _REACH), _X)
        rotation = _shortest_turn(normal, _X) @ rotation
        return rotation.round() if abs(rotation - rotation.round()).max() < _ROUNDING else rotation

    def _floor(self, up: np.ndarray) -> tuple[np.ndarray, float]:
        return _nearest_large(self._facing(up, _REACH), up)

    def _facing(self, up: np.ndarray, angle: float) -> Faces:
        parts = (faces.within(up, angle) for faces in (self._own, self._rests))
        return Faces(*map(np.concatenate, zip(*parts, strict=True)))


def _shortest_turn(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Between unit vectors that are near each other."""
    return Rotation.from_quat([*np.cross(start, end), 1 + start @ end]).as_matrix()


def _faces(triangles: np.ndarray) -> Faces:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    kept = areas > 0
    return Faces(normals[kept] / areas[kept, None], areas[kept] / areas.sum())


def _rests(points: np.ndarray) -> Faces:
    """The faces of the convex hull, each with the normal that is up when the object rests on it."""
    try:
        hull = ConvexHull(points / abs(points).max())
    except QhullError:  # The points lie in a plane.
        return Faces(np.zeros((0, 3)), np.zeros(0))
    corners = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    return Faces(-hull.equations[:, :3], areas / areas.sum())


def _nearest_large(faces: Faces, direction: np.ndarray) -> tuple[np.ndarray, float]:
    """The normal of the best large face, and its score: its area, which counts for more the flatter and nearer it is.

    With no large face, that is the direction itself, and 0.
    """
    if faces.shares.sum() < _LARGE:
        return direction, 0
    spread = (np.arange(_SEEDS) + 0.5) / _SEEDS * faces.shares.sum()
    seeds = faces.normals[np.unique(faces.shares.cumsum().searchsorted(spread))]
    gaps = 2 - 2 * seeds @ faces.normals.T  # The squares of the angles.
    weights = faces.shares / (1 + gaps / _EXACT**2)
    is_large = (gaps < _FLAT**2) @ faces.shares >= _LARGE
    if not is_large.any():
        return direction, 0
    nearness = 1 / (1 + (2 - 2 * seeds @ direction) / _MODEL_ERROR**2)
    scores = weights.sum(1) * nearness * is_large
    best = scores.argmax()
    normal = (weights[best] / (1 + gaps[best] / _EXACT**2)) @ faces.normals
    return normal / np.linalg.norm(normal), float(scores[best])
