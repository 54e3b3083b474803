import json
import shutil

import pytest
import torch
from torch_geometric.data import Data

from torsor_pyg import cli
from torsor_pyg._tasks import Orienting
from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint, Index, evaluate, orient
from torsor_pyg.io import read_mesh, write_mesh
from torsor_pyg.models import MVCNN
from torsor_pyg.nn import RotationDensity
from torsor_pyg.train import TrainConfig, fit
from torsor_pyg.transforms import RandomGauge


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    """A model that has learned from a flat folder of chairs."""
    folder = tmp_path_factory.mktemp("orient")
    shutil.copytree(shapes / "chair/train", folder / "chairs")
    config = TrainConfig(orient=True, epochs=5, num_layers=1, hidden_channels=16, step_views=3, validation=0)
    assert set(fit(folder / "chairs", folder / "run", config, progress=False)) == {"seconds"}
    return folder / "run"


@pytest.mark.slow
def test_the_command_stands_new_chairs_up_and_writes_them_beside_the_originals(run, shapes, tmp_path, capsys):
    chair = read_mesh(shapes / "chair/test/chair_test_000.off")
    turns = dict(zip(["a/x.off", "b/x.off", "y.obj"], get_group("SO3").sample(3), strict=True))
    for name, turn in turns.items():
        write_mesh(tmp_path / "in" / name, Data(pos=chair.pos @ turn.T + 5, face=chair.face))
    command = ["orient", str(run), str(tmp_path / "in"), "--out", str(tmp_path / "out"), "--format", "json"]
    assert cli.main(command) == 0

    rows = {row["object"]: row for row in json.loads(capsys.readouterr().out)}
    for name, turn in turns.items():
        rotation = torch.tensor(rows[str(tmp_path / "in" / name)]["rotation"])
        assert (rotation @ turn).trace() > 2.8  # Within 26°.
        before, after = (read_mesh(tmp_path / folder / name) for folder in ("in", "out"))
        torch.testing.assert_close(after.pos, before.pos @ rotation.T)
        assert torch.equal(after.face, chair.face)

    for taken in ("in", "out", "in/y.obj"):
        assert cli.main([*command, "--out", str(tmp_path / taken)]) == 1
        assert "never overwrite" in capsys.readouterr().err


def test_the_orientation_turns_with_the_gauge_and_the_scores_do_not(run, shapes, tmp_path):
    checkpoint = Checkpoint.load(run)
    test = checkpoint.test_split(shapes / "chair", cache_dir=tmp_path, log=False)
    gauged = [RandomGauge()(data) for data in test]
    plain, turned = (RotationDensity.mode(checkpoint.model(data).density)[0] for data in (test[0], gauged[0]))
    torch.testing.assert_close(turned, gauged[0].gauge[0].T @ plain, atol=1e-4, rtol=0)
    scores = evaluate(checkpoint.model, test)
    assert scores == evaluate(checkpoint.model, gauged) == {"up": 100, "rotation": 100, "surest_half": 100}


def test_a_model_that_learned_nothing_asks_whether_the_files_stand_alike():
    assert "stand the same way" in Orienting.summary({"up": 1, "rotation": 0, "surest_half": 0})
    assert "stand the same way" not in Orienting.summary({"up": 60, "rotation": 5, "surest_half": 5})


def test_a_model_serves_only_the_task_that_it_learned(run, shapes):
    with pytest.raises(ValueError, match="names no classes"):
        Checkpoint.load(run).predict(shapes / "chair")
    for call in (orient, Index.build):
        with pytest.raises(ValueError, match=r"Checkpoint\.load"):
            call(str(run), shapes / "chair")
    with pytest.raises(ValueError, match="not trained to orient"):
        orient(Checkpoint(MVCNN(2), ["a", "b"], {}), shapes / "chair")
    with pytest.raises(ValueError, match="no objects in a folder named test"):
        Checkpoint.load(run).test_split(run.parent / "chairs")
    with pytest.raises(ValueError, match="Use the torsor model"):
        fit(run.parent / "chairs", run.parent / "no", TrainConfig(orient=True, model="mvcnn", validation=0))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"orient": True, "rotated": False}, "every orientation"),
        ({"orient": True, "use_poses": False}, "Without the poses"),
        ({"orient": "yes"}, "True or False"),
        ({"labels": False, "triplet": 1}, "additions to classification"),
        ({"labels": False, "views": 1}, "2 or more"),
        ({"labels": False, "model": "emvn"}, "all at once"),
    ],
)
def test_settings_that_cannot_serve_these_tasks_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        TrainConfig(**settings)
