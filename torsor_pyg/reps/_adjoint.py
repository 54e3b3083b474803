"""The adjoint representation of any continuous group: its Lie algebra, which turns by conjugation."""

from typing import Any

import torch
from torch import Tensor

from .._precision import cast_like, in_float64
from ..groups import Group
from ..groups._internal import generating_set
from ..ops import Constant
from ._block import Block, Trivial, register


class Adjoint(Block):
    """The coordinates of X in the basis of `Group.algebra`. An element g takes X to g X g⁻¹."""

    def __init__(self, group: Group) -> None:
        basis = group.algebra()
        super().__init__(group, "adjoint", len(basis), "adjoint")
        self._basis = Constant(basis)
        self._dual = Constant(torch.linalg.pinv(basis.flatten(1)).T.reshape(basis.shape))

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        precise = in_float64(g)  # These products would follow TF32.
        left = torch.einsum("nij,bjk->nbik", precise, self._basis.like(precise))
        right = torch.einsum("ail,nkl->naik", self._dual.like(precise), self.group.inverse(precise))
        return cast_like(right.flatten(2) @ left.flatten(2).mT, g)


def _parse(group: Group, name: str) -> Block | None:
    if name != "adjoint" or not len(group.algebra()):
        return None
    block = Adjoint(group)
    if block.dim == 1 and (block.matrix(generating_set(group), {}) - 1).abs().max() < 1e-9:
        return Trivial(group, name)
    return block


register(Group, _parse, "'adjoint' if the group is continuous")
