"""A probability density on the rotations, as a layer's output, and its loss."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from ..._fourier import MAX_DEGREE, beliefs, fourier_degree, fourier_type, grid_basis, recentre
from ..._graphs import Checker, check_frames
from ..._options import check_count, choose
from ..._precision import matmul, working_precision
from ...groups import get_group
from ...ops import full_precision
from ...reps import Rep, RepLike
from .._node import Linear

Reduction = Literal["mean", "none"]

_LOSS_POINTS = 4608


class RotationDensity(nn.Module):
    r"""From features to a density on SO(3): :math:`\log p(g) = \sum_l \langle F_l, D^l(g) \rangle + \text{const}`.

    The rotation g takes the object's own axes to the features' frame. The Fourier coefficients F are irreps, so the
    density turns exactly as the features do. It can have several peaks, as a symmetric object needs.

    Args:
        irreps: The type of the input, an e3nn type that has ``1o``, ``2e``, ``3o`` and so on up to ``degree``.
        degree: The highest degree, from 1 to 8. A box's symmetry needs 2, and a cube's 4.

    Shapes:
        ``[N, dim]`` to the coefficients, of the type ``irreps_out``: ``[N, 164]`` for degree 4.
    """

    def __init__(self, irreps: RepLike, *, degree: int = 4) -> None:
        super().__init__()
        check_count("degree", degree, 1, MAX_DEGREE)
        self.degree = degree
        self.irreps_in = Rep(irreps)
        self.irreps_out = Rep(fourier_type(degree))
        try:
            self.lin = Linear(self.irreps_in, self.irreps_out)
        except ValueError:
            needed = ", ".join(block.name for _, block in self.irreps_out.terms)
            raise ValueError(
                f"A density of degree {degree} is made from features of the types {needed}, but the input is "
                f"'{self.irreps_in}'. Add those to it, or lower the degree."
            ) from None

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        self.lin.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        """The coefficients, in float32 at least."""
        with full_precision(x):
            return self.lin(working_precision(x))

    @staticmethod
    def mode(coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest rotations, ``[N, 3, 3]``, and the probability that the truth is within 15° of each, ``[N]``.

        They have no gradient. Where several peaks are equally high, the rotation is any one of them, and they share
        the probability equally.
        """
        rotations = torch.empty(len(coefficients), 3, 3, dtype=coefficients.dtype)
        masses = torch.empty(len(coefficients), dtype=coefficients.dtype)
        for row, belief in enumerate(beliefs(coefficients)):
            rotations[row] = belief.peak
            masses[row] = belief.near(belief.peak)
        return rotations.to(coefficients.device), masses.to(coefficients.device)


class RotationDensityLoss(nn.Module):
    """The negative log-density of the true rotations, which is 0 for a uniform density.

    The density is normalised on about 4,600 rotations, some 14° apart. They are centred on the true one, so no gauge
    changes the loss, and it is never below -8.5, where all the weight is on that one.

    Args:
        degree: That of the `RotationDensity`.
        reduction: ``"mean"``, or ``"none"`` for each row's.
    """

    basis: Tensor

    def __init__(self, *, degree: int = 4, reduction: Reduction = "mean") -> None:
        super().__init__()
        check_count("degree", degree, 1, MAX_DEGREE)
        choose("reduction", reduction, Reduction)
        self.degree = degree
        self.reduction = reduction
        self._checker = Checker("first")
        basis = torch.tensor(grid_basis(_LOSS_POINTS, degree).T, dtype=torch.get_default_dtype())
        self.register_buffer("basis", basis, persistent=False)

    def forward(self, coefficients: Tensor, rotation: Tensor) -> Tensor:
        """The loss.

        Args:
            coefficients: The output of a `RotationDensity`.
            rotation: From each object's own axes to its features' frame, ``[N, 3, 3]``.
        """
        if (degree := fourier_degree(coefficients)) != self.degree:
            raise ValueError(f"The coefficients have degree {degree}. Build the loss with degree={degree}.")
        with self._checker.checking(rotation) as due:
            check_frames(rotation, get_group("SO3"), "rotation", len(coefficients), values=due)
        coefficients = working_precision(coefficients)
        with full_precision(coefficients):
            values = matmul(recentre(coefficients, rotation.to(coefficients)), self.basis.to(coefficients))
            losses = -values.log_softmax(1)[:, 0] - math.log(values.size(1))
        return losses.mean() if self.reduction == "mean" else losses
