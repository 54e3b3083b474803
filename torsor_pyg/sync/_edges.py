"""The measurements as differentiable tensors, and how far some frames or poses are from them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from .._graphs import Measurements


class Squares(NamedTuple):
    """The squared residuals of each measurement: ‖g_u - ψ g_v‖² and, where there are any, the translation's."""

    rotation: Tensor
    translation: Tensor | None


class Edges(NamedTuple):
    """The terms of the objective. Those of the translations are there only if they are solved for jointly.

    Attributes:
        turns: ψ_uv's rotation, ``[M, d, d]``.
        weight: κ, ``[M]``.
        shifts: ψ_uv's translation, ``[M, d]``.
        shift_weight: τ, ``[M]``.
    """

    u: Tensor
    v: Tensor
    turns: Tensor
    weight: Tensor
    shifts: Tensor | None = None
    shift_weight: Tensor | None = None

    @property
    def values(self) -> list[Tensor]:
        """The tensors that can have gradients."""
        return [tensor for tensor in self[2:] if tensor is not None]

    def with_shifts(self, measurements: Measurements, psi: Tensor, shift_weight: Tensor) -> Self:
        """Add the translations of an SE(d) potential. Of an edge and its reverse, the first gives the direction."""
        psi = psi.cpu().double()
        dim = self.turns.size(1)
        forward = psi[measurements.first, :dim, dim:]
        backward = -self.turns @ psi[measurements.second, :dim, dim:]
        is_alone = measurements.first == measurements.second
        shifts = torch.where(is_alone[:, None, None], forward, (forward + backward) / 2)

        # Rounding may keep an edge and its reverse from merging. The later one is then turned round.
        is_late = measurements.partner < measurements.first
        return self._replace(
            u=torch.where(is_late, self.v, self.u),
            v=torch.where(is_late, self.u, self.v),
            turns=torch.where(is_late[:, None, None], self.turns.mT, self.turns),
            shifts=torch.where(is_late[:, None, None], -self.turns.mT @ shifts, shifts)[:, :, 0],
            shift_weight=shift_weight,
        )

    def reweighted(self, shares: Tensor) -> Self:
        shift_weight = None if self.shift_weight is None else shares * self.shift_weight
        return self._replace(weight=shares * self.weight, shift_weight=shift_weight)

    def squares(self, field: Tensor) -> Squares:
        """Of frames ``[N, d, d]`` or, with translations, of frames with their positions as one more row."""
        dim = self.turns.size(1)
        source = field.index_select(0, self.u)
        target = field.index_select(0, self.v)
        rotation = (source[:, :dim] - self.turns @ target[:, :dim]).square().sum((1, 2))
        if self.shifts is None:
            return Squares(rotation, None)
        offsets = (self.shifts[:, :, None] * source[:, :dim]).sum(1)
        return Squares(rotation, (target[:, dim] - source[:, dim] - offsets).square().sum(1))

    def terms(self, squares: Squares) -> Tensor:
        if self.shift_weight is None or squares.translation is None:
            return self.weight * squares.rotation
        return self.weight * squares.rotation + self.shift_weight * squares.translation


def angle(squares: Tensor) -> Tensor:
    """The angle of the plane rotation that is that far from the identity, in the squared Frobenius norm.

    It has a kink at 0 and at π, where the formula's slope is infinite. Within rounding of those, the gradient is 0.
    """
    share = (squares / 8).clamp(0, 1)
    is_smooth = (share > 1e-24) & (share < 1 - 1e-14)
    return 2 * torch.where(is_smooth, share, share.detach()).sqrt().asin()


def length(squares: Tensor) -> Tensor:
    """The square root, with the gradient 0 at its kink."""
    return torch.where(squares > 1e-24, squares, squares.detach()).sqrt()


def typical_edges(shifts: Tensor, graph: Tensor) -> Tensor:
    """For each measurement, the number of one in its graph whose length is typical: the upper quartile of them all.

    The median would be too short, since a robot that stands still or comes back adds many edges of almost no length.
    """
    by_length = shifts.detach().norm(dim=1).argsort(stable=True)
    order = by_length[graph[by_length].argsort(stable=True)]
    sizes = graph.bincount()
    quartile = sizes.cumsum(0) - sizes + 3 * (sizes - 1) // 4
    return order[quartile[graph]]
