"""TORO's and iSAM's pose records, rewritten as g2o's.

The two share their tags. TORO gives information, in the plane in an order of its own. iSAM gives the upper triangular
root of the information, and has no vertex lines.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from ._poses import parse_numbers

# Each tag's name in g2o, and its numbers of ids and of coordinates.
_TAGS = {
    "VERTEX2": ("VERTEX_SE2", 1, 3),
    "VERTEX": ("VERTEX_SE2", 1, 3),
    "EDGE2": ("EDGE_SE2", 2, 3),
    "EDGE": ("EDGE_SE2", 2, 3),
    "ODOMETRY": ("EDGE_SE2", 2, 3),
    "VERTEX3": ("VERTEX_SE3:QUAT", 1, 6),
    "EDGE3": ("EDGE_SE3:QUAT", 2, 6),
}
_TORO_ORDER = [0, 1, 4, 2, 5, 3]  # From xx, xy, yy, θθ, xθ, yθ to the upper triangle's rows.


def as_g2o(lines: list[str]) -> list[str]:
    """The same lines, in which each of those pose records has become g2o's."""
    records = {}
    for number, line in enumerate(lines):
        fields = line.partition("#")[0].split()
        if fields and fields[0] in _TAGS:
            try:
                records[number] = _Record(*fields)
            except ValueError as error:
                raise ValueError(f"line {number + 1} is damaged: {error}. Correct or remove it.") from None
    is_toro = _is_toro(list(records.values()))

    lines = lines.copy()
    for number, record in records.items():
        _, mark, comment = lines[number].partition("#")
        lines[number] = f"{record.as_g2o(is_toro)} {mark}{comment}".rstrip()
    return lines


class _Record:
    def __init__(self, tag: str, *fields: str) -> None:
        self.tag = tag
        self.name, count, size = _TAGS[tag]
        lengths = [count + size] + [count + size + size * (size + 1) // 2] * (count - 1)
        if len(fields) not in lengths:
            raise ValueError(f"{tag} takes {' or '.join(map(str, lengths))} fields, and it has {len(fields)}")
        self.ids = fields[:count]
        self.pose = parse_numbers(fields[count : count + size])
        self.entries = np.array(parse_numbers(fields[count + size :]))

    def as_g2o(self, is_toro: bool) -> str:
        pose = self.pose
        if len(pose) == 6:
            pose = [*pose[:3], *Rotation.from_euler("xyz", pose[3:]).as_quat().tolist()]
        information = self._information(is_toro).tolist() if len(self.entries) else []
        return " ".join([self.name, *self.ids, *map(repr, pose + information)])

    def _information(self, is_toro: bool) -> np.ndarray:
        size = len(self.pose)
        upper = np.triu_indices(size)
        matrix = np.zeros((size, size))
        matrix[upper] = self.entries[_TORO_ORDER] if is_toro and size == 3 else self.entries
        if not is_toro:
            matrix = matrix.T @ matrix
        scale = np.where(np.arange(size) < 3, 1, 2)  # In space, g2o's error is half of the turn.
        return (scale[:, None] * matrix * scale)[upper]


def _is_toro(records: list[_Record]) -> bool:
    """Only one order gives a planar matrix a positive diagonal, unless it is full. Otherwise, vertex lines tell."""
    planar = np.array([record.entries for record in records if len(record.entries) == 6]).reshape(-1, 6)
    suits_toro = (planar[:, [0, 2, 3]] > 0).all() and all(record.tag != "ODOMETRY" for record in records)
    suits_isam = (planar[:, [0, 3, 5]] > 0).all()
    return bool(suits_toro) if suits_toro != suits_isam else any(len(record.ids) == 1 for record in records)
