"""What every later release must keep. Each release wrote the files in its own folder, and none is regenerated."""

import json
from pathlib import Path

import pytest
import torch

from torsor_pyg import cli, models
from torsor_pyg.inference import Checkpoint, Index

from . import api, samples

V1 = Path(__file__).with_name("v1")
V2 = Path(__file__).with_name("v2")
V3 = Path(__file__).with_name("v3")
EXPECTED = json.loads((V1 / "expected.json").read_text())


@pytest.mark.parametrize("release", api.RELEASES, ids=lambda folder: folder.name)
def test_public_names_signatures_and_flags_are_kept(release):
    assert api.breaks(json.loads((release / "api.json").read_text()), api.describe()) == []


def test_additions_are_recorded():
    assert api.describe() == json.loads(api.RECORD.read_text()), "Record them: python -m tests.release.api"


@pytest.mark.parametrize(
    ("after", "broken"),
    [
        (["a", "b=1", "d=0", "*c=2"], False),
        (["a", "d=0", "b=1", "*c=2"], True),
        (["a", "b=1"], True),
        (["a", "b=1", "*c=2", "*d"], True),
    ],
)
def test_the_comparison_tells_additions_from_breaks(after, broken):
    assert bool(api.breaks({"f": ["a", "b=1", "*c=2"]}, {"f": after})) == broken


def test_the_first_releases_run_gives_the_same_answers(capsys):
    (classes,) = Checkpoint.load(V1 / "run").predict(V1 / "query.off").values()
    assert classes == pytest.approx(EXPECTED["probabilities"], abs=2e-3)
    assert cli.main(["info", str(V1 / "run")]) == 0 and "val_accuracy" in capsys.readouterr().out


def test_the_first_releases_index_gives_the_same_matches():
    (matches,) = Index.load(V1 / "shapes.index").search(V1 / "query.off").values()
    assert {path.name: value for path, value in matches.items()} == pytest.approx(EXPECTED["matches"], abs=2e-3)


def test_the_second_releases_models_and_index_give_the_same_answers(capsys):
    found = samples.answers(V2)
    stored = json.loads((V2 / "expected.json").read_text())
    # That release gave the density's own confidence, which the views' disagreement can now only lower.
    assert -0.02 < stored["orientation"].pop() - found["orientation"].pop() < 0.2
    for name, expected in stored.items():
        assert found[name] == pytest.approx(expected, abs=2e-3), name
    assert cli.main(["info", str(V2 / "upright")]) == 0 and "surest_half" in capsys.readouterr().out


def test_the_third_releases_models_and_index_give_the_same_answers():
    found = samples.answers(V3) | samples.answers_of_tasks(V3)
    stored = json.loads((V3 / "expected.json").read_text())
    assert found.keys() == stored.keys() and len(set(stored["labels"])) == 2
    for name, expected in stored.items():
        assert found[name] == pytest.approx(expected, abs=2e-3), name


def test_emvns_weights_keep_their_names_and_shapes():
    assert {
        key: list(value.shape) for key, value in models.EMVN(2, num_layers=1).convs.state_dict().items()
    } == EXPECTED["emvn"]


def test_an_index_runs_no_code_and_a_newer_one_is_refused(tmp_path):
    content, path = torch.load(V1 / "shapes.index", weights_only=True), tmp_path / "a.index"

    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for change, cause in (({"version": 4}, "version 4.*Upgrade"), ({"paths": Trap()}, "not a torsor_pyg index")):
        torch.save(content | change, path)
        with pytest.raises(ValueError, match=cause):
            Index.load(path)
    assert not (tmp_path / "ran").exists()
