"""The irreps of SO(3) and O(3), in e3nn's basis, as polynomials of the matrix.

Euler angles have no gradient at the identity and lose digits near it. Here D¹ = R, and Dˡ is the top component of
Dˡ⁻¹ ⊗ D¹, which is smooth everywhere.
"""

import functools
import re
from typing import Any

import numpy as np
from torch import Tensor

from .._options import check_count
from ..groups import Group
from ..groups._internal import orientation
from ..ops import clebsch_gordan, couple
from ._block import Block, register

MAX_DEGREE = 32


def wigner_d(degree: int, matrix: Tensor) -> Tensor:
    """e3nn's Wigner matrices of rotations, exact and differentiable everywhere.

    The values are not checked. A reflection gives the irrep of parity ``(-1) ** degree``.

    Args:
        degree: The degree l, from 0 to 32.
        matrix: Rotations, shape ``[..., 3, 3]``.

    Returns:
        Shape ``[..., 2l+1, 2l+1]``.
    """
    _check_degree(degree)
    if matrix.shape[-2:] != (3, 3) or not matrix.is_floating_point():
        raise ValueError(f"Expected floating-point rotations [..., 3, 3], got {matrix.dtype} {list(matrix.shape)}.")
    out = _polynomial(degree, matrix.reshape(-1, 3, 3), {})
    return (out.clone() if degree == 1 else out).reshape(*matrix.shape[:-2], 2 * degree + 1, 2 * degree + 1)


def _check_degree(degree: int) -> None:
    check_count("The degree", degree, 0, MAX_DEGREE)


def _polynomial(degree: int, g: Tensor, memo: dict[Any, Any]) -> Tensor:
    if degree < 2:
        return g if degree else g.new_ones(g.size(0), 1, 1)
    if degree not in memo:
        memo[degree] = couple(_polynomial(degree - 1, g, memo), g, degree)
    return memo[degree]


class Wigner(Block):
    """One degree. ``parity`` is 1 or -1 under O(3), and 0 under SO(3), which has no inversion to tell them apart."""

    def __init__(self, group: Group, name: str, degree: int, parity: int) -> None:
        _check_degree(degree)
        super().__init__(group, name, 2 * degree + 1, (degree, parity))
        self.degree, self.parity = degree, parity
        self.pseudo = parity == -((-1) ** degree)
        self.trivial = self.permutes = degree == 0 and not self.pseudo

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        out = _polynomial(self.degree, g, memo)
        if not self.pseudo:
            return out
        # Dˡ ⊗ D¹ also holds degree l, with the other parity.
        return couple(out, g, self.degree) if self.degree else orientation(g)[:, None, None]

    def known_maps(self, inputs: tuple[Block, ...]) -> np.ndarray | None:
        factors = [(block.degree, block.parity) for block in inputs if isinstance(block, Wigner)]
        if len(factors) != len(inputs):
            return None
        (a, p), (b, q) = [*factors, (0, 1)][:2]
        if p * q != self.parity or not abs(a - b) <= self.degree <= a + b:
            return np.zeros((0, self.dim, (2 * a + 1) * (2 * b + 1)))
        return clebsch_gordan(a, b, self.degree).reshape(-1, self.dim).T[None]


def _parse(group: Group, name: str, *, has_parity: bool) -> Block | None:
    match = re.fullmatch(r"(\d+)([eoy]?)", {"trivial": "0e", "standard": "1o", "adjoint": "1e"}.get(name, name))
    if not match or (has_parity and not match[2]):
        return None
    degree = int(match[1])
    return Wigner(group, name, degree, {"e": 1, "o": -1, "y": (-1) ** degree}[match[2]] if has_parity else 0)


register("O3", functools.partial(_parse, has_parity=True), "a degree with a parity, as in '16x0e+8x1o'")
register("SO3", functools.partial(_parse, has_parity=False), "a degree, as in 'SO3:16x0+8x1'")
