"""The unitary groups U(n) and SU(n), as real matrices of size 2n.

Each complex entry a + ib is the block [[a, -b], [b, a]]. So U(1) has the matrices of SO(2), and U(n) is the top left of
U(n + 1).
"""

import itertools
import math

import torch
from torch import Tensor

from .._precision import cast_like, in_float64, matmul, refuse_complex
from ._base import Group, gaussian, register
from ._batches import in_batches

_BISECTIONS = 60


class Unitary(Group):
    def __init__(self, size: int, *, special: bool) -> None:
        super().__init__(f"{'SU' if special else 'U'}{size}", 2 * size)
        self.size = size
        self.special = special

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        q, r = torch.linalg.qr(torch.view_as_complex(gaussian((n, self.size, self.size, 2), generator)))
        # LAPACK's phases bias Q. Making R's diagonal positive gives the Haar measure.
        q = q * r.diagonal(dim1=-2, dim2=-1).sgn()[:, None]
        if self.special:
            q[:, :, 0] /= torch.linalg.det(q)[:, None]
        return real_form(q)

    def algebra(self) -> Tensor:
        """i times Gell-Mann's matrices in their usual order, and for U(n) then i I. Each has a complex norm of 1."""
        unit = torch.eye(self.size, dtype=torch.complex128)
        hermitian = []
        for last in range(1, self.size):
            for row, entry in itertools.product(range(last), (1, -1j)):
                upper = entry * torch.outer(unit[row], unit[last])
                hermitian.append(upper + upper.mH)
            hermitian.append(torch.diag(unit[:last].sum(0) - last * unit[last]))
        basis = torch.stack(hermitian if self.special else [*hermitian, unit])
        return real_form(1j * basis / torch.linalg.matrix_norm(basis, keepdim=True))

    def inverse(self, g: Tensor) -> Tensor:
        return g.mT

    def project(self, matrix: Tensor) -> Tensor:
        refuse_complex("matrix", matrix)
        precise = in_float64(matrix)
        left, stretches, right = in_batches(torch.linalg.svd, complex_form(precise.detach()))
        if self.special:
            angles = _share_angle(-torch.linalg.det(left @ right).angle(), stretches)
            left = left * (1j * angles).exp()[..., None, :]
        nearest = real_form(left @ right)
        if precise.requires_grad:
            nearest = _differentiable(nearest, precise, self.algebra().to(precise))
        return cast_like(nearest, matrix)

    def distance(self, matrix: Tensor) -> Tensor:
        # No SVD, which would take seconds on a million edges.
        refuse_complex("matrix", matrix)
        precise = in_float64(matrix)
        entries = complex_form(precise)
        linear = real_form(entries)
        stretch = (matmul(linear.mT, linear) - torch.eye(self.dim).to(linear)) / 2
        gaps = [torch.linalg.matrix_norm(precise - linear), torch.linalg.matrix_norm(stretch)]
        if self.special:
            gaps.append(torch.linalg.det(entries).angle() * (2 / self.size) ** 0.5)
        return cast_like(torch.stack(gaps).norm(dim=0), matrix)


def real_form(z: Tensor) -> Tensor:
    """From complex matrices ``[..., m, n]`` to real ones ``[..., 2m, 2n]``."""
    upper = torch.stack([z.real, -z.imag], -1).flatten(-2)
    lower = torch.stack([z.imag, z.real], -1).flatten(-2)
    return torch.stack([upper, lower], -2).flatten(-3, -2)


def complex_form(matrix: Tensor) -> Tensor:
    """The complex matrices whose `real_form` is nearest."""
    real = matrix[..., ::2, ::2] + matrix[..., 1::2, 1::2]
    imaginary = matrix[..., 1::2, ::2] - matrix[..., ::2, 1::2]
    return torch.complex(real, imaginary) / 2


def _share_angle(total: Tensor, stretches: Tensor) -> Tensor:
    """The angles θ with that sum for which Σ s cos θ is greatest, given descending stretches s.

    There all the s sin θ are equal, and only the last angle can be obtuse. The sum is a concave function of that one.
    """
    ratios = (stretches[..., -1:] / stretches[..., :-1]).nan_to_num(0)
    wanted = total.abs()[..., None]
    last = torch.zeros_like(wanted)
    for step in range(1, _BISECTIONS):
        trial = last + math.pi / 2**step
        reached = trial + (ratios * trial.sin()).asin().sum(-1, keepdim=True)
        last = torch.where(reached < wanted, trial, last)
    others = (ratios * last.sin()).asin()
    return torch.cat([others, wanted - others.sum(-1, keepdim=True)], -1) * total.sign()[..., None]


def _differentiable(nearest: Tensor, matrix: Tensor, algebra: Tensor) -> Tensor:
    """The nearest element R, with its first two derivatives to the matrix M. The SVD has none on the group itself.

    R maximises ⟨R, M⟩. A step of Newton's method along the algebra moves nothing, but makes one more order right.
    """
    curvature = -torch.einsum("aij,bjk,...ik->...ab", algebra, algebra, (nearest.mT @ matrix).detach())
    compliance = in_batches(torch.linalg.pinv, (curvature + curvature.mT) / 2, rtol=1e-7, hermitian=True)
    for _ in range(2):
        slope = torch.einsum("aij,...ij->...a", algebra, nearest.mT @ matrix)
        turn = torch.einsum("...ab,...b,aij->...ij", compliance, slope - slope.detach(), algebra)
        nearest = nearest + nearest @ (turn + turn @ turn / 2)
    return nearest


register("U<n>", r"U([1-9]\d*)", lambda size: Unitary(size, special=False))
register("SU<n>", r"SU([2-9]|[1-9]\d+)", lambda size: Unitary(size, special=True))
