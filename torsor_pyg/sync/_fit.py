"""The frames or poses that fit some measurements best: the solvers, between torch's tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._graphs import Measurements
from ..groups._internal import Orthogonal
from . import _staircase
from ._connectivity import check_translations_connect, warn_of_weak_links
from ._edges import Edges
from ._graph import BlockGraph, adjoint
from ._implicit import differentiable_frames, differentiable_poses
from ._linear import one_blas_thread
from ._objective import Objective, Rotations
from ._pose_objective import Poses
from ._staircase import Solution, Solver


class Fit(NamedTuple):
    """What `fit` found.

    Attributes:
        field: The frames or, with translations, the frames and their positions as one more row. It is differentiable.
        graph: The graph that was solved.
        solution: The bounds and verdicts of that graph's components.
    """

    field: Tensor
    graph: BlockGraph
    solution: Solution


def fit_frames(edges: Measurements, psi: Tensor, weight: Tensor, group: Orthogonal) -> Fit:
    """`fit` for rotations, with the defaults."""
    return fit(Edges(edges.u, edges.v, psi, weight), edges.num_nodes, group)


@one_blas_thread()
def fit(
    edges: Edges,
    num_nodes: int,
    group: Orthogonal,
    *,
    start: Tensor | None = None,
    solver: Solver = "auto",
    certify: bool = True,
) -> Fit:
    objective = objective_of(edges, num_nodes, group)
    _check_connections(objective)
    x = None if start is None else encode(start, group)
    solution = _staircase.solve(objective, x, special=group.special, solver=solver, certify=certify)

    found = decode(solution.field, group)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in edges.values):
        iterative = bool(objective.graph.fills_in().any()) if solver == "auto" else solver == "iterative"
        found = _with_gradients(found, edges, objective.whole, iterative)
    return Fit(found, objective.whole, solution)


def objective_of(edges: Edges, num_nodes: int, group: Orthogonal) -> Objective:
    """That of the measurements that tie two nodes together."""
    u = edges.u.numpy()
    v = edges.v.numpy()
    turns = encode(edges.turns, group)
    weight = edges.weight.detach().numpy() * (2 if _is_planar(group) else 1)
    if edges.shifts is None or edges.shift_weight is None:
        kept = (weight > 0) & (u != v)
        rows = slice(None) if kept.all() else kept
        return Rotations(BlockGraph.of(u[rows], v[rows], turns[rows], weight[rows], num_nodes))

    k = turns.shape[1]
    psi = np.tile(np.eye(k + 1, dtype=turns.dtype), (len(u), 1, 1))
    psi[:, :k, :k] = turns
    psi[:, :k, k:] = encode(edges.shifts[:, :, None], group)
    weights = np.column_stack([*[weight] * k, edges.shift_weight.detach().numpy()])
    kept = weights.any(1) & (u != v)
    return Poses(BlockGraph.of(v[kept], u[kept], adjoint(psi)[kept], weights[kept], num_nodes))


def _check_connections(objective: Objective) -> None:
    if isinstance(objective, Poses):
        check_translations_connect(objective.graph, objective.whole.roots)
        check_translations_connect(objective.translations, objective.whole.roots)
        warn_of_weak_links(objective.translations, "positions")
    warn_of_weak_links(objective.graph, "frames")


def _is_planar(group: Orthogonal) -> bool:
    return group.special and group.dim == 2


def encode(matrices: Tensor, group: Orthogonal) -> np.ndarray:
    """Plane rotations as complex numbers are faster, and their relaxation is tighter. Their squares are halved."""
    values = matrices.detach().contiguous().numpy()
    return values[:, :1, :1] + 1j * values[:, 1:, :1] if _is_planar(group) else values


def decode(field: np.ndarray, group: Orthogonal) -> Tensor:
    if not _is_planar(group):
        return torch.from_numpy(field)
    rows = np.concatenate([field[:, :1], -1j * field[:, :1], field[:, 1:]], 1)
    return torch.from_numpy(np.concatenate([rows.real, -rows.imag], 2))


def _with_gradients(field: Tensor, edges: Edges, graph: BlockGraph, iterative: bool) -> Tensor:
    component = torch.from_numpy(graph.component)
    is_inside = component[edges.u] == component[edges.v]

    def cost(field: Tensor, *values: Tensor) -> Tensor:
        varied = Edges(edges.u, edges.v, *values)
        return (is_inside * varied.terms(varied.squares(field))).sum()

    differentiable = differentiable_frames if edges.shifts is None else differentiable_poses
    return differentiable(field, cost, edges.values, graph, iterative)
