"""The pixel loops. They fill ``image[view]`` with depth and shading, for a shape that lies in the unit ball.

Numba's disk cache is off, because it fails where no folder is writable. Compiling takes about a second.
"""

import math

import numba
import numpy as np

from .._cameras import DEPTH_OFFSET, DEPTH_SCALE


@numba.njit(nogil=True)
def _project(out: np.ndarray, points: np.ndarray, rotation: np.ndarray, scale: float, shift: float) -> None:
    """Camera coordinates. With the image's scale and shift, x and y are whole numbers at pixel centres."""
    for i in range(len(points)):
        for axis in range(3):
            value = (
                rotation[axis, 0] * points[i, 0] + rotation[axis, 1] * points[i, 1] + rotation[axis, 2] * points[i, 2]
            )
            out[i, axis] = value * scale + shift if axis < 2 else value


@numba.njit(nogil=True, inline="always")
def _plot(image: np.ndarray, view: int, row: int, column: int, z: float, cosine: float) -> None:
    value = DEPTH_OFFSET - DEPTH_SCALE * min(max(z, -1.0), 1.0)
    if value > image[view, 0, row, column]:
        image[view, 0, row, column] = value
        image[view, 1, row, column] = 0.2 + 0.8 * min(abs(cosine), 1.0)


@numba.njit(nogil=True, error_model="numpy")
def draw_triangles(image: np.ndarray, pos: np.ndarray, face: np.ndarray, rotations: np.ndarray) -> None:
    size, p = image.shape[-1], np.empty_like(pos)
    for view in range(len(rotations)):
        _project(p, pos, rotations[view], size / 2, size / 2 - 0.5)
        for t in range(len(face)):
            a, b, c = face[t, 0], face[t, 1], face[t, 2]
            left, right = math.ceil(min(p[a, 0], p[b, 0], p[c, 0])), math.floor(max(p[a, 0], p[b, 0], p[c, 0]))
            top, bottom = math.ceil(min(p[a, 1], p[b, 1], p[c, 1])), math.floor(max(p[a, 1], p[b, 1], p[c, 1]))
            if left > right or top > bottom:
                continue
            bx, by, bz = p[b, 0] - p[a, 0], p[b, 1] - p[a, 1], p[b, 2] - p[a, 2]
            cx, cy, cz = p[c, 0] - p[a, 0], p[c, 1] - p[a, 1], p[c, 2] - p[a, 2]
            area = bx * cy - cx * by  # Signed, so that both windings give the same weights.
            if abs(area) < 1e-12:
                continue
            inverse = 1 / area
            slope = math.sqrt((bz * cy - cz * by) ** 2 + (cz * bx - bz * cx) ** 2) * inverse * size / 2
            cosine = 1 / math.sqrt(1 + slope * slope)
            for row in range(max(top, 0), min(bottom + 1, size)):
                for column in range(max(left, 0), min(right + 1, size)):
                    x, y = column - p[a, 0], row - p[a, 1]
                    u, v = (x * cy - cx * y) * inverse, (bx * y - x * by) * inverse
                    if min(u, v, 1 - u - v) >= -1e-9:  # The slack leaves no crack along a shared edge.
                        _plot(image, view, row, column, p[a, 2] + u * bz + v * cz, cosine)


@numba.njit(nogil=True, error_model="numpy")
def draw_discs(image: np.ndarray, pos: np.ndarray, normals: np.ndarray, radius: float, rotations: np.ndarray) -> None:
    size, p, n = image.shape[-1], np.empty_like(pos), np.empty_like(pos)
    reach = radius * size / 2
    for view in range(len(rotations)):
        _project(p, pos, rotations[view], size / 2, size / 2 - 0.5)
        _project(n, normals, rotations[view], 1.0, 0.0)
        for i in range(len(pos)):
            facing = math.copysign(max(abs(n[i, 2]), 1e-6), n[i, 2])
            for row in range(max(math.ceil(p[i, 1] - reach), 0), min(math.floor(p[i, 1] + reach) + 1, size)):
                for column in range(max(math.ceil(p[i, 0] - reach), 0), min(math.floor(p[i, 0] + reach) + 1, size)):
                    x, y = column - p[i, 0], row - p[i, 1]
                    rise = -(n[i, 0] * x + n[i, 1] * y) / facing
                    if x * x + y * y + rise * rise <= reach * reach:
                        _plot(image, view, row, column, p[i, 2] + rise * 2 / size, facing)
                    elif max(abs(x), abs(y)) <= 0.5:  # A disc that is seen edge on still marks its own pixel.
                        _plot(image, view, row, column, p[i, 2], facing)
