"""Turning a glTF or GLB file by a new node above its roots. No buffer changes, and no node's number."""

import json
import struct

import numpy as np

from ._glb import parentless, world_matrices
from ._glb_file import GlbFile


def turn_glb(content: bytes, rotation: np.ndarray) -> bytes:
    file = GlbFile(content, None)
    _add_roots(file, rotation)
    if not content.startswith(b"glTF"):
        return json.dumps(file.root, indent=2 if b"\n" in content.strip() else None).encode()

    text = json.dumps(file.root, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    length, old = struct.unpack_from("<II", content, 8)
    header = struct.pack("<4sIII4s", b"glTF", 2, min(length, len(content)) - old + len(text), len(text), b"JSON")
    return header + text + content[20 + old :]


def _add_roots(file: GlbFile, rotation: np.ndarray) -> None:
    root = file.root
    nodes = root.setdefault("nodes", [{"mesh": index} for index in range(len(root.get("meshes", [])))])
    scenes = [scene for scene in root.get("scenes", []) if scene.get("nodes")]
    groups = list(dict.fromkeys(tuple(scene["nodes"]) for scene in scenes)) or [tuple(parentless(file))]
    shown = dict.fromkeys(node for group in groups for node in group)
    if len(shown) < sum(map(len, groups)):  # Scenes share only some nodes, and a node can have but one parent.
        groups = [(node,) for node in shown]

    # A skin follows its joints, which may be in no scene. Other such nodes are levels of detail, and follow their own.
    joints = {joint for skin in root.get("skins", []) for joint in skin["joints"]}
    skeletons = [node for node in parentless(file) if node not in shown and joints & set(world_matrices(file, [node]))]
    if skeletons:
        groups.append(tuple(skeletons))

    matrix = np.eye(4)
    matrix[:3, :3] = rotation
    parents: dict[int, int] = {}
    for group in groups:
        parents |= dict.fromkeys(group, len(nodes))
        nodes.append({"name": "turned", "matrix": matrix.T.ravel().tolist(), "children": list(group)})
    for scene in scenes:
        scene["nodes"] = list(dict.fromkeys(parents[node] for node in scene["nodes"]))
