"""The torsor convolution."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._graphs import Check
from ..._upstream import message_arguments
from ...ops import transport, transport_packed
from ...reps import RepLike
from .._edges import Flow, PreparedGraph
from .._node import DenseMaps, pack
from ._convolution import Aggregation, Convolution, Features, Inputs, apply_linear
from ._whole_layer import WholeLayer


class TorsorConv(Convolution):
    r"""The torsor convolution of Definition 4.5: neighbours' features are carried into the node's frame, then mixed.

    .. math::
        f'_v = \frac{1}{c_v} \sum_{(u, v)} w_{uv} K \rho(\psi_{uv})^{-1} f_u, \qquad c_v = \sum_{(u, v)} w_{uv}

    Where :math:`c_v = 0` the result is :math:`K f_v`; with ``aggr="sum"`` or bipartite input it is zero.

    A fused kernel does the work. `message`, `aggregate` and `update` take over when a subclass overrides
    one of them, when a hook or an explainer needs them, and wherever the kernel cannot serve.

    Args:
        irreps_in: The type of the input, or a pair of types for the two sides of a bipartite graph.
        irreps_out: The type of the output. A term that no input can reach is refused.
        aggr: ``"mean"``, or ``"sum"`` to leave out :math:`1 / c_v`, or for permutation types an elementwise ``"max"``.
        root_weight: Add a second equivariant map of the node's own features. Complete graphs need it.
        bias: Add a learned constant to the outputs that can take one: scalars and permutation channels.
        flow: With ``"target_to_source"``, u receives :math:`\rho(\psi_{uv}) f_v`.
        check: When the values of ``edge_psi`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.

    Attributes:
        lin: K. An `e3nn.o3.Linear` for e3nn's types, else a `Linear`.
        lin_root: The root term's map, or None.

    Example:
        >>> from torsor_pyg.groups import get_group
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> edge_psi = get_group("SO3").sample(3)
        >>> conv = TorsorConv("2x0e+1x1o", "4x0e+2x1o", root_weight=True)
        >>> conv(torch.randn(3, 5), edge_index, edge_psi).shape
        torch.Size([3, 10])
    """

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        *,
        aggr: Aggregation = "mean",
        root_weight: bool = False,
        bias: bool = False,
        flow: Flow = "source_to_target",
        check: Check = "first",
    ) -> None:
        super().__init__(irreps_in, irreps_out, aggr, flow, check)
        self._add_weights(self.irreps_in, root_weight=root_weight, bias=bias)
        self._dense = DenseMaps([maps for maps in (self.lin_maps, self.root_maps) if maps is not None])
        self._whole = WholeLayer(self)

    def forward(
        self,
        x: Features,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        edge_weight: Tensor | None = None,
        size: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Convolve.

        Args:
            x: Features ``[N, dim_in]``, or a pair of those for the two rows of a bipartite ``edge_index``.
            edge_index: Edges ``(u, v)``, shape ``[2, E]``, or a `PreparedGraph` in place of these and ``edge_psi``.
            edge_psi: ψ_uv, which takes v's coordinates to u's, shape ``[E, d, d]``.
            edge_weight: Shape ``[E]``.
            size: The numbers of nodes on the two sides, where the receiving side has no features.
            **kwargs: Further arguments for a subclass's `message`, `aggregate` or `update`.

        Returns:
            Shape ``[N, dim_out]``, a row for each receiving node.
        """
        if (
            size is None
            and not kwargs
            and (out := self._whole.run(self, x, edge_index, edge_psi, edge_weight)) is not None
        ):
            return out
        if unused := [key for key in kwargs if not {key, f"{key}_i", f"{key}_j"} & message_arguments(self)]:
            raise ValueError(f"{type(self).__name__} takes no {unused[0]}. Override message() to use more inputs.")
        return self._convolve(self._read(x, edge_index, edge_psi, edge_weight, size), **kwargs)

    def message(self, x_j: Tensor, edge_psi: Tensor, _graph: Any = None) -> Tensor:
        """ρ(ψ_uv)⁻¹ f_u: the senders' features in their receivers' frames, ``[E, dim_in]``."""
        return self._carry(x_j, edge_psi, _graph)

    def aggregate(  # type: ignore[override]
        self, inputs: Tensor, index: Tensor, dim_size: int, x: Any = None, weights: Tensor | None = None
    ) -> Tensor:
        """The weighted sum, mean or maximum of the messages into each node."""
        out, alone = self._reduce(inputs, index, dim_size, weights)
        # In a mean, a node with no neighbours keeps its own features, unless the graph is bipartite.
        if alone is not None and isinstance(x, Tensor) and x.size(1) == out.size(1):
            return torch.where(alone[:, None], x, out)
        return out

    def update(self, inputs: Tensor) -> Tensor:
        """K, applied to the aggregated messages."""
        return apply_linear(self.lin, inputs)

    def _fused(self, call: Inputs) -> Tensor:
        """K commutes with transport, so the narrower of its two sides travels."""
        route = call.graph.route()
        weight, alone = self._fused_weights(call, route)
        mix_first = self.irreps_out.dim < self.irreps_in.dim
        action = route.action(self.irreps_out if mix_first else self.irreps_in, call.graph.dtype)

        if self._dense.suits(call.sent):
            weights = [lin.weight for lin in (self.lin, self.lin_root) if lin is not None]
            kernel, *root = self._dense.matrices(weights, call.sent.dtype)
            if mix_first:
                out = transport(call.sent @ kernel, action, weight, route.edges, alone)
            else:
                out = transport(call.sent, action, weight, route.edges, alone) @ kernel
            return torch.addmm(out, call.own, root[0]) if root else out

        assert self.lin_maps is not None
        packed = pack(self.irreps_in, call.sent)
        if mix_first:
            parts = transport_packed(self.lin_maps.apply(self.lin.weight, packed), action, weight, route.edges, alone)
        else:
            parts = self.lin_maps.apply(self.lin.weight, transport_packed(packed, action, weight, route.edges, alone))
        return self._fused_root(call, packed, parts)
