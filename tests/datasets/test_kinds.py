"""A kind of object owns its rules."""

import os
from collections import Counter

import numpy as np
import pytest
import torch

from torsor_pyg._tasks._splits import load_splits
from torsor_pyg.datasets import _kinds
from torsor_pyg.datasets._internal import Recipe, recipe_of
from torsor_pyg.datasets._recipe import rig_rotations
from torsor_pyg.datasets._sources import Source
from torsor_pyg.inference import Checkpoint, Index
from torsor_pyg.plot import plot_retrieval
from torsor_pyg.train import TrainConfig, fit

from ..pictures import photograph, save


class Stacks(Recipe):
    """An array of four grey views round a ring."""

    kind = "stacks"
    description = "stacks of views (.npy)"

    @classmethod
    def find(cls, folder):
        return [Source(path, (path,)) for path in folder.with_suffix([".npy"])]

    @classmethod
    def passed_over(cls, root, folders):
        return {"packed stacks": [path for folder in folders for path in folder.with_suffix([".npz"])]}

    @classmethod
    def thumbnail(cls, path, size):
        return np.load(path)[0] if path.suffix == ".npy" else None

    def __init__(self, num_views, image_size, neighbors):
        super().__init__(num_views, 4, 1, image_size, neighbors)
        self.settings = {"stacks": image_size}

    def views(self, source):
        return np.load(source.path)[None], rig_rotations("ring", 4)[None]


def test_a_new_kind_is_one_class_and_one_entry(tmp_path, monkeypatch):
    monkeypatch.setitem(_kinds.KINDS, Stacks.kind, Stacks)
    root = tmp_path / "stacks"
    for name, level in (("dark", 0.2), ("light", 0.8)):
        (root / name).mkdir(parents=True)
        for number in range(5):
            np.save(root / name / f"{number}.npy", np.full((4, 1, 16, 16), level + number / 50))
    (root / "dark/old.npz").touch()

    config = TrainConfig(epochs=1, image_size=16, hidden_channels=8, num_layers=1, validation=0)
    with pytest.warns(UserWarning, match="Skipped 1 packed stacks"):
        fit(root, tmp_path / "run", config, cache_dir=tmp_path / "cache", progress=False)
    checkpoint = Checkpoint.load(tmp_path / "run")
    assert checkpoint.views == {"kind": "stacks", "num_views": 4, "image_size": 16, "neighbors": None}
    matches = Index.build(checkpoint, root / "light").search(root / "dark/0.npy", 2)
    shown = plot_retrieval(matches).axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, 0.2)


@pytest.fixture(scope="module")
def folders(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    for name in ("chair", "mug"):
        for mesh in sorted((shapes / name / "train").iterdir())[:2]:
            photograph(mesh, root / "photos" / name / mesh.stem, "images.txt", 3)
            (root / "meshes" / name).mkdir(parents=True, exist_ok=True)
            (root / "meshes" / name / mesh.name).write_bytes(mesh.read_bytes())
            for number in range(4):
                save(root / "rendered" / name / f"{mesh.stem}_{number}.png", torch.rand(1, 8, 8))
    return root


MESHES = {"num_views": 12, "mode": "depth", "rig": "random", "rotated": True, "seed": 0, "up": "z"}
RING = {"rig": "ring", "direction": "clockwise"}
PICTURES = {"mode": "rgb", "masks": True, "elevation": None}
PHOTOS = PICTURES | {"num_views": 12, "unposed": True, "angles": None, "direction": None, "saw_masks": "all"}


@pytest.mark.parametrize(
    ("kind", "options", "views", "stored", "depth", "may_roll"),
    [
        ("meshes", {}, MESHES, (1, 48), True, True),
        ("meshes", {"stretch": 0.2, "step_views": 16}, MESHES, (3, 16), True, True),
        ("meshes", {"rig": "ring", "mode": "shaded"}, MESHES | {"rig": "ring", "mode": "shaded"}, (4, 12), False, True),
        ("meshes", {"rig": "ring", "rotated": False}, MESHES | {"rig": "ring", "rotated": False}, (1, 12), True, False),
        ("meshes", {"model": "emvn"}, MESHES | {"rig": "icosahedral", "num_views": 60}, (1, 60), True, True),
        ("photos", {}, PHOTOS, (2, 3), False, False),
        ("rendered", RING, RING | PICTURES | {"num_views": 4, "cameras": 4, "saw_masks": "none"}, (2, 4), False, False),
    ],
)
def test_each_kind_settles_a_runs_views(folders, kind, options, views, stored, depth, may_roll):
    splits = load_splits(folders / kind, TrainConfig(image_size=8, validation=0, **options), None, log=False)
    recipe = recipe_of(splits.training)
    assert splits.views == {"kind": kind, "image_size": 8, "neighbors": None} | views
    assert (recipe.orientations, recipe.stored) == stored
    assert recipe.depth == depth
    assert recipe.may_roll == may_roll


def test_a_run_walks_its_folder_once(folders, monkeypatch):
    listed = Counter()
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.update([path.name]) or listdir(path))
    (folders / "meshes/mug/handles/old").mkdir(parents=True, exist_ok=True)
    load_splits(folders / "meshes", TrainConfig(image_size=8, validation=0), None, log=False)
    assert listed["old"] == 1
