"""When a layer checks the values of its potential."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
import torch_geometric
from torch import Tensor

from .._options import choose
from ..groups import Group
from ..ops import can_read, check_indices, is_free_to_read
from ._check import check_shapes, check_values, check_weights
from ._tensors import plain_index

Check = Literal["first", "always", "never"]


class Checker:
    """Checks shapes on every call, and values as its mode says. Values are never read while compiling."""

    def __init__(self, mode: Check) -> None:
        choose("check", mode, Check)
        self.mode = mode
        self._passed = False

    @contextmanager
    def checking(self, like: Tensor, *, count: int = 1) -> Iterator[bool]:
        """Say whether the block should check the values of tensors like ``like``.

        A block that does so and raises nothing is the first check, unless its ``count`` of values is zero.
        """
        due = can_read(like) and self.is_due()
        yield due
        if due:
            self._passed = count > 0

    def reset(self) -> None:
        """Make the next call the first."""
        self._passed = False

    def is_due(self) -> bool:
        """Whether the next call is to check values."""
        if self.mode == "never":
            return False
        return self.mode == "always" or not self._passed or torch_geometric.is_debug_enabled()

    def __call__(
        self,
        group: Group,
        edge_index: Tensor,
        edge_psi: Tensor,
        edge_weight: Tensor | None,
        size: tuple[int, int],
        *,
        bipartite: bool = False,
    ) -> Tensor:
        """Check a graph, and return its ``edge_index`` as a plain int64 tensor."""
        check_shapes(edge_index, edge_psi, group, edge_weight)
        edge_index = plain_index(edge_index)
        with self.checking(edge_psi, count=edge_index.size(1)) as due:
            if due:
                check_values(edge_index, edge_psi, group, size, bipartite=bipartite)
                check_weights(edge_weight)
        if not due and is_free_to_read(edge_index):
            for index, count in zip(edge_index, size, strict=True) if bipartite else [(edge_index, size[0])]:
                check_indices(index, count)
        return edge_index


def check_batch(x: Tensor, batch: Tensor | None) -> None:
    if x.dim() != 2:
        raise ValueError(f"x must have shape [N, dim], got {list(x.shape)}. Join several graphs with PyG's Batch.")
    if batch is not None and (batch.shape != x.shape[:1] or batch.dtype != torch.long):
        raise ValueError(
            f"batch must give the graph of each of the {x.size(0)} nodes as int64, got {batch.dtype} of shape "
            f"{list(batch.shape)}. Pass data.batch."
        )
