import csv
import io
import json
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from torsor_pyg import cli
from torsor_pyg._tasks import outputs
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg.cli import _demo
from torsor_pyg.inference import Checkpoint
from torsor_pyg.train import SegmentConfig, TrainConfig
from torsor_pyg.transforms import RandomGauge

from ..helpers import relative_error

pytestmark = pytest.mark.slow

QUICK = ["--epochs", "1", "--views", "3", "--stored-views", "6", "--batch-size", "12"]


def test_the_demo_names_its_shapes_and_stands_them_upright(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_demo.demo, "__kwdefaults__", {"objects": 14, "epochs": 6})
    assert cli.main(["demo", "--out", str(tmp_path)]) == 0
    report = re.search(r"accuracy (\S+)%, mAP (\S+)\n.*gauge: (\S+)\n.*10° (\S+)%", capsys.readouterr().out)
    accuracy, retrieval, change, upright = map(float, report.groups())
    assert accuracy > 80 and retrieval > 70 and 0 < change < 1e-4
    assert upright > 30  # Chance is under 1%.
    for picture in ("views.png", "upright.png"):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")

    checkpoint = Checkpoint.load(tmp_path)
    graphs = list(checkpoint.test_split(tmp_path / "shapes"))
    reordered = [RandomGauge()(data).subgraph(torch.randperm(12)) for data in graphs]
    assert relative_error(*(outputs(checkpoint.model, split).logits for split in (reordered, graphs))) < 1e-4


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
    assert (
        cli.main(["evaluate", run])
        == cli.main(["evaluate", f"{run}/model.pt", str(shapes), "--views", "2", "--plot", f"{run}/confusion.svg"])
        == 0
    )
    assert "bottle" in (tmp_path / "run/confusion.svg").read_text()
    assert capsys.readouterr().out.startswith(f"Test: accuracy {metrics['accuracy']:.1f}%, mAP {metrics['map']:.1f}\n")
    assert cli.main(["info", run, "--plot", f"{run}/curves.svg"]) == cli.main(["info"]) == 0
    assert "Training loss" in (tmp_path / "run/curves.svg").read_text()
    assert re.search(r"bottle, bowl(.|\n)*CPU kernel", capsys.readouterr().out)

    assert cli.main(["train", str(shapes), "--out", run, *QUICK]) == 1
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == metrics


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "no such folder"], "no folder"),
        (["train", ".", "--views", "0"], "views must be"),
        (["train", ".", "--views", "many"], "invalid int"),
        (["train", ".", "--model", "mvcnn", "--ignore-poses"], "Only the torsor model"),
        (["train", ".", "--model", "emvn", "--views", "12"], "all 60 views"),
        (["train", "SHAPES", "--freeze-encoder"], "Only a pretrained encoder"),
        (["train", "."], "Found no"),
        (["retrieve", ".", "."], "Give --query"),
        (["sync", "a.g2o"], "No such file"),
        (["sync", "images.txt"], "nothing to synchronize"),
        (["sync", "a.g2o", "--no-robust", "--outlier-angle", "5"], "Leave out --no-robust"),
        (["sync", "a.g2o", "--out", "./a.g2o"], "would overwrite"),
        (["sync", "a.g2o", "--plot", "a.gif"], "must end in"),
        (["train", "SHAPES", "--accelerator", "tpu"], "no tpu"),
        (["evaluate", "."], "no checkpoint"),
        (["fly"], "invalid choice"),
    ],
)
def test_errors_are_one_line_and_a_non_zero_exit(arguments, cause, shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stop:
        sys.exit(cli.main([word.replace("SHAPES", str(shapes)) for word in arguments]))
    assert stop.value.code and re.fullmatch(f"torsor: error: .*{cause}.*\n", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_the_help_states_the_real_defaults(capsys):
    with pytest.raises(SystemExit):
        cli.main(["train", "--help"])
    entries = re.split(r"\n  --", capsys.readouterr().out)[1:]
    stated = {e.split()[0].replace("-", "_"): m[1] for e in entries if (m := re.search(r"\(default:\s+(\S+)\)", e))}
    defaults = vars(SegmentConfig()) | vars(TrainConfig())
    assert len(stated) > 8 and stated == {name: str(defaults[name]) for name in stated}


def test_without_the_train_extra_the_layers_work_and_the_command_says_what_to_install():
    script = (
        "import sys; sys.modules['lightning'] = sys.modules['matplotlib'] = None; import torsor_pyg.cli;"
        "assert 'torch' not in sys.modules; torsor_pyg.nn, torsor_pyg.inference; "
        "sys.exit(torsor_pyg.cli.main(['demo']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith('pip install ".[train]"\n')


def test_a_fixed_rig_brings_its_own_number_of_views_and_a_ring_is_spread_evenly(shapes, tmp_path, capsys):
    assert (
        load_splits(shapes, TrainConfig(rig="dodecahedron", stored_views=1), None, log=False).views["num_views"] == 20
    )
    run = str(tmp_path / "run")
    assert cli.main(["train", str(shapes), "--out", run, *QUICK, "--rig", "ring", "--validation", "0.01"]) == 0
    assert "torsor: warning: The classes are too small" in capsys.readouterr().err
    checkpoint = Checkpoint.load(run)
    assert torch.equal(
        checkpoint.test_split(shapes, 2)[0].image, checkpoint.test_split(shapes, 4).fixed_views(2)[0].image
    )


def test_ctrl_c_leaves_no_traceback_and_the_same_command_resumes(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, run = ["train", str(shapes), *QUICK, "--model", "mvcnn", "--epochs", "8"], tmp_path / "runs/mvcnn"
    script = "from signal import *; signal(2, default_int_handler); from torsor_pyg.cli import main; exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", script, *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        while not (run / "resume.ckpt").exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        errors = child.communicate()[1]
    assert child.returncode == 130 and "Traceback" not in errors and "again to resume in runs/mvcnn" in errors
    first = (run / "metrics.csv").read_text()
    assert cli.main(command) == 0 and "Epoch 0:" not in capsys.readouterr().out
    assert (run / "metrics.csv").read_text().startswith(first) and list(run.parent.iterdir()) == [run]


def test_a_folder_of_meshes_becomes_predictions_an_index_and_a_picture(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, kind in (("=chairs", "chair"), ("mügs $^$", "mug")):
        shutil.copytree(shapes / kind / "train", tmp_path / "mine" / name)
    shutil.copy(shapes / "mug/train/mug_train_002.off", query := '@SUM(1,"a")\n$^$.OFF')

    def output(*arguments):
        capsys.readouterr()
        assert cli.main(arguments) == 0
        return capsys.readouterr().out

    output("train", "mine", "--out", "run", *QUICK, "--epochs", "6", "--num-layers", "1", "--validation", "0")
    rows = json.loads(output("predict", "run", query, "mine/=chairs", "--format", "json"))
    assert len(rows) == 14 and (rows[0]["object"], rows[0]["class"], rows[2]["class"]) == (query, "mügs $^$", "=chairs")
    assert rows[0]["probability"] + rows[1]["probability"] == pytest.approx(1)
    _, *cells = csv.reader(io.StringIO(output("predict", "run", query, "--format", "csv")))
    assert [(row[0], row[2]) for row in cells] == [
        ('\'@SUM(1,"a")\\n$^$.OFF', name) for name in ("mügs $^$", "'=chairs")
    ]

    table = output("retrieve", "run", "mine", "--query", query, "--save-index", "mine.index", "--plot", "sheet.png")
    assert len(table.splitlines()) == 6 and table.splitlines()[1].endswith("mine/mügs $^$/mug_train_002.off  1.000")
    assert table.count("/mug_train") == 5 and (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
    assert cli.main(["retrieve", "run", "mine", "--save-index", "run/model.pt"]) == 1
    for folder in ("run", "mine"):
        shutil.rmtree(folder)
    assert output("retrieve", "mine.index", "--query", query, "--plot", "sheet.svg") == table
    assert "file missing" in (tmp_path / "sheet.svg").read_text()
