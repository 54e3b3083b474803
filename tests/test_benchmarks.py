"""Every benchmark can be imported, and those that need no data run at a tiny size. Their figures mean nothing here."""

import importlib
import json
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from scipy.special import iv

from benchmarks import common
from benchmarks.layers import problems
from torsor_pyg import cli
from torsor_pyg.cli import _demo
from torsor_pyg.render import camera_rig, view_graph
from torsor_pyg.train import TrainConfig

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("benchmarks/**/*.py"))
    if path.name != "__init__.py"
]
PEERS = ("gtsam", "pycolmap", "potpourri3d", "gpytoolbox")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the memory from /proc")


def few_pairs(nodes, count, power=1):
    return problems.random_pairs(12, 30, power)


def one_round(calls, *_, **__):
    return common.interleaved(calls, rounds=1, warm_up=0)


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Gives a script with some of its names replaced. It writes only into a temporary folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(common, "RESULTS", tmp_path)
    monkeypatch.setattr(problems, "interleaved", one_round)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)

    def load(name, *arguments, **replacements):
        module = importlib.import_module(f"benchmarks.{name}")
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        small = {
            "random_pairs": few_pairs,
            "interleaved": one_round,
        }
        for key, value in ({key: value for key, value in small.items() if hasattr(module, key)} | replacements).items():
            monkeypatch.setattr(module, key, value)
        return module

    return load


def saved(name):
    return json.loads(Path(f"{name}.json").read_text())


@pytest.mark.parametrize("name", MODULES)
def test_a_script_can_be_imported(name):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in PEERS:
            raise
        pytest.skip(f"needs {error.name}")
    assert module.__doc__


@pytest.mark.slow
def test_speed(script, capsys):
    script("speed", "standard", "transport", "potential_gradient", "loss", "scaling").main()
    assert capsys.readouterr().out.count("×") == 7


def test_gpu(script, capsys):
    graphs = {"easy": ("2x0e+1x1o", 12, 1, 1e9), "hard": ("2x0e+1x1o", None, 1, 0)}
    script("layers.gpu", "--device", "cpu", GRAPHS=graphs).main()
    printed = capsys.readouterr().out
    assert printed.count(": met") == printed.count(": MISSED") == printed.count("psi_sorted / psi_raw") == 2


def test_operators(script):
    script("layers.operators").main()
    assert 0 < saved("operators")["prepared"] < saved("operators")["raw"]


def test_threads(script):
    script("layers.threads").main()
    assert saved("threads")["5,000 nodes"]["plain_over_openmp"] > 0


def test_large_graphs(script):
    module = script("graphs.large_graphs")
    script("graphs.large_graphs", measure=lambda kind, _, measure=module.measure: measure(kind, 160)).main()
    assert saved("large_graphs")["path"]["is_flat"]["ratio"] >= 0


@pytest.mark.slow
def test_frustration(script):
    module = script("surfaces.frustration", LABELS=(30,), WEIGHTS=(1.0,), SEEDS=(1,))
    script("surfaces.frustration", run=lambda *arguments, run=module.run: run(*arguments[:4], 0.01)).main()
    assert 0 < saved("frustration")["frustration"]["30 labels"]["mean"] < 180


@pytest.mark.slow
@needs_linux
def test_heat_scaling(script):
    module = script("surfaces.heat.scaling", SIZES={200: (20, 10)})
    script("surfaces.heat.scaling", torus=lambda *_, torus=module.torus: torus(20, 10))
    assert module.measure(200)["seconds"] > 0


@pytest.mark.slow
@needs_linux
def test_holonomy_scaling(script):
    module = script("holonomy.scaling")
    assert module.graph("band", 1000).num_edges == 2000
    script("holonomy.scaling", graph=lambda *_, graph=module.graph: graph("complete", 15))
    for call in (module.judge, module.layers):
        assert module.measure(call, "complete", 15)["megabytes"] >= 0


@pytest.mark.slow
def test_typed_targets(script):
    module = script("surfaces.typed_targets")
    mesh, chain = module.mesh(), module.chain()
    script(
        "surfaces.typed_targets", learn=partial(module.learn, epochs=1), mesh=lambda: mesh, chain=lambda: chain
    ).main()
    assert saved("typed_targets")["mesh_degrees"] < 90


@pytest.mark.slow
def test_least_squares(script, float64):
    module = script("sync.least_squares")
    script("sync.least_squares", complete=lambda *_, complete=module.complete: complete(4)).main(".", "training")
    assert saved("synchronization")["training"]["graphs"] == 32


@pytest.mark.slow
def test_the_papers_experiment_scores_every_case_and_runs_nothing_twice(script, shapes):
    for name in ("chair", "table"):
        shutil.copytree(shapes / name, f"data/{name}")
    arguments = "data", "runs", "--arms", "mvcnn", "--core-minutes", "0.001", "--results", "rows.jsonl"
    tiny = {"model": "mvcnn", "image_size": 8, "stored_views": 12, "hidden_channels": 4, "num_layers": 1}
    for _ in range(2):
        script("views.paper", *arguments, ARMS={"mvcnn": tiny}).main()
    (row,) = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert {"accuracy_3_views", "map_12_views", "accuracy_half_hidden", "map_noisy"} < row["scores"].keys()


def test_the_few_view_emvn_ignores_the_views_order_and_the_icosahedral_turns(script):
    model = script("views.few_view_emvn").FewViewEMVN(3, hidden_channels=4, num_layers=1).eval()
    rig = camera_rig("icosahedral")
    cameras = rig[[3, 17, 40]]
    images = torch.rand(3, 1, 8, 8)
    expected = model(view_graph(cameras, images)).descriptor
    torch.testing.assert_close(model(view_graph(cameras.flip(0) @ rig[9], images.flip(0))).descriptor, expected)
    assert not torch.allclose(model(view_graph(rig[[3, 17, 41]], images)).descriptor, expected)


@pytest.mark.slow
def test_demo(script, monkeypatch):
    module = script("views.demo", PICTURE=Path("upright.png"))
    monkeypatch.setattr(_demo.demo, "__kwdefaults__", {"objects": 2, "epochs": 1})
    tiny = TrainConfig(epochs=1, views=2, stored_views=2, image_size=8, hidden_channels=4, num_layers=1)
    monkeypatch.setattr(_demo, "TrainConfig", lambda **_: tiny)
    monkeypatch.setattr(_demo, "_tumble", lambda shapes, out, _: shutil.copytree(shapes / "chair/test", out))
    monkeypatch.setattr(module, "subprocess", SimpleNamespace(run=lambda command, check: cli.main(command[1:])))
    module.main()
    assert 0 <= saved("demo")["accuracy"] <= 100 and Path("upright.png").exists()


@pytest.mark.slow
def test_duplicates(script):
    script("views.duplicates", PLATES=2, WASHERS=3).main(["scratch"])
    assert saved("duplicates_parts")["plates"]["found"] == 2 and saved("duplicates_parts")["turned"]["found"] == 3


@pytest.mark.slow
def test_training(script, shapes, tmp_path):
    settings = {"epochs": 3, "views": 2, "stored_views": 2, "image_size": 8, "hidden_channels": 4, "num_layers": 1}
    assert script("views.training").objects_per_second(shapes, tmp_path / "run", **settings) > 0


@pytest.fixture
def lattices(script, monkeypatch):
    """The sampler in plain Python, since compiling it takes seconds."""
    module = script("holonomy.lattices", WARM_UP=0, SWEEPS=1, HITS=2)
    for name, function in list(vars(module).items()):
        if hasattr(function, "py_func"):
            monkeypatch.setattr(module, name, function.py_func)
    return module


@pytest.mark.slow
def test_wilson_loops_are_sampled_at_their_known_means(script, lattices):
    links = script("holonomy.lattices", BETAS=[2.0], WARM_UP=10, HITS=5).sample(6, 100, seed=0)
    # In two dimensions, a loop's mean is a ratio of Bessel functions to the power of its area.
    for area in (1, 2):
        assert lattices.wilson_loops(links, 1, area).mean() == pytest.approx((iv(2, 2) / iv(1, 2)) ** area, abs=0.03)
    plaquettes = script("holonomy.wilson").as_graph(links, frames=True).plaquettes[:, 0]
    torch.testing.assert_close(plaquettes, lattices.wilson_loops(links, 1, 1).flatten().float())


@pytest.mark.slow
def test_wilson_resumes(script, lattices):
    def run(seconds):
        sizes = ["--each", "1", "--large", "5", "--minutes", str(seconds / 60)]
        script("holonomy.wilson").main(["--loops", "1x2", "--out", ".", *sizes])
        return saved("wilson")["1x2"]["frames"]

    first = run(1e-6)
    assert (first["steps"], run(first["seconds"] + 1e-6)["steps"]) == (1, 2)
