"""Equivariant linear maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...ops import Constant, Path, pack as pack_flat, unpack
from ...reps import Rep, RepLike
from ...reps._internal import equivariant_maps
from ._typed import NodeModule


class _Path(NamedTuple):
    source: int
    target: int
    shape: tuple[int, int, int]  # Basis maps, input channels, output channels.
    basis: Constant | None  # None where the identity is the only map.


class Intertwiners:
    """All the equivariant maps between two types, with a flat vector of weights as coordinates.

    For e3nn's types the weights have the order and scale of `e3nn.o3.Linear`'s. Features are *packed*: one tensor
    ``[N, dim, channels]`` for each term, which makes every path one matrix product.
    """

    def __init__(self, rep_in: Rep, rep_out: Rep) -> None:
        if rep_in.group != rep_out.group:
            raise ValueError(
                f"'{rep_in}' is a type of {rep_in.group}, but '{rep_out}' is one of {rep_out.group}. Give both the "
                "same prefix, as in 'SO2:8x0+4x1'."
            )
        self.shapes = [(block.dim, channels) for channels, block in rep_out.terms]
        self.rep_in, self.rep_out = rep_in, rep_out
        self.fan_in = [0] * len(self.shapes)
        self.paths = []
        for i, (channels_in, block_in) in enumerate(rep_in.terms):
            for j, (channels_out, block_out) in enumerate(rep_out.terms):
                if len(maps := equivariant_maps((block_in,), block_out)):
                    plain = len(maps) == 1 and block_in == block_out and np.allclose(maps[0], np.eye(block_in.dim))
                    basis = None if plain else Constant(maps)
                    self.paths.append(_Path(i, j, (len(maps), channels_in, channels_out), basis))
                    self.fan_in[j] += len(maps) * channels_in
        self.sizes = [int(np.prod(path.shape)) for path in self.paths]

    def apply(self, weight: Tensor, parts: Sequence[Tensor], onto: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The map with these weights on packed features, added to ``onto``."""
        out = dict(enumerate(onto or ()))
        for path, values in zip(self.paths, weight.to(parts[0].dtype).split(self.sizes), strict=False):
            if path.basis is None:
                matrix, part = values.view(path.shape[1:]), parts[path.source]
                # BLAS is slow on very few columns, so narrow terms are multiplied a whole node at a time.
                narrow = 1 < part.size(1) < 8 and 1 < max(matrix.shape) <= 8
                if narrow and not torch.compiler.is_compiling() and part.size(0) > 1000:
                    matrix = torch.kron(torch.eye(part.size(1), dtype=matrix.dtype, device=matrix.device), matrix)
            else:
                matrix = torch.einsum("noi,nuw->iuow", path.basis.like(values), values.view(path.shape))
                matrix = matrix.flatten(2).flatten(0, 1)
            matrix, shape = matrix * self.fan_in[path.target] ** -0.5, self.shapes[path.target]
            rows = parts[path.source].reshape(-1, matrix.size(0))
            if path.target in out:
                rows = torch.addmm(out[path.target].reshape(-1, matrix.size(1)), rows, matrix)
            else:
                rows = rows @ matrix
            out[path.target] = rows.view(parts[0].size(0), *shape)
        return [out[j] if j in out else parts[0].new_zeros(parts[0].size(0), *s) for j, s in enumerate(self.shapes)]

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The dense matrix ``[dim_in, dim_out]`` as a sum: each summand's row, column, weight number and factor."""
        starts_in = np.cumsum([0, *(channels * block.dim for channels, block in self.rep_in.terms)])
        starts_out = np.cumsum([0, *(channels * dim for dim, channels in self.shapes)])
        found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        for path, first in zip(self.paths, np.cumsum([0, *self.sizes]), strict=False):
            maps = self._basis(path)
            basis, component_out, component_in = (index[:, None, None] for index in maps.nonzero())
            channel_in, channel_out = np.indices(path.shape[1:])
            row = starts_in[path.source] + channel_in * maps.shape[2] + component_in
            column = starts_out[path.target] + channel_out * maps.shape[1] + component_out
            number = first + (basis * path.shape[1] + channel_in) * path.shape[2] + channel_out
            factor = maps[basis, component_out, component_in] * self.fan_in[path.target] ** -0.5
            found.append((row.ravel(), column.ravel(), number.ravel(), np.broadcast_to(factor, row.shape).ravel()))
        rows, columns, numbers, factors = map(np.concatenate, zip(*found, strict=True))
        return rows, columns, numbers, factors

    def count_entries(self) -> int:
        """How many summands `entries` gives."""
        return sum(int(np.count_nonzero(self._basis(path))) * path.shape[1] * path.shape[2] for path in self.paths)

    def count_products(self) -> int:
        """The multiplications that `apply` makes for each node."""
        total = 0
        for path in self.paths:
            _, dim_out, dim_in = self._basis(path).shape
            total += dim_out * (1 if path.basis is None else dim_in) * path.shape[1] * path.shape[2]
        return total

    def for_kernel(self) -> list[Path]:
        """The paths, as `ops.Layer` takes them."""
        return [
            Path(path.source, path.target, None if path.basis is None else self._basis(path), self.fan_in[path.target])
            for path in self.paths
        ]

    def _basis(self, path: _Path) -> np.ndarray:
        return equivariant_maps((self.rep_in.terms[path.source].block,), self.rep_out.terms[path.target].block)

    def matrix_shapes(self) -> list[tuple[int, int]]:
        """The rows and columns of each path's weights, as one matrix."""
        return [(path.shape[0] * path.shape[1], path.shape[2]) for path in self.paths]

    def coordinates(self, matrix: Tensor) -> Tensor:
        """The weights of the map that is nearest to a dense matrix ``[dim_out, dim_in]``."""
        weights = [matrix.new_zeros(0)]
        for path in self.paths:
            rows = self.rep_out.split(self.rep_in.split(matrix)[path.source].movedim(0, -1))[path.target]
            basis = torch.eye(rows.size(-1))[None] if path.basis is None else path.basis.like(matrix)
            scale = self.fan_in[path.target] ** 0.5 / rows.size(-1)
            weights.append(torch.einsum("noi,uiwo->nuw", basis.to(matrix), rows).flatten() * scale)
        return torch.cat(weights)


def pack(rep: Rep, x: Tensor) -> list[Tensor]:
    return pack_flat(x, [block.dim for _, block in rep.terms], [channels for channels, _ in rep.terms])


def check_reachable(rep_in: Rep, rep_out: Rep, *maps: Intertwiners) -> None:
    """Refuse outputs that would always be zero."""
    for j, (_, block) in enumerate(rep_out.terms):
        if not any(space.fan_in[j] for space in maps):
            raise ValueError(
                f"No equivariant linear map leads from '{rep_in}' to the '{block.name}' in '{rep_out}', so that output "
                f"would always be zero. Give the input '{block.name}' features, make them with SteerableConv or "
                "TensorProductActivation, or drop them from the output."
            )


class Linear(NodeModule):
    """An equivariant linear map at each node, for types of any group. It spans all such maps.

    Args:
        irreps_in: The type of the input.
        irreps_out: The type of the output. A term that no input can reach is refused.

    Shapes:
        ``[..., dim_in]`` to ``[..., dim_out]``.
    """

    def __init__(self, irreps_in: RepLike, irreps_out: RepLike, *, _partial: bool = False) -> None:
        super().__init__(irreps_in)
        self.irreps_out = Rep(irreps_out)
        self.maps = Intertwiners(self.irreps_in, self.irreps_out)
        if not _partial:
            check_reachable(self.irreps_in, self.irreps_out, self.maps)
        self.weight = torch.nn.Parameter(torch.empty(sum(self.maps.sizes)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        packed = [part.reshape(-1, *part.shape[-2:]).mT for part in parts]
        return unpack(self.maps.apply(self.weight, packed)).view(*parts[0].shape[:-2], self.irreps_out.dim)

    def extra_repr(self) -> str:
        return f"'{self.irreps_in}', '{self.irreps_out}'"
