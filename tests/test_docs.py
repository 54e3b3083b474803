import cmath
import importlib
import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient

from torsor_pyg import cli
from torsor_pyg._tasks import _defaults

from .pictures import photograph, save, tiny_encoder

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCKS = {
    name: [
        block
        for block in re.findall(r"^```(\S*)\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)
        if block[0] not in ("text", "{toctree}")
    ]
    for name, path in PAGES.items()
}


@pytest.fixture
def workplace(shapes, tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    for name in ("chair", "table"):
        shutil.copytree(shapes / name, tmp_path / "data/ModelNet10" / name)
        shutil.copytree(shapes / name / "train", tmp_path / "shapes" / name)
        for mesh in sorted((shapes / name / "train").iterdir())[:3]:
            _, image = photograph(mesh, tmp_path / "photos" / name / mesh.stem, "images.txt", 3)
            for number, view in enumerate(image):
                save(tmp_path / "views" / name / f"{mesh.stem}_v{number}.png", view)
    for name, number in itertools.product(("cow", "cup"), (1, 2, 6)):
        folder = tmp_path / "ETH-80" / name / ("test" if number > 5 else "train") / f"{name}{number}/images"
        for angles in ("066-027", "090-045"):
            save(folder / f"{name}{number}-{angles}.jpg", torch.rand(3, 8, 8), "RGB")
    monkeypatch.setattr(_defaults, "PICTURE_ENCODER", tiny_encoder("dinov2", tmp_path / "encoder"))
    shutil.copy(shapes / "chair/test/chair_test_000.off", tmp_path / "query.off")
    write_helix(tmp_path / "protein.pdb")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def write_helix(path):
    """A made-up backbone of twelve residues. Each atom has its distance from the axis, its angle and its height."""
    atoms = {"N": (1.6, -0.5, -0.9), "CA": (2.3, 0, 0), "C": (1.7, 0.5, 1.1)}
    lines = []
    for residue in range(1, 13):
        for name, (radius, angle, height) in atoms.items():
            place = cmath.rect(radius, angle + 1.745 * residue)
            xyz = f"{place.real:8.3f}{place.imag:8.3f}{height + 1.5 * residue:8.3f}"
            lines.append(f"ATOM  {len(lines) + 1:5}  {name:3} ALA A{residue:4}    {xyz}  1.00  0.00{name[0]:>12}\n")
    path.write_text("".join(lines))


def run_command(program, *arguments):
    if program == "torsor":
        assert cli.main([*arguments, *["--epochs", "1", "--batch-size", "4"] * (arguments[0] == "train")]) == 0
    elif program == "pip":  # Without the dependencies, which `make install-check` covers.
        source = shutil.copytree(
            ROOT, "clone", ignore=shutil.ignore_patterns(".*", "build", "data", "runs", "*.egg-info", "__pycache__")
        )
        alone = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", "../site"]
        subprocess.run([sys.executable, "-m", "pip", *arguments, *alone], cwd=source, check=True)
        assert Path("site/torsor_pyg/py.typed").exists() and Path("site/bin/torsor").exists()
    elif arguments == ("demo",):  # The demo itself has a test of its own.
        planned = subprocess.run([program, "--dry-run", "demo"], cwd=ROOT, capture_output=True, text=True, check=True)
        assert ".venv/bin/torsor demo" in planned.stdout.splitlines()
    else:  # What CI itself runs.
        assert shlex.join([program, *arguments]) in (ROOT / ".ci/run").read_text().splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_a_pages_code_runs_and_its_assertions_hold(page, workplace):
    scope = {"__name__": "__main__"}
    assert any("assert" in code for _, code in BLOCKS[page])
    for language, code in BLOCKS[page]:
        if language == "sh":
            for line in code.splitlines():
                run_command(*shlex.split(line, comments=True))
        else:
            exec(compile(code, page, "exec"), scope)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_between_pages_lead_somewhere():
    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


def test_the_map_of_the_paper_names_real_code_and_tests():
    text = PAGES["paper.md"].read_text().partition("## Item by item")[2]
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert "Definition 4.5" in text
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
    for package, name in re.findall(r"`(\w+)\.(\w+)`", text):
        assert name in importlib.import_module(f"torsor_pyg.{package}").__all__
