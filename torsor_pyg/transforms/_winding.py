"""Which side of each face is the outside."""

from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from ._joining import components

# Rays run along the last of these axes, which no drawing's edges follow.
_SKEW = np.linalg.qr(np.array([[0.83, 0.29, 0.47], [-0.37, 0.91, 0.19], [0.23, -0.41, 0.79]]))[0]
_PROBES = 32


def wind(points: np.ndarray, face: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """±1 for each face, by which neighbours agree and bodies face outwards; and whether its neighbours can agree.

    An open surface keeps the side that most of its area shows.
    """
    corners = points[face]
    cross = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    area = np.linalg.norm(cross, axis=1)
    front, back = _sides(face, len(points))
    facing = np.bincount(front, area, minlength=2 * len(face))
    lead = facing[front] - facing[back]
    is_tied = abs(lead) <= 1e-4 * (facing[front] + facing[back]) + 1e-6 * area.sum()
    sign = np.where(np.where(is_tied, front <= back, lead > 0), 1.0, -1.0)
    cross = cross * sign[:, None]

    # A closed patch is a body, even where it touches another. The open ones make a body of each connected piece.
    patch = np.minimum(front, back)
    is_open = ~_measure(corners, cross, patch)[0][patch]
    piece = components(face[is_open, :2].ravel(), face[is_open, 1:].ravel(), len(points))
    body = np.unique(np.where(is_open, 2 * len(face) + piece[face[:, 0]], patch), return_inverse=True)[1]
    volume = _measure(corners, cross, body)[1]
    outermost = _outermost(points, face, body, volume) if (volume < 0).any() and (volume > 0).any() else slice(None)
    return np.where(volume[outermost][body] < 0, -sign, sign), front != back


def _sides(face: np.ndarray, num_points: int) -> tuple[np.ndarray, np.ndarray]:
    """A number for each face's front and back, which the sides that continue them share. On a one-sided band, both."""
    count = len(face)
    start = face.ravel()
    end = np.roll(face, -1, 1).ravel()
    keys = np.minimum(start, end) * num_points + np.maximum(start, end)
    _, edge, uses = np.unique(keys, return_inverse=True, return_counts=True)
    order = edge.argsort(stable=True)
    a, b = order[uses[edge[order]] == 2].reshape(-1, 2).T  # An edge of three faces says nothing of their sides.

    crossed = (start[a] == start[b]) * count
    side = components(np.r_[a // 3, a // 3 + count], np.r_[b // 3 + crossed, b // 3 + count - crossed], 2 * count)
    return side[:count], side[count:]


def _measure(corners: np.ndarray, cross: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each owner's faces are closed, and their signed volume. That is zero if they are open or flat."""
    area = np.bincount(owner, np.linalg.norm(cross, axis=1))
    opening = np.linalg.norm([np.bincount(owner, column) for column in cross.T], axis=0)
    origin = np.zeros((len(area), 3))
    origin[owner] = corners[:, 0]
    volume = np.bincount(owner, ((corners[:, 0] - origin[owner]) * cross).sum(1))
    is_closed = opening <= 1e-6 * area
    return is_closed, volume * (is_closed & (abs(volume) > 1e-4 * area**1.5))


def _outermost(points: np.ndarray, face: np.ndarray, body: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """For each body, the largest that holds it, or else itself. A cavity turns over only with the body around it."""
    points = points @ _SKEW
    is_solid = volume[body] != 0
    probes, owner = _probes(points, face[is_solid], body[is_solid])
    sides = np.sort(np.stack([face, np.roll(face, 1, 1)], 2)).reshape(-1, 2)
    edges, uses = np.unique(np.column_stack([body.repeat(3), sides]), axis=0, return_counts=True)
    can_hold = is_solid & ~np.isin(body, edges[uses % 2 == 1, 0])  # A tube has a volume, but rays escape from it.
    corners = points[face[can_hold]]
    body = body[can_hold]

    # A body lies within another if a ray from each of its probes crosses that an odd number of times.
    centres = corners[..., :2].mean(1)
    radii = np.linalg.norm(corners[..., :2] - centres[:, None], axis=2).max(1)
    near = KDTree(probes[:, :2]).query_ball_point(centres, radii)
    crossed = np.arange(len(near)).repeat([len(row) for row in near])
    probe = np.fromiter(chain.from_iterable(near), int)
    is_larger = abs(volume[body[crossed]]) > 1.001 * abs(volume[owner[probe]])
    crossed = crossed[is_larger]
    probe = probe[is_larger]

    x, y, z = (corners[crossed] - probes[probe, None]).T
    shares = np.roll(x, -1, 0) * np.roll(y, 1, 0) - np.roll(x, 1, 0) * np.roll(y, -1, 0)
    is_hit = (shares * shares.sum(0) > 0).all(0) & ((abs(shares) * z).sum(0) > 0)
    pairs, hits = np.unique(np.stack([probe, body[crossed]])[:, is_hit], axis=1, return_counts=True)
    probe, outer = pairs[:, hits % 2 == 1]
    pairs, votes = np.unique(np.stack([owner[probe], outer]), axis=1, return_counts=True)
    inner, outer = pairs[:, votes == np.bincount(owner)[pairs[0]]]

    order = abs(volume[outer]).argsort()
    outermost = np.arange(len(volume))
    outermost[inner[order]] = outer[order]
    return outermost


def _probes(points: np.ndarray, face: np.ndarray, body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each body's furthest vertices, drawn in so that none lies on a wall that it touches; and their bodies."""
    owner, vertex = np.divmod(np.unique(body[:, None] * len(points) + face), len(points))
    sums = np.column_stack([np.bincount(owner, column) for column in points[vertex].T])
    offset = points[vertex] - sums[owner] / np.bincount(owner)[owner, None]
    order = np.lexsort((-np.linalg.norm(offset, axis=1), owner))
    chosen = order[np.arange(len(owner)) - np.searchsorted(owner, owner) < _PROBES]
    return points[vertex[chosen]] - 0.013 * offset[chosen], owner[chosen]
