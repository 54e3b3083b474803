"""The CPU back end: for each term it picks a kernel, and runs them together on torch's number of threads."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._action import Action, Kind, Term
from .._couple import Coupling
from .._edges import Edges
from .._runtime import FEW_EDGES, HUB, PIECE, empty
from . import _fan_kernels, _kernels, _layer, _matrices
from ._jit import describe_cpu as describe_cpu
from ._launch import launch
from ._packing import Packed, copies

whole_layer = _layer  # What `ops.convolve` runs on.


def sort(pointers: list[Tensor], links: list[Tensor], sender: Tensor, receiver: Tensor) -> None:
    """Each direction is one thread's job."""
    addresses = [tensor.data_ptr() for tensor in (pointers[0], links[0], pointers[-1], links[-1], sender, receiver)]
    sizes = [sender.size(0), pointers[0].size(0), pointers[-1].size(0)]
    launch([(_kernels.sort_kernel(), *addresses, *sizes)], len(pointers), 8 * sender.size(0))


def transport(
    x: list[Tensor], weight: Tensor | None, alone: Tensor | None, action: Action, edges: Edges
) -> list[Tensor]:
    terms = action.terms()
    source = Packed(x, terms).filled()
    kernels = _transport_kernels(terms, x[0].element_size(), action.transposed, weight is not None)
    walks = _walks(source.addresses, action, edges)
    work = _work(terms, edges.sender.size(0))

    def sum_runs(rows: int, starts: int, stops: int, bounds: Tensor | None) -> list[Tensor]:
        """One row for each run of the links. The runs' starts and stops are at those addresses."""
        out = [empty(part, rows, *part.shape[1:]) for part in x]
        target = Packed(out, terms)
        runs = _address(weight), starts, stops
        calls = [(kernel, to, *runs, *walk) for kernel, to, walk in zip(kernels, target.addresses, walks, strict=True)]
        launch(calls + target.copies(to_flat=True), rows, work, bounds)
        return out

    out = _sum_into_nodes(sum_runs, edges)
    if alone is not None and len(rows := alone.numpy().nonzero()[0]):
        for part, own in zip(out, x, strict=True):
            part.numpy()[rows] += own.detach().numpy()[rows]
    return out


def edge_sum(y: list[Tensor], x: list[Tensor], subtract: bool, action: Action, edges: Edges) -> Tensor:
    out = empty(x[0], edges.sender.size(0))
    shapes = _shapes(action.terms(), x[0].element_size(), action.transposed)
    kernels = {place: _kernels.edge_sum_kernel(shape, subtract) for place, shape in enumerate(shapes)}
    return _add_for_each_edge(out, kernels, y, x, action, edges)


def outer(y: list[Tensor], x: list[Tensor], columns: int, action: Action, edges: Edges) -> Tensor:
    out = empty(x[0], edges.sender.size(0), columns)
    shapes = _shapes(action.terms(), x[0].element_size(), action.transposed)
    kernels = {place: _kernels.outer_kernel(shape) for place, shape in enumerate(shapes) if shape.kind == Kind.MATRIX}
    # The kernels find their place in the result as the others find their matrices.
    return _add_for_each_edge(out, kernels, y, x, action._replace(matrices=out), edges)


def fan_out(x: list[Tensor], weights: Tensor, action: Action, edges: Edges) -> list[Tensor]:
    return _sum_with_weights(_fan_kernels.fan_out_kernel, x, weights, action, edges, weights.size(1))


def fan_in(y: list[Tensor], weights: Tensor, action: Action, edges: Edges) -> list[Tensor]:
    return _sum_with_weights(_fan_kernels.fan_in_kernel, y, weights, action, edges)


def fan_sum(y: list[Tensor], x: list[Tensor], action: Action, edges: Edges) -> Tensor:
    terms = action.terms()
    out = empty(x[0], edges.sender.size(0), y[0].size(2)).zero_()
    shapes = _shapes(terms, x[0].element_size(), action.transposed)
    walks = _walks([part.data_ptr() for part in x], action, edges)
    shared = out.size(1), edges.pointer.data_ptr()
    calls = [
        (_fan_kernels.fan_sum_kernel(shape), out.data_ptr(), fan.data_ptr(), *shared, *walk)
        for shape, fan, walk in zip(shapes, y, walks, strict=True)
    ]
    launch(calls, edges.pointer.size(0) - 1, _work(terms, out.numel()), edges.pointer)
    return out


def couple(a: Tensor, b: Tensor, coupling: Coupling) -> Tensor:
    size = coupling.table().shape[2]
    out = empty(a, a.size(0), size, size)
    a, b = (matrix if 1 in matrix.stride()[1:] and _is_dense(matrix) else matrix.contiguous() for matrix in (a, b))
    kernel = _matrices.couple_kernel(out.element_size(), coupling, a.stride(2) != 1, b.stride(2) != 1)
    launch([(kernel, out.data_ptr(), a.data_ptr(), a.stride(0), b.data_ptr(), b.stride(0))], len(out), 16 * out.numel())
    return out


def wigner_table(g: Tensor, couplings: tuple[Coupling, ...]) -> Tensor:
    out = empty(g, g.size(0), 9 + sum((2 * coupling.degree + 1) ** 2 for coupling in couplings))
    kernel = _matrices.table_kernel(g.element_size(), couplings)
    launch([(kernel, out.data_ptr(), g.data_ptr())], g.size(0), 16 * out.numel())
    return out


def nearest(g: Tensor, listed: Tensor) -> Tensor:
    out = empty(g, g.size(0), dtype=torch.int64)
    kernel = _matrices.nearest_kernel(g.element_size(), g.size(1) * g.size(2))
    launch([(kernel, out.data_ptr(), g.data_ptr(), listed.data_ptr(), len(listed))], len(g), len(g) * listed.numel())
    return out


def repack(flat: Tensor, parts: list[Tensor], *, to_flat: bool) -> None:
    shapes = tuple((part.size(1), part.size(2)) for part in parts)
    launch(copies(flat, shapes, [part.data_ptr() for part in parts], to_flat), flat.size(0), 4 * flat.numel())


class _Pieces(NamedTuple):
    """Long runs of links, cut up. ``firsts`` has the number of each run's first piece."""

    starts: np.ndarray
    stops: np.ndarray
    firsts: np.ndarray


def _sum_into_nodes(sum_runs: Callable[[int, int, int, Tensor | None], list[Tensor]], edges: Edges) -> list[Tensor]:
    """A row for each receiver, given a function that makes one for each run of the links. Hubs are cut into pieces."""
    pointer = edges.pointer
    hubs = np.flatnonzero(np.diff(pointer.numpy()) >= HUB) if edges.sender.size(0) > FEW_EDGES else ()
    if not len(hubs):
        out = sum_runs(pointer.size(0) - 1, pointer.data_ptr(), pointer.data_ptr() + pointer.element_size(), pointer)
    else:
        starts = pointer.numpy()[:-1]
        stops = pointer.numpy()[1:].copy()
        pieces = _cut_into_pieces(starts[hubs], stops[hubs])
        stops[hubs] = starts[hubs]
        out = sum_runs(len(starts), starts.ctypes.data, stops.ctypes.data, None)
        sums = sum_runs(len(pieces.starts), pieces.starts.ctypes.data, pieces.stops.ctypes.data, None)
        for part, by_piece in zip(out, sums, strict=True):
            part.numpy()[hubs] = np.add.reduceat(by_piece.numpy(), pieces.firsts, dtype=np.float64)
    return out


def _sum_with_weights(
    kernel: Callable[[_kernels.Shape], int],
    x: list[Tensor],
    weights: Tensor,
    action: Action,
    edges: Edges,
    *width: int,
) -> list[Tensor]:
    """What `fan_out` and `fan_in` share. The result is a fan if it has a ``width``."""
    terms = action.terms()
    kernels = [kernel(shape) for shape in _shapes(terms, x[0].element_size(), action.transposed)]
    walks = _walks([part.data_ptr() for part in x], action, edges)

    def sum_runs(rows: int, starts: int, stops: int, bounds: Tensor | None) -> list[Tensor]:
        out = [empty(x[0], rows, term.dim, *width, term.channels) for term in terms]
        runs = weights.data_ptr(), weights.size(1), starts, stops
        calls = [(code, to.data_ptr(), *runs, *walk) for code, to, walk in zip(kernels, out, walks, strict=True)]
        launch(calls, rows, _work(terms, weights.numel()), bounds)
        return out

    return _sum_into_nodes(sum_runs, edges)


def _cut_into_pieces(starts: np.ndarray, stops: np.ndarray) -> _Pieces:
    counts = (stops - starts - 1) // PIECE + 1
    firsts = counts.cumsum() - counts
    piece_starts = starts.repeat(counts) + PIECE * (np.arange(counts.sum()) - firsts.repeat(counts))
    piece_stops = np.minimum(piece_starts + PIECE, stops.repeat(counts))
    return _Pieces(piece_starts.astype(np.int32), piece_stops.astype(np.int32), firsts)


def _add_for_each_edge(
    out: Tensor, kernels: dict[int, int], y: list[Tensor], x: list[Tensor], action: Action, edges: Edges
) -> Tensor:
    """Let each kernel add the share of the term at its place."""
    terms = action.terms()
    sent = Packed(x, terms).filled()
    is_same = [part.data_ptr() for part in y] == [part.data_ptr() for part in x] and y[0].shape == x[0].shape
    own = sent if is_same else Packed(y, terms).filled()
    walks = _walks(sent.addresses, action, edges)
    result = out.zero_().data_ptr()
    calls = [(kernel, result, own.addresses[i], edges.pointer.data_ptr(), *walks[i]) for i, kernel in kernels.items()]
    launch(calls, edges.pointer.size(0) - 1, _work(terms, out.size(0)), edges.pointer)
    return out


def _shapes(terms: tuple[Term, ...], itemsize: int, transposed: bool) -> list[_kernels.Shape]:
    return [
        _kernels.Shape(itemsize, term.dim, term.channels, term.kind, transposed and term.kind == Kind.MATRIX)
        for term in terms
    ]


@functools.cache
def _transport_kernels(terms: tuple[Term, ...], itemsize: int, transposed: bool, weighted: bool) -> list[int]:
    return [_kernels.transport_kernel(shape, weighted) for shape in _shapes(terms, itemsize, transposed)]


def _walks(features: list[int], action: Action, edges: Edges) -> list[tuple[int, ...]]:
    """For each term, the arguments of a kernel's `_Walk`."""
    shared = _address(action.element), _address(edges.links), edges.sender.size(0)
    walks: list[tuple[int, ...]] = []
    for x, term in zip(features, action.terms(), strict=True):
        table = action.sources if term.kind == Kind.PERMUTATION else action.matrices
        if table is None or term.kind == Kind.IDENTITY:
            walks.append((x, 0, 0, *shared))
            continue
        inverse = term.dim if term.kind == Kind.PERMUTATION and action.transposed else 0
        walks.append((x, table.data_ptr() + (term.offset + inverse) * table.element_size(), table.size(1), *shared))
    return walks


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _is_dense(matrices: Tensor) -> bool:
    return matrices.stride(1) * matrices.stride(2) == matrices.size(1)


def _work(terms: Sequence[Term], edges: int) -> int:
    return edges * sum(term.dim * min(term.dim, 8) * max(term.channels, 8) for term in terms)
