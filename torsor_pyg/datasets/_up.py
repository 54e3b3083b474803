"""Which way is up in a mesh file. Views are rendered, and models answer, in axes where z is."""

from pathlib import Path
from typing import Literal

import numpy as np

from .._options import choose

Up = Literal["x", "y", "z", "-x", "-y", "-z"]

_CONVENTIONS: dict[str, Up] = {".glb": "y", ".gltf": "y"}
# Each is the shortest turn. For y it is the one that Blender makes on importing glTF, so a front stays the front.
_TO_Z = {
    "x": [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "-x": [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
    "-y": [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    "-z": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
}


def format_up(path: Path) -> Up | None:
    """The axis that is up in every file of this one's format, if the format has a convention."""
    return _CONVENTIONS.get(path.suffix.lower())


def to_z_up(up: Up | None, path: Path | None = None) -> np.ndarray:
    """The rotation from a file's axes to those with z up. ``up`` serves where the format has no convention.

    None takes every file's axes as they are, whatever its format.
    """
    if up is None:
        return np.eye(3)
    choose("up", up, Up)
    return np.array(_TO_Z[(path and format_up(path)) or up], dtype=float)
