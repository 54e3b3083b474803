import base64
import json
import struct
import tracemalloc

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import HealthCheck, given, settings, strategies as st

from torsor_pyg.io import read_mesh

from ..helpers import mutated

TRIANGLE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]])
ZIGZAG = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 2, 0]])
QUARTER_TURN = [0, 0, 0.5**0.5, 0.5**0.5]
COMPONENTS = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class Scene:
    """A GLB file in the making. Unless told otherwise, one node shows mesh 0."""

    def __init__(self):
        self.stored = b""
        self.root = {"asset": {"version": "2.0"}, "accessors": [], "bufferViews": [], "meshes": []}
        self.root |= {"nodes": [{"mesh": 0}], "scenes": [{"nodes": [0]}]}

    def view(self, values, code, **fields):
        content = np.asarray(values, f"<{code}").tobytes()
        self.root["bufferViews"].append(
            {"buffer": 0, "byteOffset": len(self.stored), "byteLength": len(content), **fields}
        )
        self.stored += content + bytes(-len(content) % 4)
        return len(self.root["bufferViews"]) - 1

    def describe(self, count, width, code="f4", **fields):
        self.root["accessors"].append(
            {"count": count, "type": TYPES[width], "componentType": COMPONENTS[code], **fields}
        )
        return len(self.root["accessors"]) - 1

    def accessor(self, values, code="f4", **fields):
        rows = np.reshape(values, (len(values), -1))
        return self.describe(*rows.shape, code, bufferView=self.view(rows, code), **fields)

    def mesh(self, pos=TRIANGLE, attributes=(), **fields):
        accessor = pos if isinstance(pos, int) else self.accessor(pos)
        self.root["meshes"].append(
            {"primitives": [{"attributes": {"POSITION": accessor, **dict(attributes)}, **fields}]}
        )
        return self

    def content(self, **fields):
        root = {"buffers": [{"byteLength": len(self.stored)}], **self.root, **fields}
        text = json.dumps({key: value for key, value in root.items() if value is not None}).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.stored), b"BIN\0") + self.stored
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


@pytest.fixture
def read(tmp_path):
    def read(scene, /, **fields):
        (tmp_path / "a.glb").write_bytes(scene if isinstance(scene, bytes) else scene.content(**fields))
        return read_mesh(tmp_path / "a.glb", dtype=torch.float64)

    return read


def assert_pos(mesh, expected):
    np.testing.assert_allclose(mesh.pos.numpy(), np.reshape(expected, (-1, 3)), atol=1e-6)


def facing(mesh):
    """For each face, 1 if it looks up the z axis and -1 if down."""
    a, b, c = mesh.pos[mesh.face]
    return torch.linalg.cross(b - a, c - a)[:, 2].sign().tolist()


def instancing(**attributes):
    return {"EXT_mesh_gpu_instancing": {"attributes": attributes}}


@pytest.mark.parametrize("code", [None, "u1", "u2", "u4"])
@pytest.mark.parametrize(
    ("mode", "pos", "face"),
    [
        (4, TRIANGLE, [[0, 1, 2]]),
        (5, ZIGZAG, [[0, 1, 2], [3, 2, 1], [2, 3, 4]]),
        (6, ZIGZAG[[0, 1, 3, 4]], [[0, 1, 2], [0, 2, 3]]),
    ],
    ids=["list", "strip", "fan"],
)
def test_triangles_in_every_mode_keep_their_winding(read, mode, pos, face, code):
    scene = Scene()
    if code is None:
        mesh = read(scene.mesh(pos, mode=mode))
    else:
        mesh = read(scene.mesh(pos[::-1], mode=mode, indices=scene.accessor(np.arange(len(pos))[::-1], code)))
    assert mesh.pos[mesh.face.T].tolist() == pos[face].tolist()
    assert set(facing(mesh)) == {1}


@pytest.mark.parametrize("mode", range(4))
def test_points_and_lines_are_a_cloud_of_the_drawn_vertices_unless_there_is_a_surface(read, mode):
    scene = Scene()
    scene.mesh(ZIGZAG, mode=mode, indices=scene.accessor([4, 1], "u2")).mesh(TRIANGLE)
    cloud = read(scene, nodes=[{"mesh": 0, "translation": [0, 0, 2]}])
    assert cloud.pos.tolist() == [[1, 0, 2], [0, 2, 2]]
    assert "face" not in cloud
    assert_pos(read(scene, nodes=[{"mesh": 0, "children": [1]}, {"mesh": 1}]), TRIANGLE)


@pytest.mark.parametrize("has_view", [True, False])
def test_sparse_values_replace_stored_ones_or_zeros(read, has_view):
    scene = Scene()
    sparse = {
        "count": 2,
        "indices": {"bufferView": scene.view([9, 0, 2], "u2"), "byteOffset": 2, "componentType": 5123},
        "values": {"bufferView": scene.view([9, 1, 2, 3, 0, 5, 0], "f4"), "byteOffset": 4},
    }
    pos = scene.accessor(TRIANGLE, sparse=sparse) if has_view else scene.describe(3, 3, sparse=sparse)
    assert_pos(read(scene.mesh(pos)), [[1, 2, 3], [int(has_view), 0, 0], [0, 5, 0]])


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("code", ["i1", "u1", "i2", "u2"])
def test_quantized_and_interleaved_positions(read, code, normalized):
    scene = Scene()
    limits = np.iinfo(code)
    values = np.array([[limits.min, 0, 0], [limits.max, 0, 0], [0, 51, 0]])
    view = scene.view(np.pad(values, [(0, 0), (4, 1)], constant_values=7), code, byteStride=limits.bits)
    scene.mesh(scene.describe(3, 3, code, bufferView=view, byteOffset=limits.bits // 2, normalized=normalized))
    scaled = [[-1 if limits.min else 0, 0, 0], [1, 0, 0], [0, 51 / limits.max, 0]]
    assert_pos(read(scene, extensionsRequired=["KHR_mesh_quantization"]), scaled if normalized else values)


def test_nodes_scale_then_turn_then_move_under_their_parents_even_cameras(read):
    parent = {"camera": 0, "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 2, 0, 10, 0, 0, 1], "children": [1]}
    child = {"mesh": 0, "translation": [0, 0, 1], "rotation": QUARTER_TURN, "scale": [3, 1, 1]}
    camera = {"type": "perspective", "perspective": {"yfov": 1, "znear": 0.1, "aspectRatio": 1}}
    assert_pos(read(Scene().mesh(), nodes=[parent, child], cameras=[camera]), [[10, 0, 2], [10, 3, 2], [9, 0, 2]])


def test_mirrored_nodes_and_instances_still_face_outwards(read):
    scene = Scene().mesh()
    copies = instancing(SCALE=scene.accessor([[1, 1, 1], [1, -1, 1]]))
    assert facing(read(scene, nodes=[{"mesh": 0, "scale": [-1, 1, 1], "extensions": copies}])) == [1, 1]


def test_instances_are_placed_inside_their_node_and_not_passed_to_its_children(read):
    scene = Scene().mesh()
    copies = instancing(
        TRANSLATION=scene.accessor([[0, 0, 0], [5, 0, 0]]),
        ROTATION=scene.accessor([[0, 0, 0, 32767], [0, 0, 23170, 23170]], "i2", normalized=True),
        SCALE=scene.accessor([[1, 1, 1], [3, 1, 1]]),
    )
    mesh = read(scene, nodes=[{"mesh": 0, "scale": [2, 2, 2], "extensions": copies, "children": [1]}, {"mesh": 0}])
    assert_pos(mesh, [2 * TRIANGLE, [[10, 0, 0], [10, 6, 0], [8, 0, 0]], 2 * TRIANGLE])
    assert mesh.face.T.tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_the_default_scene_is_read_or_else_the_first_or_else_everything(read):
    scene = Scene().mesh(TRIANGLE).mesh(TRIANGLE + 5)
    scene.root |= {"nodes": [{"mesh": 0}, {"mesh": 1}], "scenes": [{"nodes": [0]}, {"nodes": [1]}]}
    assert_pos(read(scene, scene=1), TRIANGLE + 5)
    assert_pos(read(scene), TRIANGLE)
    assert_pos(read(scene, scenes=None), [TRIANGLE + 5, TRIANGLE])
    assert_pos(read(scene, scenes=None, nodes=None), [TRIANGLE + 5, TRIANGLE])


def test_morph_targets_take_the_nodes_weights_or_else_the_meshs(read):
    scene = Scene()
    scene.mesh(targets=[{"POSITION": scene.accessor([[0, 0, 4]] * 3)}, {"POSITION": scene.accessor(TRIANGLE)}])
    assert_pos(read(scene), TRIANGLE)
    scene.root["meshes"][0]["weights"] = [0.5, 0]
    assert_pos(read(scene), TRIANGLE + np.array([0, 0, 2]))
    assert_pos(read(scene, nodes=[{"mesh": 0, "weights": [0, 2], "scale": [2, 2, 2]}]), 6 * TRIANGLE)


def skinned():
    scene = Scene()
    attributes = {
        "JOINTS_0": scene.accessor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], "u1"),
        "WEIGHTS_0": scene.accessor([[255, 0, 0, 0], [0, 255, 0, 0], [51, 0, 0, 0]], "u1", normalized=True),
        "JOINTS_1": scene.accessor([[1, 0, 0, 0]] * 3, "u2"),
        "WEIGHTS_1": scene.accessor([[0, 0, 0, 0], [0, 0, 0, 0], [0.8, 0, 0, 0]]),
    }
    unbind = np.stack([np.eye(4), trimesh.transformations.translation_matrix([-1, 0, 0])])
    scene.root["skins"] = [{"joints": [1, 2], "inverseBindMatrices": scene.accessor(unbind.mT)}]
    scene.root["nodes"] = [
        {"mesh": 0, "skin": 0, "translation": [99, 0, 0]},
        {"translation": [0, 0, 1], "children": [2]},
        {"translation": [2, 0, 0], "rotation": QUARTER_TURN},
    ]
    return scene.mesh(attributes=attributes)


@pytest.mark.parametrize("roots", [[0, 1], [0]])
def test_a_skinned_mesh_follows_its_joints_and_not_its_node(read, roots):
    assert_pos(read(skinned(), scenes=[{"nodes": roots}]), [[0, 0, 1], [2, 0, 1], [0.8, -0.6, 1]])


def test_buffers_may_be_inline_and_external_ones_matter_only_if_they_hold_geometry(read):
    scene = Scene().mesh()
    inline = {"uri": "data:application/octet-stream;base64," + base64.b64encode(scene.stored).decode()}
    external = {"uri": "chair.bin"}
    scene.stored = b""
    assert_pos(read(scene, buffers=[inline, external]), TRIANGLE)
    with pytest.raises(ValueError, match=r"the buffer 'chair\.bin', which is missing"):
        read(scene, buffers=[external, inline])


@pytest.mark.parametrize("name", ["EXT_meshopt_compression", "KHR_node_visibility", "CESIUM_RTC", "ACME_warp"])
def test_a_required_extension_that_may_change_geometry_is_refused_by_name(read, name):
    harmless = ["KHR_materials_unlit", "KHR_texture_basisu", "EXT_texture_webp", "KHR_lights_punctual"]
    assert_pos(read(Scene().mesh(), extensionsRequired=harmless, extensionsUsed=[*harmless, name]), TRIANGLE)
    with pytest.raises(ValueError, match=f"needs the extension {name}"):
        read(Scene().mesh(), extensionsRequired=[*harmless, name])


def test_vertices_come_depth_first_from_the_last_sibling_with_primitives_in_order(read):
    scene = Scene().mesh(TRIANGLE).mesh(TRIANGLE + 10)
    scene.root["meshes"][1]["primitives"] += scene.root["meshes"][0]["primitives"]
    nodes = [{"mesh": 0, "translation": [0, 0, z]} for z in (1, 2, 4)]
    nodes[0]["children"] = [1, 2]
    mesh = read(scene, nodes=[*nodes, {"mesh": 1}], scenes=[{"nodes": [0, 3]}])
    assert mesh.pos[::3, 2].tolist() == [10, 0, 1, 5, 3]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "node 0 occurs twice"),
        ({"nodes": [{"mesh": -1}]}, r"meshes\[-1\]"),
        ({"nodes": [{}]}, "no meshes"),
        ({"bufferViews": [{"buffer": 0, "byteLength": 40}]}, "outside its buffer"),
        ({"bufferViews": [{"buffer": 0, "byteLength": 32}]}, "does not fit"),
        ({"meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 7}]}]}, "mode 7"),
    ],
)
def test_damage_is_named(read, fields, cause):
    with pytest.raises(ValueError, match=f"a.glb: .*{cause}"):
        read(Scene().mesh(), **fields)


def test_an_index_may_not_reach_into_the_next_mesh(read):
    scene = Scene()
    scene.mesh(indices=scene.accessor([0, 1, 3], "u1")).mesh()
    with pytest.raises(ValueError, match="out of range"):
        read(scene, nodes=[{"mesh": 0, "children": [1]}, {"mesh": 1}])


def test_instances_count_towards_the_limit_before_anything_is_allocated(read):
    scene = Scene()
    scene.mesh(scene.describe(30_000, 3))
    scene.root["nodes"][0]["extensions"] = instancing(TRANSLATION=scene.describe(10**6, 3))
    tracemalloc.start()
    with pytest.raises(ValueError, match="the limit"):
        read(scene)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.slow
@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_mutated_header_gives_a_sound_mesh_or_a_value_error(read, draws):
    content = skinned().content()
    end = 20 + int.from_bytes(content[12:16], "little")
    text = draws.draw(mutated(content[20:end]))
    try:
        mesh = read(b"glTF" + struct.pack("<III4s", 2, 10**6, len(text), b"JSON") + text + content[end:])
    except ValueError as error:
        assert "a.glb" in str(error)
    else:
        assert mesh.pos.isfinite().all()
