"""Poses as people have them: in tables, in names, from a ring, or not at all."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from torsor_pyg.datasets import PhotoMultiView, RenderedMultiView
from torsor_pyg.datasets._kinds import _image
from torsor_pyg.datasets._kinds._angles import AnglePattern, read_angles
from torsor_pyg.datasets._kinds._image import read_image
from torsor_pyg.render import camera_rig, view_graph

from ..pictures import write_poses

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RING = view_graph(camera_rig("ring", 4)).edge_psi  # At 30° of elevation.


def pictures(folder, names):
    """Each is a shade lighter than the one before."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names, 1):
        Image.new("L", (4, 4), 10 * number).save(folder / name)


def shades(data):
    return (data.image[:, 0, 0, 0] * 25.5).round().tolist()


def test_a_ring_at_any_elevation_looks_at_the_centre_with_its_pictures_upright():
    torch.testing.assert_close(camera_rig("ring", 5, elevation=30), camera_rig("ring", 5))
    level, top = (camera_rig("ring", 4, elevation=degrees) for degrees in (0, 90))
    torch.testing.assert_close(level[1], torch.tensor([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]]))
    torch.testing.assert_close(top[0], torch.tensor([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]))
    for name, degrees in (("ring", 91), ("icosahedron", 10)):
        with pytest.raises(ValueError, match="Only the ring has an elevation"):
            camera_rig(name, elevation=degrees)


def test_numbered_pictures_take_the_rings_elevation(tmp_path):
    pictures(tmp_path / "a", [f"mug_{i}.png" for i in range(4)])
    (data,) = RenderedMultiView(tmp_path, None, rig="ring", direction="anticlockwise", elevation=-15)
    torch.testing.assert_close(data.edge_psi, view_graph(camera_rig("ring", 4, elevation=-15)).edge_psi)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("apple1-060-{:03}.png", {"angles": "{polar}-{azimuth}"}),
        ("mug_az{:03}_take 2_el30.0.png", {"angles": "az{azimuth}_*el{elevation}"}),
        ("mug_{:03}.png", {"angles": "_{azimuth}", "elevation": 30}),
        ("mug-{:03}.png", {"angles": "{azimuth}", "elevation": 30}),
        ("mug_-{:03}.png", {"angles": "{azimuth}", "elevation": 30, "direction": "clockwise"}),
    ],
)
def test_angles_in_names_give_the_poses(name, options, tmp_path):
    pictures(tmp_path / "class/object/images", [name.format(angle) for angle in range(0, 360, 90)])
    (data,) = PhotoMultiView(tmp_path, None, **options)
    torch.testing.assert_close(data.edge_psi, RING)


def test_a_pattern_that_cannot_be_right_is_refused(tmp_path):
    pictures(tmp_path / "class/object", ["a-120-010.png", "a-120-020.png"])
    for options, cause in (
        ({"angles": "{azimuth}"}, "never guessed"),
        ({"angles": "{polar}-{azimuth}", "elevation": 3}, "given once"),
        ({"angles": "{az}"}, "must hold"),
        ({"angles": "{elevation}-{azimuth}"}, "past the pole"),
        ({"angles": "_{azimuth}", "elevation": 0}, "No picture's name ends"),
        ({"elevation": 10}, "describe a ring or a pattern"),
    ):
        with pytest.raises(ValueError, match=cause):
            PhotoMultiView(tmp_path, None, **options)
    assert AnglePattern("{elevation}-{azimuth}", None, False).angles(Path("a_-10--20.png")) == (-20, -10)


@pytest.mark.parametrize(
    "text",
    [
        "file,azimuth,elevation\na 1.png,22.5,-10\nb.png,,\n",
        'file,"exposure, in ms",azimuth,elevation,iso\na 1.png,8,22.5,-10,50\nb.png,8,,,50\n',
        '"Note;\nany";file;"Azimuth; deg";elevation\nx;a 1.png;22.5;-10\nx;b.png\n',
        "\ufeffMy mug\r\n\r\nElevation (deg);File name;Azimuth [°];Note\r\n−10;a 1.png;22,5;\r\n;;;\r\n;b.png;;blurred",
        'image\tazimuth\televation\n"a 1.png"\t 22.5°\t-1e1\nimage\tazimuth\televation\nb.png\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "poses.csv").write_bytes(text.encode())
    assert read_angles(tmp_path / "poses.csv") == {"a 1.png": (22.5, -10), "b.png": None}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,10,", "line 2: '' is no angle"),
        ("a.png,north,0", "line 2: 'north' is no angle"),
        ("a.png,22,5,10,5", "line 2: it has more cells"),
        ("a.png,0,120", "line 2: An elevation"),
        ("a.png,0,0\na.png,5,0", "line 3: .* second pose"),
        ("a.png,1.57,0.5\nb.png,3.14,0.5\nc.png,4.71,0.5", "radians"),
    ],
)
def test_a_table_that_is_unclear_is_refused(rows, cause, tmp_path):
    (tmp_path / "poses.csv").write_text(f"file,azimuth,elevation\n{rows}\n")
    with pytest.raises(ValueError, match=rf"poses\.csv: .*{cause}"):
        read_angles(tmp_path / "poses.csv")


@pytest.mark.parametrize("shared", [False, True])
def test_a_table_lies_in_each_objects_folder_or_above_many(shared, tmp_path):
    rows = [f"{i}.png,{90 * i},30" for i in range(4)]
    objects = ["class/one", "class/two"]
    for name in objects:
        pictures(tmp_path / name / "images", [f"{i}.png" for i in range(4)])
        if not shared:
            (tmp_path / name / "poses.csv").write_text("\n".join(["file,azimuth,elevation", *rows]))
    if shared:
        rows = [f"{name}/images/{row}" for name in objects for row in rows]
        (tmp_path / "poses.csv").write_text("\n".join(["file,azimuth,elevation", *rows]))
    first, second = PhotoMultiView(tmp_path, None)
    torch.testing.assert_close([first.edge_psi, second.edge_psi], [RING, RING])


@pytest.mark.parametrize("neighbors", [None, 3])
def test_an_object_may_mix_pictures_with_poses_and_without(neighbors, tmp_path):
    names = ["extra.png", *(f"view{i}.png" for i in range(4))]
    pictures(tmp_path / "class/mixed/images", names)
    write_poses(tmp_path / "class/mixed", "images.txt", camera_rig("ring", 4), names[1:])
    pictures(tmp_path / "class/none", ["back.png", "front.png"])
    with pytest.warns(UserWarning, match="no pose is guessed") as caught:
        mixed, none = PhotoMultiView(tmp_path, None, unposed=True, neighbors=neighbors)
    assert len(caught) == 1
    assert shades(mixed) == [2, 3, 4, 5, 1] and mixed.posed.tolist() == [True] * 4 + [False]
    torch.testing.assert_close(mixed.edge_psi, RING)
    assert shades(none) == [1, 2] and none.num_edges == 0 and not none.posed.any()


@pytest.mark.parametrize(
    ("names", "options", "sizes"),
    [
        (["a_v1", "a_v2", "b_v1", "b_v2"], {}, [2, 2]),
        (["a-30-000", "a-30-090", "a-60-000", "a-60-090"], {}, [4]),
        (["IMG_1", "IMG_2", "IMG_3", "top"], {}, [4]),
        (["a-30-000", "a-30-001", "a-60-000", "a-60-001"], {"angles": "{elevation}-{azimuth}"}, [4]),
        (["obj1__0", "obj1__5", "obj2__0", "obj2__5", "obj2__10"], {"angles": "_{azimuth}", "elevation": 0}, [2, 3]),
    ],
)
def test_a_folder_is_one_object_unless_the_names_number_several(names, options, sizes, tmp_path):
    pictures(tmp_path / "class/folder", [f"{name}.png" for name in names])
    pictures(tmp_path / "class/folder/masks", [f"{name}.png" for name in names])
    with contextlib.nullcontext() if options else pytest.warns(UserWarning, match="no pose is guessed"):
        assert [data.num_nodes for data in PhotoMultiView(tmp_path, None, unposed=True, **options)] == sizes


@pytest.mark.parametrize("fault", ["outwards", "parallel"])
def test_cameras_that_share_no_point_get_a_warning(fault, tmp_path):
    names = [f"{i}.png" for i in range(4)]
    pictures(tmp_path / "class/object", names)
    write_poses(tmp_path / "class/object", "images.txt", camera_rig("ring", 4), names)
    file = tmp_path / "class/object/sparse/0/images.txt"
    sideways = "".join(f"{i} 1 0 0 0 {i} 0 0 1 {name}\n\n" for i, name in enumerate(names))
    file.write_text(sideways if fault == "parallel" else file.read_text().replace(" 0 0 4 1 ", " 0 0 -4 1 "))
    with pytest.warns(UserWarning, match="do not look at a common point: 4 of 4"):
        PhotoMultiView(tmp_path, None)


def test_heic_opens_upright_with_its_plug_in_which_is_otherwise_named(tmp_path, monkeypatch):
    import pillow_heif

    exif = Image.Exif()
    exif[0x0112] = 6
    picture = Image.linear_gradient("L").resize((64, 64)).convert("RGB")
    picture.save(tmp_path / "a.png", exif=exif)
    pillow_heif.register_heif_opener()
    picture.save(tmp_path / "a.HEIC", exif=exif.tobytes())
    found, expected = (read_image(tmp_path / name, 8, gray=True, upright=True) for name in ("a.HEIC", "a.png"))
    np.testing.assert_allclose(found, expected, atol=0.03)

    _image._heif.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"a\.HEIC: .*pip install pillow-heif"):
        read_image(tmp_path / "a.HEIC", 8, gray=True)
