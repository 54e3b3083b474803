"""The steps of a whole layer on the CPU. They trust their arguments.

Here a node's packed terms lie side by side in one row, so that an edge reads one run of memory.
"""

import functools
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from llvmlite import ir

from .._action import Kind, Term
from .._runtime import LINE
from ._jit import BYTES, I32, I64, INDICES, REAL, Kernel, padded, registers
from ._kernels import LOOKAHEAD, Carrier, Shape, runs_of


class _Tile(NamedTuple):
    """Some components and channels of the term at ``place``, whose sums take so many ``registers``."""

    place: int
    top: int
    height: int
    column: int
    width: int
    registers: int


@functools.cache
def gather_kernel(
    itemsize: int, terms: tuple[Term, ...], pitch: int, transposed: bool, weighted: bool, staged: int
) -> int:
    """`transport_kernel` for all the terms. One walk over a node's links serves as many as the registers can hold.

    ``staged`` is the width of the table, if `staging_kernel` has made that for these nodes, and otherwise 0.
    """
    real = REAL[itemsize]
    reals = real.as_pointer()
    k = Kernel(reals, reals, INDICES, INDICES, I64, reals, reals, I64, I64.as_pointer(), INDICES, I64)
    out, x, pointer, links, count, weights, matrices, stride, elements, sources, source_stride = k.arguments
    available, lanes = registers(itemsize)
    step = lanes if staged else 1
    final = k.sub(count, I64(1))
    origin = k.index(pointer)

    carriers = []
    for term in terms:
        shape = Shape(itemsize, term.dim, term.channels, term.kind, transposed and term.kind == Kind.MATRIX)
        if term.kind == Kind.PERMUTATION:
            table = k.at(sources, term.offset + transposed * term.dim), source_stride
        else:
            table = k.at(matrices, term.offset, step), I64(1) if staged else stride
        carriers.append(Carrier(k, shape, k.at(x, term.column), *table, elements, pitch, step))

    def prefetch(position: ir.Value) -> None:
        link = k.at(links, k.minimum(k.add(position, I64(LOOKAHEAD)), final), 2)
        edge = k.index(k.at(link, 1))
        if pitch > 4:  # Narrower features fit in the cache.
            k.prefetch(k.at(x, k.index(link), pitch), min(pitch * itemsize, 1024))
        ends = [term.offset + term.dim**2 for term in terms if term.kind == Kind.MATRIX]
        if ends and not staged:
            k.prefetch(k.at(matrices, k.mul(edge, stride)), min(max(ends) * itemsize, 1024))
        if any(term.kind == Kind.PERMUTATION for term in terms):
            k.prefetch(k.at(elements, edge), 1)
        if weighted:
            k.prefetch(k.at(weights, edge), 1)

    def place_in_table(position: ir.Value) -> ir.Value:
        number = k.sub(position, origin)
        lane = k.and_(number, I64(lanes - 1))
        return k.add(k.mul(k.sub(number, lane), I64(staged)), lane)

    with k.loop(k.first, k.last) as node:
        for walk, tiles in enumerate(_plan_walks(carriers, available - 4, lanes)):
            vectors = [ir.VectorType(real, padded(tile.width)) for tile in tiles]
            sums = [[k.zeroed(vector) for _ in range(tile.height)] for tile, vector in zip(tiles, vectors, strict=True)]
            with k.loop(k.index(k.at(pointer, node)), k.index(k.at(k.at(pointer, node), 1))) as position:
                if walk == 0:
                    prefetch(position)
                sender = k.index(k.at(links, position, 2))
                edge = k.index(k.at(k.at(links, position, 2), 1))
                row = place_in_table(position) if staged else edge
                for tile, vector, totals in zip(tiles, vectors, sums, strict=True):
                    weight = k.splat(k.load(k.at(weights, edge)), vector) if weighted else None
                    before = [k.load(total) for total in totals]
                    read = functools.partial(_read_tile, carriers[tile.place], tile, sender)
                    after = carriers[tile.place].turn(
                        sender, row, I64(tile.top), I64(tile.column), before, weight, read
                    )
                    for total, value in zip(totals, after, strict=True):
                        k.store(value, total)
            for tile, totals in zip(tiles, sums, strict=True):
                term_out = k.at(out, terms[tile.place].column)
                for i, total in enumerate(totals):
                    place = carriers[tile.place].place(term_out, node, tile.top + i, I64(tile.column))
                    k.write_first(k.load(total), place, tile.width)
    return k.compile()


def _read_tile(carrier: Carrier, tile: _Tile, sender: ir.Value, component: ir.Value) -> ir.Value:
    return carrier.k.read_padded(carrier.place(carrier.x, sender, component, I64(tile.column)), tile.width)


def _cut_into_vectors(count: int, widest: int, lanes: int) -> Iterator[tuple[int, int]]:
    """The starts and widths of runs that are powers of two, but for a last one that fills less than a register."""
    start = 0
    while rest := min(count - start, widest):
        width = rest if rest <= lanes else 1 << (rest.bit_length() - 1)
        yield start, width
        start += width


def _plan_walks(carriers: list[Carrier], room: int, lanes: int) -> list[list[_Tile]]:
    walks: list[list[_Tile]] = [[]]
    for place, carrier in enumerate(carriers):
        _, dim, channels, _, _ = carrier.shape
        runs = _cut_into_vectors(channels, carrier.widest, lanes)
        for (column, width), top in product(runs, range(0, dim, carrier.height)):
            height = min(carrier.height, dim - top)
            tile = _Tile(place, top, height, column, width, height * -(-width // lanes))
            if walks[-1] and sum(other.registers for other in walks[-1]) + tile.registers > room:
                walks.append([])
            walks[-1].append(tile)
    return walks


@functools.cache
def product_kernel(itemsize: int, columns: int) -> int:
    """``c += a @ b``. The rows of all three have a stride, and so have the columns of ``a``."""
    real = REAL[itemsize]
    reals = real.as_pointer()
    k = Kernel(reals, I64, reals, I64, I64, reals, I64, I64, I64)
    c, c_stride, a, a_stride, a_step, b, b_stride, rows, depth = k.arguments
    available, lanes = registers(itemsize)

    def add_block(top: ir.Value, height: int, column: ir.Value, width: int) -> None:
        numbers = [k.add(top, I64(i)) for i in range(height)]
        runs = list(_cut_into_vectors(width, width, lanes))
        lefts = [k.at(a, k.mul(number, a_stride)) for number in numbers]
        sums = [[k.zeroed(ir.VectorType(real, padded(count))) for _, count in runs] for _ in numbers]
        with k.loop(0, depth) as inner:
            row = k.at(k.at(b, k.mul(inner, b_stride)), column)
            rights = [k.read_padded(k.at(row, start), count) for start, count in runs]
            along = k.mul(inner, a_step)
            for left, totals in zip(lefts, sums, strict=True):
                entry = k.load(k.at(left, along))
                for right, total in zip(rights, totals, strict=True):
                    k.store(k.sum_of_products([(k.splat(entry, right.type), right)], k.load(total)), total)
        for number, totals in zip(numbers, sums, strict=True):
            for (start, count), total in zip(runs, totals, strict=True):
                place = k.at(k.at(k.at(c, k.mul(number, c_stride)), column), start)
                k.write_first(k.fadd(k.read_padded(place, count), k.load(total)), place, count)

    for column, width in runs_of(k, columns, lanes * available // 8):
        height = 8 if 8 * -(-width // lanes) <= available // 2 else 4
        whole = k.and_(rows, I64(-height))
        with k.loop(0, whole, height) as top:
            add_block(top, height, column, width)
        with k.loop(whole, rows) as top:
            add_block(top, 1, column, width)
    return k.compile()


@functools.cache
def mean_kernel(itemsize: int, columns: int) -> int:
    """Divides each row by its node's number of links, if it has any."""
    real = REAL[itemsize]
    k = Kernel(real.as_pointer(), I64, INDICES)
    out, pitch, pointer = k.arguments
    with k.loop(k.first, k.last) as node:
        degree = _degree(k, pointer, node)
        with k.if_then(k.icmp_signed(">", degree, I64(1))):
            share = k.fdiv(real(1), k.sitofp(degree, real))
            for column, width in runs_of(k, columns, 64):
                vector = ir.VectorType(real, width)
                place = k.at(k.at(out, k.mul(node, pitch)), column)
                k.write(k.fmul(k.read(place, vector), k.splat(share, vector)), place)
    return k.compile()


@functools.cache
def alone_kernel(itemsize: int, by_mask: bool) -> int:
    """Adds its own row to each node that a mask marks or, given a pointer, that has no links."""
    reals = REAL[itemsize].as_pointer()
    k = Kernel(reals, reals, I64, I64, BYTES if by_mask else INDICES)
    out, own, pitch, width, marks = k.arguments
    with k.loop(k.first, k.last) as node:
        if by_mask:
            is_alone = k.trunc(k.load(k.at(marks, node)), ir.IntType(1))
        else:
            is_alone = k.icmp_signed("==", _degree(k, marks, node), I64(0))
        with k.if_then(is_alone), k.loop(0, width) as column:
            place = k.add(k.mul(node, pitch), column)
            k.store(k.fadd(k.load(k.at(out, place)), k.load(k.at(own, place))), k.at(out, place))
    return k.compile()


def _degree(k: Kernel, pointer: ir.Value, node: ir.Value) -> ir.Value:
    return k.sub(k.index(k.at(k.at(pointer, node), 1)), k.index(k.at(pointer, node)))


@functools.cache
def clear_kernel() -> int:
    """Zeroes rows of so many bytes."""
    k = Kernel(BYTES, I64)
    out, size = k.arguments
    k.clear(out, k.mul(k.last, size))
    return k.compile()


@functools.cache
def sparse_kernel(itemsize: int) -> int:
    """``out[to[i]] += factor[i] * x[of[i]]``, which makes matrices of weights, or the weights' gradient of theirs."""
    reals = REAL[itemsize].as_pointer()
    k = Kernel(reals, INDICES, reals, INDICES, reals, I64)
    out, to, x, of, factors, count = k.arguments
    with k.loop(0, count) as i:
        place = k.at(out, k.index(k.at(to, i)))
        summand = k.load(k.at(factors, i)), k.load(k.at(x, k.index(k.at(of, i))))
        k.store(k.sum_of_products([summand], k.load(place)), place)
    return k.compile()


@functools.cache
def fold_kernel(itemsize: int) -> int:
    """Adds the later rows to the first, in order. Each is a whole number of the cache's lines."""
    vector = ir.VectorType(REAL[itemsize], LINE // itemsize)
    k = Kernel(vector.element.as_pointer(), I64, I64)
    first, width, count = k.arguments
    with k.loop(1, count) as row, k.loop(0, width, vector.count) as column:
        total = k.at(first, column)
        k.write(k.fadd(k.read(total, vector), k.read(k.at(total, k.mul(row, width)), vector)), total)
    return k.compile()


@functools.cache
def narrowing_kernel() -> int:
    """Copies node numbers into int32. Those out of range become 0, and set a flag."""
    k = Kernel(INDICES, I64.as_pointer(), I64, I64, I64, INDICES)
    out, index, stride, count, nodes, flag = k.arguments
    with k.loop(0, count) as edge:
        node = k.load(k.at(index, k.mul(edge, stride)))
        k.store(k.trunc(node, I32), k.at(out, edge))
        with k.if_then(k.icmp_unsigned(">=", node, nodes), likely=False):
            k.store(I32(0), k.at(out, edge))
            k.store(I32(1), flag)
    return k.compile()
