import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import trimesh
from torch_geometric.data import Data

from torsor_pyg.datasets import MeshMultiView, ModelNetMultiView
from torsor_pyg.datasets._kinds import _meshes
from torsor_pyg.io import read_mesh
from torsor_pyg.potentials import validate
from torsor_pyg.render import camera_rig, render_views


@pytest.fixture
def root(shapes, tmp_path):
    for name in ("table", "chair", "mug"):
        shutil.copytree(shapes / name, tmp_path / "tree" / name)
    return tmp_path / "tree"


@pytest.fixture
def rendered(monkeypatch):
    """The files that have been rendered."""
    paths, read = [], _meshes.read_arrays
    monkeypatch.setattr(_meshes, "read_arrays", lambda path: paths.append(path.name) or read(path))
    return paths


def test_items_are_plain_view_graphs_in_sorted_order(root):
    for stray in (".DS_Store", "chair/train/._chair.off", "chair/train/notes.txt", "__MACOSX/chair/train/a.off"):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        (root / stray).write_text("junk")
    dataset = ModelNetMultiView(root.parent, num_views=5)
    data = dataset[7]
    assert type(data) is Data and set(data.keys()) == {
        "image",
        "sensor_frame",
        "edge_index",
        "edge_psi",
        "y",
        "num_nodes",
    }
    assert data.image.shape == (5, 1, 32, 32) and data.image.dtype == torch.float32 and not data.image[:, :, 0, 0].any()
    assert dataset.classes == ["chair", "mug", "table"] and dataset.paths == sorted(dataset.paths)
    assert [int(item.y) for item in dataset] == dataset.labels.tolist() == [0] * 6 + [1] * 6 + [2] * 6
    assert len(ModelNetMultiView(root, "10", False)) == 6 and dataset[6:].labels[0] == 1
    validate(data)
    assert torch.equal(pickle.loads(pickle.dumps(dataset))[7].image, data.image) and len(pickle.dumps(dataset)) < 20_000


def test_a_class_without_test_objects_keeps_its_number(root):
    shutil.rmtree(root / "chair" / "test")
    with pytest.warns(UserWarning, match="no objects of chair"):
        assert MeshMultiView(root, train=False).labels.tolist() == [1, 1, 2, 2]


def test_aligned_objects_are_seen_by_the_rig_itself(root):
    dataset = MeshMultiView(root, False, rig="ring", rotated=False, mode="both")
    expected = render_views(read_mesh(dataset.paths[2]), camera_rig("ring"), mode="both")
    assert (dataset[2].image - expected).abs().mean() < 1e-3
    assert (MeshMultiView(root, False, rig="ring", mode="both")[2].image - expected).abs().mean() > 0.02


def test_an_orientation_depends_on_the_seed_and_the_name_alone(root):
    state, before = torch.get_rng_state(), MeshMultiView(root, False, rig="ring")[-1].image
    assert torch.equal(state, torch.get_rng_state())
    shutil.rmtree(root / "chair")
    shutil.copy(root / "table/test/table_test_001.off", root / "table/test/table_test_002.off")
    *_, same, renamed = MeshMultiView(root, False, rig="ring")
    assert torch.equal(same.image, before) and not torch.equal(renamed.image, before)
    assert not torch.equal(MeshMultiView(root, False, rig="ring", seed=1)[-2].image, before)


def test_training_draws_views_and_orientations_with_their_own_potentials(root):
    dataset, whole = MeshMultiView(root, False, 3, stored_views=8), MeshMultiView(root, False, 8)[0]
    assert torch.equal(dataset.fixed_views(8)[0].image, whole.image)
    psi, seen = torch.zeros(8, 8, 3, 3).index_put(tuple(whole.edge_index), whole.edge_psi), set()
    for data in (dataset[0] for _ in range(20)):
        views = torch.cdist(data.image.flatten(1), whole.image.flatten(1)).argmin(1)
        torch.testing.assert_close(data.edge_psi, psi[tuple(views[data.edge_index])])
        seen |= set(views.tolist())
    assert len(seen) == 8
    assert [MeshMultiView(root, False, stored_views=stored)[0].num_nodes for stored in (8, 14)] == [8, 12]
    turned = MeshMultiView(root, False, rig="ring", stored_orientations=3)
    assert len({round(float(turned[0].image.double().sum()), 6) for _ in range(30)}) == 3


def test_stretched_copies_scale_the_files_axes_within_bounds_and_spare_evaluation(tmp_path):
    (tmp_path / "box").mkdir()
    trimesh.creation.box().export(tmp_path / "box/cube.off")
    views = {"rig": torch.eye(3)[None], "rotated": False, "image_size": 256}
    plain, ratios = MeshMultiView(tmp_path, None, **views)[0].image, set()
    for stretch in (0.01, 0.5):  # Each has a cache of its own.
        dataset = MeshMultiView(tmp_path, None, **views, stored_orientations=20, stretch=stretch)
        assert torch.equal(dataset.fixed_views(1)[0].image, plain)
    for covered in (dataset[0].image[0, 0] > 0 for _ in range(100)):
        width, height = int(covered.any(0).sum()), int(covered.any(1).sum())
        assert covered.sum() == width * height
        ratios.add(width / height)
    assert len(ratios) > 10 and 1 / 2.3 < min(ratios) < 0.8 and 1.25 < max(ratios) < 2.3


def test_filters_and_transforms_run_when_pyg_runs_them_and_are_never_stale(root):
    for label in (0, 2):
        dataset = MeshMultiView(
            root,
            pre_filter=lambda data, label=label: data.y == label,
            pre_transform=lambda data: data.update({"once": torch.rand(1)}),
            transform=lambda data: data.update({"each": torch.rand(1), "image": data.image.add_(1)}),
        )
        assert dataset.labels.tolist() == [int(data.y) for data in dataset] == [label] * 6
        assert dataset[0].once == dataset[0].once and dataset[0].each != dataset[0].each and dataset[0].image.min() == 1


@pytest.mark.parametrize(
    "change",
    [{"num_views": 5}, {"seed": 1}, {"image_size": 16}, {"mode": "shaded"}, {"rig": "icosahedron"}, {"rotated": False}],
    ids=str,
)
def test_the_cache_is_keyed_by_every_parameter(root, rendered, change):
    first = MeshMultiView(root, False)[0].image
    same = MeshMultiView(root, False, neighbors=2, image_size=np.int64(32))
    assert torch.equal(same[0].image, first) and len(rendered) == 6
    assert not torch.equal(MeshMultiView(root, False, **change)[0].image, first) and len(rendered) == 12


def test_a_corrupt_mesh_is_named_and_the_build_resumes(root, rendered):
    path = root / "table/train/table_train_004.off"
    good = path.read_text()
    for content in (good[:200], "OFF\n3 1 0\n0 0 0\n0 0 0\n1 1 1\n3 0 1 2\n"):
        path.write_text(content)
        with pytest.raises(ValueError, match=r"table_train_004\.off"):
            MeshMultiView(root)
    path.write_text(good)
    rendered.clear()
    assert len(MeshMultiView(root)) == 18
    assert set(rendered) - {"table_train_005.off"} == {"table_train_004.off"}


def test_two_builds_at_once_agree(root, rendered, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        built = list(pool.map(MeshMultiView, [root, root]))
    alone = MeshMultiView(root, cache_dir=tmp_path / "elsewhere")
    assert all(torch.equal(a.image, b.image) for dataset in built for a, b in zip(dataset, alone, strict=True))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"num_views": 0}, "whole number from 1"),
        ({"num_views": 2.5}, "whole number from 1"),
        ({"stored_orientations": 2, "rotated": False}, "all be the same"),
        ({"stretch": 0.2}, "stored_orientations to 2"),
        ({"stretch": 25, "stored_orientations": 2}, "0.25 for a quarter"),
        ({"stretch": "0.3", "stored_orientations": 2}, "one number"),
        ({"stretch": True, "stored_orientations": 2}, "one number"),
        ({"num_views": 9, "stored_views": 4}, "4 stored views"),
        ({"rig": torch.eye(3)[None], "num_views": 2}, "1 cameras"),
        ({"rig": torch.ones(2, 3, 3)}, "not in SO3"),
        ({"train": "test"}, "True or False"),
        ({"stored_views": 9, "num_views": 2, "pre_transform": print}, "Use transform"),
        ({"name": "20"}, "'10' or '40'"),
        ({"cache_dir": os.devnull}, "cache_dir"),
    ],
)
def test_bad_arguments_are_refused(root, options, advice):
    with pytest.raises(ValueError, match=advice):
        ModelNetMultiView(root, **options)


def test_the_name_chooses_between_two_trees(root):
    shutil.copytree(root, root.parent / "ModelNet40", ignore=shutil.ignore_patterns("mug"))
    root.rename(root.parent / "ModelNet10")
    assert [ModelNetMultiView(root.parent, name, False).num_classes for name in (None, "10", "40")] == [3, 3, 2]
    with pytest.raises(ValueError, match="holds ModelNet10, not ModelNet40"):
        ModelNetMultiView(root.parent / "ModelNet10", "40")
    with pytest.raises(ValueError, match="several datasets"):
        MeshMultiView(root.parent)


@pytest.mark.parametrize(
    "layout", ["{split}/{kind}/{name}.off", "wrapper/{kind}/{split}ing/{name}.OFF", "{kind}/{split}/{name}/model.off"]
)
def test_split_folders_in_any_place_give_the_same_splits(root, tmp_path, layout):
    for path in root.glob("*/*/*.off"):
        target = tmp_path / "other" / layout.format(kind=path.parts[-3], split=path.parts[-2].title(), name=path.stem)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    for train in (True, False, None):
        moved, plain = (MeshMultiView(tree, train, rig="ring", rotated=False) for tree in (tmp_path / "other", root))
        assert moved.classes == plain.classes and torch.equal(moved.labels, plain.labels)
        assert sorted(data.image.sum() for data in moved) == sorted(data.image.sum() for data in plain)


def test_without_split_folders_a_fifth_of_each_class_is_the_test_split(root, tmp_path):
    for name in ("chair", "mug"):
        shutil.copytree(root / name / "train", tmp_path / "flat" / name)
    (tmp_path / "flat/mug/loop").symlink_to(tmp_path / "flat")
    train, test, both = (MeshMultiView(tmp_path / "flat", choice, 2) for choice in (True, False, None))
    assert test.labels.tolist() == [0, 1] and sorted(train.paths + test.paths) == both.paths and len(both) == 12
    with pytest.raises(ValueError, match="no class folder"):
        MeshMultiView(tmp_path / "flat/chair")
    shutil.copytree(root / "mug/test", root / "mug/val")
    with pytest.warns(UserWarning, match="Skipped 2 objects outside"):
        assert len(MeshMultiView(root, num_views=2)) == 18


def test_trains_are_a_class_twins_stay_together_and_other_formats_are_counted(root, tmp_path):
    for path in root.glob("[cm]*/train/*.off"):
        folder = tmp_path / "toys" / path.parts[-3].replace("chair", "train")
        folder.mkdir(parents=True, exist_ok=True)
        for suffix in (".off", ".OFF"):
            shutil.copy(path, folder / f"{path.stem}{suffix}")
    (folder / "other.fbx").touch()
    with pytest.warns(UserWarning, match="Skipped 1 meshes in formats that cannot be read"):
        train, test = (MeshMultiView(tmp_path / "toys", choice, 2) for choice in (True, False))
    assert train.classes == ["mug", "train"] and len(test) == 4
    assert not {path.stem for path in train.paths} & {path.stem for path in test.paths}
