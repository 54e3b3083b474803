"""The cyclic and dihedral groups of the plane, and the rotation groups of the regular solids.

Checkpoints depend on the order of the elements, and so on these generators.
"""

import numpy as np

from ._base import register
from ._finite import FiniteGroup

_PHI = (1 + 5**0.5) / 2
_MIRROR = [[1, 0], [0, -1]]
_CYCLE = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
_HALF_TURN = [[-1, 0, 0], [0, -1, 0], [0, 0, 1]]
_QUARTER_TURN = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]
_FIFTH_TURN = np.array([[1 / _PHI, -_PHI, 1], [_PHI, 1, 1 / _PHI], [-1, 1 / _PHI, _PHI]]) / 2  # About (0, 1, φ).


def _turn(n: int) -> list[list[float]]:
    cos, sin = np.cos(2 * np.pi / n), np.sin(2 * np.pi / n)
    return [[cos, -sin], [sin, cos]]


register("C<n>", r"C([1-9]\d*)", lambda n: FiniteGroup(f"C{n}", [_turn(n)]))
register("D<n>", r"D([1-9]\d*)", lambda n: FiniteGroup(f"D{n}", [_turn(n), _MIRROR]))
register("Tet", "Tet", lambda: FiniteGroup("Tet", [_CYCLE, _HALF_TURN]))
register("Oct", "Oct", lambda: FiniteGroup("Oct", [_CYCLE, _QUARTER_TURN]))
register("Ico", "Ico", lambda: FiniteGroup("Ico", [_CYCLE, _FIFTH_TURN]))
