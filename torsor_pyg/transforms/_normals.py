"""Unit normals of meshes and point clouds as they really come. Rounding decides nothing, so neither does the pose."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from ._joining import size_of
from ._winding import wind


def unit(vectors: np.ndarray) -> np.ndarray:
    """Zero stays zero."""
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, 1)


def sum_by(index: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum of the rows with each index."""
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    sums = np.stack([np.bincount(index, column, count) for column in columns], 1, dtype=float)
    return sums.reshape(count, *values.shape[1:])


def tangent_axes(normal: np.ndarray) -> np.ndarray:
    """Two columns that make a right-handed frame with each normal."""
    first = unit(np.cross(normal, np.eye(3)[abs(normal).argmin(1)]))
    return np.stack([first, np.cross(normal, first)], 2)


def mesh_normals(points: np.ndarray, face: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's normal, and whether its part of the surface has an orientation."""
    count = len(points)
    size = size_of(points)
    sign, orientable = wind(points, face) if len(face) else (np.ones(0), np.ones(0, bool))
    ahead, behind = (points[np.roll(face, shift, 1)] - points[face] for shift in (-1, 1))
    cross = np.cross(ahead[:, 0], behind[:, 0])
    area = np.linalg.norm(cross, axis=1, keepdims=True)

    # Weighting by the corner's angle makes a normal independent of how a polygon was cut into triangles. A sliver has
    # a wide angle too, but rounding turns its normal, so it fades out.
    longest = np.linalg.norm(ahead, axis=2).max(1, keepdims=True)
    trust = ((area / longest - 1e-5 * size) / (1e-4 * size + 1e-3 * longest)).clip(0, 1) ** 2
    weight = (np.arctan2(area, (ahead * behind).sum(2)) * trust).ravel()
    vertex = face.ravel()
    normals = np.repeat(unit(cross) * sign[:, None], 3, 0)
    total = sum_by(vertex, weight[:, None] * normals, count)

    oriented = np.bincount(face[~orientable].ravel(), minlength=count) == 0
    cancels = np.linalg.norm(total, axis=1) <= 0.03 * np.bincount(vertex, weight, count)
    outwards = (points - points.mean(0)) / (size or 1)
    if (unsure := cancels | ~oriented).any():
        corners = unsure[vertex]
        agreed = _agree(vertex[corners], weight[corners], normals[corners], count)
        agreed[(unit(agreed) * outwards).sum(1) < -1e-3] *= -1
        total[unsure] = agreed[unsure]
    return _borrow(unit(total), edges, outwards), oriented


def _agree(vertex: np.ndarray, weight: np.ndarray, normals: np.ndarray, count: int) -> np.ndarray:
    """The sum at vertices whose faces cancel, or have no common side. Each is turned towards the first wide one."""
    widest = np.zeros(count)
    np.maximum.at(widest, vertex, weight)
    wide = np.flatnonzero(weight > 0.61 * widest[vertex])  # No ratio of a drawing's angles.
    led, first = np.unique(vertex[wide], return_index=True)
    leader = np.zeros((count, 3))
    leader[led] = normals[wide[first]]
    return sum_by(vertex, (weight * (normals * leader[vertex]).sum(1))[:, None] * normals, count)


def _borrow(normal: np.ndarray, edges: np.ndarray, outwards: np.ndarray) -> np.ndarray:
    """A vertex of degenerate faces alone takes the normal that is fewest edges away, or else points outwards."""
    has_normal = normal.any(1)
    if has_normal.all():
        return normal
    graph = sparse.csr_array((np.ones(edges.shape[1]), tuple(edges.astype(np.int32))), (len(normal),) * 2)
    lender = csgraph.dijkstra(graph, indices=np.flatnonzero(has_normal), min_only=True, return_predecessors=True)[2]
    normal = np.where(lender[:, None] >= 0, normal[lender.clip(0)], unit(outwards))
    normal[~normal.any(1)] = [0, 0, 1]
    return normal


def cloud_normals(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The direction in which each point's neighbourhood is thinnest, with an arbitrary sign."""
    source, target = edges
    offset = points[source] - points[target]
    sizes = np.bincount(target, minlength=len(points))[:, None, None] + 1
    total = sum_by(target, offset, len(points))
    moments = sum_by(target, offset[:, :, None] * offset[:, None], len(points))
    return np.linalg.eigh(moments - total[:, :, None] * total[:, None] / sizes)[1][:, :, 0]


def outward_normals(points: np.ndarray, normal: np.ndarray, weights: sparse.csr_array, area: np.ndarray) -> np.ndarray:
    """Normals of arbitrary sign, turned so that neighbours agree as far as they can, and most point away from the rest.

    Each normal's vote for its side spreads by heat flow, which changes its sign between opposite normals.
    """
    edges = weights.tocoo()
    agreement = edges.data * (normal[edges.row] * normal[edges.col]).sum(1) ** 3
    coupling = sparse.csc_array((agreement, (edges.row, edges.col)), weights.shape)
    share = area / area.sum()
    flow = sparse.csc_array(sparse.diags_array(abs(coupling).sum(1) + share + 1e-12) - coupling)
    votes = share * ((points - share @ points) * normal).sum(1)
    side = splu(flow, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve(votes)
    return np.where(side[:, None] < 0, -normal, normal)
