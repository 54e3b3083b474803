"""What the mesh formats share: rows of numbers, checks, and the cutting of polygons into triangles."""

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
from mapbox_earcut import triangulate_float64

from .._files import decode

# Vertices [N, 3] in float64, and triangles [F, 3] in int64.
Arrays = tuple[np.ndarray, np.ndarray]

# A scene's or an assembly's vertices and corners, counting every instance.
MAX_ENTRIES = 100_000_000

# Windows programs print a NaN as -1.#IND, which must not pass for -1 and a comment.
_COMMENT = re.compile(r"#(?!(?<=1\.#)(?:IND|INF|[QS]NAN)).*")
# The share of a polygon's area that its fan may get wrong. Rounding bends straight sides by about this much.
_SLACK = 1e-6


def content_lines(content: bytes) -> list[str]:
    """The lines that hold more than a comment. Only comments and names have text, so its encoding does not matter."""
    return list(filter(str.strip, _COMMENT.sub("", decode(content)).split("\n")))


def table(lines: Sequence[str], columns: range, dtype: type, what: str) -> np.ndarray:
    """Those columns of each line. Others, such as colours, are ignored."""
    if not lines:
        return np.zeros((0, len(columns)), dtype)
    try:
        return np.loadtxt(lines, dtype, comments=None, usecols=columns, ndmin=2)
    except ValueError as error:
        raise ValueError(f"a {what} line is cut short or is not numbers ({error}). Export the file again.") from None


def check_vertices(pos: np.ndarray) -> None:
    if not len(pos):
        raise ValueError("it has no vertices. Export it again.")
    finite = abs(pos) <= np.finfo(np.float32).max
    if not finite.all():
        first = finite.all(1).argmin()
        raise ValueError(f"vertex {first} is not finite in float32: {pos[first].tolist()}. Repair it.")


def check_indices(indices: np.ndarray, num_vertices: int) -> None:
    outside = indices[(indices < 0) | (indices >= num_vertices)]
    if outside.size:
        raise ValueError(
            f"a face index is out of range: {outside[0]}, counting from 0, with {num_vertices} vertices. Export it "
            "again."
        )


def concatenate(meshes: Sequence[Arrays]) -> Arrays:
    starts = np.cumsum([0, *(len(pos) for pos, _ in meshes)])
    faces = [face + start for (_, face), start in zip(meshes, starts, strict=False)]
    pos = np.concatenate([np.zeros((0, 3)), *(pos for pos, _ in meshes)])
    return pos, np.concatenate([np.zeros((0, 3), np.int64), *faces])


def place(pos: np.ndarray, face: np.ndarray, matrices: np.ndarray) -> Arrays:
    """One copy for each matrix. A mirror turns faces inside out, so their corners are reversed."""
    linear = matrices[:, :3, :3]
    placed = pos @ linear.mT + matrices[:, None, :3, 3]
    face = np.where(np.linalg.det(linear)[:, None, None] < 0, face[:, ::-1], face)
    face += len(pos) * np.arange(len(matrices))[:, None, None]
    return placed.reshape(-1, 3), face.reshape(-1, 3)


def weld(corners: np.ndarray) -> Arrays:
    """One vertex for each place, in the order in which the faces first name them."""
    # A column at a time, since NumPy sorts numbers far faster than rows.
    welded = np.unique(corners[:, 0], return_inverse=True)[1]
    for column in corners.T[1:]:
        ranks = np.unique(column, return_inverse=True)[1]
        welded = np.unique(welded * len(corners) + ranks, return_inverse=True)[1]
    first = np.full(welded.max(initial=-1) + 1, len(corners))
    np.minimum.at(first, welded, np.arange(len(corners)))
    return corners[np.sort(first)], first.argsort().argsort()[welded].reshape(-1, 3)


def triangulate(pos: np.ndarray, polygons: Sequence[Sequence[int]]) -> np.ndarray:
    """Triangles that cover each polygon and turn as it does, in the polygons' order. Points and lines have none.

    A polygon becomes a fan from its first corner wherever that is right, as it is for every convex one.
    """
    sizes = np.fromiter(map(len, polygons), np.int64, len(polygons))
    try:
        corners = np.fromiter(chain.from_iterable(polygons), np.int64, sizes.sum())
    except OverflowError:
        raise ValueError("a face index is out of range. Export the file again.") from None
    starts = sizes.cumsum() - sizes

    fan_sizes = np.maximum(sizes - 2, 0)
    fan_starts = fan_sizes.cumsum() - fan_sizes
    owner = np.repeat(np.arange(len(sizes)), fan_sizes)
    second = starts[owner] + np.arange(len(owner)) - fan_starts[owner] + 1
    fans = np.column_stack([corners[starts[owner]], corners[second], corners[second + 1]])
    if (sizes <= 3).all():
        return fans

    check_vertices(pos)
    check_indices(fans, len(pos))
    # A fan's area vectors add up to its polygon's normal. A triangle that points against it lies outside.
    areas = _area_vectors(pos, fans)
    normals = np.column_stack([np.bincount(owner, column, len(sizes)) for column in areas.T])
    backwards = np.bincount(owner, np.maximum(-(areas * normals[owner]).sum(1), 0), len(sizes))

    pieces = []
    done = 0
    for index in np.flatnonzero(backwards > _SLACK * (normals**2).sum(1)):
        outline = corners[starts[index] : starts[index] + sizes[index]]
        ears = _clip_ears(pos[outline], normals[index])
        if ears is not None:
            pieces += [fans[done : fan_starts[index]], outline[ears]]
            done = fan_starts[index] + fan_sizes[index]
    return np.concatenate([*pieces, fans[done:]])


def _area_vectors(pos: np.ndarray, face: np.ndarray) -> np.ndarray:
    first = pos[face[:, 0]]
    return np.cross(pos[face[:, 1]] - first, pos[face[:, 2]] - first)


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray | None:
    """A concave polygon's triangles, as places in its outline. None if it crosses itself, and so has no inside."""
    # Dropping a coordinate flattens the polygon without rounding, so corners that are in line stay in line.
    axis = abs(normal).argmax()
    flat = outline[:, [(axis + 1) % 3, (axis + 2) % 3]] - outline[0, [(axis + 1) % 3, (axis + 2) % 3]]
    ears = triangulate_float64(np.ascontiguousarray(flat), np.array([len(flat)], np.uint32)).reshape(-1, 3)

    sides = flat[ears[:, 1:]] - flat[ears[:, :1]]
    area = (sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]).sum()
    if not 0.9 < abs(area / normal[axis]) < 1.1:
        return None
    return ears if area * normal[axis] > 0 else ears[:, ::-1]
