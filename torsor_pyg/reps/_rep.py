"""Feature types."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from e3nn import o3
from torch import Tensor

from .._precision import working_dtype
from ..groups import Group, get_group
from ..ops import full_precision
from ._block import Block, keeps_lengths, parse_block
from ._custom import Representation, custom_block
from ._wigner import Wigner


class Rep:
    """A feature type: how a group acts on a flat feature vector.

    A bare e3nn string or `Irreps`, such as ``"16x0e+8x1o"``, is an O(3) type. Other types name their group, as in
    ``"SO2:8x0+4x1"`` or ``"C8:4xregular"``. Each term holds its channels one after another, as in e3nn.

    Args:
        irreps: The type.
        group: The group, in place of a prefix. This is how a group of your own comes in.
        representations: Representations of your own by name, each a function from ``[N, d, d]`` to ``[N, m, m]``.

    Attributes:
        group: The group that acts.
        dim: The width of a feature vector.
    """

    group: Group
    dim: int
    _terms: tuple[tuple[int, Block], ...]
    _prefixed: bool

    def __init__(
        self,
        irreps: "RepLike",
        *,
        group: str | Group | None = None,
        representations: Mapping[str, Representation] | None = None,
    ) -> None:
        if isinstance(irreps, Rep) and group is None and representations is None:
            self._fill(irreps._terms, irreps._prefixed)
            return
        if not isinstance(irreps, str | o3.Irreps | o3.Irrep):
            count = irreps if isinstance(irreps, int) else 16
            raise ValueError(
                f"A feature type says how the features turn, and {irreps!r} does not. Write a string: '{count}x0e' for "
                f"{count} scalars, '16x0e+8x1o' for scalars and 3D vectors, 'SO2:8x0+4x1' for scalars and 2D vectors."
            )
        prefix, colon, body = str(irreps).rpartition(":")
        found = get_group(group or (prefix if colon else "O3"))
        if colon and prefix.strip() != found.name:
            raise ValueError(f"The type {str(irreps)!r} names {prefix}, but group is {found}. Drop the prefix.")
        own = {name: custom_block(found, name, function) for name, function in (representations or {}).items()}
        terms = []
        for term in body.split("+"):
            match = re.fullmatch(r"\s*(?:(\d+)\s*x\s*)?(\w+)\s*", term)
            if not match:
                raise ValueError(f"Cannot read {term!r} in the type {str(irreps)!r}. Write terms like '16x0e+8x1o'.")
            terms.append((int(match[1] or 1), own.get(match[2]) or parse_block(found, match[2])))
        if not any(channels for channels, _ in terms):
            raise ValueError(f"The type {str(irreps)!r} has no channels. Give it at least one.")
        self._fill(terms, bool(colon or group))

    def _fill(self, terms: Sequence[tuple[int, Block]], prefixed: bool) -> None:
        self._terms, self._prefixed = tuple(term for term in terms if term[0]), prefixed
        self.group = terms[0][1].group
        self.dim = sum(channels * block.dim for channels, block in terms)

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
        with full_precision(x):
            operators = self._operators(g.to(x.device, working_dtype(x)))
            return self._join(
                [_apply(operator, part) for operator, part in zip(operators, self._split(x), strict=True)]
            )

    def _operators(self, g: Tensor) -> list[Tensor | None]:
        """ρ(g) for each term, as `ops.transport` takes it."""
        memo: dict[Any, Any] = {}
        return [block.operator(g, memo) for _, block in self._terms]

    @property
    def _turns(self) -> bool:
        """Whether it has more than scalars, so that a change of frame changes it."""
        return not all(block.trivial for _, block in self._terms)

    def _require_lengths(self, user: str) -> None:
        for _, block in self._terms:
            if not keeps_lengths(block):
                raise ValueError(
                    f"{user} rests on the lengths of features, but the '{block.name}' in '{self}' is not orthogonal, "
                    "so its norm depends on the gauge. Map to orthogonal types first, such as 'trivial'."
                )

    def _require_permutations(self, user: str) -> None:
        for _, block in self._terms:
            if not block.permutes:
                raise ValueError(
                    f"{user} acts on single components, which for the '{block.name}' in '{self}' depend on the choice "
                    "of frames. It needs a permutation representation, such as 'regular' or scalars; NormActivation "
                    "and the mean serve the others."
                )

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
        if not isinstance(x, Tensor):
            raise ValueError(f"{name} must be one tensor, got a {type(x).__name__}. Only convolutions take a pair.")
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


def _apply(operator: Tensor | None, part: Tensor) -> Tensor:
    if operator is None:
        return part
    rows = part.flatten(1, -2)
    turned = (
        rows @ operator.to(part.dtype).mT
        if operator.is_floating_point()
        else rows.gather(2, operator.long().expand_as(rows))
    )
    return turned.view_as(part)


def from_terms(like: Rep, terms: Sequence[tuple[int, Block]]) -> Rep:
    """The type with these numbers of channels of these blocks, written with a prefix if ``like`` is."""
    rep = Rep.__new__(Rep)
    rep._fill(terms, like._prefixed)
    return rep


def as_irreps(rep: Rep) -> o3.Irreps | None:
    """The same type as e3nn writes it, if it is one of e3nn's."""
    if all(isinstance(block, Wigner) and block.parity for _, block in rep._terms):
        return o3.Irreps([(channels, block.key) for channels, block in rep._terms])
    return None
