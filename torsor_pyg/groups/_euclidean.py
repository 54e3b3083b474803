"""Rigid motions, SE(d), and translations, R(d), as homogeneous matrices of size d + 1."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ._base import Group, embed, gaussian, register
from ._batches import in_batches
from ._orthogonal import Orthogonal


class Euclidean(Group):
    def __init__(self, space: int, *, rotates: bool) -> None:
        super().__init__(f"{'SE' if rotates else 'R'}{space}", space + 1)
        self.space = space
        self.rotations = Orthogonal(space, special=True) if rotates else None

    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        shift = gaussian((n, self.space, 1), generator)
        return self._join(self.rotations.draw(n, generator) if self.rotations else None, shift)

    def project(self, matrix: Tensor) -> Tensor:
        turn, shift = _parts(matrix)
        return self._join(self.rotations.project(turn) if self.rotations else None, shift)

    def algebra(self) -> Tensor:
        shifts = F.pad(torch.eye(self.space, dtype=torch.float64)[:, :, None], (self.space, 0, 0, 1))
        return torch.cat([F.pad(self.rotations.algebra(), (0, 1, 0, 1)), shifts]) if self.rotations else shifts

    def inverse(self, g: Tensor) -> Tensor:
        turn, shift = _parts(g)
        return self._join(turn.mT, -(turn * shift).sum(-2)[..., None])

    def distance(self, matrix: Tensor) -> Tensor:
        turn, shift = _parts(matrix)
        rest = torch.linalg.matrix_norm(matrix - self._join(turn if self.rotations else None, shift))
        return rest + self.rotations.distance(turn) if self.rotations else rest

    def _refine(self, g: Tensor) -> Tensor:
        turn, shift = _parts(g)
        return self._join(self.rotations._refine(turn) if self.rotations else None, shift)

    def _mean(self, mean: Tensor, mean_of_inverses: Tensor) -> Tensor:
        # Averaging the translations would depend on where the frames' origins are. This solves Σ (X - X⁻¹) = 0 for
        # X = M⁻¹ g, which is the condition that the chordal mean of rotations meets.
        turn, shift = _parts(self.project(mean))
        right = turn.mT @ shift - _parts(mean_of_inverses)[1]
        return self._join(turn, in_batches(torch.linalg.pinv, (turn + _parts(mean)[0]).mT) @ right)

    def _join(self, turn: Tensor | None, shift: Tensor) -> Tensor:
        turn = torch.eye(self.space, dtype=shift.dtype, device=shift.device) if turn is None else turn
        return embed(turn, self.dim) + F.pad(shift, (self.space, 0, 0, 1))


def _parts(g: Tensor) -> tuple[Tensor, Tensor]:
    return g[..., :-1, :-1], g[..., :-1, -1:]


register("SE<d>", r"SE([1-9]\d*)", lambda space: Euclidean(space, rotates=True))
register("R<d>", r"R([1-9]\d*)", lambda space: Euclidean(space, rotates=False))
