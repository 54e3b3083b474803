"""Feature types."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import torch
from e3nn import o3
from torch import Tensor

from .._precision import refuse_complex, working_dtype
from ..groups import Group, get_group
from ..ops import Action, act, full_precision
from ._block import Block, parse_block
from ._custom import Representation, custom_block
from ._table import make_table
from ._wigner import Wigner


class Term(NamedTuple):
    """Some channels of one representation."""

    channels: int
    block: Block


class Rep:
    """A feature type: how a group acts on a flat feature vector.

    A bare e3nn string or `Irreps`, such as ``"16x0e+8x1o"``, is an O(3) type. Other types name their group, as in
    ``"SO2:8x0+4x1"`` or ``"C8:4xregular"``. Each term holds its channels one after another, as in e3nn.
    ``a + b`` is the type of two features side by side.

    Args:
        irreps: The type.
        group: The group, in place of a prefix. This is how a group of your own comes in.
        representations: Representations of your own by name, each a function from ``[N, d, d]`` to ``[N, m, m]``.

    Attributes:
        group: The group that acts.
        dim: The width of a feature vector.

    Example:
        >>> rep = Rep("SO2:1x0+1x1")  # A scalar, and a vector in the plane.
        >>> rep.dim
        3
        >>> quarter_turn = torch.tensor([[[0.0, -1], [1, 0]]])
        >>> rep.act(quarter_turn, torch.tensor([[5.0, 1, 2]])).tolist()
        [[5.0, -2.0, 1.0]]
    """

    group: Group
    dim: int
    _terms: tuple[Term, ...]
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
        if isinstance(irreps, int) and irreps < 1:
            raise ValueError(
                f"A feature type cannot be left as {irreps}, as PyG's lazy sizes are: the features' width does not say "
                "how they turn. Pass data.x_irreps, or write a type such as '16x0e+8x1o'."
            )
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
        self._terms = tuple(Term(channels, block) for channels, block in terms if channels)
        self._prefixed = prefixed
        self.group = terms[0][1].group
        self.dim = sum(channels * block.dim for channels, block in terms)

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms in the order written, each a pair ``(channels, block)``. Those with no channels are left out.

        A block is one representation. It has a ``name``, such as ``"1o"``, and a width ``dim``. It is ``trivial`` if it
        is a scalar, and it ``permutes`` if the group only reorders its components.
        """
        return self._terms

    def split(self, x: Tensor) -> list[Tensor]:
        """Flat features ``[..., dim]`` as a view ``[..., channels, block.dim]`` of each term."""
        _check_width(self, x, "x")
        parts = x.split([channels * block.dim for channels, block in self._terms], -1)
        return [part.unflatten(-1, (n, block.dim)) for part, (n, block) in zip(parts, self._terms, strict=True)]

    def join(self, parts: Iterable[Tensor]) -> Tensor:
        """The inverse of `split`: flat features ``[..., dim]`` from ``[..., channels, block.dim]`` for each term."""
        parts = list(parts)
        expected = [[channels, block.dim] for channels, block in self._terms]
        has_shapes = [list(part.shape[-2:]) for part in parts] == expected
        if not has_shapes or any(part.shape[:-2] != parts[0].shape[:-2] for part in parts):
            raise ValueError(
                f"The type '{self}' needs a part for each term, with the same rows and then the shapes {expected}. Got "
                f"{[list(part.shape) for part in parts]}. Join them with the type that they now have."
            )
        return torch.cat([part.flatten(-2) for part in parts], -1)

    def act(self, g: Tensor, x: Tensor) -> Tensor:
        """ρ(g) x, row by row.

        Args:
            g: Group elements, shape ``[N, d, d]``. Their values are not checked.
            x: Features, shape ``[N, dim]``, or ``[N, ..., dim]`` for several to a row.
        """
        check_features(self, x)
        refuse_complex("g", g)
        if x.dim() < 2 or g.shape != (x.size(0), self.group.dim, self.group.dim):
            raise ValueError(
                f"The type '{self}' needs one {self.group.dim}×{self.group.dim} matrix for each row of the features "
                f"{list(x.shape)}, got {list(g.shape)}."
            )
        with full_precision(x):
            return act(action_of(self, g.to(x.device, working_dtype(x))), x)

    def __add__(self, other: "RepLike") -> "Rep":
        """The type of ``torch.cat([x, y], -1)``, as in a skip connection. Terms keep their order, and none merge."""
        other = Rep(other)
        if other.group != self.group:
            raise ValueError(
                f"'{self}' is a type of {self.group}, but '{other}' is one of {other.group}. Give both the same "
                "prefix, as in 'SO2:8x0+4x1'."
            )
        return from_terms(self if self._prefixed else other, [*self.terms, *other.terms])

    def __radd__(self, other: "RepLike | Literal[0]") -> "Rep":
        return self if other == 0 else Rep(other) + self  # Python's sum starts from 0.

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


def check_features(rep: Rep, x: Tensor, name: str = "x") -> None:
    """Raise unless ``x`` could hold features of the type."""
    refuse_complex(name, x)
    _check_width(rep, x, name)
    if not x.is_floating_point():
        raise ValueError(f"{name} has dtype {x.dtype}, but typed features are floating point. Use {name}.float().")


def _check_width(rep: Rep, x: Tensor, name: str) -> None:
    if x is None:
        raise ValueError(
            f"{name} is None, but features of type '{rep}' are needed. On a graph without features, start from the "
            "constant scalar torch.ones(num_nodes, 1)."
        )
    if not isinstance(x, Tensor):
        advice = "Only convolutions take a pair." if isinstance(x, tuple | list) else "Use torch.as_tensor."
        raise ValueError(f"{name} must be one tensor, got a {type(x).__name__}. {advice}")
    if x.dim() == 0 or x.size(-1) != rep.dim:
        raise ValueError(
            f"The type '{rep}' is {rep.dim} wide, but {name} has shape {list(x.shape)}. Features are flat, [N, dim]: "
            "flatten [N, C, 3] vectors, or correct the type."
        )


def action_of(rep: Rep, g: Tensor) -> Action:
    """ρ(g) for each of the elements ``g``, as the kernels take it."""
    action = make_table([block for _, block in rep.terms], g).action(rep.terms)
    assert action is not None
    return action


def from_terms(like: Rep, terms: Sequence[tuple[int, Block]]) -> Rep:
    """The type with these numbers of channels of these blocks, written with a prefix if ``like`` is."""
    rep = Rep.__new__(Rep)
    rep._fill(terms, like._prefixed)
    return rep


def names_group(rep: Rep) -> bool:
    """Whether the type was written with its group. A bare e3nn type leaves open whether gauges may reflect."""
    return rep._prefixed


def as_irreps(rep: Rep) -> o3.Irreps | None:
    """The same type as e3nn writes it, if it is one of e3nn's."""
    if all(isinstance(block, Wigner) and block.parity for _, block in rep.terms):
        return o3.Irreps([(channels, block.key) for channels, block in rep.terms])
    return None
