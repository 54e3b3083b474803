"""The Laplacian of a point cloud, from each point's Voronoi cell in its tangent plane.

Local triangles would do for scattered points. But four points of a grid lie on a circle, and there they overlap or
leave gaps, by a third of the area. The cells change smoothly through such ties.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

_NEIGHBOURS = 24  # Those that may bound a cell.
_CHUNK = 256  # So many cells fit the cache.


def cloud_laplacian(points: np.ndarray, axes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The symmetric weights between distinct points with those tangent axes, ``[N, 3, 2]``, and the points' areas."""
    count = len(points)
    distance, near = KDTree(points).query(points, range(2, min(_NEIGHBOURS + 1, count) + 1))
    offset = (points[near] - points[:, None]) @ axes
    chunks = [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]
    weight = np.concatenate([_sides(offset[rows], distance[rows]) for rows in chunks]) / distance

    # A point at a tip, or on a wire, has no closed cell. It holds on to its nearest neighbours.
    is_loose = weight.sum(1, keepdims=True) < 0.1
    weight = np.where(is_loose, 0.5 * (2 - distance / distance[:, :1]).clip(0), weight)
    # An outlier lies far beyond its neighbours' own neighbours, and would claim a huge area.
    weight *= (2 * distance[near, -1] / distance).clip(max=1) ** 4
    weight[weight < 1e-9] = 0

    own = np.arange(count).repeat(near.shape[1])
    shares = (weight * distance**2).ravel() / 8
    area = np.bincount(own, shares, count) + np.bincount(near.ravel(), shares, count)
    one_way = sparse.csr_array((weight.ravel() / 2, (own, near.ravel())), (count, count))
    return sparse.csr_array(one_way + one_way.T), area


def _sides(offset: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The length of the side that each cell shares with each neighbour, from their offsets in the cell's plane."""
    reach = distance[:, -1:]
    length = np.maximum(np.linalg.norm(offset, axis=2), 1e-6 * distance)[..., None]
    # The points that are as far from a neighbour as from the centre are foot + t · along. Each other one limits t.
    foot = offset * distance[..., None] ** 2 / (2 * length**2)
    along = offset[..., ::-1] * [-1, 1] / length
    slope = along @ offset.mT
    slack = distance[:, None] ** 2 / 2 - foot @ offset.mT + 1e-12 * reach[..., None] ** 2
    limit = slack / np.maximum(abs(slope), 1e-18 * reach[..., None])
    upper = np.where(slope >= 0, limit, np.inf).min(2).clip(-2 * reach, 2 * reach)
    lower = -np.where(slope < 0, limit, np.inf).min(2).clip(-2 * reach, 2 * reach)

    # A corner beyond the neighbours lies outside the surface, whose boundary then runs through the points.
    inside = [end * (4 - 4 * np.hypot(end, np.linalg.norm(foot, axis=2)) / reach).clip(0, 1) for end in (upper, lower)]
    return np.minimum(inside[0] - inside[1], upper - lower).clip(0)
