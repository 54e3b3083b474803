"""The CPU kernels on edges and features, each compiled for one shape of term. They trust their arguments."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from .._action import Kind
from ._jit import I32, I64, INDICES, REAL, Kernel, registers

# Edges ahead to prefetch. Neighbours and blocks are read in random order.
LOOKAHEAD = 12


class Shape(NamedTuple):
    """All that a term's kernels are compiled for."""

    itemsize: int
    dim: int
    channels: int
    kind: int
    transposed: bool


@functools.cache
def sort_kernel() -> int:
    """Stable counting sorts. Row 0 groups the edges by receiver, and row 1 by sender."""
    k = Kernel(*[INDICES] * 6, I64, I64, I64)
    *outputs, sender, receiver, edges, forward_slots, back_slots = k.arguments
    with k.loop(k.first, k.last) as row:
        forward = *outputs[:2], receiver, sender, forward_slots
        back = *outputs[2:], sender, receiver, back_slots
        is_back = k.trunc(row, ir.IntType(1))
        pointer, links, keys, others, slots = (k.select(is_back, *pair) for pair in zip(back, forward, strict=True))

        def advance(edge: ir.Value) -> ir.Value:
            slot = k.at(k.at(pointer, k.index(k.at(keys, edge))), 1)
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
            later = k.index(k.at(keys, k.minimum(k.add(edge, I64(2 * LOOKAHEAD)), k.sub(edges, I64(1)))))
            k.prefetch(k.at(links, k.index(k.at(k.at(pointer, later), 1)), 2), 1)
            link = k.at(links, advance(edge), 2)
            k.store(k.load(k.at(others, edge)), link)
            k.store(k.trunc(edge, I32), k.at(link, 1))
    return k.compile()


def runs_of(k: Kernel, count: int, widest: int) -> Iterator[tuple[ir.Value, int]]:
    """Emit the caller's code for runs of ``widest`` of the ``count``, then once more for the rest."""
    whole = count - count % widest
    if whole:
        with k.loop(0, whole, widest) as start:
            yield start, widest
    if count > whole:
        yield I64(whole), count - whole


class Carrier:
    """Emits what a kernel does with one term on one edge: finding its data, and turning its features.

    Args:
        k: The kernel.
        shape: The term.
        x: The term's place in the first sender's packed features.
        blocks: Its first block.
        stride: The distance between blocks.
        elements: The edges' elements, for a permutation.
        pitch: The distance between the senders' features.
        step: The distance between a matrix's entries.
    """

    def __init__(
        self,
        k: Kernel,
        shape: Shape,
        x: ir.Value,
        blocks: ir.Value,
        stride: ir.Value,
        elements: ir.Value,
        pitch: int,
        step: int = 1,
    ) -> None:
        self.k = k
        self.shape = shape
        self.real = REAL[shape.itemsize]
        self.x = x
        self.blocks = blocks
        self.stride = stride
        self.elements = elements
        self.pitch = pitch
        self.step = step

        # A matrix needs all of a channel's components at once. Otherwise a few at a time leave room for more channels.
        available, lanes = registers(shape.itemsize)
        self.height = shape.dim if shape.kind == Kind.MATRIX else min(shape.dim, 4)
        self.widest = lanes * max(1, min(8, (available - 2) // (self.height + 1)))

    def tiles(self) -> Iterator[tuple[ir.Value, int, ir.Value, ir.VectorType]]:
        """Emit the caller's code for each tile: its first component, how many, its first channel, and its vectors."""
        for column, width in runs_of(self.k, self.shape.channels, self.widest):
            for top, height in runs_of(self.k, self.shape.dim, self.height):
                yield top, height, column, ir.VectorType(self.real, width)

    def place(self, features: ir.Value, node: ir.Value, component: ir.Value | int, column: ir.Value) -> ir.Value:
        row = self.k.at(features, node, self.pitch)
        return self.k.at(self.k.at(row, component, self.shape.channels), column)

    def block(self, edge: ir.Value) -> ir.Value:
        k = self.k
        row = k.load(k.at(self.elements, edge)) if self.shape.kind == Kind.PERMUTATION else edge
        return k.at(self.blocks, k.mul(row, self.stride))

    def entry(self, block: ir.Value, i: ir.Value | int, j: int) -> ir.Value:
        """Where row i and column j of the matrix that acts are stored."""
        row_step = self.step if self.shape.transposed else self.step * self.shape.dim
        column_step = self.step * self.shape.dim if self.shape.transposed else self.step
        return self.k.at(self.k.at(block, i, row_step), j, column_step)

    def turn(
        self,
        sender: ir.Value,
        edge: ir.Value,
        top: ir.Value,
        column: ir.Value,
        onto: list[ir.Value],
        weight: ir.Value | None,
        read: Callable[[ir.Value], ir.Value] | None = None,
    ) -> list[ir.Value]:
        """``onto + weight * block @ x[sender]`` on one tile, which has a vector for each component.

        ``read`` emits the vector of a component, where that does not simply lie in ``x``.
        """
        k = self.k
        vector = onto[0].type
        kind = self.shape.kind
        block = self.block(edge)
        totals = list(onto)
        for j in range(0 if kind == Kind.ZERO else len(onto)):
            component = I64(j) if kind == Kind.MATRIX else k.add(top, I64(j))
            source = k.index(k.at(block, component)) if kind == Kind.PERMUTATION else component
            value = read(source) if read else k.read(self.place(self.x, sender, source, column), vector)
            value = value if weight is None else k.fmul(value, weight, flags=["contract"])
            if kind != Kind.MATRIX:
                totals[j] = k.fadd(totals[j], value, flags=["contract"])
                continue
            for i in range(len(onto)):
                totals[i] = k.sum_of_products([(k.splat(k.load(self.entry(block, i, j)), vector), value)], totals[i])
        return totals


class _Walk(Carrier):
    """Builds a kernel that walks edges with one term.

    The kernel takes the given arguments, and then the senders' packed features, the term's first block, the stride
    between blocks, the edges' elements, the links and their number.
    """

    def __init__(self, shape: Shape, *types: ir.Type) -> None:
        reals = REAL[shape.itemsize].as_pointer()
        k = Kernel(
            *types, reals, INDICES if shape.kind == Kind.PERMUTATION else reals, I64, I64.as_pointer(), INDICES, I64
        )
        *self.arguments, x, blocks, stride, elements, self.links, count = k.arguments
        self.final = k.sub(count, I64(1))
        super().__init__(k, shape, x, blocks, stride, elements, shape.dim * shape.channels)

    @contextmanager
    def edges(
        self, start: ir.Value, stop: ir.Value, weights: ir.Value | None = None
    ) -> Iterator[tuple[ir.Value, ir.Value]]:
        """A loop over the senders and numbers of the edges in a run of links, which asks for later ones' data."""
        k = self.k
        itemsize, dim, channels, kind, _ = self.shape
        with k.loop(k.index(start), k.index(stop)) as position:
            ahead = k.at(self.links, k.minimum(k.add(position, I64(LOOKAHEAD)), self.final), 2)
            later = k.index(k.at(ahead, 1))
            if dim * channels > 4:  # Narrower features fit in the cache.
                k.prefetch(k.at(self.x, k.index(ahead), dim * channels), min(dim * channels * itemsize, 512))
            if kind == Kind.MATRIX:
                k.prefetch(self.block(later), min(dim * dim * itemsize, 512))
            if kind == Kind.PERMUTATION:
                k.prefetch(k.at(self.elements, later), 1)
            if weights is not None:
                k.prefetch(k.at(weights, later), 1)
            link = k.at(self.links, position, 2)
            yield k.index(link), k.index(k.at(link, 1))


@functools.cache
def transport_kernel(shape: Shape, weighted: bool) -> int:
    """``out[v] = Σ weight[e] block[e] @ x[u]`` over the run of links that row v has. The sum stays in registers."""
    reals = REAL[shape.itemsize].as_pointer()
    walk = _Walk(shape, reals, reals, INDICES, INDICES)
    k = walk.k
    out, weights, starts, stops = walk.arguments
    with k.loop(k.first, k.last) as node:
        for top, height, column, vector in walk.tiles():
            sums = [k.zeroed(vector) for _ in range(height)]
            with walk.edges(k.at(starts, node), k.at(stops, node), weights if weighted else None) as (sender, edge):
                weight = k.splat(k.load(k.at(weights, edge)), vector) if weighted else None
                values = walk.turn(sender, edge, top, column, [k.load(total) for total in sums], weight)
                for total, value in zip(sums, values, strict=True):
                    k.store(value, total)
            for i, total in enumerate(sums):
                k.write(k.load(total), walk.place(out, node, k.add(top, I64(i)), column))
    return k.compile()


@functools.cache
def edge_sum_kernel(shape: Shape, subtract: bool) -> int:
    """Adds to ``out[e]`` the inner product of ``y[v]`` and ``block[e] @ x[u]``, or their squared distance."""
    reals = REAL[shape.itemsize].as_pointer()
    walk = _Walk(shape, reals, reals, INDICES)
    k = walk.k
    out, y, pointer = walk.arguments
    total = k.variable(walk.real)
    with (
        k.loop(k.first, k.last) as node,
        walk.edges(k.at(pointer, node), k.at(k.at(pointer, node), 1), out) as (sender, edge),
    ):
        k.store(k.load(k.at(out, edge)), total)
        for top, height, column, vector in walk.tiles():
            carried = walk.turn(sender, edge, top, column, [vector([-0.0] * vector.count)] * height, None)
            pairs = []
            for i, value in enumerate(carried):
                own = k.read(walk.place(y, node, k.add(top, I64(i)), column), vector)
                pairs.append((k.fsub(own, value),) * 2 if subtract else (own, value))
            k.store(k.fadd(k.load(total), k.sum_lanes(k.sum_of_products(pairs))), total)
        k.store(k.load(total), k.at(out, edge))
    return k.compile()


@functools.cache
def outer_kernel(shape: Shape) -> int:
    """Adds ``y[v] @ x[u].T`` to the block of every edge from u to v."""
    reals = REAL[shape.itemsize].as_pointer()
    walk = _Walk(shape, reals, reals, INDICES)
    k = walk.k
    _, y, pointer = walk.arguments
    sums = [k.variable(walk.real) for _ in range(shape.dim)]
    with (
        k.loop(k.first, k.last) as node,
        walk.edges(k.at(pointer, node), k.at(k.at(pointer, node), 1)) as (sender, edge),
        k.loop(0, shape.dim) as i,
    ):
        entries = [walk.entry(walk.block(edge), i, j) for j in range(shape.dim)]
        for total, entry in zip(sums, entries, strict=True):
            k.store(k.load(entry), total)
        for column, width in runs_of(k, shape.channels, 4 * registers(shape.itemsize)[1]):
            vector = ir.VectorType(walk.real, width)
            own = k.read(walk.place(y, node, i, column), vector)
            for j, total in enumerate(sums):
                products = k.fmul(own, k.read(walk.place(walk.x, sender, j, column), vector))
                k.store(k.fadd(k.load(total), k.sum_lanes(products)), total)
        for total, entry in zip(sums, entries, strict=True):
            k.store(k.load(total), entry)
    return k.compile()


@functools.cache
def repack_kernel(itemsize: int, dim: int, channels: int, to_flat: bool) -> int:
    """Copies one term of each row between the flat layout and the packed one. Each has its rows' stride."""
    real = REAL[itemsize]
    k = Kernel(real.as_pointer(), I64, real.as_pointer(), I64)
    flat, stride, packed, pitch = k.arguments
    with k.loop(k.first, k.last) as node:
        for column, width in runs_of(k, channels, 8 if dim == 1 else 1):
            vector = ir.VectorType(real, width)
            for i in range(dim):
                in_flat = k.at(k.at(k.at(flat, k.mul(node, stride)), column, dim), i)
                in_packed = k.at(k.at(k.at(packed, k.mul(node, pitch)), column), i, channels)
                source, target = (in_packed, in_flat) if to_flat else (in_flat, in_packed)
                k.write(k.read(source, vector), target)
    return k.compile()
