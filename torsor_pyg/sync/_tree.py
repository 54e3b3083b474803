"""Spanning trees, and carrying a value along them from some nodes to all the others."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from ._graph import BlockGraph, adjoint, product


class Carried(NamedTuple):
    """For each node, its nearest seed, and the block that takes the seed's value to its own."""

    seed: np.ndarray
    frames: np.ndarray


def carry(graph: BlockGraph, seeds: np.ndarray) -> Carried:
    """The seeds must include a node of each component."""
    depth = csgraph.dijkstra(graph.links, indices=seeds, unweighted=True, min_only=True)

    # Each node hangs on its last edge to a shallower one. SciPy's choice would depend on the other graphs of a batch.
    rise = depth[graph.u] - depth[graph.v]
    leading = np.flatnonzero(rise)
    chosen = np.full(len(graph), -1)
    np.maximum.at(chosen, np.where(rise > 0, graph.u, graph.v)[leading], leading)
    chosen = chosen[chosen >= 0]
    upward = chosen[rise[chosen] > 0]
    downward = chosen[rise[chosen] < 0]

    parent = np.arange(len(graph))
    parent[graph.u[upward]] = graph.v[upward]
    parent[graph.v[downward]] = graph.u[downward]
    frames = identities(graph)
    frames[graph.u[upward]] = graph.blocks[upward]
    frames[graph.v[downward]] = reverse(graph, graph.blocks[downward])

    for _ in range(int(max(depth.max() - 1, 0)).bit_length()):  # Each round doubles the length of the paths.
        frames = product(frames, frames.take(parent, 0))
        parent = parent[parent]
    return Carried(parent, frames)


def greedy_forest(u: np.ndarray, v: np.ndarray, num_nodes: int) -> np.ndarray:
    """The numbers of the edges that join two pieces when their turn comes. So list the best edges first."""
    ends = np.sort([u, v], 0)
    first = np.unique(ends[0] * num_nodes + ends[1], return_index=True)[1]
    ranks = csr_array((first + 1.0, ends[:, first].astype(np.int32)), (num_nodes, num_nodes))
    return csgraph.minimum_spanning_tree(ranks).data.astype(int) - 1


def identities(graph: BlockGraph) -> np.ndarray:
    return np.tile(np.eye(graph.k, dtype=graph.blocks.dtype), (len(graph), 1, 1))


def reverse(graph: BlockGraph, blocks: np.ndarray) -> np.ndarray:
    """The inverses of some of a graph's blocks."""
    return adjoint(blocks) if graph.weight.ndim == 1 else np.linalg.inv(blocks)
