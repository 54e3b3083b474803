"""The residual block."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._graphs import RADIAL_FUNCTIONS, Check, check_edge_attr, radial_basis
from ..._options import check_count
from ...reps import Rep, RepLike
from ...reps._internal import from_terms
from .._edges import PreparedGraph
from .._node import Dropout, FeedForward, LayerNorm, Linear
from ._attention import TorsorAttention


class TorsorBlock(torch.nn.Module):
    """A residual block: attention over the neighbours, then a gated MLP at each node, each after a `LayerNorm`.

    Half of the channels, after a linear map, travel along the edges. It serves orthogonal types of any group.

    Args:
        irreps: The type of the input and the output.
        irreps_edge: The type of ``edge_dir``, which steers the messages and enters the scores, as in
            `TorsorAttention`. It should have a scalar, as that of ``EdgeDirection(1)`` does.
        length_scale: The typical length of an edge. With it, the scores read a radial basis of ``edge_length``.
        edge_dim: The width of ``edge_attr``: further scalar edge features for the scores.
        heads: The number of heads.
        dropout: The probability of dropping each channel of the two updates.
        check: As for `TorsorConv`.
    """

    def __init__(
        self,
        irreps: RepLike,
        irreps_edge: RepLike | None = None,
        *,
        length_scale: float | None = None,
        edge_dim: int | None = None,
        heads: int = 2,
        dropout: float = 0.0,
        check: Check = "first",
    ) -> None:
        super().__init__()
        if length_scale is not None and not 0 < length_scale < torch.inf:
            raise ValueError(f"length_scale is the typical length of an edge, above 0, got {length_scale!r}.")
        check_count("edge_dim", edge_dim or 0, 0)
        self.irreps = rep = Rep(irreps)
        self.length_scale = length_scale
        self.edge_dim = edge_dim
        sent = from_terms(rep, [((channels + 1) // 2, block) for channels, block in rep.terms])
        scalars = (edge_dim or 0) + (RADIAL_FUNCTIONS if length_scale else 0)

        self.attention_norm = LayerNorm(rep)
        self.values = Linear(rep, sent)
        self.attention = TorsorAttention(
            sent, rep, heads=heads, edge_dim=scalars or None, irreps_edge=irreps_edge, check=check
        )
        self.mlp_norm = LayerNorm(rep)
        self.mlp = FeedForward(rep)
        self.dropout = Dropout(rep, dropout)

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        for module in self.children():
            module.reset_parameters()  # type: ignore[operator]

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        edge_dir: Tensor | None = None,
        edge_length: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        """As `SteerableConv`, with ``edge_length`` of shape ``[E]`` or ``[E, 1]``."""
        values = self.values(self.attention_norm(x))
        scalars = self._edge_scalars(edge_length, edge_attr)
        x = x + self._drop(self.attention(values, edge_index, edge_psi, scalars, edge_dir))
        return x + self._drop(self.mlp(self.mlp_norm(x)))

    def _drop(self, x: Tensor) -> Tensor:
        return self.dropout(x) if self.training and self.dropout.p else x

    def _edge_scalars(self, edge_length: Tensor | None, edge_attr: Tensor | None) -> Tensor | None:
        if (edge_length is None) != (self.length_scale is None):
            raise ValueError(
                f"The block has length_scale={self.length_scale}, and edge_length is "
                f"{'missing' if edge_length is None else 'given'}. Give both or neither."
            )
        if edge_length is None or self.length_scale is None:
            return edge_attr
        if edge_length.dim() == 0 or edge_length.shape[1:] not in ((), (1,)):
            raise ValueError(f"edge_length must hold one number for each edge, got shape {list(edge_length.shape)}.")
        radial = radial_basis(edge_length.reshape(-1, 1) / self.length_scale)
        others = check_edge_attr(edge_attr, self.edge_dim, radial.size(0))
        return radial if others is None else torch.cat([radial, others], 1)
