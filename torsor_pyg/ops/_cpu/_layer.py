"""Running a whole layer on the CPU: the room, the addresses, and how the nodes are shared out."""

import array
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._edges import MAX_INDEX, Edges
from .._layer import Layer, LayerGraph
from .._runtime import FEW_EDGES, HUB, LINE, empty
from ._kernels import sort_kernel
from ._launch import count_threads, launch
from ._layer_kernels import narrowing_kernel
from ._layer_plan import Plan, Variant
from ._program import FIRST_FREE, ROWS, At, Program, Stage, Step, Team

_MOST_PIECES = 128
_MOST_PARTIAL_SUMS = 2**21  # The numbers that all the pieces' gradients to the matrices may hold.
_NODE_WORK = 8  # A node's products take about as long as so many of its edges.


class Shares(NamedTuple):
    """The pieces that threads take, which depend on the graph alone, and the most edges that a chunk has."""

    cuts: Sequence[int]
    most_edges: int
    work: int


def sort(edge_index: Tensor, sender: int, nodes: int, back: bool) -> Edges | None:
    count = edge_index.size(1)
    if max(count, nodes) > MAX_INDEX:
        return None
    sizes = [count, count, nodes + 1, 2 * count, (nodes + 1) * back, 2 * count * back]
    room = empty(edge_index, sum(sizes), dtype=torch.int32)
    parts = room.split_with_sizes(sizes)
    addresses = list(map(Tensor.data_ptr, parts))
    row_step, edge_step = edge_index.stride()
    rows = edge_index.data_ptr(), edge_index.data_ptr() + 8 * row_step
    is_out_of_range = array.array("i", [0])
    slots = [
        0,
        0,
        *addresses,
        rows[sender],
        rows[1 - sender],
        edge_step,
        count,
        nodes,
        is_out_of_range.buffer_info()[0],
    ]
    is_large = count_threads(8 * count) > 1
    _sorting(is_large).run(slots, Team(1, (0, 1 + back)))
    if is_large:
        launch([(sort_kernel(), *addresses[2:], *addresses[:2], count, nodes + 1, nodes + 1)], 1 + back, 8 * count)
    if is_out_of_range[0]:
        return None
    return Edges(*parts) if back else Edges(*parts)._replace(back_pointer=None, back_links=None)


@functools.cache
def _sorting(narrow_only: bool) -> Program:
    """Its rows are the two directions, which a large graph leaves to a thread each."""
    senders, receivers, *sides, sent, received, step, count, nodes, flag = map(At, range(FIRST_FREE, FIRST_FREE + 12))
    steps: list[Step] = [
        (narrowing_kernel(), senders, sent, step, count, nodes, flag),
        (narrowing_kernel(), receivers, received, step, count, nodes, flag),
        (sort_kernel(), *sides, senders, receivers, count, nodes.plus(1), nodes.plus(1)),
    ]
    return Program([Stage(steps[:2] if narrow_only else steps)])


def share_out(layer: Layer, edges: Edges) -> Shares | None:
    """None if a node has so many edges that its sum must be cut into pieces."""
    nodes = edges.pointer.size(0) - 1
    count = edges.sender.size(0)
    work = count * layer.edge_work + nodes * layer.size
    chunks = -(-nodes // ROWS)
    pieces = max(1, min(chunks // 2, _MOST_PIECES, _MOST_PARTIAL_SUMS // layer.size))
    if count <= FEW_EDGES:
        return Shares([chunks * piece // pieces * ROWS for piece in range(pieces)] + [nodes], count, work)

    pointers = [pointer.numpy() for pointer in (edges.pointer, edges.back_pointer) if pointer is not None]
    if max(np.diff(pointer).max() for pointer in pointers) >= HUB:
        return None
    most = max(np.diff(pointer[::ROWS], append=count).max() for pointer in pointers)
    before = pointers[0][:-1:ROWS] + _NODE_WORK * ROWS * np.arange(chunks)
    cuts = ROWS * before.searchsorted(np.arange(pieces) * before[-1] // pieces)
    return Shares([*cuts.tolist(), nodes], int(most), work)


def forward(
    layer: Layer, graph: LayerGraph, shares: Shares, x: Tensor, weights: Sequence[Tensor | None], learns: bool
) -> tuple[Tensor, Tensor | None]:
    """The output and, if the layer ``learns``, the transported features, packed."""
    x = x.contiguous()
    plan = _plan(layer, graph, x, learns)
    team = _team(plan, shares, x)
    nodes = x.size(0)
    out = empty(x, nodes, plan.width_out)
    carried = empty(x, nodes, plan.pitch) if learns else None
    room, (scratch, matrices, sent) = _room(x, plan, team, nodes)
    slots = [scratch, 0, x.data_ptr(), out.data_ptr(), sent, _address(carried), matrices, 0]
    slots += map(_address, weights)
    slots += _graph_slots(graph)

    plan.forward.run(slots, team)
    del room
    return out, carried


def backward(
    layer: Layer,
    graph: LayerGraph,
    shares: Shares,
    grad: Tensor,
    carried: Tensor | None,
    x: Tensor,
    weights: Sequence[Tensor | None],
    to_x: bool,
) -> list[Tensor | None]:
    """The gradients to x, if asked for, and to the weights, if the layer learns."""
    x = x.contiguous()
    grad = grad.contiguous()
    learns = carried is not None
    plan = _plan(layer, graph, x, learns)
    team = _team(plan, shares, x)
    grad_x = empty(x, *x.shape) if to_x else None
    grads = [torch.empty_like(weight) if learns and weight is not None else None for weight in weights]
    sums = x.new_zeros(len(team.cuts) - 1, plan.size * learns)
    room, (scratch, matrices, sent) = _room(x, plan, team, x.size(0) * to_x)
    slots = [scratch, sums.data_ptr(), x.data_ptr(), _address(grad_x), sent, _address(carried), matrices]
    slots.append(grad.data_ptr())
    slots += map(_address, weights)
    slots += _graph_slots(graph)
    slots += map(_address, grads)
    slots.append(len(team.cuts) - 1)
    (plan.backward if to_x else plan.backward_to_weights).run(slots, team)
    del room
    return [grad_x, *grads]


def _plan(layer: Layer, graph: LayerGraph, x: Tensor, learns: bool) -> Plan:
    _, action, coupled, weight, alone, by_degree = graph
    edges = tuple(action.layout), action.transposed, coupled, weight is not None, alone is not None, by_degree
    key = x.element_size(), *edges, learns
    return layer.plans.get(key) or layer.plans.setdefault(key, Plan(layer, Variant(*key)))


def _team(plan: Plan, shares: Shares, x: Tensor) -> Team:
    staged_edges = (shares.most_edges // LINE + 1) * LINE  # Whole vectors of them are written.
    scratch_size = plan.tile_bytes + staged_edges * plan.staged_bytes
    threads = min(count_threads(shares.work), len(shares.cuts) - 1)
    return Team(threads, shares.cuts, scratch_size, plan.size * x.element_size())


def _room(x: Tensor, plan: Plan, team: Team, senders: int) -> tuple[Tensor, tuple[int, int, int]]:
    """Memory for one pass, and where in it the threads' scratch, the matrices and what the nodes send begin."""
    itemsize = x.element_size()
    scratch_size = team.threads * team.scratch_size
    room = empty(x, scratch_size // itemsize + plan.size + senders * plan.pitch)
    scratch = room.data_ptr()
    matrices = scratch + scratch_size
    return room, (scratch, matrices, matrices + plan.size * itemsize)


def _graph_slots(graph: LayerGraph) -> list[int]:
    edges, (matrices, element, sources, _, _), _, weight, alone, _ = graph
    slots = [*map(_address, edges[2:]), edges.sender.size(0), _address(weight), _address(alone)]
    slots += (0, 0) if matrices is None else (matrices.data_ptr(), matrices.size(1))
    slots += (0, 0, 0) if sources is None else (_address(element), sources.data_ptr(), sources.size(1))
    return slots


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
