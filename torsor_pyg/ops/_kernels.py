"""The CPU kernels, each compiled for one shape of block. They trust their arguments; the ops check them.

Features are ``[N, dim, channels]``, so that channels fill the vector lanes. Edges come grouped by the node that
receives them: ``links[pointer[v]:pointer[v + 1]]`` holds a ``(neighbour, edge)`` pair for each edge into ``v``.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from llvmlite import ir

from ._jit import I32, I64, REAL, Kernel, registers

# Edges ahead to prefetch. Neighbours and blocks are read in random order, and the loop would wait on each.
_LOOKAHEAD = 12


@functools.cache
def sort_kernel() -> Callable[..., None]:
    """The placing pass of a stable counting sort. ``cursor[v]`` starts as the position of the first edge into v."""
    k = Kernel(I32, I32, I64, I64)
    links, cursor, sender, receiver = k.pointers
    with k.loop(k.first, k.last) as edge:
        slot = k.at(cursor, k.load(k.at(receiver, edge)))
        link = k.at(links, k.index(slot), 2)
        k.store(k.add(k.load(slot), I32(1)), slot)
        k.store(k.trunc(k.load(k.at(sender, edge)), I32), link)
        k.store(k.trunc(edge, I32), k.at(link, 1))
    return k.compile()


def _tiles(k: Kernel, channels: int, widest: int) -> Iterator[tuple[ir.Value, int]]:
    """Emit the caller's code for runs of ``widest`` channels, then once more for the rest."""
    whole = channels - channels % widest
    if whole:
        with k.loop(0, whole, widest) as column:
            yield column, widest
    if channels > whole:
        yield I64(whole), channels - whole


@functools.cache
def transport_kernel(
    itemsize: int, dim: int, channels: int, strides: tuple[int, int] | None, weighted: bool
) -> Callable[..., None]:
    """``out[v] = Σ weight[e] block[e] @ x[u]``, with the sum in registers. No ``strides`` means identity blocks."""
    real = REAL[itemsize]
    k = Kernel(real, real, real, real, I32, I32)
    out, x, blocks, weights, pointer, links = k.pointers
    count, lanes = registers(itemsize)
    final = k.sub(k.index(k.at(pointer, k.last)), I64(1))
    with k.loop(k.first, k.last) as node:
        start, stop = k.index(k.at(pointer, node)), k.index(k.at(k.at(pointer, node), 1))
        for column, width in _tiles(k, channels, lanes * max(1, min(8, (count - 2) // (dim + 1)))):
            vector = ir.VectorType(real, width)
            sums = [k.variable(vector) for _ in range(dim)]
            for total in sums:
                k.store(vector(None), total)
            with k.loop(start, stop) as position:
                ahead = k.at(links, k.minimum(k.add(position, I64(_LOOKAHEAD)), final), 2)
                upcoming = k.at(k.at(x, k.index(ahead), dim * channels), column)
                if width == channels:
                    k.prefetch(upcoming, dim * channels * itemsize)
                if strides:
                    k.prefetch(k.at(blocks, k.index(k.at(ahead, 1)), dim * dim), dim * dim * itemsize)

                link = k.at(links, position, 2)
                row, edge = k.at(k.at(x, k.index(link), dim * channels), column), k.index(k.at(link, 1))
                block = k.at(blocks, edge, dim * dim)
                for j in range(dim):
                    value = k.read(k.at(row, j, channels), vector)
                    if weighted:
                        value = k.fmul(value, k.splat(k.load(k.at(weights, edge)), vector))
                    if strides is None:
                        k.store(k.fadd(k.load(sums[j]), value), sums[j])
                        continue
                    for i, total in enumerate(sums):
                        entry = k.splat(k.load(k.at(block, i * strides[0] + j * strides[1])), vector)
                        k.store(k.sum_of_products([(entry, value)], k.load(total)), total)
            for i, total in enumerate(sums):
                k.write(k.load(total), k.at(k.at(k.at(out, node, dim * channels), column), i, channels))
    return k.compile()


@functools.cache
def permute_kernel(itemsize: int, dim: int, channels: int, inverse: bool, weighted: bool) -> Callable[..., None]:
    """``out[v, i] = Σ weight[e] x[u, sources[e, i]]``, or the same with the inverse permutations."""
    real = REAL[itemsize]
    k = Kernel(real, real, I32, real, I32, I32)
    out, x, sources, weights, pointer, links = k.pointers
    with k.loop(k.first, k.last) as node:
        row = k.at(out, node, dim * channels)
        with k.loop(0, dim * channels) as i:
            k.store(real(0), k.at(row, i))
        start, stop = k.index(k.at(pointer, node)), k.index(k.at(k.at(pointer, node), 1))
        with k.loop(start, stop) as position:
            link = k.at(links, position, 2)
            other, edge = k.at(x, k.index(link), dim * channels), k.index(k.at(link, 1))
            weight = k.load(k.at(weights, edge)) if weighted else real(1)
            with k.loop(0, dim) as i:
                j = k.index(k.at(k.at(sources, edge, dim), i))
                source, target = k.at(other, i if inverse else j, channels), k.at(row, j if inverse else i, channels)
                for column, width in _tiles(k, channels, 4 * registers(itemsize)[1]):
                    vector, total = ir.VectorType(real, width), k.at(target, column)
                    term = k.splat(weight, vector), k.read(k.at(source, column), vector)
                    k.write(k.sum_of_products([term], k.read(total, vector)), total)
    return k.compile()


@functools.cache
def outer_kernel(itemsize: int, dim: int, channels: int) -> Callable[..., None]:
    """``out[e] = y[v] @ x[u].T`` for every edge e from u to v."""
    real = REAL[itemsize]
    k = Kernel(real, real, real, I32, I32)
    out, y, x, pointer, links = k.pointers
    lanes = registers(itemsize)[1]
    with k.loop(k.first, k.last) as node:
        start, stop = k.index(k.at(pointer, node)), k.index(k.at(k.at(pointer, node), 1))
        with k.loop(start, stop) as position, k.loop(0, dim) as i:
            link = k.at(links, position, 2)
            left, right = k.at(k.at(y, node, dim * channels), i, channels), k.at(x, k.index(link), dim * channels)
            result = k.at(k.at(out, k.index(k.at(link, 1)), dim * dim), i, dim)
            sums = [k.variable(real) for _ in range(dim)]
            for total in sums:
                k.store(real(0), total)
            for column, width in _tiles(k, channels, 4 * lanes):
                vector = ir.VectorType(real, width)
                value = k.read(k.at(left, column), vector)
                for j, total in enumerate(sums):
                    products = k.fmul(value, k.read(k.at(k.at(right, column), j, channels), vector))
                    k.store(k.fadd(k.load(total), k.sum_lanes(products)), total)
            for j, total in enumerate(sums):
                k.store(k.load(total), k.at(result, j))
    return k.compile()


@functools.cache
def couple_kernel(
    itemsize: int, shape: tuple[int, int, int], table: bytes, *strides: tuple[int, int]
) -> Callable[..., None]:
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
            for source, tile, size, (down, across) in zip(inputs, tiles, shape, strides, strict=False):
                matrix, target = k.at(source, edge, size * size), k.at(tile, lane)
                for i, j in product(range(size), repeat=2):
                    k.store(k.load(k.at(matrix, i * down + j * across)), k.at(target, i * size + j, lanes))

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
