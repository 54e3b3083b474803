"""The CUDA back end, in Triton.

Unsorted edges are added atomically. Sorted ones are walked by one program for each node, after other programs have
summed the long runs of hubs, so every run gives the same bits. A grid's first axis counts nodes or edges, which fit its
31 bits, and its second counts tiles of lanes.
"""

from typing import Any

import torch
import triton
from torch import Tensor

from .._action import Action, Kind
from .._couple import Coupling, split_table
from .._edges import Edges
from .._plain import sort as sort
from .._runtime import FEW_EDGES, HUB, PIECE
from . import _kernels
from ._tables import UNROLL, lane_table, products


def transport(
    x: list[Tensor], weight: Tensor | None, alone: Tensor | None, action: Action, edges: Edges
) -> list[Tensor]:
    (flat,) = x
    arguments = _carrying(flat, action)
    arguments |= {"weight": flat if weight is None else weight, "WEIGHTED": weight is not None}
    if edges.links is None or not edges.sender.size(0):
        return [_by_edge(flat, alone, edges, arguments)]
    return [_by_node(flat, alone, edges, arguments)]


def edge_sum(y: list[Tensor], x: list[Tensor], subtract: bool, action: Action, edges: Edges) -> Tensor:
    out = x[0].new_empty(edges.sender.size(0), dtype=torch.float32)
    arguments = _carrying(x[0], action) | _tile_of_edges(edges, x[0].size(1))
    grid = (triton.cdiv(out.size(0), arguments["EDGES"]),)
    _launch(_kernels.edge_sum, grid, out, y=y[0], SUBTRACT=subtract, **arguments)
    return out


def outer(y: list[Tensor], x: list[Tensor], columns: int, action: Action, edges: Edges) -> Tensor:
    out = x[0].new_zeros(edges.sender.size(0), columns, dtype=torch.float32)
    if action.transposed:
        y, x = x, y
        edges = edges._replace(sender=edges.receiver, receiver=edges.sender)
    for term in action.terms():
        if term.kind == Kind.MATRIX:
            tile = _tile_of_edges(edges, term.dim**2)
            grid = triton.cdiv(out.size(0), tile["EDGES"]), triton.cdiv(term.dim**2, tile["LANES"])
            shape = {"COLUMN": term.column, "OFFSET": term.offset, "DIM": term.dim, "CHANNELS": term.channels}
            _launch(_kernels.outer, grid, out, y=y[0], x=x[0], WIDTH=x[0].size(1), COLUMNS=columns, **shape, **tile)
    return out


def couple(a: Tensor, b: Tensor, coupling: Coupling) -> Tensor:
    size = coupling.table().shape[2]
    out = a.new_empty(a.size(0), size, size)
    a, b = (matrix if matrix.stride()[1:] == (matrix.size(2), 1) else matrix.contiguous() for matrix in (a, b))
    _couple_into(out, a, b, coupling)
    return out


def wigner_table(g: Tensor, couplings: tuple[Coupling, ...]) -> Tensor:
    degrees = [coupling.degree for coupling in couplings]
    table = g.new_empty(g.size(0), 9 + sum((2 * degree + 1) ** 2 for degree in degrees))
    matrices = split_table(table, degrees)
    matrices[0].copy_(g)
    for out, coupling in zip(matrices[1:], couplings, strict=True):
        _couple_into(out, matrices[coupling.factor - 1], matrices[0], coupling)
    return table


def _by_edge(x: Tensor, alone: Tensor | None, edges: Edges, arguments: dict[str, Any]) -> Tensor:
    count = edges.sender.size(0)
    width = x.size(1)
    if alone is None:
        out = x.new_zeros(edges.pointer.size(0) - 1, width, dtype=torch.float32)
    else:
        out = torch.where(alone[:, None], x, 0.0).float().contiguous()
    hub = HUB if count > FEW_EDGES else 0
    hub_sums = x.new_zeros(count // hub, width, dtype=torch.float64) if hub else out

    tile = _tile_of_edges(edges, width)
    grid = triton.cdiv(count, tile["EDGES"]), triton.cdiv(width, tile["LANES"])
    _launch(_kernels.by_edge, grid, out, hub_sums=hub_sums, pointer=edges.pointer, HUB=hub, **arguments, **tile)
    if hub:
        # In sorted order, the hub of row r would hold the last of the places from r * hub on. Unused rows are zero.
        places = torch.arange(hub - 1, count, hub, dtype=torch.int32, device=x.device)
        out.index_add_(0, torch.searchsorted(edges.pointer, places, right=True) - 1, hub_sums.float())
    return out.to(x.dtype)


def _by_node(x: Tensor, alone: Tensor | None, edges: Edges, arguments: dict[str, Any]) -> Tensor:
    count = edges.sender.size(0)
    width = x.size(1)
    out = x.new_empty(edges.pointer.size(0) - 1, width)
    lanes = max(32, min(128, triton.next_power_of_2(width)))
    tiles = triton.cdiv(width, lanes)
    piece = PIECE if count > FEW_EDGES else 0
    arguments = arguments | {"links": edges.links, "PIECE": piece, "LANES": lanes, "num_warps": lanes // 32}

    pieces = out
    if piece:
        pieces = x.new_empty(count // piece, width, dtype=torch.float32)
        _launch(_kernels.by_piece, (pieces.size(0), tiles), pieces, receivers=edges.receiver, **arguments)
    arguments |= {"alone": x if alone is None else alone.view(torch.uint8), "ALONE": alone is not None}
    _launch(_kernels.by_node, (out.size(0), tiles), out, pieces=pieces, pointer=edges.pointer, **arguments)
    return out


def _couple_into(out: Tensor, a: Tensor, b: Tensor, coupling: Coupling) -> None:
    sums = products(coupling)
    count = out.size(0)
    size = out.size(1) ** 2
    grid = triton.cdiv(count, 32), triton.cdiv(size, 32)
    tables = {"places": sums.places.like(out), "factors": sums.factors.like(out)}
    strides = {"out_stride": out.stride(0), "a_stride": a.stride(0), "b_stride": b.stride(0)}
    shape = {"SIZE": size, "TERMS": sums.terms, "UNROLL": sums.unroll, "EDGES": 32, "LANES": 32}
    _launch(_kernels.couple, grid, out, a=a, b=b, count=count, **tables, **strides, **shape)


def _carrying(x: Tensor, action: Action) -> dict[str, Any]:
    """The arguments that say how ``x`` is carried. ``x`` itself stands in for the arrays that are never read."""
    terms = action.terms()
    largest = max((term.dim for term in terms if term.kind == Kind.MATRIX), default=0)
    return {
        "x": x,
        "matrices": x if action.matrices is None else action.matrices,
        "element": x if action.element is None else action.element,
        "sources": x if action.sources is None else action.sources,
        "table": lane_table(terms, action.transposed).like(x),
        "WIDTH": x.size(1),
        "COLUMNS": 0 if action.matrices is None else action.matrices.size(1),
        "SOURCES": 0 if action.sources is None else action.sources.size(1),
        "LARGEST": largest,
        "UNROLL": max(1, min(largest, UNROLL)),
    }


def _tile_of_edges(edges: Edges, width: int) -> dict[str, Any]:
    """The arguments of a kernel whose programs take some edges each, in tiles of 1024 numbers."""
    lanes = max(8, min(128, triton.next_power_of_2(width)))
    ends = {"senders": edges.sender, "receivers": edges.receiver, "count": edges.sender.size(0)}
    return ends | {"EDGES": 1024 // lanes, "LANES": lanes, "num_warps": 4}


def _launch(kernel: Any, grid: tuple[int, ...], out: Tensor, **arguments: Any) -> None:
    if 0 not in grid:
        with torch.cuda.device_of(out):
            kernel[grid](out, **arguments)
