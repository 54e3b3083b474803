"""The building block of a feature type: one representation, which a type repeats once for each channel."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from torch import Tensor

from ..groups import Group


class Block(ABC):
    """A representation of ``group`` on ``dim`` numbers. Blocks with equal keys have equal matrices."""

    trivial = False

    def __init__(self, group: Group, name: str, dim: int, key: Hashable) -> None:
        self.group, self.name, self.dim, self.key = group, name, dim, key

    @abstractmethod
    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        """ρ(g), from ``[N, d, d]`` to ``[N, dim, dim]``.

        Blocks that are given the same ``g`` share work in ``memo``.
        """

    def known_maps(self, inputs: tuple["Block", ...]) -> np.ndarray | None:
        """`equivariant_maps` into this block, where a closed form saves solving for them."""
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and (self.group, self.key) == (other.group, other.key)

    def __hash__(self) -> int:
        return hash((self.group, self.key))


class Trivial(Block):
    trivial = True

    def __init__(self, group: Group, name: str = "trivial") -> None:
        super().__init__(group, name, 1, "trivial")

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return g.new_ones(g.size(0), 1, 1)


class Standard(Block):
    def __init__(self, group: Group, name: str = "standard") -> None:
        super().__init__(group, name, group.dim, "standard")

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return g


Parser = Callable[[Group, str], Block | None]

_PARSERS: dict[str, tuple[Parser, str]] = {}


def register(groups: str, parser: Parser, hint: str) -> None:
    """Offer more blocks for the groups whose names match the pattern. ``hint`` says how they are written."""
    _PARSERS[groups] = parser, hint


def parse_block(group: Group, name: str) -> Block:
    hints = ["'trivial'", "'standard'"]
    for groups, (parser, hint) in _PARSERS.items():
        if re.fullmatch(groups, group.name):
            if block := parser(group, name):
                return block
            hints.append(hint)
    if name in ("trivial", "standard"):
        return Trivial(group) if name == "trivial" else Standard(group)
    raise ValueError(f"{group} has no representation {name!r}. Write {' or '.join(hints)}.")
