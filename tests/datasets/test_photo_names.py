"""Which file a pose belongs to, and which way up its pixels are."""

import unicodedata
import warnings

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from torsor_pyg.datasets import PhotoMultiView, RenderedMultiView
from torsor_pyg.render import camera_rig, view_graph

from ..pictures import FORMATS, write_poses


def expand(patterns):
    """``a/#.png`` stands for pictures 0, 1 and 2, and ``a/%.png`` for 0 and 1."""
    names = []
    for pattern in patterns.split():
        count = 3 if "#" in pattern else 2 if "%" in pattern else 1
        names += [pattern.replace("#", str(i)).replace("%", str(i)) for i in range(count)]
    return names


def paint(folder, files):
    """Each file's grey level is its number in the list."""
    for number, name in enumerate(files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 8 * number).save(folder / name)


def load(root, files):
    """The one item, the files that it shows, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (data,) = PhotoMultiView(root, None, image_size=8, mode="gray", log=False)
    shown = [files[round(float(image.mean()) * 255 / 8)] for image in data.image]
    return data, shown, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("named", "present", "taken"),
    [
        ("#.jpg", "images/%.jpg masks/#.jpg.png", "images/%.jpg"),
        ("#.jpg", "images/%.jpg images/2.jpg.png", "images/%.jpg"),
        ("#.png", "images/%.png masks/#.png", "images/%.png"),
        ("#.png", "images/%.png whatever/#.png", "images/%.png"),
        ("#.png", "%.png depth/#.png", "%.png"),
        ("#.png", "images/%.png images_2/#.png images_4/#.png", "images/%.png"),
        ("images/#", "images/%.png images_2/#.png", "images/%.png"),
        ("images/#.png", "images_8/#.png images_2/#.png masks_2/#.png", "images_2/#.png"),
        ("/data/capture/images/#.png", "images/#.png masks/#.png", "images/#.png"),
        ("/data/capture/images/#.png", "images/%.png masks/images/#.png dense/images/#.png", "images/%.png"),
        ("C:\\scans\\left\\rgb\\#.png", "left/rgb/#.png right/rgb/#.png", "left/rgb/#.png"),
        ("/data/shots/#.png", "images/#.png DepthMaps/#.png extra/#.png", "images/#.png"),
        ("/data/shots/#.png", "renamed/#.png object_masks/#.png", "renamed/#.png"),
        ("../images/#.png", "images/#.png masks/#.png", "images/#.png"),
        ("./train/r_# ./test/r_#", "train/r_#.png", "train/r_#.png"),
        ("./train/r_% ./test/r_2", "train/r_#.png", "train/r_%.png"),
        ("cam0/#.png cam1/#.png", "images/cam0/#.png images/cam1/%.png", "images/cam0/#.png images/cam1/%.png"),
        ("cam0/#.png cam1/#.png", "images/cam0/#.png images_2/cam1/#.png other/cam1/#.png", "images/cam0/#.png"),
        ("/x/cam0/#.png /x/cam1/#.png", "raw/cam0/#.png raw/cam1/#.png", "raw/cam0/#.png raw/cam1/#.png"),
        ("monday/a#.png friday/b#.png", "images/a#.png images/b#.png", "images/a#.png images/b#.png"),
        ("masks/#.png", "images/#.png masks/#.png", "masks/#.png"),
        (unicodedata.normalize("NFD", "é#.png"), "images/é#.png", "images/é#.png"),
    ],
)
def test_a_pose_gets_its_own_photograph_or_none(tmp_path, named, present, taken):
    names = expand(named)
    files = expand(present)
    paint(tmp_path / "a/one", files)
    rig = camera_rig("random", len(names))
    write_poses(tmp_path / "a/one", "images.txt", rig, names)
    data, shown, said = load(tmp_path, files)
    assert shown == expand(taken)
    torch.testing.assert_close(data.edge_psi, view_graph(rig[: len(shown)]).edge_psi)
    missing = len(names) - len(shown)
    assert f"Skipped {missing} poses with no picture" in said if missing else "no picture" not in said


@pytest.mark.parametrize(
    ("named", "present", "cause"),
    [
        ("#.png", "masks/#.png", "None of"),
        ("#.png", "images/other.png cutouts/#.png", "None of"),
        ("/x/#.png", "first/#.png second/#.png", "fits .*first.*second"),
        ("cam0/#.png cam1/#.png", "images/#.png", "one picture with one pose"),
    ],
)
def test_names_that_fit_no_photograph_or_several_are_refused(tmp_path, named, present, cause):
    paint(tmp_path / "a/one", expand(present))
    write_poses(tmp_path / "a/one", "images.txt", camera_rig("random", len(expand(named))), expand(named))
    with pytest.raises(ValueError, match=cause):
        PhotoMultiView(tmp_path, None)


@pytest.mark.parametrize("form", FORMATS)
def test_a_pose_files_extension_may_be_in_capitals(tmp_path, form):
    files = expand("images/#.png")
    paint(tmp_path / "a/one", files)
    write_poses(tmp_path / "a/one", form, camera_rig("ring", 3), expand("#.png"))
    path = next(tmp_path.rglob(form))
    path.rename(path.with_suffix(path.suffix.upper()))
    assert load(tmp_path, files)[1] == files


def test_a_blender_scene_may_lack_its_test_pictures(tmp_path):
    folder = tmp_path / "a/one"
    files = expand("train/r_#.png val/r_%.png")
    paint(folder, files)
    for split, count in (("train", 3), ("val", 2), ("test", 3)):
        write_poses(folder, "transforms.json", camera_rig("random", count), [f"../{split}/r_{i}" for i in range(count)])
        (folder / "transforms.json").rename(folder / f"transforms_{split}.json")
    _, shown, said = load(tmp_path, files)
    assert shown == files
    assert "Skipped 3 poses" in said


@pytest.mark.parametrize(
    "models", [("sparse/0", "sparse/1"), ("sparse/2", "sparse/10"), ("colmap/sparse/1", "colmap/sparse/0")]
)
def test_the_largest_of_several_colmap_models_is_taken(tmp_path, models):
    folder = tmp_path / "root/a/one"
    files = expand("images/a%.png images/b#.png")
    paint(folder, files)
    rig = camera_rig("random", 3)
    for model, form, names in zip(models, ("images.txt", "images.bin"), ("a%.png", "b#.png"), strict=True):
        write_poses(tmp_path, form, rig, expand(names))
        (folder / model).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sparse/0").rename(folder / model)
    data, shown, _ = load(tmp_path / "root", files)
    assert shown == files[2:]
    torch.testing.assert_close(data.edge_psi, view_graph(rig).edge_psi)

    (folder / models[0] / "images.txt").write_text("# No images were registered.\n")
    _, shown, said = load(tmp_path / "root", files)
    assert shown == files[2:]
    assert "lists no images" in said


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        ("jpg", "RGB", {"quality": 100}),
        ("png", "RGBA", {}),
        ("png", "I;16", {}),
        ("webp", "RGB", {"lossless": True}),
        ("tif", "RGB", {}),
        ("tif", "L", {}),
        ("tif", "I;16", {}),
        ("tiff", "RGB", {"compression": "tiff_lzw"}),
    ],
)
def test_posed_pictures_lie_as_stored_and_numbered_ones_as_shown(tmp_path, suffix, mode, options):
    levels = np.random.default_rng(0).integers(0, 256, (8, 16), np.uint8)
    picture = (
        Image.fromarray(levels.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(levels).convert(mode)
    )
    folder = tmp_path / "a/one"
    folder.mkdir(parents=True)
    names = [f"{orientation}.{suffix}" for orientation in range(1, 9)]
    shown = []
    for orientation, name in enumerate(names, 1):
        viewed = Image.fromarray(levels)
        viewed.getexif()[274] = orientation
        picture.save(folder / name, exif=viewed.getexif().tobytes(), **options)
        shown.append(np.asarray(ImageOps.exif_transpose(viewed)))

    def assert_shows(dataset, pictures):
        squares = [np.pad(each, [((16 - side) // 2,) * 2 for side in each.shape]) for each in pictures]
        np.testing.assert_allclose(dataset[0].image[:, 0], np.stack(squares) / 255, atol=0.02)

    assert len({each.tobytes() for each in shown}) == 8
    assert_shows(RenderedMultiView(tmp_path, None, rig="ring", direction="clockwise", image_size=16), shown)
    write_poses(folder, "images.txt", camera_rig("ring", 8), names)
    assert_shows(PhotoMultiView(tmp_path, None, image_size=16), [levels] * 8)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("exif", [b"no TIFF header", b"II*\0", b"II*\0\x08\0\0\0\x09\0\x12\x01"])
def test_a_damaged_exif_block_leaves_a_numbered_picture_as_stored(tmp_path, suffix, exif):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (8, 4), "white").save(tmp_path / f"a/1.{suffix}", exif=b"Exif\0\0" + exif)
    image = RenderedMultiView(tmp_path, None, rig=torch.eye(3)[None], image_size=8)[0].image
    assert image[0, 0].any(1).tolist() == [False] * 2 + [True] * 4 + [False] * 2
