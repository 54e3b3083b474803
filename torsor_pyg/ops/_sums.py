"""Sums over a node's edges in plain torch, which stay right however many edges it has.

Shapes depend on no value here, and no device is waited for.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from ._runtime import FEW_EDGES, HUB, PIECE, is_free_to_read, serves_any_size

_PRIME = 65_521


def add_up(values: Tensor, index: Tensor, count: int) -> Tensor:
    """For each of ``count`` nodes, the sum of the rows of ``values`` for which ``index`` names it."""
    if not _may_drift(values, index):
        return scatter(values, index, 0, count, "sum")
    wide = _widest(values)
    if _is_summed_wide(values):
        return scatter(values.to(wide), index, 0, count, "sum").to(values.dtype)
    spare = _spare_rows(index, count)
    sums = scatter(values, spare.row, 0, count + spare.owner.size(0), "sum").to(wide)
    return sums[:count].index_add(0, spare.owner, sums[count:]).to(values.dtype)


def take(x: Tensor, index: Tensor) -> Tensor:
    """``x[index]``, whose backward pass is `add_up`'s sum."""
    may_learn = torch.is_grad_enabled() or torch.jit.is_tracing()  # A trace is checked against one with no gradients.
    if not may_learn or not _may_drift(x, index):
        return x.index_select(0, index)
    wide = _widest(x)
    if _is_summed_wide(x):
        return x.to(wide).index_select(0, index).to(x.dtype)
    spare = _spare_rows(index, x.size(0))
    copies = x.to(wide).index_select(0, spare.owner).to(x.dtype)
    return torch.cat([x, copies]).index_select(0, spare.row)


def softmax(scores: Tensor, index: Tensor, count: int) -> Tensor:
    """The softmax among the rows for which ``index`` names the same node."""
    largest = scatter(scores.detach(), index, 0, count, "max")
    powers = (scores - largest.index_select(0, index)).exp()
    return powers / take(add_up(powers, index, count), index)


class _SpareRows(NamedTuple):
    """A hub's edges, dealt out among rows that follow those of the nodes.

    Attributes:
        row: Each edge's row.
        owner: The node that each spare row belongs to.
    """

    row: Tensor
    owner: Tensor


def _spare_rows(index: Tensor, count: int) -> _SpareRows:
    degree = scatter(torch.ones_like(index), index, 0, count, "sum")
    shares = torch.where(degree >= HUB, degree // PIECE, 0)
    ends = shares.cumsum(0)
    rows = torch.arange(index.size(0) // PIECE, device=index.device)
    owner = torch.searchsorted(ends, rows, right=True).clamp_max(count - 1)

    # The prime keeps a hub whose edges come at a fixed stride from using only some of its rows.
    turn = torch.arange(index.size(0), device=index.device) % _PRIME
    share = shares.index_select(0, index)
    dealt = count + ends.index_select(0, index) - 1 - turn % share.clamp_min(1)
    return _SpareRows(torch.where(share > 0, dealt, index), owner)


def _may_drift(values: Tensor, index: Tensor) -> bool:
    if values.dtype == torch.float64 or not values.is_floating_point():
        return False
    if not serves_any_size() and index.size(0) <= FEW_EDGES:
        return False
    return values.dim() == 1 or not is_free_to_read(index) or bool(index.bincount().max() >= HUB)


def _is_summed_wide(values: Tensor) -> bool:
    """Whether to sum in float64 throughout. A recorded program could not size its spare rows."""
    return (values.dim() == 1 or serves_any_size()) and _widest(values) != values.dtype


def _widest(x: Tensor) -> torch.dtype:
    return torch.float32 if x.device.type == "mps" else torch.float64  # Apple's GPU has no float64.
