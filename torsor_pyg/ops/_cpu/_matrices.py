"""The CPU kernels on small matrices. Each vector lane holds one edge's, in a *tile* on the stack."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np
from llvmlite import ir

from .._couple import Coupling
from ._jit import I32, I64, INDICES, REAL, Kernel, registers

_LOOKAHEAD = 96  # Edges ahead to prefetch.


class _Tiles:
    """Emits the work on one vector's worth of edges at a time. Entry n of a tile is a vector, with n row-major."""

    def __init__(self, k: Kernel, itemsize: int) -> None:
        self.k = k
        self.real = REAL[itemsize]
        self.lanes = registers(itemsize)[1]
        self.vector = ir.VectorType(self.real, self.lanes)

    @contextmanager
    def loop(self) -> Iterator[None]:
        with self.k.loop(self.k.first, self.k.last, self.lanes) as self.first:
            self.filled = self.k.minimum(self.k.sub(self.k.last, self.first), I64(self.lanes))
            yield

    def new(self, entries: int) -> ir.Value:
        return self.k.variable(self.real, entries * self.lanes)

    def at(self, tile: ir.Value, entry: int) -> ir.Value:
        return self.k.at(tile, entry, self.lanes)

    def read(self, tile: ir.Value, entry: int) -> ir.Value:
        return self.k.read(self.at(tile, entry), self.vector)

    def load(self, tile: ir.Value, source: ir.Value, stride: ir.Value, places: list[int]) -> None:
        """Entry n comes from ``places[n]`` of each edge's row. Lanes past the end repeat the last edge."""
        k = self.k
        with k.loop(0, self.lanes) as lane:
            edge = k.add(self.first, k.minimum(lane, k.sub(self.filled, I64(1))))
            row = k.at(source, k.mul(edge, stride))
            for entry, place in enumerate(places):
                k.store(k.load(k.at(row, place)), self.at(k.at(tile, lane), entry))

    def store(self, tile: ir.Value, out: ir.Value, entries: int) -> None:
        k = self.k
        with k.loop(0, self.filled) as lane:
            row = k.at(out, k.add(self.first, lane), entries)
            for entry in range(entries):
                k.store(k.load(self.at(k.at(tile, lane), entry)), k.at(row, entry))

    def couple(self, out: ir.Value, a: ir.Value, b: ir.Value, table: np.ndarray) -> None:
        """``out = Cᵀ (a ⊗ b) C`` for the sparse ``table`` C."""
        k = self.k
        p, q, r = table.shape
        columns = defaultdict(list)
        for (i, j, m), value in np.ndenumerate(table):
            if value:
                columns[m].append((i, j, self.vector([float(value)] * self.lanes)))
        for m in range(r):
            rows = [
                ([self.read(a, i * p + n) for n in range(p)], [k.fmul(c, self.read(b, j * q + n)) for n in range(q)])
                for i, j, c in columns[m]
            ]
            for n in range(r):
                terms = [(c, k.sum_of_products([(u[i], v[j]) for u, v in rows])) for i, j, c in columns[n] if rows]
                k.write(k.sum_of_products(terms) or self.vector(None), self.at(out, m * r + n))

    def couple_all(self, tile: ir.Value, couplings: tuple[Coupling, ...]) -> None:
        """Fill a tile that starts with 3×3 matrices."""
        offsets = table_offsets(couplings)
        for offset, coupling in zip(offsets[1:], couplings, strict=False):
            self.couple(self.at(tile, offset), self.at(tile, offsets[coupling.factor - 1]), tile, coupling.table())


@functools.cache
def couple_kernel(itemsize: int, coupling: Coupling, *transposed: bool) -> int:
    """``out[e] = Cᵀ (a[e] ⊗ b[e]) C``. Each of the two comes with the stride between its edges."""
    reals = REAL[itemsize].as_pointer()
    k = Kernel(reals, reals, I64, reals, I64)
    out, *inputs = k.arguments
    table = coupling.table()
    tiles = _Tiles(k, itemsize)
    a, b, result = (tiles.new(size * size) for size in table.shape)
    with tiles.loop():
        for which, tile in enumerate((a, b)):
            size = table.shape[which]
            places = [j * size + i if transposed[which] else i * size + j for i, j in product(range(size), repeat=2)]
            tiles.load(tile, inputs[2 * which], inputs[2 * which + 1], places)
        tiles.couple(result, a, b, table)
        tiles.store(result, out, table.shape[2] ** 2)
    return k.compile()


@functools.cache
def table_kernel(itemsize: int, couplings: tuple[Coupling, ...]) -> int:
    """Each edge's 3×3 matrix and its couplings, side by side."""
    reals = REAL[itemsize].as_pointer()
    k = Kernel(reals, reals)
    out, g = k.arguments
    columns = table_offsets(couplings)[-1]
    tiles = _Tiles(k, itemsize)
    row = tiles.new(columns)
    with tiles.loop():
        tiles.load(row, g, I64(9), list(range(9)))
        tiles.couple_all(row, couplings)
        tiles.store(row, out, columns)
    return k.compile()


@functools.cache
def staging_kernel(itemsize: int, couplings: tuple[Coupling, ...]) -> int:
    """That table for the links of some nodes, in their order. It is left as tiles, which are read from the cache."""
    reals = REAL[itemsize].as_pointer()
    k = Kernel(reals, reals, INDICES, INDICES, I64)
    out, g, pointer, links, count = k.arguments
    tiles = _Tiles(k, itemsize)
    start = k.index(pointer)
    final = k.sub(count, I64(1))

    def matrix_at(position: ir.Value) -> ir.Value:
        link = k.at(links, k.minimum(position, final), 2)
        return k.at(g, k.index(k.at(link, 1)), 9)

    with k.loop(start, k.index(k.at(pointer, k.last)), tiles.lanes) as first:
        tile = k.at(out, k.sub(first, start), table_offsets(couplings)[-1])
        with k.loop(0, tiles.lanes) as lane:
            position = k.add(first, lane)
            k.prefetch(matrix_at(k.add(position, I64(_LOOKAHEAD))), 9 * itemsize)
            matrix = matrix_at(position)
            for entry in range(9):
                k.store(k.load(k.at(matrix, entry)), tiles.at(k.at(tile, lane), entry))
        tiles.couple_all(tile, couplings)
    return k.compile()


def table_offsets(couplings: tuple[Coupling, ...]) -> list[int]:
    """Where each matrix of a table's row starts, and where the row ends."""
    return np.cumsum([0, 9, *((2 * coupling.degree + 1) ** 2 for coupling in couplings)]).tolist()


@functools.cache
def nearest_kernel(itemsize: int, entries: int) -> int:
    """For each matrix, the number of the first of the nearest ones in a list."""
    reals = REAL[itemsize].as_pointer()
    k = Kernel(I64.as_pointer(), reals, reals, I64)
    out, g, listed, count = k.arguments
    tiles = _Tiles(k, itemsize)
    numbers = ir.VectorType(I32, tiles.lanes)
    tile = tiles.new(entries)
    least = k.variable(tiles.vector)
    winner = k.variable(numbers)
    with tiles.loop():
        tiles.load(tile, g, I64(entries), list(range(entries)))
        k.store(tiles.vector([np.inf] * tiles.lanes), least)
        k.store(numbers(None), winner)
        with k.loop(0, count) as number:
            matrix = k.at(listed, number, entries)
            gaps = [k.fsub(tiles.read(tile, n), k.splat(k.load(k.at(matrix, n)), tiles.vector)) for n in range(entries)]
            square = k.sum_of_products([(gap, gap) for gap in gaps])
            is_nearer = k.fcmp_ordered("<", square, k.load(least))
            k.store(k.select(is_nearer, square, k.load(least)), least)
            k.store(k.select(is_nearer, k.splat(k.trunc(number, I32), numbers), k.load(winner)), winner)
        with k.loop(0, tiles.filled) as lane:
            k.store(k.sext(k.extract_element(k.load(winner), lane), I64), k.at(out, k.add(tiles.first, lane)))
    return k.compile()
