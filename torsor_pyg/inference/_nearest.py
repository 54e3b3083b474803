"""The loops that search a tree of triangles. Vectors are tuples, which Numba keeps off the heap.

The boxes are a binary tree, in which node n has the children 2n and 2n + 1. Leaf i holds the triangles from ``ends[i]``
to ``ends[i + 1]``, each a row of nine coordinates in ``corners``.
"""

import numba
import numpy as np

Vector = tuple[float, float, float]

_DEPTH = 128
# No piece of a face is cut once its radius is below this share of the limit, or of the mean width.
_FINEST_SHARE = 0.1
_FINEST = 1e-4
_FAR = (1e100, 0.0, 0.0)
# What only other loops call needs no way in from Python, and those take most of the time to compile.
_inner = numba.njit(
    error_model="numpy",
    fastmath={"nnan", "nsz", "contract"},
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
_outer = numba.njit(error_model="numpy", no_cfunc_wrapper=True, nogil=True)


@_inner
def _row(array: np.ndarray, i: int, start: int) -> Vector:
    return array[i, start], array[i, start + 1], array[i, start + 2]


@_inner
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@_inner
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inner
def _apart(a: Vector, b: Vector) -> float:
    """The squared distance."""
    way = _plus(b, -1.0, a)
    return _dot(way, way)


@_inner
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_inner
def _on_segment(a: Vector, b: Vector) -> Vector:
    """The point that is nearest to the origin."""
    along = _plus(b, -1.0, a)
    return _plus(a, min(max(-_dot(a, along) / (_dot(along, along) + 1e-300), 0.0), 1.0), along)


@_inner
def _nearer(best: Vector, a: Vector, b: Vector, c: Vector) -> Vector:
    """The triangle's point that is nearest to the origin, unless ``best`` is nearer."""
    ab = _plus(b, -1.0, a)
    ac = _plus(c, -1.0, a)
    normal = _cross(ab, ac)
    size = _dot(normal, normal)
    if size > 1e-20 * _dot(ab, ab) * _dot(ac, ac):  # A thinner one has no plane to speak of, and is just its edges.
        height = _dot(a, normal)
        if height * height >= _dot(best, best) * size:
            return best
        if min(_dot(_cross(a, b), normal), _dot(_cross(b, c), normal), _dot(_cross(c, a), normal)) >= 0:
            return _plus((0.0, 0.0, 0.0), height / size, normal)
    for point in (_on_segment(a, b), _on_segment(b, c), _on_segment(c, a)):
        if _dot(point, point) < _dot(best, best):
            best = point
    return best


@_inner
def _to_box(point: Vector, boxes: np.ndarray, node: int) -> float:
    total = 0.0
    for axis in range(3):
        gap = max(boxes[node, axis] - point[axis], point[axis] - boxes[node, 3 + axis], 0.0)
        total += gap * gap
    return total


@_inner
def _way_to(best: Vector, point: Vector, corners: np.ndarray, triangle: int) -> Vector:
    a = _plus(_row(corners, triangle, 0), -1.0, point)
    b = _plus(_row(corners, triangle, 3), -1.0, point)
    c = _plus(_row(corners, triangle, 6), -1.0, point)
    to_box = 0.0
    for axis in range(3):
        gap = max(min(a[axis], b[axis], c[axis]), -max(a[axis], b[axis], c[axis]), 0.0)
        to_box += gap * gap
    return best if to_box >= _dot(best, best) else _nearer(best, a, b, c)


@_inner
def _search(
    point: Vector, enough: float, hint: int, corners: np.ndarray, boxes: np.ndarray, ends: np.ndarray, stack: np.ndarray
) -> tuple[Vector, int]:
    """The way to the nearest triangle, or to any within ``enough``, and its number. ``hint`` is tried first."""
    leaves = len(ends) - 1
    best = _way_to(_FAR, point, corners, hint)
    least = _dot(best, best)
    stack[0] = 1
    waiting = 1
    while waiting and least > enough * enough:
        waiting -= 1
        node = stack[waiting]
        gap = _to_box(point, boxes, node)
        while node < leaves and gap < least:
            left = _to_box(point, boxes, 2 * node)
            right = _to_box(point, boxes, 2 * node + 1)
            node = 2 * node + int(right < left)
            gap = min(left, right)
            stack[waiting] = node ^ 1
            waiting += max(left, right) < least
        if gap >= least:
            continue
        for triangle in range(ends[node - leaves], ends[node - leaves + 1]):
            best = _way_to(best, point, corners, triangle)
            if _dot(best, best) < least:
                least = _dot(best, best)
                hint = triangle
    return best, hint


@_outer
def find_offsets(
    out: np.ndarray, points: np.ndarray, enough: float, corners: np.ndarray, boxes: np.ndarray, ends: np.ndarray
) -> None:
    """Fill ``out`` with the way from each point to the nearest point of any triangle, or to any within ``enough``."""
    stack = np.empty(_DEPTH, np.int64)
    latest = ends[0]  # Points often come in order, so the last one's triangle is a good guess.
    for i in range(len(points)):
        best, latest = _search(_row(points, i, 0), enough, latest, corners, boxes, ends, stack)
        for axis in range(3):
            out[i, axis] = best[axis]


@_outer
def find_farthest(
    triangles: np.ndarray,
    largest: float,
    limit: float,
    slight: float,
    corners: np.ndarray,
    boxes: np.ndarray,
    ends: np.ndarray,
) -> tuple[float, Vector]:
    """The largest distance from inside those triangles to the tree's, if above ``largest``, and where it was found.

    The distance to one triangle is convex. So a piece whose corners are all near one triangle is near it everywhere.
    Nor is any point farther than the piece's centre is, plus its radius. Pieces that neither rule clears are halved.
    It stops at a point beyond the limit. Within the limit, it does not look for distances below ``slight``.
    """
    stack = np.empty(_DEPTH, np.int64)
    latest = ends[0]
    place = _FAR
    pieces = [(_FAR, _FAR, _FAR)][:0]
    for i in range(len(triangles)):
        pieces.append((_row(triangles, i, 0), _row(triangles, i, 3), _row(triangles, i, 6)))
        while len(pieces):
            a, b, c = pieces.pop()
            centre = _plus(_plus(a, 1 / 3, _plus(b, -1.0, a)), 1 / 3, _plus(c, -1.0, a))
            enough = max(largest, min(0.7 * limit, slight / 3))  # Smaller holes cannot be told from noise.
            way, latest = _search(centre, enough, latest, corners, boxes, ends, stack)
            if _dot(way, way) > enough * enough:
                largest = _dot(way, way) ** 0.5
                place = centre
                if largest > limit:
                    return largest, place
            bound = min(limit, max(largest, slight))
            radius = max(_apart(a, centre), _apart(b, centre), _apart(c, centre)) ** 0.5
            if radius <= max(bound - _dot(way, way) ** 0.5, _FINEST_SHARE * limit, _FINEST):
                continue
            for _ in range(2):  # The longest side becomes ab.
                if _apart(a, b) < max(_apart(b, c), _apart(c, a)):
                    a, b, c = b, c, a
            for corner in (a, b, c):
                way = _way_to(_FAR, corner, corners, latest)
                if _dot(way, way) > bound * bound:
                    middle = _plus(a, 0.5, _plus(b, -1.0, a))
                    pieces.append((a, middle, c))
                    pieces.append((middle, b, c))
                    break
    return largest, place


@_outer
def find_crossings(
    out: np.ndarray, lines: np.ndarray, least: float, corners: np.ndarray, boxes: np.ndarray, ends: np.ndarray
) -> None:
    """Lower ``out`` to the nearest crossing of each line, a point and a direction, with its sign.

    It holds how far to look, either way. Crossings within ``least`` of the point do not count.
    """
    leaves = len(ends) - 1
    stack = np.empty(_DEPTH, np.int64)
    for i in range(len(lines)):
        point = _row(lines, i, 0)
        along = _row(lines, i, 3)
        stack[0] = 1
        waiting = 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            missed = False
            for axis in range(3):
                gap = max(boxes[node, axis] - point[axis], point[axis] - boxes[node, 3 + axis])
                missed |= gap > abs(out[i] * along[axis])
            if missed:
                continue
            if node < leaves:
                stack[waiting] = 2 * node
                stack[waiting + 1] = 2 * node + 1
                waiting += 2
                continue
            for triangle in range(ends[node - leaves], ends[node - leaves + 1]):
                a = _plus(_row(corners, triangle, 0), -1.0, point)
                b = _plus(_row(corners, triangle, 3), -1.0, point)
                c = _plus(_row(corners, triangle, 6), -1.0, point)
                u = _dot(_cross(b, c), along)
                v = _dot(_cross(c, a), along)
                w = _dot(_cross(a, b), along)
                # Of a triangle that is seen as a point or a line, those signs are only rounding.
                if min(u * v, v * w, w * u) < 0 or abs(u + v + w) < 1e-13:
                    continue
                reach = _dot(_cross(a, b), c) / (u + v + w)
                if least < abs(reach) < abs(out[i]):
                    out[i] = reach
