"""Rotations, SO(d), and rotations with reflections, O(d)."""

import roma
import torch
from torch import Tensor

from .._precision import working_precision
from ._base import Group, gaussian, register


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
        return roma.procrustes(matrix, force_rotation=self.special)

    def _refine(self, g: Tensor) -> Tensor:
        for _ in range(3):  # Each Newton-Schulz step squares the error.
            g, before = torch.baddbmm(g, g, g.mT @ g, beta=1.5, alpha=-0.5), g
            if torch.dist(g.detach(), before.detach()) < 1e-8:
                break
        return g

    def distance(self, matrix: Tensor) -> Tensor:
        # No SVD, which would take seconds on a million edges. Every reflection is 2 from the nearest rotation.
        identity = torch.eye(self.dim, dtype=matrix.dtype, device=matrix.device)
        stretch = torch.linalg.matrix_norm(matrix.mT @ matrix - identity) / 2
        return stretch + 2 * (orientation(matrix) < 0) if self.special else stretch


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
