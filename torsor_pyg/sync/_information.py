"""g2o's information matrices on a graph's edges, and the poses that are best under them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .._graphs import Measurements
from ._edges import Edges
from ._linear import one_blas_thread
from ._motions import levers
from ._pose_graph import PoseGraph, descend

_TOLERANCE = 1e-9
_FLOOR = 1e-12  # Of an eigenvalue, once the diagonal is 1. Every direction then has a finite variance.


class Information(NamedTuple):
    """For each measurement.

    Attributes:
        whitening: That of a `PoseGraph`.
        confidence: Its κ and τ, over those that `read_g2o` makes of its matrix. So a change to the weights counts.
    """

    whitening: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, stored: Tensor, measurements: Measurements, edges: Edges) -> Self:
        """Of an edge and its reverse, the first one whose matrix is not zero speaks."""
        assert edges.shifts is not None and edges.shift_weight is not None
        dim = edges.shifts.size(1)
        stored = stored.detach().cpu().double()
        first = torch.minimum(measurements.first, measurements.partner)
        is_reversed = ~stored[first].any((1, 2))
        source = torch.where(is_reversed, torch.maximum(measurements.first, measurements.partner), first)
        whitening = _roots(stored[source].numpy(), source)

        matrices = whitening.mT @ whitening
        variances = [np.linalg.inv(matrices[:, part, part]).trace(0, 1, 2) for part in (slice(dim, None), slice(dim))]
        weights = torch.stack([edges.weight * (dim - 1) / (2 * dim - 3), edges.shift_weight / dim], 1)

        whitening[:, :, dim:] /= dim - 1  # In space, g2o's error is half of the turn.
        whitening[is_reversed.numpy()] @= levers(homogeneous(edges.turns[is_reversed], edges.shifts[is_reversed]))
        return cls(whitening, weights.detach().numpy() * np.column_stack(variances))


def _roots(matrices: np.ndarray, numbers: Tensor) -> np.ndarray:
    """Upper triangular roots, which have inverses even where the matrices are singular."""
    scale = np.sqrt(abs(np.einsum("nii->ni", matrices)))
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices / scale[:, None] / scale[:, :, None], nan=-1))
    if (is_bad := (values[:, 0] < -1e-3) | ~np.isfinite(matrices).all((1, 2))).any():
        raise ValueError(
            f"edge_information of edge {int(numbers[is_bad.argmax()])} is not finite and positive semidefinite. "
            "Correct it, or delete that attribute."
        )
    return np.linalg.qr(np.sqrt(np.maximum(values, _FLOOR))[:, :, None] * vectors.mT * scale[:, None]).R


def homogeneous(turns: Tensor, shifts: Tensor | None) -> np.ndarray:
    matrices = np.tile(np.eye(turns.size(1) + 1), (len(turns), 1, 1))
    matrices[:, :-1, :-1] = turns.detach().numpy()
    matrices[:, :-1, -1] = 0 if shifts is None else shifts.detach().numpy()
    return matrices


@one_blas_thread()
def refine_field(field: Tensor, edges: Edges, information: Information) -> tuple[Tensor, Tensor]:
    """The field at the nearest minimum of g2o's χ² with the confidences, and each measurement's part without them."""
    if field.requires_grad:
        raise ValueError("The refinement under edge_information has no gradients. Pass refine=False.")
    assert edges.shift_weight is not None
    dim = field.size(2)
    psi = homogeneous(edges.turns, edges.shifts)
    scale = np.sqrt(np.repeat(information.confidence[:, ::-1], [dim, 2 * dim - 3], 1))
    whitening = information.whitening * scale[:, None]
    graph = PoseGraph(edges.u.numpy(), edges.v.numpy(), psi, whitening, len(field))
    counts = ((edges.weight > 0) | (edges.shift_weight > 0)).numpy()
    poses = homogeneous(field[:, :dim].mT, field[:, dim])
    if (is_link := counts & (graph.u != graph.v)).any():
        poses = descend(graph.select(is_link), poses, _TOLERANCE).poses
    errors = replace(graph, whitening=information.whitening).errors(poses)
    return torch.from_numpy(poses[:, :dim].mT), torch.from_numpy(counts * (errors**2).sum((1, 2)))
