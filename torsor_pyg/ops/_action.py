"""What each edge does to the features that cross it."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .._precision import matmul


class Kind:
    """What an edge does to one term."""

    IDENTITY = 0
    MATRIX = 1
    PERMUTATION = 2
    ZERO = 3


class Term(NamedTuple):
    """Some channels of one representation, which start at ``column`` of the flat features."""

    channels: int
    dim: int
    kind: int
    offset: int
    column: int


class Action(NamedTuple):
    """A block-diagonal matrix for each edge. Terms may share a block.

    Attributes:
        matrices: Shape ``[E, columns]``. A term's matrix lies in its edge's row from ``offset`` on, row by row.
        element: Shape ``[E]``, in int64: each edge's row of ``sources``.
        sources: In int32. From ``offset`` on, a row names the component that each of a term's is taken from, and then
            does the same for the inverse permutation.
        layout: The channels, dim, `Kind` and offset of each term in turn. An operator takes no nested lists.
        transposed: Whether the transposes act.
    """

    matrices: Tensor | None
    element: Tensor | None
    sources: Tensor | None
    layout: list[int]
    transposed: bool

    def terms(self) -> tuple[Term, ...]:
        return read_layout(tuple(self.layout))

    def transpose(self) -> "Action":
        return Action(self.matrices, self.element, self.sources, self.layout, not self.transposed)


ACTION_SCHEMA = "Tensor? matrices, Tensor? element, Tensor? sources, int[] layout, bool transposed"


@functools.cache
def read_layout(layout: tuple[int, ...]) -> tuple[Term, ...]:
    terms = []
    column = 0
    for start in range(0, len(layout), 4):
        channels, dim, kind, offset = layout[start : start + 4]
        terms.append(Term(channels, dim, kind, offset, column))
        column += channels * dim
    return tuple(terms)


def act(action: Action, x: Tensor) -> Tensor:
    """Each row of ``x``, ``[E, ..., dim]``, times its own matrix, in plain torch."""
    layouts = [action.layout[start : start + 4] for start in range(0, len(action.layout), 4)]
    parts = x.split([channels * dim for channels, dim, _, _ in layouts], -1)
    turned = []
    for part, (channels, dim, kind, offset) in zip(parts, layouts, strict=True):
        rows = part.unflatten(-1, (channels, dim)).flatten(1, -2)
        turned.append(_act_on_term(action, rows, kind, offset).reshape(part.shape))
    return torch.cat(turned, -1)


def _act_on_term(action: Action, rows: Tensor, kind: int, offset: int) -> Tensor:
    dim = rows.size(2)
    if kind == Kind.MATRIX:
        assert action.matrices is not None
        matrix = action.matrices[:, offset : offset + dim * dim].unflatten(1, (dim, dim))
        return matmul(rows, matrix if action.transposed else matrix.mT).to(rows.dtype)
    if kind == Kind.PERMUTATION:
        assert action.sources is not None and action.element is not None
        start = offset + dim if action.transposed else offset
        sources = action.sources[:, start : start + dim].long().index_select(0, action.element)
        return rows.gather(2, sources[:, None].expand_as(rows))
    return torch.zeros_like(rows) if kind == Kind.ZERO else rows
