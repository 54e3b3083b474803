"""STL and GLB, through trimesh."""

import io

import numpy as np

from ._polygons import Arrays


def parse_stl(content: bytes) -> Arrays:
    corners, face = _flatten(content, "stl")
    _, first, welded = np.unique(corners + 0.0, axis=0, return_index=True, return_inverse=True)  # -0.0 + 0.0 is 0.0.
    return corners[np.sort(first)], first.argsort().argsort()[welded.ravel()][face]


def parse_glb(content: bytes) -> Arrays:
    return _flatten(content, "glb")


def _flatten(content: bytes, kind: str) -> Arrays:
    """All the meshes of a file as one, each where the scene places it."""
    import trimesh

    try:
        parts = trimesh.load_scene(io.BytesIO(content), kind, process=False, skip_materials=True).dump()
    except Exception as error:  # Damaged input raises anything from IndexError to struct.error.
        raise ValueError(f"it is truncated, or not valid {kind.upper()} ({error}). Export or copy it again.") from None
    meshes = [part for part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)]
    if not meshes:
        raise ValueError(f"it has no faces: it is empty, truncated or not {kind.upper()}. Export or copy it again.")
    if any(mesh.faces.max() >= len(mesh.vertices) for mesh in meshes):
        raise ValueError("a face index is out of range. Export it again.")
    pos, face = trimesh.util.append_faces([mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes])
    return np.asarray(pos, np.float64), np.asarray(face, np.int64)
