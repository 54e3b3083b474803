"""Convolutions whose message is the transported feature times something that the edge supplies."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..._graphs import Check
from ..._options import check_count
from ...groups._internal import contains
from ...ops import transport_fan
from ...reps import Rep, RepLike
from ...reps._internal import Product, check_features, from_terms, restrict
from .._node import pack
from ._convolution import Aggregation, Convolution, Inputs


class ProductConvolution(Convolution):
    """The message is ρ(ψ)⁻¹ f_u ⊗ ``steer``, where ``steer`` has ``copies`` times the channels of ``rep_edge``."""

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        rep_edge: Rep,
        copies: int,
        aggr: Aggregation,
        root_weight: bool,
        bias: bool,
        check: Check,
    ) -> None:
        super().__init__(irreps_in, irreps_out, aggr, "source_to_target", check)
        if not contains(rep_edge.group, self.group):
            raise ValueError(
                f"'{rep_edge}' is a type of {rep_edge.group}, but '{self.irreps_in}' is one of {self.group}, which is "
                "no subgroup of it. Give both the same prefix."
            )
        check_count("The number of heads or radial channels", copies)
        self._steer = from_terms(
            self.irreps_in, [(copies * n, restrict(block, self.group)) for n, block in rep_edge.terms]
        )
        pairs = product(self.irreps_in.terms, self._steer.terms)
        terms = [(m * n, a if b.trivial else Product(a, b)) for (m, a), (n, b) in pairs]
        self._add_weights(from_terms(self.irreps_in, terms), root_weight=root_weight, bias=bias)

    def message(self, x_j: Tensor, edge_psi: Tensor, steer: Tensor, _graph: Any = None) -> Tensor:
        carried = self._carry(x_j, edge_psi, _graph)
        pairs = [(f, a) for f in self.irreps_in.split(carried) for a in self._steer.split(steer)]
        return torch.cat([(f[:, None, :, :, None] * a[:, :, None, None, :]).flatten(1) for f, a in pairs], 1)

    def _fused(self, call: Inputs, steer: Tensor) -> Tensor:
        """The columns of ``steer`` weight the transported features."""
        route = call.graph.route()
        weight, _ = self._fused_weights(call, route)
        steer = route.arrange(steer) if weight is None else route.arrange(steer) * weight[:, None]
        action = route.action(self.irreps_in, call.graph.dtype)
        packed = pack(self.irreps_in, call.sent)

        fans = [transport_fan(packed, action, part.mT.flatten(1), route.edges) for part in self._steer.split(steer)]
        products = []
        for place, (channels, block) in enumerate(self.irreps_in.terms):
            for fan, (copies, factor) in zip(fans, self._steer.terms, strict=True):
                products.append(fan[place].view(route.count, block.dim * factor.dim, copies * channels))
        assert self.lin_maps is not None
        return self._fused_root(call, packed, self.lin_maps.apply(self.lin.weight, products))


def check_edge_dir(edge_dir: Tensor | None, rep: Rep, count: int) -> Tensor:
    """A typed attribute for each of ``count`` edges."""
    if edge_dir is None:
        raise ValueError("edge_dir is missing. Apply EdgeDirection, and pass edge_dir=data.edge_dir.")
    check_features(rep, edge_dir, "edge_dir")
    if edge_dir.shape[:-1] != (count,):
        raise ValueError(
            f"edge_dir needs a row for each of the {count} edges, got {list(edge_dir.shape)}. Apply EdgeDirection "
            "after the last change to the edges."
        )
    return edge_dir
