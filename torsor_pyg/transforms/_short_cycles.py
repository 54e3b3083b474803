"""The short cycles of a graph, stored with it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data

from .._graphs import EdgeSet, describe_edge, pair_edges, read_cycles, short_cycles, write_cycles
from .._options import check_count
from .._upstream import is_batch
from ._base import Transform


class ShortCycles(Transform):
    """Stores the short cycles through each edge, for `Holonomy` and `CycleConv`. `cycle_edges` reads them.

    A cycle is a list of edges, so repeated edges give distinct cycles. It is listed once for each of its edges, in each
    direction, so that no node of it is preferred. It visits no node twice, and no self-loop. Time and memory are linear
    in the number of edges. The cycles survive batching and changes of gauge. Apply this after any edit of the edges.

    Args:
        lengths: The numbers of edges in a cycle: 3 for a mesh, 4 for a lattice, and 2 for repeated edges.
        limit: The most paths that an edge follows, and so the most cycles that it gets, for each length. A triangle's
            edge has at most as many paths as its nodes have edges, and a square's that number squared. Where there are
            more, it takes an even sample, which depends on the nodes' numbers.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from torsor_pyg.transforms import ShortCycles, cycle_edges
        >>> triangle = Data(edge_index=torch.tensor([[0, 1, 2, 1, 2, 0], [1, 2, 0, 0, 1, 2]]), num_nodes=3)
        >>> cycle_edges(ShortCycles(3)(triangle))[:3]
        tensor([[1, 2, 0],
                [2, 0, 1],
                [0, 1, 2]])
    """

    def __init__(self, lengths: int | Sequence[int] = 3, *, limit: int = 64) -> None:
        given: list[Any] = list(lengths) if isinstance(lengths, Sequence) and len(lengths) else [lengths]
        for length in given:
            check_count("A cycle's length", length, 2)
        check_count("limit", limit)
        self.lengths = sorted(set(given))
        self.limit = limit

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise ValueError(f"ShortCycles takes Data or a Batch, got {type(data).__name__}. Call to_homogeneous().")
        edges = EdgeSet.of(data)
        edges.check()
        edges.check_ends()
        partner, reverse, _ = (part.cpu() for part in pair_edges(edges.index, edges.psi, edges.group))
        source, target = edges.index.cpu()
        if (one_way := (reverse < 0) & (source != target)).any():
            raise ValueError(
                f"A cycle may walk an edge either way, but {describe_edge(edges.index, int(one_way.nonzero()[0]))} has "
                "no reverse with the inverse potential. Apply torsor_pyg.transforms.ToUndirected first."
            )

        graphs = []
        for nodes, span in _graphs(data, edges):
            edge_index = edges.index[:, span] - nodes.start
            is_paired = partner[span] >= 0
            cycles = self._find(edge_index.cpu(), reverse[span] - span.start, is_paired, len(nodes))
            graphs.append((edge_index, cycles.to(edge_index.device)))
        write_cycles(data, graphs)
        return data

    def _find(self, edge_index: Tensor, reverse: Tensor, is_paired: Tensor, num_nodes: int) -> Tensor:
        """One graph's cycles. An edge that is not paired is a copy, which shares its reverse with another edge."""
        forward = ((torch.arange(len(reverse)) < reverse) | ~is_paired).nonzero()[:, 0]
        stored = torch.cat([forward, reverse[forward]])
        is_listed = torch.cat([torch.ones_like(is_paired[forward]), is_paired[forward]])
        u, v = edge_index[:, forward].numpy()

        tables = []
        for length in self.lengths:
            found = torch.from_numpy(short_cycles(u, v, num_nodes, length, self.limit, np.arange(len(u))))
            backwards = (found.flip(1) + len(u)) % max(1, len(stored))
            steps = torch.cat([found.roll(-1, 1), backwards])
            steps = steps[is_listed[steps[:, -1]]]
            tables.append(F.pad(stored[steps], (self.lengths[-1] - length, 0), value=-1))
        cycles = torch.cat(tables)
        return cycles[cycles[:, -1].argsort(stable=True)]


def _graphs(data: Data, edges: EdgeSet) -> Iterator[tuple[range, slice]]:
    """The nodes and the edges of each graph, so that a sample does not depend on the rest of the batch."""
    if not is_batch(data):
        yield range(edges.sources.count), slice(0, edges.count)
        return
    graph = data.batch[edges.index[0]]
    if (graph.diff() < 0).any():
        raise ValueError("The batch's edges are not in the order of their graphs. Apply ShortCycles before batching.")
    nodes = data.ptr.tolist()
    starts = torch.searchsorted(graph, torch.arange(len(nodes), device=graph.device)).tolist()
    for number in range(data.num_graphs):
        yield range(nodes[number], nodes[number + 1]), slice(starts[number], starts[number + 1])


def cycle_edges(data: Data) -> Tensor:
    """The cycles that `ShortCycles` stored in a `Data` or a `Batch`. It raises if the edges have changed since.

    Call it in a model's ``forward``, after batching. It waits for no device.

    Returns:
        Shape ``[C, L]``. A row holds columns of ``edge_index``, in the order walked, after a -1 for each step by which
        it is shorter than the longest. It ends with the edge that it is listed for, whose target is its base node. The
        rows are sorted by that edge.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from torsor_pyg.transforms import ShortCycles, cycle_edges
        >>> triangle = Data(edge_index=torch.tensor([[0, 1, 2, 1, 2, 0], [1, 2, 0, 0, 1, 2]]), num_nodes=3)
        >>> cycles = cycle_edges(ShortCycles(3)(triangle))
        >>> triangle.edge_index[1, cycles[0]]  # The nodes that the first cycle visits.
        tensor([2, 0, 1])
    """
    return read_cycles(data)
