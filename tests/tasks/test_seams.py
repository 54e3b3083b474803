"""A new model and a new task, each from outside the package."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch

from torsor_pyg import cli
from torsor_pyg._tasks import ViewTask
from torsor_pyg.cli._arguments import make_parser
from torsor_pyg.inference import Checkpoint, Index, evaluate
from torsor_pyg.models import MVCNN, Encoding, Model, TorsorCNN
from torsor_pyg.models._internal import built_in_models, find_model
from torsor_pyg.train import TrainConfig, fit

from ..own_model import Silhouettes

QUICK = {"epochs": 1, "views": 3, "stored_views": 6, "batch_size": 8}


def test_a_users_model_goes_through_fit_a_checkpoint_and_an_index(shapes, tmp_path):
    options = {"model_options": {"widths": (6, 24)}, "mode": "both", "rotated": False, "frustration": 0.1}
    metrics = fit(shapes, tmp_path, TrainConfig(model=Silhouettes, epochs=8, views=4, **options), progress=False)
    assert metrics["accuracy"] > 50

    checkpoint = Checkpoint.load(tmp_path)
    assert type(checkpoint.model) is Silhouettes and checkpoint.model.cnn[0].weight.shape[:2] == (6, 2)
    assert checkpoint.views["rig"] == "ring"
    assert evaluate(checkpoint.model, checkpoint.test_split(shapes))["map"] == metrics["map"]
    assert json.loads((tmp_path / "config.json").read_text())["model"] == "silhouettes"

    Index.build(checkpoint, shapes / "mug").save(tmp_path / "mugs.index")
    query = shapes / "mug/test/mug_test_001.off"
    assert Index.load(tmp_path / "mugs.index").search(query, top=1) == {query: {query: pytest.approx(1)}}


@pytest.mark.slow
def test_loading_imports_nothing_and_says_what_to_import(tmp_path):
    Checkpoint(Silhouettes(2), ["a", "b"], {"rig": "ring"}).save(tmp_path / "model.pt")
    script = (
        "import sys; from torsor_pyg.cli import main; assert main(['info', sys.argv[1]]) == 1;"
        "assert 'tests.own_model' not in sys.modules; import tests.own_model; assert main(['info', sys.argv[1]]) == 0"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0 and "Import the file that defines it" in done.stderr, done.stderr
    assert "tests.own_model" in done.stderr and "(8, 16)" in done.stdout


def test_the_command_reads_a_models_name_and_options(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["train", str(shapes), "--epochs", "1", "--views", "3", "--model", "silhouettes"]
    assert cli.main([*command, "--model-option", "widths=[3, 5]"]) == 0
    assert Checkpoint.load("runs/silhouettes").model.irreps.dim == 5
    assert cli.main([*command, "--model-option", "width=3"]) == 1
    assert "no option 'width' to set. Its own are: widths" in capsys.readouterr().err


def test_the_help_lists_the_librarys_models():
    train = make_parser()._subparsers._group_actions[0].choices["train"]
    assert set(train._option_string_actions["--model"].choices) == set(built_in_models())


class Narrow(MVCNN):
    def __init__(self, num_classes, gain=2.0, **kwargs):
        super().__init__(num_classes, hidden_channels=4, **kwargs)
        self.gain = gain

    def encode_views(self, data):
        encoding = super().encode_views(data)
        return encoding._replace(objects=(self.gain * encoding.objects).tanh())


def test_a_subclass_of_a_built_in_model_keeps_its_own_options_and_its_parents(shapes, tmp_path):
    config = TrainConfig(model=Narrow, model_options={"gain": 0.5}, aggr="max", num_layers=1, mode="shaded", **QUICK)
    fit(shapes, tmp_path, config, progress=False)
    model = Checkpoint.load(tmp_path).model
    assert (type(model), model.gain, model.aggr, model.encoder.depth) == (Narrow, 0.5, "max", False)
    assert model.encoder.mix[0].out_features == 4 and not model.summary.blocks


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "resnet"}, "must be one of 'emvn', 'mvcnn', 'torsor'"),
        ({"model": torch.nn.Linear}, "subclass of models.Model"),
        ({"model": Silhouettes, "rig": "random"}, "the ring rig alone"),
        ({"model": Silhouettes, "num_layers": 2}, "Leave it out for Silhouettes"),
        ({"model": Silhouettes, "cell_loss": 2}, "encoder of cells"),
        ({"model": "emvn", "neighbors": 3}, "all 60 views"),
        ({"model": "emvn", "quarter_turns": True}, "Only the mvcnn or torsor model"),
        ({"model_options": {"num_layers": 2}}, "a setting of its own"),
        ({"model_options": {"lift_channels": torch.ones(1)}}, "numbers, strings and lists"),
    ],
)
def test_settings_that_the_model_does_not_declare_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        TrainConfig(**settings)


class OwnForward(Silhouettes):
    def forward(self, data):
        return super().forward(data)


class Headless(Silhouettes):
    def add_head(self, in_channels, num_classes):
        pass


class Unsaveable(Silhouettes):
    def __init__(self, num_classes, activation=torch.relu):
        super().__init__(num_classes)


class Unpooled(Silhouettes):
    def encode_views(self, data):
        encoding = super().encode_views(data)
        return encoding._replace(objects=encoding.objects[data.batch])


class WrongWidth(Silhouettes):
    def encode_views(self, data):
        return Encoding(super().encode_views(data).objects[:, :3])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (OwnForward, "Override encode_views"),
        (Headless, "add_head"),
        (Unsaveable, "cannot hold <built-in method relu"),
        (Unpooled, "pool each object"),
        (WrongWidth, r"\[num_graphs, 16\]"),
        (Model, "abstract"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_before_an_epoch_is_spent(model, cause, shapes, tmp_path):
    with pytest.raises(ValueError, match=cause):
        fit(shapes, tmp_path / "run", TrainConfig(model=model, **QUICK), progress=False)
    assert not (tmp_path / "run/metrics.csv").exists()


def test_a_name_that_two_modules_use_is_never_guessed(tmp_path):
    first, second = (type("Twin", (Silhouettes,), {"__module__": module}) for module in ("one", "two"))
    Checkpoint(first(2), ["a", "b"], {"rig": "ring"}).save(tmp_path / "model.pt")
    assert type(Checkpoint.load(tmp_path).model) is first and find_model("Twin", "two") is second
    with pytest.raises(ValueError, match="one, two each define"):
        find_model("Twin")


def test_a_model_whose_code_has_changed_says_so(tmp_path):
    Checkpoint(Silhouettes(2), ["a", "b"], {"rig": "ring"}).save(path := tmp_path / "model.pt")
    content = torch.load(path)
    for config in ({"widths": (4, 4)}, {"height": 3}):
        torch.save(content | {"config": config}, path)
        with pytest.raises(ValueError, match="does not fit silhouettes as it is now defined"):
            Checkpoint.load(path)


class Size(NamedTuple):
    share: torch.Tensor


class SizeHead(torch.nn.Linear):
    def forward(self, encoding):
        return Size(super().forward(encoding.objects)[:, 0].sigmoid())


@dataclass(frozen=True, kw_only=True)
class SizeConfig(TrainConfig):
    size: bool = True


class CoveredShare(ViewTask):
    """How much of its images an object covers."""

    name = "covered share"
    head = SizeHead
    metrics = ("error",)

    @classmethod
    def is_asked_for(cls, config):
        return isinstance(config, SizeConfig)

    @classmethod
    def build(cls, model, classes, arguments):
        built = model(None, **arguments)
        built.head = SizeHead(built.out_channels, 1)
        return built

    @classmethod
    def targets(cls, data):
        return (data.image > 0).float().view(len(data.y), -1).mean(1)

    @classmethod
    def scores(cls, outputs, targets):
        return {"error": 100 * float((outputs.share - targets).abs().mean())}

    def forward(self, data):
        return (self.model(data).share - self.targets(data)).abs().mean()


def test_a_new_task_brings_its_own_head_loss_and_metrics(shapes, tmp_path, capsys):
    metrics = fit(shapes, tmp_path, SizeConfig(model="mvcnn", num_layers=1, **QUICK | {"epochs": 4}), progress=False)
    assert set(metrics) == {"error", "val_error", "seconds"} and metrics["error"] < 10
    assert (tmp_path / "metrics.csv").read_text().startswith("epoch,step,loss,val_error\n")
    assert type(Checkpoint.load(tmp_path).model.head) is SizeHead
    assert cli.main(["evaluate", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"Test: error {metrics['error']:.1f}\n"


def test_a_models_positional_and_default_options_are_stored(tmp_path):
    Checkpoint(Narrow(2, 3.0), ["a", "b"], {}).save(tmp_path / "narrow.pt")
    assert Checkpoint.load(tmp_path / "narrow.pt").model.gain == 3
    Checkpoint(TorsorCNN(num_classes=2, num_layers=1), ["a", "b"], {}).save(tmp_path / "torsor.pt")
    assert torch.load(tmp_path / "torsor.pt")["config"]["lift_channels"] == 16
