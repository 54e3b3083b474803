"""Transport along edges, and the sums per edge that are its gradients. The ops' backward passes call each other.

Features are packed, ``[N, dim, channels]``. A *block* is one of three things: matrices ``[E, dim, dim]``; None for the
identity; or permutations in int32, ``[E, 1, dim]``, which give the component that each is taken from, and whose
transposes are their inverses. Nothing of size edges × channels is ever stored.
"""

from typing import Any

import torch
from torch import Tensor

from .._precision import working_dtype
from ._edges import Edges, check_indices
from ._runtime import backend, empty


def transport(x: Tensor, block: Tensor | None, weight: Tensor | None, edges: Edges) -> Tensor:
    """For each receiver v, the sum of ``weight[e] * block[e] @ x[u]`` over its edges e from u."""
    return _transport(x, block, weight, *edges)


def distance(y: Tensor, x: Tensor, block: Tensor | None, edges: Edges) -> Tensor:
    """For each edge e from u to v, the squared norm of ``y[v] - block[e] @ x[u]``.

    Blocks that need no gradient must be orthogonal.
    """
    return _edge_sum(y, x, block, True, *edges)


def _check(x: Tensor, block: Tensor | None, weight: Tensor | None, count: int) -> None:
    dim, real = x.size(1), working_dtype(x)
    if weight is not None and (weight.shape, weight.dtype) != ((count,), real):
        raise ValueError(f"Expected {count} weights in {real}, got {weight.dtype} {list(weight.shape)}.")
    if block is not None and block.dtype == torch.int32 and block.shape in ((count, 1, dim), (count, dim, 1)):
        check_indices(block, dim)
    elif block is not None and (block.shape, block.dtype) != ((count, dim, dim), real):
        raise ValueError(f"Expected blocks {[count, dim, dim]} in {real}, got {block.dtype} {list(block.shape)}.")


@torch.library.custom_op("torsor_pyg::transport", mutates_args=())
def _transport(
    x: Tensor,
    block: Tensor | None,
    weight: Tensor | None,
    pointer: Tensor,
    links: Tensor,
    back_pointer: Tensor | None,
    back_links: Tensor | None,
) -> Tensor:
    _check(x, block, weight, len(links))
    out, weight = empty(x, len(pointer) - 1, *x.shape[1:]), None if weight is None else weight.contiguous()
    backend(x).transport(out, x.contiguous(), block, weight, pointer, links)
    return out


@_transport.register_fake
def _(x: Tensor, block: Tensor | None, weight: Tensor | None, pointer: Tensor, *edges: Tensor | None) -> Tensor:
    return x.new_empty(pointer.size(0) - 1, *x.shape[1:])


@torch.library.custom_op("torsor_pyg::edge_outer", mutates_args=())
def _edge_outer(
    y: Tensor, x: Tensor, pointer: Tensor, links: Tensor, back_pointer: Tensor | None, back_links: Tensor | None
) -> Tensor:
    """``y[v] @ x[u].T`` for each edge from u to v."""
    out = _per_edge(x, links, x.size(1), x.size(1))
    backend(x).outer(out, y.contiguous(), x.contiguous(), pointer, links)
    return out


@_edge_outer.register_fake
def _(y: Tensor, x: Tensor, pointer: Tensor, links: Tensor, *back: Tensor | None) -> Tensor:
    return _per_edge(x, links, x.size(1), x.size(1))


@torch.library.custom_op("torsor_pyg::edge_sum", mutates_args=())
def _edge_sum(
    y: Tensor,
    x: Tensor,
    block: Tensor | None,
    subtract: bool,
    pointer: Tensor,
    links: Tensor,
    back_pointer: Tensor | None,
    back_links: Tensor | None,
) -> Tensor:
    """The inner product of ``y[v]`` and ``block[e] @ x[u]`` or, with ``subtract``, their squared distance."""
    _check(x, block, None, len(links))
    out = _per_edge(x, links)
    backend(x).edge_sum(out, y.contiguous(), x.contiguous(), block, subtract, pointer, links)
    return out


@_edge_sum.register_fake
def _(
    y: Tensor, x: Tensor, block: Tensor | None, subtract: bool, pointer: Tensor, links: Tensor, *back: Tensor | None
) -> Tensor:
    return _per_edge(x, links)


def _per_edge(x: Tensor, links: Tensor, *shape: int) -> Tensor:
    return empty(x, links.size(0), *shape, dtype=working_dtype(x))


def _backwards(y: Tensor, block: Tensor | None, weight: Tensor | None, edges: list[Any]) -> Tensor:
    """The transpose of transport: the same kernel on the reversed graph."""
    return _transport(y, None if block is None else block.mT, weight, *edges[2:], *edges[:2])


def _save_transport(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, *rest = inputs
    ctx.save_for_backward(x if any(ctx.needs_input_grad[1:3]) else None, *rest)


def _transport_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, block, weight, *edges = ctx.saved_tensors
    (need_x, need_block, need_weight), grad = ctx.needs_input_grad[:3], grad.contiguous()
    grad_block = _edge_outer(grad, x, *edges) if need_block else None
    return (
        _backwards(grad, block, weight, edges) if need_x else None,
        grad_block if grad_block is None or weight is None else grad_block * weight[:, None, None],
        _edge_sum(grad, x, block, False, *edges) if need_weight else None,
        *[None] * 4,
    )


def _save_outer(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _outer_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    y, x, *edges = ctx.saved_tensors
    grad_y = _transport(x, grad, None, *edges) if ctx.needs_input_grad[0] else None
    return grad_y, _backwards(y, grad, None, edges) if ctx.needs_input_grad[1] else None, *[None] * 4


def _save_sum(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    y, x, block, ctx.subtract, *edges = inputs
    ctx.save_for_backward(y, x, block, *edges)


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    y, x, block, *edges = ctx.saved_tensors
    need_y, need_x, need_block = ctx.needs_input_grad[:3]
    # A squared distance is ‖y‖² - 2 <y, B x> + ‖B x‖², so it adds two terms to the gradients of the inner product.
    cross = -2 * grad if ctx.subtract else grad
    grad_y = _transport(x, block, cross, *edges) if need_y else None
    grad_x = _backwards(y, block, cross, edges) if need_x else None
    grad_block = _edge_outer(y, x, *edges) * cross[:, None, None] if need_block else None
    if ctx.subtract:
        if grad_y is not None:
            totals = _transport(grad.new_ones(x.size(0), 1, 1), None, cross, *edges)
            grad_y = torch.addcmul(grad_y, totals, y, value=-1).to(y.dtype)
        if grad_x is not None and need_block:  # Derivatives to a block also lead off the group, where BᵀB is not I.
            grad_x = grad_x - (_squares(block, cross, edges) @ x.to(block.dtype)).to(x.dtype)
        elif grad_x is not None:
            totals = _backwards(grad.new_ones(y.size(0), 1, 1), None, cross, edges)
            grad_x = torch.addcmul(grad_x, totals, x, value=-1).to(x.dtype)
        if grad_block is not None:
            spread = (x @ x.mT).to(block.dtype).index_select(0, _by_number(edges[1])[:, 0])
            grad_block = grad_block - block @ spread * cross[:, None, None]
    return grad_y, grad_x, grad_block, *[None] * 5


def _by_number(links: Tensor) -> Tensor:
    """The ``(sender, edge)`` pairs in the order of the edges' numbers."""
    return torch.empty_like(links).index_copy(0, links[:, 1].long(), links)


def _squares(block: Tensor, weight: Tensor, edges: list[Any]) -> Tensor:
    """Σ weight BᵀB over each sender's edges: a transport in which every edge is a node that sends its own block."""
    _, links, back_pointer, back_links = edges
    own = torch.arange(links.size(0) + 1, dtype=links.dtype, device=links.device)
    return _transport(
        block,
        block.mT,
        weight,
        back_pointer,
        back_links[:, [1, 1]],
        own,
        _by_number(links) if torch.is_grad_enabled() else None,
    )


_transport.register_autograd(_transport_backward, setup_context=_save_transport)
_edge_outer.register_autograd(_outer_backward, setup_context=_save_outer)
_edge_sum.register_autograd(_sum_backward, setup_context=_save_sum)
