import json
import re
import subprocess
import sys

import pytest
import torch
from torch_geometric.data import Batch

from torsor_pyg import cli
from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.inference._metrics import predict
from torsor_pyg.inference._run import evaluate_run
from torsor_pyg.render._depth import back_project
from torsor_pyg.train import TrainConfig, _demo, _module, fit
from torsor_pyg.train._data import augment, load_splits
from torsor_pyg.train._muon import _orthogonalize
from torsor_pyg.transforms import RandomGauge

from .helpers import relative_error

QUICK = ["--epochs", "1", "--views", "3", "--stored-views", "6"]


def test_the_validation_split_is_cut_from_every_class_and_no_seed_moves_it(shapes):
    (training, validation), (_, again) = (
        load_splits(shapes, TrainConfig(validation=0.34, stored_views=12, seed=seed), None, log=False)
        for seed in (0, 1)
    )
    assert validation.labels.bincount().tolist() == [2] * 8 and len(training) == 32
    assert validation.paths == again.paths and not set(training.paths) & set(validation.paths)
    assert all(path.parent.name == "train" for path in validation.paths)
    assert torch.equal(validation[0].image, validation[0].image)


def test_augmentation_shows_the_same_points_or_their_mirror_image(shapes):
    def points(data):
        """Every covered pixel of view 1, in view 0's gauge."""
        cloud = back_project(data.image)[1][:, data.image[1, 0] > 0]
        return (data.edge_psi[0] @ data.sensor_frame[1] @ cloud).T

    data, seen = MeshMultiView(shapes, False, 2)[4], set()
    for _ in range(40):
        out = augment(Batch.from_data_list([data.clone()]), roll=True)
        gaps = [torch.cdist(points(out), points(data) * torch.tensor([sign, 1, 1])).amin(1).max() for sign in (1, -1)]
        assert min(gaps) < 2e-3 and (out.sensor_frame.det() > 0).all()
        seen.add(out.image.numpy().tobytes())
    assert len(seen) == 8


def test_muon_brings_singular_values_near_one():
    values = torch.linalg.svdvals(_orthogonalize(torch.randn(3, 40, 10) * torch.logspace(0, 1, 10)))
    assert values.min() > 0.6 and values.max() < 1.3


def test_the_demo_trains_an_invariant_model_and_draws_its_views(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_demo.demo, "__kwdefaults__", {"objects": 14, "epochs": 14})
    assert cli.main(["demo", "--out", str(tmp_path)]) == 0
    accuracy, retrieval, change = map(
        float, re.search(r"accuracy (\S+)%, mAP (\S+)\n.*gauge: (\S+)", capsys.readouterr().out).groups()
    )
    assert accuracy > 80 and retrieval > 70 and 0 < change < 1e-4
    assert (tmp_path / "views.png").read_bytes().startswith(b"\x89PNG")

    checkpoint = Checkpoint.load(tmp_path)
    graphs = list(checkpoint.test_split(tmp_path / "shapes"))
    reordered = [RandomGauge()(data).subgraph(torch.randperm(12)) for data in graphs]
    assert relative_error(*(predict(checkpoint.model, split)[0].logits for split in (reordered, graphs))) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--model", "mvcnn", "--mode", "both"],
        ["--ignore-poses", "--rig", "ring", "--neighbors", "1", "--mode", "shaded"],
    ],
    ids=["torsor", "mvcnn", "ring"],
)
def test_train_then_evaluate_then_info(shapes, tmp_path, capsys, options):
    run = str(tmp_path / "run")
    assert cli.main(["train", str(shapes), "--out", run, *QUICK, *options]) == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert set(metrics) == {"version", "accuracy", "map", "val_accuracy", "val_map", "seconds"}
    assert "loss" in (tmp_path / "run/metrics.csv").read_text()
    capsys.readouterr()
    assert cli.main(["evaluate", run]) == cli.main(["evaluate", f"{run}/model.pt", str(shapes), "--views", "2"]) == 0
    assert capsys.readouterr().out.startswith(f"Test: accuracy {metrics['accuracy']:.1f}%, mAP {metrics['map']:.1f}\n")
    assert cli.main(["info", run]) == cli.main(["info"]) == 0
    assert re.search(r"bottle, bowl(.|\n)*CPU kernel", capsys.readouterr().out)

    assert cli.main(["train", str(shapes), "--out", run, *QUICK]) == 1
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == metrics


def test_a_seed_repeats_a_run_and_tuning_leaves_the_test_split_alone(shapes, tmp_path):
    def weights(name, seed):
        config = TrainConfig(epochs=1, views=3, stored_views=6, validation=0, test=False, seed=seed)
        assert set(fit(shapes, tmp_path / name, config, progress=False)) == {"seconds"}
        return Checkpoint.load(tmp_path / name).model.layers[0].conv.lin.weight

    first = weights("a", 0)
    assert torch.equal(first, weights("b", 0)) and not torch.equal(first, weights("c", 1))


def test_ctrl_c_is_quiet_and_the_folder_can_be_used_again(shapes, tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    command = ["train", str(shapes), "--out", str(tmp_path), *QUICK]
    with monkeypatch.context() as patch:
        patch.setattr(_module.Classifier, "training_step", interrupt)
        assert cli.main(command) == 130
    assert cli.main(command) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "no such folder"], "no folder"),
        (["train", ".", "--views", "0"], "views must be"),
        (["train", ".", "--views", "many"], "invalid int"),
        (["train", ".", "--model", "mvcnn", "--ignore-poses"], "reads no poses"),
        (["train", ".", "--rig", "dodecahedron", "--views", "12"], "has 20 views"),
        (["train", ".", "--accelerator", "tpu"], "no tpu"),
        (["evaluate", "."], "no checkpoint"),
        (["fly"], "invalid choice"),
    ],
)
def test_errors_are_one_line_and_a_non_zero_exit(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        sys.exit(cli.main(arguments))
    assert stop.value.code and re.fullmatch(f"torsor: error: .*{cause}.*\n", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_the_help_states_the_real_defaults(capsys):
    with pytest.raises(SystemExit):
        cli.main(["train", "--help"])
    entries = re.split(r"\n  --", capsys.readouterr().out)[1:]
    stated = {e.split()[0].replace("-", "_"): m[1] for e in entries if (m := re.search(r"\(default:\s+(\S+)\)", e))}
    assert len(stated) > 8 and stated == {name: str(getattr(TrainConfig(), name)) for name in stated}


def test_without_the_train_extra_the_layers_work_and_the_command_says_what_to_install():
    script = (
        "import sys; sys.modules['lightning'] = sys.modules['matplotlib'] = None; import torsor_pyg.cli;"
        "assert 'torch' not in sys.modules; torsor_pyg.nn, torsor_pyg.inference; "
        "sys.exit(torsor_pyg.cli.main(['demo']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith('pip install ".[train]"\n')


def test_a_fixed_rig_brings_its_own_number_of_views_and_a_ring_is_spread_evenly(shapes, tmp_path, capsys):
    assert TrainConfig(rig="dodecahedron")._view_arguments()["num_views"] == 20
    run = str(tmp_path / "run")
    assert cli.main(["train", str(shapes), "--out", run, *QUICK, "--rig", "ring", "--validation", "0.01"]) == 0
    assert "torsor: warning: The classes are too small" in capsys.readouterr().err
    checkpoint = Checkpoint.load(run)
    assert evaluate_run(run, views=2) == evaluate(checkpoint.model, checkpoint.test_split(shapes, num_views=2))


def test_a_diverged_run_leaves_no_model(shapes, tmp_path):
    with pytest.raises(ValueError, match="Lower the learning rate"):
        fit(
            shapes,
            tmp_path,
            TrainConfig(model="mvcnn", epochs=1, views=3, stored_views=6, lr=1e30, validation=0),
            progress=False,
        )
    assert not (tmp_path / "model.pt").exists()
