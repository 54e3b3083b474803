"""The geometry of a glTF or GLB file's default scene, in its default pose, as glTF 2.0 defines it.

trimesh's reader silently misreads fans, sparse accessors, normalized integers, morph targets, skins and instances.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ._glb_file import DRACO, GlbFile, Json, Unsupported, understanding
from ._locate import home_of
from ._polygons import MAX_ENTRIES, Arrays, concatenate, place

_INSTANCING = "EXT_mesh_gpu_instancing"
_READ_EXTENSIONS = (_INSTANCING, DRACO, "KHR_mesh_quantization")
# Extensions are named VENDOR_subject_detail. These subjects leave the geometry of the default pose alone.
_HARMLESS_EXTENSIONS = re.compile(
    r"[A-Z0-9]+_(?!.*displace)(?:materials?|textures?|lights?|image|packing|techniques?|blend|xmp|animation|audio"
    r"|interactivity|physics|node_hoverability|node_selectability)(?:_.*)?"
)
# The modes before these are points and lines.
_TRIANGLES, _STRIP, _FAN = 4, 5, 6


class _Part(NamedTuple):
    pos: np.ndarray
    face: np.ndarray


def parse_glb(content: bytes, path: Path) -> Arrays:
    with understanding(), np.errstate(all="ignore"):  # A vertex that is not finite is refused later, by its number.
        parts = [part for _, _, part in placed_parts(GlbFile(content, home_of(path)))]
    if not parts:
        raise ValueError("its scene has no meshes. Export it again.")
    # Beside surfaces, points and lines are markers and outlines. Without any, their vertices are a point cloud.
    return concatenate([part for part in parts if len(part.face)] or parts)


def primitives_by_name(content: bytes) -> dict[str, list[Arrays]]:
    """The primitives that have triangles, by the name of the scene's root above them."""
    file = GlbFile(content, None)
    if not file.root.get("meshes"):
        return {}
    roots = {index: root for root in _scene_roots(file) for index in world_matrices(file, [root])}
    found: dict[str, list[Arrays]] = {}
    for index, _, part in placed_parts(file):
        if len(part.face):
            found.setdefault(file.item("nodes", roots[index]).get("name", ""), []).append(part)
    return found


def placed_parts(file: GlbFile) -> Iterator[tuple[int, Json, _Part]]:
    """Each primitive of each node, where the scene places it, with the node's index and its own JSON."""
    for name in file.root.get("extensionsRequired", []):
        if name not in _READ_EXTENSIONS and not _HARMLESS_EXTENSIONS.fullmatch(name):
            raise _needs(name)
    # A file may be a library of meshes, with nothing to place them.
    file.root.setdefault("nodes", [{"mesh": index} for index in range(len(file.root.get("meshes", [])))])
    world = world_matrices(file, _scene_roots(file))
    nodes = {index: file.item("nodes", index) for index in world if "mesh" in file.item("nodes", index)}
    _check_size(file, list(nodes.values()))

    for index, node in nodes.items():
        mesh = file.item("meshes", node["mesh"])
        copies = world[index] @ _instance_matrices(file, node)
        joints = _joint_matrices(file, node, world) if "skin" in node else None
        for stored in mesh["primitives"]:
            if "POSITION" not in stored["attributes"]:
                continue
            primitive = file.decompressed(stored)
            pos = _morphed(file, primitive, node.get("weights") or mesh.get("weights", []))
            drawn = _drawn_vertices(file, primitive, len(pos))
            face = _triangles(drawn, primitive.get("mode", _TRIANGLES))
            if joints is not None and "JOINTS_0" in primitive["attributes"]:
                part = _skin(_Part(pos, face), _blend(file, primitive["attributes"], joints, world[index]))
                yield index, stored | primitive, part if len(face) else _Part(part.pos[np.unique(drawn)], face)
            else:
                yield (
                    index,
                    stored | primitive,
                    _Part(*place(pos if len(face) else pos[np.unique(drawn)], face, copies)),
                )


def _needs(extension: str) -> Unsupported:
    fix = "compression" if "compression" in extension else "that extension"
    return Unsupported(f"it needs the extension {extension}, which is not read. Export it without {fix}.")


def _check_size(file: GlbFile, nodes: list[Json]) -> None:
    """By arrays of zeros and by copies, a file can describe far more than it stores. So this decodes nothing."""
    stored = sum(file.count(index) for index in range(len(file.root.get("accessors", []))))
    sizes = {}
    for mesh in {node["mesh"] for node in nodes}:
        primitives = file.item("meshes", mesh)["primitives"]
        accessors = [i for part in primitives for i in (part["attributes"].get("POSITION"), part.get("indices"))]
        sizes[mesh] = sum(file.count(index) for index in accessors if index is not None)
    placed = sum(max(sizes[node["mesh"]], 1) * _count_instances(file, node) for node in nodes)
    if max(stored, placed) > MAX_ENTRIES:
        raise Unsupported(f"it describes over {MAX_ENTRIES} vertices and corners, the limit. Simplify the scene.")


def _scene_roots(file: GlbFile) -> list[int]:
    if file.root.get("scenes"):
        return file.item("scenes", file.root.get("scene", 0)).get("nodes", [])
    return parentless(file)


def parentless(file: GlbFile) -> list[int]:
    children = {child for node in file.root["nodes"] for child in node.get("children", [])}
    return [index for index in range(len(file.root["nodes"])) if index not in children]


def world_matrices(file: GlbFile, roots: list[int]) -> dict[int, np.ndarray]:
    """From each node under the roots to the world.

    The order fixes that of the vertices, on which users' labels depend: depth first, from the last sibling.
    """
    world: dict[int, np.ndarray] = {}
    waiting = [(root, np.eye(4)) for root in roots]
    while waiting:
        index, parent = waiting.pop()
        if index in world:
            raise ValueError(f"node {index} occurs twice in the scene's hierarchy")
        node = file.item("nodes", index)
        stated = np.array(node.get("matrix", np.eye(4)), np.float64).reshape(4, 4).T
        factors = {
            key: np.array([node[key]], np.float64) for key in ("translation", "rotation", "scale") if key in node
        }
        world[index] = parent @ stated @ _compose(1, **factors)[0]
        waiting += [(child, world[index]) for child in node.get("children", [])]
    return world


def _compose(
    size: int,
    translation: np.ndarray | None = None,
    rotation: np.ndarray | None = None,
    scale: np.ndarray | None = None,
) -> np.ndarray:
    """Matrices ``[size, 4, 4]`` that scale, then rotate, then translate."""
    matrices = np.tile(np.eye(4), (size, 1, 1))
    if rotation is not None:
        given = rotation.any(1)  # Viewers take a quaternion of zeros for no rotation.
        matrices[given, :3, :3] = Rotation.from_quat(rotation[given]).as_matrix()
    if scale is not None:
        matrices[:, :3, :3] *= scale.reshape(size, 1, 3)
    if translation is not None:
        matrices[:, :3, 3] = translation.reshape(size, 3)
    return matrices


def _instance_attributes(node: Json) -> dict[str, int]:
    return node.get("extensions", {}).get(_INSTANCING, {}).get("attributes", {})


def _count_instances(file: GlbFile, node: Json) -> int:
    return max(map(file.count, _instance_attributes(node).values()), default=1)


def _instance_matrices(file: GlbFile, node: Json) -> np.ndarray:
    attributes = _instance_attributes(node)
    size = _count_instances(file, node)
    widths = {"TRANSLATION": 3, "ROTATION": 4, "SCALE": 3}
    factors = {key.lower(): file.floats(attributes[key], widths[key], size) for key in widths if key in attributes}
    return _compose(size, **factors)


def _morphed(file: GlbFile, primitive: Json, weights: list[float]) -> np.ndarray:
    pos = file.floats(primitive["attributes"]["POSITION"], 3)
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            pos += weight * file.floats(target["POSITION"], 3, len(pos))
    return pos


def _drawn_vertices(file: GlbFile, primitive: Json, num_vertices: int) -> np.ndarray:
    if "indices" not in primitive:
        return np.arange(num_vertices)
    drawn = file.integers(primitive["indices"])
    if ((drawn < 0) | (drawn >= num_vertices)).any():
        raise ValueError(f"an index in accessor {primitive['indices']} is out of range")
    return drawn


def _triangles(drawn: np.ndarray, mode: int) -> np.ndarray:
    if mode in range(_TRIANGLES):
        return np.zeros((0, 3), np.int64)
    if mode == _TRIANGLES:
        if len(drawn) % 3:
            raise ValueError(f"a list of triangles has {len(drawn)} corners")
        return drawn.reshape(-1, 3)
    face = np.column_stack([drawn[:-2], drawn[1:-1], drawn[2:]])
    if mode == _STRIP:
        face[1::2] = face[1::2, ::-1]
    elif mode == _FAN:
        face[:, 0] = drawn[:1]
    else:
        raise ValueError(f"a primitive has the mode {mode}")
    return face


def _joint_matrices(file: GlbFile, node: Json, world: dict[int, np.ndarray]) -> np.ndarray:
    """From the mesh to the world, by way of each joint of a node's skin."""
    if _instance_attributes(node):
        raise Unsupported(f"it applies {_INSTANCING} to a skinned mesh. Export it with the pose applied.")
    skin = file.item("skins", node["skin"])
    if not all(joint in world for joint in skin["joints"]):  # Exporters do leave skeletons out of the scene.
        world = world_matrices(file, parentless(file))
    joints = np.stack([world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return joints
    return joints @ file.floats(skin["inverseBindMatrices"], 16)[: len(joints)].reshape(len(joints), 4, 4).mT


def _blend(file: GlbFile, attributes: dict[str, int], joints: np.ndarray, unskinned: np.ndarray) -> np.ndarray:
    """Each vertex's matrix, ``[N, 3, 4]``: the weighted mean of its joints', or the node's own if it has no joint."""
    size = file.count(attributes["POSITION"])
    matrices = np.zeros((size, 3, 4))
    total = np.zeros(size)
    for number in (key.removeprefix("JOINTS_") for key in attributes if key.startswith("JOINTS_")):
        weights = file.floats(attributes[f"WEIGHTS_{number}"], 4, size)
        chosen = np.where(weights == 0, 0, file.integers(attributes[f"JOINTS_{number}"]).reshape(size, 4))
        if ((chosen < 0) | (chosen >= len(joints))).any():
            raise ValueError("a vertex names a joint that its skin lacks")
        for weight, joint in zip(weights.T, chosen.T, strict=True):
            matrices += weight[:, None, None] * joints[joint, :3]
        total += weights.sum(1)
    return np.where(total[:, None, None] == 0, unskinned[:3], matrices / total[:, None, None])


def _skin(part: _Part, matrices: np.ndarray) -> _Part:
    linear = matrices[:, :, :3]
    pos = np.einsum("nij,nj->ni", linear, part.pos) + matrices[:, :, 3]
    mirrored = (np.linalg.det(linear) < 0)[part.face].all(1)
    return _Part(pos, np.where(mirrored[:, None], part.face[:, ::-1], part.face))
