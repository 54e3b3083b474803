"""A mesh as a set of points in space, whatever its triangles."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from ..io._internal import read_arrays
from ._hull import Hull, principal_axes
from ._nearest import find_crossings, find_farthest, find_offsets

TIPS = 6
_SAMPLES = 4096
_LANDMARKS = 32
_LEAF_SIZE = 4


class _Tree(NamedTuple):
    corners: np.ndarray
    boxes: np.ndarray
    ends: np.ndarray


class Surface:
    """A mesh or a point cloud, centred on its centroid and scaled to a mean width of 1.

    Attributes:
        centre: The centroid, in the file's coordinates.
        size: The mean width in the file's units: the distance between a caliper's jaws, over all directions.
        hull: Its convex hull.
        moments: The variance along each principal axis, from the least up.
        axes: Those axes, as the columns of a rotation.
        clues: Rows of a point and its distance from this surface, which have told it from others.
    """

    def __init__(self, pos: np.ndarray, face: np.ndarray, hull: Hull | None = None) -> None:
        """``hull`` saves time, where the same surface has been made before."""
        self.is_cloud = not len(face)
        # A point is a triangle with no extent.
        self._face = np.arange(len(pos)).repeat(3).reshape(-1, 3) if self.is_cloud else face
        origin = pos[self._face[0, 0]]
        a, b, c = ((pos - origin).T.take(corner, axis=1) for corner in self._face.T)
        area = np.ones(len(pos)) if self.is_cloud else lengths(np.cross(b - a, c - a, axis=0).T)
        if self.is_cloud and not a.any():
            raise ValueError("all its points are in one place. Repair or remove it.")
        if not area.any():
            raise ValueError("none of its faces has any area. Repair or remove it.")
        self._shares = area / area.sum()
        total = a + b + c
        mean = total @ self._shares / 3
        covariance = sum((part * self._shares) @ part.T for part in (a, b, c, total)) / 12 - np.outer(mean, mean)
        self.centre = origin + mean

        used = np.bincount(self._face.ravel(), minlength=len(pos)) > 0
        centred = pos - self.centre
        if hull is None:
            hull = Hull.of(centred[used])
            self.size = float(hull.widths.mean())
        else:
            self.size = float(np.abs(centred[used]).max() / np.abs(hull.points).max())
        self.hull = hull.scaled(1 / hull.widths.mean())
        self.moments, self.axes = principal_axes(covariance / self.size**2)
        self._pos = centred / self.size
        self.clues = np.zeros((0, 4))

    @classmethod
    def read(cls, path: Path, *, mirrored: bool = False) -> Self:
        """The surface in a file. Its mirror image has x negated."""
        pos, face = read_arrays(path)
        return cls(pos * [-1, 1, 1] if mirrored else pos, face)

    def __len__(self) -> int:
        return len(self._face)

    @cached_property
    def vertices(self) -> np.ndarray:
        """Those that belong to a face. Neighbours come together, which makes them quicker to look up."""
        corners = self._sorted_faces.ravel()
        last = np.zeros(len(self._pos), np.int64)
        last[corners] = np.arange(len(corners))
        return self._pos[corners[last[corners] == np.arange(len(corners))]]

    @cached_property
    def _sampled(self) -> np.ndarray:
        """The triangle of each sample."""
        return self._pos[self._face[np.random.default_rng(0).choice(len(self), _SAMPLES, p=self._shares)]]

    @cached_property
    def samples(self) -> np.ndarray:
        """Random points, uniform by area. They are the same on every call."""
        return np.einsum("nc,nci->ni", np.random.default_rng(1).dirichlet(np.ones(3), _SAMPLES), self._sampled)

    @cached_property
    def landmarks(self) -> np.ndarray:
        """A few points, each as far as it can be from those before it. The first `TIPS` are the hull's corners."""
        tips = self.hull.points[:: len(self.hull.points) // 256 + 1]
        points = np.concatenate([tips, self.samples[:256]])
        gaps = lengths(points - self.hull.centre)
        chosen = []
        for number in range(_LANDMARKS):
            chosen.append(points[gaps[: len(tips) if number < TIPS else None].argmax()])
            gaps = np.minimum(gaps if number else np.inf, lengths(points - chosen[-1]))
        return np.stack(chosen)

    def offsets(self, points: np.ndarray, enough: float = 0.0) -> np.ndarray:
        """The exact way from each point ``[..., 3]`` to the nearest point of the surface.

        A point that is within ``enough`` gets any way that short, which is far quicker to find.
        """
        flat = points.reshape(-1, 3) @ self.axes
        out = np.empty_like(flat)
        find_offsets(out, flat, float(enough), *self._tree)
        return (out @ self.axes.T).reshape(points.shape)

    def farthest(
        self, other: "Surface", linear: np.ndarray, shift: np.ndarray, largest: float, limit: float, slight: float
    ) -> tuple[float, np.ndarray]:
        """`find_farthest` from this surface's faces, once moved, to another. The point is given as it was before."""
        matrix = self.axes.T @ linear.T @ other.axes
        moved = self._tree.corners.reshape(-1, 3) @ matrix + shift @ other.axes
        distance, point = find_farthest(moved.reshape(-1, 9), float(largest), float(limit), float(slight), *other._tree)
        return distance, self.axes @ np.linalg.solve(matrix.T, point - shift @ other.axes)

    def across(self, count: int, least: float, most: float) -> np.ndarray:
        """For the first samples, the way along the normal to the next face, on whichever side that is nearer.

        It is NaN where there is none at a distance from ``least`` to ``most``.
        """
        a, b, c = self._sampled[:count].swapaxes(0, 1)
        normals = np.cross(b - a, c - a)
        normals /= lengths(normals)[:, None].clip(1e-300)
        reach = np.full(count, float(most))
        find_crossings(reach, np.hstack([self.samples[:count] @ self.axes, normals @ self.axes]), least, *self._tree)
        return np.where(reach == most, np.nan, reach)[:, None] * normals

    @cached_property
    def _sorted_faces(self) -> np.ndarray:
        """A balanced k-d tree lists its points so that each half, each quarter and so on lies together."""
        middles = sum(self._pos.take(corner, axis=0) for corner in self._face.T) @ self.axes
        return self._face.take(KDTree(middles, leafsize=_LEAF_SIZE).indices, axis=0)

    @cached_property
    def _tree(self) -> _Tree:
        # Made things line up with their principal axes, so boxes along those fit long triangles closely.
        corners = (self._pos @ self.axes).take(self._sorted_faces, axis=0)
        ends = np.array([0, len(corners)])
        while len(corners) > _LEAF_SIZE * (len(ends) - 1):
            ends = np.append(np.column_stack([ends[:-1], (ends[:-1] + ends[1:]) // 2]), len(corners))
        leaves = len(ends) - 1

        a, b, c = corners.swapaxes(0, 1)
        members = np.minimum(ends[:-1] + np.arange(_LEAF_SIZE)[:, None], ends[1:] - 1)
        low = np.minimum(np.minimum(a, b), c).take(members, axis=0).min(0)
        high = np.maximum(np.maximum(a, b), c).take(members, axis=0).max(0)
        boxes = np.zeros((2 * leaves, 6))
        while leaves:
            boxes[leaves : 2 * leaves] = np.hstack([low, high])
            leaves //= 2
            low = np.minimum(low[0::2], low[1::2])
            high = np.maximum(high[0::2], high[1::2])
        return _Tree(corners.reshape(-1, 9), boxes, ends)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis. NumPy's norm takes several times as long on so short an axis."""
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))
