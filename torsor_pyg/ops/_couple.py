"""Wigner matrices from smaller ones: the Kronecker product of two, cut down by a constant sparse table."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from e3nn import o3
from torch import Tensor

from .._precision import matmul
from .._upstream import outside_modes
from ._backend import backend_for, can_fuse, kernels
from ._constant import Constant, constant_named
from ._operator import define


class Coupling(NamedTuple):
    """The table that picks ``degree`` out of the product of degree ``factor`` and degree 1, with its axes reordered."""

    factor: int
    degree: int
    axes: tuple[int, ...] = (0, 1, 2)

    def table(self) -> np.ndarray:
        return clebsch_gordan(self.factor, 1, self.degree).transpose(self.axes)


@functools.cache
def clebsch_gordan(a: int, b: int, c: int) -> np.ndarray:
    """``[2a+1, 2b+1, 2c+1]`` with orthonormal columns. Kept in NumPy: a tensor remembers the mode it was made in."""
    with outside_modes():
        table = np.array(o3.wigner_3j(a, b, c, dtype=torch.float64, device="cpu").tolist()) * (2 * c + 1) ** 0.5
    return np.where(abs(table) > 1e-14, table, 0.0)


def couple(a: Tensor, g: Tensor, degree: int) -> Tensor:
    """The part of that degree in ``a ⊗ g``, for Wigner matrices ``a`` of the 3×3 matrices ``g``."""
    factor = a.size(1) // 2
    if _has_kernel(g, degree):
        return _couple(a, g, factor, degree, [0, 1, 2])
    return couple_plain(a, g, degree)


def couple_plain(a: Tensor, g: Tensor, degree: int) -> Tensor:
    return couple_by(constant_named(_table_name(int(a.size(1)) // 2, degree), a), a, g)


def couple_by(table: Tensor, a: Tensor, g: Tensor) -> Tensor:
    right = matmul(a, table.flatten(1)).unflatten(-1, table.shape[1:])
    both = matmul(g[:, None], right).flatten(1, 2)
    return matmul(both.mT, table.flatten(0, 1)).mT


def wigner_table(g: Tensor, factors: list[int], degrees: list[int]) -> Tensor:
    """Each 3×3 matrix and its couplings side by side, ``[E, columns]``.

    Step i couples the matrix of degree ``factors[i]`` to ``degrees[i]``. The first steps make degrees 2, 3 and so on,
    so that the matrix of degree l is the l-th of the row.
    """
    if degrees and _has_kernel(g, max(degrees)):
        return _wigner_table(g, factors, degrees)
    matrices = [g]
    for factor, degree in zip(factors, degrees, strict=True):
        matrices.append(couple(matrices[factor - 1], g, degree))
    return torch.cat([matrix.flatten(1) for matrix in matrices], 1) if degrees else g.flatten(1)


def _has_kernel(g: Tensor, degree: int) -> bool:
    backend = backend_for(g)
    is_wide = g.dtype in (torch.float32, torch.float64)
    return backend is not None and is_wide and can_fuse(g) and 2 * degree + 1 <= backend.largest_coupled


@torch.compiler.assume_constant_result
def _table_name(factor: int, degree: int) -> str:
    return _table(factor, degree).name


@functools.cache
def _table(factor: int, degree: int) -> Constant:
    return Constant(clebsch_gordan(factor, 1, degree))


def _compute_couple(a: Tensor, b: Tensor, factor: int, degree: int, axes: list[int]) -> Tensor:
    coupling = Coupling(factor, degree, tuple(axes))
    p, q, r = coupling.table().shape
    if a.shape[1:] != (p, p) or b.shape != (a.size(0), q, q) or a.dtype != b.dtype:
        raise ValueError(f"Blocks {tuple(a.shape)} and {tuple(b.shape)} do not fit a table of shape {(p, q, r)}.")
    return kernels(a).couple(a, b, coupling)


def _fake_couple(a: Tensor, b: Tensor, factor: int, degree: int, axes: list[int]) -> Tensor:
    size = 2 * (factor, 1, degree)[axes[2]] + 1
    return a.new_empty(a.size(0), size, size)


class _Couple(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, factor: int, degree: int, axes: list[int]) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.coupling = factor, degree, axes
        return _couple(a, b, factor, degree, axes)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # <grad, out> is one form in three matrices, so each gradient is this operator with the table's axes exchanged.
        a, b = ctx.saved_tensors
        factor, degree, (first, second, third) = ctx.coupling
        grad_a = _couple(grads[0], b, factor, degree, [third, second, first]) if ctx.needs_input_grad[0] else None
        grad_b = _couple(a, grads[0], factor, degree, [first, third, second]) if ctx.needs_input_grad[1] else None
        return grad_a, grad_b, None, None, None


def _compute_table(g: Tensor, factors: list[int], degrees: list[int]) -> Tensor:
    if g.shape[1:] != (3, 3):
        raise ValueError(f"Expected matrices [E, 3, 3], got {list(g.shape)}.")
    return kernels(g).wigner_table(g.contiguous(), tuple(map(Coupling, factors, degrees)))


def _fake_table(g: Tensor, factors: list[int], degrees: list[int]) -> Tensor:
    return g.new_empty(g.size(0), 9 + sum((2 * degree + 1) ** 2 for degree in degrees))


def split_table(table: Tensor, degrees: list[int]) -> list[Tensor]:
    """The matrices of a `wigner_table`, as views."""
    sizes = [3, *(2 * degree + 1 for degree in degrees)]
    parts = table.split([size * size for size in sizes], 1)
    return [part.view(table.size(0), size, size) for part, size in zip(parts, sizes, strict=True)]


class _WignerTable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, g: Tensor, factors: list[int], degrees: list[int]) -> Tensor:
        table = _wigner_table(g, factors, degrees)
        ctx.save_for_backward(table)
        ctx.factors = factors
        ctx.degrees = degrees
        return table

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        matrices = split_table(ctx.saved_tensors[0], ctx.degrees)
        totals = split_table(grads[0], ctx.degrees)
        for factor, degree in zip(reversed(ctx.factors), reversed(ctx.degrees), strict=True):
            grad = totals.pop()
            totals[factor - 1] = _couple(grad, matrices[0], factor, degree, [2, 1, 0]) + totals[factor - 1]
            totals[0] = _couple(matrices[factor - 1], grad, factor, degree, [0, 2, 1]) + totals[0]
        return totals[0], None, None


_couple = define(
    "couple(Tensor a, Tensor b, int factor, int degree, int[] axes) -> Tensor",
    _compute_couple,
    _fake_couple,
    _Couple.apply,
)
_wigner_table = define(
    "wigner_table(Tensor g, int[] factors, int[] degrees) -> Tensor", _compute_table, _fake_table, _WignerTable.apply
)
