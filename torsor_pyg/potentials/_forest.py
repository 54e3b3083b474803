"""Breadth-first spanning forests, and the frames that a potential carries along them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from ..groups import Group
from ..ops import check_indices
from ._attributes import plain_index


class Forest(NamedTuple):
    """One tree for each component, rooted at its first node. Edges count in both directions.

    Attributes:
        root: Each node's root.
        parent: Each node's parent. A root is its own.
        edge: The first edge from the parent to the node; else E + the first edge from the node to the parent; 2E for
            a root.
    """

    root: Tensor
    parent: Tensor
    edge: Tensor


def spanning_forest(edge_index: Tensor, num_nodes: int, batch: Tensor | None = None) -> Forest:
    """With ``batch``, raise unless the components are exactly its graphs."""
    found = _search(plain_index(edge_index).cpu(), num_nodes, None if batch is None else batch.cpu())
    return Forest(*found.to(edge_index.device).unbind())


@torch.library.custom_op("torsor_pyg::spanning_forest", mutates_args=(), device_types="cpu")
def _search(edge_index: Tensor, num_nodes: int, batch: Tensor | None) -> Tensor:
    check_indices(edge_index, num_nodes)
    source, target = edge_index.numpy()
    root, parent = np.arange(num_nodes), np.arange(num_nodes)
    np.minimum.at(root, target, source)
    np.minimum.at(root, source, target)
    if (root[source] == root[target]).all():  # Every node is next to its root, as in a complete graph.
        parent = root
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
        found = csgraph.breadth_first_order(adjacency, num_nodes)[1][:-1]
        parent = np.where(found == num_nodes, parent, found)

    if batch is not None and num_nodes:
        _check_connected(root, batch.numpy())

    edge = np.full(num_nodes, 2 * len(source))
    for offset, start, end in ((0, source, target), (len(source), target, source)):
        used = np.flatnonzero((parent[end] == start) & (start != end))
        np.minimum.at(edge, end[used], used + offset)
    return torch.from_numpy(np.stack([root, parent, edge]))


@_search.register_fake
def _(edge_index: Tensor, num_nodes: int, batch: Tensor | None) -> Tensor:
    return edge_index.new_empty(3, num_nodes)


def _check_connected(root: np.ndarray, batch: np.ndarray) -> None:
    if (strays := np.flatnonzero(batch != batch[root])).size:
        raise ValueError(
            f"Nodes {root[strays[0]]} and {strays[0]} are connected, but batch puts them in different graphs."
        )
    roots = np.flatnonzero(root == np.arange(len(root)))
    if (pieces := np.bincount(batch[roots])).max() > 1:
        graph = pieces.argmax()
        first, second = roots[batch[roots] == graph][:2]
        raise ValueError(
            f"Graph {graph} is not connected: it has {pieces[graph]} pieces, and no path joins nodes {first} and "
            f"{second}. Separate components share no frame. Pass batch if these are several graphs; otherwise connect "
            "them, or take Invariants first and pool those."
        )


def frames_to_root(forest: Forest, edge_psi: Tensor, group: Group) -> Tensor:
    """ψ_rv for each node v: the product along the tree's path, which takes v's coordinates to its root's."""
    count = edge_psi.size(0)
    identity = group.identity(1, dtype=edge_psi.dtype, device=edge_psi.device)
    if count == 0:
        return identity.repeat(forest.root.size(0), 1, 1)
    frames, place = edge_psi.index_select(0, forest.edge % count), forest.edge[:, None, None]
    frames = torch.where(place < count, frames, torch.where(place < 2 * count, group.inverse(frames), identity))

    # Each round doubles the length of every partial product, so a path of a million nodes takes twenty.
    ancestor, reach = forest.parent, 1
    while reach < ancestor.size(0) and (torch.compiler.is_compiling() or not torch.equal(ancestor, forest.root)):
        frames, ancestor, reach = frames.index_select(0, ancestor) @ frames, ancestor[ancestor], 2 * reach
    return frames
