"""An order of a graph's nodes that its edges decide, and not its numbering."""

import numpy as np
from scipy.sparse import csgraph, csr_array

_ROUNDS_BETWEEN_LEAPS = 8


def structural_order(adjacency: csr_array) -> np.ndarray:
    """The nodes of an undirected graph, by colour refinement. Those that it cannot tell apart keep their order.

    Each connected piece is ordered as it would be alone, so a batch is its graphs.
    """
    piece = csgraph.connected_components(adjacency)[1]
    colour = _scramble(np.diff(adjacency.indptr))
    classes = _count_classes(piece, colour)
    active = np.arange(len(piece))
    graph = adjacency.astype(np.uint64)
    rounds = 0
    while len(active):
        rounds += 1
        own = piece[active]
        refined = _scramble(colour[active] + graph @ _scramble(colour[active]))
        if rounds % _ROUNDS_BETWEEN_LEAPS == 0:
            # News travels one edge a round. Without this, a chain would take as many rounds as it has nodes.
            refined = _scramble(refined + _hops_from_rarest(graph, own, refined))
        counts = _count_classes(own, refined)
        has_split = counts > classes
        classes = counts[has_split]
        active = active[has_split]
        colour[active] = refined[has_split]
        if not has_split.all():
            graph = graph[has_split][:, has_split]
    return colour.argsort(stable=True)


def _scramble(values: np.ndarray) -> np.ndarray:
    """A hash of each, by multiplying and shifting. Sums of these wrap round, so their order does not matter."""
    values = values.astype(np.uint64) + 1
    for _ in range(2):
        values = values * np.uint64(0x9E3779B97F4A7C15)
        values = values ^ (values >> 32)
    return values


def _classes(piece: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """A number for each colour within each piece."""
    return colour + piece.astype(np.uint64)


def _count_classes(piece: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """For each node, the number of colours in its piece."""
    return np.bincount(piece[np.unique(_classes(piece, colour), return_index=True)[1]])[piece]


def _hops_from_rarest(graph: csr_array, piece: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Each node's distance from the nodes of its piece's rarest colour."""
    _, member, sizes = np.unique(_classes(piece, colour), return_inverse=True, return_counts=True)
    order = np.lexsort((colour, sizes[member], piece))
    rarest = member[order[np.unique(piece[order], return_index=True)[1]]]
    starts = np.flatnonzero(np.isin(member, rarest))
    return csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True).astype(np.uint64)
