"""The short cycles through each edge of a graph, as lists of edges, so that repeated edges stay distinct."""

from typing import NamedTuple

import numpy as np

_PATHS_IN_A_CHUNK = 2**17  # So many fit the cache.
_PAIRS_PER_STEP = 16  # Up to here, a table of all the pairs of nodes is small, and saves searching.


class _Steps(NamedTuple):
    """Both directions of E edges, without the loops. Step e + E is the reverse of step e.

    Attributes:
        order: The steps, sorted by source and then by target.
        keys: For each of those, source · N + target.
        starts: Where each node's steps begin in that order, ``[N + 1]``.
        places: In a dense graph, where each possible key begins in that order, ``[N² + 1]``.
    """

    source: np.ndarray
    target: np.ndarray
    order: np.ndarray
    keys: np.ndarray
    starts: np.ndarray
    places: np.ndarray | None

    def place(self, keys: np.ndarray) -> np.ndarray:
        """Where those keys begin in the order."""
        return np.searchsorted(self.keys, keys) if self.places is None else self.places[keys]


def short_cycles(
    u: np.ndarray, v: np.ndarray, num_nodes: int, length: int, limit: int, edges: np.ndarray
) -> np.ndarray:
    """Up to ``limit`` cycles of one length through each of some edges, in time that is linear in those.

    An edge follows at most ``limit`` paths, from its end of lower degree. Where there are more, it takes an even
    sample of them. That sample depends on the nodes' numbers, but not on the edges' order or direction.

    Args:
        u: The sources of E edges, each listed in one direction only.
        v: Their targets.
        num_nodes: N.
        length: The number of edges in a cycle, 2 or more. No cycle visits a node twice.
        limit: The most cycles of one edge.
        edges: The numbers of the edges whose cycles are wanted.

    Returns:
        Steps ``[C, length]``, in which e + E is edge e walked backwards. A row starts with the edge that it was found
        for, and the rows follow the order of ``edges``. So a cycle comes once for each of its edges that finds it.
    """
    steps = _steps(u, v, num_nodes)
    degree = np.diff(steps.starts)
    rank = degree * num_nodes + np.arange(num_nodes)
    edges = edges[u[edges] != v[edges]]
    firsts = np.where(rank[v[edges]] < rank[u[edges]], edges, edges + len(u))
    chunks = np.array_split(firsts, 1 + len(firsts) * min(limit, len(u)) // _PATHS_IN_A_CHUNK)
    return np.concatenate([_close(steps, chunk, length, limit) for chunk in chunks])


def _steps(u: np.ndarray, v: np.ndarray, num_nodes: int) -> _Steps:
    source = np.concatenate([u, v])
    target = np.concatenate([v, u])
    keys = source * num_nodes + target
    order = np.flatnonzero(source != target)
    order = order[np.argsort(keys[order], kind="stable")]
    starts = np.searchsorted(keys[order], np.arange(num_nodes + 1) * num_nodes)
    places = None
    if num_nodes**2 <= _PAIRS_PER_STEP * len(order):
        places = np.bincount(keys[order] + 1, minlength=num_nodes**2 + 1).cumsum()
    return _Steps(source, target, order, keys[order], starts, places)


def _close(steps: _Steps, firsts: np.ndarray, length: int, limit: int) -> np.ndarray:
    paths = firsts[:, None]
    for _ in range(length - 2):
        ends = steps.target[paths[:, -1]]
        paths = _extend(steps, paths, steps.starts[ends], steps.starts[ends + 1], limit)
        ends = steps.target[paths[:, -1]]
        is_new = np.logical_and.reduce([steps.source[column] != ends for column in paths.T])
        paths = paths.compress(is_new, 0)

    home = steps.target[paths[:, -1]] * (len(steps.starts) - 1) + steps.source[paths[:, 0]]
    cycles = _extend(steps, paths, steps.place(home), steps.place(home + 1), limit)
    return cycles[abs(cycles[:, -1] - cycles[:, 0]) != len(steps.source) // 2] if length == 2 else cycles


def _extend(steps: _Steps, paths: np.ndarray, low: np.ndarray, high: np.ndarray, limit: int) -> np.ndarray:
    """Each path with each step in its range of the order, thinned to ``limit`` for each first step."""
    if not len(paths):
        return np.empty((0, paths.shape[1] + 1), paths.dtype)
    counts = high - low
    before = counts.cumsum() - counts
    heads = np.flatnonzero(np.diff(paths[:, 0], prepend=-1))
    choices = np.add.reduceat(counts, heads)

    if choices.max() > limit:
        chosen = _sample(steps, paths[heads, 0], choices, limit) + np.repeat(before[heads], np.minimum(choices, limit))
        path = np.searchsorted(before, chosen, "right") - 1
    else:
        path = np.repeat(np.arange(len(paths)), counts)
        chosen = np.arange(len(path))
    return np.column_stack([paths.take(path, 0), steps.order[(low - before)[path] + chosen]])


def _sample(steps: _Steps, firsts: np.ndarray, choices: np.ndarray, limit: int) -> np.ndarray:
    """For each first step in turn, the numbers of up to ``limit`` of its choices, evenly spaced."""
    taken = np.minimum(choices, limit)
    # Each edge starts its sample somewhere else, so that they do not all lean on the same few nodes.
    phase = (40503 * steps.source[firsts] + 65599 * steps.target[firsts]) % np.maximum(choices, 1)
    turn = np.arange(taken.sum()) - np.repeat(taken.cumsum() - taken, taken)
    return (turn * np.repeat(choices, taken) + np.repeat(phase, taken)) // np.repeat(taken, taken)
