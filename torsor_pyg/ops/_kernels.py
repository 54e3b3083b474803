"""The CPU kernels, each compiled for one shape of block. They trust their arguments; the ops check them."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from llvmlite import ir

from ._jit import I32, I64, REAL, Compiled, Kernel, registers

# Edges ahead to prefetch. Neighbours and blocks are read in random order.
_LOOKAHEAD = 12


class Form(NamedTuple):
    """How blocks are stored."""

    kind: Literal["identity", "dense", "permutation"]
    transposed: bool


@functools.cache
def sort_kernel() -> Compiled:
    """Stable counting sorts. Row 0 groups the edges by receiver, and row 1 by sender."""
    k = Kernel(I32, I32, I32, I32, I64, I64, I64)
    *outputs, sender, receiver, sizes = k.pointers
    with k.loop(k.first, k.last) as row:
        choices = zip((*outputs[2:], sender, receiver), (*outputs[:2], receiver, sender), strict=True)
        pointer, links, keys, others = (k.select(k.trunc(row, ir.IntType(1)), *pair) for pair in choices)
        edges, slots = k.load(sizes), k.add(k.load(k.at(k.at(sizes, row), 1)), I64(1))

        def advance(edge: ir.Value) -> ir.Value:
            slot = k.at(k.at(pointer, k.load(k.at(keys, edge))), 1)
            position = k.index(slot)
            k.store(k.add(k.load(slot), I32(1)), slot)
            return position

        with k.loop(0, slots) as node:
            k.store(I32(0), k.at(pointer, node))
        with k.loop(0, edges) as edge:
            advance(edge)
        # Each node's first position goes in the next node's slot, where placing its edges turns it into the pointer.
        total = k.variable(I32)
        k.store(I32(0), total)
        with k.loop(1, slots) as node:
            size, before = k.load(k.at(pointer, node)), k.load(total)
            k.store(before, k.at(pointer, node))
            k.store(k.add(before, size), total)
        with k.loop(0, edges) as edge:
            link = k.at(links, advance(edge), 2)
            k.store(k.trunc(k.load(k.at(others, edge)), I32), link)
            k.store(k.trunc(edge, I32), k.at(link, 1))
    return k.compile()


@contextmanager
def _edges_into(k: Kernel, pointer: ir.Value, node: ir.Value) -> Iterator[ir.Value]:
    with k.loop(k.index(k.at(pointer, node)), k.index(k.at(k.at(pointer, node), 1))) as position:
        yield position


def _tiles(k: Kernel, channels: int, widest: int) -> Iterator[tuple[ir.Value, int]]:
    """Emit the caller's code for runs of ``widest`` channels, then once more for the rest."""
    whole = channels - channels % widest
    if whole:
        with k.loop(0, whole, widest) as column:
            yield column, widest
    if channels > whole:
        yield I64(whole), channels - whole


class _Walk:
    """Emits what the kernels do with one edge: finding its data, and turning its sender's features."""

    def __init__(self, k: Kernel, itemsize: int, dim: int, channels: int, form: Form, *arrays: ir.Value) -> None:
        self.k, self.itemsize, self.dim, self.channels, self.form = k, itemsize, dim, channels, form
        self.x, self.blocks, pointer, self.links = arrays
        self.final = k.sub(k.index(k.at(pointer, k.last)), I64(1))
        count, lanes = registers(itemsize)
        self.widest = lanes * (4 if form.kind == "permutation" else max(1, min(8, (count - 2) // (dim + 1))))

    def visit(self, position: ir.Value, weights: ir.Value | None = None) -> tuple[ir.Value, ir.Value]:
        """The sender's row and the edge's number, after asking for those of a later edge."""
        k, size = self.k, self.dim * self.channels
        ahead = k.at(self.links, k.minimum(k.add(position, I64(_LOOKAHEAD)), self.final), 2)
        if size > 4:  # Narrower features fit in the cache.
            k.prefetch(k.at(self.x, k.index(ahead), size), min(size * self.itemsize, 512))
        if self.form.kind == "dense":
            k.prefetch(k.at(self.blocks, k.index(k.at(ahead, 1)), self.dim**2), min(self.dim**2 * self.itemsize, 512))
        if weights is not None:
            k.prefetch(k.at(weights, k.index(k.at(ahead, 1))), 1)
        link = k.at(self.links, position, 2)
        return k.at(self.x, k.index(link), size), k.index(k.at(link, 1))

    def turn(
        self, row: ir.Value, edge: ir.Value, vector: ir.VectorType, onto: list[ir.Value | None], weight: ir.Value | None
    ) -> list[ir.Value]:
        """``onto + weight * block @ row`` for a dense block or the identity, a vector for each component."""
        k, dim, totals = self.k, self.dim, list(onto)
        for j in range(dim):
            value = k.read(k.at(row, j, self.channels), vector)
            value = value if weight is None else k.fmul(value, weight, flags=["contract"])
            if self.form.kind == "identity":
                totals[j] = value if totals[j] is None else k.fadd(totals[j], value, flags=["contract"])
                continue
            for i in range(dim):
                entry = k.at(k.at(self.blocks, edge, dim * dim), j * dim + i if self.form.transposed else i * dim + j)
                totals[i] = k.sum_of_products([(k.splat(k.load(entry), vector), value)], totals[i])
        return totals

    @contextmanager
    def moves(self, edge: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """A loop over the components that a permutation takes from and gives to."""
        with self.k.loop(0, self.dim) as i:
            j = self.k.index(self.k.at(self.k.at(self.blocks, edge, self.dim), i))
            yield (i, j) if self.form.transposed else (j, i)


@functools.cache
def transport_kernel(itemsize: int, dim: int, channels: int, form: Form, weighted: bool) -> Compiled:
    """``out[v] = Σ weight[e] block[e] @ x[u]``. Unless it is permuted, a node's sum stays in registers."""
    real = REAL[itemsize]
    k = Kernel(real, real, I32 if form.kind == "permutation" else real, real, I32, I32)
    out, x, blocks, weights, pointer, links = k.pointers
    walk, weights = _Walk(k, itemsize, dim, channels, form, x, blocks, pointer, links), weights if weighted else None
    with k.loop(k.first, k.last) as node:
        for column, width in _tiles(k, channels, walk.widest):
            vector, result = ir.VectorType(real, width), k.at(k.at(out, node, dim * channels), column)
            if form.kind == "permutation":
                with k.loop(0, dim) as i:
                    k.write(vector(None), k.at(result, i, channels))
            sums = [k.variable(vector) for _ in range(dim * (form.kind != "permutation"))]
            for total in sums:
                k.store(vector(None), total)
            with _edges_into(k, pointer, node) as position:
                row, edge = walk.visit(position, weights)
                row, weight = k.at(row, column), k.splat(k.load(k.at(weights, edge)), vector) if weighted else None
                if sums:
                    for total, value in zip(
                        sums, walk.turn(row, edge, vector, list(map(k.load, sums)), weight), strict=True
                    ):
                        k.store(value, total)
                else:
                    with walk.moves(edge) as (source, target):
                        term = k.read(k.at(row, source, channels), vector), weight or vector([1.0] * width)
                        slot = k.at(result, target, channels)
                        k.write(k.sum_of_products([term], k.read(slot, vector)), slot)
            for i, total in enumerate(sums):
                k.write(k.load(total), k.at(result, i, channels))
    return k.compile()


@functools.cache
def edge_sum_kernel(itemsize: int, dim: int, channels: int, form: Form, subtract: bool) -> Compiled:
    """``out[e]`` is the inner product of ``y[v]`` and ``block[e] @ x[u]``, or their squared distance."""
    real = REAL[itemsize]
    k = Kernel(real, real, real, I32 if form.kind == "permutation" else real, I32, I32)
    out, y, x, blocks, pointer, links = k.pointers
    walk, total = _Walk(k, itemsize, dim, channels, form, x, blocks, pointer, links), k.variable(real)

    def factors(own: ir.Value, carried: ir.Value) -> tuple[ir.Value, ir.Value]:
        return (k.fsub(own, carried),) * 2 if subtract else (own, carried)

    with k.loop(k.first, k.last) as node, _edges_into(k, pointer, node) as position:
        row, edge = walk.visit(position)
        k.store(real(0), total)
        for column, width in _tiles(k, channels, walk.widest):
            vector = ir.VectorType(real, width)
            own, other = k.at(k.at(y, node, dim * channels), column), k.at(row, column)
            if form.kind == "permutation":
                lanes = k.variable(vector)
                k.store(vector(None), lanes)
                with walk.moves(edge) as (source, target):
                    pair = factors(
                        k.read(k.at(own, target, channels), vector), k.read(k.at(other, source, channels), vector)
                    )
                    k.store(k.sum_of_products([pair], k.load(lanes)), lanes)
                products = k.load(lanes)
            else:
                carried = walk.turn(other, edge, vector, [None] * dim, None)
                products = k.sum_of_products(
                    [factors(k.read(k.at(own, i, channels), vector), f) for i, f in enumerate(carried)]
                )
            k.store(k.fadd(k.load(total), k.sum_lanes(products)), total)
        k.store(k.load(total), k.at(out, edge))
    return k.compile()


@functools.cache
def outer_kernel(itemsize: int, dim: int, channels: int) -> Compiled:
    """``out[e] = y[v] @ x[u].T`` for every edge e from u to v."""
    real = REAL[itemsize]
    k = Kernel(real, real, real, I32, I32)
    out, y, x, pointer, links = k.pointers
    walk = _Walk(k, itemsize, dim, channels, Form("identity", False), x, None, pointer, links)
    with k.loop(k.first, k.last) as node, _edges_into(k, pointer, node) as position:
        right, edge = walk.visit(position)
        with k.loop(0, dim) as i:
            left, sums = k.at(k.at(y, node, dim * channels), i, channels), [k.variable(real) for _ in range(dim)]
            for total in sums:
                k.store(real(0), total)
            for column, width in _tiles(k, channels, 4 * registers(itemsize)[1]):
                vector = ir.VectorType(real, width)
                value = k.read(k.at(left, column), vector)
                for j, total in enumerate(sums):
                    products = k.fmul(value, k.read(k.at(k.at(right, column), j, channels), vector))
                    k.store(k.fadd(k.load(total), k.sum_lanes(products)), total)
            for j, total in enumerate(sums):
                k.store(k.load(total), k.at(k.at(k.at(out, edge, dim * dim), i, dim), j))
    return k.compile()


@functools.cache
def repack_kernel(itemsize: int, shapes: tuple[tuple[int, int], ...], to_flat: bool) -> Compiled:
    """Copies each row between the flat layout and parts of these ``(dim, channels)``."""
    real = REAL[itemsize]
    k = Kernel(*[real] * (1 + len(shapes)))
    flat, *parts = k.pointers
    with k.loop(k.first, k.last) as node:
        term = k.at(flat, node, sum(dim * channels for dim, channels in shapes))
        for part, (dim, channels) in zip(parts, shapes, strict=True):
            for column, width in _tiles(k, channels, 8 if dim == 1 else 1):
                vector = ir.VectorType(real, width)
                for i in range(dim):
                    ends = (
                        k.at(k.at(term, column, dim), i),
                        k.at(k.at(k.at(part, node, dim * channels), column), i, channels),
                    )
                    k.write(k.read(ends[to_flat], vector), ends[not to_flat])
            term = k.at(term, dim * channels)
    return k.compile()


@functools.cache
def couple_kernel(itemsize: int, shape: tuple[int, int, int], table: bytes, *transposed: bool) -> Compiled:
    """``out[e] = Cᵀ (a[e] ⊗ b[e]) C`` for the sparse float64 ``table`` C, with one edge in each vector lane."""
    real, lanes = REAL[itemsize], registers(itemsize)[1]
    vector = ir.VectorType(real, lanes)
    columns: defaultdict[int, list[tuple[int, int, ir.Value]]] = defaultdict(list)
    for (i, j, m), value in np.ndenumerate(np.frombuffer(table).reshape(shape)):
        if value:
            columns[m].append((i, j, vector([float(value)] * lanes)))

    k = Kernel(real, real, real)
    out, *inputs = k.pointers
    *tiles, result = (k.variable(real, size * size * lanes) for size in shape)
    with k.loop(k.first, k.last, lanes) as first:
        filled = k.minimum(k.sub(k.last, first), I64(lanes))
        with k.loop(0, lanes) as lane:  # Lanes past the end repeat the last edge.
            edge = k.add(first, k.minimum(lane, k.sub(filled, I64(1))))
            for source, tile, size, flipped in zip(inputs, tiles, shape, transposed, strict=False):
                matrix, target = k.at(source, edge, size * size), k.at(tile, lane)
                for i, j in product(range(size), repeat=2):
                    k.store(
                        k.load(k.at(matrix, j * size + i if flipped else i * size + j)),
                        k.at(target, i * size + j, lanes),
                    )

        def entry(which: int, i: int, j: int) -> ir.Value:
            return k.read(k.at(tiles[which], i * shape[which] + j, lanes), vector)

        for m in range(shape[2]):
            rows = [
                ([entry(0, i, n) for n in range(shape[0])], [k.fmul(c, entry(1, j, n)) for n in range(shape[1])])
                for i, j, c in columns[m]
            ]
            for n in range(shape[2]):
                terms = [(c, k.sum_of_products([(a[i], b[j]) for a, b in rows])) for i, j, c in columns[n] if rows]
                k.write(k.sum_of_products(terms) or vector(None), k.at(result, m * shape[2] + n, lanes))

        with k.loop(0, filled) as lane:
            source, target = k.at(result, lane), k.at(out, k.add(first, lane), shape[2] ** 2)
            for n in range(shape[2] ** 2):
                k.store(k.load(k.at(source, n, lanes)), k.at(target, n))
    return k.compile()
