"""Feature types."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from e3nn import o3
from torch import Tensor

from ..groups import Group, get_group
from ..ops import full_precision
from ._block import Block, parse_block


class Rep:
    """A feature type: how a group acts on a flat feature vector.

    A bare e3nn string or `Irreps`, such as ``"16x0e+8x1o"``, is an O(3) type. Other types name their group, as in
    ``"SO2:8x0+4x1"``. Each term holds its channels one after another, as in e3nn.

    Attributes:
        group: The group that acts.
        dim: The width of a feature vector.
    """

    group: Group
    dim: int
    _terms: tuple[tuple[int, Block], ...]
    _prefixed: bool

    def __init__(self, irreps: "RepLike") -> None:
        if not isinstance(irreps, str | Rep | o3.Irreps | o3.Irrep):
            count = irreps if isinstance(irreps, int) else 16
            raise ValueError(
                f"A feature type says how the features turn, and {irreps!r} does not. Write a string: '{count}x0e' for "
                f"{count} scalars, '16x0e+8x1o' for scalars and 3D vectors, 'SO2:8x0+4x1' for scalars and 2D vectors."
            )
        prefix, colon, body = str(irreps).rpartition(":")
        self.group = get_group(prefix if colon else "O3")
        self._prefixed = bool(colon)
        terms = []
        for term in body.split("+"):
            match = re.fullmatch(r"\s*(?:(\d+)\s*x\s*)?(\w+)\s*", term)
            if not match:
                raise ValueError(f"Cannot read {term!r} in the type {str(irreps)!r}. Write terms like '16x0e+8x1o'.")
            terms.append((int(match[1] or 1), parse_block(self.group, match[2])))
        self._terms = tuple(term for term in terms if term[0])
        self.dim = sum(channels * block.dim for channels, block in self._terms)
        if not self.dim:
            raise ValueError(f"The type {str(irreps)!r} has no channels. Give it at least one.")

    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """ρ(g) x, row by row.

        Args:
            g: Group elements, shape ``[N, d, d]``. Their values are not checked.
            x: Features, shape ``[N, dim]``, or ``[N, ..., dim]`` for several to a row.
        """
        self._check(x)
        if x.dim() < 2 or g.shape != (x.size(0), self.group.dim, self.group.dim):
            raise ValueError(
                f"The type '{self}' needs one {self.group.dim}×{self.group.dim} matrix for each row of the features "
                f"{list(x.shape)}, got {list(g.shape)}."
            )
        pairs = zip(self._split(x), self._matrices(g.to(x)), strict=True)
        with full_precision(x):
            return self._join([f if m is None else (f.flatten(1, -2) @ m.mT).view_as(f) for f, m in pairs])

    def _matrices(self, g: Tensor) -> list[Tensor | None]:
        """ρ(g) for each term, or None where it is the identity."""
        memo: dict[Any, Any] = {}
        return [None if block.trivial else block.matrix(g, memo) for _, block in self._terms]

    def _split(self, x: Tensor) -> list[Tensor]:
        """Views ``[..., channels, block.dim]`` of each term."""
        parts = x.split([channels * block.dim for channels, block in self._terms], -1)
        return [part.unflatten(-1, (n, block.dim)) for part, (n, block) in zip(parts, self._terms, strict=True)]

    @staticmethod
    def _join(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.flatten(-2) for part in parts], -1)

    def _check(self, x: Tensor, name: str = "x") -> None:
        if x is None:
            raise ValueError(
                f"{name} is None, but features of type '{self}' are needed. On a graph without features, start from "
                "the constant scalar torch.ones(num_nodes, 1)."
            )
        if x.dim() == 0 or x.size(-1) != self.dim:
            raise ValueError(
                f"The type '{self}' is {self.dim} wide, but {name} has shape {list(x.shape)}. Features are flat, "
                "[N, dim]: flatten [N, C, 3] vectors, or correct the type."
            )
        if not x.is_floating_point():
            raise ValueError(f"{name} has dtype {x.dtype}, but typed features are floating point. Use {name}.float().")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rep) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(self._terms)

    def __str__(self) -> str:
        body = "+".join([f"{channels}x{block.name}" for channels, block in self._terms])
        return f"{self.group.name}:{body}" if self._prefixed else body

    def __repr__(self) -> str:
        return f"Rep({str(self)!r})"


RepLike: TypeAlias = str | Rep | o3.Irreps


def from_terms(like: Rep, terms: Sequence[tuple[int, Block]]) -> Rep:
    """A type of the same group as ``like``, with the given numbers of channels of each block."""
    body = "+".join(f"{channels}x{block.name}" for channels, block in terms)
    return Rep(f"{like.group}:{body}" if like._prefixed else body)


def as_irreps(rep: Rep) -> o3.Irreps | None:
    """The same type as e3nn writes it, if it is one of e3nn's."""
    return o3.Irreps([(n, block.key) for n, block in rep._terms]) if rep.group == get_group("O3") else None
