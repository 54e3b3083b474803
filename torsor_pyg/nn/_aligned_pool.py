"""Pooling a graph's features in one common frame."""

from typing import Literal

import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from ..ops import full_precision
from ..potentials._check import choose
from ..potentials._forest import frames_to_root, spanning_forest
from ..potentials._tensors import working_precision
from ..reps import Rep, RepLike
from ._checks import Check, Checker, check_batch
from ._invariants import Invariants

Aggregation = Literal["mean", "max", "attention"]


class AlignedPool(torch.nn.Module):
    r"""Carries every node's features to its graph's first node r, as :math:`\rho(\psi_{rv}) f_v`, and pools them.

    The result lives in r's frame and turns with r's gauge, so follow it with `Invariants`. Features travel along
    shortest paths, over edges in either direction. Where the potential is not flat, the result depends on those paths.

    Args:
        irreps: The type of the features.
        aggr: ``"mean"``; ``"max"``, which takes the elementwise maximum of scalars and permutation channels, and the
            longest of any other channel; or ``"attention"``, a mean weighted by each node's learned score.
        check: When the values of ``edge_psi`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.
    """

    def __init__(self, irreps: RepLike, *, aggr: Aggregation = "mean", check: Check = "first") -> None:
        super().__init__()
        choose("aggr", aggr, Aggregation)
        self.irreps = Rep(irreps)
        if aggr != "mean":
            self.irreps._require_lengths(f"aggr={aggr!r}")
        self.aggr = aggr
        self._checker = Checker(check)
        if aggr == "attention":
            self.invariants = Invariants(self.irreps)
            self.score = torch.nn.Linear(self.invariants.out_channels, 1, bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        if self.aggr == "attention":
            self.score.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_psi: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """Pool each graph, which must be connected.

        Args:
            x: Features, shape ``[N, dim]``.
            edge_index: Edges ``(u, v)``, shape ``[2, E]``.
            edge_psi: ψ_uv, which takes v's coordinates to u's, shape ``[E, d, d]``.
            batch: Each node's graph, shape ``[N]``. None means one graph.
            batch_size: The number of graphs. It is read from ``batch`` unless given.

        Returns:
            Shape ``[num_graphs, dim]``.
        """
        self.irreps._check(x)
        check_batch(x, batch)
        count, dtype = x.size(0), x.dtype
        edge_index = self._checker(self.irreps.group, edge_index, edge_psi, None, (count, count))
        if batch is None:
            batch, batch_size = edge_index.new_zeros(count), 1
        elif batch_size is None:
            batch_size = int(batch.max()) + 1 if count else 0
        forest = spanning_forest(edge_index, count, batch)

        x = working_precision(x)
        with full_precision(x):
            aligned = self.irreps.act(frames_to_root(forest, edge_psi.to(x), self.irreps.group), x)
            if self.aggr == "mean":
                out = scatter(aligned, batch, 0, batch_size, "mean")
            elif self.aggr == "attention":
                scores = self.invariants(x) @ self.score.weight.to(x.dtype).T
                out = scatter(aligned * softmax(scores, batch, num_nodes=batch_size), batch, 0, batch_size, "sum")
            else:
                out = self._max(aligned, batch, batch_size)
        return out.to(dtype)

    def _max(self, aligned: Tensor, batch: Tensor, batch_size: int) -> Tensor:
        pooled = []
        for part, (_, block) in zip(self.irreps._split(aligned), self.irreps._terms, strict=True):
            if block.permutes:
                pooled.append(scatter(part, batch, 0, batch_size, "max"))
                continue
            # Lengths that differ only by rounding share the place. Picking one would depend on the gauge.
            size = part.detach().square().sum(-1, keepdim=True)
            longest = scatter(size, batch, 0, batch_size, "max")[batch]
            wins = (size >= longest * (1 - 256 * torch.finfo(size.dtype).eps)).to(size.dtype)
            winners = scatter(wins, batch, 0, batch_size, "sum").clamp_min(1)
            pooled.append(scatter(part * wins, batch, 0, batch_size, "sum") / winners)
        return Rep._join(pooled)

    def extra_repr(self) -> str:
        return f"'{self.irreps}', aggr={self.aggr!r}"
