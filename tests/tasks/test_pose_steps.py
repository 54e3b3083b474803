"""What a training step promises for classes, it promises for orientation and without labels."""

import copy

import pytest
import torch

from torsor_pyg._tasks import Share, task_for_config
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg._tasks._view_task import build_model
from torsor_pyg.train import TrainConfig

from ..devices import SimulatedGpu
from ..helpers import relative_error

SMALL = {"num_layers": 1, "hidden_channels": 8, "batch_size": 3, "image_size": 16, "views": 4, "stored_views": 6}


@pytest.fixture(params=[{"orient": True}, {"labels": False}], ids=["orientation", "no labels"])
def training(request, shapes, tmp_path):
    config = TrainConfig(**request.param, **SMALL, model_options={"lift_channels": 2}, validation=0, test=False)
    splits = load_splits(shapes / "chair", config, str(tmp_path), log=False)
    task = task_for_config(config)(build_model(config, splits), config)
    return task, task.batches(splits.training, Share())


def test_a_warm_step_never_waits_for_the_device(training):
    task, batches = training
    first, second = batches[0], batches[1]
    expected = copy.deepcopy(task).eval()(second)
    with SimulatedGpu() as gpu:
        task, first, second = (value.to(gpu.device) for value in (task, first, second))
        assert relative_error(task.eval()(second).cpu(), expected) < 1e-4
        task.train()(first).backward()
        with gpu.counting() as count:
            task(second).backward()
        assert count.waits == []


def test_every_weight_that_the_task_uses_gets_a_gradient_also_in_mixed_precision(training):
    task, batches = training
    expected = task.eval()(batches[0])
    with torch.autocast("cpu", torch.bfloat16):
        loss = task(batches[0])
    loss.backward()
    assert relative_error(loss, expected) < 0.1
    unused = ["model.invariants.1.weight"] if task.config.orient else []  # Orientation needs no descriptor.
    assert [name for name, weight in task.named_parameters() if weight.grad is None] == unused
