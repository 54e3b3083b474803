"""Writing g2o's pose graphs."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data

from .._files import reading, replacing
from .._graphs import Potential, check_frames, check_weights, pair_edges
from ..groups import get_group
from ..groups._internal import embed
from ._g2o import FREEDOMS, TAGS, read_lines
from ._g2o_anchors import Anchors

_REJECTED = "# rejected: "


def write_g2o(path: str | os.PathLike[str], data: Data, poses: Tensor | None = None) -> None:
    """Write a pose graph, with one line for each edge and its reverse.

    Ids come from ``node_id`` where there is one. Information matrices are diagonal, and such that `read_g2o` gives
    ``edge_weight`` and ``edge_translation_weight`` back, as the mean of the two directions. Rotations alone are written
    with no translation.

    Args:
        path: The file.
        data: A potential in SO(2), SO(3), SE(2) or SE(3). A 3×3 potential is SO(3) unless ``group`` says ``"SE2"``.
        poses: The vertices, body to world, in the same group: `Synchronization.poses`. The default is ``data.basis``,
            and with neither only nodes without edges get a vertex line.
    """
    potential = Potential.of(data)
    dim = {get_group(f"{kind}{dim}"): dim for dim in TAGS for kind in ("SO", "SE")}.get(potential.group)
    if dim is None:
        raise ValueError(f"g2o holds SO2, SO3, SE2 or SE3, but this potential lies in {potential.group}.")
    ids = data.node_id.tolist() if "node_id" in data else list(range(potential.num_nodes))
    if len(set(ids)) != potential.num_nodes or not all(isinstance(i, int) for i in ids):
        raise ValueError("node_id must hold a different whole number for each node. Write one graph at a time.")
    poses, lines = data.get("basis") if poses is None else poses, []
    if poses is not None:
        check_frames(poses, potential.group, "poses", potential.num_nodes)
        lines += _vertex_lines(ids, poses, dim)
    elif lone := sorted(set(range(len(ids))) - set(potential.edge_index.unique().tolist())):
        lines += _vertex_lines([ids[i] for i in lone], potential.group.identity(len(lone)), dim)

    twin = pair_edges(potential.edge_index, potential.psi, potential.group).partner.cpu()
    kept = (twin < 0) | (twin >= torch.arange(len(twin)))
    diagonal = np.ones((int(kept.sum()), FREEDOMS[dim]))
    for key, block, scale in (("edge_translation_weight", slice(dim), 1), ("edge_weight", slice(dim, None), dim - 1)):
        check_weights(data.get(key), signed=False)
        weight = data.get(key, torch.ones(len(twin))).detach().double().cpu()
        diagonal[:, block] = scale * ((weight + torch.where(twin < 0, weight, weight[twin])) / 2)[kept, None].numpy()
    information = (diagonal[:, None] * np.eye(FREEDOMS[dim]))[:, *np.triu_indices(FREEDOMS[dim])]
    rows = np.column_stack([_numbers(potential.psi.cpu()[kept], dim), information]).tolist()
    for (i, j), row in zip(potential.edge_index.cpu().T[kept].tolist(), rows, strict=True):
        lines.append(f"EDGE_{TAGS[dim]} {ids[i]} {ids[j]} {' '.join(map(repr, row))}")
    _write(Path(path), lines)


def write_solved(source: Path, path: Path, ids: list[int], poses: Tensor, component: Tensor, rejected: Tensor) -> None:
    """Copy a pose graph with new poses, in SE(d), and with the edges of a mask as comments. Every other line stays.

    Each component, labelled by ``component``, is moved into the frame of the lines that stay. FIX vertices stay too.
    """
    dim = poses.size(-1) - 1
    with reading(source):
        lines = read_lines(source)
        anchors = Anchors.of(lines, dim)
    placed = anchors.place(ids, poses.detach().double().cpu().numpy(), component.cpu().numpy())
    vertices = dict(zip(ids, _vertex_lines(ids, torch.from_numpy(placed), dim), strict=True))

    others = []
    verdicts = iter(rejected.tolist())
    for line in lines:
        fields = line.split()
        if fields[:1] == [f"EDGE_{TAGS[dim]}"] and next(verdicts):
            others.append(_REJECTED + line)
        elif fields[:1] != [f"VERTEX_{TAGS[dim]}"]:
            others.append(line)
        elif int(fields[1]) in anchors.fixed:
            vertices[int(fields[1])] = line
    _write(path, [*vertices.values(), *others])


def _vertex_lines(ids: list[int], poses: Tensor, dim: int) -> list[str]:
    rows = zip(ids, _numbers(poses, dim).tolist(), strict=True)
    return [f"VERTEX_{TAGS[dim]} {i} {' '.join(map(repr, row))}" for i, row in rows]


def _numbers(poses: Tensor, dim: int) -> np.ndarray:
    matrices = embed(poses.detach().double().cpu(), dim + 1).numpy()
    if dim == 2:
        return np.column_stack([matrices[:, :2, 2], np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])])
    return np.column_stack([matrices[:, :3, 3], Rotation.from_matrix(matrices[:, :3, :3]).as_quat(canonical=True)])


def _write(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
