"""From pictures to answers: the pretrained start, single pictures, and pictures with no pose."""

import csv
import importlib.util
import json
import math
import shutil

import pytest
import torch
import transformers
from PIL import Image
from torch.nn import functional as F
from torch_geometric.data import Batch

from torsor_pyg import cli
from torsor_pyg._multiview import WIDTH, Addition
from torsor_pyg._tasks import _defaults
from torsor_pyg.inference import Checkpoint, Index, mean_average_precision
from torsor_pyg.io import read_mesh
from torsor_pyg.models import MVCNN, Encoding, PretrainedEncoder, TorsorCNN
from torsor_pyg.render import camera_rig, render_views, view_graph
from torsor_pyg.train import TrainConfig, fit
from torsor_pyg.train._module import Training
from torsor_pyg.transforms import RandomGauge

from ..helpers import relative_error
from ..pictures import save, tiny_encoder

SMALL = ["--num-layers=1", "--hidden-channels=8", "--validation=0", "--batch-size=4"]
FIRST_RELEASE = {"masks": False, "unposed": False, "augmented_copies": 0, "native_encoder": False}
ANGLES = ["--angles", "_{azimuth}", "--elevation", "30"]


@pytest.fixture(autouse=True)
def encoder(tmp_path, monkeypatch):
    """It stands in for the default, which is a download."""
    monkeypatch.setattr(_defaults, "PICTURE_ENCODER", tiny_encoder("dinov2", tmp_path / "encoder"))
    return _defaults.PICTURE_ENCODER


@pytest.fixture(scope="module")
def photos(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for name in ("bottle", "table"):
        for mesh in sorted((shapes / name).glob("*/*.off"))[:5]:
            views = render_views(read_mesh(mesh), camera_rig("ring", 4), mode="shaded")
            for azimuth, view in zip(range(0, 360, 90), views, strict=True):
                save(root / mesh.relative_to(shapes).with_suffix("") / f"view_{azimuth:03}.png", view, "RGB")
    return root


def train(root, run, *flags):
    assert cli.main(["train", str(root), "--out", str(run), *SMALL, *flags]) == 0
    return Checkpoint.load(run)


@pytest.mark.parametrize("family", ["dinov2", "resnet"])
@pytest.mark.parametrize("model", [TorsorCNN, MVCNN])
def test_the_untrained_descriptor_is_the_encoders_own(family, model, tmp_path):
    folder = tiny_encoder(family, tmp_path / family)
    image = 0.1 + 0.9 * torch.rand(3, 3, 224, 224)
    pixels = (image - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    own = transformers.AutoModel.from_pretrained(folder)(pixels).pooler_output.flatten(1)
    network = model(2, in_channels=3, depth=False, encoder=PretrainedEncoder(folder, native=True), num_layers=1).eval()
    descriptor = network(view_graph(camera_rig("random", 3), image)).descriptor
    assert relative_error(descriptor, F.normalize(own.mean(0, keepdim=True))) < 1e-4


def test_with_no_epochs_each_class_is_the_mean_of_its_descriptors(photos, tmp_path, capsys):
    checkpoint = train(photos, tmp_path / "run", "--epochs=0", *ANGLES)
    assert checkpoint.views["image_size"] == 112 and checkpoint.model.encoder.backbone.frozen
    assert "Test: accuracy" in capsys.readouterr().out
    means = [Index.build(checkpoint, photos / name / "train").descriptors.mean(0) for name in checkpoint.classes]
    found = F.normalize(checkpoint.model.head.classes)
    assert (
        relative_error(found[0] - found[1], (F.normalize(torch.stack(means)) * torch.tensor([[1], [-1]])).sum(0)) < 0.05
    )

    unlabelled = train(photos, tmp_path / "plain", "--epochs=0", "--no-labels", *ANGLES)
    descriptors = (Index.build(each, photos / "table/test").descriptors for each in (checkpoint, unlabelled))
    torch.testing.assert_close(*descriptors)
    assert cli.main(["train", str(photos), "--epochs=0", "--encoder=none"]) == 1
    assert "pretrained encoder's own descriptor" in capsys.readouterr().err


def test_calibration_damps_what_varies_within_a_class():
    """The first channel tells the class. The second varies far more, but within each class."""
    labels = torch.arange(200) % 2
    start = 0.001 * torch.randn(200, 64)
    start[:, :3] += torch.stack([0.1 * labels, 0.15 * torch.randn(200), torch.ones(200)], 1)
    start = F.normalize(start)
    addition = Addition(64)

    def score():
        return mean_average_precision(addition(Encoding(start, start=start), torch.randn(200, WIDTH)).detach(), labels)

    assert score() < 75
    addition.calibrate(start, labels)
    assert score() > 90


def test_what_a_few_objects_teach_barely_turns_the_descriptor(photos, tmp_path):
    addition = train(photos, tmp_path / "run", "--epochs=1", *ANGLES).model.head.addition
    start = F.normalize(torch.randn(50, len(addition.centre)))

    def described(gate):
        addition.gate.data.fill_(gate)
        return addition(Encoding(start, start=start), torch.randn(50, WIDTH)).detach()

    assert 0.01 < (described(100) - described(0)).norm(dim=1).max() < 0.11


def test_a_trained_descriptor_leans_towards_its_likely_class(photos, tmp_path):
    head = train(photos, tmp_path / "run", "--epochs=1", *ANGLES).model.head.eval()
    start = F.normalize(torch.randn(50, head.classes.size(1)))
    encoding = Encoding(torch.randn(50, head.in_channels), start=start)
    logits, leaning = head(encoding)
    head.pull.zero_()
    same_logits, plain = head(encoding)

    likely = F.normalize(head.classes)[logits.argmax(1)]
    assert torch.equal(logits, same_logits)
    assert ((leaning - plain) * likely).sum(1).mean() > 0.1
    assert ((leaning @ plain.T).argmax(1) == torch.arange(50)).all()


def test_given_settings_keep_their_meaning(encoder):
    def chosen(**given):
        config = TrainConfig.for_pictures(**given)
        return config.encoder, config.freeze_encoder, config.image_size

    assert chosen() == (encoder, True, 112)
    assert chosen(image_size=32) == (encoder, True, 32)
    assert chosen(encoder="resnet-18") == ("resnet-18", False, 112)
    assert chosen(encoder=None) == chosen(quarter_turns=True) == (None, False, 32)


def test_without_the_extra_the_command_refuses_and_names_both_ways_on(photos, tmp_path, monkeypatch, capsys):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "transformers" else find_spec(name, *a)
    )
    assert cli.main(["train", str(photos), "--out", str(tmp_path / "run"), *ANGLES]) == 1
    error = capsys.readouterr().err
    assert 'pip install ".[pretrained]"' in error and "--encoder none" in error
    assert not (tmp_path / "run").exists()
    checkpoint = train(photos, tmp_path / "run", "--epochs=1", "--model=mvcnn", "--encoder=none", *ANGLES)
    assert checkpoint.views["image_size"] == 32


def test_a_run_of_the_first_release_resumes_with_its_own_settings(photos, tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    def stop(self):
        finish_epoch(self)
        interrupt(self)

    finish_epoch = Training.on_train_epoch_end
    settings = {"model": "mvcnn", "num_layers": 1, "hidden_channels": 8, "validation": 0, "batch_size": 4, "epochs": 2}
    config = TrainConfig(**settings, rig="ring", direction="clockwise", **FIRST_RELEASE)
    root = tmp_path / "views"
    for path in photos.glob("*/*/*/*.png"):
        copy = root / path.parent.relative_to(photos).parent / f"{path.parent.name}_{int(path.stem[-3:]) // 90}.png"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Training, "on_train_epoch_end", stop)
        fit(root, tmp_path / "run", config, progress=False)
    record = tmp_path / "run/config.json"
    later = {"task", "defaults", "minutes", *FIRST_RELEASE}
    old = {key: value for key, value in json.loads(record.read_text()).items() if key not in later}
    record.write_text(json.dumps(old | {"version": 1}))
    first = (tmp_path / "run/metrics.csv").read_text()

    flags = ["--epochs=2", "--model=mvcnn", "--rig=ring", "--direction=clockwise", "--encoder=none"]
    command = ["train", str(root), "--out", str(tmp_path / "run"), *SMALL, *flags]
    assert cli.main([*command, "--augmented-copies=2"]) == 1
    with monkeypatch.context() as patch:  # The run's own defaults outlast the migration.
        patch.setattr(Training, "on_train_epoch_start", interrupt)
        assert cli.main(command) == 130
    assert json.loads(record.read_text())["version"] == 3
    checkpoint = train(root, tmp_path / "run", *flags)
    assert (tmp_path / "run/metrics.csv").read_text().startswith(first)
    assert checkpoint.views["image_size"] == 32 and not checkpoint.views["masks"]
    shutil.copy(photos / "table/train/table_train_000/view_000.png", tmp_path / "alone_1.png")
    assert len(checkpoint.predict(tmp_path / "alone_1.png")) == 1


def test_views_with_no_pose_count_alone_and_no_gauge_or_order_moves_the_answer(float64):
    model = TorsorCNN(2, depth=False, num_layers=1, hidden_channels=8).eval()
    rig = camera_rig("random", 5)
    image = torch.rand(5, 1, 16, 16)
    posed = torch.tensor([False, True, True, False, True])
    mixed = view_graph(rig.where(posed[:, None, None], torch.nan), image, posed=posed)
    order = torch.tensor([4, 0, 2, 3, 1])
    others = [RandomGauge()(mixed), view_graph(rig[order], image[order], posed=posed[order])]
    found = model.encode_views(Batch.from_data_list([mixed, others[1]])).objects

    parts = [view_graph(rig[part], image[part]) for part in (posed, [0], [3])]
    expected = torch.tensor([0.6, 0.2, 0.2]) @ model.encode_views(Batch.from_data_list(parts)).objects
    assert relative_error(found, expected.expand(2, -1)) < 1e-9
    assert relative_error(model.encode_views(others[0]).objects[0], expected) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-labels"]])
def test_pictures_with_no_pose_train_with_one_line_that_says_so(photos, flags, tmp_path, capsys, recwarn):
    checkpoint = train(photos, tmp_path / "run", "--epochs=2", "--image-size=32", *flags)
    *_, last = csv.DictReader((tmp_path / "run/metrics.csv").read_text().splitlines())
    if flags:
        assert float(last["loss"]) < 0.8 * math.log(4)  # Chance is one of four objects.
    else:  # With a random encoder and four objects in a batch, the classes' loss is mostly noise.
        assert json.loads((tmp_path / "run/metrics.json").read_text())["accuracy"] >= 75
    assert checkpoint.model.head.addition.centre.any()
    assert capsys.readouterr().err.count("no pose is guessed") == 1


def test_a_single_picture_is_a_query_and_one_unlike_the_training_pictures_gets_a_warning(photos, tmp_path, capsys):
    checkpoint = train(photos, tmp_path / "run", "--epochs=4", "--encoder=none", *ANGLES)
    query = photos / "table/test/table_test_000/view_090.png"
    capsys.readouterr()
    assert cli.main(["predict", str(tmp_path / "run"), str(query), "--top=1", "--format=json"]) == 0
    out, err = capsys.readouterr()
    assert [(row["object"], row["class"]) for row in json.loads(out)] == [(str(query), "table")] and not err
    command = ["retrieve", str(tmp_path / "run"), str(photos), "--query", str(query), "--format=json", "--top=2"]
    assert cli.main([*command, "--plot", str(tmp_path / "sheet.png")]) == 0
    assert ["table_" in row["object"] for row in json.loads(capsys.readouterr().out)] == [True, True]

    (tmp_path / "mixed").mkdir()
    for name in ("a.png", "b.png"):
        (tmp_path / "mixed" / name).write_bytes(query.read_bytes())
    with pytest.warns(UserWarning, match="count as one object"):
        assert len(checkpoint.predict(tmp_path / "mixed")) == 1

    Image.effect_noise((32, 32), 50).save(tmp_path / "busy.png")
    with pytest.warns(UserWarning, match=r"busy\.png has no mask, .* every training picture had one"):
        checkpoint.predict(tmp_path / "busy.png")
    checkpoint.views["saw_masks"] = "none"
    with pytest.warns(UserWarning, match="no training picture had one"):
        checkpoint.predict(query)


def test_a_picture_for_a_model_of_meshes_gets_advice_that_works(shapes, tmp_path):
    checkpoint = Checkpoint(MVCNN(2), ["a", "b"], {"kind": "meshes"})
    save(tmp_path / "mug/a.png", torch.rand(1, 8, 8))
    (tmp_path / "mug/poses.csv").write_text("file,azimuth,elevation\na.png,0,0\n")
    for query in (tmp_path / "mug/a.png", tmp_path / "mug"):
        with pytest.raises(ValueError, match="model of their own kind") as caught:
            checkpoint.predict(query)
        assert "whole folder" not in str(caught.value)
    with pytest.raises(ValueError, match="give their whole folder"):
        Checkpoint(MVCNN(2, in_channels=3, depth=False), ["a", "b"], {"kind": "photos"}).predict(
            tmp_path / "mug/poses.csv"
        )


@pytest.mark.slow
def test_a_single_picture_gets_the_angles_of_its_camera(tmp_path, capsys):
    """Each azimuth has a pattern of its own, which all objects share."""
    patterns = F.interpolate(torch.rand(4, 1, 4, 4), scale_factor=4)
    for number in range(4):
        for azimuth, pattern in zip(range(0, 360, 90), patterns, strict=True):
            save(tmp_path / f"objects/{number}/view_{azimuth:03}.png", 0.9 * pattern + 0.1 * torch.rand(16, 16), "L")
    train(
        tmp_path / "objects", tmp_path / "run", "--orient", "--epochs=12", "--encoder=none", "--image-size=16", *ANGLES
    )
    (tmp_path / "loose").mkdir()
    for name, azimuth in (("a", "090"), ("b", "180")):
        shutil.copy(tmp_path / f"objects/0/view_{azimuth}.png", tmp_path / f"loose/{name}.png")
    capsys.readouterr()
    command = ["orient", str(tmp_path / "run"), str(tmp_path / "loose"), str(tmp_path / "objects/1")]
    assert cli.main([*command, "--format=json"]) == 0
    *singles, posed = json.loads(capsys.readouterr().out)
    found = torch.tensor([[row["azimuth"], row["elevation"]] for row in singles])
    torch.testing.assert_close(found, torch.tensor([[90.0, 30], [180, 30]]), atol=15, rtol=0)
    assert posed["azimuth"] is None and torch.tensor(posed["rotation"]).trace() > 2.9
    assert cli.main([*command, "--out", str(tmp_path / "turned")]) == 1
    assert "--out needs a model of meshes" in capsys.readouterr().err
