"""Rotations, SO(d), and rotations with reflections, O(d)."""

import roma
import torch
from torch import Tensor

from .._precision import cast_like, in_float64, matmul, working_precision
from ._base import Group, gaussian, register
from ._batches import in_batches


class Orthogonal(Group):
    def __init__(self, dim: int, *, special: bool) -> None:
        super().__init__(f"{'SO' if special else 'O'}{dim}", dim)
        self.special = special

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        q, r = torch.linalg.qr(gaussian((n, self.dim, self.dim), generator))
        # LAPACK's sign convention biases Q. Making R's diagonal positive gives the Haar measure.
        q = (q * r.diagonal(dim1=-2, dim2=-1).sign()[:, None]).contiguous()
        if self.special:
            q[:, :, 0] *= orientation(q)[:, None]
        return q

    def algebra(self) -> Tensor:
        row, column = torch.tril_indices(self.dim, self.dim, -1)
        lower = torch.eye(self.dim**2, dtype=torch.float64)[row * self.dim + column].view(-1, self.dim, self.dim)
        return lower - lower.mT

    def inverse(self, g: Tensor) -> Tensor:
        return g.mT

    def project(self, matrix: Tensor) -> Tensor:
        precise = in_float64(matrix)  # RoMa's products would follow TF32.
        nearest = in_batches(
            roma.procrustes, precise.detach() if precise.requires_grad else precise, force_rotation=self.special
        )
        if precise.requires_grad:
            nearest = _differentiable(nearest, precise)
        return cast_like(nearest, matrix)

    def _refine(self, g: Tensor) -> Tensor:
        precise = in_float64(g)
        for _ in range(3):  # Each Newton-Schulz step squares the error.
            before = precise
            precise = torch.baddbmm(before, before, before.mT @ before, beta=1.5, alpha=-0.5)
            if torch.dist(precise.detach(), before.detach()) < 1e-8:
                break
        return cast_like(precise, g)

    def distance(self, matrix: Tensor) -> Tensor:
        # No SVD, which would take seconds on a million edges. Every reflection is 2 from the nearest rotation.
        identity = torch.eye(self.dim, dtype=matrix.dtype, device=matrix.device)
        stretch = torch.linalg.matrix_norm(matmul(matrix.mT, matrix) - identity) / 2
        return stretch + 2 * (orientation(matrix) < 0) if self.special else stretch


def _differentiable(nearest: Tensor, matrix: Tensor) -> Tensor:
    """The nearest element R, with its first two derivatives to the matrix M. RoMa's second derivatives are wrong.

    R makes RᵀM symmetric. A step of Newton's method on that equation moves nothing, but makes one more order right.
    """
    stretches, axes = in_batches(torch.linalg.eigh, (nearest.mT @ matrix).detach())
    sums = stretches[..., :, None] + stretches[..., None, :]
    # Where two stretches cancel, no single element is nearest, and the derivative is damped.
    compliance = sums / (sums.square() + (1e-7 * stretches.abs().amax(-1)[..., None, None]).square() + 1e-300)
    for _ in range(2):
        stretch = nearest.mT @ matrix
        skew = stretch - stretch.mT
        turn = axes @ (compliance * (axes.mT @ (skew - skew.detach()) @ axes)) @ axes.mT
        nearest = nearest + nearest @ (turn + turn @ turn / 2)
    return nearest


def orientation(g: Tensor) -> Tensor:
    """The sign of the determinant, which is constant along the group and so carries no gradient."""
    g = g.detach()
    if g.size(-1) == 2:
        return (g[..., 0, 0] * g[..., 1, 1] - g[..., 0, 1] * g[..., 1, 0]).sign()
    if g.size(-1) == 3:
        return (torch.linalg.cross(g[..., 0, :], g[..., 1, :]) * g[..., 2, :]).sum(-1).sign()
    return torch.linalg.det(working_precision(g)).sign().to(g.dtype)


register("SO<d>", r"SO([1-9]\d*)", lambda dim: Orthogonal(dim, special=True))
register("O<d>", r"O([1-9]\d*)", lambda dim: Orthogonal(dim, special=False))
