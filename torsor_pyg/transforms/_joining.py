"""A surface as it looks: one vertex for each place, however often its file repeats that across seams or in a soup."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

_TOLERANCE = 1e-6  # Points coincide within this share of the surface's size, which is a few roundings in float32.
_NEIGHBOURS = 4  # So few are joined at a time, since a heap of points has too many pairs.


class Joined(NamedTuple):
    """One graph's distinct points, in the order in which it first names them.

    Attributes:
        points: In float64.
        face: A mesh's triangles ``[F, 3]`` of those points, some of which may have collapsed. None for a cloud.
        nodes: The numbers that the graph's nodes have in the data.
        place: Each of those nodes' point.
        first: For each point, the first of them that lies there.
    """

    points: np.ndarray
    face: np.ndarray | None
    nodes: np.ndarray
    place: np.ndarray
    first: np.ndarray

    def triangles(self) -> np.ndarray:
        """The faces with three distinct corners, each once."""
        assert self.face is not None
        return _triangles(self.face)


def read_surfaces(data: Data, user: str, *, join_bodies: bool = False) -> list[Joined]:
    """Each graph of a `Data` or a `Batch`. ``user`` is named in errors.

    A closed body has no seam, so it stays apart from whatever touches it, unless ``join_bodies``.
    """
    pos = data.pos if isinstance(data, Data) else None
    if pos is None or pos.shape[1:] != (3,) or not pos.is_floating_point() or not len(pos) or not pos.isfinite().all():
        raise ValueError(f"{user} needs a Data or Batch whose pos holds finite floating-point 3D points, [N, 3].")
    face = data.get("face")
    if face is not None and (face.dim() != 2 or len(face) != 3 or ((face < 0) | (face >= len(pos))).any()):
        raise ValueError(f"face must hold triangles, shape [3, F], of vertex numbers below {len(pos)}.")
    points = pos.detach().cpu().double().numpy()
    corners = np.zeros((0, 3), int) if face is None else face.long().cpu().numpy().T
    graph = np.zeros(len(points), int) if data.batch is None else data.batch.cpu().numpy()

    surfaces = []
    count = graph.max() + 1
    for nodes, faces in zip(_members(graph, count), _members(graph[corners[:, 0]], count), strict=True):
        if len(nodes):
            own = np.searchsorted(nodes, corners[faces])
            body = np.zeros(len(nodes), int) if join_bodies else _closed_bodies(_triangles(own), len(nodes))
            first, place = _join(points[nodes], body)
            surfaces.append(Joined(points[nodes[first]], None if face is None else place[own], nodes, place, first))
    return surfaces


def weld(mesh: Data) -> tuple[Data, Tensor]:
    """One mesh's or cloud's distinct points, and which of them each of its vertices is."""
    (surface,) = read_surfaces(mesh, "A surface", join_bodies=True)
    welded = Data(pos=mesh.pos[surface.first])
    if surface.face is not None:
        welded.face = torch.from_numpy(surface.face.T.copy())
    elif "normal" in mesh:
        welded.normal = mesh.normal[surface.first]
    return welded, torch.from_numpy(surface.place)


def size_of(points: np.ndarray) -> float:
    """The root mean square distance from the centroid, which no pose changes."""
    return float(np.sqrt(points.var(0).sum()))


def components(source: np.ndarray, target: np.ndarray, count: int) -> np.ndarray:
    """Each node's connected component. They are numbered in the order of their first nodes."""
    return csgraph.connected_components(csr_array((np.ones(len(source)), (source, target)), (count, count)))[1]


def _members(owner: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(owner.argsort(stable=True), np.bincount(owner, minlength=count).cumsum()[:-1])


def _triangles(face: np.ndarray) -> np.ndarray:
    face = face[(face != np.roll(face, 1, 1)).all(1)]
    return face[_distinct_rows(np.sort(face))[0]]


def _closed_bodies(face: np.ndarray, count: int) -> np.ndarray:
    """For each vertex, a number for its piece if that has no boundary, and else 0."""
    start = face.ravel()
    end = np.roll(face, -1, 1).ravel()
    edges, uses = np.unique(np.minimum(start, end) * count + np.maximum(start, end), return_counts=True)
    piece = components(start, end, count)
    is_closed = np.zeros(count, bool)
    is_closed[piece[start]] = True
    is_closed[piece[edges[uses == 1] // count]] = False
    return (1 + piece) * is_closed[piece]


def _join(points: np.ndarray, body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first point at each place within a body, and each point's place."""
    reach = _TOLERANCE * size_of(points)
    points = np.column_stack([points, body * (2 * reach or 1)])
    first, place = _distinct_rows(points)
    while True:
        near = KDTree(points[first]).query(points[first], range(2, _NEIGHBOURS + 2), distance_upper_bound=reach)[1]
        source, column = np.nonzero(near < len(first))
        if not len(source):
            return first, place
        heap = components(source, near[source, column], len(first))
        first = first[np.unique(heap, return_index=True)[1]]
        place = heap[place]


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, in ascending order, and which of those each row is."""
    order = np.lexsort(rows.T)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    earliest = np.empty(len(rows), int)
    earliest[order] = order[is_new][is_new.cumsum() - 1]
    return np.unique(earliest, return_inverse=True)
