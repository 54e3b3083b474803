"""The CUDA back end, in Triton. It has the CPU back end's functions for edges, and sums in float32.

One program walks one node's edges in order, so there are no atomic additions and every run gives the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_IDENTITY, _DENSE, _PERMUTATION = (tl.constexpr(kind) for kind in range(3))


@triton.jit
def _load(
    features: tl.tensor,
    node: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    wanted: tl.tensor,
) -> tl.tensor:
    offsets = node.to(tl.int64) * DIM * CHANNELS + rows[:, None] * CHANNELS + columns[None, :]
    return tl.load(features + offsets, wanted[:, None] & (columns < CHANNELS)[None, :], other=0).to(tl.float32)


@triton.jit
def _carried(
    x: tl.tensor,
    blocks: tl.tensor,
    sender: tl.tensor,
    edge: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    KIND: tl.constexpr,
) -> tl.tensor:
    """``block[edge] @ x[sender]``, for these columns."""
    wanted, sources = rows < DIM, rows
    if KIND == _PERMUTATION:
        sources = tl.load(blocks + edge * DIM + rows, wanted, other=0)
    value = _load(x, sender, sources, columns, DIM, CHANNELS, wanted)
    if KIND == _DENSE:
        offsets = edge * DIM * DIM + rows[:, None] * down + rows[None, :] * across
        block = tl.load(blocks + offsets, wanted[:, None] & wanted[None, :], other=0)
        value = tl.sum(block[:, :, None] * value[None, :, :], 1)
    return value


@triton.jit
def _transport(
    out: tl.tensor,
    x: tl.tensor,
    blocks: tl.tensor,
    weights: tl.tensor,
    pointer: tl.tensor,
    links: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    KIND: tl.constexpr,
    WEIGHTED: tl.constexpr,
) -> None:
    node, rows, columns = tl.program_id(0), tl.arange(0, ROWS), tl.program_id(1) * TILE + tl.arange(0, TILE)
    position, stop = tl.load(pointer + node).to(tl.int64), tl.load(pointer + node + 1)
    total = tl.zeros((ROWS, TILE), tl.float32)
    while position < stop:
        sender, edge = tl.load(links + 2 * position), tl.load(links + 2 * position + 1).to(tl.int64)
        value = _carried(x, blocks, sender, edge, rows, columns, down, across, DIM, CHANNELS, KIND)
        if WEIGHTED:
            value *= tl.load(weights + edge)
        total += value
        position += 1
    offsets = node.to(tl.int64) * DIM * CHANNELS + rows[:, None] * CHANNELS + columns[None, :]
    tl.store(out + offsets, total.to(out.dtype.element_ty), (rows < DIM)[:, None] & (columns < CHANNELS)[None, :])


@triton.jit
def _edge_sum(
    out: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    blocks: tl.tensor,
    pointer: tl.tensor,
    links: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    KIND: tl.constexpr,
    SUBTRACT: tl.constexpr,
) -> None:
    node, rows = tl.program_id(0), tl.arange(0, ROWS)
    position, stop = tl.load(pointer + node).to(tl.int64), tl.load(pointer + node + 1)
    while position < stop:
        sender, edge = tl.load(links + 2 * position), tl.load(links + 2 * position + 1).to(tl.int64)
        total = tl.zeros((ROWS, TILE), tl.float32)
        for first in tl.static_range(0, CHANNELS, TILE):
            columns = first + tl.arange(0, TILE)
            own = _load(y, node, rows, columns, DIM, CHANNELS, rows < DIM)
            value = _carried(x, blocks, sender, edge, rows, columns, down, across, DIM, CHANNELS, KIND)
            total += (own - value) * (own - value) if SUBTRACT else own * value
        tl.store(out + edge, tl.sum(total))
        position += 1


@triton.jit
def _outer(
    out: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    pointer: tl.tensor,
    links: tl.tensor,
    DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    node, rows = tl.program_id(0), tl.arange(0, ROWS)
    position, stop, wanted = tl.load(pointer + node).to(tl.int64), tl.load(pointer + node + 1), rows < DIM
    while position < stop:
        sender, edge = tl.load(links + 2 * position), tl.load(links + 2 * position + 1).to(tl.int64)
        total = tl.zeros((ROWS, ROWS), tl.float32)
        for first in tl.static_range(0, CHANNELS, TILE):
            columns = first + tl.arange(0, TILE)
            left = _load(y, node, rows, columns, DIM, CHANNELS, wanted)
            total += tl.sum(left[:, None, :] * _load(x, sender, rows, columns, DIM, CHANNELS, wanted)[None, :, :], 2)
        tl.store(out + edge * DIM * DIM + rows[:, None] * DIM + rows[None, :], total, wanted[:, None] & wanted[None, :])
        position += 1


def sort(out: list[Tensor], sender: Tensor, receiver: Tensor) -> None:
    for pointer, links, keys, others in zip(out[::2], out[1::2], (receiver, sender), (sender, receiver), strict=False):
        keys, order = keys.sort(stable=True)
        pointer.copy_(torch.searchsorted(keys, torch.arange(len(pointer), device=keys.device)))
        links.copy_(torch.stack([others[order], order], 1))


def transport(
    out: Tensor, x: Tensor, block: Tensor | None, weight: Tensor | None, pointer: Tensor, links: Tensor
) -> None:
    if not len(links):
        out.zero_()
        return
    (blocks, strides, kind), shape = _describe(block, x), _shape(x)
    with torch.cuda.device_of(x):
        _transport[len(out), triton.cdiv(x.size(2), shape["TILE"])](
            out,
            x,
            blocks,
            x if weight is None else weight,
            pointer,
            links,
            *strides,
            **shape,
            KIND=kind,
            WEIGHTED=weight is not None,
        )


def edge_sum(
    out: Tensor, y: Tensor, x: Tensor, block: Tensor | None, subtract: bool, pointer: Tensor, links: Tensor
) -> None:
    if len(links):
        blocks, strides, kind = _describe(block, x)
        with torch.cuda.device_of(x):
            _edge_sum[(len(y),)](out, y, x, blocks, pointer, links, *strides, **_shape(x), KIND=kind, SUBTRACT=subtract)


def outer(out: Tensor, y: Tensor, x: Tensor, pointer: Tensor, links: Tensor) -> None:
    if len(links):
        with torch.cuda.device_of(x):
            _outer[(len(y),)](out, y, x, pointer, links, **_shape(x))


def _shape(x: Tensor) -> dict[str, int]:
    """Tiles are powers of two, and small enough that a block's products with one stay in registers."""
    _, dim, channels = x.shape
    rows = triton.next_power_of_2(dim)
    tile = min(triton.next_power_of_2(channels), 128, max(2, 1024 // rows**2))
    return {"DIM": dim, "CHANNELS": channels, "ROWS": rows, "TILE": tile, "num_warps": 1 if rows <= 8 else 4}


def _describe(block: Tensor | None, x: Tensor) -> tuple[Tensor, tuple[int, int], int]:
    """The array that a kernel reads, the strides within one block, and its kind."""
    if block is None:
        return x, (0, 0), _IDENTITY.value
    if not block.is_floating_point():
        return (block.argsort(1).int() if block.size(1) > 1 else block).contiguous(), (0, 0), _PERMUTATION.value
    if not block.is_contiguous() and block.mT.is_contiguous():
        return block, (1, x.size(1)), _DENSE.value
    return block.contiguous(), (x.size(1), 1), _DENSE.value
