"""Reading pose graphs in 2D and 3D: g2o's, and by way of that TORO's and iSAM's."""

import os
import re
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data

from .._files import decode, reading
from ..groups import get_group
from ._poses import check_quaternion, id_tensor, parse_id, parse_numbers
from ._toro import as_g2o

# By dimension: what follows VERTEX_ or EDGE_, the numbers in a pose, and the side of an information matrix.
TAGS = {2: "SE2", 3: "SE3:QUAT"}
POSE_NUMBERS = {2: 3, 3: 7}
FREEDOMS = {2: 3, 3: 6}
_RECORDS = {f"{kind}_{tag}": (dim, ids) for dim, tag in TAGS.items() for kind, ids in (("VERTEX", 1), ("EDGE", 2))}
_WITHOUT = "without weights (--no-weights)"
_OWN_IDS = ("LANDMARK", "BR", "POINT3")  # These number their landmarks apart from the poses.


@dataclass
class _Records:
    dim: int = 0
    vertices: dict[int, list[float]] = field(default_factory=dict)
    ends: list[list[int]] = field(default_factory=list)
    measurements: list[list[float]] = field(default_factory=list)
    information: dict[int, list[float]] = field(default_factory=dict)  # By line number.
    skipped: Counter[str] = field(default_factory=Counter)
    ties: list[tuple[str, int, int]] = field(default_factory=list)  # The tag and the ids of each skipped edge.

    def add(self, number: int, tag: str, *fields: str) -> None:
        if tag not in _RECORDS:
            if not fields or not re.fullmatch(r"[A-Z][A-Za-z0-9_:]*", tag):
                raise ValueError(f"it starts with {tag[:30]!r}, and is no g2o record")
            if tag != "FIX":
                self.skipped[tag] += 1
            if not re.search("^(FIX|VERTEX|PARAM)|PRIOR", tag) and re.fullmatch(r"-?\d+ -?\d+", " ".join(fields[:2])):
                self.ties.append((tag, int(fields[0]), int(fields[1])))
            return
        dim, count = _RECORDS[tag]
        if self.dim not in (0, dim):
            raise ValueError(f"it is {dim}D, and the lines before it are {self.dim}D")
        self.dim, size = dim, POSE_NUMBERS[dim]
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
    """Read a 2D or 3D pose graph of g2o, TORO or iSAM. Other records, such as landmarks, are skipped with a warning.

    Args:
        path: The file.
        poses: Give whole poses, in SE(2) or SE(3), in place of rotations. If every node has a vertex line, ``basis``
            holds those poses, body to world.
        weights: Reduce each information matrix as SE-Sync does, to ``edge_weight`` for the rotation and, with
            ``poses``, ``edge_translation_weight``. A file with no such matrices gets ones. A block of zeros gives
            weight 0, with a warning. Any other singular block is refused, since no one weight stands for it.
            With ``poses``, the whole matrices are ``edge_information``, in which each reverse has zeros.

    Returns:
        ``edge_index`` and ``edge_psi`` in float64, with the file's edges in order and then their reverses; ``group``;
        and ``node_id``, the file's ids in ascending order.

    Raises:
        ValueError: The file is damaged, empty or over 2 GiB, or only skipped records join two of its pieces.

    Example:
        >>> _ = Path("step.g2o").write_text("EDGE_SE2 10 20 1.5 0 0  100 0 0 100 0 400")
        >>> data = read_g2o("step.g2o", poses=True, weights=True)
        >>> data.node_id.tolist(), data.edge_psi[:, 0, 2].tolist(), data.edge_weight.tolist()
        ([10, 20], [1.5, -1.5], [400.0, 400.0])
    """
    path, records = Path(path), _Records()
    with reading(path):
        for number, line in enumerate(read_lines(path), 1):
            try:
                if fields := line.partition("#")[0].split():
                    records.add(number, *fields)
            except ValueError as error:
                raise ValueError(f"line {number} is damaged: {error}. Correct or remove it.") from None
        skipped = ", ".join(f"{count} {tag}" for tag, count in records.skipped.most_common(8))
        if not records.dim:
            raise ValueError(f"it has none of the records {', '.join(_RECORDS)}{skipped and f', only {skipped}'}.")
        _check_ties(records)
        if skipped:
            warnings.warn(f"Skipped {records.skipped.total()} records of {path}: {skipped}.", stacklevel=2)
        return _assemble(records, path, poses, weights)


def read_lines(path: Path) -> list[str]:
    return as_g2o(decode(path.read_bytes()).rstrip("\n").split("\n"))


def _check_ties(records: _Records) -> None:
    """Refuse a map that the file holds together, and that would fall apart without the skipped records."""
    if not records.ties:
        return
    pieces = DisjointSet([*records.vertices, *(i for ends in records.ends for i in ends)])
    for ends in records.ends:
        pieces.merge(*ends)
    seen_from: dict[int, int] = {}
    for tag, first, second in records.ties:
        if first not in pieces:
            continue
        other = second if second in pieces and tag not in _OWN_IDS else seen_from.setdefault(second, first)
        if not pieces.connected(first, other):
            raise ValueError(
                f"poses {min(first, other)} and {max(first, other)} are joined only by {tag} records, and landmarks "
                "and other such records are not read. Add an edge between the two pieces, or use an optimiser that "
                "reads them."
            )


def _assemble(records: _Records, path: Path, poses: bool, weights: bool) -> Data:
    dim, ids = records.dim, sorted({*records.vertices, *(i for ends in records.ends for i in ends)})
    place, group = {i: n for n, i in enumerate(ids)}, get_group(f"{'SE' if poses else 'SO'}{dim}")
    ends = torch.tensor([(place[i], place[j]) for i, j in records.ends], dtype=torch.long).view(-1, 2).T
    psi = pose_matrices(records.measurements, dim)[:, : group.dim, : group.dim]
    data = Data(
        edge_index=torch.cat([ends, ends.flip(0)], 1),
        edge_psi=torch.cat([psi, group.inverse(psi)]),
        group=group.name,
        node_id=id_tensor(ids),
        num_nodes=len(ids),
    )
    if poses and len(records.vertices) == len(ids):
        data.basis = pose_matrices([records.vertices[i] for i in ids], dim)
    if weights:
        data.edge_weight = _precision(records, path, "rotation").repeat(2) / (dim - 1)
        if poses:
            data.edge_translation_weight = _precision(records, path, "translation").repeat(2)
        if poses and any(records.information.values()):
            information = _whole_matrices(records, path)
            data.edge_information = torch.cat([information, torch.zeros_like(information)])
    return data


def _whole_matrices(records: _Records, path: Path) -> Tensor:
    """Their two blocks are sound. Where the coupling of those is not, no optimum exists, so it is left out."""
    dim = records.dim
    matrices = information_matrices(list(records.information.values()), FREEDOMS[dim])
    matrices += np.triu(matrices, 1).mT
    scale = np.sqrt(np.einsum("nii->ni", matrices)) + 1e-100
    is_indefinite = np.linalg.eigvalsh(matrices / scale[:, None] / scale[:, :, None])[:, 0] < -1e-4
    if is_indefinite.any():
        matrices[is_indefinite, :dim, dim:] = 0
        matrices[is_indefinite, dim:, :dim] = 0
        warnings.warn(
            f"{is_indefinite.sum()} information matrices of {path}, the first on line "
            f"{list(records.information)[is_indefinite.argmax()]}, are not positive semidefinite. Their entries "
            "between translation and rotation are left out.",
            stacklevel=4,
        )
    return torch.from_numpy(matrices)


def pose_matrices(rows: list[list[float]], dim: int) -> Tensor:
    matrices = np.tile(np.eye(dim + 1), (len(rows), 1, 1))
    if rows:
        shift, turn = np.split(np.array(rows), [dim], 1)
        rotation = Rotation.from_quat(turn) if dim == 3 else Rotation.from_rotvec(turn * [0, 0, 1])
        matrices[:, :dim, :dim], matrices[:, :dim, dim] = rotation.as_matrix()[:, :dim, :dim], shift
    return torch.from_numpy(matrices)


def information_matrices(rows: list[list[float]], side: int) -> np.ndarray:
    """The upper triangles, with zeros below."""
    matrices = np.zeros((len(rows), side, side))
    matrices[:, *np.triu_indices(side)] = rows
    return matrices


def _precision(records: _Records, path: Path, part: Literal["rotation", "translation"]) -> Tensor:
    """The harmonic mean of a block's eigenvalues: the precision of isotropic noise with the same variance."""
    lines = list(records.information)
    rows = list(records.information.values())
    if not any(rows):
        return torch.ones(len(rows), dtype=torch.float64)
    if not all(rows):
        raise ValueError(f"line {lines[rows.index([])]} has no information matrix, but others do. Do {_WITHOUT}.")
    block = slice(records.dim, None) if part == "rotation" else slice(records.dim)
    values = np.linalg.eigvalsh(information_matrices(rows, FREEDOMS[records.dim])[:, block, block], "U")
    largest = abs(values).max(1)

    if (negative := values[:, 0] < -1e-5 * largest).any():
        raise ValueError(
            f"line {lines[negative.argmax()]} has negative information in its information matrix. Correct it, or do "
            f"{_WITHOUT}."
        )
    # Real files come as close to singular as 1e-10, so only what the decomposition cannot tell from zero counts.
    empty = largest == 0
    if (singular := ~empty & (values[:, 0] <= 1e-14 * largest)).any():
        raise ValueError(
            f"line {lines[singular.argmax()]} has a singular information matrix: it measures only some directions of "
            f"the {part}, and an edge has one weight for them all. Make it positive definite, or do {_WITHOUT}."
        )
    if empty.all() and part == "rotation":
        raise ValueError(
            f"every information matrix, from line {lines[0]} on, is zero for the rotation, so no edge would count. "
            f"Do {_WITHOUT}."
        )
    if empty.any():
        warnings.warn(
            f"{empty.sum()} edges of {path}, the first on line {lines[empty.argmax()]}, have an information matrix "
            f"that is zero for the {part}. They get weight 0 for it, and so are ignored.",
            stacklevel=4,
        )
    return torch.from_numpy(values).abs().reciprocal().mean(1).reciprocal()
