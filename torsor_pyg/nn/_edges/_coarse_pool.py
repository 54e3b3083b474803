"""From a graph to its next coarser level, and back."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..._graphs import Check, Checker, check_batch
from ...ops import add_up, can_fuse, full_precision, take, transport
from ...reps import Rep, RepLike
from ...reps._internal import check_features
from ._prepared_graph import read_graph
from ._route import kernel_precision


class _BetweenLevels(torch.nn.Module):
    def __init__(self, irreps: RepLike, *, check: Check = "first") -> None:
        super().__init__()
        self.irreps = Rep(irreps)
        self._checker = Checker(check)

    def _carry(self, x: Tensor, level: Data, sender: int) -> Tensor:
        """The weighted sum along the level's links, whose row ``sender`` sends."""
        if not isinstance(level, Data) or "pool_index" not in level:
            raise ValueError("level must be one of the graphs that transforms.coarse_levels(data) returns.")
        check_features(self.irreps, x)
        check_batch(x, None)
        size = level.unpool_share.size(0), level.num_nodes
        if x.size(0) != size[sender]:
            raise ValueError(
                f"This level has {size[1]} nodes and the one before it {size[0]}, so x needs {size[sender]} rows, "
                f"got {x.size(0)}. Pass the coarser of the two levels, both to pool and to unpool."
            )
        index = level.pool_index
        weight = level.pool_weight if sender == 0 else take(level.unpool_share, index[0])
        sent = kernel_precision(x)
        graph = read_graph(self._checker, self.irreps.group, index, level.pool_psi, weight, size, sent, sender, True)
        assert graph.edge_weight is not None
        with full_precision(sent):
            if can_fuse(sent):
                route = graph.route()
                out = transport(sent, route.action(self.irreps, graph.dtype), graph.edge_weight, route.edges)
            else:
                carried = graph.carry(self.irreps, take(sent, index[sender]))
                out = add_up(carried * graph.edge_weight[:, None], index[1 - sender], size[1 - sender])
        return out.to(x.dtype)

    def extra_repr(self) -> str:
        return f"'{self.irreps}'"


class CoarsePool(_BetweenLevels):
    """Gives each coarse node the mean of the finer nodes around it, carried into its frame.

    A finer node divides its area equally among its coarse neighbours, and those shares weigh the mean.

    Args:
        irreps: The type of the input and the output.
        check: As for `TorsorConv`.
    """

    def forward(self, x: Tensor, level: Data) -> Tensor:
        """From features of the level before ``level``, which is one of `coarse_levels`, to its own."""
        return self._carry(x, level, 0)


class CoarseUnpool(_BetweenLevels):
    """Gives each finer node the mean of its coarse neighbours, carried into its frame. A kept node gets its own.

    Args:
        irreps: The type of the input and the output.
        check: As for `TorsorConv`.
    """

    def forward(self, x: Tensor, level: Data) -> Tensor:
        """From features of ``level``, which is one of `coarse_levels`, to those of the level before it."""
        return self._carry(x, level, 1)
