"""`torsor train --segment`, and what its run is used for."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from torsor_pyg._tasks import Segmenting
from torsor_pyg._tasks._surface_samples import Sampler
from torsor_pyg.cli import main
from torsor_pyg.datasets import SegmentedMeshes
from torsor_pyg.inference import Checkpoint, segment
from torsor_pyg.io import write_mesh
from torsor_pyg.io._ply import parse_ply_properties
from torsor_pyg.models import MVCNN, HeatNet
from torsor_pyg.plot import plot_segmentation
from torsor_pyg.train import SegmentConfig
from torsor_pyg.transforms import PrepareSurface

from ..helpers import relative_error
from ..surfaces import blob, egg, joined, moved, soup, sphere


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("eggs")
    torch.manual_seed(0)
    for name in ("train/a", "train/b", "train/c", "test/d"):
        mesh, labels = egg()
        write_mesh(root / f"{name}.off", mesh)
        np.savetxt(root / f"{name}.txt", labels[mesh.face].mode(0).values)
    out = tmp_path_factory.mktemp("run")
    small = ["--hidden-channels", "8", "--num-layers", "1", "--modes", "12", "--step-vertices", "100"]
    assert (
        main(["train", str(root), "--segment", "--out", str(out), "--epochs", "1", "--validation", "0.3", *small]) == 0
    )
    return out


@pytest.mark.slow
def test_a_run_learns_the_parts_and_evaluates_as_it_reported(run, capsys):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["accuracy"] > 88 and metrics["val_accuracy"] > 88
    assert main(["evaluate", str(run)]) == 0 and f"accuracy {metrics['accuracy']:.1f}" in capsys.readouterr().out
    assert main(["info", str(run)]) == 0


@pytest.mark.slow
def test_the_command_labels_each_of_a_files_own_vertices_on_any_mesh(run, tmp_path, capsys):
    mesh, truth = egg(3)
    write_mesh(tmp_path / "in/egg.obj", mesh)
    write_mesh(tmp_path / "in/egg.glb", soup(mesh))
    write_mesh(tmp_path / "in/more/cloud.ply", Data(pos=mesh.pos))
    (tmp_path / "in/broken.off").write_text("OFF\n")
    command = ["segment", str(run), str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--format", "json"]
    assert main(command) == 1 and "--skip-bad" in capsys.readouterr().err
    assert main([*command, "--skip-bad", "--plot", str(tmp_path / "parts.png")]) == 0
    pieces, whole, cloud = rows = json.loads(capsys.readouterr().out)

    assert [row["object"].split("/")[-1] for row in rows] == ["egg.glb", "egg.obj", "cloud.ply"]
    assert pieces["labels"] == torch.tensor(whole["labels"])[mesh.face.T.flatten()].tolist()
    assert all((torch.tensor(row["labels"]) == truth).float().mean() > 0.88 for row in (whole, cloud))
    assert len(whole["face_labels"]) == 1280 and (tmp_path / "parts.png").stat().st_size > 10_000
    copy = parse_ply_properties((tmp_path / "out/egg.obj.ply").read_bytes(), ["label", "red"])
    assert copy.of_vertices["label"].tolist() == whole["labels"] and len(set(copy.of_vertices["red"])) == 2
    assert SegmentedMeshes(shutil.copytree(tmp_path / "out/more", tmp_path / "again"), None, modes=4).classes == [
        "3",
        "7",
    ]
    assert main([*command, "--skip-bad"]) == 1 and "overwrite nothing" in capsys.readouterr().err


@pytest.mark.parametrize("crumbs", [0, 12])
def test_a_sample_of_the_vertices_stands_for_the_whole_surface(crumbs):
    specks = [moved(sphere(0), scale=0.03) for _ in range(crumbs)]
    mesh = PrepareSurface(modes=8)(joined(blob(3), *specks))
    mesh.update({"label_index": mesh.face, "y": (mesh.pos[mesh.face[0], 0] > 0.5).long()})
    model = HeatNet(None, "SO2:2x0", hidden_channels=8, num_layers=1)
    whole = Sampler([mesh], 10_000, 0, 0).draw(0, 0)
    part = Sampler([mesh], 300, 0, 0).draw(0, 0)
    assert abs(part.num_nodes - 300) <= 1 and abs(part.area.sum() / mesh.area.sum() - 1) < 0.03
    assert float(part.target_weight @ part.y.float()) == pytest.approx(float(mesh.y.float().mean()), abs=0.04)
    torch.testing.assert_close(model(whole), model(mesh))
    nodes = torch.cdist(part.outline, mesh.outline).argmin(1)
    assert relative_error(model(part), model(mesh)[nodes]) < 0.05


def test_the_scores_are_those_worked_by_hand():
    scores = Segmenting.scores(torch.tensor([0, 0, 1, 3]), torch.tensor([0, 1, 1, 1]))
    assert scores == pytest.approx({"accuracy": 50, "iou": 100 * (1 / 2 + 1 / 3) / 2})


def test_the_plot_colours_each_face_by_its_class_and_keeps_names_as_text():
    mesh = sphere(0)
    figure = plot_segmentation(mesh, torch.tensor([0] * 15 + [2] * 5), classes=["$a$", "unused", "b"])
    painted = figure.axes[0].collections[0].get_facecolor()[:, :3]
    hues = (painted / painted.max(1, keepdims=True)).round(3)
    assert sorted(np.unique(hues, axis=0, return_counts=True)[1]) == [5, 15]
    assert [text.get_text() for text in figure.legends[0].texts] == [r"\$a\$", "b"]


def test_bad_input_is_named(tmp_path):
    cases = [
        ("stretch must be", lambda: SegmentConfig(stretch=3.0)),
        ("modes must be", lambda: SegmentConfig(modes=1)),
        ("no option 'per'", lambda: SegmentConfig(model_options={"per": "face"})),
        ("torsor train --segment", lambda: segment(Checkpoint(MVCNN(2), ["a", "b"], {}), tmp_path)),
        ("Save the state_dict", lambda: Checkpoint(HeatNet(None, "SO2:1x1"), [], {}).save(tmp_path / "model.pt")),
        ("12 or 20 whole numbers", lambda: plot_segmentation(sphere(0), torch.zeros(12, 3))),
        ("count from 0", lambda: plot_segmentation(sphere(0), torch.ones(12).long(), classes=["a"])),
    ]
    for cause, call in cases:
        with pytest.raises(ValueError, match=cause):
            call()
