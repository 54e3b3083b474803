"""What lies outside a file's own JSON and chunks: external buffers, and Draco's."""

import base64
import codecs
import json
import urllib.parse

import numpy as np
import pytest
import torch
import trimesh

from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.io import _glb_file, read_mesh
from torsor_pyg.io._internal import geometry_files

from .test_glb import TRIANGLE, Scene, assert_pos, skinned

DRACO = "KHR_draco_mesh_compression"
STORED = Scene().mesh().stored


def write(path, uri, scene=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    root = (scene or Scene().mesh()).root | {"buffers": [{"uri": uri}], "images": [{"uri": "wood.png"}]}
    path.write_bytes(codecs.BOM_UTF8 + json.dumps(root, ensure_ascii=False).encode())
    return path


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("data:application/gltf-buffer;base64," + base64.b64encode(STORED).decode(), None),
        ("data:application/octet-stream," + urllib.parse.quote(STORED), None),
        ("my%20st%C3%BChle.bin", "my stühle.bin"),
        ("my stühle.bin", "my stühle.bin"),
        ("100%20.bin", "100%20.bin"),
        ("./a/../b/c.bin", "b/c.bin"),
        ("B\\C.BIN", "b/c.bin"),
    ],
)
def test_buffers_are_inline_or_in_the_files_folder_or_below(tmp_path, uri, name):
    (tmp_path / "b").mkdir()
    (tmp_path / "wood.png").touch()
    if name:
        (tmp_path / name).write_bytes(STORED)
    path = write(tmp_path / "a.glTF", uri)
    assert_pos(read_mesh(path), TRIANGLE)
    assert [file.read_bytes() for file in geometry_files(path)] == [STORED] * bool(name)


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("../a.bin", "lies outside"),
        ("%2e%2e%2fa.bin", "lies outside"),
        ("..\\a.bin", "lies outside"),
        ("link.bin", "lies outside"),
        ("LINK.bin", "lies outside"),
        ("up/a.bin", "lies outside"),
        ("{}/a.bin", "is not a relative path"),
        ("file://{}/a.bin", "is not a relative path"),
        ("scheme://name/a.bin", "is not a relative path"),
        (".", "is missing"),
        ("x" * 300, "is missing"),
    ],
)
def test_no_buffer_is_read_from_elsewhere(tmp_path, uri, cause):
    (tmp_path / "a.bin").write_bytes(STORED)
    path = write(tmp_path / "in/a.gltf", uri.format(tmp_path))
    (tmp_path / "in/link.bin").symlink_to(tmp_path / "a.bin")
    (tmp_path / "in/up").symlink_to(tmp_path)
    with pytest.raises(ValueError, match=rf"a\.gltf: it needs the buffer .*which {cause}"):
        read_mesh(path)
    assert geometry_files(path) == []


def test_a_link_finds_the_buffers_beside_its_target_and_a_short_buffer_is_named(tmp_path):
    (tmp_path / "link.gltf").symlink_to(write(tmp_path / "in/a.gltf", "a.bin"))
    (tmp_path / "in/a.bin").write_bytes(STORED)
    assert_pos(read_mesh(tmp_path / "link.gltf"), TRIANGLE)
    (tmp_path / "in/a.bin").write_bytes(STORED[:-4])
    with pytest.raises(ValueError, match=r"truncated.*'a\.bin'"):
        read_mesh(tmp_path / "link.gltf")


def test_indices_and_counts_may_have_a_decimal_point(tmp_path):
    path = write(tmp_path / "a.gltf", "a.bin")
    path.write_text(json.dumps(json.loads(path.read_bytes(), parse_int=float)))
    (tmp_path / "a.bin").write_bytes(STORED)
    assert_pos(read_mesh(path), TRIANGLE)


def test_views_are_made_again_when_only_a_buffer_changes(tmp_path):
    def views(pos):
        scene = Scene().mesh(pos)
        write(tmp_path / "data/thing/train/a.gltf", "a.bin", scene)
        (tmp_path / "data/thing/train/a.bin").write_bytes(scene.stored)
        return MeshMultiView(tmp_path / "data", cache_dir=tmp_path / "cache", log=False)[0].image

    assert not torch.equal(views(TRIANGLE), views(TRIANGLE * [1, 5, 1]))


def compressed(scene, pos, face, **others):
    """A scene whose first primitive is only in Draco, with the given attributes by their names."""
    draco = pytest.importorskip("DracoPy")
    ids = {name: 10 + index for index, name in enumerate(others)}
    generic = {ids[name]: values for name, values in others.items()}
    content = draco.encode(np.array(pos, np.float32), face, quantization_bits=24, generic_attributes=generic or None)
    kinds = {attribute["attribute_type"]: attribute["unique_id"] for attribute in draco.decode(content).attributes}
    ids["POSITION"] = kinds[draco.AttributeType.POSITION]
    primitive = scene.root["meshes"][0]["primitives"][0]
    for name in ids:
        del scene.root["accessors"][primitive["attributes"][name]]["bufferView"]
    primitive["extensions"] = {DRACO: {"bufferView": scene.view(list(content), "u1"), "attributes": ids}}
    scene.root["extensionsRequired"] = [DRACO]
    return scene


def test_draco_gives_each_instance_its_triangles_whatever_the_accessors_count(tmp_path):
    box = trimesh.creation.box([1, 2, 3])
    scene = compressed(Scene().mesh(), box.vertices, box.faces)
    (tmp_path / "a.glb").write_bytes(scene.content(nodes=[{"mesh": 0, "children": [1]}, {"mesh": 0, "scale": [2] * 3}]))
    mesh = read_mesh(tmp_path / "a.glb")
    both = trimesh.Trimesh(mesh.pos, mesh.face.T, process=False)
    assert (both.area, both.volume) == pytest.approx((22 + 88, 6 + 48))


def test_a_skin_is_read_from_draco(tmp_path):
    others = {
        "JOINTS_0": np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], "u1"),
        "WEIGHTS_0": np.array([[255, 0, 0, 0], [0, 255, 0, 0], [51, 0, 0, 0]], "u1"),
        "JOINTS_1": np.array([[1, 0, 0, 0]] * 3, "u2"),
        "WEIGHTS_1": np.array([[0, 0, 0, 0], [0, 0, 0, 0], [0.8, 0, 0, 0]], "f4"),
    }
    (tmp_path / "a.glb").write_bytes(compressed(skinned(), TRIANGLE, np.array([[0, 1, 2]]), **others).content())
    pos = read_mesh(tmp_path / "a.glb").pos.numpy()
    np.testing.assert_allclose(pos[pos[:, 0].argsort()], [[0, 0, 1], [0.8, -0.6, 1], [2, 0, 1]], atol=1e-5)


def test_draco_that_is_damaged_or_has_no_decoder_says_so_unless_there_is_a_plain_copy(tmp_path, monkeypatch):
    scene = compressed(Scene().mesh(), TRIANGLE, np.array([[0, 1, 2]]))
    scene.root["bufferViews"][-1]["byteLength"] = 20
    (path := tmp_path / "a.glb").write_bytes(scene.content())
    with pytest.raises(ValueError, match="Draco data cannot be decoded"):
        read_mesh(path)
    monkeypatch.setattr(_glb_file, "find_spec", lambda _: None)
    with pytest.raises(ValueError, match="pip install DracoPy"):
        read_mesh(path)
    scene.root["accessors"][0]["bufferView"] = 0
    path.write_bytes(scene.content())
    assert_pos(read_mesh(path), TRIANGLE)
