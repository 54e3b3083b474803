"""The building block of a feature type: one representation, which a type repeats once for each channel."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from torch import Tensor

from ..groups import Group
from ..groups._internal import generating_set, is_built_in, is_orthogonal


class Block(ABC):
    """A representation of ``group`` on ``dim`` numbers. Blocks with equal keys have equal matrices.

    Attributes:
        trivial: Whether it is a scalar.
        permutes: Whether its matrices are permutations, as a scalar's are. Elementwise functions commute with those.
    """

    trivial = False
    permutes = False

    def __init__(self, group: Group, name: str, dim: int, key: Hashable) -> None:
        self.group, self.name, self.dim, self.key = group, name, dim, key

    @abstractmethod
    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        """ρ(g), from ``[N, d, d]`` to ``[N, dim, dim]``. Blocks that get the same ``g`` share work in ``memo``."""

    def known_maps(self, inputs: tuple["Block", ...]) -> np.ndarray | None:
        """`equivariant_maps` into this block, where a closed form saves solving for them."""
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and self.key == other.key and self.group == other.group

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash((self.group, self.key))


class Trivial(Block):
    trivial = permutes = True

    def __init__(self, group: Group, name: str = "trivial") -> None:
        super().__init__(group, name, 1, "trivial")

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return g.new_ones(g.size(0), 1, 1)


class Standard(Block):
    def __init__(self, group: Group, name: str = "standard") -> None:
        super().__init__(group, name, group.dim, "standard")

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return g


class Product(Block):
    """The Kronecker product of two blocks."""

    def __init__(self, first: Block, second: Block) -> None:
        super().__init__(
            first.group, f"({first.name}⊗{second.name})", first.dim * second.dim, (first.key, "⊗", second.key)
        )
        self.factors = first, second

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        a, b = (block.matrix(g, memo) for block in self.factors)
        return (a[:, :, None, :, None] * b[:, None, :, None, :]).flatten(3).flatten(1, 2)


@functools.cache
def keeps_lengths(block: Block) -> bool:
    return block.permutes or is_orthogonal(block.matrix(generating_set(block.group), {}))


Parser = Callable[[Group, str], Block | None]

_PARSERS: list[tuple[str | type[Group], Parser, str]] = []


def register(groups: str | type[Group], parser: Parser, hint: str) -> None:
    """Offer more blocks for a class of groups, or for those whose names match. ``hint`` says how they are written."""
    _PARSERS.append((groups, parser, hint))


@functools.cache
def parse_block(group: Group, name: str) -> Block:
    hints = ["'trivial'", "'standard'"]
    # A parser for named groups goes before one for a whole class.
    for groups, parser, hint in sorted(_PARSERS, key=lambda entry: isinstance(entry[0], type)):
        if (
            isinstance(group, groups)
            if isinstance(groups, type)
            else re.fullmatch(groups, group.name) and is_built_in(group)
        ):
            if block := parser(group, name):
                return block
            hints.append(hint)
    if name in ("trivial", "standard"):
        return Trivial(group) if name == "trivial" else Standard(group)
    raise ValueError(
        f"{group} has no representation {name!r}. Write {' or '.join(hints)}. For another group, start the type with "
        "its name, as in 'SO2:8x0+4x1'."
    )
