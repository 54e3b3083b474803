"""Masks, plain backgrounds and framing."""

import json
import struct

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from torsor_pyg.datasets import PhotoMultiView
from torsor_pyg.datasets._kinds._cutout import read_cutout
from torsor_pyg.io._lenses import read_colmap_lenses
from torsor_pyg.render import camera_rig, view_graph

from ..pictures import write_poses

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def outline(size=(90, 60), corner=(10, 5)):
    """An F with a hole in its stem, which no turn or mirror leaves as it is."""
    mask = Image.new("L", size)
    draw = ImageDraw.Draw(mask)
    for box, level in (((0, 0, 15, 39), 255), ((0, 0, 29, 7), 255), ((0, 16, 23, 23), 255), ((4, 27, 11, 34), 0)):
        draw.rectangle(list(np.add(box, corner * 2)), level)
    return mask


def scene(mask, background=None):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*mask.size[::-1], 3), np.uint8))
    behind = noise if background is None else Image.new("RGB", mask.size, background)
    return Image.composite(Image.new("RGB", mask.size, (204, 51, 0)), behind, mask)


def write(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)
    return path


def cut(path, mask=None, upright=True):
    return read_cutout(path, mask, 46, gray=False, upright=upright)


def expected_square():
    """The F is 40 pixels high, so with its margin the square is 46 wide and nothing is resampled."""
    return np.asarray(outline((46, 46), (8, 3))) / 255 * np.array([0.8, 0.2, 1 / 255])[:, None, None]


def only_view(root, **options):
    return PhotoMultiView(root, None, image_size=46, masks=True, unposed=True, log=False, **options)[0].image[0]


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("images/a.png", "masks/a.png.png"),
        ("images/a.png", "masks/a.png"),
        ("images/a.png", "mask/a.bmp"),
        ("a.png", "masks/a.png"),
        ("a.png", "maps/a-map.png"),
        ("a.png", "a_mask.png"),
        ("images/a.png", "images/a-mask.png"),
    ],
)
def test_a_mask_is_found_by_each_name(picture, mask, tmp_path):
    write(tmp_path / "class/object" / picture, scene(outline()))
    write(tmp_path / "class/object" / mask, outline().convert("1"))
    np.testing.assert_allclose(only_view(tmp_path), expected_square(), atol=1e-3)


def test_nerfstudios_mask_path_is_read_and_an_edited_mask_is_seen(tmp_path):
    folder = tmp_path / "class/object"
    write(folder / "images/a.png", scene(outline()))
    mask = write(folder / "cut/7.png", outline())
    frame = {"file_path": "images/a.png", "mask_path": "cut\\7.png", "transform_matrix": np.eye(4).tolist()}
    (folder / "transforms.json").write_text(json.dumps({"frames": [frame]}))
    np.testing.assert_allclose(only_view(tmp_path), expected_square(), atol=1e-3)
    write(mask, outline(corner=(40, 9)))
    assert abs(only_view(tmp_path).numpy() - expected_square()).max() > 0.5


@pytest.mark.parametrize("form", ["0 and 1", "alpha", "colour", "doubled", "speck"])
def test_every_form_of_mask_gives_one_square(form, tmp_path):
    mask = outline()
    if form == "0 and 1":
        mask = mask.point(lambda level: level // 255)
    elif form == "alpha":
        mask = Image.merge("LA", [Image.new("L", mask.size), mask])
    elif form == "colour":
        mask = scene(mask, "black")
    elif form == "doubled":
        mask = mask.resize((180, 120), Image.Resampling.NEAREST)
    else:
        mask.putpixel((85, 55), 255)
    found = cut(write(tmp_path / "a.png", scene(outline())), write(tmp_path / "mask.png", mask))
    np.testing.assert_allclose(found.pixels, expected_square(), atol=1e-3)


@pytest.mark.parametrize("background", ["alpha", "white", "grey", "black"])
def test_alpha_or_a_plain_background_serves_as_a_mask_wherever_the_object_lies(background, tmp_path):
    mask = outline((200, 130), (161, 77))
    picture = scene(mask, None if background == "alpha" else background)
    if background == "alpha":
        picture.putalpha(mask)
    found = cut(write(tmp_path / "a.png", picture))
    np.testing.assert_allclose(found.pixels, expected_square(), atol=1e-3)
    assert found.masked


def test_a_plain_background_survives_jpeg(tmp_path):
    picture = scene(outline(), "white").resize((900, 600))
    covered = cut(write(tmp_path / "a.jpg", picture, quality=85)).pixels.any(0)
    wanted = expected_square().any(0)
    assert (covered & wanted).sum() > 0.85 * (covered | wanted).sum()


@pytest.mark.parametrize("background", [None, "blue"])
def test_any_other_picture_is_kept_whole(background, tmp_path):
    found = cut(write(tmp_path / "a.png", scene(outline((46, 46)), background)))
    assert not found.masked and found.pixels.all()


def test_a_mask_that_cannot_be_right_is_named(tmp_path):
    picture = write(tmp_path / "a.png", scene(outline()))
    for mask, cause in ((outline((60, 60)), "other proportions"), (Image.new("L", (90, 60)), "leaves nothing")):
        with pytest.raises(ValueError, match=rf"mask\.png .*{cause}"):
            cut(picture, write(tmp_path / "mask.png", mask))


def test_a_mask_beside_its_picture_is_no_view(tmp_path):
    write(tmp_path / "class/object/a.png", scene(outline()))
    write(tmp_path / "class/object/a_mask.png", outline())
    assert PhotoMultiView(tmp_path, None, masks=True, unposed=True, log=False)[0].num_nodes == 1


@pytest.mark.parametrize("table", ["poses.csv", "Poses.csv"])
def test_nor_is_it_a_view_beside_a_pose_file(table, tmp_path):
    for name in "ab":
        write(tmp_path / f"class/object/{name}.png", scene(outline()))
        write(tmp_path / f"class/object/{name}_mask.png", outline())
    (tmp_path / "class/object" / table).write_text("file,azimuth,elevation\na.png,0,10\nb.png,90,10\n")
    (data,) = PhotoMultiView(tmp_path, None, image_size=46, masks=True, unposed=True, log=False)
    assert (data.num_nodes, data.num_edges) == (2, 2)
    np.testing.assert_allclose(data.image[1], expected_square(), atol=1e-3)


def test_an_inverted_mask_gets_a_warning(tmp_path):
    mask = outline(corner=(40, 10))
    with pytest.warns(UserWarning, match="invert the mask"):
        cut(write(tmp_path / "a.png", scene(mask)), write(tmp_path / "mask.png", mask.point(lambda level: 255 - level)))


def test_pictures_that_their_folder_of_masks_lacks_are_counted(tmp_path):
    for name in "ab":
        write(tmp_path / f"class/object/images/{name}.png", scene(outline()))
    write(tmp_path / "class/object/masks/a.png", outline())
    with pytest.warns(UserWarning, match=r"1 pictures have no mask .*b\.png|no pose") as caught:
        only_view(tmp_path)
    assert len(caught) == 2


@pytest.mark.parametrize(("orientation", "stored"), [(6, "ROTATE_90"), (3, "ROTATE_180"), (8, "ROTATE_270")])
def test_a_posed_picture_on_its_side_is_stood_up_with_its_camera(orientation, stored, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    turn = Image.Transpose[stored]
    picture = write(tmp_path / "a.png", scene(outline()).transpose(turn), exif=exif)
    masks = [outline().transpose(turn), *[outline()] * (orientation != 3)]
    for mask in masks:
        found = cut(picture, write(tmp_path / "mask.png", mask), upright=False)
        np.testing.assert_allclose(found.pixels, expected_square(), atol=1e-3)

    # The F's place in the stored pixels, carried by the roll, is its place in the upright picture.
    offset = (found.centre - 0.5) * masks[0].size
    np.testing.assert_allclose(found.roll @ [*offset, 0], [25 - 45, 25 - 30, 0], atol=1e-9)


@pytest.mark.parametrize("form", ["images.txt", "images.bin", "transforms.json", "camera_angle_x"])
def test_with_intrinsics_each_camera_is_turned_to_face_the_object(form, tmp_path):
    folder = tmp_path / "class/object"
    rig = camera_rig("ring", 3, dtype=torch.float64)
    names = [f"{i}.png" for i in range(3)]
    # The Fs' centres are at the principal point, 50 pixels to its right, and 50 above it. The focal length is 100.
    for name, corner in zip(names, [(85, 60), (135, 60), (85, 10)], strict=True):
        write(folder / "images" / name, scene(outline((200, 160), corner), "white"))
    write_poses(folder, "transforms.json" if form == "camera_angle_x" else form, rig, names)
    if form == "images.txt":
        (folder / "sparse/0/cameras.txt").write_text("# A larger original.\n1 SIMPLE_RADIAL 400 320 200 200 160 0\n")
    elif form == "images.bin":
        (folder / "sparse/0/cameras.bin").write_bytes(struct.pack("<QIiQQ4d", 1, 1, 1, 200, 160, 100, 100, 100, 80))
    else:
        lens = {"camera_angle_x": np.pi / 2} if form == "camera_angle_x" else {"fl_x": 100, "w": 200, "h": 160}
        file = folder / "transforms.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | lens))

    cos, sin = 2 / 5**0.5, 1 / 5**0.5
    right = [[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]
    up = [[1, 0, 0], [0, cos, sin], [0, -sin, cos]]
    facing = torch.tensor([np.eye(3).tolist(), right, up], dtype=torch.float64) @ rig
    (data,) = PhotoMultiView(tmp_path, None, masks=True, log=False)
    torch.testing.assert_close(data.edge_psi, view_graph(facing).edge_psi.float())


def test_a_fisheye_has_no_lens_and_damaged_intrinsics_are_named(tmp_path):
    path = tmp_path / "cameras.txt"
    path.write_text("1 OPENCV_FISHEYE 9 9 5 5 4 4 0 0 0 0\n2 PINHOLE 10 20 5 5 5 5\n")
    assert read_colmap_lenses(path) == {1: None, 2: (0.5, 0.25, 0.5, 0.25)}
    for line in ("1 PINHOLE 10 20 5 5 5", "1 PINHOLE 10 20 0 5 5 5", "1 PINHOLE ten 20 5 5 5 5"):
        path.write_text(f"# Cameras\n{line}\n")
        with pytest.raises(ValueError, match=r"cameras\.txt: line 2"):
            read_colmap_lenses(path)


def test_augmented_copies_move_and_tint_the_object_and_leave_evaluation_alone(tmp_path):
    write(tmp_path / "class/object/a.png", scene(outline(), "white"))
    dataset = PhotoMultiView(tmp_path, None, image_size=46, masks=True, unposed=True, augmented_copies=2, log=False)
    drawn = torch.cat([dataset[0].image for _ in range(20)]).unique(dim=0)
    assert len(drawn) == len(drawn.any(1).unique(dim=0)) == len(drawn.amax((2, 3)).unique(dim=0)) == 3
    assert ((drawn.any(1).sum((1, 2)) / expected_square().any(0).sum() - 1).abs() < 0.45).all()
    np.testing.assert_allclose(dataset.fixed_views(1)[0].image[0], expected_square(), atol=1e-3)
