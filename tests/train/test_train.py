import csv
import itertools
import json
import math
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from torch_geometric.data import Batch

from torsor_pyg._multiview._depth import back_project
from torsor_pyg._tasks._batches import RandomBatches, Share, augment
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.train import TrainConfig, fit
from torsor_pyg.train._module import Training
from torsor_pyg.train._orthogonalize import orthogonalize

QUICK = TrainConfig(epochs=2, views=3, stored_views=6, num_layers=1, validation=0.34, batch_size=16)


def test_the_validation_split_is_cut_from_every_class_and_no_seed_moves_it(shapes):
    (training, validation, *_), (_, again, *_) = (
        load_splits(shapes, TrainConfig(validation=0.34, stored_views=14, seed=seed), None, log=False)
        for seed in (0, 1)
    )
    assert validation.labels.bincount().tolist() == [2] * 8 and len(training) == 32
    assert validation.paths == again.paths and not set(training.paths) & set(validation.paths)
    assert all(path.parent.name == "train" for path in validation.paths)
    assert torch.equal(validation[0].image, validation[0].image) and validation[0].num_nodes == 12


@pytest.mark.parametrize("rig", ["random", "ring"])
def test_stretching_reaches_the_training_objects_alone(shapes, rig):
    config = replace(QUICK, rig=rig, stored_views=9)
    plain, stretched = (load_splits(shapes, replace(config, stretch=s), None, log=False) for s in (0, 0.5))
    assert stretched.views == plain.views and stretched.training._recipe.orientations == 3
    assert stretched.training._recipe.settings["stretch"] == 0.5
    for ours, theirs in ((stretched.validation, plain.validation), (stretched.test, plain.test)):
        assert all(torch.equal(a.image, b.image) for a, b in zip(ours, theirs, strict=True))


def test_augmentation_shows_the_same_points_or_their_mirror_image(shapes):
    def points(data):
        """Every covered pixel of view 1, in view 0's gauge."""
        cloud = back_project(data.image)[1][:, data.image[1, 0] > 0]
        return (data.edge_psi[0] @ data.sensor_frame[1] @ cloud).T

    data, seen = MeshMultiView(shapes, False, 2)[4], set()
    for mirror, turns in itertools.product((False, True), range(4)):
        out = augment(Batch.from_data_list([data.clone()]), mirror, turns)
        gaps = [torch.cdist(points(out), points(data) * torch.tensor([sign, 1, 1])).amin(1).max() for sign in (1, -1)]
        assert gaps[mirror] < 2e-3 and (out.sensor_frame.det() > 0).all()
        seen.add(out.image.numpy().tobytes())
    assert len(seen) == 8


@pytest.mark.parametrize(("name", "value"), [("lr", "1e-3"), ("triplet", None), ("stretch", "0.3"), ("stretch", -1)])
def test_a_bad_number_is_refused_by_name_when_the_configuration_is_made(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value!r}"):
        TrainConfig(**{name: value})


def test_muon_brings_singular_values_near_one():
    values = torch.linalg.svdvals(orthogonalize((torch.randn(3, 40, 10) * torch.logspace(0, 1, 10)).mT))
    assert values.min() > 0.6 and values.max() < 1.3


@pytest.mark.slow
def test_a_seed_repeats_a_run_and_tuning_leaves_the_test_split_alone(shapes, tmp_path):
    def weights(name, seed):
        config = TrainConfig(epochs=1, views=3, stored_views=6, validation=0, test=False, seed=seed)
        assert set(fit(shapes, tmp_path / name, config, progress=False)) == {"seconds"}
        return Checkpoint.load(tmp_path / name).model.layers[0].conv.lin.weight

    first = weights("a", 0)
    assert torch.equal(first, weights("b", 0)) and not torch.equal(first, weights("c", 1))


def test_a_diverged_run_leaves_no_model(shapes, tmp_path):
    with pytest.raises(ValueError, match="Lower the learning rate"):
        fit(
            shapes,
            tmp_path,
            TrainConfig(model="mvcnn", epochs=1, views=3, stored_views=6, lr=1e30, validation=0),
            progress=False,
        )
    assert not (tmp_path / "model.pt").exists()
    fit(shapes, tmp_path, replace(QUICK, epochs=1), progress=False)  # No epoch had ended, so the folder is free.
    assert (tmp_path / "model.pt").exists()


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_very_weights_of_a_whole_one(shapes, tmp_path, monkeypatch):
    def kill(module, *_):
        if module.global_step == 11:
            raise KeyboardInterrupt

    config, whole, cut = replace(QUICK, frustration=0.1, triplet=0.1), tmp_path / "whole", tmp_path / "cut"
    fit(shapes, whole, config, progress=False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Training, "on_train_batch_end", kill)
        fit(shapes, cut, config, progress=False)
    with pytest.raises(ValueError, match="unfinished run with seed=0"):
        fit(shapes, cut, replace(config, seed=1))
    state = torch.load(cut / "resume.ckpt", weights_only=True)
    for change, cause in (({"version": 2}, "Upgrade"), ({"objects": []}, "data has changed"), ({}, None)):
        torch.save(state | change, cut / "resume.ckpt")
        if cause:
            with pytest.raises(ValueError, match=cause):
                fit(shapes, cut, config, progress=False)

    logger = CSVLogger(tmp_path / "log")
    moved = shutil.copytree(shapes, tmp_path / "moved")
    fit(moved, cut, config, logger=logger, progress=False)
    torch.testing.assert_close(*(Checkpoint.load(run).model.state_dict() for run in (cut, whole)), atol=0, rtol=0)
    assert (cut / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()
    assert sorted(path.name for path in cut.iterdir()) == ["config.json", "metrics.csv", "metrics.json", "model.pt"]
    assert [
        row["step"] for row in csv.DictReader((tmp_path / logger.log_dir / "metrics.csv").read_text().splitlines())
    ] == ["16"]
    assert (
        TrainConfig(**{k: v for k, v in json.loads((cut / "config.json").read_text()).items() if k in vars(config)})
        == config
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"quarter_turns": True}, {"model": "mvcnn"}, {"model": "emvn", "views": None, "batch_size": 2, "image_size": 8}],
    ids=["torsor", "mvcnn", "emvn"],
)
def test_every_model_trains_with_every_loss_in_mixed_precision(shapes, tmp_path, changes):
    config = replace(QUICK, epochs=2, frustration=0.1, triplet=0.1, precision="bf16-mixed", **changes)
    metrics = fit(shapes, tmp_path, config, progress=False)
    first, last = (float(row["loss"]) for row in csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    checkpoint = Checkpoint.load(tmp_path)
    assert (
        math.isfinite(first)
        and last != first
        and evaluate(checkpoint.model, checkpoint.test_split(shapes))["map"] == metrics["map"]
    )


def test_processes_share_out_the_batches_of_one(shapes):
    training = load_splits(shapes, QUICK, None, log=False).training
    whole, halves = (
        RandomBatches(training, QUICK)[1],
        [RandomBatches(training, QUICK, Share(rank, 2))[1] for rank in (0, 1)],
    )
    for rank, half in enumerate(halves):
        assert torch.equal(half.image, torch.cat(whole.image.chunk(16)[rank::2])) and torch.equal(
            half.y, whole.y[rank::2]
        )


@pytest.mark.slow
def test_two_processes_learn_as_one_does_and_count_each_test_object_once(shapes, tmp_path):
    root, config = tmp_path / "shapes", replace(QUICK, model="mvcnn", epochs=4, validation=0.17, frustration=0.01)
    shutil.copytree(shapes, root, ignore=shutil.ignore_patterns("mug_test_000.off", "processed"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m torsor_pyg"
    options = [
        f"--{key.replace('_', '-')}={value}"
        for key, value in vars(config).items()
        if value != getattr(TrainConfig, key)
    ]
    done = subprocess.run(
        [sys.executable, *launch.split(), "train", root, "--out", tmp_path / "two", "--accelerator=cpu", *options],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and done.stdout.count("Test: accuracy") == 1, done.stderr
    metrics, checkpoint = json.loads((tmp_path / "two/metrics.json").read_text()), Checkpoint.load(tmp_path / "two")
    assert len(test := checkpoint.test_split(root)) == 15
    assert evaluate(checkpoint.model, test) == pytest.approx({key: metrics[key] for key in ("accuracy", "map")})

    fit(root, tmp_path / "one", config, progress=False)
    one, two = (
        list(csv.DictReader((tmp_path / run / "metrics.csv").read_text().splitlines())) for run in ("one", "two")
    )
    assert [row["step"] for row in one] == [row["step"] for row in two]
    assert float(two[-1]["loss"]) == pytest.approx(float(one[-1]["loss"]), rel=0.25)
    assert float(two[-1]["loss"]) < 0.85 * float(two[0]["loss"])
