"""Coarser graphs, with the potentials within and between them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import Level, Potential, write_levels
from .._options import check_count
from .._precision import matmul, working_precision
from ..groups import Group
from ..groups._internal import refine
from ._base import Transform
from ._ranking import structural_order


class Coarsen(Transform):
    """Adds coarser graphs to a `Data` or a `Batch` with a potential. `coarse_levels` reads them.

    A level keeps nodes of the one before it, with their frames. No two are neighbours, and each dropped node has a kept
    neighbour. That keeps about a quarter of a triangle mesh. Each potential is the product along a path of the finer
    level.

    The choice rests on the edges alone, so no gauge or rigid motion changes it. Nor does the numbering, except between
    nodes that the edges cannot tell apart. Edges count in both directions, whatever their weights. Apply this after the
    last change to the nodes or the potential; a change of gauge may follow.

    Args:
        levels: How many graphs are added. A connected part never shrinks below one node.

    Example:
        >>> from torsor_pyg.transforms import ToUndirected, coarse_levels
        >>> path = torch.stack([torch.arange(7), torch.arange(1, 8)])
        >>> data = ToUndirected()(Data(edge_index=path, edge_psi=torch.eye(2).repeat(7, 1, 1), num_nodes=8))
        >>> len(coarse_levels(Coarsen(levels=2)(data)))
        2
    """

    def __init__(self, levels: int = 3) -> None:
        check_count("levels", levels)
        self.levels = levels

    def forward(self, data: Data) -> Data:
        potential = Potential.of(data)
        group = potential.group
        like = potential.psi
        graph = _simple_graph(potential)
        nodes = np.arange(potential.num_nodes)
        rank = structural_order(_adjacency(graph)).argsort()
        levels = []
        for _ in range(self.levels):
            is_kept = _independent_set(graph, rank[nodes])
            links = _links(graph, is_kept, group)
            coarse = _contract(graph, links, is_kept, rank[nodes], group)
            kept = nodes[is_kept]
            level = Level(
                node_index=torch.from_numpy(kept),
                edge_index=torch.from_numpy(kept[np.stack([coarse.source, coarse.target])]),
                edge_psi=coarse.psi.to(like.dtype),
                pool_index=torch.from_numpy(nodes[np.stack([links.source, links.target])]),
                pool_psi=links.psi.to(like.dtype),
                parents=torch.from_numpy(np.bincount(links.source, minlength=graph.num_nodes)),
            )
            levels.append(Level(*(values.to(like.device) for values in level)))
            graph = coarse
            nodes = kept
        write_levels(data, levels)
        return data


class _Graph(NamedTuple):
    """Edges sorted by source and then by target, with no repeats."""

    source: np.ndarray
    target: np.ndarray
    psi: Tensor
    num_nodes: int


def _sorted(source: np.ndarray, target: np.ndarray, psi: Tensor, num_nodes: int) -> _Graph:
    order = np.argsort(source * num_nodes + target)
    return _Graph(source[order], target[order], psi[order], num_nodes)


def _both_ways(source: np.ndarray, target: np.ndarray, psi: Tensor, num_nodes: int, group: Group) -> _Graph:
    return _sorted(np.r_[source, target], np.r_[target, source], torch.cat([psi, group.inverse(psi)]), num_nodes)


def _simple_graph(potential: Potential) -> _Graph:
    """The first edge between each two nodes, and its inverse."""
    source, target = potential.edge_index.cpu().numpy()
    pair = np.minimum(source, target) * potential.num_nodes + np.maximum(source, target)
    first = np.unique(pair, return_index=True)[1]
    first = first[source[first] != target[first]]
    psi = working_precision(potential.psi)[first]
    return _both_ways(source[first], target[first], psi, potential.num_nodes, potential.group)


def _adjacency(graph: _Graph) -> csr_array:
    return csr_array((np.ones(len(graph.source), bool), (graph.source, graph.target)), (graph.num_nodes,) * 2)


def _independent_set(graph: _Graph, rank: np.ndarray) -> np.ndarray:
    """A mask of nodes, taken greedily by degree and rank. Lengths would let rounding, and so the pose, break ties."""
    adjacency = _adjacency(graph)
    starts = adjacency.indptr.tolist()
    is_kept = np.ones(graph.num_nodes, bool)
    for node in np.lexsort((rank, -np.diff(adjacency.indptr))).tolist():
        if is_kept[node]:
            is_kept[adjacency.indices[starts[node] : starts[node + 1]]] = False
    return is_kept


def _links(graph: _Graph, is_kept: np.ndarray, group: Group) -> _Graph:
    """An edge from each kept node to itself, and from each other node to all its kept neighbours."""
    inwards = np.flatnonzero(is_kept[graph.target])
    kept = np.flatnonzero(is_kept)
    identity = group.identity(len(kept), dtype=graph.psi.dtype, device=graph.psi.device)
    psi = torch.cat([graph.psi[inwards], identity])
    return _sorted(np.r_[graph.source[inwards], kept], np.r_[graph.target[inwards], kept], psi, graph.num_nodes)


def _contract(graph: _Graph, links: _Graph, is_kept: np.ndarray, rank: np.ndarray, group: Group) -> _Graph:
    """Each node joins the cluster of its best-ranked link, and clusters that touch get an edge.

    Its potential follows one shortest path through the two. A mean over paths has no value where they disagree by a
    half turn or a reflection, and there the gauge would decide.
    """
    link = np.lexsort((rank[links.target], links.source))[np.searchsorted(links.source, np.arange(graph.num_nodes))]
    cluster = (is_kept.cumsum() - 1)[links.target[link]]
    cluster_rank = rank[links.target[link]]
    count = int(is_kept.sum())

    crossing = np.flatnonzero(cluster_rank[graph.source] < cluster_rank[graph.target])
    is_short = is_kept[graph.source[crossing]] | is_kept[graph.target[crossing]]
    crossing = crossing[np.lexsort((rank[graph.target[crossing]], rank[graph.source[crossing]], ~is_short))]
    pair = cluster[graph.source[crossing]] * count + cluster[graph.target[crossing]]
    chosen = crossing[np.unique(pair, return_index=True)[1]]

    source = graph.source[chosen]
    target = graph.target[chosen]
    psi = matmul(matmul(group.inverse(links.psi[link[source]]), graph.psi[chosen]), links.psi[link[target]])
    # Without this, each level would triple the distance of rounded matrices from the group.
    psi = refine(group, psi) if len(psi) else psi
    return _both_ways(cluster[source], cluster[target], psi, count, group)
