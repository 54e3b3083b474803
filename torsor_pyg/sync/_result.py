"""The result of `synchronize`, and its making from what the solver found."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from .._graphs import Measurements
from .._precision import cast_like, working_precision
from ._edges import Squares, angle, length
from ._fit import Fit


@dataclass(frozen=True)
class Synchronization:
    """What `synchronize` found. For a `Batch`, the cost, the bound and the two verdicts are tensors, one per graph.

    Attributes:
        frames: World to node, ``[N, d, d]``, with g_u ≈ ψ_uv g_v and the identity at each component's first node. For
            SE(d), they are the rotations alone.
        cost: Half of Σ w ‖g_u - ψ_uv g_v‖² over the stored edges and, with ``joint``, the translations' terms. In
            robust mode, only the kept edges count. It, and what follows of it, are from before any refinement.
        certified: Whether the cost is within 1e-7 of ``lower_bound``, relatively, or within rounding of it, and so a
            global minimum.
        lower_bound: Nothing costs less. It is 0 where the solver could confirm nothing more. It has no gradient.
        estimated: Whether the bound rests on the iterative solver's randomised test, and not on a factorisation.
        residuals: The angle by which each edge disagrees with the frames, in radians, ``[E]``.
        weights: 0 for each edge that the robust mode rejected, and 1 for the others, ``[E]``.
        poses: Node to world, in the potential's group: the inverse frames or, for SE(d), homogeneous matrices. Without
            ``joint``, their translations are fitted after the rotations, and the certificate does not cover them.
        translation_residuals: For SE(d), the distance by which each edge disagrees with the poses, ``[E]``. An edge
            and its reverse have the value of the one that is stored first. For other groups, None.
        trusted: A mask ``[E]`` of the edges that the robust mode did not judge: the user's, or else the odometry.
        chi_squared: After a refinement, Σ eᵀ Ω e over the kept edges, with g2o's error e. Otherwise None.
    """

    frames: Tensor
    cost: Tensor
    certified: bool | Tensor
    lower_bound: Tensor
    estimated: bool | Tensor
    residuals: Tensor
    weights: Tensor
    poses: Tensor
    translation_residuals: Tensor | None = None
    trusted: Tensor | None = None
    chi_squared: Tensor | None = None


class Findings(NamedTuple):
    """The frames, with any positions as one more row, and what is known of each measurement."""

    field: Tensor
    squares: Squares
    kept: Tensor
    trusted: Tensor
    terms: Tensor
    chi_squared: Tensor | None


def summarise(data: Data, edges: Measurements, fit: Fit, findings: Findings, *, certify: bool) -> Synchronization:
    """Add up each graph's components, and give everything the dtype and device of the potential."""
    field, squares, kept, trusted, terms, chi_squared = findings
    psi = data.edge_psi
    wide = working_precision(psi[:0])
    is_batch = isinstance(data, Batch)
    count = data.num_graphs if is_batch else 1
    batch = data.batch.cpu() if is_batch else torch.zeros(edges.num_nodes, dtype=torch.long)

    def over_edges(values: Tensor) -> Tensor:
        return values.new_zeros(count).index_add(0, batch[edges.u], values)

    def over_components(values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.bincount(batch.numpy()[fit.graph.roots], values, count))

    def number(values: Tensor) -> Tensor:
        return cast_like(values if is_batch else values[0], wide)

    def verdict(values: Tensor) -> bool | Tensor:
        return values.to(psi.device) if is_batch else bool(values)

    def per_edge(values: Tensor) -> Tensor:
        return cast_like(values[edges.owner], wide)

    cost = over_edges(terms)
    loops = over_edges(terms * (edges.u == edges.v))
    bound = (over_components(fit.solution.bound) + loops).minimum(cost).detach()

    dim = field.size(2)
    poses = field.mT
    if squares.translation is not None:
        last_row = torch.eye(dim + 1, dtype=field.dtype)[dim:]
        poses = torch.cat([poses, last_row.expand(len(field), -1, -1)], 1)
    return Synchronization(
        frames=cast_like(field[:, :dim], psi).contiguous(),
        cost=number(cost),
        certified=verdict((over_components(~fit.solution.certified) == 0) & certify),
        lower_bound=number(bound * certify),
        estimated=verdict(over_components(fit.solution.estimated) > 0),
        residuals=per_edge(angle(squares.rotation)),
        weights=per_edge(kept),
        poses=cast_like(poses, psi).contiguous(),
        translation_residuals=None if squares.translation is None else per_edge(length(squares.translation)),
        trusted=trusted[edges.owner].to(psi.device),
        chi_squared=None if chi_squared is None else number(over_edges(chi_squared)),
    )
