import math
import shutil

import pytest
import torch

from torsor_pyg._tasks import Share, Unlabelled
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg._tasks._typed import first_rotations
from torsor_pyg._tasks._view_task import build_model
from torsor_pyg.datasets._internal import Source
from torsor_pyg.datasets._tree import read_loose_tree
from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint, Index
from torsor_pyg.train import TrainConfig, fit
from torsor_pyg.transforms import RandomGauge

SMALL = {"labels": False, "num_layers": 1, "hidden_channels": 16, "batch_size": 8}


@pytest.fixture(scope="module")
def folder(shapes, tmp_path_factory):
    """Eight objects of different kinds, at several depths, and the same eight to test on."""
    root = tmp_path_factory.mktemp("unlabelled")
    for number, mesh in enumerate(sorted(shapes.glob("*/test/*_000.off"))):
        for place in (root.joinpath(*"ab"[: number % 3]), root / "test"):
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(mesh, place)
    return root


@pytest.mark.slow
def test_a_nested_folder_teaches_a_model_to_know_its_objects_from_other_views(folder, tmp_path):
    metrics = fit(folder, tmp_path, TrainConfig(**SMALL, epochs=4, validation=0), progress=False)
    assert metrics["same_object"] >= 75 and metrics["rotation"] >= 25 and math.isnan(metrics["map"])
    (matches,) = Index.build(Checkpoint.load(tmp_path), folder / "a").search(folder / "test/bowl_test_000.off").values()
    assert next(iter(matches)) == folder / "a/bowl_test_000.off"


def test_the_loss_reads_neither_labels_nor_gauges_nor_how_the_files_lie(folder):
    config = TrainConfig(**SMALL, validation=0, test=False)
    splits = load_splits(folder, config, None, log=False)
    task = Unlabelled(build_model(config, splits), config).eval()
    batches = task.batches(splits.training, Share())
    draw = batches.draw(0)
    assert all(len(set(views)) == len(views) for views in draw.views.reshape(8, -1))

    for batch in (batches[step] for step in range(3)):
        source, target = batch.edge_index
        torch.testing.assert_close(batch.basis[source].mT @ batch.basis[target], batch.edge_psi)
    loss = task(batch)
    changed = RandomGauge()(batch.clone())
    changed.basis = get_group("SO3").sample(8)[changed.batch // 2] @ changed.basis
    del changed.y
    torch.testing.assert_close(task(changed), loss, rtol=1e-4, atol=0)
    batch.basis[0] = first_rotations(batch)[3]
    assert abs(task(batch) - loss) > 1e-3


@pytest.mark.parametrize(
    ("files", "training", "classes"),
    [
        (["a.off", "b.off"], ["a", "b"], [""]),
        (["x/m.off", "y/z/m.off", "a.off"], ["x/m", "y/z/m", "a"], [""]),
        (["train/a.off", "test/b.off", "c.off"], ["train/a", "c"], [""]),
        (["w/y/train/a.off", "w/x/train/b.off", "w/x/test/c.off"], ["x/train/b", "y/train/a"], ["x", "y"]),
    ],
)
def test_every_object_outside_a_test_folder_trains(files, training, classes, tmp_path):
    tree = read_loose_tree(tmp_path, [Source(tmp_path / name, ()) for name in files], True)
    assert ([source.name for source in tree.sources], tree.classes) == (training, classes)
