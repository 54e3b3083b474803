"""Meshes and point clouds in any supported format, with the checks that all formats share."""

import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from .._files import reading
from ._glb import parse_glb
from ._glb_file import GLTF_SUFFIXES
from ._obj import parse_obj
from ._off import parse_off
from ._ply import NORMALS, parse_ply, parse_ply_properties
from ._polygons import Arrays, check_indices, check_vertices
from ._step import parse_step
from ._step_assembly import STEP_SUFFIXES
from ._stl import parse_stl

PARSERS: dict[str, Callable[..., Arrays]] = {".off": parse_off, ".obj": parse_obj, ".ply": parse_ply, ".stl": parse_stl}
PARSERS |= dict.fromkeys(GLTF_SUFFIXES, parse_glb)
if find_spec("cascadio"):
    PARSERS |= dict.fromkeys(STEP_SUFFIXES, parse_step)


def read_mesh(path: str | os.PathLike[str], *, dtype: torch.dtype | None = None) -> Data:
    """Read an OFF, OBJ, PLY, STL, GLB or glTF file or, with the ``step`` extra, a STEP file in millimetres.

    The vertices are the file's own, in its own order, whatever the texture seams. STL's are welded, since it lists
    them face by face. Polygons, convex or not, are cut into triangles. A GLB or glTF file gives its default scene as
    one mesh, and needs the ``draco`` extra if it is compressed. Its buffers, and a STEP assembly's parts, are read
    from the file's own folder or below.

    Args:
        path: The file.
        dtype: That of ``pos``. The default is torch's. A mesh that this would deform, far from the origin, is refused.

    Returns:
        ``pos`` of shape ``[N, 3]`` and, unless the file is a point cloud, ``face`` of shape ``[3, F]``. A PLY cloud
        has ``normal``, if the file gives every point one.

    Raises:
        ValueError: The file is damaged, empty or over 2 GiB. The message names it.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = Path(folder, "square.obj")
        ...     _ = path.write_text("v 0 0 0\\nv 1 0 0\\nv 1 1 0\\nv 0 1 0\\nf 1 2 3 4\\n")
        ...     read_mesh(path)
        Data(pos=[4, 3], face=[3, 2])
    """
    normal = None
    if Path(path).suffix.lower() == ".ply":
        pos, face, normal = _read_ply(Path(path))
    else:
        pos, face = read_arrays(Path(path))
    data = Data(pos=torch.tensor(pos, dtype=dtype or torch.get_default_dtype()))
    if dtype is None and abs(data.pos.double().numpy() - pos).max() > 1e-4 * np.ptp(pos, axis=0).max() > 0:
        raise ValueError(f"{path} lies too far from the origin for {data.pos.dtype}. Pass dtype=torch.float64.")
    if len(face):
        data.face = torch.tensor(face.T).contiguous()
    if normal is not None:
        data.normal = torch.tensor(normal, dtype=data.pos.dtype)
    return data


def _read_ply(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """With a cloud's normals. A mesh's come from its faces, and programs that know none write zeros or NaN."""
    with reading(path):
        pos, face, found, *_ = parse_ply_properties(path.read_bytes(), [name for names in NORMALS for name in names])
        check_vertices(pos)
        check_indices(face, len(pos))
    names = next((names for names in NORMALS if found.keys() >= set(names)), None)
    if names is None or len(face):
        return pos, face, None
    normal = np.column_stack([found[name] for name in names])
    is_given = (abs(normal) < 1e30).all(1) & normal.any(1)
    if is_given.any() and not is_given.all():
        warnings.warn(f"{path} has no normal for {(~is_given).sum()} of its points, so none is read.", stacklevel=3)
    return pos, face, normal if is_given.all() else None


def read_arrays(path: Path) -> Arrays:
    with reading(path):
        return parse_mesh(path.read_bytes(), path)


def parse_mesh(content: bytes, path: Path) -> Arrays:
    """``path`` tells the format, and where the files that it names are."""
    if path.suffix.lower() in set(STEP_SUFFIXES) - set(PARSERS):
        raise ValueError("reading STEP needs cascadio. Run: pip install cascadio")
    if (parse := PARSERS.get(path.suffix.lower())) is None:
        raise ValueError(f"its extension is not one of {', '.join(PARSERS)}. Export it in one of those formats.")
    pos, face = parse(content, path) if parse in (parse_glb, parse_step) else parse(content)
    check_vertices(pos)
    check_indices(face, len(pos))
    return pos, face
