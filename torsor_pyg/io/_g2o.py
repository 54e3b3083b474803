"""Reading g2o's pose graphs, in 2D and 3D."""

import os
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data

from ..groups import get_group
from ._files import decode, reading
from ._poses import check_quaternion, id_tensor, parse_id, parse_numbers

# By dimension: what follows VERTEX_ or EDGE_, the numbers in a pose, and the side of an information matrix.
TAGS, _POSE_NUMBERS, FREEDOMS = {2: "SE2", 3: "SE3:QUAT"}, {2: 3, 3: 7}, {2: 3, 3: 6}
_RECORDS = {f"{kind}_{tag}": (dim, ids) for dim, tag in TAGS.items() for kind, ids in (("VERTEX", 1), ("EDGE", 2))}


@dataclass
class _Records:
    dim: int = 0
    vertices: dict[int, list[float]] = field(default_factory=dict)
    ends: list[list[int]] = field(default_factory=list)
    measurements: list[list[float]] = field(default_factory=list)
    information: dict[int, list[float]] = field(default_factory=dict)  # By line number.
    skipped: Counter[str] = field(default_factory=Counter)

    def add(self, number: int, tag: str, *fields: str) -> None:
        if tag not in _RECORDS:
            if not fields or not re.fullmatch(r"[A-Z][A-Za-z0-9_:]*", tag):
                raise ValueError(f"it starts with {tag[:30]!r}, and is no g2o record")
            if tag != "FIX":
                self.skipped[tag] += 1
            return
        dim, count = _RECORDS[tag]
        if self.dim not in (0, dim):
            raise ValueError(f"it is {dim}D, and the lines before it are {self.dim}D")
        self.dim, size = dim, _POSE_NUMBERS[dim]
        lengths = [count + size] + [count + size + FREEDOMS[dim] * (FREEDOMS[dim] + 1) // 2] * (count - 1)
        if len(fields) not in lengths:
            raise ValueError(f"{tag} takes {' or '.join(map(str, lengths))} fields, and it has {len(fields)}")
        ids, values = list(map(parse_id, fields[:count])), parse_numbers(fields[count:])
        if dim == 3:
            check_quaternion(values[3:7])
        if count == 2:
            self.ends.append(ids)
            self.measurements.append(values[:size])
            self.information[number] = values[size:]
        elif self.vertices.setdefault(ids[0], values) != values:
            raise ValueError(f"an earlier line gives vertex {ids[0]} another pose")


def read_g2o(path: str | os.PathLike[str], *, poses: bool = False, weights: bool = False) -> Data:
    """Read a 2D or 3D pose graph. Other records, such as landmarks, are skipped and counted in a warning.

    Args:
        path: The file.
        poses: Give whole poses, in SE(2) or SE(3), in place of rotations. If every node has a vertex line, ``basis``
            holds those poses, body to world.
        weights: Reduce each information matrix as SE-Sync does, to ``edge_weight`` for the rotation and, with
            ``poses``, ``edge_translation_weight``. A file with no such matrices gets ones.

    Returns:
        ``edge_index`` and ``edge_psi`` in float64, with the file's edges in order and then their reverses; ``group``;
        and ``node_id``, the file's ids in ascending order.

    Raises:
        ValueError: The file is damaged, empty or over 2 GiB. The message names it, and the line.
    """
    path, records = Path(path), _Records()
    with reading(path):
        for number, line in enumerate(decode(path.read_bytes()).split("\n"), 1):
            try:
                if fields := line.partition("#")[0].split():
                    records.add(number, *fields)
            except ValueError as error:
                raise ValueError(f"line {number} is damaged: {error}. Correct or remove it.") from None
        skipped = ", ".join(f"{count} {tag}" for tag, count in records.skipped.most_common(8))
        if not records.dim:
            raise ValueError(f"it has none of the records {', '.join(_RECORDS)}{skipped and f', only {skipped}'}.")
        if skipped:
            warnings.warn(f"Skipped {records.skipped.total()} records of {path}: {skipped}.", stacklevel=2)
        return _assemble(records, poses, weights)


def _assemble(records: _Records, poses: bool, weights: bool) -> Data:
    dim, ids = records.dim, sorted({*records.vertices, *(i for ends in records.ends for i in ends)})
    place, group = {i: n for n, i in enumerate(ids)}, get_group(f"{'SE' if poses else 'SO'}{dim}")
    ends = torch.tensor([(place[i], place[j]) for i, j in records.ends], dtype=torch.long).view(-1, 2).T
    psi = _matrices(records.measurements, dim)[:, : group.dim, : group.dim]
    data = Data(
        edge_index=torch.cat([ends, ends.flip(0)], 1),
        edge_psi=torch.cat([psi, group.inverse(psi)]),
        group=group.name,
        node_id=id_tensor(ids),
        num_nodes=len(ids),
    )
    if poses and len(records.vertices) == len(ids):
        data.basis = _matrices([records.vertices[i] for i in ids], dim)
    if weights:
        data.edge_weight = _precision(records, slice(dim, None), 1 if dim == 2 else 0.5).repeat(2)
        if poses:
            data.edge_translation_weight = _precision(records, slice(dim), 1).repeat(2)
    return data


def _matrices(rows: list[list[float]], dim: int) -> Tensor:
    matrices = np.tile(np.eye(dim + 1), (len(rows), 1, 1))
    if rows:
        shift, turn = np.split(np.array(rows), [dim], 1)
        rotation = Rotation.from_quat(turn) if dim == 3 else Rotation.from_rotvec(turn * [0, 0, 1])
        matrices[:, :dim, :dim], matrices[:, :dim, dim] = rotation.as_matrix()[:, :dim, :dim], shift
    return torch.from_numpy(matrices)


def _precision(records: _Records, block: slice, scale: float) -> Tensor:
    """The harmonic mean of a block's eigenvalues: the precision of isotropic noise with the same variance."""
    lines, rows = list(records.information), list(records.information.values())
    if not any(rows):
        return torch.ones(len(rows), dtype=torch.float64)
    if not all(rows):
        raise ValueError(f"line {lines[rows.index([])]} has no information matrix, but others do. Do without weights.")
    matrices = np.zeros((len(rows), *[FREEDOMS[records.dim]] * 2))
    matrices[:, *np.triu_indices(matrices.shape[1])] = rows
    values = np.linalg.eigvalsh(matrices[:, block, block], "U")
    if (negative := values[:, 0] < -1e-5 * abs(values).max(1)).any():
        raise ValueError(
            f"line {lines[negative.argmax()]} has negative information. Correct it, or do without weights."
        )
    return scale / torch.from_numpy(values).clamp_min(0).reciprocal().mean(1)
