"""trimesh writes the files, so the readers are checked against another program's idea of each format."""

import numpy as np
import pytest
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from torsor_pyg.inference import find_duplicates

pytestmark = pytest.mark.slow

TURN = trimesh.transformations.rotation_matrix(1, [1, 2, 3], [5, 0, 0])
TETRAHEDRON = "v 0 0 0\nv 3 0 0\nv 0 2 0\nv 0 0 1\n"


def bottle(path, colour="red", name="a", shift=0.0, finer=False):
    mesh = trimesh.creation.box((1, 2, 3))
    mesh = mesh.subdivide() if finer else mesh
    material = PBRMaterial(name=name, baseColorTexture=Image.new("RGB", (4, 4), colour))
    mesh.visual = TextureVisuals(0.4 + shift + mesh.vertices[:, :2] / 4, material=material)
    path.parent.mkdir()
    (mesh.apply_transform(TURN) if finer else mesh).export(path)
    return path


def differences(*paths):
    (pair,) = find_duplicates(paths)
    return pair.materials_differ, pair.uvs_differ


@pytest.mark.parametrize("suffix", ["obj", "glb", "gltf"])
def test_textures_and_uvs_are_compared_by_content(suffix, tmp_path):
    def other(folder, **changes):
        return bottle(tmp_path / folder / f"{folder}.{suffix}", **changes)

    ketchup = other("ketchup")
    assert differences(ketchup, other("renamed", name="b", finer=True)) == (False, False)
    assert differences(ketchup, other("mustard", colour="yellow")) == (True, False)
    assert differences(ketchup, other("atlas", shift=0.0625)) == (False, True)
    trimesh.creation.box((1, 2, 3)).export(tmp_path / "plain.stl")
    assert differences(ketchup, tmp_path / "plain.stl") == (True, True)


def test_uvs_agree_across_formats(tmp_path):
    assert differences(bottle(tmp_path / "a/a.obj"), bottle(tmp_path / "b/b.glb"))[1] is False


def test_materials_count_by_their_values_and_their_places(tmp_path):
    def painted(name, library, first, second):
        (tmp_path / f"{name}.mtl").write_text(library)
        faces = f"usemtl {first}\nf 1 2 3\nf 1 2 4\nusemtl {second}\nf 1 3 4\nf -3 -2 -1\n"
        (tmp_path / f"{name}.obj").write_text(f"mtllib {name}.mtl\n{TETRAHEDRON}{faces}")
        return tmp_path / f"{name}.obj"

    library = "newmtl x\nKd 1 0 0\nnewmtl y\nKd 0.8 0.8 0\n"
    original = painted("a", library, "x", "y")
    respelled = "newmtl x\nKd 0.800000 0.8 0.0\nnewmtl y\nKd 1.0 0 0\nnewmtl unused\nKd 0 0 1\n"
    assert differences(original, painted("b", respelled, "y", "x")) == (False, False)
    assert differences(original, painted("c", library, "y", "x")) == (True, False)
    with pytest.warns(UserWarning, match=r"not compared, since 'gone\.png' is missing"):
        assert differences(original, painted("d", f"{library}map_Kd -s 2 2 gone.png\n", "x", "y")) == (None, False)


@pytest.mark.parametrize("kind", ["vertex_colors", "face_colors"])
def test_a_plys_colours_are_compared(kind, tmp_path):
    def coloured(name, blue, encoding):
        mesh = trimesh.creation.icosphere(2).apply_scale([1, 2, 3])
        colours = np.full((len(mesh.vertices if kind == "vertex_colors" else mesh.faces), 3), 200, np.uint8)
        colours[0, 2] = blue
        setattr(mesh.visual, kind, colours)
        mesh.export(tmp_path / name, encoding=encoding)
        return tmp_path / name

    original = coloured("a.ply", 200, "binary")
    assert differences(original, coloured("b.ply", 200, "ascii" if kind == "vertex_colors" else "binary"))[0] is False
    assert differences(original, coloured("c.ply", 0, "binary")) == (True, False)


def test_a_plys_uvs_may_belong_to_the_corners_of_its_faces(tmp_path):
    def mapped(name, u):
        header = "ply\nformat ascii 1.0\nelement vertex 3\n" + "".join(f"property float {axis}\n" for axis in "xyz")
        header += "element face 1\nproperty list uchar int vertex_indices\nproperty list uchar float texcoord\n"
        (tmp_path / name).write_text(f"{header}end_header\n0 0 0\n3 0 0\n0 2 0\n3 0 1 2 6 0 0 {u} 0 0 1\n")
        return tmp_path / name

    (tmp_path / "a.obj").write_text("v 0 0 0\nv 3 0 0\nv 0 2 0\nvt 0 1\nvt 1 0\nvt 0 0\nf 1/3 2/2 3/1\n")
    assert differences(tmp_path / "a.obj", mapped("same.ply", 1)) == (False, False)
    assert differences(tmp_path / "a.obj", mapped("other.ply", 0.5)) == (False, True)


def test_colours_that_are_not_read_are_unknown(tmp_path):
    for name, colour in (("a.off", ""), ("b.off", " 255 0 0")):
        (tmp_path / name).write_text(f"OFF\n3 1 0\n0 0 0\n3 0 0\n0 2 0\n3 0 1 2{colour}\n")
    assert differences(tmp_path / "a.off", tmp_path / "b.off") == (None, None)
