import codecs
import re

import numpy as np
import pytest
import torch
import trimesh

from torsor_pyg.io import _step_bodies, read_mesh
from torsor_pyg.io._internal import PARSERS, geometry_files

from ..step import FACES, TETRAHEDRON, Step, assembly_text, step_text

pytestmark = pytest.mark.skipif(".step" not in PARSERS, reason="needs cascadio")


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.STP").write_bytes(content if isinstance(content, bytes) else content.encode())
        mesh = read_mesh(tmp_path / "a.STP", dtype=torch.float64)
        return trimesh.Trimesh(mesh.pos.numpy(), mesh.face.T.numpy(), process=False)

    return read


def assert_points(mesh, expected, atol=1e-4):
    expected = np.reshape(expected, (-1, 3))
    assert len(mesh.vertices) == len(expected)
    assert np.linalg.norm(mesh.vertices[:, None] - expected, axis=2).min(0).max() < atol


def test_a_solid_is_one_closed_piece_in_millimetres_whatever_its_metadata(read, capfd):
    junk = [
        "#900=STYLED_ITEM('colour',(#9999),#1);",
        "#901 = PRODUCT_RELATED_PRODUCT_CATEGORY ( 'O'Brien; #5=', 'Gr\xf6\xdfe', ( #18446744073709551615 ) ) ;",
        "/* #5=PLANE('',#1); it's */ #902=SHAPE_DEFINITION_REPRESENTATION(#-1,#9998);",
    ]
    step = Step()
    step.tetrahedron(TETRAHEDRON + 1)  # A stray one, which no shape holds.
    step.product(step.shape(step.tetrahedron(), unit=".CENTI."))
    text = step.text().replace("DATA;", "\n".join(["DATA;", *junk])).replace("POINT(", "POINT\n (")
    mesh = read(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode("latin-1"))
    assert_points(mesh, 10 * TETRAHEDRON)
    assert mesh.is_watertight and mesh.volume == pytest.approx(10**6)
    assert capfd.readouterr() == ("", "")


def test_bodies_keep_float64_far_from_the_origin_and_are_not_welded_to_each_other(read):
    far = np.array([5e8 + 0.123, -3e7 + 0.456, 0.789])
    bodies = [TETRAHEDRON + far, TETRAHEDRON + far + [30, 0, 0], TETRAHEDRON]
    step = Step()
    step.product(step.shape(*map(step.tetrahedron, bodies)))
    assert_points(read(step.text()), bodies, atol=1e-5)


def test_a_cone_that_open_cascade_loses_to_noise_in_its_axes_is_recovered(read):
    step = Step()
    step.product(step.shape(step.countersunk((2.6, -2.6, 12.8), (-1, 0, 0), (0, -1, 1e-14))))
    mesh = read(step.text())
    area = np.pi * (48 + 4 * 1.87 + 6.13 * 2.13 * 2**0.5 + 36 - 4.13**2 + 32)
    assert mesh.area == pytest.approx(area, rel=1e-3)
    assert mesh.is_watertight and mesh.euler_number == 0


@pytest.mark.parametrize(
    ("kind", "others", "cause"),
    [("solid", 0, "only 3 of the 4 faces"), ("solid", 1, "a hole"), ("surface", 0, "only 3 of the 4 faces")],
)
def test_a_lost_face_is_an_error_even_if_another_was_split(read, monkeypatch, kind, others, cause):
    faces = [(TETRAHEDRON / 1000, np.array([face])) for face in FACES[1:]]
    empty = [(np.zeros((0, 3)), np.zeros((0, 3), int))]
    monkeypatch.setattr(_step_bodies, "_convert", lambda _: {"body0": faces + others * empty})
    step = Step()
    if kind == "solid":
        body = step.tetrahedron()
    else:
        body = step.add(f"SHELL_BASED_SURFACE_MODEL('',({step.shell(kind='OPEN_SHELL')}))")
    step.product(step.shape(body))
    with pytest.raises(ValueError, match=rf"a\.STP: Open CASCADE .*{cause}.* #\d+"):
        read(step.text())


@pytest.mark.parametrize("style", ["part first", "assembly first", "mapped"])
def test_an_assembly_places_each_instance_in_its_own_units(read, style):
    step = Step()
    places = [step.axes((1, 0, 0)), step.axes((1e7, 2, 0), z=(1, 0, 0), x=(0, 1, 0))]
    mesh = read(step.assembly(places, step.tetrahedron(), style, unit="inch").text())
    assert_points(mesh, [TETRAHEDRON + np.array([25.4, 0, 0]), TETRAHEDRON[:, [2, 0, 1]] + [2.54e8, 50.8, 0]], 1e-5)


def test_parts_are_followed_through_other_files(read, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/Größe.stp").write_text(assembly_text(r"C:\\work\\PART.step", (0, 0, 5)))
    (tmp_path / "sub/part.step").write_text(step_text())
    mesh = read(assembly_text(r"sub/Gr\X2\00F600DF\X0\e.stp", (7, 0, 0)))
    assert_points(mesh, TETRAHEDRON + np.array([7, 0, 5]))
    assert [path.name for path in geometry_files(tmp_path / "a.STP")] == ["Größe.stp", "part.step"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.step", "'gone.step', which is missing"),
        ("../outside.step", "'../outside.step', which lies outside"),
        ("link.step", "'link.step', which lies outside"),
        ("part.CATPart", "'part.CATPart' is not a STEP file"),
        ("a.step", "contains itself"),
        ("empty.step", r"empty\.step: it is empty"),
    ],
)
def test_a_part_that_cannot_be_followed_is_named(tmp_path, name, cause):
    (folder := tmp_path / "in").mkdir()
    (tmp_path / "outside.step").write_text(step_text())
    (folder / "link.step").symlink_to(tmp_path / "outside.step")
    (folder / "empty.step").touch()
    (folder / "a.step").write_text(assembly_text(name))
    with pytest.raises(ValueError, match=cause):
        read_mesh(folder / "a.step")


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        (r"#9=.*", "needs #9"),
        (r".*FACETED_BREP\(.*", "belongs to no product"),
        (r".*SHAPE_DEFINITION_REPRESENTATION.*", "belongs to no product"),
        (r".*ITEM_DEFINED_TRANSFORMATION.*", "which is missing"),
        (r"(?s)#40=.*", "no whole DATA section"),
        (r",#\d+(?=\);\n.*REPRESENTATION_RELATIONSHIP\()", "wrong form"),
    ],
)
def test_damage_to_geometry_or_to_its_place_is_named(read, lost, cause):
    step = Step()
    text = step.assembly([step.axes((1, 0, 0))], step.tetrahedron()).text()
    with pytest.raises(ValueError, match=rf"a\.STP: .*not valid STEP.*{cause}"):
        read(re.sub(lost, "", text))


def test_step_without_cascadio_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.delitem(PARSERS, ".step")
    (tmp_path / "a.step").write_text(step_text())
    with pytest.raises(ValueError, match="pip install cascadio"):
        read_mesh(tmp_path / "a.step")
