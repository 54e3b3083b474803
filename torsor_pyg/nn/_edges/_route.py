"""A graph as the kernels take it: its edges, with what each does to a message."""

from typing import Literal

import torch
from torch import Tensor

from ..._precision import working_precision
from ...groups import Group
from ...ops import Action, Edges, add_up, can_fuse, take
from ...reps import Rep
from ...reps._internal import Table, action_of, make_table

Flow = Literal["source_to_target", "target_to_source"]


class Route:
    """``sender`` is the row of ``edge_index`` that sends. Everything per edge is kept in the kernel's order.

    Attributes:
        is_ready: Whether it has ``edges``, which only a kernel needs.
    """

    edges: Edges

    def __init__(self, group: Group, edge_index: Tensor, edge_psi: Tensor, size: tuple[int, int], sender: int) -> None:
        self.count = size[1 - sender]
        self.is_ready = False
        self._group = group
        self._psi = edge_psi
        self._sender = sender
        self._senders = edge_index[sender]
        self._receivers = edge_index[1 - sender]
        self._num_senders = size[sender]
        self._order: Tensor | None = None
        self._table: Table | None = None
        self._mean: tuple[Tensor | None, tuple[Tensor, Tensor]] | None = None

    def prepare_for_one_call(self) -> None:
        self.edges = Edges.for_one_call(self._senders, self._receivers, self._num_senders, self.count)
        self.is_ready = True

    def prepare(self, reps: list[Rep], weight: Tensor | None) -> None:
        """What pays over many calls: number the edges so that matrices are read in sequence, and compute those."""
        dtype = self._psi.dtype
        if can_fuse(self._psi):
            links = Edges.sort(self._senders, self._receivers, self._num_senders, self.count, back=False).links
            assert links is not None
            senders, self._order = links.long().T.contiguous()
            self.edges = Edges.sort(senders, self.arrange(self._receivers), self._num_senders, self.count)
            self.is_ready = True
            self._mean = weight, self.mean_weights(weight, dtype)
        self._table = make_table([block for rep in reps for _, block in rep.terms], self._to_receivers(dtype))

    def arrange(self, values: Tensor) -> Tensor:
        """Values per edge, from the caller's order to the kernel's."""
        return values if self._order is None else values.index_select(0, self._order)

    def restore(self, values: Tensor) -> Tensor:
        return values if self._order is None else torch.empty_like(values).index_copy(0, self._order, values)

    def action(self, rep: Rep, dtype: torch.dtype) -> Action:
        """What carries the senders' features to their receivers' frames."""
        kept = self._kept_action(rep, dtype)
        return action_of(rep, self._to_receivers(dtype)) if kept is None else kept

    def action_by_edge(self, rep: Rep, dtype: torch.dtype) -> Action | None:
        """That in the caller's order, if it was prepared."""
        kept = self._kept_action(rep, dtype)
        if kept is None:
            return None
        matrices = None if kept.matrices is None else self.restore(kept.matrices)
        element = None if kept.element is None else self.restore(kept.element)
        return Action(matrices, element, kept.sources, kept.layout, kept.transposed)

    def mean_weights(self, weight: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """`mean_shares` in the kernel's order, from weights in the caller's."""
        if self._mean is not None and self._mean[0] is weight and self._mean[1][0].dtype == dtype:
            return self._mean[1]
        if weight is not None:
            shares, alone = mean_shares(self._receivers, weight, self.count, dtype)
            return self.arrange(shares), alone
        degree = self.edges.pointer.diff()
        return degree.to(dtype).reciprocal().index_select(0, self.edges.receiver), degree == 0

    def _to_receivers(self, dtype: torch.dtype) -> Tensor:
        psi = self.arrange(self._psi).to(dtype)
        return self._group.inverse(psi) if self._sender == 0 else psi

    def _kept_action(self, rep: Rep, dtype: torch.dtype) -> Action | None:
        kept = None if self._table is None else self._table.action(rep.terms)
        if kept is None or kept.matrices is None:
            return kept
        return Action(kept.matrices.to(dtype), kept.element, kept.sources, kept.layout, kept.transposed)


def mean_shares(
    receiver: Tensor, weight: Tensor | None, count: int, dtype: torch.dtype, *, applied: bool = False
) -> tuple[Tensor, Tensor]:
    """w / c_v for each edge, or 0 where c_v is 0, and the mask of those nodes. 1 / c_v if w is already ``applied``."""
    weight = torch.ones_like(receiver, dtype=dtype) if weight is None else weight
    total = add_up(weight, receiver, count)
    alone = total == 0
    # Divide, and do not multiply by 1 / c_v: for small weights that, or its derivative, overflows.
    return (1 if applied else weight) / take(total.masked_fill(alone, torch.inf), receiver), alone


def kernel_precision(x: Tensor) -> Tensor:
    """Features in float32 at least, unless the kernel takes their own dtype."""
    return x if can_fuse(x) else working_precision(x)
