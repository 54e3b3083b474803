"""The CPU kernels for several weights on each edge. Their number K is an argument, so one kernel serves every K."""

import functools

from llvmlite import ir

from ._jit import I64, INDICES, REAL
from ._kernels import Shape, _Walk


def _in_fan(walk: _Walk, fan: ir.Value, width: ir.Value, *place: ir.Value) -> ir.Value:
    """The address of ``fan[node, component, slot, column]``."""
    k = walk.k
    node, component, slot, column = place
    row = k.add(k.mul(k.add(k.mul(node, I64(walk.shape.dim)), component), width), slot)
    return k.at(k.at(fan, row, walk.shape.channels), column)


@functools.cache
def fan_out_kernel(shape: Shape) -> int:
    """``out[v, :, k] = Σ weights[e, k] block[e] @ x[u]``. Each neighbour is turned once."""
    reals = REAL[shape.itemsize].as_pointer()
    walk = _Walk(shape, reals, reals, I64, INDICES, INDICES)
    k = walk.k
    out, weights, width, starts, stops = walk.arguments
    with k.loop(k.first, k.last) as node:
        for top, height, column, vector in walk.tiles():
            components = [k.add(top, I64(i)) for i in range(height)]
            with k.loop(0, width) as slot:
                for component in components:
                    k.write(vector(None), _in_fan(walk, out, width, node, component, slot, column))
            with walk.edges(k.at(starts, node), k.at(stops, node)) as (sender, edge):
                carried = walk.turn(sender, edge, top, column, [vector([-0.0] * vector.count)] * height, None)
                with k.loop(0, width) as slot:
                    weight = k.splat(k.load(k.at(weights, k.add(k.mul(edge, width), slot))), vector)
                    for component, value in zip(components, carried, strict=True):
                        total = _in_fan(walk, out, width, node, component, slot, column)
                        k.write(k.sum_of_products([(weight, value)], k.read(total, vector)), total)
    return k.compile()


@functools.cache
def fan_in_kernel(shape: Shape) -> int:
    """``out[v] = Σ block[e] @ Σ weights[e, k] y[u, :, k]``."""
    reals = REAL[shape.itemsize].as_pointer()
    walk = _Walk(shape, reals, reals, I64, INDICES, INDICES)
    k = walk.k
    out, weights, width, starts, stops = walk.arguments

    def mix(sender: ir.Value, edge: ir.Value, component: ir.Value, column: ir.Value, vector: ir.VectorType) -> ir.Value:
        total = k.variable(vector)
        k.store(vector(None), total)
        with k.loop(0, width) as slot:
            weight = k.splat(k.load(k.at(weights, k.add(k.mul(edge, width), slot))), vector)
            value = k.read(_in_fan(walk, walk.x, width, sender, component, slot, column), vector)
            k.store(k.sum_of_products([(weight, value)], k.load(total)), total)
        return k.load(total)

    with k.loop(k.first, k.last) as node:
        for top, height, column, vector in walk.tiles():
            sums = [k.variable(vector) for _ in range(height)]
            for total in sums:
                k.store(vector(None), total)
            with walk.edges(k.at(starts, node), k.at(stops, node)) as (sender, edge):
                read = functools.partial(mix, sender, edge, column=column, vector=vector)
                values = walk.turn(sender, edge, top, column, [k.load(total) for total in sums], None, read)
                for total, value in zip(sums, values, strict=True):
                    k.store(value, total)
            for i, total in enumerate(sums):
                k.write(k.load(total), walk.place(out, node, k.add(top, I64(i)), column))
    return k.compile()


@functools.cache
def fan_sum_kernel(shape: Shape) -> int:
    """Adds to ``out[e, k]`` the inner product of ``y[v, :, k]`` and ``block[e] @ x[u]``."""
    reals = REAL[shape.itemsize].as_pointer()
    walk = _Walk(shape, reals, reals, I64, INDICES)
    k = walk.k
    out, y, width, pointer = walk.arguments
    with (
        k.loop(k.first, k.last) as node,
        walk.edges(k.at(pointer, node), k.at(k.at(pointer, node), 1)) as (sender, edge),
    ):
        for top, height, column, vector in walk.tiles():
            carried = walk.turn(sender, edge, top, column, [vector([-0.0] * vector.count)] * height, None)
            with k.loop(0, width) as slot:
                places = [_in_fan(walk, y, width, node, k.add(top, I64(i)), slot, column) for i in range(height)]
                pairs = [(k.read(place, vector), value) for place, value in zip(places, carried, strict=True)]
                total = k.at(out, k.add(k.mul(edge, width), slot))
                k.store(k.fadd(k.load(total), k.sum_lanes(k.sum_of_products(pairs))), total)
    return k.compile()
