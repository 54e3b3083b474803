"""The one entry point of group synchronization."""

import math

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from .._graphs import Measurements, Potential, check_frames, check_weights
from .._options import choose
from ..groups import Group
from ..groups._internal import Euclidean, Orthogonal, refine as restore
from ..ops import full_precision
from ._edges import Edges
from ._errors import refuse_poses
from ._fit import fit
from ._information import Information, homogeneous, refine_field
from ._judge import Settings, Verdict, judge
from ._links import Links
from ._result import Findings, Synchronization, summarise
from ._staircase import Solver
from ._translations import add_positions, warn_of_disagreement


@torch.compiler.disable
def synchronize(
    data: Data,
    *,
    joint: bool = False,
    robust: bool = False,
    outlier_angle: float | None = None,
    outlier_distance: float | None = None,
    trusted: Tensor | None = None,
    refine: bool | None = None,
    start: Tensor | None = None,
    solver: Solver = "auto",
    certify: bool = True,
) -> Synchronization:
    """Find the frames, or the whole poses, that agree best with a noisy potential, and prove that they do.

    The work is done on the CPU in float64. Results follow the dtype and device of ``edge_psi``, and have first
    derivatives to it and to the weights.

    Args:
        data: A graph or a `Batch` with both directions of each edge, in SO(d), O(d) or SE(d). ``edge_weight`` weights
            the rotations, and ``edge_translation_weight``, or else the same, the translations.
        joint: For SE(d), minimise Σ κ ‖R_v - R_u R_uv‖² + τ ‖t_v - t_u - R_u t_uv‖², where κ and τ are those two
            weights. Of each edge and its reverse, the sum has the one that is stored first. Without this, the
            positions are fitted after the rotations, and never correct them.
        robust: Reject the outliers, and solve for the other edges. Edges are judged by their cycles, and the limits
            follow the noise. That is a search: the certificate says only that the kept edges have no better fit.
        outlier_angle: Reject the edges that miss the robust mode's map by more than this, in radians, in place of the
            limit that the noise gives.
        outlier_distance: The same for translations.
        trusted: A mask ``[E]`` of edges that are no outliers. One direction speaks for both. The default is the
            odometry, if the graph is a trajectory.
        refine: With ``joint``, go on to the nearest minimum of g2o's χ² under ``edge_information``. The default is to
            do so in the robust mode, if the data has those matrices.
        start: Frames to start from, in place of the solver's own first guess. They are rotations from the world to
            each node, like the result's ``frames``, also with ``joint``.
        solver: ``"direct"`` factorises, and ``"iterative"`` does not. ``"auto"`` factorises unless that would fill in.
        certify: If false, stop at the first local minimum, with no certificate and no staircase. That is for training.

    Example:
        >>> from torsor_pyg.render import camera_rig, view_graph
        >>> cameras = camera_rig("icosahedron", dtype=torch.float64)
        >>> result = synchronize(view_graph(cameras))
        >>> result.certified, torch.allclose(result.frames, cameras @ cameras[0].T)
        (True, True)
    """
    choose("solver", solver, Solver)
    potential = Potential.of(data)
    group = rotations_of(potential.group)
    has_translations = group != potential.group
    if joint and not has_translations:
        raise ValueError(
            f"joint=True solves for whole poses, but this potential lies in {group}, which has no translations. Give "
            "homogeneous matrices and set data.group to 'SE2' or 'SE3', as read_g2o(path, poses=True) does."
        )
    measurements = Measurements.of(potential)
    psi = potential.psi
    for key in ("edge_weight", "edge_translation_weight"):
        _check_per_edge(key, data.get(key), len(psi))
        check_weights(data.get(key), signed=False, name=key)
    if start is not None:
        refuse_poses(start, "start")
        check_frames(start, group, "start", potential.num_nodes)
        start = restore(group, start.detach().cpu().double())
    _check_per_edge("trusted", trusted, len(psi))
    _check_settings(outlier_angle, outlier_distance, trusted, robust=robust, has_translations=has_translations)
    matrices = _matrices_of(data, group) if has_translations and (robust or refine) else None
    if refine and (matrices is None or not joint):
        raise ValueError("refine=True needs joint=True and edge_information, as read_g2o gives with poses and weights.")
    batch = data.batch.cpu() if isinstance(data, Batch) else torch.zeros(potential.num_nodes, dtype=torch.long)

    with full_precision(psi):
        turns = measurements.rotations(psi[:, : group.dim, : group.dim], group)
        whole = Edges(measurements.u, measurements.v, turns, measurements.weights(data.get("edge_weight")))
        shift_weight = data.get("edge_translation_weight", data.get("edge_weight"))
        if has_translations:
            whole = whole.with_shifts(measurements, psi, measurements.weights(shift_weight))
        information = None if matrices is None else Information.of(matrices, measurements, whole)

        kept = torch.ones_like(whole.weight)
        is_trusted = torch.zeros(len(kept), dtype=torch.bool)
        if robust:
            mask = None if trusted is None else trusted.cpu()[measurements.first] | trusted.cpu()[measurements.partner]
            settings = Settings(outlier_angle, outlier_distance, _array(mask), _array(start), solver)
            verdict = _judge(measurements, whole, information, group, batch, settings)
            kept = torch.from_numpy(verdict.kept).double()
            is_trusted = torch.from_numpy(verdict.trusted)
            start = torch.from_numpy(verdict.frames)
            if has_translations and "edge_translation_weight" not in data:  # τ = κ would depend on the unit of length.
                whole = whole._replace(shift_weight=2 * torch.from_numpy(verdict.balance) * whole.weight)
        whole = whole.reweighted(kept)

        edges = whole if joint else whole._replace(shifts=None, shift_weight=None)
        found = fit(edges, potential.num_nodes, group, start=start, solver=solver, certify=certify)
        field = found.field
        squares = edges.squares(field)
        terms = edges.terms(squares)
        chi_squared = None
        if has_translations and not joint:
            weight = kept[measurements.owner] * (1 if shift_weight is None else shift_weight.cpu())
            field = add_positions(field, potential, weight, found.graph.roots)
            squares = whole.squares(field)
            if not robust:
                warn_of_disagreement(whole, squares, batch, None if isinstance(data, Batch) else data.get("node_id"))
        elif information is not None and refine is not False:
            field, chi_squared = refine_field(field, whole, information)
            squares = whole.squares(field)
        findings = Findings(field, squares, kept, is_trusted, terms, chi_squared)
        return summarise(data, measurements, found, findings, certify=certify)


def rotations_of(group: Group) -> Orthogonal:
    rotations = group.rotations if isinstance(group, Euclidean) else group
    if not isinstance(rotations, Orthogonal):
        raise ValueError(
            f"Synchronization solves SO(d), O(d) and SE(d), but this potential lies in {group}. Name one of those that "
            "contains it as the group."
        )
    return rotations


def _judge(
    measurements: Measurements,
    edges: Edges,
    information: Information | None,
    group: Orthogonal,
    batch: Tensor,
    settings: Settings,
) -> Verdict:
    weight = torch.stack([edges.weight, edges.weight if edges.shift_weight is None else edges.shift_weight], 1)
    links = Links(
        u=edges.u.numpy(),
        v=edges.v.numpy(),
        psi=homogeneous(edges.turns, edges.shifts),
        weight=weight.detach().numpy() if information is None else information.confidence,
        whitening=None if information is None else information.whitening,
        num_nodes=measurements.num_nodes,
        rotations=group,
        has_translations=edges.shifts is not None,
    )
    # Rounding may keep an edge and its reverse from merging. They must not vouch for each other, so one is judged.
    speaker = measurements.owner[torch.minimum(measurements.first, measurements.partner)].numpy()
    counts = links.weight.all(1) & (links.u != links.v) & (speaker == np.arange(len(speaker)))
    verdict = judge(links, counts, batch.bincount(minlength=1).numpy(), settings)
    return verdict._replace(kept=verdict.kept[speaker], trusted=verdict.trusted[speaker])


def _array(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else values.numpy()


def _matrices_of(data: Data, group: Orthogonal) -> Tensor | None:
    information = data.get("edge_information")
    shape = (data.num_edges, *[3 * group.dim - 3] * 2)
    if information is not None and (group.dim not in (2, 3) or getattr(information, "shape", None) != shape):
        raise ValueError(
            "edge_information must hold a 3×3 matrix for each stored edge in SE2, or a 6×6 one in SE3, got "
            f"{list(np.shape(information))} for {data.num_edges} edges."
        )
    if information is not None and not ("edge_weight" in data and "edge_translation_weight" in data):
        raise ValueError(
            "edge_information gives only the shape of each edge's noise, and the two weights give its size. Set "
            "edge_weight and edge_translation_weight too, as read_g2o does, or delete all three."
        )
    return information


def _check_settings(
    angle: float | None, distance: float | None, trusted: Tensor | None, *, robust: bool, has_translations: bool
) -> None:
    if angle is not None and not 1e-6 <= angle <= math.pi:
        raise ValueError(f"outlier_angle is in radians, from 1e-6 to π, got {angle}. For degrees, use math.radians.")
    if distance is not None and not (robust and has_translations):
        raise ValueError("outlier_distance is for the robust mode on whole poses. Give those, with robust=True.")
    if distance is not None and not 0 < distance < math.inf:
        raise ValueError(
            f"outlier_distance must be a finite length above 0, in the translations' unit, got {distance}."
        )
    if trusted is not None and (not robust or trusted.dtype != torch.bool):
        raise ValueError("trusted is a boolean mask for the robust mode. Pass one, with robust=True.")


def _check_per_edge(name: str, values: Tensor | None, count: int) -> None:
    if values is not None and (not isinstance(values, Tensor) or values.shape != (count,)):
        got = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(f"{name} must be a tensor with one entry for each of the {count} stored edges, got {got}.")
