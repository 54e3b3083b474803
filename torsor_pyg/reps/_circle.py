"""The irreps of SO(2): frequency k is a pair of numbers turned by +kθ."""

from typing import Any

import torch
from torch import Tensor

from ..groups import Group
from ._block import Block, Standard, Trivial, register


class Frequency(Block):
    def __init__(self, group: Group, frequency: int) -> None:
        super().__init__(group, str(frequency), 2, frequency)
        self.frequency = frequency

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        cos, sin = _power(g[:, 0, 0], g[:, 1, 0], self.frequency)
        return torch.stack([cos, -sin, sin, cos], 1).unflatten(1, (2, 2))


def _power(cos: Tensor, sin: Tensor, exponent: int) -> tuple[Tensor, Tensor]:
    """The complex power by repeated squaring. Going through the angle would put a cut at θ = π."""
    if exponent == 1:
        return cos, sin
    a, b = _power(cos * cos - sin * sin, 2 * cos * sin, exponent // 2)
    return (a * cos - b * sin, a * sin + b * cos) if exponent % 2 else (a, b)


def _parse(group: Group, name: str) -> Block | None:
    if not name.isdecimal():
        return None
    if int(name) < 2:
        return Standard(group, name) if int(name) else Trivial(group, name)
    return Frequency(group, int(name))


register("SO2", _parse, "a frequency, as in 'SO2:8x0+4x1'")
