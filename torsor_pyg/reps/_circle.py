"""The irreps of the plane's rotations and reflections: of SO(2), O(2), and the cyclic and dihedral groups.

Frequency k is a pair of numbers that is turned by +kθ, and whose second number a mirror in the x axis negates.
"""

import re
from typing import Any

import torch
from torch import Tensor

from ..groups import Group
from ..groups._internal import orientation
from ._block import Block, Trivial, register


class Frequency(Block):
    def __init__(self, group: Group, frequency: int, *, mirrors: bool) -> None:
        super().__init__(group, str(frequency), 2, frequency if frequency > 1 else "standard")
        self.frequency, self.mirrors = frequency, mirrors

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        if self.frequency == 1:
            return g
        cos, sin = power(g[:, 0, 0], g[:, 1, 0], self.frequency)
        sign = orientation(g) if self.mirrors else 1
        return torch.stack([cos, -sin * sign, sin, cos * sign], 1).unflatten(1, (2, 2))


class Sign(Block):
    """A single number that is multiplied by cos kθ, where that is always ±1, and perhaps by the determinant."""

    def __init__(self, group: Group, name: str, frequency: int, *, signed: bool) -> None:
        super().__init__(group, name, 1, ("sign", frequency, signed))
        self.frequency, self.signed = frequency, signed

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        out = power(g[:, 0, 0], g[:, 1, 0], self.frequency)[0].detach().sign() if self.frequency else 1
        return (out * (orientation(g) if self.signed else 1))[:, None, None]  # type: ignore[index]


def power(cos: Tensor, sin: Tensor, exponent: int) -> tuple[Tensor, Tensor]:
    """The complex power by repeated squaring. Going through the angle would put a cut at θ = π."""
    if exponent == 1:
        return cos, sin
    a, b = power(cos * cos - sin * sin, 2 * cos * sin, exponent // 2)
    return (a * cos - b * sin, a * sin + b * cos) if exponent % 2 else (a, b)


def frequency_of(block: Block) -> int | None:
    """The k of a pair of numbers that a turn of the plane by θ turns by kθ, or None for any other block."""
    if isinstance(block, Frequency):
        return block.frequency
    return 1 if block.key == "standard" and block.dim == 2 else None


def _parse(group: Group, name: str) -> Block | None:
    match, mirrors = re.fullmatch(r"(\d*)(sign)?", name), group.name[0] in "OD"
    if not match or (match[2] and not mirrors):
        return None
    frequency, signed = int(match[1] or 0), bool(match[2])
    turns = int(group.name[1:]) if group.name[0] in "CD" else None
    if frequency == 0 or 2 * frequency == turns:
        return Sign(group, name, frequency, signed=signed) if frequency or signed else Trivial(group, name)
    return None if signed or (turns and 2 * frequency > turns) else Frequency(group, frequency, mirrors=mirrors)


register("SO2", _parse, "a frequency, as in 'SO2:8x0+4x1'")
register("O2", _parse, "'sign' or a frequency, as in 'O2:8x0+4x1'")
register(r"C\d+", _parse, "a frequency from 0 to n/2")
register(r"D\d+", _parse, "'sign' or a frequency from 0 to n/2, the last of which may be followed by 'sign'")
