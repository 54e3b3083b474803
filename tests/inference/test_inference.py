import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from torsor_pyg import cli
from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.inference import Checkpoint, Index, evaluate, mean_average_precision
from torsor_pyg.models import MVCNN, TorsorCNN
from torsor_pyg.render import camera_rig, view_graph

from ..pictures import photograph


@pytest.mark.slow
def test_map_is_the_mean_precision_at_each_hit_with_the_query_left_out():
    descriptors, labels = torch.randn(600, 4), torch.randint(5, (600,))
    labels[17] = 9
    unit, precisions = torch.nn.functional.normalize(descriptors.double()), []
    for query in set(range(600)) - {17}:
        hits = [int(labels[i] == labels[query]) for i in (unit @ unit[query]).argsort(descending=True)[1:].tolist()]
        ranks = [rank for rank, hit in enumerate(hits, 1) if hit]
        precisions.append(sum(found / rank for found, rank in enumerate(ranks, 1)) / len(ranks))
    assert mean_average_precision(descriptors, labels) == pytest.approx(100 * sum(precisions) / 599)


def test_ties_score_chance_whatever_the_order():
    labels = torch.arange(4).repeat_interleave(5)
    assert mean_average_precision(torch.ones(20, 3), labels) == pytest.approx(100 * 4 / 19)
    assert mean_average_precision(torch.eye(4)[labels], labels) == 100
    assert math.isnan(mean_average_precision(torch.eye(3), torch.arange(3)))
    with pytest.raises(ValueError, match="not finite"):
        mean_average_precision(torch.full((20, 3), torch.nan), labels)


@pytest.mark.slow
@pytest.mark.parametrize("build", [lambda: TorsorCNN(8, num_layers=1, use_poses=False), lambda: MVCNN(8, aggr="max")])
def test_a_checkpoint_round_trips_with_weights_only(build, shapes, tmp_path):
    model, dataset = build(), MeshMultiView(shapes, False, 3)
    Checkpoint(model, dataset.classes, {"num_views": 3}).save(tmp_path / "model.pt")
    assert torch.load(tmp_path / "model.pt", weights_only=True)["version"] == 2
    loaded = Checkpoint.load(tmp_path)
    assert evaluate(loaded.model, loaded.test_split(shapes)) == evaluate(model, dataset)
    assert model.training and torch.equal(loaded.model(dataset[0]).logits, model.eval()(dataset[0]).logits)
    loaded.classes.reverse()
    with pytest.raises(ValueError, match="same class folders"):
        loaded.test_split(shapes)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_other_files_are_refused_and_run_no_code(tmp_path):
    path = tmp_path / "model.pt"
    Checkpoint(MVCNN(2), ["a", "b"], {}).save(path)
    content, whole = torch.load(path), path.read_bytes()
    for write, message in (
        (lambda: torch.save({**content, "version": 3}, path), "Upgrade"),
        (lambda: torch.save({**content, "views": Trap(tmp_path / "ran")}, path), "not a torsor_pyg checkpoint"),
        (lambda: torch.save(content["state_dict"], path), "not a torsor_pyg checkpoint"),
        (lambda: path.write_bytes(whole[:5000]), "damaged"),
        (path.unlink, "no checkpoint"),
    ):
        write()
        with pytest.raises(ValueError, match=message):
            Checkpoint.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_of_numpy_values_loads_and_an_unusable_one_is_not_written(tmp_path):
    Checkpoint(MVCNN(np.int64(2)), list(np.array(["a", "b"])), {"rig": np.eye(3)[None], "mode": np.str_("depth")}).save(
        tmp_path / "a.pt"
    )
    assert Checkpoint.load(tmp_path / "a.pt").classes == ["a", "b"]
    for classes, views, cause in (
        ("aa", {}, "2 different"),
        ("ab", {"views": 4}, "num_views"),
        ("ab", {"mode": "shaded"}, "depth=False"),
    ):
        with pytest.raises(ValueError, match=cause):
            Checkpoint(MVCNN(2), list(classes), views).save(tmp_path / "b.pt")
    assert not (tmp_path / "b.pt").exists()


@pytest.mark.slow
def test_evaluation_batches_by_size_and_gives_the_same_scores():
    graphs = [view_graph(camera_rig("random", n), torch.rand(n, 1, 32, 32)) for n in [3] * 40 + [200] * 3 + [300, 2]]
    graphs = [data.update({"y": torch.tensor([i % 2])}) for i, data in enumerate(graphs)]
    model = MVCNN(2, hidden_channels=4, num_layers=1)
    sizes = []
    model.register_forward_pre_hook(lambda _, arguments: sizes.append(arguments[0].num_nodes))
    scores = evaluate(model, graphs)
    assert sizes == [96, 224, 200, 200, 300, 2]
    assert evaluate(model, graphs, batch_size=1) == pytest.approx(scores, abs=0.5)


def test_bad_files_stop_an_index_unless_they_may_be_skipped_and_then_each_is_named(shapes, tmp_path, capsys):
    folder = shutil.copytree(shapes / "mug/test", tmp_path / "parts")
    (folder / "empty.stl").touch()
    (folder / "flat.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2\n")
    checkpoint = Checkpoint(MVCNN(2), ["a", "b"], {"num_views": 2})
    checkpoint.save(tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"empty\.stl.*--skip-bad"):
        Index.build(checkpoint, folder)
    with pytest.warns(UserWarning, match="Skipped"):
        index = Index.build(checkpoint, folder, skip_bad=True)
    clean = Index.build(checkpoint, shapes / "mug/test")
    assert [path.name for path in index.paths] == [path.name for path in clean.paths]
    assert torch.equal(index.descriptors, clean.descriptors)

    for command in (["predict"], ["retrieve", "--save-index", str(tmp_path / "a.index")]):
        assert cli.main([*command, str(tmp_path), str(folder), "--skip-bad"]) == 0
        listed = capsys.readouterr().err.splitlines()
        assert len(listed) == 2 and "empty.stl" in listed[0] and "flat.off" in listed[1]
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="None of the objects"):
        checkpoint.predict(folder / "empty.stl", skip_bad=True)


def test_a_folder_of_photographs_with_damaged_poses_can_be_skipped(shapes, tmp_path):
    for name in ("good", "bad"):
        photograph(shapes / "mug/test/mug_test_000.off", tmp_path / name, "transforms.json", 3)
    (tmp_path / "bad/transforms.json").write_text("{")
    checkpoint = Checkpoint(MVCNN(2, in_channels=3, depth=False), ["a", "b"], {"kind": "photos"})
    with pytest.raises(ValueError, match="--skip-bad"):
        checkpoint.predict(tmp_path)
    with pytest.warns(UserWarning, match="Skipped .*bad"):
        assert list(checkpoint.predict(tmp_path, skip_bad=True)) == [tmp_path / "good"]
