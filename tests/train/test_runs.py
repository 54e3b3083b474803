"""Runs that are stopped, crowded, short of room, or started by a scheduler."""

import csv
import errno
import fcntl
import json
import os
import platform
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
import types
from dataclasses import replace

import pytest
import torch

from torsor_pyg import cli
from torsor_pyg._tasks import _view_task
from torsor_pyg._tasks._batches import RandomBatches
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg.inference import Checkpoint
from torsor_pyg.inference._internal import choose_device
from torsor_pyg.train import TrainConfig, _fit, _processes, fit
from torsor_pyg.train._folder import claim
from torsor_pyg.train._module import Training
from torsor_pyg.train._processes import Processes, find_processes
from torsor_pyg.train._trainer import make_trainer

QUICK = TrainConfig(model="mvcnn", epochs=2, views=3, stored_views=6, num_layers=1, batch_size=8, accelerator="cpu")
FLAGS = "--model mvcnn --views 3 --stored-views 6 --num-layers 1 --batch-size 8 --accelerator cpu".split()  # noqa: SIM905


def start(*arguments, **options):
    command = [sys.executable, "-m", "torsor_pyg", "train", *map(str, arguments), *FLAGS]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(path, child):
    while not path.exists():
        assert child.poll() is None, child.communicate()[1]
        time.sleep(0.01)


def stop_in_second_epoch(root, run, config, monkeypatch):
    def stop(module, *_):
        if module.current_epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Training, "on_train_batch_end", stop)
        fit(root, run, config, progress=False)


@pytest.mark.parametrize("where", ["training", "rendering", "testing"])
def test_sigterm_exits_143_and_says_how_to_resume(where, shapes, tmp_path, monkeypatch, capsys):
    target = {"training": (Training, "on_train_batch_end"), "rendering": (_view_task, "load_splits")}
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(
            *target.get(where, (_fit, "evaluate_together")), lambda *_, **__: signal.raise_signal(signal.SIGTERM)
        )
        cli.main(["train", str(shapes), "--out", str(tmp_path / "run"), "--epochs", "1", *FLAGS])
    assert stop.value.code == 143 and f"again to resume in {tmp_path / 'run'}" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert cli.main(["train", str(shapes), "--out", str(tmp_path / "run"), "--epochs", "1", *FLAGS]) == 0
    assert len((tmp_path / "run/metrics.csv").read_text().splitlines()) == 2


def test_a_programs_own_handler_of_sigterm_is_kept_and_the_run_still_fails(shapes, tmp_path, monkeypatch):
    heard = []
    monkeypatch.setattr(Training, "on_train_batch_end", lambda *_: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        with pytest.raises(SystemExit) as stop:
            fit(shapes, tmp_path, QUICK, progress=False)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard and stop.value.code == 143


def test_a_folder_is_claimed_before_anything_is_rendered(shapes, tmp_path, monkeypatch, capsys):
    def others_start(*args, **kwargs):
        monkeypatch.setattr(_view_task, "load_splits", load_splits)
        assert cli.main(["train", str(shapes), "--out", "runs/mvcnn", "--epochs", "1", *FLAGS]) == 1
        assert "Another process is training into runs/mvcnn" in capsys.readouterr().err
        assert cli.main(["train", str(shapes), "--epochs", "1", "--seed", "1", *FLAGS]) == 0
        return load_splits(*args, **kwargs)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_view_task, "load_splits", others_start)
    assert cli.main(["train", str(shapes), "--epochs", "1", *FLAGS]) == 0
    seeds = {path.parent.name: json.loads(path.read_text())["seed"] for path in tmp_path.glob("runs/*/config.json")}
    assert seeds == {"mvcnn": 0, "mvcnn-2": 1} and len(list(tmp_path.glob("runs/*/model.pt"))) == 2


@pytest.mark.slow
def test_a_kill_releases_the_folder(shapes, tmp_path):
    config = replace(QUICK, epochs=6)
    with start(shapes, "--out", tmp_path, "--epochs", 6) as child:
        wait_for(tmp_path / "resume.ckpt", child)
        child.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(ValueError, match="Another process"):
                fit(shapes, tmp_path, config, progress=False)
        finally:
            child.kill()
    assert "accuracy" in fit(shapes, tmp_path, config, progress=False)
    assert not (tmp_path / ".lock").exists()


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_disk_without_locks_still_keeps_a_second_run_out(code, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.chdir(tmp_path)
    with claim(None, tmp_path, QUICK) as (first, _), claim(None, tmp_path, QUICK) as (second, _):
        assert [first.path.name, second.path.name] == ["mvcnn", "mvcnn-2"]
        with pytest.raises(ValueError, match="Another process"), claim(first.path, tmp_path, QUICK):
            pass
    assert list(tmp_path.iterdir()) == []


def swap_classes(root):
    (root / "mug").rename(root / "spare")
    (root / "lamp").rename(root / "mug")
    (root / "spare").rename(root / "lamp")


def swap_contents(root):
    for mug, lamp in zip(sorted(root.glob("mug/train/*")), sorted(root.glob("lamp/train/*")), strict=True):
        content = mug.read_bytes()
        mug.write_bytes(lamp.read_bytes())
        lamp.write_bytes(content)


@pytest.mark.parametrize("change", [swap_classes, swap_contents])
def test_resuming_refuses_changed_data_and_accepts_a_fresh_copy(change, shapes, tmp_path, monkeypatch):
    def copy_shapes():
        for name in ("mug", "lamp"):
            shutil.copytree(shapes / name, root / name, copy_function=shutil.copyfile)

    root = tmp_path / "shapes"
    copy_shapes()
    stop_in_second_epoch(root, tmp_path / "run", QUICK, monkeypatch)
    change(root)
    with pytest.raises(ValueError, match=r"data has changed .*: lamp/train/lamp_train_00\d.off is no"):
        fit(root, tmp_path / "run", QUICK, progress=False)
    shutil.rmtree(root)
    copy_shapes()
    assert "accuracy" in fit(root, tmp_path / "run", QUICK, progress=False)


def test_a_full_disk_is_named_and_leaves_the_resume_file_whole(shapes, tmp_path, monkeypatch, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    stop_in_second_epoch(shapes, tmp_path, QUICK, monkeypatch)
    before = (tmp_path / "resume.ckpt").read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        status = cli.main(["train", str(shapes), "--out", str(tmp_path), "--epochs", "2", *FLAGS])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and f"error: Cannot write {tmp_path / 'resume.ckpt'}: File too large" in capsys.readouterr().err
    assert (tmp_path / "resume.ckpt").read_bytes() == before
    fit(shapes, tmp_path, QUICK, progress=False)
    assert [row["epoch"] for row in csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())] == ["1", "2"]


def test_the_resume_file_is_replaced_whole_wherever_the_temp_folder_is(shapes, tmp_path, monkeypatch):
    def within_a_folder(source, target, rename=os.rename):
        if os.path.dirname(source) != os.path.dirname(target):  # noqa: PTH120
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, target)

    stop_in_second_epoch(shapes, tmp_path / "run", QUICK, monkeypatch)
    old = tmp_path / "old.ckpt"
    old.hardlink_to(tmp_path / "run/resume.ckpt")
    before = old.read_bytes()
    monkeypatch.setattr(os, "rename", within_a_folder)
    fit(shapes, tmp_path / "run", QUICK, progress=False)
    assert old.read_bytes() == before


SRUN = {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "0", "SLURM_JOB_NAME": "job"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, Processes(3, 4)),
        (SRUN | {"ENVIRONMENT": "BATCH", "SLURM_STEP_NUM_TASKS": "4"}, Processes(3, 4)),
        (SRUN | {"ENVIRONMENT": "BATCH", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}, Processes()),
        (SRUN | {"ENVIRONMENT": "BATCH", "SLURM_PROCID": "0"}, Processes()),
        (SRUN | {"SLURM_JOB_NAME": "bash"}, Processes()),
        (SRUN | {"SLURM_JOB_NAME": "bash", "SLURM_STEP_NUM_TASKS": "4"}, Processes(3, 4)),
        ({"SLURM_NTASKS": "4"}, Processes()),
        (SRUN | {"TORCHELASTIC_RUN_ID": "a", "RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}, Processes(1, 2, 1)),
    ],
    ids=[
        "srun",
        "srun in a script",
        "one task of a job",
        "a script alone",
        "a shell",
        "srun bash run.sh",
        "salloc",
        "torchrun in a job",
    ],
)
def test_only_copies_that_were_really_started_count_as_processes(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert find_processes() == expected
    if expected.size == 1:
        assert make_trainer(QUICK, expected).world_size == 1


@pytest.mark.parametrize(
    ("has_terminal", "is_the_task", "size"),
    [(True, False, 1), (False, False, 4), (True, True, 4)],
    ids=["typed in srun --pty bash", "an srun in that shell", "srun --pty torsor"],
)
def test_a_command_that_is_typed_into_sruns_shell_is_alone(has_terminal, is_the_task, size, monkeypatch, tmp_path):
    for name, value in (SRUN | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}).items():
        monkeypatch.setenv(name, value)
    terminal = os.devnull if has_terminal else tmp_path / "none"
    monkeypatch.setattr(_processes, "_TERMINAL", terminal)
    monkeypatch.setattr(os, "getsid", lambda _: os.getpid() if is_the_task else 0)
    assert find_processes().size == size


@pytest.mark.parametrize(
    ("others", "workers"),
    [([], 5), ([("here", range(6))] * 2, 1), ([("here", range(6, 12))], 5), ([("there", range(6))] * 7, 5)],
    ids=["alone", "on the same cores", "on other cores", "on other machines"],
)
def test_loader_workers_get_the_cores_that_the_process_may_use_and_shares_with_none(others, workers, monkeypatch):
    claims = [[(machine, core) for core in cores] for machine, cores in others]
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(platform, "node", lambda: "here")
    monkeypatch.setattr(_processes, "together", lambda work, _: [work(), *claims])
    course = types.SimpleNamespace(task=torch.nn.Identity(), batch=None, fingerprints=[], workers=True)
    course.task.config = QUICK
    assert Training(course, None, Processes(0, 1 + len(others))).count_workers() == workers


def test_training_takes_the_gpu_that_is_named(monkeypatch):
    from lightning.fabric.utilities import device_parser
    from lightning.pytorch.accelerators import CUDAAccelerator

    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(CUDAAccelerator, "setup_device", lambda *_: None)
    monkeypatch.setattr(device_parser, "_get_all_available_gpus", lambda **_: [0, 1, 2])

    def device(name):
        return str(make_trainer(replace(QUICK, accelerator=name), Processes(device=2)).strategy.root_device)

    assert [device(name) for name in ("cuda", "cuda:0", "cuda:1")] == ["cuda:2", "cuda:0", "cuda:1"]
    for name, message in [("cuda:3", "no cuda:3 accelerator"), ("cuda:0,1", "use torchrun")]:
        with pytest.raises(ValueError, match=message):
            device(name)


@pytest.mark.slow
def test_the_tasks_of_a_slurm_job_train_one_model_in_one_folder(shapes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {"SLURM_NTASKS": "2", "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": port}
    shared |= {"SLURM_JOB_NAME": "bash", "SLURM_STEP_NUM_TASKS": "2"}  # As from `srun -n2 bash run.sh`.
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    ranks = [{"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
    children = [start(shapes, "--epochs", 1, cwd=tmp_path, env=os.environ | shared | rank) for rank in ranks]
    try:
        first, second = (child.communicate(timeout=300) for child in children)
    finally:
        for child in children:
            child.kill()
    assert [child.returncode for child in children] == [0, 0], first[1] + second[1]
    assert "Saved in runs/mvcnn" in first[0] and second[0] == ""
    assert [path.parent.name for path in tmp_path.glob("runs/*/model.pt")] == ["mvcnn"]


def test_a_short_runs_batch_statistics_are_those_of_its_last_weights(shapes, tmp_path):
    config = replace(QUICK, model="torsor", batch_size=32, validation=0)
    fit(shapes, tmp_path, config, progress=False)
    model = Checkpoint.load(tmp_path).model
    batches = RandomBatches(load_splits(shapes, config, None, log=False).training, config)
    errors = []
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            norm.register_forward_hook(lambda _, __, out, norm=norm: errors.append(deviation_error(norm, out)))
    with torch.no_grad():
        model(batches[100])
    assert len(errors) > 8 and max(errors) < 0.25


def deviation_error(norm, out):
    """How far the median channel is from the unit deviation that its statistics promise."""
    deviations = out.transpose(0, 1).flatten(1).std(1) / norm.weight.abs()
    return abs(float(deviations.median()) - 1)


def test_apples_gpu_is_not_chosen_unasked(monkeypatch):
    from lightning.pytorch.accelerators import MPSAccelerator

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    assert make_trainer(TrainConfig(), Processes()).strategy.root_device.type == choose_device("auto").type == "cpu"
    with pytest.raises(ValueError, match="no quantum device"):
        choose_device("quantum")


@pytest.mark.slow
def test_loader_workers_and_resuming_give_the_very_same_weights(shapes, tmp_path, monkeypatch):
    config = replace(QUICK, epochs=3)
    fit(shapes, tmp_path / "plain", config, progress=False)
    monkeypatch.setattr(Training, "count_workers", lambda _: 2)
    stop_in_second_epoch(shapes, tmp_path / "workers", config, monkeypatch)
    fit(shapes, tmp_path / "workers", config, progress=False)
    weights = (Checkpoint.load(tmp_path / run).model.state_dict() for run in ("plain", "workers"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
