"""A mesh file's own bytes, turned about its origin."""

from pathlib import Path

import numpy as np

from .._files import reading
from ._glb_file import GLTF_SUFFIXES
from ._glb_turn import turn_glb
from ._in_place import CannotTurn
from ._mesh import parse_mesh
from ._obj import turn_obj
from ._off import turn_off
from ._ply_turn import turn_ply
from ._step_assembly import STEP_SUFFIXES
from ._step_turn import turn_step
from ._stl import turn_stl

_TURNERS = {".off": turn_off, ".obj": turn_obj, ".ply": turn_ply, ".stl": turn_stl}
_TURNERS |= dict.fromkeys(GLTF_SUFFIXES, turn_glb) | dict.fromkeys(STEP_SUFFIXES, turn_step)


def turned_content(path: Path, rotation: np.ndarray) -> bytes:
    """What is given has been read back, and found to be the original's mesh, turned.

    Raises:
        CannotTurn: The file is sound, but its format cannot hold it turned.
    """
    with reading(path):
        original = path.read_bytes()
        pos, face = parse_mesh(original, path)
    try:
        content = _TURNERS[path.suffix.lower()](original, rotation)
        found, found_face = parse_mesh(content, path)
    except (ValueError, LookupError, TypeError) as error:
        raise CannotTurn(f"it is of an unusual form ({error})") from None
    if path.suffix.lower() == ".stl":  # Its vertices are welded, and rounding may weld more.
        pos, found = pos[face], found[found_face]
    if found.shape != pos.shape or abs(found - pos @ rotation.T).max() > 1e-5 * abs(pos).max():
        raise CannotTurn("it is of an unusual form, and would not read back as the same mesh")
    return content
