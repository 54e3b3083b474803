"""STL and GLB, through trimesh."""

import io
import json

import numpy as np

from ._polygons import Arrays

MAX_GLB_ENTRIES = 100_000_000


def parse_stl(content: bytes) -> Arrays:
    corners, face = _flatten(content, "stl")
    _, first, welded = np.unique(corners + 0.0, axis=0, return_index=True, return_inverse=True)  # -0.0 + 0.0 is 0.0.
    return corners[np.sort(first)], first.argsort().argsort()[welded.ravel()][face]


def parse_glb(content: bytes) -> Arrays:
    """The header is read first: by arrays of zeros and by copies, it can describe far more than the file stores."""
    try:
        header = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
        counts = [abs(accessor["count"]) for accessor in header.get("accessors", [])]
        sizes = [
            sum(
                counts[i]
                for part in mesh["primitives"]
                for i in (part["attributes"].get("POSITION"), part.get("indices"))
                if i is not None
            )
            for mesh in header.get("meshes", [])
        ]
        placed = sum(sizes[node["mesh"]] for node in header.get("nodes", []) if "mesh" in node)
        compressed = [name for name in header.get("extensionsRequired", []) if name.endswith("_compression")]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("it is truncated, or not valid GLB. Export or copy it again.") from None
    if compressed:
        raise ValueError(f"it needs {compressed[0]}. Export it without compression.")
    if max(sum(counts), placed) > MAX_GLB_ENTRIES:
        raise ValueError(f"it describes over {MAX_GLB_ENTRIES} vertices and corners, the limit. Simplify the scene.")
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
