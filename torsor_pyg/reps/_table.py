"""ρ(g) for several blocks at once, in the form that the kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops import Action, Kind, wigner_table
from ._block import Block
from ._finite import Permutation
from ._wigner import Wigner


class Table(NamedTuple):
    """What each of some group elements does to some blocks. The tensors are those of an `Action`.

    Attributes:
        places: Each block, with its `Kind` and its offset.
    """

    places: list[tuple[Block, int, int]]
    matrices: Tensor | None
    element: Tensor | None
    sources: Tensor | None
    transposed: bool

    def action(self, terms: Sequence[tuple[int, Block]]) -> Action | None:
        """The action on a type's terms, or None if one of their blocks is missing."""
        layout = []
        for channels, block in terms:
            found = [(kind, offset) for known, kind, offset in self.places if known is block or known == block]
            if not found and not block.trivial:
                return None
            layout += [channels, block.dim, *(found[0] if found else (Kind.IDENTITY, 0))]
        return Action(self.matrices, self.element, self.sources, layout, self.transposed)


def make_table(blocks: Sequence[Block], g: Tensor) -> Table:
    """The table for the elements ``g``, ``[E, d, d]``. Equal blocks share their columns."""
    distinct: list[Block] = []
    for block in blocks:
        if not block.trivial and block not in distinct:
            distinct.append(block)
    wigners = [block for block in distinct if isinstance(block, Wigner) and block.degree > 0]
    if wigners and len(wigners) == len(distinct):
        # Dˡ(gᵀ) is Dˡ(g)ᵀ, so an inverse that is a transposed view needs no copy.
        transposed = not torch.compiler.is_compiling() and g.mT.is_contiguous()
        places, matrices = _wigner_columns(wigners, g.mT if transposed else g)
        return Table(places, matrices, None, None, transposed)

    memo: dict[Any, Any] = {}
    places = []
    columns = []
    sources: list[Tensor] = []
    element = None
    if wigners:
        places, matrices = _wigner_columns(wigners, g)
        columns.append(matrices)
    for block in distinct:
        if isinstance(block, Permutation):
            element = block.elements_of(g, memo)
            places.append((block, Kind.PERMUTATION, _width(sources)))
            sources.append(block.both_ways.like(g))
        elif block not in wigners:
            places.append((block, Kind.MATRIX, _width(columns)))
            columns.append(block.matrix(g, memo).flatten(1))
    return Table(places, _side_by_side(columns), element, _side_by_side(sources), False)


def wigner_recipe(terms: Sequence[tuple[int, Block]]) -> tuple[list[int], list[int], list[int]] | None:
    """A type's layout, and the arguments of the `wigner_table` that it reads, if it reads nothing else."""
    blocks = list(dict.fromkeys(block for _, block in terms if not block.trivial))
    wigners = [block for block in blocks if isinstance(block, Wigner) and block.degree > 0]
    if not wigners or len(wigners) < len(blocks):
        return None
    places, factors, degrees = _wigner_places(wigners)
    action = Table(places, None, None, None, False).action(terms)
    assert action is not None
    return action.layout, factors, degrees


def _wigner_columns(blocks: list[Wigner], g: Tensor) -> tuple[list[tuple[Block, int, int]], Tensor]:
    places, factors, degrees = _wigner_places(blocks)
    return places, wigner_table(g, factors, degrees)


def _wigner_places(blocks: list[Wigner]) -> tuple[list[tuple[Block, int, int]], list[int], list[int]]:
    """Every degree up to the highest, and then those that are needed with the other parity."""
    highest = max([block.degree for block in blocks])
    pseudo = [block.degree for block in blocks if block.pseudo]
    factors = [*range(1, highest), *pseudo]
    degrees = [*range(2, highest + 1), *pseudo]

    offsets = [0]
    for degree in [1, *degrees]:
        offsets.append(offsets[-1] + (2 * degree + 1) ** 2)
    places: list[tuple[Block, int, int]] = []
    for block in blocks:
        position = highest + pseudo.index(block.degree) if block.pseudo else block.degree - 1
        places.append((block, Kind.MATRIX, offsets[position]))
    return places, factors, degrees


def _width(tables: list[Tensor]) -> int:
    return sum([table.size(1) for table in tables])


def _side_by_side(tables: list[Tensor]) -> Tensor | None:
    if not tables:
        return None
    return tables[0] if len(tables) == 1 else torch.cat(tables, 1)
