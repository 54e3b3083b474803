"""The convolution whose kernel is steered by a typed edge attribute."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._graphs import Check, check_edge_attr
from ..._options import check_count
from ...reps import Rep, RepLike
from .._edges import PreparedGraph
from ._convolution import Aggregation, Features
from ._product_conv import ProductConvolution, check_edge_dir


class SteerableConv(ProductConvolution):
    r"""A convolution whose kernel depends on a typed attribute a of each edge, such as the direction to the neighbour.

    .. math::
        f'_v = \operatorname{mean}_{(u, v)} K\big(\rho(\psi_{uv})^{-1} f_u \otimes a_{uv}\big)

    K spans all equivariant maps. With the harmonics of `EdgeDirection`, this is the gauge CNN's kernel, and it turns
    scalars into vectors. An empty neighbourhood gives zero.

    Args:
        irreps_in: The type of the input, or a pair of types for a bipartite graph.
        irreps_out: The type of the output.
        irreps_edge: The type of ``edge_dir``, of the same group or a larger one. Without a scalar in it, the kernel
            has no isotropic part.
        edge_dim: The width of ``edge_attr``: scalar edge features, such as a distance encoding.
        radial_channels: With ``edge_dim``, the kernel is a sum of this many, weighted by an MLP of ``edge_attr``.
        aggr: ``"mean"`` or ``"sum"``.
        root_weight: Add an equivariant map of the node's own features.
        bias: Add a learned constant to the outputs that can take one.
        check: As for `TorsorConv`.

    Example:
        >>> from torsor_pyg.groups import get_group
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> edge_psi = get_group("SO3").sample(3)
        >>> conv = SteerableConv("1x0e", "2x1o", irreps_edge="1x1o")  # Directions make vectors of scalars.
        >>> conv(torch.ones(3, 1), edge_index, edge_psi, edge_dir=torch.randn(3, 3)).shape
        torch.Size([3, 6])
    """

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        irreps_edge: RepLike,
        *,
        edge_dim: int | None = None,
        radial_channels: int = 4,
        aggr: Aggregation = "mean",
        root_weight: bool = False,
        bias: bool = False,
        check: Check = "first",
    ) -> None:
        check_count("edge_dim", edge_dim or 0, 0)
        copies = radial_channels if edge_dim else 1
        super().__init__(irreps_in, irreps_out, Rep(irreps_edge), copies, aggr, root_weight, bias, check)
        self.irreps_edge, self.edge_dim = Rep(irreps_edge), edge_dim
        if edge_dim:
            self.radial = torch.nn.Sequential(
                torch.nn.Linear(edge_dim, 32), torch.nn.SiLU(), torch.nn.Linear(32, copies)
            )
            self._start_near_one()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.edge_dim:
            self._start_near_one()

    def _start_near_one(self) -> None:
        torch.nn.init.ones_(self.radial[2].bias)  # type: ignore[arg-type]

    def forward(
        self,
        x: Features,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        edge_dir: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        """As `TorsorConv`, with ``edge_dir``, ``[E, dim_edge]`` in each edge's target frame, and ``edge_attr``."""
        call = self._read(x, edge_index, edge_psi, edge_weight, size)
        edge_psi = call.graph.edge_psi
        edge_dir = check_edge_dir(edge_dir, self.irreps_edge, edge_psi.size(0))
        steer = self.irreps_edge.split(edge_dir.to(edge_psi))
        if (scalars := check_edge_attr(edge_attr, self.edge_dim, edge_psi.size(0))) is not None:
            radial = self.radial(scalars.to(next(self.radial.parameters()))).to(edge_psi)[:, None, :, None]
            steer = [(part[:, :, None] * radial).flatten(1, 2) for part in steer]
        return self._convolve(call, steer=self._steer.join(steer))
