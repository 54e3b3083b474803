"""The frustration loss."""

import warnings
from typing import Literal

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from ..._graphs import Check, Checker, check_batch, check_frames, check_weights
from ..._options import choose
from ..._precision import working_precision
from ...ops import Constant, add_up, can_fuse, distance, full_precision, is_free_to_read, take
from ...reps import Rep, RepLike
from ...reps._internal import (
    check_features,
    equivariant_maps,
    has_points,
    parse_block,
    require_distances,
    require_lengths,
    squared_distance,
)
from ._prepared_graph import PreparedGraph, read_graph
from ._route import kernel_precision

Reduction = Literal["volume", "sum", "none"]


class FrustrationLoss(torch.nn.Module):
    r"""How far features are from agreeing across edges: the frustration of Corollary 4.4.

    .. math::
        \eta = \frac{\sum w_{uv} \lVert f_u - \rho(\psi_{uv}) f_v \rVert^2}{2 \sum w_{uv}}

    The sums run over the stored edges, self-loops left out, and η is 0 where there are none. Points, the ``standard``
    features of SE(d) with a last coordinate of 1, are compared by their distance. They cannot be normalised.

    Args:
        irreps: The type of the features.
        reduction: ``"volume"`` gives η, averaged over the graphs of a batch. ``"none"`` gives each edge's term of
            the numerator, and ``"sum"`` adds those.
        normalize: Divide each channel's frustration by its energy over the batch, and average over the channels that
            have any. Train with this: η alone is lowest at zero features. A constant does not count as energy.
        check: When the values of ``edge_psi`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.

    Example:
        >>> edge_index = torch.tensor([[0], [1]])
        >>> edge_psi = torch.tensor([[[0.0, -1], [1, 0]]])  # A quarter turn, from node 1's frame to node 0's.
        >>> frustration = FrustrationLoss("SO2:1x1")
        >>> frustration(torch.tensor([[0.0, 1], [1, 0]]), edge_index, edge_psi)  # One arrow, seen from both frames.
        tensor(0.)
        >>> frustration(torch.tensor([[1.0, 0], [1, 0]]), edge_index, edge_psi)  # Equal numbers, but two arrows.
        tensor(1.)
    """

    def __init__(
        self, irreps: RepLike, *, reduction: Reduction = "volume", normalize: bool = False, check: Check = "first"
    ) -> None:
        super().__init__()
        choose("reduction", reduction, Reduction)
        self.irreps = Rep(irreps)
        require_distances(self.irreps, "Frustration")
        if normalize:
            require_lengths(self.irreps, "normalize=True")
        self._has_points = has_points(self.irreps)
        # For each term, the projector on the constants: the vectors that no element moves.
        constants = [
            equivariant_maps((parse_block(block.group, "trivial"),), block)[:, :, 0] for _, block in self.irreps.terms
        ]
        self._constants = [Constant(rows.T @ rows / rows.shape[1]) if len(rows) else None for rows in constants]
        self.reduction = reduction
        self.normalize = normalize
        self._checker = Checker(check)
        self._extras_checker = Checker(check)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        sensor_frame: Tensor | None = None,
    ) -> Tensor:
        """Measure the frustration.

        Args:
            x: Features, shape ``[N, dim]``.
            edge_index: Edges ``(u, v)``, shape ``[2, E]``, or a `PreparedGraph` in place of these and ``edge_psi``.
            edge_psi: ψ_uv, which takes v's coordinates to u's, shape ``[E, d, d]``.
            edge_weight: Weights of zero or more, shape ``[E]``.
            batch: Each node's graph, shape ``[N]``.
            sensor_frame: Shape ``[N, d, d]``, for features that are still in their sensors' axes.
        """
        rep = self.irreps
        check_features(rep, x)
        check_batch(x, batch)
        count = x.size(0)
        dtype = x.dtype
        x = kernel_precision(x)
        graph = read_graph(self._checker, rep.group, edge_index, edge_psi, edge_weight, (count, count), x)
        with self._extras_checker.checking(x, count=graph.edge_psi.size(0)) as due:
            if sensor_frame is not None:
                check_frames(sensor_frame, rep.group, "sensor_frame", count, values=due)
            if due:
                check_weights(graph.edge_weight, signed=False)
            if due and batch is not None and (batch[graph.edge_index].diff(dim=0) != 0).any():
                raise ValueError("Some edges join nodes that batch puts in different graphs. Pass data.batch.")

        source, target = graph.edge_index.unbind()
        weight = (source != target).to(graph.dtype)
        weight = weight if graph.edge_weight is None else weight * graph.edge_weight
        with full_precision(x):
            field = working_precision(x) if self._has_points else x
            field = field if sensor_frame is None else rep.act(sensor_frame, field)
            if self.normalize:
                field = field * self._scales(working_precision(x), in_sensor_axes=sensor_frame is not None)
            if self.normalize and (due or is_free_to_read(weight)):
                self._warn_of_fixed_scalars(source, target, weight, count)
            if self._has_points:
                ends = rep.split(take(field, target)), rep.split(graph.carry(rep, take(field, source)))
                terms = zip(rep.terms, *ends, strict=True)
                cost = torch.cat([squared_distance(block, own, sent) for (_, block), own, sent in terms], 1).sum(1)
            elif can_fuse(field):
                route = graph.route()
                cost = route.restore(distance(field, route.action(rep, graph.dtype), route.edges))
            else:
                cost = (take(field, target) - graph.carry(rep, take(field, source))).square().sum(1)
        return self._reduce(weight * cost, weight, target, batch).to(dtype)

    def _scales(self, x: Tensor, *, in_sensor_axes: bool) -> Tensor:
        """A factor for each column, which gives the channels that have any energy a total of 1."""
        rows, energies, present = max(x.size(0), 1), [], []
        for part, projector in zip(self.irreps.split(x), self._constants, strict=True):
            varying = part
            if in_sensor_axes or projector is not None:
                first = part[:1].detach()  # Starting there, a constant's mean is exact and leaves no rounding noise.
                mean = first + (part - first).sum(0) / rows
                varying = part - (mean if in_sensor_axes or projector is None else mean @ projector.like(mean))
            energies.append(varying.square().sum((0, 2)) / rows)
            present.append(
                energies[-1] > (8 * torch.finfo(x.dtype).eps) ** 2 * part.detach().square().sum((0, 2)) / rows
            )
        channels = torch.cat(present).sum()
        scales = [
            (torch.where(mask, energy * channels, 1).rsqrt() * mask)[:, None].expand(-1, block.dim)
            for energy, mask, (_, block) in zip(energies, present, self.irreps.terms, strict=True)
        ]
        return self.irreps.join(scales)

    def _warn_of_fixed_scalars(self, source: Tensor, target: Tensor, weight: Tensor, count: int) -> None:
        scalars = any(block.trivial for _, block in self.irreps.terms)
        pairs = count * (count - 1) // 2
        if scalars and 0 < pairs <= len(source):
            key = torch.minimum(source, target) * count + torch.maximum(source, target)
            totals = scatter(weight.detach(), key, 0, count * count, "sum")
            if int((totals == totals.max()).sum()) == pairs and totals.max() > 0:
                warnings.warn(
                    "On a single complete graph, the normalised frustration of a scalar is a constant, so the scalars "
                    "get no gradient. Put several graphs in a batch.",
                    stacklevel=2,
                )

    def _reduce(self, cost: Tensor, weight: Tensor, target: Tensor, batch: Tensor | None) -> Tensor:
        if self.reduction != "volume":
            return cost if self.reduction == "none" else cost.sum()
        if batch is None or batch.size(0) == 0:
            total, volume, graphs = cost.sum(), weight.sum(), cost.new_ones(())
        else:
            # Renumbered, the graphs that have nodes fit N slots, so no shape depends on the data.
            slot = torch.searchsorted(batch.sort().values, batch.contiguous()).index_select(0, target)
            total = add_up(cost, slot, batch.size(0))
            volume = add_up(weight, slot, batch.size(0))
            graphs = batch.max() + 1
        return (total / (2 * volume.masked_fill(volume == 0, 1))).sum() / graphs

    def extra_repr(self) -> str:
        return f"'{self.irreps}', reduction={self.reduction!r}, normalize={self.normalize}"
