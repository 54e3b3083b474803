"""New blocks from old: the Kronecker product of two, cut down by a constant sparse table."""

from typing import Any

import torch
from torch import Tensor

from ._runtime import backend, empty, full_precision, has_cpu_kernels

# The kernel is unrolled, so larger blocks would take seconds to compile.
_LARGEST_FUSED = 17


def couple(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
    """``Cᵀ (a ⊗ b) C`` for ``a`` ``[E, p, p]``, ``b`` ``[E, q, q]`` and a float64 CPU ``table`` C ``[p, q, r]``."""
    fused = has_cpu_kernels(a) and table.size(2) <= _LARGEST_FUSED
    return _couple(a, b, table) if fused else couple_plain(a, b, table)


def couple_plain(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
    table = table.to(a)
    with full_precision(a):
        right = (a @ table.flatten(1)).unflatten(-1, table.shape[1:])
        return table.flatten(0, 1).T @ (b[:, None] @ right).flatten(1, 2)


@torch.library.custom_op("torsor_pyg::couple", mutates_args=(), device_types="cpu")
def _couple(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
    p, q, r = table.shape
    if a.shape[1:] != (p, p) or b.shape != (len(a), q, q) or a.dtype != b.dtype:
        raise ValueError(f"Blocks {tuple(a.shape)} and {tuple(b.shape)} do not fit a table of shape {(p, q, r)}.")
    out = empty(a, len(a), r, r)
    backend(a).couple(out, a, b, table)
    return out


@_couple.register_fake
def _(a: Tensor, b: Tensor, table: Tensor) -> Tensor:
    return a.new_empty(a.size(0), table.size(2), table.size(2))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    # <grad, out> is one form in three matrices, so each gradient is this op with the table's axes exchanged.
    a, b, table = ctx.saved_tensors
    grad_a = _couple(grad, b, table.permute(2, 1, 0)) if ctx.needs_input_grad[0] else None
    grad_b = _couple(a, grad, table.permute(0, 2, 1)) if ctx.needs_input_grad[1] else None
    return grad_a, grad_b, None


_couple.register_autograd(_backward, setup_context=_save)
