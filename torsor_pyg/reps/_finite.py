"""Representations of finite groups, as tables. Permutations are kept, and travel, as indices."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from ..groups import FiniteGroup
from ..groups._internal import generating_set
from ..ops import Constant
from ._block import Block, Trivial, register


class Listed(Block):
    """A block with an entry of ``table`` for each element of a finite group."""

    group: FiniteGroup
    table: Tensor

    def __init__(self, group: FiniteGroup, name: str, table: np.ndarray, key: bytes) -> None:
        super().__init__(group, name, table.shape[1], key)
        self.table = torch.tensor(table, device="cpu")
        self._make_constants()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_constants()  # A stored type may lack them.

    @abstractmethod
    def _make_constants(self) -> None: ...

    def elements_of(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        if "index" not in memo:
            memo["index"] = self.group.index(g)
        return memo["index"]


class Tabulated(Listed):
    def __init__(self, group: FiniteGroup, name: str, matrices: np.ndarray) -> None:
        super().__init__(group, name, matrices, (matrices.round(8) + 0.0).tobytes())

    def _make_constants(self) -> None:
        self._matrices = Constant(self.table)

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        return self._matrices.like(g).index_select(0, self.elements_of(g, memo))


class Permutation(Listed):
    """Component i of ρ(g) f is component ``sources[g, i]`` of f.

    Attributes:
        both_ways: Each element's sources, and beside them those of its inverse.
    """

    permutes = True

    def __init__(self, group: FiniteGroup, name: str, sources: np.ndarray) -> None:
        sources = sources.astype(np.int32)
        super().__init__(group, name, sources, sources.tobytes())

    def _make_constants(self) -> None:
        self.both_ways = Constant(torch.cat([self.table, self.table.argsort(1).int()], 1))

    def matrix(self, g: Tensor, memo: dict[Any, Any]) -> Tensor:
        sources = self.both_ways.like(g)[self.elements_of(g, memo), : self.dim]
        return torch.eye(self.dim, dtype=g.dtype, device=g.device)[sources]

    def known_maps(self, inputs: tuple[Block, ...]) -> np.ndarray | None:
        """Between permutations there is one map for each orbit of the entries."""
        if not all(block.permutes for block in inputs):
            return None
        probes, moves = generating_set(self.group), np.zeros((1, 1), np.int64)
        for block in (self, *inputs):
            sources = block.matrix(probes, {}).argmax(2).numpy()
            moves = (moves[:, :, None] * block.dim + sources[:, None, :]).reshape(len(probes), -1)
        size = moves.shape[1]
        links = csr_array((np.ones(moves.size), (np.tile(np.arange(size), len(moves)), moves.ravel())), (size, size))
        _, firsts, orbit = np.unique(csgraph.connected_components(links)[1], return_index=True, return_inverse=True)
        maps = orbit == firsts.argsort()[:, None]
        return (maps * (self.dim / maps.sum(1, keepdims=True)) ** 0.5).reshape(len(maps), self.dim, -1)


def tabulate(group: FiniteGroup, name: str, matrices: Tensor) -> Block:
    """The block with these matrices for the group's elements, in the cheapest form that it has."""
    table = matrices.double().numpy()
    if not np.allclose(table, np.eye(table.shape[1])[table.argmax(2)], atol=1e-9):
        return Tabulated(group, name, table)
    return Permutation(group, name, table.argmax(2)) if table.shape[1] > 1 else Trivial(group, name)


def _parse(group: Any, name: str) -> Block | None:
    elements = group.elements
    if name == "regular":  # (ρ(g) f)(h) = f(g⁻¹ h)
        sources = torch.stack([group.index(inverse @ elements) for inverse in group.inverse(elements)])
        return Permutation(group, name, sources.numpy()) if len(elements) > 1 else Trivial(group, name)
    if name == "standard" and (block := tabulate(group, name, elements)).permutes:
        return block
    return None


register(FiniteGroup, _parse, "'regular'")
