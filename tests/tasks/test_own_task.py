"""A task with no views gets all that the loop and the checkpoint offer."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import types

import pytest
import torch

from torsor_pyg import cli
from torsor_pyg.cli import _commands
from torsor_pyg.inference import Checkpoint, Index, evaluate
from torsor_pyg.inference._internal import RunFolder
from torsor_pyg.train import TrainConfig, _module, fit
from torsor_pyg.train._module import Training

from .own_task import SmoothConfig, Smoother, write_rings

PREAMBLE = "import os, sys; from tests.tasks.own_task import *; from torsor_pyg.train import fit, _module;"


@pytest.fixture
def rings(tmp_path):
    write_rings(tmp_path / "rings")
    return tmp_path / "rings"


@pytest.mark.slow
def test_it_goes_through_fit_a_kill_a_resume_and_a_checkpoint(rings, tmp_path, capsys):
    config = SmoothConfig(epochs=6, hidden_channels=3)
    whole = fit(rings, tmp_path / "whole", config, progress=False)
    assert set(whole) == {"error", "nodes", "val_error", "val_nodes", "seconds"}
    assert whole["error"] < 0.05
    assert whole["nodes"] == 5 + 6 + 7

    run = tmp_path / "cut"
    script = (
        "_module.Training.on_train_batch_end = lambda module, *_: module.global_step == 25 and os.kill(os.getpid(), 9);"
        "fit(*sys.argv[1:], SmoothConfig(epochs=6, hidden_channels=3))"
    )
    killed = subprocess.run([sys.executable, "-c", PREAMBLE + script, rings, run], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert [row["step"] for row in RunFolder(run).read_curves()] == [10, 20]
    with pytest.raises(ValueError, match="unfinished run for smoothing"):
        fit(rings, run, TrainConfig())
    graph = rings / "train/5.json"
    original = graph.read_text()
    graph.write_text("[1.0, 2.0, 3.0]")
    with pytest.raises(ValueError, match=r"5\.json is not what it was"):
        fit(rings, run, config, progress=False)
    graph.write_text(original)
    fit(rings, run, config, progress=False)

    checkpoint = Checkpoint.load(run)
    assert type(checkpoint.model) is Smoother
    assert checkpoint.views == {"graph": "ring"}
    expected = Checkpoint.load(tmp_path / "whole").model.state_dict()
    torch.testing.assert_close(checkpoint.model.state_dict(), expected, atol=0, rtol=0)
    assert evaluate(checkpoint.model, checkpoint.test_split(rings))["error"] == whole["error"]
    assert cli.main(["evaluate", str(run)]) == cli.main(["info", str(run)]) == 0
    assert "Test: error 0.0, nodes 18.0" in capsys.readouterr().out
    with pytest.raises(ValueError, match="names no classes"):
        checkpoint.predict(rings)
    with pytest.raises(ValueError, match="trained for smoothing"):
        Index.build(checkpoint, rings)


@pytest.mark.parametrize("stop", ["on_train_batch_end", "on_train_end"])
def test_minutes_set_the_schedule_and_the_end_and_survive_a_resume(stop, rings, tmp_path, monkeypatch):
    """Each reading of this clock takes a second, and so does each step."""
    monkeypatch.setattr(_module, "time", types.SimpleNamespace(process_time=itertools.count(1000).__next__))
    rates = {}

    def note_rate(module, *_):
        rates[module.global_step] = module.trainer.optimizers[0].param_groups[0]["lr"]

    def interrupt(module, *_):
        if module.global_step >= 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(Training, "on_train_batch_start", note_rate)
    config = SmoothConfig(minutes=44.9 / 60, lr=0.1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Training, stop, interrupt)
        fit(rings, tmp_path / "run", config, progress=False)
    assert "val_error" in fit(rings, tmp_path / "run", config, progress=False)

    curves = RunFolder(tmp_path / "run").read_curves()
    assert [row["step"] for row in curves] == [10, 20, 30, 40, 45]
    assert [60 * row["minutes"] for row in curves] == pytest.approx([10, 20, 30, 40, 45])
    assert [rates[step] for step in (1, 10, 30, 44)] == pytest.approx([0.0445, 0.1, 0.0474, 0.0029], abs=1e-4)


@pytest.mark.parametrize(
    ("config", "epochs", "minutes"),
    [
        (SmoothConfig(), None, 5),
        (SmoothConfig(epochs=3), 3, None),
        (SmoothConfig(epochs=3, minutes=2), 3, 2),
        (TrainConfig(), 40, None),
        (TrainConfig(minutes=2), None, 2),
    ],
)
def test_a_limit_that_is_given_takes_the_place_of_the_default(config, epochs, minutes):
    assert (config.epochs, config.minutes) == (epochs, minutes)


@pytest.mark.parametrize("minutes", [0, -1, float("nan"), float("inf"), "5", None])
def test_a_run_that_would_never_start_or_never_end_is_refused(minutes):
    with pytest.raises(ValueError, match=r"(minutes|epochs) must be"):
        SmoothConfig(minutes=minutes)


def test_its_flag_asks_for_it_and_another_tasks_options_are_refused(rings, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = {"smooth": "--smooth", "use_poses": "--ignore-poses"}
    with pytest.raises(ValueError, match="smoothing takes no --ignore-poses"):
        _commands.train(str(rings), flags, smooth=True, use_poses=False)
    _commands.train(str(rings), flags, smooth=True, epochs=1, hidden_channels=2)
    assert "Saved in runs/smoothing" in capsys.readouterr().out
    assert Checkpoint.load("runs/smoothing").model.options == {"width": 2}


@pytest.mark.slow
def test_two_processes_share_its_minutes_and_leave_a_weight_unused(rings, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    script = (  # A step takes the first process one second, and the second two.
        "import itertools, types; clock = itertools.count(step=1 + int(os.environ['RANK']));"
        "_module.time = types.SimpleNamespace(process_time=clock.__next__);"
        "fit(*sys.argv[1:], SmoothConfig(minutes=74.9 / 60, accelerator='cpu'), progress=False)"
    )
    command = [sys.executable, "-c", PREAMBLE + script, rings, tmp_path / "run"]
    ranks = [os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    children = [subprocess.Popen(command, env=rank, stderr=subprocess.PIPE, text=True) for rank in ranks]
    try:
        errors = [child.communicate(timeout=300)[1] for child in children]
    finally:
        for child in children:
            child.kill()
    assert [child.returncode for child in children] == [0, 0], errors
    assert [row["step"] for row in RunFolder(tmp_path / "run").read_curves()] == [10, 20, 25]
    assert json.loads((tmp_path / "run/metrics.json").read_text())["nodes"] == 18
