"""A copy equals its original but for the rotation. Other readers, or bytes that are written out, are the judges."""

import json
import re
import struct

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from torsor_pyg.cli import _turned_copies
from torsor_pyg.cli._turned_copies import write_turned
from torsor_pyg.io import read_mesh

from ..io.test_glb import TRIANGLE, Scene, skinned
from ..io.test_gltf import compressed
from ..step import TETRAHEDRON, Step, assembly_text, step_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TURN = Rotation.from_rotvec([0.3, -1.1, 0.7]).as_matrix()
CYCLE = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]], float)  # (x, y, z) goes to (z, x, y).
STILL = np.eye(3)
FAR = np.array([[5e6, 0, 0.001], [5e6 + 1, 0, 0.002], [5e6, 1, 0.003]], np.float32)
OBJ = b"v 1 2 3\nv 0 1 0\nv 0 0 1\nf 1 2 3\n"


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def listing(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def points(path):
    return read_mesh(path, dtype=torch.float64).pos.numpy()


@pytest.fixture
def write(tmp_path):
    """Put files in ``in``, turn some, and give the files of ``out``."""

    def write(files, turns, given="in"):
        fill(tmp_path / "in", files)
        rotations = {tmp_path / "in" / name: torch.from_numpy(turn) for name, turn in turns.items()}
        write_turned(rotations, [tmp_path / given], tmp_path / "out")
        return listing(tmp_path / "out")

    return write


def textured(suffix, tmp_path):
    """The files of a textured shape with normals, as trimesh writes them."""
    random = np.random.default_rng(0)
    mesh = trimesh.creation.icosphere(1).apply_scale([1, 2, 3])
    picture = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype="u1"))
    mesh.visual = trimesh.visual.TextureVisuals(random.random((len(mesh.vertices), 2)), image=picture)
    scene = trimesh.Scene(mesh, base_frame="root")  # trimesh 4.6 reads nothing above a node that is named "world".
    if suffix == "gltf":
        files = trimesh.exchange.gltf.export_gltf(scene, include_normals=True)
        return {"a.gltf": files.pop("model.gltf")} | files
    if suffix == "obj":
        text, files = trimesh.exchange.obj.export_obj(mesh, include_normals=True, return_texture=True)
        return {"a.obj": text.encode()} | files
    if suffix == "glb":
        return {"a.glb": scene.export(file_type="glb", include_normals=True)}
    picture.save(tmp_path / "wood.png")
    content = mesh.export(file_type="ply", encoding=suffix.partition(".")[0], vertex_normal=True)
    content = content.replace(b"element vertex", b"comment TextureFile wood.png\nelement vertex")
    return {f"a.{suffix}": content, "wood.png": (tmp_path / "wood.png").read_bytes()}


@pytest.mark.parametrize("suffix", ["glb", "gltf", "obj", "ascii.ply", "binary.ply"])
def test_a_textured_asset_is_the_original_but_for_the_rotation(write, tmp_path, suffix):
    name = f"a.{suffix}"
    files = textured(suffix, tmp_path)
    copies = write(files, {name: TURN})
    assert copies | {name: None} == files | {name: None}

    def load(folder):
        scene = trimesh.load_scene(tmp_path / folder / name, process=False)
        (node,) = scene.graph.nodes_geometry
        matrix, key = scene.graph[node]
        mesh = scene.geometry[key]
        material = mesh.visual.material
        picture = np.asarray(material.baseColorTexture if "gl" in suffix else material.image)
        return np.stack([mesh.vertices, mesh.vertex_normals]) @ matrix[:3, :3].T, mesh.faces, mesh.visual.uv, picture

    before, after = load("in"), load("out")
    np.testing.assert_allclose(after[0], before[0] @ TURN.T, atol=3e-7)
    np.testing.assert_equal(after[1:], before[1:])
    assert after[3].shape[:2] == (4, 4)


def test_the_identity_copies_the_very_bytes(write, tmp_path):
    files = {name: content for suffix in ("gltf", "obj") for name, content in textured(suffix, tmp_path).items()}
    files |= {"sub/a.step": assembly_text("b.step").encode(), "sub/b.step": step_text().encode()}
    assert write(files, dict.fromkeys(["a.gltf", "a.obj", "sub/a.step"], STILL)) == files


PLY = (
    "ply\r\nformat ascii 1.0\r\ncomment 1 2 3\r\nelement camera 1\r\nproperty float x\r\nproperty float y\r\n"
    "property float z\r\nelement vertex 2\r\nproperty list uchar int seen\r\nproperty int z\r\nproperty int y\r\n"
    "property int x\r\nproperty uchar red\r\nelement face 1\r\nproperty list uchar int vertex_indices\r\n"
    "property float nx\r\nproperty float ny\r\nproperty float nz\r\nend_header\r\n"
)
# Each <x|y|z> is a vector, with the space between its numbers.
TEXTS = {
    "a.obj": "\ufeffv <1| |2| |3> 0.5 0.6 0.7\r\n# v 1 2 3\r\no v 1 2 3\r\n"
    "  v\t<0.1234567890123|  |1e-30| \\\n|-4>#c\rv <0| |0| |1>\n"
    "vt 0.1 0.2 0.3\nvn <1| |0| |0>\nvn -1.#IND 0 0\nusemtl x\nf 1/1/1 2/1/1 -1/1/1",
    "a.off": "\ufeff# 1 2 3\nCNOFF\n3 1 0\n<1| |2| |3> <0| |0| |1> 9 8 7 6\n\n<4| |5| |6> <0| |1| |0> 9 8 7 6 # c\n"
    "<7| |8| |0> <1| |0| |0> 9 8 7 6\n3 0 1 2 0.1 0.2 0.3\n",
    "b.off": "4OFF3 1 0\n<1| |2| |3> 2\n<4| |5| |6> 2\n<7| |8| |0> 2\n3 0 1 2\n",
    "a.stl": "solid normal 1 2 3\r\nFACET NORMAL <0| |0| |1>\r\nouter loop\r\n"
    "vertex <1| |2| |3>\r\nvertex <4| |5| |6>\r\n"
    "vertex <7| |8| |0>\r\nendloop\r\nendfacet\r\nendsolid normal 1 2 3\r\n",
    "a.ply": PLY + "1 2 3\r\n2 7 8 [1| |2| |3] 255\r\n0 [4| |5| |6] 9\r\n3 0 1 1 <1| |0| |0>\r\n",
    "b.ply": PLY + "1 2 3 2 7 8 [1|\n|2| |3] 255 0 [4| |5| |6] 9 3 0 1 1 <1| |0| |0>\n",
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_changes_only_in_its_points_and_normals(write, name):
    def spelled(forwards, backwards):
        parts = r"\|".join([r"([^|\]>]*)"] * 5)
        return re.sub(rf"\[{parts}\]", backwards, re.sub(f"<{parts}>", forwards, TEXTS[name])).encode()

    original = spelled(r"\1\2\3\4\5", r"\1\2\3\4\5")
    assert write({name: original}, {name: CYCLE}) == {name: spelled(r"\5\2\1\4\3", r"\3\2\5\4\1")}


def binary_ply(order, kind, pos, normal):
    """With a list of two lengths among the vertices' properties, and faces of two sizes."""
    code = {"short": "h", "float": "f", "double": "d"}[kind]
    header = (
        f"ply\nformat binary_{'big' if order == '>' else 'little'}_endian 1.0\nelement vertex 3\nproperty uchar red\n"
        + "".join(f"property {kind} {axis}\n" for axis in "xyz")
        + "property list uchar short seen\nproperty float nx\nproperty float ny\nproperty float nz\n"
        + "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
    )
    rows = [struct.pack(f"{order}B3{code}B{i}h3f", 9, *pos[i], i, *range(i), *normal) for i in range(3)]
    return b"".join([header.encode(), *rows, struct.pack(f"{order}B3iB2i", 3, 0, 1, 2, 2, 0, 1), b"\n"])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("before", "after", "pos", "turn"),
    [
        ("float", "float", TRIANGLE, TURN),
        ("float", "double", FAR, TURN),
        ("float", "float", FAR, CYCLE),
        ("short", "double", TRIANGLE, TURN),
        ("short", "short", TRIANGLE, CYCLE),
    ],
)
def test_binary_ply_keeps_its_other_bytes_and_widens_only_types_that_would_blur(write, order, before, after, pos, turn):
    turned = (pos @ turn.T).astype(int if after == "short" else float)
    copies = write({"a.ply": binary_ply(order, before, pos, [1, 0, 0])}, {"a.ply": turn})
    assert copies == {"a.ply": binary_ply(order, after, turned, turn[:, 0])}


def test_text_keeps_float64_and_declares_types_that_hold_it(write, tmp_path):
    rows = "".join(f"{x!r} {y!r} {z!r}\n" for x, y, z in FAR.tolist())
    header = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty int y\nproperty float z\nend_header\n"
    files = {"a.ply": header + rows, "a.off": f"OFF\n3 1 0\n{rows}3 0 1 2\n"}
    assert write(files, dict.fromkeys(files, TURN))["a.ply"].count(b"property double") == 3
    for name in files:
        np.testing.assert_allclose(trimesh.load(tmp_path / "out" / name).vertices, FAR @ TURN.T, rtol=1e-15)


def stl(corners, normal, attribute):
    return b"solid nut".ljust(80, b"\0") + struct.pack("<I12fH", 1, *normal, *np.ravel(corners), attribute)


def binary_off(pos, normal):
    rows = np.column_stack([pos, [normal] * 3, [[0.1, 0.2, 0.3, 1]] * 3]).astype(">f4")
    return b"CNOFF BINARY\n" + struct.pack(">3I", 3, 1, 0) + rows.tobytes() + struct.pack(">5I", 3, 0, 1, 2, 0)


def test_binary_stl_and_off_keep_their_headers_and_colours(write):
    def files(turn):
        pos = (TRIANGLE + 1) @ turn.T
        return {"a.stl": stl(pos, turn[:, 2], 0x7C1F) + b"\0\0", "a.off": binary_off(pos, turn[:, 2])}

    assert write(files(STILL), {"a.stl": TURN, "a.off": TURN}) == files(TURN)


def test_stl_that_float32_would_blur_becomes_text(write, tmp_path):
    copy = write({"a.stl": stl(FAR, [0, 0, 1], 0)}, {"a.stl": TURN})["a.stl"]
    assert copy.startswith(b"solid nut\nfacet")
    np.testing.assert_allclose(trimesh.load(tmp_path / "out/a.stl").triangles[0], FAR @ TURN.T, rtol=1e-15)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.stl", stl(FAR, [0, 0, 1], 7), "attribute bytes"),
        ("a.off", binary_off(FAR, [0, 0, 1]), "only float32"),
        ("a.off", "nOFF\n2\n3 1 0\n0 0\n1 0\n0 1\n3 0 1 2\n", "two dimensions"),
        ("a.obj", OBJ.decode().replace("1 2 3\n", "1\u00a02 3\n", 1), "unusual form"),
        ("a.ply", PLY.replace("red", "rot_0") + "1 2 3 0 1 2 3 4 0 4 5 6 9 3 0 1 1 1 0 0\n", "Gaussian splats"),
    ],
    ids=range(5),
)
def test_what_its_format_cannot_hold_is_an_exact_ply_and_is_said(write, tmp_path, name, content, cause):
    with pytest.warns(UserWarning, match=f"only the geometry of .*{cause}"):
        assert list(write({name: content}, {name: TURN})) == [f"{name}.ply"]
    np.testing.assert_array_equal(points(tmp_path / f"out/{name}.ply"), points(tmp_path / "in" / name) @ TURN.T)


def parts(glb):
    end = 20 + int.from_bytes(glb[12:16], "little")
    assert end % 4 == 0 and int.from_bytes(glb[8:12], "little") == len(glb)
    return json.loads(glb[20:end]), glb[end:]


@pytest.mark.parametrize("scenes", [[[0, 1]], [[0]], [[0, 1], [0, 1]], [[0, 1], [1, 3]], [[0, 1], [], [3]], None])
def test_gltf_gains_only_roots_and_every_scene_and_skeleton_turns(write, tmp_path, scenes):
    scene = skinned().mesh()
    scene.root["nodes"].append({"mesh": 1, "name": "Größe", "translation": [0.1, 0.2, 0.3]})
    animation = {"channels": [{"sampler": 0, "target": {"node": 1, "path": "translation"}}]}
    original = scene.content(scenes=scenes and [{"nodes": nodes} for nodes in scenes], animations=[animation])
    before, stored = parts(original)
    after, kept = parts(write({"a.glb": original}, {"a.glb": TURN})["a.glb"])
    assert kept == stored and after | {"nodes": after["nodes"][:4], "scenes": 0} == before | {"scenes": 0}
    children = [child for node in after["nodes"] for child in node.get("children", [])]
    assert len(children) == len(set(children))

    for index in [index for index, nodes in enumerate(scenes or [[0]]) if nodes]:
        fill(tmp_path, {"0.glb": scene.content(**before | {"scene": index, "scenes": before.get("scenes")})})
        fill(tmp_path, {"1.glb": scene.content(**after | {"scene": index, "scenes": after.get("scenes")})})
        np.testing.assert_allclose(points(tmp_path / "1.glb"), points(tmp_path / "0.glb") @ TURN.T, atol=1e-14)


def test_draco_stays_compressed(write):
    original = compressed(Scene().mesh(), TRIANGLE, np.array([[0, 1, 2]])).content()
    before, stored = parts(original)
    after, kept = parts(write({"a.glb": original}, {"a.glb": TURN})["a.glb"])
    assert (after["meshes"], after["accessors"], kept) == (before["meshes"], before["accessors"], stored)


def test_step_keeps_its_entities_and_open_cascade_finds_it_turned(write, tmp_path):
    cascadio = pytest.importorskip("cascadio")
    step = Step()
    step.assembly([step.axes((1, 0, 0))], step.tetrahedron(), unit="inch")
    step.product(step.shape(step.tetrahedron(TETRAHEDRON + 50)))
    copy = write({"a.step": step.text()}, {"a.step": TURN})["a.step"]
    changed = [line for line in step.lines if line.encode() not in copy]
    assert len(changed) == 2 and all("=SHAPE_REPRESENTATION(" in line for line in changed)
    fill(tmp_path, {"a.glb": cascadio.load(copy, use_parallel=False)})
    found = 1000 * trimesh.load_mesh(tmp_path / "a.glb").vertices
    expected = np.concatenate([TETRAHEDRON + np.array([25.4, 0, 0]), TETRAHEDRON + 50]) @ TURN.T
    distances = np.linalg.norm(found[:, None] - expected, axis=2)
    assert max(distances.min(0).max(), distances.min(1).max()) < 1e-4


def test_an_assembly_whose_part_is_turned_too_takes_an_unturned_one_along(write):
    files = {"a.step": assembly_text("b.obj").encode(), "b.obj": OBJ}
    with pytest.warns(UserWarning, match="a.step-parts"):
        copies = write(files, {"a.step": STILL, "b.obj": CYCLE})
    assert copies.pop("b.obj").startswith(b"v 3 1 2")
    assert copies == {f"a.step-parts/{name}": content for name, content in files.items()}


def test_materials_and_textures_come_along_however_they_are_named(write):
    maps = [
        "map_Kd -s 1 1 -o 0.5 -clamp on ../shared/old wood.png",
        "\tMAP_BUMP -bm 0.5 maps\\Bump.PNG # rough",
        'norm "C:\\Users\\x\\2.png"',
    ]
    files = {"m/a.obj": b"mtllib my own.mtl more/b.mtl\r\n" + OBJ, "m/b.obj": b"mtllib my own.mtl\n" + OBJ}
    files |= {"m/my own.mtl": "\r\n".join(maps), "m/more/b.mtl": "disp -mm 0 1 3.png"}
    files |= dict.fromkeys(["shared/old wood.png", "m/maps/bump.png", "m/2.png", "m/more/3.png"], b"picture")
    assert write(files | {"m/unused.png": b""}, {"m/a.obj": TURN, "m/b.obj": TURN}).keys() == files.keys()


def test_what_is_missing_or_out_of_bounds_is_named_and_not_brought(write, tmp_path):
    names = ["gone.png", "../private.png", "link.png", str(tmp_path / "in/private.png")]
    fill(tmp_path / "in", {"private.png": b"x", "m/a.mtl": "".join(f"map_Kd {name}\n" for name in names)})
    (tmp_path / "in/m/link.png").symlink_to(tmp_path / "in/private.png")
    faults = "'gone.png' is missing; '../private.png' lies outside.*'link.png' lies outside.*is not a relative path"
    with pytest.warns(UserWarning, match=faults):
        copies = write({"m/a.obj": b"mtllib a.mtl\n" + OBJ}, {"m/a.obj": TURN}, given="in/m")
    assert copies.keys() == {"a.obj", "a.mtl"}


def test_nothing_is_written_outside_the_new_folder(write, tmp_path):
    with pytest.warns(UserWarning, match="would lie outside the new folder"):
        fill(tmp_path, {"real/a.obj": b"mtllib ../in/a.mtl\n" + OBJ, "in/a.mtl": b""})
        (tmp_path / "in/a.obj").symlink_to(tmp_path / "real/a.obj")
        assert list(write({}, {"a.obj": TURN})) == ["a.obj"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_failure_leaves_nothing_and_a_second_try_works(write, tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    with pytest.raises(ValueError, match=r"b\.obj"):
        write({"a.obj": OBJ, "b.obj": b"v 1 2\n"}, {"a.obj": TURN, "b.obj": TURN})
    assert {path.name for path in tmp_path.rglob("*")} == {"in", "a.obj", "b.obj", *["out"] * exists}
    assert list(write({}, {"a.obj": TURN})) == ["a.obj"]
    with pytest.raises(ValueError, match="never overwrite"):
        write({}, {"a.obj": TURN})


@pytest.mark.parametrize("exists", [True, False])
def test_a_file_that_appears_meanwhile_is_not_overwritten(write, tmp_path, monkeypatch, exists):
    if exists:
        (tmp_path / "out").mkdir()
    monkeypatch.setattr(_turned_copies, "turned_content", lambda *_: fill(tmp_path, {"out/a.obj": b"mine"}) or OBJ)
    with pytest.raises((ValueError, OSError), match="out"):
        write({"a.obj": OBJ}, {"a.obj": TURN})
    assert listing(tmp_path) == {"in/a.obj": OBJ, "out/a.obj": b"mine"}
