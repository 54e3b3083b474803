"""Breadth-first spanning forests, and the frames that a potential carries along them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from .._precision import matmul
from ..groups import Group
from ..ops import can_read, check_indices, empty, is_free_to_read, require, serves_any_size
from ._tensors import CHUNK, in_chunks, plain_index

_MOST_NODES = 2**31


class Forest(NamedTuple):
    """One tree for each component, rooted at its first node. Edges count in both directions.

    Attributes:
        root: Each node's root.
        parent: Each node's parent. A root is its own.
        depth: The number of steps to the root.
        edge: The first edge from the parent to the node; else E + the first edge from the node to the parent; 2E for
            a root.
        height: No depth is greater.
    """

    root: Tensor
    parent: Tensor
    depth: Tensor
    edge: Tensor
    height: int


def spanning_forest(edge_index: Tensor, num_nodes: int, batch: Tensor | None = None) -> Forest:
    """With ``batch``, raise unless the components are exactly its graphs."""
    found = _search(plain_index(edge_index).cpu(), num_nodes, None if batch is None else batch.cpu())
    height = _MOST_NODES if serves_any_size() else num_nodes
    if can_read(found) and num_nodes:
        height = int(found[2].max())
    root, parent, depth, edge = found.to(edge_index.device).unbind()
    return Forest(root, parent, depth, edge, height)


def shallow_forest(edge_index: Tensor, batch: Tensor, batch_size: int) -> Forest:
    """`spanning_forest` where each node is two steps at most from its graph's first. The host waits for nothing."""
    nodes = torch.arange(batch.size(0), device=batch.device)
    starts = edge_index.flatten()
    ends = edge_index.flip(0).flatten()
    count = starts.size(0)
    root = _first_nodes(batch, batch_size)

    # Of the steps that lead to a node, the least key wins: the first parent, and then the first edge from it.
    keys = starts * (count + 1) + torch.arange(count, device=batch.device)
    unreached = batch.size(0) * (count + 1) + count
    best = torch.where(root == nodes, nodes * (count + 1) + count, unreached)
    depth = torch.zeros_like(nodes)
    for _ in range(2):
        reached = best < unreached
        depth = depth + ~reached
        best = best.scatter_reduce(0, ends, keys.where(reached[starts] & ~reached[ends], unreached), "amin")

    require(
        (best < unreached).all() & (batch[starts] == batch[ends]).all(),
        "The graphs have as many edges as complete ones, but some are far from complete. Apply Coalesce.",
    )
    return Forest(root, (best // (count + 1)).clamp_max(batch.size(0) - 1), depth, best % (count + 1), 2)


def check_components(forest: Forest, batch: Tensor, batch_size: int) -> None:
    """Raise unless the forest's trees are exactly the batch's graphs."""
    if is_free_to_read(batch):
        _check_connected(forest.root.numpy(), batch.numpy())
    else:
        matches = (forest.root == _first_nodes(batch, batch_size)).all()
        require(matches, "Each graph of batch must be connected, and no edge may join two of them.")


def _first_nodes(batch: Tensor, batch_size: int) -> Tensor:
    """The first node of each node's graph."""
    nodes = torch.arange(batch.size(0), device=batch.device)
    return nodes.new_full((batch_size,), batch.size(0)).scatter_reduce(0, batch, nodes, "amin")[batch]


@torch.library.custom_op("torsor_pyg::spanning_forest", mutates_args=(), device_types="cpu")
def _search(edge_index: Tensor, num_nodes: int, batch: Tensor | None) -> Tensor:
    check_indices(edge_index, num_nodes)
    source, target = edge_index.numpy()
    root, parent = np.arange(num_nodes), np.arange(num_nodes)
    np.minimum.at(root, target, source)
    np.minimum.at(root, source, target)
    if (root[source] == root[target]).all():  # Every node is next to its root, as in a complete graph.
        parent, depth = root, (root != parent).astype(np.int64)
    else:
        adjacency = csr_array((np.ones(len(source), bool), (source, target)), shape=(num_nodes + 1,) * 2)
        adjacency = adjacency + adjacency.T
        count, label = csgraph.connected_components(adjacency, connection="strong")
        firsts = np.full(count, num_nodes)
        np.minimum.at(firsts, label[:-1], parent)
        root = firsts[label[:-1]]
        # One search reaches every component, from an extra node that points at all the roots.
        indices = np.concatenate([adjacency.indices, np.unique(root).astype(adjacency.indices.dtype)])
        adjacency.indptr[-1] = len(indices)
        adjacency = csr_array((np.ones(len(indices)), indices, adjacency.indptr), shape=adjacency.shape)
        order, found = csgraph.breadth_first_order(adjacency, num_nodes)
        parent = np.where(found[:-1] == num_nodes, parent, found[:-1])
        depth = _depths(order[1:], parent)

    if batch is not None:
        _check_connected(root, batch.numpy())

    edge = np.full(num_nodes, 2 * len(source))
    for offset, start, end in ((0, source, target), (len(source), target, source)):
        used = np.flatnonzero((parent[end] == start) & (start != end))
        np.minimum.at(edge, end[used], used + offset)
    return torch.from_numpy(np.stack([root, parent, depth, edge]))


@_search.register_fake
def _(edge_index: Tensor, num_nodes: int, batch: Tensor | None) -> Tensor:
    return edge_index.new_empty(4, num_nodes)


def _depths(order: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """By pointer doubling within runs of the search's order, each of which hangs from the runs before it."""
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    parents, depth = place[parent[order]], np.zeros_like(order)
    for start in range(0, len(order), CHUNK):
        above = parents[start : start + CHUNK]
        own = np.arange(start, start + len(above))
        # An extra last entry stands for everything that is settled.
        steps = np.append(np.where(above == own, 0, 1 + depth[above]), 0)
        ancestor = np.append(np.where((above == own) | (above < start), len(above), above - start), len(above))
        while ancestor.min() < len(above):
            steps, ancestor = steps + steps[ancestor], ancestor[ancestor]
        depth[own] = steps[:-1]
    return depth[place]


def _check_connected(root: np.ndarray, batch: np.ndarray) -> None:
    if (strays := np.flatnonzero(batch != batch[root])).size:
        raise ValueError(
            f"Nodes {root[strays[0]]} and {strays[0]} are connected, but batch puts them in different graphs."
        )
    roots = np.flatnonzero(root == np.arange(len(root)))
    if (pieces := np.bincount(batch[roots])).max(initial=0) > 1:
        graph = pieces.argmax()
        first, second = roots[batch[roots] == graph][:2]
        raise ValueError(
            f"Graph {graph} is not connected: it has {pieces[graph]} pieces, and no path joins nodes {first} and "
            f"{second}. Separate components share no frame. Pass batch if these are several graphs; otherwise connect "
            "them, or take Invariants first and pool those."
        )


def frames_to_root(forest: Forest, edge_psi: Tensor, group: Group) -> Tensor:
    """ψ_rv for each node v: the product along the tree's path, which takes v's coordinates to its root's."""
    return compose(steps_to_parent(forest.edge, edge_psi, group), forest.parent, forest.depth, forest.height)


def steps_to_parent(edge: Tensor, edge_psi: Tensor, group: Group) -> Tensor:
    """ψ_pv for each node v with parent p, and the identity for a root, from a `Forest`'s ``edge``."""
    count = edge_psi.size(0)
    identity = group.identity(1, dtype=edge_psi.dtype, device=edge_psi.device)
    if count == 0:
        return identity.repeat(edge.size(0), 1, 1)
    steps, place = edge_psi.index_select(0, edge % count), edge[:, None, None]
    return torch.where(place < count, steps, torch.where(place < 2 * count, group.inverse(steps), identity))


def compose(steps: Tensor, parent: Tensor, depth: Tensor, height: int) -> Tensor:
    """The products of the steps from the roots down, in a number of rounds that is logarithmic in the depth."""
    if not is_free_to_read(depth):  # Shapes may not depend on the data, so every node doubles its reach in every round.
        reach = 1
        while reach < height:
            steps = matmul(steps.index_select(0, parent), steps)
            parent = parent[parent]
            reach *= 2
        return steps
    if not (depth > 1).any():
        return steps

    # The nodes of even depth form a forest of half the depth. Solve that, and the others are one step from it.
    is_even = depth % 2 == 0
    even, odd, place = is_even.nonzero()[:, 0], (~is_even).nonzero()[:, 0], is_even.cumsum(0) - 1
    frames = compose(_products(steps, parent[even], steps, even), place[parent[parent[even]]], depth[even] // 2, height)
    rest = _products(frames, place[parent[odd]], steps, odd)
    return empty(steps, *steps.shape).index_copy_(0, even, frames).index_copy_(0, odd, rest)


def _products(left: Tensor, i: Tensor, right: Tensor, j: Tensor) -> Tensor:
    return in_chunks(lambda a, b: matmul(left.index_select(0, a), right.index_select(0, b)), i, j)
