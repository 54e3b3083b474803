"""The places where a map rests on one edge that nothing confirms."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from ._graph import BlockGraph
from ._tree import greedy_forest

_LONG = 0.1  # The share of the nodes from which a loop with one closure is worth a word.


class WeakSpot(NamedTuple):
    """An edge's number, the number of nodes that depend on it, and whether they hang on it or form its loop."""

    edge: int
    nodes: int
    is_bridge: bool


def weak_spots(u: np.ndarray, v: np.ndarray, trusted: np.ndarray, num_nodes: int) -> list[WeakSpot]:
    """The untrusted edges that lie on no cycle, or that alone close a long loop of trusted ones. The largest is first.

    Each edge outside a spanning tree gets a random label, and each edge of the tree the XOR of the labels of the cycles
    through it. So 0 marks a bridge, and two edges with one label lie on the very same cycles.
    """
    order = np.argsort(~trusted, kind="stable")
    branches = order[greedy_forest(u[order], v[order], num_nodes)]
    tree = BlockGraph.of(u[branches], v[branches], np.ones((len(branches), 1, 1)), np.ones(len(branches)), num_nodes)

    labels = np.random.default_rng(0).integers(1, 2**63, len(u))
    labels[branches] = 0
    crossing = np.zeros(num_nodes, int)
    np.bitwise_xor.at(crossing, np.concatenate([u, v]), np.tile(labels, 2))

    depth, parent, root = csgraph.dijkstra(tree.links, False, tree.roots, True, unweighted=True, min_only=True)
    below = np.ones(num_nodes, int)
    for node in np.argsort(-depth)[: len(branches)]:
        crossing[parent[node]] ^= crossing[node]
        below[parent[node]] += below[node]

    child = np.where(depth[u[branches]] > depth[v[branches]], u[branches], v[branches])
    labels[branches] = crossing[child]
    hanging = np.zeros(len(u), int)
    hanging[branches] = np.minimum(below[child], below[root[child]] - below[child])
    cycle = np.unique(labels, return_inverse=True)[1]
    sizes = np.where(labels == 0, hanging, np.bincount(cycle, trusted)[cycle].astype(int))

    edges = np.flatnonzero(~trusted & ((labels == 0) | (sizes > max(_LONG * num_nodes, 2))))
    edges = edges[np.argsort(-sizes[edges], kind="stable")]
    return [WeakSpot(int(edge), int(sizes[edge]), bool(labels[edge] == 0)) for edge in edges]
