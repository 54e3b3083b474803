"""The kernels' twins in plain torch. They judge a GPU's kernels, and stand in for them if those fail.

`Kernels` has the formulas. Features are flat, and every message is stored.
"""

import functools

import torch
from torch import Tensor

from .._precision import matmul, working_precision
from ._action import Action, Kind, act
from ._constant import Constant
from ._couple import Coupling, couple_by
from ._edges import Edges
from ._sums import add_up


def sort(pointers: list[Tensor], links: list[Tensor], sender: Tensor, receiver: Tensor) -> None:
    for pointer, pairs, keys, others in zip(pointers, links, (receiver, sender), (sender, receiver), strict=False):
        keys, order = keys.sort(stable=True)
        nodes = torch.arange(pointer.size(0), dtype=keys.dtype, device=keys.device)
        torch.searchsorted(keys, nodes, out_int32=True, out=pointer)
        pairs[:, 0] = others.index_select(0, order)
        pairs[:, 1] = order


def transport(
    x: list[Tensor], weight: Tensor | None, alone: Tensor | None, action: Action, edges: Edges
) -> list[Tensor]:
    messages = act(action, _rows(x, edges.sender))
    if weight is not None:
        messages = messages * weight[:, None]
    out = add_up(messages, edges.receiver.long(), edges.pointer.size(0) - 1)
    if alone is not None:
        out = out + torch.where(alone[:, None], x[0], 0.0)
    return [out.to(x[0].dtype)]


def edge_sum(y: list[Tensor], x: list[Tensor], subtract: bool, action: Action, edges: Edges) -> Tensor:
    own = _rows(y, edges.receiver)
    carried = act(action, _rows(x, edges.sender))
    return ((own - carried).square() if subtract else own * carried).sum(1)


def outer(y: list[Tensor], x: list[Tensor], columns: int, action: Action, edges: Edges) -> Tensor:
    sides = _rows(y, edges.receiver), _rows(x, edges.sender)
    out = sides[0].new_zeros(edges.sender.size(0), columns)
    for channels, dim, kind, offset, column in action.terms():
        if kind == Kind.MATRIX:
            own, sent = (side[:, column : column + channels * dim].unflatten(1, (channels, dim)) for side in sides)
            block = matmul(sent.mT, own) if action.transposed else matmul(own.mT, sent)
            out[:, offset : offset + dim * dim] += block.flatten(1)
    return out


def couple(a: Tensor, b: Tensor, coupling: Coupling) -> Tensor:
    return couple_by(_table(coupling).like(a), a, b).contiguous()


def wigner_table(g: Tensor, couplings: tuple[Coupling, ...]) -> Tensor:
    matrices = [g]
    for coupling in couplings:
        matrices.append(couple(matrices[coupling.factor - 1], g, coupling))
    return torch.cat([matrix.flatten(1) for matrix in matrices], 1)


def _rows(x: list[Tensor], index: Tensor) -> Tensor:
    (flat,) = x
    return working_precision(flat).index_select(0, index)


@functools.cache
def _table(coupling: Coupling) -> Constant:
    return Constant(coupling.table())
