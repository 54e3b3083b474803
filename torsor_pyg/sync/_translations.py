"""Positions that are fitted once the rotations are known, and a warning where that is not enough."""

import warnings

import numpy as np
import torch
from torch import Tensor

from .._graphs import Potential
from ._connectivity import check_translations_connect
from ._edges import Edges, Squares, typical_edges
from ._graph import BlockGraph, apply
from ._implicit import correction
from ._linear import inverse, solve


def add_positions(frames: Tensor, potential: Potential, weight: Tensor, roots: np.ndarray) -> Tensor:
    """The frames with one more row: the least squares solution of t_v - t_u = R_u t_uv over the stored edges."""
    count, dim, _ = frames.shape
    u, v = potential.edge_index.cpu()
    offsets = (frames[u] * potential.psi[:, :dim, dim:].cpu().double()).sum(1)

    kept = ((weight > 0) & (u != v)).numpy()
    blocks = np.ones((kept.sum(), 1, 1))
    graph = BlockGraph.of(u.numpy()[kept], v.numpy()[kept], blocks, weight.detach().numpy()[kept], count)
    check_translations_connect(graph, roots)
    precondition = inverse(graph)

    def solver(b: np.ndarray) -> np.ndarray:
        return solve(graph, lambda y: apply(graph.laplacian, y), precondition, b, "the positions")

    def pull(errors: Tensor) -> Tensor:
        forces = weight[:, None] * errors
        return forces.new_zeros(count, dim).index_add(0, v, forces).index_add(0, u, -forces)[:, None]

    found = torch.from_numpy(solver(pull(offsets).detach().numpy()))
    positions = found + correction(pull(found[v, 0] - found[u, 0] - offsets), solver)
    return torch.cat([frames, positions], 1)


def warn_of_disagreement(edges: Edges, squares: Squares, batch: Tensor, ids: Tensor | None) -> None:
    """Warn if an edge that counts misses its node by more than a typical edge is long. ``ids`` name the nodes."""
    assert edges.shifts is not None and edges.shift_weight is not None and squares.translation is not None
    misses = squares.translation.detach().sqrt()
    lengths = edges.shifts.detach().norm(dim=1)[typical_edges(edges.shifts, batch[edges.u])]
    is_bad = (misses > lengths) & (lengths > 0) & (edges.shift_weight > 0)
    if is_bad.any():
        worst = (misses * is_bad).argmax()
        ends = [int(edges.u[worst]), int(edges.v[worst])]
        source, target = ends if ids is None else (ids[end] for end in ends)
        warnings.warn(
            f"The translations disagree badly: {is_bad.sum()} edge(s) miss by more than a typical edge's length, "
            f"{lengths[worst]:.3g}, and the one from {source} to {target} by {misses[worst]:.3g}. If some edges are "
            "wrong, the positions are too. Solve with joint=True and robust=True, as the command does with no flag.",
            stacklevel=4,
        )
