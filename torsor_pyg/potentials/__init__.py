"""Edge potentials: building them, checking them, and the paper's constructions on them."""

from ._builders import from_angles, from_axis_angle, from_basis, from_poses, from_quaternions, from_rotations
from ._complex import from_complex, to_complex
from ._flatness import find_gauge, fix_gauge, is_flat
from ._gauge import change_gauge
from ._laplacian import connection_laplacian, global_sections
from ._paths import holonomy, transport
from ._poses import frames_from_atoms
from ._validate import validate
from ._world import to_local, to_world

__all__ = [
    "change_gauge",
    "connection_laplacian",
    "find_gauge",
    "fix_gauge",
    "frames_from_atoms",
    "from_angles",
    "from_axis_angle",
    "from_basis",
    "from_complex",
    "from_poses",
    "from_quaternions",
    "from_rotations",
    "global_sections",
    "holonomy",
    "is_flat",
    "to_complex",
    "to_local",
    "to_world",
    "transport",
    "validate",
]
