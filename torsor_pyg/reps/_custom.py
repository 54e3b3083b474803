"""Representations that are given as a function of the group element."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..groups import FiniteGroup, Group
from ..groups._internal import embed, generating_set
from ._block import Block, parse_block, register
from ._finite import tabulate

Representation = Callable[[Tensor], Tensor]


class Function(Block):
    def __init__(self, group: Group, name: str, dim: int, function: Representation) -> None:
        super().__init__(group, name, dim, function)
        self.function = function

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return self.function(g).to(g)


def custom_block(group: Group, name: str, function: Representation) -> Block:
    """The block of a user's function, which must be a homomorphism."""
    probes = generating_set(group)
    others = group.elements if isinstance(group, FiniteGroup) else probes[:4]
    matrices = function(others)
    if matrices.dim() != 3 or len(matrices) != len(others) or matrices.size(1) != matrices.size(2):
        raise ValueError(
            f"The representation {name!r} must map [N, d, d] to [N, m, m], but gave {list(matrices.shape)}."
        )
    matrices, identity = matrices.double(), function(group.identity(1, dtype=torch.float64)).double()
    laws = [(function(g @ others).double(), function(g[None]).double() @ matrices) for g in probes]
    if not all(
        torch.allclose(a, b, rtol=1e-9, atol=1e-9) for a, b in [*laws, (identity, torch.eye(matrices.size(1)).double())]
    ):
        raise ValueError(
            f"{name!r} is not a representation of {group}: it needs ρ(gh) = ρ(g) ρ(h) and ρ(I) = I, in float64. Look "
            "for a transpose, or for a constant in float32."
        )
    if isinstance(group, FiniteGroup):
        return tabulate(group, name, matrices)
    return Function(group, name, matrices.size(1), function)


class Restricted(Block):
    """A block of a larger group, for the elements of a subgroup."""

    def __init__(self, group: Group, block: Block) -> None:
        super().__init__(group, block.name, block.dim, block)
        self.block = block

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return self.block.matrix(embed(g, self.block.group.dim), {})


def restrict(block: Block, group: Group) -> Block:
    if block.group == group:
        return block
    return parse_block(group, "trivial") if block.trivial else Restricted(group, block)


def _rotation(g: Tensor) -> Tensor:
    return g[:, :-1, :-1]


register(
    r"SE\d+",
    lambda group, name: Function(group, name, group.dim - 1, _rotation) if name == "rotation" else None,
    "'rotation'",
)
