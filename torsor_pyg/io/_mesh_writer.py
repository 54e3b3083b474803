"""Writing a mesh's geometry."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import trimesh
from torch_geometric.data import Data

from .._files import replacing, user_path

_EXACT = "%.17g %.17g %.17g"
_PLY_TYPES = {"<f8": "double", "<i4": "int", "|u1": "uchar"}


def write_mesh(path: str | os.PathLike[str], mesh: Data) -> None:
    """Write an OFF, OBJ, PLY, STL or GLB file, atomically. It holds the geometry alone, with no colours or textures.

    OFF, OBJ and PLY keep float64 exactly. STL and GLB round to float32, and STL cannot hold a point cloud.

    Args:
        path: The file. Its extension chooses the format.
        mesh: ``pos`` of shape ``[N, 3]`` and, unless it is a point cloud, ``face`` of shape ``[3, F]``.
    """
    pos, face = mesh.pos, mesh.get("face")
    if pos is None or pos.dim() != 2 or pos.size(1) != 3 or not len(pos) or not pos.isfinite().all():
        raise ValueError("mesh.pos must hold finite 3D points, shape [N, 3].")
    face = pos.new_zeros(3, 0).long() if face is None else face
    if face.dim() != 2 or len(face) != 3 or face.is_floating_point() or ((face < 0) | (face >= len(pos))).any():
        raise ValueError(f"mesh.face must hold triangles, shape [3, F], of vertex numbers below {len(pos)}.")
    write_arrays(user_path(path), pos.detach().cpu().double().numpy(), face.cpu().long().T.numpy())


def write_arrays(path: Path, pos: np.ndarray, face: np.ndarray) -> None:
    if (write := WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"Cannot write {path}: its extension is not one of {', '.join(WRITERS)}. Choose one of those.")
    if write is _write_stl and not len(face):
        raise ValueError(f"Cannot write {path}: STL cannot hold a point cloud. Choose .ply.")
    with replacing(path) as file:
        write(file, pos, face)


def write_labelled(path: Path, pos: np.ndarray, face: np.ndarray, labels: np.ndarray, colours: np.ndarray) -> None:
    """A PLY file in which each vertex has a ``label``, and a colour of three bytes."""
    channels = dict(zip(("red", "green", "blue"), colours.T.astype("u1"), strict=True))
    with replacing(path) as file:
        _write_ply(file, pos, face, **channels, label=labels.astype("<i4"))


# trimesh writes text with a fixed number of decimals, which ruins a small mesh, and PLY in float32.
def _write_off(file: BinaryIO, pos: np.ndarray, face: np.ndarray) -> None:
    file.write(f"OFF\n{len(pos)} {len(face)} 0\n".encode())
    np.savetxt(file, pos, _EXACT)
    np.savetxt(file, face, "3 %d %d %d")


def _write_obj(file: BinaryIO, pos: np.ndarray, face: np.ndarray) -> None:
    np.savetxt(file, pos, f"v {_EXACT}")
    np.savetxt(file, face + 1, "f %d %d %d")


def _write_ply(file: BinaryIO, pos: np.ndarray, face: np.ndarray, **properties: np.ndarray) -> None:
    columns = dict(zip("xyz", pos.T.astype("<f8"), strict=True)) | properties
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(pos)}",
        *(f"property {_PLY_TYPES[values.dtype.str]} {name}" for name, values in columns.items()),
        f"element face {len(face)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    vertices = np.zeros(len(pos), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        vertices[name] = values
    rows = np.zeros(len(face), [("count", "u1"), ("corners", "<i4", 3)])
    rows["count"] = 3
    rows["corners"] = face
    file.write("\n".join(header).encode() + vertices.tobytes() + rows.tobytes())


def _write_stl(file: BinaryIO, pos: np.ndarray, face: np.ndarray) -> None:
    file.write(trimesh.Trimesh(pos, face, process=False).export(file_type="stl"))


def _write_glb(file: BinaryIO, pos: np.ndarray, face: np.ndarray) -> None:
    shape = trimesh.Trimesh(pos, face, process=False) if len(face) else trimesh.PointCloud(pos)
    file.write(trimesh.Scene(shape).export(file_type="glb"))


WRITERS: dict[str, Callable[[BinaryIO, np.ndarray, np.ndarray], None]] = {
    ".off": _write_off,
    ".obj": _write_obj,
    ".ply": _write_ply,
    ".stl": _write_stl,
    ".glb": _write_glb,
}
