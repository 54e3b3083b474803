"""The ``state_dict``s and the unfinished runs that each release wrote."""

import json
import shutil

import lightning
import pytest
import torch

from torsor_pyg.datasets import write_shapes
from torsor_pyg.inference import Checkpoint
from torsor_pyg.train import TrainConfig, fit

from . import layers, samples
from .test_release import V1, V2, V3

STORED = {name: entry for path in V1.parent.glob("v*/layers.pt") for name, entry in torch.load(path).items()}


@pytest.mark.parametrize("name", layers.LAYERS)
def test_a_layer_loads_its_weights_and_gives_the_same_output(name):
    build, call = layers.LAYERS[name]
    layer = build().eval()
    layer.load_state_dict(STORED[name]["state_dict"])
    torch.testing.assert_close(call(layer), STORED[name]["output"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", layers.STATELESS)
def test_a_layer_without_weights_gains_none(name):
    assert list(layers.STATELESS[name]().state_dict()) == list(STORED[name]["state_dict"])


def test_emvns_weights_keep_their_meaning():
    torch.testing.assert_close(layers.emvn(), STORED["EMVN"]["output"], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The folder is too small")
@pytest.mark.parametrize(
    ("release", "metric", "classes", "step"),
    [
        (V1, "val_map", 8, 16),
        (V2, "up", 0, 16),
        (V3 / "segment", "iou", 2, 300),
        (V3 / "sync", "within_10", 0, 200),
    ],
    ids=["v1", "v2", "v3-segment", "v3-sync"],
)
def test_an_unfinished_run_keeps_its_weights_and_optimiser(release, metric, classes, step, tmp_path, monkeypatch):
    root = tmp_path / "shapes"
    if release == V1:
        write_shapes(root, train=3, test=1)
    else:  # Its run knows the very files.
        shutil.copytree(release / ("shapes" if release == V2 else "data"), root)
    run = shutil.copytree(release / "unfinished", tmp_path / "run")
    settings = json.loads((run / "config.json").read_text()) | {"root": str(root)}
    (run / "config.json").write_text(json.dumps(settings))
    config = samples.TASKS.get(release.name)
    config = config or TrainConfig(**{key: value for key, value in settings.items() if hasattr(TrainConfig, key)})
    stored = torch.load(run / "resume.ckpt", weights_only=True)
    curves = (run / "metrics.csv").read_text()
    steps = []

    def compare(module):
        steps.append(module.global_step)
        optimizer = module.trainer.optimizers[0]
        same = {"atol": 0, "rtol": 0, "check_device": False}
        torch.testing.assert_close(module.state_dict(), stored["state_dict"], **same)
        torch.testing.assert_close(optimizer.state_dict()["state"], stored["optimizer_states"][0]["state"], **same)
        for parameter, state in optimizer.state.items():
            assert state.get("momentum", state.get("exp_avg")).shape == parameter.shape

    monkeypatch.setattr(lightning.LightningModule, "on_train_start", compare)
    metrics = fit(root, run, config, progress=False)
    assert steps == [step] and metric in metrics
    assert (run / "metrics.csv").read_text().startswith(curves) and len(Checkpoint.load(run).classes) == classes
