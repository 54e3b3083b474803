"""The convolution with a weight for each type of edge."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from ..._graphs import Check
from ..._options import check_count, choose
from ...ops import require
from ...reps import Rep, RepLike
from .._edges import PreparedGraph, mean_shares
from ._convolution import Features
from ._product_conv import ProductConvolution

Aggregation = Literal["mean", "sum"]


class RelationalConv(ProductConvolution):
    r"""A torsor convolution with a map of its own for each type of edge, such as a lattice's directions.

    .. math::
        f'_v = \sum_r K_r \operatorname{mean}_{(u, v) \text{ of type } r} \rho(\psi_{uv})^{-1} f_u

    As in PyG's ``RGCNConv``, each type has its own mean. A type that no edge into v has gives zero.

    Args:
        irreps_in: The type of the input, or a pair of types for a bipartite graph.
        irreps_out: The type of the output.
        num_relations: The number of types of edge.
        aggr: ``"mean"`` or ``"sum"``.
        root_weight: Add an equivariant map of the node's own features.
        bias: Add a learned constant to the outputs that can take one.
        check: As for `TorsorConv`.

    Example:
        >>> from torsor_pyg.groups import get_group
        >>> edge_index = torch.tensor([[1, 2], [0, 0]])
        >>> edge_psi = get_group("SU2").sample(2)
        >>> conv = RelationalConv("SU2:1xadjoint", "SU2:4xadjoint", num_relations=2)
        >>> conv(torch.randn(3, 3), edge_index, edge_psi, edge_type=torch.tensor([0, 1])).shape
        torch.Size([3, 12])
    """

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        num_relations: int,
        *,
        aggr: Aggregation = "mean",
        root_weight: bool = False,
        bias: bool = False,
        check: Check = "first",
    ) -> None:
        check_count("num_relations", num_relations)
        choose("aggr", aggr, Aggregation)
        scalar = Rep("1xtrivial", group=Rep(irreps_out).group)
        super().__init__(irreps_in, irreps_out, scalar, num_relations, "sum", root_weight, bias, check)
        self.num_relations = num_relations
        self._within_type = aggr

    def forward(
        self,
        x: Features,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        """As `TorsorConv`, with ``edge_type``: a whole number from 0 to ``num_relations - 1`` for each edge."""
        call = self._read(x, edge_index, edge_psi, edge_weight, size)
        graph = call.graph
        edge_type = self._checked_types(edge_type, graph.edge_index.size(1))
        steer = (edge_type[:, None] == torch.arange(self.num_relations, device=edge_type.device)).to(graph.dtype)
        if self._within_type == "mean":
            slot = graph.edge_index[1] * self.num_relations + edge_type
            shares, _ = mean_shares(slot, graph.edge_weight, graph.size[1] * self.num_relations, graph.dtype)
            call = call._replace(graph=graph._replace(edge_weight=shares))
        return self._convolve(call, steer=steer)

    def _checked_types(self, edge_type: Tensor | None, count: int) -> Tensor:
        if not isinstance(edge_type, Tensor):
            raise ValueError("edge_type is missing. Pass each edge's type as a tensor, edge_type=data.edge_type.")
        if edge_type.shape != (count,) or edge_type.dtype not in (torch.int64, torch.int32):
            raise ValueError(
                f"edge_type must give the type of each of the {count} edges as int64, got {edge_type.dtype} of shape "
                f"{list(edge_type.shape)}."
            )
        require(
            ((edge_type >= 0) & (edge_type < self.num_relations)).all(),
            f"edge_type must lie from 0 to {self.num_relations - 1}. Number the types from 0, or raise num_relations.",
        )
        return edge_type

    def __repr__(self) -> str:
        types = f"'{self.irreps_in}', '{self.irreps_out}'"
        return f"{type(self).__name__}({types}, {self.num_relations}, aggr={self._within_type!r})"
