"""Masks, plain backgrounds and framing."""

import contextlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

from torsor_pyg.datasets import PhotoMultiView, RenderedMultiView
from torsor_pyg.datasets._kinds._companions import without_companions
from torsor_pyg.datasets._kinds._cutout import read_cutout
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
        ("images/a.png", "Masks/a.png"),
        ("Images/a.png", "MASKS/a_Mask.PNG"),
        ("images/a.png", "images/a.mask.png"),
        ("images/a.png", "images/a.png.png"),
        ("7_rgb.png", "7_mask.png"),
        ("rgb_7.png", "mask_7.png"),
        ("images/frame_7.png", "masks/mask_7.png"),
        ("mask_7.png", "mask_7_mask.png"),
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


@pytest.mark.parametrize("corner", [(40, 10), (5, 5)])
def test_an_inverted_mask_is_refused(corner, tmp_path):
    mask = outline(corner=corner)
    with pytest.raises(ValueError, match=r"mask\.png .*Invert it"):
        cut(write(tmp_path / "a.png", scene(mask)), write(tmp_path / "mask.png", mask.point(lambda level: 255 - level)))


def overlap(pixels):
    covered = np.asarray(pixels).any(0)
    wanted = expected_square().any(0)
    return (covered & wanted).sum() / (covered | wanted).sum()


def parts(*labels):
    """The F in bands from its top to its foot, one for each label."""
    rows = np.array(labels)[((np.arange(60) - 5) * len(labels) // 40).clip(0, len(labels) - 1)]
    return (np.asarray(outline()) > 0) * rows[:, None]


def outlined(labels):
    return np.where(ndimage.binary_dilation(labels > 0, np.ones((3, 3))) & (labels == 0), 255, labels)


def with_palette(labels):
    mask = Image.fromarray(labels.astype(np.uint8))
    mask.putpalette([0, 0, 0, *[128, 0, 0] * 254, 224, 224, 192])
    return mask


LABELS = {
    "parts": Image.fromarray(parts(1, 2, 3).astype(np.uint8)),
    "forty parts": Image.fromarray(parts(*range(1, 41)).astype(np.uint8)),
    "greys up to white": Image.fromarray(parts(50, 150, 250, 255).astype(np.uint8)),
    "16 bits": Image.fromarray(parts(1, 300, 40_000).astype(np.uint16)),
    "colours": Image.fromarray(
        np.dstack([parts(250, 0, 0, 9), parts(0, 245, 0, 9), parts(0, 0, 255, 60)]).astype("u1")
    ),
    "outline": Image.fromarray(outlined(parts(1, 2)).astype(np.uint8)),
    "outline in a palette": with_palette(outlined(parts(8))),
}


@pytest.mark.parametrize("mask", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("scale", [1, 10])
def test_every_label_is_the_object_and_an_outline_is_not(mask, scale, tmp_path):
    mask = mask.resize((90 * scale, 60 * scale), Image.Resampling.NEAREST)
    found = cut(write(tmp_path / "a.png", scene(outline())), write(tmp_path / "mask.png", mask))
    np.testing.assert_allclose(found.pixels, expected_square(), atol=1e-3)


@pytest.mark.parametrize("form", ["blurred", "noisy", "jpeg"])
def test_a_soft_mask_is_cut_at_half(form, tmp_path):
    levels = np.asarray(outline())
    if form == "blurred":
        levels = ndimage.gaussian_filter(levels, 1)
    elif form == "noisy":
        levels = abs(levels - np.random.default_rng(0).integers(0, 6, levels.shape)).astype(np.uint8)
    mask = write(tmp_path / ("mask.jpg" if form == "jpeg" else "mask.png"), Image.fromarray(levels))
    assert overlap(cut(write(tmp_path / "a.png", scene(outline())), mask).pixels) > 0.98


def test_colmaps_mask_hides_only_its_zeros(tmp_path):
    mask = write(tmp_path / "a.png.png", Image.fromarray(parts(1, 100, 253, 254, 255).astype(np.uint8)))
    np.testing.assert_allclose(
        cut(write(tmp_path / "a.png", scene(outline())), mask).pixels, expected_square(), atol=1e-3
    )


@pytest.mark.parametrize("hidden", ["corner", "frame", "logo"])
@pytest.mark.parametrize("form", ["images.txt", "transforms.json"])
def test_a_mask_of_what_to_ignore_leaves_the_plain_background_to_be_found(hidden, form, tmp_path):
    picture = scene(outline((200, 130), (60, 50)), "white")
    mask = Image.new("L", picture.size, 255)
    if hidden == "frame":
        ImageDraw.Draw(mask).rectangle((0, 0, 199, 129), outline=0, width=9)
    else:
        for image in (picture, mask):
            ImageDraw.Draw(image).rectangle((150, 90, 199, 129) if hidden == "corner" else (150, 9, 180, 30), "black")
    write(tmp_path / "class/object/images/a.png", picture)
    write(tmp_path / "class/object/masks/a.png", mask)
    write_poses(tmp_path / "class/object", form, camera_rig("ring", 1), ["a.png"])
    np.testing.assert_allclose(only_view(tmp_path), expected_square(), atol=1e-3)


def test_on_any_other_background_such_a_mask_only_blanks_its_part(tmp_path):
    mask = Image.new("L", (46, 46), 255)
    mask.paste(0, (0, 0, 9, 9))
    found = cut(write(tmp_path / "a.png", scene(outline((46, 46)))), write(tmp_path / "a.png.png", mask))
    assert not found.masked
    np.testing.assert_array_equal(found.pixels.all(0), np.asarray(mask) > 0)


def test_a_mask_path_that_leads_nowhere_is_refused(tmp_path):
    write(tmp_path / "class/object/a.png", scene(outline()))
    frame = {"file_path": "a.png", "mask_path": "/elsewhere/masks/a.png", "transform_matrix": np.eye(4).tolist()}
    (tmp_path / "class/object/transforms.json").write_text(json.dumps({"frames": [frame]}))
    with pytest.raises(ValueError, match=r"a\.png is missing"):
        only_view(tmp_path)
    write(tmp_path / "class/object/masks/a.png", outline())
    assert overlap(only_view(tmp_path)) == 1


@pytest.mark.parametrize(("behind", "shade"), [(255, 250), (255, 253), (0, 4)])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_an_object_nearly_of_its_backgrounds_colour_stays_whole(behind, shade, suffix, tmp_path):
    levels = np.where(np.asarray(outline()), shade, behind).astype(np.uint8)
    levels[7:11, 12:20] = 128
    picture = Image.fromarray(levels).resize((450, 300), Image.Resampling.NEAREST)
    assert overlap(cut(write(tmp_path / f"a.{suffix}", picture, quality=95)).pixels) > 0.9


def write_wide_png(path, levels):
    """Pillow cannot write 16-bit colours."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    chunks = b"IHDR" + header, b"IDAT" + rows, b"IEND"
    content = b"".join(struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    return path


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_fewer_bits_in_a_16_bit_png_keep_their_brightness(bits, channels, tmp_path):
    levels = np.asarray(scene(outline(), "black")) / 255 * (2**bits - 1)
    levels = np.dstack([levels.round(), np.full((60, 90), 65535)])[:, :, :channels]
    expected = expected_square()[[0, 0, 0]] if channels == 1 else expected_square()
    np.testing.assert_allclose(cut(write_wide_png(tmp_path / "a.png", levels)).pixels, expected, atol=2e-3)


def test_twelve_bits_that_pillow_cannot_reach_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.png: it uses at most 12"):
        cut(write_wide_png(tmp_path / "a.png", np.full((4, 4, 2), 4000)))


@pytest.mark.parametrize(
    "names",
    [
        "r_# r_#_depth_0001 r_#_normal_0001",
        "frame-#.color frame-#.depth frame-#.Normals",
        "rgb_# depth_# segmentation_#",
        "mask_# mask_#_depth",
    ],
)
@pytest.mark.parametrize("posed", [True, False])
def test_depths_and_normals_beside_a_photograph_are_no_views(names, posed, tmp_path):
    photograph, *others = names.split()
    for number in "012":
        write(tmp_path / f"class/object/test_/{photograph}.png".replace("#", number), Image.new("L", (4, 4), 255))
        for other in others:
            write(tmp_path / f"class/object/test_/{other}.png".replace("#", number), Image.new("L", (4, 4), 99))
    if posed:
        listed = [f"test_/{photograph}.png".replace("#", number) for number in "012"]
        write_poses(tmp_path / "class/object", "images.txt", camera_rig("ring", 3), listed)
    with contextlib.nullcontext() if posed else pytest.warns(UserWarning, match="lack a pose"):
        (data,) = PhotoMultiView(tmp_path, None, unposed=True, log=False)
    assert data.num_nodes == 3
    assert data.image.min() == 1


def test_nor_are_they_objects_among_numbered_pictures(tmp_path):
    for name in ("mug_1", "mug_2", "mug_depth_1", "mug_depth_2", "mask_1", "mask_2"):
        write(tmp_path / f"class/{name}.png", Image.new("L", (4, 4), 255))
    dataset = RenderedMultiView(tmp_path, None, rig="ring", direction="clockwise", log=False)
    assert [path.stem for path in dataset.paths] == ["mask_1", "mug_1"]


@pytest.mark.parametrize(("orientation", "stored"), [(6, "ROTATE_90"), (3, "ROTATE_180"), (8, "ROTATE_270")])
def test_a_heic_picture_has_the_stored_pixels_and_the_roll_of_a_png(orientation, stored, tmp_path):
    import pillow_heif

    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = scene(outline(), "white").transpose(Image.Transpose[stored])
    heif = pillow_heif.from_bytes("RGB", picture.size, picture.tobytes())
    heif.save(tmp_path / "a.heic", exif=exif.tobytes(), quality=-1, chroma=444)
    expected = cut(write(tmp_path / "a.png", picture, exif=exif), upright=False)
    found = cut(tmp_path / "a.heic", upright=False)
    assert overlap(found.pixels) > 0.95
    np.testing.assert_array_equal(found.roll, expected.roll)
    np.testing.assert_allclose(found.centre, expected.centre, atol=0.01)


def test_intrinsics_tell_that_a_pose_is_of_the_upright_picture(tmp_path):
    folder = tmp_path / "class/object"
    upright = scene(outline(corner=(30, 10)), "white")
    exif = Image.Exif()
    exif[0x0112] = 6
    write(folder / "images/a.png", upright)
    write(folder / "images/b.png", upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    rig = camera_rig("ring", 2)
    write_poses(folder, "images.bin", rig, ["a.png", "b.png"])
    (folder / "sparse/0/cameras.txt").write_text("1 SIMPLE_PINHOLE 90 60 100 45 30\n")
    (data,) = PhotoMultiView(tmp_path, None, masks=True, log=False)
    torch.testing.assert_close(data.edge_psi, view_graph(rig).edge_psi)

    write(folder / "images/b.png", upright.transpose(Image.Transpose.ROTATE_90))
    with pytest.raises(ValueError, match=r"b\.png lies on its side"):
        PhotoMultiView(tmp_path, None, masks=True, log=False)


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


def test_augmented_copies_move_and_tint_the_object_and_leave_evaluation_alone(tmp_path):
    write(tmp_path / "class/object/a.png", scene(outline(), "white"))
    dataset = PhotoMultiView(tmp_path, None, image_size=46, masks=True, unposed=True, augmented_copies=2, log=False)
    drawn = torch.cat([dataset[0].image for _ in range(20)]).unique(dim=0)
    assert len(drawn) == len(drawn.any(1).unique(dim=0)) == len(drawn.amax((2, 3)).unique(dim=0)) == 3
    assert ((drawn.any(1).sum((1, 2)) / expected_square().any(0).sum() - 1).abs() < 0.45).all()
    np.testing.assert_allclose(dataset.fixed_views(1)[0].image[0], expected_square(), atol=1e-3)


def test_jpegs_ringing_leaves_no_white_halo(tmp_path):
    picture = Image.new("RGB", (512, 384), "white")
    ImageDraw.Draw(picture).ellipse([166, 90, 346, 294], fill=(170, 50, 40))
    picture.resize((128, 96), Image.Resampling.BOX).save(tmp_path / "a.jpg", quality=75)
    pixels = read_cutout(tmp_path / "a.jpg", None, 64, gray=False, upright=True).pixels
    assert (pixels.min(0) > 0.8).sum() < 0.03 * (pixels.max(0) > 0).sum()


def test_a_palette_with_no_black_still_has_label_zero_for_the_background(tmp_path):
    labels = np.zeros((40, 40), np.uint8)
    labels[10:30, 15:25] = 1
    mask = Image.fromarray(labels)
    mask.putpalette([68, 1, 84, 250, 230, 30])
    mask.save(tmp_path / "mask.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)).save(tmp_path / "a.png")
    pixels = read_cutout(tmp_path / "a.png", tmp_path / "mask.png", 23, gray=True, upright=True).pixels
    assert (pixels > 0).sum() == 20 * 10


def test_a_cropped_depth_is_no_view_and_two_pictures_of_one_name_are_refused():
    pictures = [Path(f"apple_1_{kind}.png") for kind in ("crop", "depthcrop", "maskcrop")]
    assert without_companions(pictures) == (pictures[0],)
    with pytest.raises(ValueError, match="have one name"):
        without_companions([Path("v0.jpg"), Path("v0.png")])
