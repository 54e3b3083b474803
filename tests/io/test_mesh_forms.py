"""Concave polygons, and the forms in which programs really write OFF, PLY and STL."""

import struct

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from torsor_pyg.io import read_mesh

POS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
FACE = [[0, 1, 2], [2, 1, 3]]
# Anticlockwise outlines, with their areas.
OUTLINES = {
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 4)], 6),
    "U": ([(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)], 7),
    "L with corners in line": ([(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 1)], 3),
    "keyhole": ([(0, 0), (4, 0), (4, 4), (0, 4), (0, 0), (1, 1), (1, 3), (3, 3), (3, 1), (1, 1)], 12),
}


@pytest.fixture
def read(tmp_path):
    def read(suffix, content):
        path = tmp_path / f"a.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_mesh(path, dtype=torch.float64)

    return read


def assert_right(mesh):
    assert mesh.pos.tolist() == POS
    assert mesh.face.T.tolist() == FACE


def rows(values, before="", after=""):
    return "".join(f"{before}{' '.join(map(str, row))}{after}\n" for row in values)


def counted(polygons):
    return [[len(polygon), *polygon] for polygon in polygons]


def ply_header(vertices=4, faces=2, form="ascii", vertex_extra="", face_extra=""):
    return (
        f"ply\nformat {form} 1.0\nelement vertex {vertices}\nproperty double x\nproperty double y\nproperty double z\n"
        f"{vertex_extra}element face {faces}\nproperty list uchar int vertex_indices\n{face_extra}end_header\n"
    )


def polygon_file(form, pos, polygons):
    if form == "obj":
        return rows(pos, "v ") + rows([np.add(polygon, 1) for polygon in polygons], "f ")
    if form == "off":
        return f"OFF\n{len(pos)} {len(polygons)} 0\n" + rows(pos) + rows(counted(polygons))
    if form == "ply":
        return ply_header(len(pos), len(polygons)) + rows(pos) + rows(counted(polygons))
    faces = b"".join(struct.pack(f"<B{len(row) - 1}i", *row) for row in counted(polygons))
    return ply_header(len(pos), len(polygons), "binary_little_endian").encode() + np.array(pos, "<f8").tobytes() + faces


@pytest.mark.parametrize("form", ["obj", "off", "ply", "binary.ply"])
@pytest.mark.parametrize("name", OUTLINES)
def test_a_concave_polygon_is_covered_once_from_any_corner_in_any_plane_with_its_winding(read, form, name):
    outline, area = OUTLINES[name]
    size = len(outline)
    polygons = [np.roll(np.arange(size), shift) for shift in range(size)]
    polygons += [polygon[::-1] for polygon in polygons]
    for turn in [*Rotation.create_group("T").as_matrix()[:6], *Rotation.random(3, rng=0).as_matrix()]:
        pos = np.pad(outline, [(0, 0), (0, 1)]) @ turn.T + 1000
        mesh = read(form, polygon_file(form, pos, polygons))
        a, b, c = mesh.pos[mesh.face].numpy()
        areas = (np.cross(b - a, c - a) @ turn[:, 2] / 2).reshape(2, size, size - 2)
        np.testing.assert_allclose(abs(areas).sum(2), area)
        np.testing.assert_allclose(areas.sum(2).T, [[area, -area]] * size)


@pytest.mark.parametrize("form", ["obj", "off", "ply", "binary.ply"])
def test_faces_stay_in_order_and_only_those_that_need_it_lose_their_fans(read, form):
    pos = [[0, 0, 0], [2, 1, 0], [4, 0, 0], [2, 4, 0], [4, 4, 0], [0, 4, 0]]
    crossed = [0, 2, 5, 4]
    face = read(form, polygon_file(form, pos, [[0, 2, 4, 3, 5], [0, 1, 2, 3], [5, 0, 1], crossed])).face.T.tolist()
    assert face[:3] == [[0, 2, 4], [0, 4, 3], [0, 3, 5]]
    assert sorted(map(sorted, face[3:5])) == [[0, 1, 3], [1, 2, 3]]
    assert face[5:] == [[5, 0, 1], [0, 2, 5], [0, 5, 4]]


@pytest.mark.parametrize(
    ("header", "vertices"),
    [
        ("NCOFF\n4 2 0", rows(POS, after=" 0 0 1 1 1 1 1")),
        ("STCNOFF 4 2 0", rows(POS, after=" 0 0 1 1 1 1 1 0 0")),
        ("4 2 0", rows(POS)),
        ("3\n4 2 5", rows(POS)),
        ("OFF\n4\n2\n0", rows(POS)),
        ("nOFF\n3\n4 2 0", rows(POS)),
        ("nOFF 2\n4 2", rows(row[:2] for row in POS)),
        ("4OFF\n4 2 0", rows(np.multiply(POS, 2), after=" 2")),
        ("C4nOFF\n3 4 2 0", rows(np.multiply(POS, 4), after=" 4 1 1 1 1")),
    ],
    ids=range(9),
)
def test_off_headers(read, header, vertices):
    assert_right(read("off", f"{header}\n{vertices}{rows(counted(FACE))}"))


def test_binary_off(read):
    vertices = np.pad(POS, [(0, 0), (0, 3)]).astype(">f4").tobytes()
    faces = struct.pack(">5i3f5i", 3, *FACE[0], 3, 1, 0, 0, 3, *FACE[1], 0)
    content = b"NOFF BINARY\n" + struct.pack(">3i", 4, 2, 0) + vertices + faces
    assert_right(read("off", content))
    with pytest.raises(ValueError, match="truncated"):
        read("off", content[:-4])


COLOUR = "property uchar red\nproperty uchar green\n"
PLY = ply_header() + rows(POS) + rows(counted(FACE))


@pytest.mark.parametrize(
    "content",
    [
        PLY.replace("element vertex", "Created by Blender3D 249 - www.blender.org\nelement vertex"),
        "Exported by a scanner\0\0\n" + PLY,
        ply_header() + rows(POS, after=" 255 0") + rows(counted(FACE), after=" 3 1 1 1"),
        ply_header(vertex_extra=COLOUR, face_extra=COLOUR) + rows(POS) + rows(counted(FACE)).rstrip(),
        # As many numbers as the header counts, but not where it puts them.
        ply_header(face_extra=COLOUR) + rows(POS, after=" 1") + rows(counted(FACE)),
        ply_header(vertex_extra="property list uchar float uv\n") + rows(POS, after=" red") + rows(counted(FACE)),
        ply_header() + (rows(POS) + rows(counted(FACE))).replace("\n", " "),
    ],
    ids=["banner", "banner first", "more columns", "fewer columns", "shifted columns", "words", "one line"],
)
def test_text_ply(read, content):
    assert_right(read("ply", content))


def solid(name, faces):
    loops = (rows([POS[corner] for corner in face], "vertex ") for face in faces)
    facets = "".join(f"facet normal 0 0 1\nouter loop\n{loop}endloop\nendfacet\n" for loop in loops)
    return f"solid {name}\n{facets}endsolid {name}\n"


def binary_stl(header=b"", copies=1):
    facets = b"".join(struct.pack("<12fH", 0, 0, 1, *np.array(POS)[face].ravel(), 10) for face in FACE)
    return header.ljust(80) + struct.pack("<I", 2) + facets * copies


STL = solid("a", FACE[:1]) + solid("b", FACE[1:])


@pytest.mark.parametrize(
    "content",
    [
        STL.replace("\n", "\r"),
        STL.replace("\n", " "),
        "\ufeff" + STL.upper().replace("\n", "\r\n\r\n"),
        STL.replace("endsolid", "end solid").replace("endfacet", "end facet"),
        STL + "\x1a" + "\0" * 100,
        STL.replace("solid a", "solid a" + "\0" * 77, 1),
        solid("solid vertex 1 2 3 endsolid", FACE) + solid("empty", []),
        binary_stl(b"solid a"),
        binary_stl(b"solid a") + b"\r\n",
        binary_stl() + bytes(500),
        binary_stl() + b"\nendsolid, as written by a program with a rather long name\n",
    ],
    ids=range(11),
)
def test_stl(read, content):
    assert_right(read("stl", content))


def test_a_text_stl_cut_anywhere_inside_a_solid_is_truncated(read):
    first = len(solid("a", FACE[:1]))
    for end in [*range(1, first - len(" a\n")), *range(first + 1, len(STL) - len(" b\n"))]:
        with pytest.raises(ValueError, match="truncated"):
            read("stl", STL[:end])
    with pytest.raises(ValueError, match="truncated"):
        read("stl", STL.replace("endsolid a\n", ""))


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("off", "nOFF\n5\n1 0 0\n1 2 3 4 5\n", "5 dimensions"),
        ("off", "4OFF\n1 0 0\n1 2 3 0\n", "vertex 0 is not finite"),
        ("off", "OFF\n1 0 0\n0 0 -1.#IND00\n", "not numbers"),
        ("obj", rows(POS, "v ") + "f 1 2 3 9\n", "out of range"),
        ("ply", PLY.replace("property double x", "proprety int id\nproperty double x"), "not valid PLY"),
        ("ply", PLY.replace("1 1 0\n", "1 1\n"), "cut short"),
        ("ply", ply_header(2, 0, vertex_extra=COLOUR) + "0 0 0.25 1 1\n0 0 0.2", "truncated"),
        ("stl", solid("quads", [[0, 1, 3, 2]] * 3), "not three vertices"),
        ("stl", STL.replace("vertex 1 0 0", "vertex 1,0 0 0"), "not numbers"),
        ("stl", STL.encode("utf-16"), "UTF-16"),
        ("stl", binary_stl(b"solid a")[:-1], "truncated"),
        ("stl", binary_stl(copies=2), "longer than it says"),
        ("stl", binary_stl().replace(b"\n", b"\r\n"), "line ends were converted"),
    ],
    ids=range(13),
)
def test_leniency_hides_no_damage(read, suffix, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(suffix, content)


def test_a_ply_cloud_has_its_normals_if_every_point_has_one(tmp_path):
    def cloud(rows):
        columns = "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz"))
        (tmp_path / "cloud.ply").write_text(f"ply\nformat ascii 1.0\nelement vertex 2\n{columns}end_header\n{rows}")
        return read_mesh(tmp_path / "cloud.ply")

    assert cloud("0 0 0 0 0 1\n1 0 0 0 -1 0\n").normal.tolist() == [[0, 0, 1], [0, -1, 0]]
    assert "normal" not in cloud("0 0 0 0 0 0\n1 0 0 0 0 0\n") and "normal" not in cloud("0 0 0\n1 0 0\n")
    with pytest.warns(UserWarning, match="no normal for 1 of its points"):
        assert "normal" not in cloud("0 0 0 0 0 1\n1 0 0 nan nan nan\n")
