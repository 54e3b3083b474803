"""What a caliper can tell of a shape. None of it can change by much when the shape does not.

All of it comes from the reach h(u): how far the shape extends in the direction u. If every point of either of two
shapes is within d of the other, their reaches differ by at most d, in every direction. That holds for any triangles,
whereas areas, volumes and moments can change at will, as by roughness or by a face that is listed twice.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

WIDTH_ERROR = 0.003  # Widths are measured in finitely many directions, which a rotation changes.
CENTRE_DRIFT = 1.5  # The centre moves by at most this times d: 3 times the mean of |x| on the sphere.
AXIS_DRIFT = 1.6  # An axis turns by about this times d over its gap in `radii`, at most: 7.5 times the mean of |xy|.
_DIRECTIONS = 4096
_BANDS = 16
_CHUNK = 64


class Hull(NamedTuple):
    """A shape's convex hull. The best fit to its reach is a constant, plus centre · u, plus a quadratic form in u.

    Attributes:
        points: Its corners.
        widths: The mean width in the narrowest sixteenth of the directions, in the next sixteenth and so on. No
            rotation changes them. Each width changes by at most 2d, so the k-th smallest does, and so does each mean.
        centre: The Steiner point.
        radii: The form's eigenvalues, from the least up. They differ about as a box's half sides do.
        axes: Its eigenvectors, as the columns of a rotation.
    """

    points: np.ndarray
    widths: np.ndarray
    centre: np.ndarray
    radii: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Hull":
        """Of points that lie around the origin."""
        unit = np.abs(points).max()
        if len(points) > _CHUNK:
            points = points[ConvexHull(points / unit, qhull_options="QJ").vertices]  # That option accepts flat ones.
        directions = _directions()
        low = np.full(_DIRECTIONS, np.inf, np.float32)
        high = -low
        for start in range(0, len(points), _CHUNK):
            reach = (points[start : start + _CHUNK] / unit).astype(np.float32) @ directions
            low = np.minimum(low, reach.min(0))
            high = np.maximum(high, reach.max(0))
        width = unit * (high - low).astype(np.float64)
        middle = unit * (high + low).astype(np.float64) / 2
        form = 7.5 * (directions * (width - width.mean()) / 2) @ directions.T / _DIRECTIONS
        widths = np.sort(width).reshape(_BANDS, -1).mean(1)
        return cls(points, widths, 3 * directions @ middle / _DIRECTIONS, *principal_axes(form))

    def scaled(self, factor: float) -> "Hull":
        return Hull(factor * self.points, factor * self.widths, factor * self.centre, factor * self.radii, self.axes)

    def overhang(self, points: np.ndarray) -> np.ndarray:
        """How far each point is beyond the reach in its own direction. It is at least that far from the shape."""
        arms = points - self.centre
        radii = np.linalg.norm(arms, axis=1).clip(1e-300)
        reach = np.full(len(points), -np.inf)
        for start in range(0, len(self.points), _CHUNK):
            reach = np.maximum(reach, ((self.points[start : start + _CHUNK] - self.centre) @ arms.T).max(0))
        return radii - reach / radii

    def turning(self) -> tuple[np.ndarray, np.ndarray]:
        """How fast the reach changes in turns about three axes, squared, and those. A lathe's axis is first."""
        directions = _directions()[:, ::8].T
        directions = np.concatenate([directions, -directions])
        touching = np.stack([self.points[(self.points @ direction).argmax()] for direction in directions])
        slopes = np.cross(touching - self.centre, directions)
        return principal_axes(slopes.T @ slopes / len(slopes))


def principal_axes(form: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues from the least up, and the eigenvectors as the columns of a rotation."""
    values, axes = np.linalg.eigh(form)
    return values, axes * np.sign(np.linalg.det(axes))


@cache
def _directions() -> np.ndarray:
    """Columns that cover half of the sphere evenly. Opposite directions have one width."""
    number = np.arange(_DIRECTIONS) + 0.5
    height = number / _DIRECTIONS
    angle = np.pi * (1 + 5**0.5) * number
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), height]).astype(np.float32)
