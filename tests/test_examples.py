"""The examples in the docstrings. They may use ``torch`` and their own module's names without importing them."""

import doctest
import importlib
from pathlib import Path

import pytest
import torch

import torsor_pyg

PACKAGE = Path(torsor_pyg.__file__).parent
# By their uses in the README, the manual and the notebooks.
MOST_USED = {
    "groups": "get_group",
    "inference": "Checkpoint Index",
    "io": "read_mesh",
    "models": "TorsorCNN TorsorUNet",
    "nn": "AlignedPool FrustrationLoss Invariants TorsorAttention TorsorConv",
    "potentials": "from_poses",
    "render": "view_graph",
    "reps": "Rep",
    "sync": "synchronize",
    "train": "TrainConfig fit",
    "transforms": "Coarsen KNNGraph RandomGauge TangentFrames ToUndirected",
}
# These draw, train or compile.
SLOW = ("cli", "datasets", "inference", "train", "_tasks")


def examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" in path.read_text(encoding="utf-8"):
            parts = path.relative_to(PACKAGE).with_suffix("").parts
            module = importlib.import_module(".".join(["torsor_pyg", *parts]).removesuffix(".__init__"))
            marks = [pytest.mark.slow] if parts[0] in SLOW else []
            for test in doctest.DocTestFinder().find(module, extraglobs={"torch": torch}):
                if test.examples:
                    yield pytest.param(test, id=test.name.removeprefix("torsor_pyg."), marks=marks)


def failures(test):
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(
        test, out=report.append
    )
    return "".join(report)


@pytest.mark.parametrize("test", list(examples()))
def test_an_example_prints_what_it_shows(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = failures(test)
    assert not report, report


def test_a_wrong_example_fails():
    assert "Expected" in failures(doctest.DocTestParser().get_doctest(">>> 1 + 1\n3", {}, "wrong", None, 0))


@pytest.mark.parametrize(
    ("package", "name"), [(key, name) for key, names in MOST_USED.items() for name in names.split()]
)
def test_the_most_used_names_have_an_example_that_runs(package, name):
    text = getattr(importlib.import_module(f"torsor_pyg.{package}"), name).__doc__
    assert any(not example.options.get(doctest.SKIP) for example in doctest.DocTestParser().get_examples(text))
