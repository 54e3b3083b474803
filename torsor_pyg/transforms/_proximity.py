"""Graphs of nearby points, with the potential of the points' bases."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree
from torch_geometric.data import Data

from .._graphs import EdgeSet, potential_group
from .._options import check_count
from ..groups._internal import Euclidean
from ..potentials import from_basis
from ._base import Transform


class KNNGraph(Transform):
    """Replaces the edges by those from each point's ``k`` nearest, and sets ``edge_psi`` by `from_basis`.

    It reads ``pos`` and ``basis`` of a `Data` or a `Batch`. The old edges' attributes are dropped. Rigid poses
    as ``basis`` give a potential in SE(d), unless the graph names a group of rotations.

    Args:
        k: The number of neighbours. A smaller graph becomes complete.
        loop: Count each point as its own nearest neighbour.
        force_undirected: Also add the reverse of every edge.

    Example:
        >>> from torsor_pyg.groups import get_group
        >>> data = KNNGraph(k=4)(Data(pos=torch.randn(10, 3), basis=get_group("SO3").sample(10)))
        >>> data.edge_psi.shape
        torch.Size([40, 3, 3])
    """

    def __init__(self, k: int = 6, loop: bool = False, force_undirected: bool = False) -> None:
        check_count("k", k)
        self.k, self.loop, self.force_undirected = k, loop, force_undirected

    def forward(self, data: Data) -> Data:
        return _connect(data, self._search)

    def _search(self, points: np.ndarray) -> np.ndarray:
        own = np.arange(len(points))[:, None]
        near = KDTree(points).query(points, range(1, min(self.k + (not self.loop), len(points)) + 1))[1]
        # Among points that coincide, a point need not come first in its own list, or be in it at all.
        others = np.take_along_axis(near, (near == own).argsort(1, stable=True), 1)[:, :-1]
        near = np.hstack([own, others]) if self.loop else others
        edges = np.stack([near.ravel(), own.repeat(near.shape[1])])
        return both_ways(edges, len(points)) if self.force_undirected else edges


class RadiusGraph(Transform):
    """Replaces the edges by all those of length ``r`` at most, both ways, and sets ``edge_psi`` as `KNNGraph` does.

    Args:
        r: The radius. The number of neighbours is not capped.
        loop: Add self-loops.
    """

    def __init__(self, r: float, loop: bool = False) -> None:
        if not r >= 0:
            raise ValueError(f"r must be 0 or more, got {r!r}.")
        self.r, self.loop = r, loop

    def forward(self, data: Data) -> Data:
        return _connect(data, self._search)

    def _search(self, points: np.ndarray) -> np.ndarray:
        pairs = KDTree(points).query_pairs(self.r, output_type="ndarray").T
        edges = np.hstack([pairs, pairs[::-1], np.tile(np.arange(len(points) * self.loop), (2, 1))])
        return edges[:, np.lexsort(edges)]


def _connect(data: Data, search: Callable[[np.ndarray], np.ndarray]) -> Data:
    if not isinstance(data, Data) or "pos" not in data or "basis" not in data:
        raise ValueError(
            "A graph of nearby points is built from a Data or Batch with pos, [N, D], and basis, [N, D, d]. "
            "frames_from_atoms gives a basis for residues. For a surface, use TangentFrames in place of this transform."
        )
    if data.pos.dim() != 2 or len(data.pos) != len(data.basis) or not data.pos.isfinite().all():
        raise ValueError(
            f"pos must hold one finite point for each of the {len(data.basis)} bases, got {list(data.pos.shape)}."
        )
    edge_index = _search_each_graph(data, search)
    edges = EdgeSet.of(data)
    named = edges.named_group()
    edges.replace(edge_index, from_basis(edge_index, data.basis, group=named))
    if named is None and isinstance(group := potential_group(data.basis, None), Euclidean):
        edges.declare("group", group.name)
    return data


def both_ways(edges: np.ndarray, count: int) -> np.ndarray:
    """Each edge once in each direction, sorted. One key for each sorts several times faster than pairs do."""
    start, end = edges
    keys = np.concatenate([start * count + end, end * count + start])
    return np.stack(np.divmod(np.unique(keys), count))


def _search_each_graph(data: Data, search: Callable[[np.ndarray], np.ndarray]) -> torch.Tensor:
    """The edges that ``search`` finds among each graph's points."""
    points = data.pos.detach().cpu().double().numpy()
    graph = np.zeros(len(points), int) if data.batch is None else data.batch.cpu().numpy()
    members = np.split(graph.argsort(stable=True), np.bincount(graph).cumsum())
    found = [nodes[search(points[nodes])] for nodes in members if len(nodes)]
    return torch.from_numpy(np.hstack([np.zeros((2, 0), np.int64), *found])).to(data.pos.device)
