import json
import struct
import tracemalloc

import pytest
import torch
import trimesh
from hypothesis import HealthCheck, given, settings, strategies as st

from torsor_pyg.io import read_mesh

from ..helpers import mutated

POS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0.5, 2, 0], [0, 1, 0], [0, 0, 1]]
FACE = [[0, 1, 5], [0, 1, 2], [0, 2, 3], [0, 3, 4]]
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in POS)
OFF = f"OFF\n6 2 0\n{ROWS}3 0 1 5\n5 0 1 2 3 4\n"
OBJ = (
    "".join(f"v {row}\n" for row in ROWS.splitlines()) + "vt 0 0\nvt 1 1\nf 1/1 2/2 6/1\nusemtl b\nf 1/2 2//1 3 -3 -2\n"
)
HEADER = (
    "ply\nformat {} 1.0\ncomment a pentagon\nelement vertex 6\nproperty float x\nproperty float y\nproperty float z\n"
    "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
)
PLY = HEADER.format("ascii") + OFF.split("\n", 2)[2]
TEXT = {"off": OFF, "obj": OBJ, "ply": PLY}


def binary_ply(order="<"):
    body = struct.pack(f"{order}18fB3iB5i", *(x for row in POS for x in row), 3, 0, 1, 5, 5, 0, 1, 2, 3, 4)
    return HEADER.format("binary_little_endian" if order == "<" else "binary_big_endian").encode() + body


def read(folder, suffix, content):
    path = folder / f"modèle 1.{suffix}"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_mesh(path)


def assert_right(mesh):
    assert mesh.pos.tolist() == POS and mesh.face.T.tolist() == FACE


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: text.rstrip("\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("0 0 1\n", "0 0 1e0 # sommet élevé\n").encode("latin-1"),
    ],
    ids=["clean", "no final newline", "BOM", "CRLF", "CR", "blank lines", "tabs", "comment"],
)
@pytest.mark.parametrize("suffix", TEXT)
def test_text_as_people_save_it(suffix, save, tmp_path):
    assert_right(read(tmp_path, suffix.upper(), save(TEXT[suffix])))


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("off", OFF.replace("OFF\n", "OFF")),
        ("off", "# a comment\n" + OFF.replace("6 2 0", "6 2")),
        ("off", "COFF\n6 2 9\n" + ROWS.replace("\n", " 255 0 0 255\n") + "3 0 1 5 0.5 0.5 0.5\n5 0 1 2 3 4 9\n"),
        ("obj", OBJ.replace("3 -3", "3 \\\n-3")),
        ("ply", binary_ply("<")),
        ("ply", binary_ply(">")),
    ],
)
def test_other_forms(suffix, content, tmp_path):
    assert_right(read(tmp_path, suffix, content))


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "stl", "glb"])
def test_files_that_another_library_wrote(suffix, tmp_path):
    mesh = trimesh.creation.icosphere(1)
    mesh.visual.vertex_colors = [200, 10, 10, 255]
    ours = read(tmp_path, suffix, mesh.export(file_type=suffix))
    assert len(ours.pos) == 42
    torch.testing.assert_close(ours.pos[ours.face.T], torch.tensor(mesh.triangles, dtype=torch.float32))


def test_a_point_cloud_has_no_faces(tmp_path):
    cloud = read(tmp_path, "ply", trimesh.PointCloud(POS).export(file_type="ply"))
    assert cloud.pos.tolist() == POS and "face" not in cloud


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("off", "", "empty"),
        ("off", "OFF\n0 0 0\n", "no vertices"),
        ("off", OFF[:-12], "truncated"),
        ("off", OFF[:-5], "cut short"),
        ("off", OFF + "3 0 1 2\n", "longer"),
        ("off", OFF.replace("0.5", "nan"), "vertex 3 is not finite"),
        ("off", OFF.replace("0.5", "1e40"), "vertex 3 is not finite"),
        ("off", OFF.replace("0.5", "0,5"), "not numbers"),
        ("off", OFF.replace("0 1 5", "0 1 6"), "out of range"),
        ("off", OFF.encode("utf-16"), "UTF-16"),
        ("off", "OFF\n1000000000 1000000000 0\n", "truncated"),
        ("obj", OBJ.replace("-3", "-7"), "out of range"),
        ("obj", OBJ.replace("-3", "0"), "counted from 1"),
        ("ply", PLY[:-12], "truncated"),
        ("ply", binary_ply()[:-34], "truncated"),
        ("ply", PLY.replace("vertex 6", "vertex 1000000000"), "truncated"),
        ("stl", trimesh.creation.box().export(file_type="stl")[:-60], "truncated"),
        ("glb", trimesh.creation.box().export(file_type="glb")[:-60], "truncated"),
        ("fbx", "anything", "extension"),
    ],
    ids=range(19),
)
def test_a_bad_file_is_named_with_its_cause(suffix, content, cause, tmp_path):
    with pytest.raises(ValueError, match=f"modèle 1.{suffix}: .*{cause}"):
        read(tmp_path, suffix, content)


@pytest.mark.slow
@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([*((suffix, text.encode()) for suffix, text in TEXT.items()), ("ply", binary_ply())]), st.data())
def test_a_mutated_file_gives_a_sound_mesh_or_a_value_error(tmp_path, sample, draws):
    suffix, content = sample[0], draws.draw(mutated(sample[1]))
    try:
        mesh = read(tmp_path, suffix, content)
    except ValueError as error:
        assert "modèle 1" in str(error)
    else:
        assert mesh.pos.isfinite().all() and mesh.pos.size(1) == 3
        assert "face" not in mesh or 0 <= mesh.face.min() <= mesh.face.max() < len(mesh.pos)


@pytest.mark.parametrize(
    ("name", "vertices", "faces"),
    [("bathtub_0001.off", 3514, 3546), ("spot.obj", 2930, 5856), ("spot_quadrangulated.obj", 2930, 5856)],
)
def test_real_files_keep_their_own_vertices(name, vertices, faces, real_data):
    mesh = read_mesh(real_data / "meshes" / name)
    assert (len(mesh.pos), mesh.face.size(1)) == (vertices, faces)


def test_a_mesh_far_from_the_origin_needs_float64(tmp_path):
    with pytest.raises(ValueError, match="Pass dtype"):
        read(tmp_path, "off", "OFF\n2 0 0\n5000000.1 0 0\n5000001 1 0\n")
    assert read_mesh(next(tmp_path.iterdir()), dtype=torch.float64).pos[0, 0].item() == 5000000.1


def glb(header):
    text = json.dumps(header).encode()
    return struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text), len(text), b"JSON") + text


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("off", "OFF\n1000000000 0 0\n0 0 0\n", "truncated"),
        ("ply", "ply\nformat ascii 1.0\nelement vertex 1000000000\nproperty float x\nend_header\n0\n", "truncated"),
        ("stl", bytes(80) + struct.pack("<I", 10**9) + bytes(50), "truncated"),
        ("glb", glb({"accessors": [{"count": 10**9, "type": "VEC3", "componentType": 5126}]}), "limit"),
        (
            "glb",
            glb(
                {
                    "accessors": [{"count": 10**6}],
                    "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
                    "nodes": [{"mesh": 0}] * 999,
                }
            ),
            "limit",
        ),
        ("glb", glb({"extensionsRequired": ["EXT_meshopt_compression"]}), "without compression"),
    ],
    ids=range(6),
)
def test_a_small_file_that_claims_a_billion_vertices_allocates_nothing(suffix, content, cause, tmp_path):
    tracemalloc.start()
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, suffix, content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
