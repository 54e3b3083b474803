"""Transport along edges and its gradient to the blocks: two custom ops whose backward passes call each other."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._runtime import launch, matrix_layout

_MAX_INDEX = 2**31 - 1


class Edges(NamedTuple):
    """A graph's edges, grouped by receiver and, where a backward pass may follow, by sender too."""

    pointer: Tensor
    links: Tensor
    back_pointer: Tensor | None
    back_links: Tensor | None

    @classmethod
    def sort(cls, sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int) -> "Edges":
        back = _sort(receiver, sender, num_receivers, num_senders) if torch.is_grad_enabled() else (None, None)
        return cls(*_sort(sender, receiver, num_senders, num_receivers), *back)


def transport(x: Tensor, block: Tensor | None, weight: Tensor | None, edges: Edges) -> Tensor:
    """For each receiver v, the sum of ``weight[e] * block[e] @ x[u]`` over its edges e from u.

    Args:
        x: The senders' features, ``[N, dim, channels]``.
        block: ``[E, dim, dim]``; or None for the identity; or permutations in int32, ``[E, 1, dim]``, which give
            the component that each is taken from, and whose transposes are their inverses. Their weight gets no
            gradient.
        weight: ``[E]``, or None for ones.
        edges: Sorted with ``N`` senders.
    """
    return _transport(x, block, weight, *edges)


@torch.library.custom_op("torsor_pyg::sort_edges", mutates_args=(), device_types="cpu")
def _sort(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int) -> tuple[Tensor, Tensor]:
    from ._kernels import sort_kernel

    if max(len(sender), num_senders, num_receivers) > _MAX_INDEX:
        raise ValueError(f"A graph may have {_MAX_INDEX} nodes and edges at most. Train on sampled mini-batches.")
    sender, receiver = sender.long().contiguous(), receiver.long().contiguous()
    check_indices(sender, num_senders)
    check_indices(receiver, num_receivers)
    pointer = torch.zeros(num_receivers + 1, dtype=torch.int32, device="cpu")
    pointer[1:] = receiver.bincount(minlength=num_receivers).cumsum(0)
    links = pointer.new_empty(len(sender), 2)
    launch(sort_kernel(), [links, pointer.clone(), sender, receiver], len(sender), work=0)
    return pointer, links


@_sort.register_fake
def _(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int) -> tuple[Tensor, Tensor]:
    return sender.new_empty(num_receivers + 1, dtype=torch.int32), sender.new_empty(
        sender.size(0), 2, dtype=torch.int32
    )


def check_indices(index: Tensor, num_nodes: int) -> None:
    """Raise unless every entry of ``index``, a row of an ``edge_index``, names one of ``num_nodes`` nodes."""
    if index.numel():
        low, high = map(int, index.aminmax())
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"edge_index names node {low if low < 0 else high}, but there are {num_nodes} nodes. "
                "Number the nodes from 0, with one row of features for each."
            )


@torch.library.custom_op("torsor_pyg::transport", mutates_args=(), device_types="cpu")
def _transport(
    x: Tensor,
    block: Tensor | None,
    weight: Tensor | None,
    pointer: Tensor,
    links: Tensor,
    back_pointer: Tensor | None,
    back_links: Tensor | None,
) -> Tensor:
    from ._kernels import permute_kernel, transport_kernel

    (_, dim, channels), count = x.shape, len(links)
    permutes = block is not None and block.dtype == torch.int32
    expected: list[tuple[Tensor | None, torch.dtype, list[tuple[int, ...]]]] = [(weight, x.dtype, [(count,)])]
    expected.append(
        (block, torch.int32, [(count, 1, dim), (count, dim, 1)]) if permutes else (block, x.dtype, [(count, dim, dim)])
    )
    for tensor, dtype, shapes in expected:
        if tensor is not None and (tensor.shape not in shapes or tensor.dtype != dtype):
            raise ValueError(
                f"Expected {dtype} of shape {shapes[0]}, got {tensor.dtype} of shape {tuple(tensor.shape)}."
            )
    weight = None if weight is None else weight.contiguous()
    if permutes and block is not None:
        check_indices(block, dim)
        kernel = permute_kernel(x.element_size(), dim, channels, block.size(1) > 1, weight is not None)
        block = block.contiguous()
    else:
        block, strides = (None, None) if block is None else matrix_layout(block)
        kernel = transport_kernel(x.element_size(), dim, channels, strides, weight is not None)
    out = x.new_empty(len(pointer) - 1, dim, channels)
    work = count * dim * (1 if permutes else dim) * max(channels, 8)
    launch(kernel, [out, x.contiguous(), block, weight, pointer, links], len(out), work, pointer)
    return out


@_transport.register_fake
def _(x: Tensor, block: Tensor | None, weight: Tensor | None, pointer: Tensor, *edges: Tensor | None) -> Tensor:
    return x.new_empty(pointer.size(0) - 1, *x.shape[1:])


@torch.library.custom_op("torsor_pyg::edge_outer", mutates_args=(), device_types="cpu")
def _edge_outer(
    y: Tensor, x: Tensor, pointer: Tensor, links: Tensor, back_pointer: Tensor | None, back_links: Tensor | None
) -> Tensor:
    """``y[v] @ x[u].T`` for each edge from u to v."""
    from ._kernels import outer_kernel

    _, dim, channels = x.shape
    out = x.new_empty(len(links), dim, dim)
    kernel = outer_kernel(x.element_size(), dim, channels)
    launch(kernel, [out, y.contiguous(), x.contiguous(), pointer, links], len(y), out.numel() * channels, pointer)
    return out


@_edge_outer.register_fake
def _(y: Tensor, x: Tensor, pointer: Tensor, links: Tensor, *back: Tensor | None) -> Tensor:
    return x.new_empty(links.size(0), x.size(1), x.size(1))


def _save_transport(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, *rest = inputs
    ctx.save_for_backward(x if any(ctx.needs_input_grad[1:3]) else None, *rest)


def _transport_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, block, weight, *edges = ctx.saved_tensors
    need_x, need_block, need_weight = ctx.needs_input_grad[:3]
    grad = grad.contiguous()
    grad_x = grad_block = grad_weight = None
    if need_x:
        grad_x = _transport(grad, None if block is None else block.mT, weight, *edges[2:], *edges[:2])
    if need_block or need_weight:
        if block is not None and not block.is_floating_point():
            raise NotImplementedError("The kernel has no gradient to the weight of a permutation.")
        outer = _edge_outer(grad, x, *edges)
        if need_block:
            grad_block = outer if weight is None else outer * weight[:, None, None]
        if need_weight:
            grad_weight = outer.diagonal(dim1=1, dim2=2).sum(1) if block is None else (outer * block).sum((1, 2))
    return grad_x, grad_block, grad_weight, None, None, None, None


def _save_outer(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _outer_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    y, x, *edges = ctx.saved_tensors
    grad_y = _transport(x, grad, None, *edges) if ctx.needs_input_grad[0] else None
    grad_x = _transport(y, grad.mT, None, *edges[2:], *edges[:2]) if ctx.needs_input_grad[1] else None
    return grad_y, grad_x, None, None, None, None


_transport.register_autograd(_transport_backward, setup_context=_save_transport)
_edge_outer.register_autograd(_outer_backward, setup_context=_save_outer)
