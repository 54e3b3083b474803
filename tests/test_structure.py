"""Private names and attributes stay inside their package, and those of other libraries inside ``_upstream``."""

import ast
import importlib
from collections import defaultdict
from pathlib import Path

import pytest

import torsor_pyg

PACKAGE = Path(torsor_pyg.__file__).parent
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in NAMED_TUPLE


def defined_in(tree):
    """The names that its classes define, or that their methods give to ``self``."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if getattr(node.value, "id", None) in ("self", "cls"):
                yield node.attr
        elif isinstance(node, ast.ClassDef):
            for member in node.body:
                for target in [member, getattr(member, "target", None), *getattr(member, "targets", [])]:
                    yield getattr(target, "name", getattr(target, "id", None))


def trespasses(sources):
    """Where a package uses a private attribute that it does not define. ``sources`` has each file's text by path."""
    trees = {path: ast.parse(text) for path, text in sources.items()}
    own = defaultdict(set)
    for path, tree in trees.items():
        own[path.parts[0]].update(defined_in(tree))
    return [
        f"{path}:{node.lineno} {node.attr}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own[path.parts[0]]
    ]


def test_no_package_uses_anothers_private_attributes():
    files = [path for path in PACKAGE.rglob("*.py") if path.name != "_upstream.py"]
    assert trespasses({path.relative_to(PACKAGE): path.read_text() for path in files}) == []


def test_the_search_finds_a_trespass():
    owner = "class A:\n    def __init__(self):\n        self._hidden = 1"
    sources = {Path("a/owner.py"): owner, Path("a/friend.py"): "x._hidden", Path("b/stranger.py"): "x._hidden = 2"}
    assert trespasses(sources) == ["b/stranger.py:1 _hidden"]


# The private names that another package needs from a public one. Move code in preference to adding one.
CROSSING = {
    "datasets": "",
    "groups": "",
    "inference": "",
    "io": "",
    "loader": "",
    "models": "",
    "nn": "CompleteGraphs weight_matrices",
    "plot": "saver",
    "potentials": "",
    "render": "draw",
    "reps": "",
    "sync": "fit_frames rotations_of weak_spots",
    "testing": "",
    "train": "train_run",
    "transforms": "check_frames_fit weld",
}


@pytest.mark.parametrize("package", CROSSING)
def test_a_public_package_offers_little_beside_what_it_promises(package):
    module = importlib.import_module(f"torsor_pyg.{package}")
    offered = {name for name in vars(module) if not name.startswith("_")}
    assert offered - set(module.__all__) <= set(CROSSING[package].split())
