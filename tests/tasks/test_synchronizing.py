"""``torsor train --sync``, and using what it leaves."""

import json
import math

import pytest
import torch
from torch_geometric.data import Data

from torsor_pyg import cli
from torsor_pyg._tasks import Share, SyncConfig, Synchronizing, pair_errors
from torsor_pyg._tasks._pose_graphs import Pieces
from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint
from torsor_pyg.inference._internal import weigh_edges
from torsor_pyg.io import read_g2o, write_g2o
from torsor_pyg.models import MVCNN, EdgeJudge
from torsor_pyg.transforms import ToUndirected

from ..pose_graphs import dense_graph

QUICK = ["--sync", "--epochs", "1", "--num-layers", "1", "--hidden-channels", "16", "--lr", "0.03"]


def write(root, *names, group="SE3", **changes):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        data = dense_graph(group, 14)
        for key, value in changes.items():
            data[key] = value(data)
        write_g2o(root / name, data)
    return root


def write_ring(path):
    nodes = torch.arange(12)
    motions = get_group("SE3")
    ring = Data(edge_index=torch.stack([nodes, nodes.roll(1)]), edge_psi=motions.sample(12), group="SE3", num_nodes=12)
    write_g2o(path, ToUndirected()(ring), motions.sample(12))
    return path


def prepare(root, **settings):
    return Synchronizing.prepare(root, SyncConfig(**settings), Share(), cache_dir=None, log=False)


def share_in_order(weights, is_wrong):
    """How often a right edge outweighs a wrong one."""
    return float((weights[~is_wrong, None] > weights[is_wrong]).double().mean())


@pytest.mark.slow
@pytest.mark.parametrize(("group", "flags"), [("SE3", []), ("SO2", ["--no-labels"])])
def test_a_short_run_learns_to_find_the_outliers(tmp_path, capsys, group, flags):
    without_truth = {"basis": lambda data: None} if flags else {}
    root = write(tmp_path / "graphs", "a.g2o", "train/b.g2o", "train/c.G2O", group=group, **without_truth)
    write(root, "rooms/Test/d.g2o", group=group)
    assert cli.main(["train", str(root), *QUICK, *flags, "--out", str(tmp_path / "run")]) == 0
    assert f"Found 3 training and 1 test graphs ({group})" in capsys.readouterr().err
    assert json.loads((tmp_path / "run/metrics.json").read_text())["within_10"] > 80
    assert cli.main(["evaluate", str(tmp_path / "run")]) == 0
    assert "of the relative rotations within 10°" in capsys.readouterr().out

    data = dense_graph(group, 20)
    write_g2o(tmp_path / "new.g2o", data)
    weighed = weigh_edges(tmp_path / "run", read_g2o(tmp_path / "new.g2o", poses=True))
    assert share_in_order(weighed.edge_weight, data.edge_is_wrong) > 0.9


def test_a_trajectory_is_solved_without_the_model(tmp_path, capsys):
    Checkpoint(EdgeJudge("SE3"), [], {}).save(tmp_path / "model.pt")
    ring = read_g2o(write_ring(tmp_path / "ring.g2o"), poses=True)
    with pytest.warns(UserWarning, match="lie on no triangle"):
        assert weigh_edges(tmp_path / "model.pt", ring) is ring
    assert cli.main(["sync", str(tmp_path / "ring.g2o"), "--model", str(tmp_path / "model.pt"), "--weights"]) == 0
    assert "Refined under the information matrices. " in capsys.readouterr().out

    drive = dense_graph(nodes=30, outliers=0, noise=0)
    drive = drive.edge_subgraph((drive.edge_index[0] - drive.edge_index[1]).abs() <= 2)
    drive.edge_psi = torch.eye(4).double().repeat(drive.num_edges, 1, 1)
    drive.edge_psi[:, 0, 3] = drive.edge_index[1] - drive.edge_index[0]
    with pytest.warns(UserWarning, match="is a trajectory"):
        assert weigh_edges(tmp_path / "model.pt", drive) is drive


def test_another_tasks_model_is_refused(tmp_path):
    Checkpoint(MVCNN(2), ["a", "b"], {}).save(tmp_path / "model.pt")
    with pytest.raises(ValueError, match="torsor train --sync"):
        weigh_edges(tmp_path / "model.pt", dense_graph())


def test_scores_are_the_information_matrices_in_any_unit(tmp_path):
    write(tmp_path, "a.g2o", edge_weight=lambda data: 1e6 * torch.where(data.edge_is_wrong, math.exp(-2), 1))
    course = prepare(tmp_path, scores=True)
    assert sorted(course.batch(0).edge_score.unique().tolist()) == pytest.approx([-2, 0])

    Checkpoint(course.task.model, [], {}).save(tmp_path / "model.pt")
    with pytest.raises(ValueError, match="reads the information matrices"):
        weigh_edges(tmp_path / "model.pt", read_g2o(tmp_path / "a.g2o", poses=True))


def test_without_labels_the_vertex_lines_are_not_read(tmp_path):
    write(tmp_path, "a.g2o", basis=lambda data: get_group("SE3").sample(14))
    piece = prepare(tmp_path, labels=False).batch(0)
    source, target = piece.edge_index
    misses = torch.linalg.matrix_norm((piece.basis[source] @ piece.edge_psi - piece.basis[target])[:, :3, :3])
    assert misses.median() < 0.1


def test_a_piece_is_a_whole_neighbourhood_with_its_truth():
    data = dense_graph(nodes=80, outliers=0, noise=0)
    data = data.edge_subgraph((data.edge_index[0] - data.edge_index[1]).abs() <= 6)
    data.basis[:, 3, 0] = torch.arange(80)  # A label for each node, where the last row has a 0.
    piece = Pieces(data).draw(data.basis)
    labels = piece.basis[:, 3, 0]
    assert 20 < piece.num_nodes <= 80
    assert labels.max() - labels.min() < piece.num_nodes + 12
    assert piece.num_edges == ((labels[:, None] - labels).abs() <= 6).sum() - piece.num_nodes
    source, target = piece.edge_index
    assert torch.allclose(piece.basis[source, :3, :3] @ piece.edge_psi[:, :3, :3], piece.basis[target, :3, :3])


def test_pairs_are_scored_within_each_piece_of_the_graph():
    angles = torch.tensor([0.0, 10, 30, 90]).deg2rad().double()
    frames = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(4, 2, 2)
    data = Data(edge_index=torch.tensor([[0, 1, 1, 2], [1, 2, 0, 1]]), basis=torch.eye(2).double().repeat(4, 1, 1))
    data.num_nodes = 4
    assert pair_errors(data, frames).tolist() == pytest.approx([10, 30, 20], abs=1e-4)


def test_folders_that_cannot_teach_are_refused(tmp_path):
    cases = {
        "has no g2o file outside": write(tmp_path / "1", "test/a.g2o"),
        "lacks a vertex line": write(tmp_path / "2", "a.g2o", basis=lambda data: None),
        "holds the same pose": write(tmp_path / "3", "a.g2o", basis=lambda data: torch.eye(4).repeat(14, 1, 1)),
        "is 3D, but .* is 2D": write(write(tmp_path / "4", "a.g2o"), "b.g2o", group="SE2"),
        "is no folder": tmp_path / "1/test/a.g2o",
    }
    (tmp_path / "5").mkdir()
    cases["needs no model"] = write_ring(tmp_path / "5/ring.g2o").parent
    for message, root in cases.items():
        with pytest.raises(ValueError, match=message):
            prepare(root)
    with pytest.warns(UserWarning, match="Skipped 1 graphs"):
        prepare(write(tmp_path / "5", "a.g2o"))
