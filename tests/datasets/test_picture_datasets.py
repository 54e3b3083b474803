import json
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torch_geometric.data import Batch

from torsor_pyg import cli
from torsor_pyg.datasets import PhotoMultiView, RenderedMultiView
from torsor_pyg.datasets._kinds._image import read_image
from torsor_pyg.inference import Checkpoint, Index
from torsor_pyg.io import read_mesh
from torsor_pyg.models import TorsorCNN
from torsor_pyg.plot import plot_retrieval
from torsor_pyg.render import camera_rig, render_views, view_graph

from ..pictures import FORMATS, photograph, save, write_poses


@pytest.fixture
def chair(shapes):
    return shapes / "chair/test/chair_test_000.off"


def describer(*graphs):
    model = TorsorCNN(2, depth=False, num_layers=1)
    for _ in range(25):
        model(Batch.from_data_list(graphs))
    return lambda data: model.eval()(data).descriptor


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", FORMATS)
def test_views_written_in_each_format_give_the_same_descriptor_back(chair, tmp_path, form):
    rig, image = photograph(chair, tmp_path / "a/one", form)
    shutil.copytree(tmp_path / "a/one/images", tmp_path / "a/one/masks")
    shutil.copy(chair, tmp_path / "a/one/dense.off")
    (data,), original = PhotoMultiView(tmp_path, None, mode="gray"), view_graph(rig, image)
    unconverted = view_graph(rig * torch.tensor([[1], [-1], [-1]]), image)
    describe = describer(original, unconverted, view_graph(rig, image**2))
    error, control = (torch.dist(describe(graph), describe(original)) for graph in (data, unconverted))
    assert error < min(1e-3, control / 10)
    torch.testing.assert_close(data.edge_psi, original.edge_psi)


@pytest.mark.parametrize(("direction", "sign"), [("anticlockwise", 1), ("clockwise", -1)])
def test_numbered_pictures_take_the_rings_poses_in_their_direction(chair, tmp_path, direction, sign):
    rig = camera_rig("ring")[sign * torch.arange(12)]
    for number, view in enumerate(image := render_views(read_mesh(chair), rig, mode="shaded"), 1):
        for name in (f"chair_0001.obj.shaded_v{number:03}.png", f"chair_0002_{number}.PNG"):
            save(tmp_path / "chair/train" / name, view)
    dataset = RenderedMultiView(tmp_path, rig="ring", direction=direction, mode="gray")
    for data in dataset:
        torch.testing.assert_close(data.edge_psi, view_graph(rig).edge_psi)
        torch.testing.assert_close(data.image, image, atol=1e-3, rtol=0)
    assert len(dataset) == 2 and torch.equal(dataset.fixed_views(3)[0].image, dataset[0].image[::4])

    for options, advice in (
        ({}, "never guessed"),
        ({"rig": "ring"}, "direction must"),
        ({"rig": "dodecahedron"}, "20 cameras"),
    ):
        with pytest.raises(ValueError, match=advice):
            RenderedMultiView(tmp_path, **options)
    (tmp_path / "chair/train/chair_0002_12.PNG").unlink()
    with pytest.raises(ValueError, match=r"chair_0002_1\.PNG .* has 11"):
        RenderedMultiView(tmp_path, rig="ring", direction=direction)


def test_unposed_and_missing_pictures_are_skipped_with_a_warning_and_edits_are_seen(chair, tmp_path):
    rig, image = photograph(chair, folder := tmp_path / "a/one", "images.txt")
    (folder / "images/vüe 2.png").rename(folder / "images/extra.png")
    with pytest.warns(UserWarning) as caught:
        (data,) = PhotoMultiView(tmp_path, None)
    assert "no picture" in str(caught[0].message) and "extra.png" in str(caught[1].message)
    torch.testing.assert_close(data.edge_psi, view_graph(rig[[0, 1, 3, 4]]).edge_psi)
    torch.testing.assert_close(data.image, image[[0, 1, 3, 4]].expand(4, 3, 32, 32), atol=1e-3, rtol=0)

    names = ["vüe 0.png", "/elsewhere/vüe 1.png", "extra.png", "vüe 3.png", "vüe 4.png"]
    write_poses(folder, "images.txt", rig.flip(0), names)
    torch.testing.assert_close(
        PhotoMultiView(tmp_path, None)[0].edge_psi, view_graph(rig.flip(0)[[2, 0, 1, 3, 4]]).edge_psi
    )
    for wrong, cause in (
        (["extra.png"] * 5, "one picture with one pose"),
        ([f"../{i}.png" for i in range(5)], "None of"),
    ):
        write_poses(folder, "images.txt", rig, wrong)
        with pytest.raises(ValueError, match=cause):
            PhotoMultiView(tmp_path, None)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("RGBA", "png"), ("I;16", "tif"), ("CMYK", "jpg"), ("RGB", "JPEG"), ("RGB", "bmp")],
)
def test_every_colour_mode_gives_one_picture(mode, suffix, tmp_path):
    save(tmp_path / f"a.{suffix}", torch.full((1, 40, 80), 0.6), mode)
    expected = np.pad(np.full((3, 4, 8), 0.6), [(0, 0), (2, 2), (0, 0)])
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}", 8, gray=False), expected, atol=0.01)


def test_storing_more_photographs_leaves_the_views_in_an_item_at_their_default(chair, tmp_path):
    photograph(chair, tmp_path / "a/one", "images.txt", 66)
    assert [PhotoMultiView(tmp_path, None, stored_views=stored)[0].num_nodes for stored in (5, 66)] == [5, 64]


def test_transparent_pixels_are_background_and_bad_pictures_are_named(tmp_path):
    Image.new("RGBA", (9, 9), (255, 0, 255, 51)).save(path := tmp_path / "a.png")
    np.testing.assert_allclose(read_image(path, 2, gray=False)[:, 0, 0], [0.2, 0, 0.2])
    whole = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + whole[24:29]
    huge = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    for content, cause in ((whole[:50], "truncated"), (b"text", "no picture"), (huge, "limit")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"a.png: .*{cause}"):
            read_image(path, 8, gray=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["photos", "rendered"])
def test_the_command_learns_from_pictures_without_depth(shapes, tmp_path, kind, capsys):
    root = tmp_path / "pictures"
    meshes = sorted(path for name in ("bottle", "table") for path in (shapes / name).glob("*/*.off"))
    for i, mesh in enumerate(meshes):
        place = root / mesh.relative_to(shapes).with_suffix("")
        if kind == "photos":
            photograph(mesh, place, FORMATS[i % 3], 3 + i % 4, mode=["L", "RGB", "RGBA"][i % 3], size=24 + 4 * i)
        else:
            for number, view in enumerate(render_views(read_mesh(mesh), camera_rig("ring", 4), mode="shaded")):
                save(place.with_name(f"{place.name}_v{number}.png"), view, "RGB")
    command = ["train", str(root), "--out", str(tmp_path / "run"), "--epochs=8", "--num-layers=1", "--validation=0"]
    command += ["--encoder=none"]
    assert cli.main([*command, "--rig=ring" if kind == "photos" else "--skip-unposed"]) == 1
    assert ("own poses" if kind == "photos" else "never guessed") in capsys.readouterr().err
    command += [] if kind == "photos" else ["--rig", "ring", "--direction", "anticlockwise"]
    assert cli.main([*command, "--stretch", "0.25"]) == 1
    assert "Only meshes can be stretched" in capsys.readouterr().err
    assert cli.main(command) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["accuracy"] >= 75

    checkpoint, query = Checkpoint.load(tmp_path / "run"), sorted((root / "table/train").iterdir())[-1]
    assert [next(iter(classes)) for classes in checkpoint.predict(query).values()] == ["table"]
    (matches,) = (found := Index.build(checkpoint, root).search(query, 2)).values()
    assert all("table" in path.name for path in matches) and len(plot_retrieval(found).axes) == 3
    with pytest.raises(ValueError, match="model of their own kind"):
        checkpoint.predict(meshes[0])


def test_objects_that_are_no_posed_photographs_are_counted(chair, tmp_path):
    for name in ("posed", "failed"):
        photograph(chair, tmp_path / "a" / name, "images.txt", 2)
    shutil.rmtree(tmp_path / "a/failed/sparse")
    shutil.copy(chair, tmp_path / "a")
    with pytest.warns(UserWarning) as caught:
        assert len(PhotoMultiView(tmp_path, None)) == 1
    assert "Skipped 1 meshes" in str(caught[0].message) and "no pose file" in str(caught[1].message)
