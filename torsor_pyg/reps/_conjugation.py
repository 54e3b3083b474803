"""Matrices as features. A change of frame turns them by conjugation, as it does the holonomy of a cycle."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._precision import matmul
from ..groups import Group
from ._block import Block, register
from ._intertwiners import _canonical, equivariant_maps


class Matrix(Block):
    """The entries of a matrix M of the group's size, row by row. An element g takes it to g M g⁻¹."""

    def __init__(self, group: Group) -> None:
        super().__init__(group, "matrix", group.dim**2, "matrix")

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        dual = self.group.inverse(g).mT
        return (g[:, :, None, :, None] * dual[:, None, :, None, :]).flatten(3).flatten(1, 2)


class _Span(Block):
    """The same on the sums of group elements, which for SO(2) are only two of the four dimensions."""

    def __init__(self, group: Group) -> None:
        elements = group.draw(64 + 8 * group.dim**2, torch.Generator().manual_seed(0))
        _, sizes, directions = np.linalg.svd(elements.mT.flatten(1).numpy(), full_matrices=False)
        directions = directions[sizes > 1e-8 * sizes[0]]
        # Going down the columns first makes the second coordinate of a plane rotation its sine, with the right sign.
        by_column = _canonical(directions.T @ directions).reshape(-1, group.dim, group.dim)
        self.basis = torch.from_numpy(by_column).mT.flatten(1)
        super().__init__(group, "holonomy", len(self.basis), "span")

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        basis = self.basis.to(g)
        return matmul(matmul(basis, Matrix(self.group).matrix(g, memo)), basis.T)


@functools.cache
def parts_of_elements(block: Block) -> np.ndarray:
    """The equivariant linear maps from a group element's entries to a block, ``[channels, block.dim, d²]``.

    None vanishes on the group, and none repeats another. For an orthogonal group, the first scalar is tr g / d.
    """
    if isinstance(block, Matrix):
        return np.eye(block.dim)[None]
    span = _Span(block.group)
    return equivariant_maps((span,), block) @ span.basis.numpy() / block.group.dim**0.5


register(Group, lambda group, name: Matrix(group) if name == "matrix" else None, "'matrix'")
