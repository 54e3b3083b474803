"""The programs of a whole layer: which kernels run on a chunk of nodes, in which order, and on what."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._action import read_layout
from .._couple import Coupling
from .._layer import Layer, Path
from .._runtime import LINE
from . import _layer_kernels as kernels
from ._kernels import repack_kernel
from ._matrices import staging_kernel, table_offsets
from ._program import COUNT, FIRST_FREE, PIECE, ROWS, SCRATCH, At, Program, Stage, Step

# The slots. In the backward pass, RESULT is the gradient to X, and SENT is what goes back along the edges.
X, RESULT, SENT, CARRIED, MATRICES, GRAD = range(FIRST_FREE, FIRST_FREE + 6)
WEIGHTS = range(GRAD + 1, GRAD + 4)
POINTER, LINKS, BACK_POINTER, BACK_LINKS, EDGES = range(WEIGHTS.stop, WEIGHTS.stop + 5)
FACTORS, ALONE, TABLE, TABLE_STRIDE, ELEMENTS, SOURCES, SOURCE_STRIDE = range(EDGES + 1, EDGES + 8)
WEIGHT_GRADS = range(SOURCE_STRIDE + 1, SOURCE_STRIDE + 4)
PIECES = WEIGHT_GRADS.stop

_K, _ROOT, _BIAS = range(3)


class Variant(NamedTuple):
    """All that a layer's programs depend on, beside the layer. `LayerGraph` explains most."""

    itemsize: int
    layout: tuple[int, ...]
    transposed: bool
    coupled: tuple[tuple[int, ...], ...]
    weighted: bool
    masked: bool
    by_degree: bool
    learns: bool


class _Rows(NamedTuple):
    """Packed features: the chunk's first row, the distance between rows, and each term's channels and dim."""

    start: At
    pitch: int
    terms: list[tuple[int, int]]


class Plan:
    """Each pass makes the matrices, then what the nodes send, and then gathers that along the edges.

    Attributes:
        size: The numbers in all the matrices.
        pitch: The numbers in a packed row of the input's type.
        tile_bytes: The room that a thread needs for a chunk's features.
        staged_bytes: And for each of the chunk's edges.
    """

    def __init__(self, layer: Layer, variant: Variant) -> None:
        self._layer = layer
        self._variant = variant
        self._itemsize = itemsize = variant.itemsize
        self._couplings = tuple(map(Coupling, *variant.coupled)) if variant.coupled else ()
        self._columns = table_offsets(self._couplings)[-1] if variant.coupled else 0
        self.staged_bytes = self._columns * itemsize

        inputs = layer.sources[_K]
        self.width_in = _width(inputs)
        self.width_out = _width(layer.outputs)
        self.pitch = _pitch(self.width_in, itemsize)
        pitch_out = _pitch(self.width_out, itemsize)
        self.tile_bytes = ROWS * (self.pitch + pitch_out) * itemsize
        self._tile_in = _Rows(At(SCRATCH), self.pitch, inputs)
        self._tile_out = _Rows(At(SCRATCH, ROWS * self.pitch * itemsize), pitch_out, layer.outputs)
        self._sent = _Rows(At(SENT, 0, self.pitch * itemsize), self.pitch, inputs)
        self._carried = self._sent._replace(start=self._sent.start._replace(slot=CARRIED))
        self._unit = np.ones(1, f"f{itemsize}")
        self._ones = _Rows(At(0, self._unit.ctypes.data), 0, [(1, 1)])

        self.size = 0
        self._starts: list[list[int]] = [[], [], []]
        for which, paths in enumerate(layer.maps):
            for path in paths:
                self._starts[which].append(self.size)
                self.size += _round_up(math.prod(layer.matrix_shape(which, path)), LINE // itemsize)
        self._entries = {which: self._list_entries(which) for which, paths in enumerate(layer.maps) if paths}

    @functools.cached_property
    def forward(self) -> Program:
        carried = self._carried if self._variant.learns else self._tile_in
        steps = self._gather(carried, back=False) + self._take_mean(carried) + self._keep_alone(carried)
        steps.append(self._clear(self._tile_out))
        for which, rows in ((_K, carried), (_ROOT, self._sent), (_BIAS, self._ones)):
            steps += self._apply(which, rows)
        steps += self._repack(RESULT, self._tile_out, to_flat=True)
        return Program([self._make_matrices(transposed=False), Stage(self._repack(X, self._sent)), Stage(steps)])

    @functools.cached_property
    def backward(self) -> Program:
        send = self._repack(GRAD, self._tile_out) + self._add_matrix_gradients()
        send += [self._clear(self._sent), *self._apply_back(_K, self._sent), *self._take_mean(self._sent)]
        receive = self._gather(self._tile_in, back=True) + self._keep_alone(self._tile_in)
        if self._layer.maps[_ROOT]:
            receive += self._repack(GRAD, self._tile_out) + self._apply_back(_ROOT, self._tile_in)
        receive += self._repack(RESULT, self._tile_in, to_flat=True)
        return Program([self._make_matrices(transposed=True), Stage(send), Stage(receive), self._collect()])

    @functools.cached_property
    def backward_to_weights(self) -> Program:
        """In place of `backward`, where x needs no gradient."""
        return Program([Stage(self._repack(GRAD, self._tile_out) + self._add_matrix_gradients()), self._collect()])

    def _make_matrices(self, *, transposed: bool) -> Stage:
        steps: list[Step] = [(kernels.clear_kernel(), At(MATRICES), self.size * self._itemsize)]
        for which, (numbers, places, turned, factors) in self._entries.items():
            to = turned if transposed else places
            steps.append(self._add_entries(At(MATRICES), to, At(WEIGHTS[which]), numbers, factors))
        return Stage(steps, once=True)

    def _collect(self) -> Stage:
        """From each piece's gradients to the matrices, to the gradients to the weights."""
        if not self._variant.learns:
            return Stage([], once=True)
        steps: list[Step] = [(kernels.fold_kernel(self._itemsize), At(PIECE), self.size, At(PIECES))]
        for which, (numbers, places, _, factors) in self._entries.items():
            grad = At(WEIGHT_GRADS[which])
            steps.append((kernels.clear_kernel(), grad, (int(numbers.max()) + 1) * self._itemsize))
            steps.append(self._add_entries(grad, numbers, At(PIECE), places, factors))
        return Stage(steps, once=True)

    def _add_entries(self, out: At, to: np.ndarray, x: At, of: np.ndarray, factors: np.ndarray) -> Step:
        kernel = kernels.sparse_kernel(self._itemsize)
        return kernel, out, to.ctypes.data, x, of.ctypes.data, factors.ctypes.data, len(factors)

    def _list_entries(self, which: int) -> tuple[np.ndarray, ...]:
        """The matrices as sums: each summand's weight, its place, its place in the transposes, and its factor."""
        found = []
        first = 0
        for path, start in zip(self._layer.maps[which], self._starts[which], strict=True):
            channels = self._layer.sources[which][path.source][0], self._layer.outputs[path.target][0]
            height, width = self._layer.matrix_shape(which, path)
            maps = np.ones((1, 1, 1)) if path.basis is None else path.basis
            basis, component_out, component_in = (index[:, None, None] for index in maps.nonzero())
            channel_in, channel_out = np.indices(channels)
            row = component_in * channels[0] + channel_in
            column = component_out * channels[1] + channel_out
            number = first + (basis * channels[0] + channel_in) * channels[1] + channel_out
            factor = np.broadcast_to(maps[basis, component_out, component_in] * path.fan_in**-0.5, row.shape)
            found.append((number, start + row * width + column, start + column * height + row, factor))
            first += len(maps) * channels[0] * channels[1]
        *indices, factors = (np.concatenate(parts, axis=None) for parts in zip(*found, strict=True))
        return *(index.astype(np.int32) for index in indices), factors.astype(self._unit.dtype)

    def _repack(self, flat: int, rows: _Rows, *, to_flat: bool = False) -> list[Step]:
        width = _width(rows.terms)
        steps: list[Step] = []
        for place, (channels, dim) in enumerate(rows.terms):
            offset = _width(rows.terms[:place]) * self._itemsize
            kernel = repack_kernel(self._itemsize, dim, channels, to_flat)
            steps.append((kernel, At(flat, offset, width * self._itemsize), width, rows.start.plus(offset), rows.pitch))
        return steps

    def _clear(self, rows: _Rows) -> Step:
        return kernels.clear_kernel(), rows.start, rows.pitch * self._itemsize

    def _gather(self, out: _Rows, *, back: bool) -> list[Step]:
        variant = self._variant
        walk = At(BACK_POINTER if back else POINTER, 0, 4), At(BACK_LINKS if back else LINKS), At(EDGES)
        table = At(SCRATCH, self.tile_bytes) if variant.coupled else At(TABLE)
        terms = read_layout(variant.layout)
        transposed = variant.transposed != back
        kernel = kernels.gather_kernel(self._itemsize, terms, self.pitch, transposed, variant.weighted, self._columns)
        blocks = table, At(TABLE_STRIDE), At(ELEMENTS), At(SOURCES), At(SOURCE_STRIDE)
        gather = kernel, out.start, At(SENT), *walk, At(FACTORS), *blocks
        if not variant.coupled:
            return [gather]
        return [(staging_kernel(self._itemsize, self._couplings), table, At(TABLE), *walk), gather]

    def _take_mean(self, rows: _Rows) -> list[Step]:
        if not self._variant.by_degree:
            return []
        return [(kernels.mean_kernel(self._itemsize, self.width_in), rows.start, rows.pitch, At(POINTER, 0, 4))]

    def _keep_alone(self, out: _Rows) -> list[Step]:
        masked = self._variant.masked
        if not (masked or self._variant.by_degree):
            return []
        marks = At(ALONE, 0, 1) if masked else At(POINTER, 0, 4)
        kernel = kernels.alone_kernel(self._itemsize, masked)
        return [(kernel, out.start, self._sent.start, self.pitch, self.width_in, marks)]

    def _products(self, which: int, rows: _Rows) -> Iterator[tuple[At, At, int, int, int]]:
        """For each product of a map: its place in those rows and in the output's tile, its matrix and that's shape."""
        for path, start in zip(self._layer.maps[which], self._starts[which], strict=True):
            height, width = self._layer.matrix_shape(which, path)
            for component in range(self._count_products(path)):
                source = _width(rows.terms[: path.source]) + component * height
                target = _width(self._layer.outputs[: path.target]) + component * width
                places = rows.start.plus(source * self._itemsize), self._tile_out.start.plus(target * self._itemsize)
                yield *places, start * self._itemsize, height, width

    def _count_products(self, path: Path) -> int:
        return self._layer.outputs[path.target][1] if path.basis is None else 1

    def _apply(self, which: int, rows: _Rows) -> list[Step]:
        """Add a map of the rows to the output's tile."""
        pitch = self._tile_out.pitch
        return [
            (self._product(width), target, pitch, source, rows.pitch, 1, At(MATRICES, matrix), width, At(COUNT), height)
            for source, target, matrix, height, width in self._products(which, rows)
        ]

    def _apply_back(self, which: int, rows: _Rows) -> list[Step]:
        """Add the transposed map of the output's tile to the rows."""
        pitch = self._tile_out.pitch
        return [
            (
                self._product(height),
                source,
                rows.pitch,
                target,
                pitch,
                1,
                At(MATRICES, matrix),
                height,
                At(COUNT),
                width,
            )
            for source, target, matrix, height, width in self._products(which, rows)
        ]

    def _add_matrix_gradients(self) -> list[Step]:
        """Each piece sums its own, so that the order of the sums does not depend on the threads."""
        if not self._variant.learns:
            return []
        steps = self._repack(X, self._tile_in) if self._layer.maps[_ROOT] else []
        pitch = self._tile_out.pitch
        for which, rows in ((_K, self._carried), (_ROOT, self._tile_in), (_BIAS, self._ones)):
            for source, target, matrix, height, width in self._products(which, rows):
                total = At(PIECE, matrix)
                steps.append(
                    (self._product(width), total, width, source, 1, rows.pitch, target, pitch, height, At(COUNT))
                )
        return steps

    def _product(self, columns: int) -> int:
        return kernels.product_kernel(self._itemsize, columns)


def _width(terms: list[tuple[int, int]]) -> int:
    return sum(channels * dim for channels, dim in terms)


def _pitch(width: int, itemsize: int) -> int:
    """Wide rows start on a line of the cache."""
    return width if width * itemsize < 2 * LINE else _round_up(width, LINE // itemsize)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
