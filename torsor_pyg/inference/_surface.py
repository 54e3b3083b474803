"""A mesh as a set of points in space, whatever its triangles."""

from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import ConvexHull, KDTree

from ..io._internal import read_arrays
from ._nearest import find_offsets

WIDTH_ERROR = 0.003  # Widths are measured in finitely many directions, which a rotation changes.
_DIRECTIONS = 4096
_BANDS = 8
_SAMPLES = 4096
_LEAF_SIZE = 4
_CHUNK = 2048
_HULL_CHUNK = 64


class _Tree(NamedTuple):
    corners: np.ndarray
    boxes: np.ndarray
    ends: np.ndarray


class Surface:
    """A mesh or a point cloud, centred on its centroid and scaled to a mean width of 1.

    Attributes:
        centre: The centroid, in the file's coordinates.
        size: The mean width in the file's units: the distance between a caliper's jaws, over all directions.
        widths: The mean width in the narrowest eighth of the directions, in the next eighth and so on, in the file's
            units. No rotation changes them, and moving the surface by at most d changes each by at most 2d.
    """

    def __init__(self, pos: np.ndarray, face: np.ndarray) -> None:
        # A point is a triangle with no extent.
        self._is_cloud = not len(face)
        face = np.arange(len(pos)).repeat(3).reshape(-1, 3) if self._is_cloud else face
        used = np.flatnonzero(np.bincount(face.ravel()))
        triangles = pos[face]
        sides = triangles[:, 1:] - triangles[:, :1]
        area = np.ones(len(face)) if self._is_cloud else np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
        self._shares = area / area.sum()
        self.centre = centre = self._shares @ triangles.mean(1)

        self.widths = _widths(pos[used] - centre)
        self.size = float(self.widths.mean())
        self._vertices = (pos[used] - centre) / self.size
        self._triangles = (triangles - centre) / self.size

    @classmethod
    def read(cls, path: Path, *, mirrored: bool = False) -> Self:
        """The surface in a file that could be rendered. Its mirror image has x negated."""
        pos, face = read_arrays(path)
        return cls(pos * [-1, 1, 1] if mirrored else pos, face)

    def __len__(self) -> int:
        return len(self._triangles)

    @cached_property
    def _covariance(self) -> np.ndarray:
        points = np.concatenate([self._triangles, self._triangles.sum(1, keepdims=True)], 1)
        return (points * self._shares[:, None, None]).reshape(-1, 3).T @ points.reshape(-1, 3) / 12

    @cached_property
    def axes(self) -> np.ndarray:
        """The principal axes, as the columns of a rotation."""
        axes = np.linalg.eigh(self._covariance)[1]
        return axes * np.sign(np.linalg.det(axes))

    @cached_property
    def moments(self) -> np.ndarray:
        """The variance along each of those axes, from the least up."""
        return np.linalg.eigvalsh(self._covariance)

    @cached_property
    def samples(self) -> np.ndarray:
        """Random points, uniform by area. They are the same on every call."""
        random = np.random.default_rng(0)
        chosen = self._triangles[random.choice(len(self._triangles), _SAMPLES, p=self._shares)]
        return np.einsum("nc,nci->ni", random.dirichlet(np.ones(3), _SAMPLES), chosen)

    def probes(self) -> Iterator[np.ndarray]:
        """Where to look for a difference, in chunks: the samples, and for small details every vertex and face."""
        for points in (self.samples, self._vertices, self._triangles.mean(1)):
            for start in range(0, len(points), _CHUNK):
                yield points[start : start + _CHUNK]

    def offsets(self, points: np.ndarray, enough: float = 0.0) -> np.ndarray:
        """The exact way from each point ``[..., 3]`` to the nearest point of the surface.

        A point that is within ``enough`` gets any way that short, which is far quicker to find.
        """
        flat = np.ascontiguousarray(points.reshape(-1, 3))
        out = np.empty_like(flat)
        find_offsets(out, flat @ self.axes, float(enough), *self._tree)
        return (out @ self.axes.T).reshape(points.shape)

    @cached_property
    def _tree(self) -> _Tree:
        # Made things line up with their principal axes, so boxes along those fit long triangles closely.
        triangles = (self._triangles.reshape(-1, 3) @ self.axes).reshape(-1, 3, 3)
        # A balanced k-d tree lists its points so that each half, each quarter and so on lies together.
        triangles = triangles[KDTree(triangles.mean(1), leafsize=_LEAF_SIZE).indices]
        ends = np.array([0, len(triangles)])
        while np.diff(ends).max() > _LEAF_SIZE:
            ends = np.union1d(ends, (ends[:-1] + ends[1:]) // 2)
        leaves = len(ends) - 1

        boxes = np.zeros((2 * leaves, 6))
        boxes[leaves:, :3] = np.minimum.reduceat(triangles.min(1), ends[:-1])
        boxes[leaves:, 3:] = np.maximum.reduceat(triangles.max(1), ends[:-1])
        while leaves > 1:
            children = boxes[leaves : 2 * leaves].reshape(-1, 2, 6)
            boxes[leaves // 2 : leaves] = np.hstack([children[..., :3].min(1), children[..., 3:].max(1)])
            leaves //= 2
        return _Tree(triangles.reshape(-1, 9), boxes, ends)


def _widths(points: np.ndarray) -> np.ndarray:
    unit = np.abs(points).max()
    points = points / unit
    if len(points) > _HULL_CHUNK:
        points = points[ConvexHull(points, qhull_options="QJ").vertices]  # That option accepts flat ones too.
    low = np.full(_DIRECTIONS, np.inf, np.float32)
    high = -low
    for start in range(0, len(points), _HULL_CHUNK):
        reach = points[start : start + _HULL_CHUNK].astype(np.float32) @ _directions()
        low = np.minimum(low, reach.min(0))
        high = np.maximum(high, reach.max(0))
    return unit * np.sort(high - low).reshape(_BANDS, -1).mean(1, dtype=np.float64)


@cache
def _directions() -> np.ndarray:
    """Columns that cover half of the sphere evenly. Opposite directions have one width."""
    number = np.arange(_DIRECTIONS) + 0.5
    height = number / _DIRECTIONS
    angle = np.pi * (1 + 5**0.5) * number
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), height]).astype(np.float32)
