"""What ``torsor sync`` does with a file."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Data

from .._graphs import spanning_forest
from ..io import read_g2o
from ..io._internal import write_solved
from ..sync import Synchronization, synchronize, weak_spots

_LISTED = 3


class Options(NamedTuple):
    """The command's flags. By default, weights count unless they are placeholders. The angle is in degrees,
    and ``model`` is a run of ``torsor train --sync``."""

    joint: bool = True
    weights: bool | None = None
    robust: bool = True
    trust_odometry: bool = True
    outlier_angle: float | None = None
    outlier_distance: float | None = None
    model: str | None = None


def solve_file(path: Path, options: Options) -> tuple[Data, Synchronization]:
    _check(path, options)
    data = read_g2o(path, poses=True, weights=options.weights is not False)
    has_information = "edge_information" in data and (options.weights or not _has_placeholders(data))
    if not has_information:  # Weights of 1 would make the map depend on the unit of length.
        data.edge_weight = data.edge_translation_weight = data.edge_information = None
    if options.model is not None:
        from ..inference._internal import weigh_edges

        weighed = weigh_edges(options.model, data)
        data = weighed.update({"is_weighed": weighed is not data})
    nothing = torch.zeros(data.num_edges, dtype=torch.bool)
    return data, synchronize(
        data,
        joint=options.joint,
        robust=options.robust,
        outlier_angle=None if options.outlier_angle is None else math.radians(options.outlier_angle),
        outlier_distance=options.outlier_distance,
        trusted=nothing if options.robust and not options.trust_odometry else None,
        refine=options.joint and has_information,
    )


def _has_placeholders(data: Data) -> bool:
    """Whether every matrix is the identity, which people write for want of any information."""
    matrices = data.edge_information[: data.num_edges // 2]
    return bool((matrices == torch.eye(matrices.size(1))).all())


def _check(path: Path, options: Options) -> None:
    if path.suffix.lower() == ".json" or path.name.lower().endswith(("images.txt", "images.bin")):
        raise ValueError(
            f"{path} looks like a file of cameras. Its poses are absolute, so there is nothing to synchronize. Give a "
            "g2o file of relative poses."
        )
    angle = options.outlier_angle
    distance = options.outlier_distance
    if not options.robust and (angle is not None or distance is not None):
        raise ValueError("--outlier-angle and --outlier-distance belong to the robust mode. Leave out --no-robust.")
    if angle is not None and not 0.001 <= angle <= 180:
        raise ValueError(f"--outlier-angle must be from 0.001 to 180 degrees, got {angle}.")
    if distance is not None and not 0 < distance < math.inf:
        raise ValueError(f"--outlier-distance must be a finite length above 0, got {distance}.")


def _holding(data: Data, result: Synchronization) -> torch.Tensor:
    """A mask of the file's edges that shape the map."""
    return (result.weights * data.get("edge_weight", 1) > 0)[: data.num_edges // 2]


def _pieces(data: Data, result: Synchronization) -> torch.Tensor:
    return spanning_forest(data.edge_index[:, _holding(data, result).repeat(2)], data.num_nodes).root


def write_solution(source: Path, path: Path, data: Data, result: Synchronization) -> None:
    """Copy the file with the solved poses, and the rejected edges as comments."""
    rejected = result.weights[: data.num_edges // 2] == 0
    write_solved(source, path, data.node_id.tolist(), result.poses, _pieces(data, result), rejected)


def describe_solution(data: Data, result: Synchronization, options: Options) -> Iterator[str]:
    """The lines that say what was solved, and what is known."""
    pieces = len(_pieces(data, result).unique())
    yield f"{data.num_nodes} poses, {data.num_edges // 2} edges, {pieces} component(s), {data.group}"
    if pieces > 1:
        yield "No edge says where one component lies from another."
    if options.robust:
        yield from _describe_edges(data, result)
    else:
        yield "No edge was judged, so one false closure can ruin this map. To judge them, leave out --no-robust."

    solved = "poses" if options.joint else "rotations"
    verdict = "certified as the least" if result.certified else f"not certified (lower bound {result.lower_bound:.9g})"
    basis = ", by a randomised test" if result.certified and result.estimated else ""
    yield f"Least squares on the kept edges' {solved}: cost {result.cost:.9g}, {verdict}{basis}."
    if result.certified:
        yield "  That is about the fit. It does not show that those edges, or the map, are right."
    if result.chi_squared is not None:
        weighed = " and the model's weights" * data.get("is_weighed", False)
        yield f"Refined under the information matrices{weighed}. The kept edges' chi-squared: {result.chi_squared:.9g}."
    elif options.weights is not False and "edge_information" not in data:
        yield "No information matrices were used: the file has none, or only identities. To use those, add --weights."
    if not options.joint:
        yield "The positions were fitted after the rotations. They are a start for a pose-graph optimiser."


def _describe_edges(data: Data, result: Synchronization) -> Iterator[str]:
    assert result.trusted is not None
    half = data.num_edges // 2
    trusted = result.trusted[:half]
    judged = result.weights[:half][~trusted]
    counts = f"{int(judged.sum())} of {len(judged)} kept, {int((judged == 0).sum())} rejected"
    yield (
        f"Odometry: {int(trusted.sum())} edges, trusted"
        if trusted.any()
        else "Odometry: none is trusted, so every edge is judged"
    )
    yield f"Closures: {counts}" if trusted.any() else f"Edges: {counts}"

    holding = _holding(data, result)
    u, v = data.edge_index[:, :half][:, holding].numpy()
    spots = weak_spots(u, v, trusted[holding].numpy(), data.num_nodes)
    ids = data.node_id.tolist()
    for edge, nodes, is_bridge in spots[:_LISTED]:
        name = f"the edge from {ids[u[edge]]} to {ids[v[edge]]}"
        if is_bridge:
            yield f"Unconfirmed: {nodes} pose(s) hang on {name} alone."
        else:
            yield f"Unconfirmed: a stretch of {nodes} steps hangs on {name}. No other closure checks it."
    if len(spots) > _LISTED:
        yield f"Unconfirmed: {len(spots) - _LISTED} more such edge(s)."


def worst_edges(data: Data, result: Synchronization, count: int) -> list[dict[str, Any]]:
    """The file's edges that miss by the most, in radians and in typical lengths, by the file's ids."""
    half = data.num_edges // 2
    assert result.translation_residuals is not None
    angles = result.residuals[:half]
    distances = result.translation_residuals[:half]
    length = data.edge_psi[:, :-1, -1].norm(dim=1).mean().clamp_min(1e-300)
    order = torch.hypot(angles, distances / length).argsort(descending=True, stable=True)[:count]

    ids = data.node_id.tolist()
    return [
        {
            "from": ids[data.edge_index[0, edge]],
            "to": ids[data.edge_index[1, edge]],
            "distance": float(distances[edge]),
            "degrees": math.degrees(angles[edge]),
            "kept": "yes" if result.weights[edge] else "no",
        }
        for edge in order.tolist()
    ]
