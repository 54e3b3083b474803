"""One surface's areas and Laplacian, on its distinct points, and the way back to all its nodes."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from torch_geometric.data import Data

from ..groups import get_group
from ..groups._internal import contains
from ..potentials import connection_laplacian
from ..reps import Rep
from ..reps._internal import turns
from ._cloud_laplacian import cloud_laplacian
from ._joining import Joined, size_of
from ._normals import sum_by, tangent_axes
from ._spectrum import lowest_modes
from ._tangent_frames import least_rotation


class DiscreteSurface:
    """The points of a surface that have some area.

    Args:
        joined: The surface.
        normal: That of each of a cloud's distinct points, of either sign.

    Attributes:
        kept: Which of the distinct points these are.
        weights: The Laplacian's, between them.
        piece: Each one's connected piece.
        first: Each one's first node.
        owner: Each node's point. A vertex of no face has the nearest.
        share: How much of that point's area the node has.
    """

    def __init__(self, joined: Joined, normal: np.ndarray | None) -> None:
        face = None if joined.face is None else joined.triangles()
        self.kept = np.arange(len(joined.points)) if face is None else np.unique(face)
        self.points = joined.points[self.kept]
        if len(self.kept) < 3:
            raise ValueError(
                "A surface needs three distinct points at least and, if it has faces, one that joins three."
            )
        spread = np.linalg.eigvalsh(np.cov(self.points.T))
        if spread[1] <= 1e-13 * spread[2]:
            raise ValueError("The points all lie on a line, so they are no surface.")
        if face is None:
            assert normal is not None
            self.weights, self.area = cloud_laplacian(self.points, tangent_axes(normal))
        else:
            self.weights, self.area = _mesh_laplacian(self.points, np.searchsorted(self.kept, face))
        self.piece = csgraph.connected_components(self.weights)[1]

        is_stray = np.ones(len(joined.points), bool)
        is_stray[self.kept] = False
        owner = (~is_stray).cumsum() - 1
        if is_stray.any():
            owner[is_stray] = KDTree(self.points).query(joined.points[is_stray])[1]
        self.nodes = joined.nodes
        self.first = joined.first[self.kept]
        self.owner = owner[joined.place]
        self.share = (~is_stray / np.bincount(joined.place))[joined.place]

    def is_shattered(self, modes: int) -> bool:
        """Whether there are too many pieces to spend a constant mode on each."""
        return self.piece.max() >= min(modes, max(8, modes // 8))

    def modes(self, kind: Rep, count: int, basis: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues for one channel, and its modes at the points as flat features. ``basis`` is the nodes'."""
        if not turns(kind):
            laplacian = sparse.diags_array(self.weights.sum(1)) - self.weights
            skip = int(self.is_shattered(count))
            return lowest_modes(sparse.csr_array(laplacian), self.area, self.piece, count, skip=skip)

        assert basis is not None
        edges = self.weights.tocoo()
        index = np.stack([edges.row, edges.col]).astype(int)
        psi = least_rotation(self.points, basis[self.first], index, np.full(len(self.area), _mirrors(kind)))
        graph = Data(edge_index=torch.from_numpy(index), edge_psi=torch.from_numpy(psi), group=kind.group)
        graph.update({"edge_weight": torch.from_numpy(edges.data), "num_nodes": len(self.area)})
        matrix = connection_laplacian(graph, kind).coalesce()
        laplacian = sparse.csr_array((matrix.values().numpy(), tuple(matrix.indices().numpy())), tuple(matrix.shape))
        dim = kind.dim
        values, vectors = lowest_modes(laplacian, self.area.repeat(dim), self.piece.repeat(dim), count * dim)
        return values, vectors.reshape(len(self.area), dim, -1).mT.reshape(len(self.area), -1)

    def gradient(self, values: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """From ``[points, C]`` to ``[points, C, 2]``, by least squares over each point's edges."""
        edges = self.weights.tocoo()
        offset = ((self.points[edges.col] - self.points[edges.row])[:, None] @ basis[self.first[edges.row]])[:, 0]
        weighted = edges.data[:, None] * offset
        moments = sum_by(edges.row, weighted[:, :, None] * offset[:, None], len(values))
        ridge = 1e-3 * moments.trace(0, 1, 2) + 1e-14 * size_of(self.points) ** 2
        rows = (np.linalg.inv(moments + ridge[:, None, None] * np.eye(2))[edges.row] @ weighted[:, :, None])[:, :, 0]

        out = np.empty((*values.shape, 2))
        for axis, factors in enumerate(rows.T):
            matrix = sparse.csr_array((factors, (edges.row, edges.col)), self.weights.shape)
            out[:, :, axis] = (matrix - sparse.diags_array(matrix.sum(1))) @ values
        return out

    def at_nodes(self, values: np.ndarray, kind: Rep, basis: np.ndarray | None) -> np.ndarray:
        """Flat features of the points, for each node in its own frame."""
        if len(self.first) == len(self.owner):
            return values
        values = values[self.owner]
        if not turns(kind):
            return values
        assert basis is not None
        links = np.stack([np.arange(len(values)), self.first[self.owner]])
        psi = least_rotation(self.points[self.owner], basis, links, np.full(len(values), _mirrors(kind)))
        return kind.act(torch.from_numpy(psi), torch.from_numpy(values)).numpy()


def _mirrors(kind: Rep) -> bool:
    return not contains(get_group("SO2"), kind.group)


def _mesh_laplacian(points: np.ndarray, face: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    try:
        import robust_laplacian
    except ImportError:
        raise ImportError("A mesh's Laplacian needs robust_laplacian. Run: pip install robust_laplacian") from None
    try:
        laplacian, mass = robust_laplacian.mesh_laplacian(points, face)
    except RuntimeError as error:
        raise ValueError(f"robust_laplacian found no surface here ({error}). Repair the mesh's faces.") from error
    upper = sparse.triu(laplacian, 1, "coo")
    kept = upper.data < -1e-9  # The diagonal of a square has no weight, and rounding gives that either sign.
    one_way = sparse.csr_array((-upper.data[kept], (upper.row[kept], upper.col[kept])), upper.shape)
    area = mass.diagonal()
    return sparse.csr_array(one_way + one_way.T), area.clip(1e-15 * area.sum())
