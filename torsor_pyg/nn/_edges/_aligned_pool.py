"""Pooling a graph's features in one common frame."""

from typing import Literal

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from ..._graphs import Check, Checker, Measurements, Potential, check_batch, frames_to_root
from ..._options import choose
from ..._precision import working_precision
from ...groups._internal import Orthogonal
from ...ops import Edges, add_up, can_fuse, full_precision, is_free_to_read, softmax, transport
from ...reps import Rep, RepLike
from ...reps._internal import action_of, check_features, require_lengths
from ...sync import fit_frames, rotations_of
from .._node import Invariants
from ._prepared_graph import CheckedGraph, PreparedGraph, read_graph
from ._route import mean_shares

Aggregation = Literal["mean", "max", "attention"]
Alignment = Literal["paths", "synchronized"]


class AlignedPool(torch.nn.Module):
    r"""Carries every node's features to its graph's first node r, as :math:`\rho(\psi_{rv}) f_v`, and pools them.

    The result lives in r's frame and turns with r's gauge, so follow it with `Invariants`. Edges count in either
    direction.

    Args:
        irreps: The type of the features.
        aggr: ``"mean"``; ``"max"``, which takes the elementwise maximum of scalars and permutation channels, and the
            longest of any other channel; or ``"attention"``, a mean weighted by each node's learned score.
        align: ``"paths"`` carries features along shortest paths, on which the result depends unless the potential is
            flat. ``"synchronized"`` uses the frames that `synchronize` finds from all the edges, in SO(d) or O(d).
        check: When the values of ``edge_psi`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.

    Example:
        >>> edge_index = torch.tensor([[0], [1]])
        >>> edge_psi = torch.tensor([[[0.0, -1], [1, 0]]])  # A quarter turn, from node 1's frame to node 0's.
        >>> x = torch.tensor([[0.0, 1], [3, 0]])
        >>> AlignedPool("SO2:1x1")(x, edge_index, edge_psi)  # In node 0's frame, the second arrow is (0, 3).
        tensor([[0., 2.]])
    """

    def __init__(
        self, irreps: RepLike, *, aggr: Aggregation = "mean", align: Alignment = "paths", check: Check = "first"
    ) -> None:
        super().__init__()
        choose("aggr", aggr, Aggregation)
        choose("align", align, Alignment)
        self.irreps, self.align = Rep(irreps), align
        if align == "synchronized" and not isinstance(self.irreps.group, Orthogonal):
            raise ValueError(f"Synchronized frames need a type of SO(d) or O(d), got '{self.irreps}'. Align by paths.")
        if aggr != "mean":
            require_lengths(self.irreps, f"aggr={aggr!r}")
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
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """Pool each graph, which must be connected.

        Args:
            x: Features, shape ``[N, dim]``.
            edge_index: Edges ``(u, v)``, shape ``[2, E]``, or a `PreparedGraph` in place of these and ``edge_psi``.
            edge_psi: ψ_uv, which takes v's coordinates to u's, shape ``[E, d, d]``.
            batch: Each node's graph, shape ``[N]``. None means one graph.
            batch_size: The number of graphs. It is read from ``batch`` unless given.

        Returns:
            Shape ``[num_graphs, dim]``.
        """
        check_features(self.irreps, x)
        check_batch(x, batch)
        count, dtype = x.size(0), x.dtype
        x = working_precision(x)
        graph = read_graph(self._checker, self.irreps.group, edge_index, edge_psi, None, (count, count), x)
        if batch is None:
            batch, batch_size = graph.edge_index.new_zeros(count), 1
        elif batch_size is None:
            batch_size = int(batch.max()) + 1 if count else 0
        elif count and is_free_to_read(batch) and batch.max() >= batch_size:
            raise ValueError(f"batch names graph {int(batch.max())}, but batch_size is {batch_size}. Leave it out.")
        with full_precision(x):
            forest = graph.forest(batch, batch_size)
            if self.align == "paths":
                frames = frames_to_root(forest, graph.edge_psi, graph.group)
            else:
                frames = _synchronized(graph, count)
            if self.aggr == "max":
                return self._max(self.irreps.act(frames, x), batch, batch_size).to(dtype)
            if self.aggr == "mean":
                weight = mean_shares(batch, None, batch_size, x.dtype)[0]
            else:
                weight = softmax(self.invariants(x) @ self.score.weight.to(x.dtype)[0], batch, batch_size)
            if not can_fuse(x):
                return add_up(self.irreps.act(frames, x) * weight[:, None], batch, batch_size).to(dtype)
            # Each node sends one message, to its graph.
            edges = Edges.for_one_call(torch.arange(count, device=x.device), batch, count, batch_size)
            return transport(x, action_of(self.irreps, frames), weight, edges).to(dtype)

    def _max(self, aligned: Tensor, batch: Tensor, batch_size: int) -> Tensor:
        pooled = []
        for part, (_, block) in zip(self.irreps.split(aligned), self.irreps.terms, strict=True):
            if block.permutes:
                pooled.append(scatter(part, batch, 0, batch_size, "max"))
                continue
            # Lengths that differ only by rounding share the place. Picking one would depend on the gauge.
            size = part.detach().square().sum(-1, keepdim=True)
            longest = scatter(size, batch, 0, batch_size, "max")[batch]
            wins = (size >= longest * (1 - 256 * torch.finfo(size.dtype).eps)).to(size.dtype)
            winners = add_up(wins, batch, batch_size).clamp_min(1)
            pooled.append(add_up(part * wins, batch, batch_size) / winners)
        return self.irreps.join(pooled)

    def extra_repr(self) -> str:
        return f"'{self.irreps}', aggr={self.aggr!r}, align={self.align!r}"


@torch.compiler.disable
def _synchronized(graph: CheckedGraph, count: int) -> Tensor:
    """From each node's frame to its root's. A prepared graph's weights count."""
    edges = Measurements.of(Potential(graph.edge_index, graph.edge_psi, graph.group, count), one_way=True)
    group, weight = rotations_of(graph.group), edges.weights(graph.edge_weight)
    if not (weight > 0).all():
        raise ValueError("Synchronized frames need weights above 0. Drop the other edges before preparing the graph.")
    return fit_frames(edges, edges.rotations(graph.edge_psi, group), weight, group)[0].mT.to(graph.edge_psi)
