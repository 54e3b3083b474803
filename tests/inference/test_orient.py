"""Up, levelling and confidence. The stored model of release 0.2 knows z-up chairs and tables, and needs no training."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from torsor_pyg import cli
from torsor_pyg._tasks import Objects, Reading, TrainConfig, describe, topples
from torsor_pyg._tasks._familiar import Known, get_to_know
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.inference import Checkpoint, Index, Orientation, _orient, evaluate, orient
from torsor_pyg.inference._internal import RunFolder
from torsor_pyg.inference._level import Flats
from torsor_pyg.io._internal import read_arrays, write_arrays
from torsor_pyg.plot import plot_orientations, plot_retrieval, plot_segmentation

from ..nn.test_rotation_density import bump

V2 = Path(__file__).parents[1] / "release" / "v2"
CHAIR = V2 / "shapes/chair/train/chair_train_000.off"
TABLE = V2 / "shapes/table/train/table_train_000.off"
Z_TO_Y = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
TUMBLE = Rotation.from_rotvec([0.9, -1.7, 0.5]).as_matrix()
EYE = np.eye(3)


def turn(axes, *degrees):
    return Rotation.from_euler(axes, degrees if len(axes) > 1 else degrees[0], degrees=True).as_matrix()


def copy(source, path, rotation=EYE):
    pos, face = read_arrays(source) if isinstance(source, Path) else (source.vertices, source.faces)
    write_arrays(path, pos @ rotation.T, face)
    return path


def egg():
    return trimesh.creation.icosphere(3).apply_scale([1, 1.3, 2])


@pytest.fixture
def old():
    return Checkpoint.load(V2 / "upright")


@pytest.fixture
def new(old):
    old.views["up"] = "z"
    return old


@pytest.fixture
def believing(new, monkeypatch):
    """Orients a file with a density that has equal peaks at these rotations, and views that have those."""

    def answer(path, peaks, views=None, **options):
        density = 30 * bump(torch.tensor(np.array(peaks)).mT).sum(0)
        own = density.expand(4, -1) if views is None else 30 * bump(torch.tensor(np.array(views)).mT)
        reading = Reading(density, own, torch.ones(new.model.irreps.dim).double(), 4, True)
        monkeypatch.setattr(_orient, "readings", lambda _, graphs: ([reading] for _ in graphs))
        return orient(new, path, **options)[path]

    return answer


@pytest.mark.parametrize(
    ("name", "up", "standing"),
    [("a.glb", None, Z_TO_Y), ("a.glb", "x", Z_TO_Y), ("a.obj", "y", Z_TO_Y), ("a.ply", "-y", Z_TO_Y.T)],
)
def test_each_file_is_stood_along_its_own_up(name, up, standing, new, tmp_path):
    path = copy(CHAIR, tmp_path / name, TUMBLE)
    np.testing.assert_allclose(orient(new, path, up=up)[path].rotation.numpy() @ TUMBLE, standing, atol=1e-5)
    copy(CHAIR, path, standing)
    assert np.array_equal(orient(new, path, up=up)[path].rotation, EYE)


def test_a_folder_of_mixed_formats_has_the_views_and_the_scores_of_a_uniform_one(new, tmp_path):
    for number, source in enumerate((CHAIR, TABLE)):
        copy(source, tmp_path / f"z/test/{number}.off")
        copy(source, tmp_path / f"mixed/test/{number}.{['off', 'glb'][number]}", [EYE, Z_TO_Y][number])
        copy(source, tmp_path / f"y/test/{number}.{['obj', 'glb'][number]}", Z_TO_Y)
    plain, mixed = (new.test_split(tmp_path / name, log=False) for name in ("z", "mixed"))
    assert evaluate(new.model, mixed) == evaluate(new.model, plain)
    new.views["up"] = "y"
    for dataset in (mixed, new.test_split(tmp_path / "y", log=False)):
        for found, expected in zip(dataset, plain, strict=True):
            assert torch.equal(found.basis, expected.basis) and (found.image - expected.image).abs().mean() < 1e-4


def test_the_cache_tells_the_ups_apart_and_other_values_are_refused(tmp_path):
    copy(CHAIR, tmp_path / "chair/a.off")
    z, y = (MeshMultiView(tmp_path, None, 2, rotated=False, up=up, log=False)[0].image for up in "zy")
    assert not torch.equal(z, y)
    with pytest.raises(ValueError, match="up must be one of 'x', 'y'"):
        TrainConfig(up="Y")


def test_features_for_alignment_stay_in_the_files_axes(old, tmp_path):
    path = copy(CHAIR, tmp_path / "a.glb")
    raw = describe(old.model, Objects(old, path)).features
    old.views["up"] = "z"
    assert torch.cosine_similarity(describe(old.model, Objects(old, path)).features, raw) > 0.7


def test_a_stored_model_answers_in_its_training_files_axes_until_it_is_told_their_up(old, tmp_path):
    path = copy(CHAIR, tmp_path / "a.glb", TUMBLE)
    old.save(tmp_path / "again.pt")
    with pytest.warns(UserWarning, match="--up z"):
        rotation, _ = orient(Checkpoint.load(tmp_path / "again.pt"), path)[path]
    np.testing.assert_allclose(rotation.numpy() @ TUMBLE, EYE, atol=1e-5)
    np.testing.assert_allclose(orient(old, path, up="z")[path].rotation.numpy() @ TUMBLE, Z_TO_Y, atol=1e-5)


@pytest.mark.filterwarnings("ignore:This model does not know")
@pytest.mark.parametrize("name", ["a.glb", "a.obj"])
@pytest.mark.parametrize("lying", [TUMBLE, turn("z", 90), EYE])
def test_a_stored_model_of_files_with_y_up_still_gives_y_up(name, lying, new, believing, tmp_path):
    new.views["up"] = None
    path = copy(CHAIR, tmp_path / name, lying @ Z_TO_Y)
    np.testing.assert_allclose(believing(path, [turn("xz", 2, 1) @ lying.T]).rotation, lying.T, atol=1e-5)


def test_a_stored_index_and_an_unfinished_run_go_on_taking_files_as_they_are(tmp_path):
    index = Index.load(V2 / "shapes.index")
    index.save(tmp_path / "again.index")
    paths = [copy(CHAIR, tmp_path / name) for name in ("a.glb", "a.off")]
    glb, off = Index.load(tmp_path / "again.index").search(paths).values()
    assert glb == pytest.approx(off, abs=1e-3)
    config = RunFolder(V2 / "unfinished").read_config()
    assert config["up"] is config["defaults"]["up"] is None


@pytest.mark.parametrize("cloud", [False, True])
def test_an_answer_is_levelled_and_squared_by_the_flat_faces(cloud, believing, tmp_path):
    pos, face = read_arrays(CHAIR)
    write_arrays(path := tmp_path / "a.ply", pos @ TUMBLE.T, face[:0] if cloud else face)
    guess = turn("xyz", 3, -2, 4) @ TUMBLE.T
    found = believing(path, [guess]).rotation.numpy() @ TUMBLE
    np.testing.assert_allclose(found[2] if cloud else found, EYE[2] if cloud else EYE, atol=1e-7)
    np.testing.assert_allclose(believing(path, [guess], level=False).rotation, guess, atol=1e-7)


def test_a_stool_with_a_sloping_seat_is_levelled_by_its_feet():
    pos, face = read_arrays(TABLE)
    pos = pos + np.outer(0.1 * pos[:, 0] * (pos[:, 2] > -0.2), [0, 0, 1])
    assert Flats(pos, face).stands(EYE[2], turn("y", 4)[2])
    np.testing.assert_allclose(Flats(pos, face).level(turn("y", -1), EYE[0])[2], EYE[2], atol=1e-4)


def test_what_has_no_flat_face_is_not_levelled(believing, tmp_path):
    guess = turn("x", 4) @ TUMBLE.T
    np.testing.assert_allclose(believing(copy(egg(), tmp_path / "a.ply", TUMBLE), [guess]).rotation, guess, atol=1e-7)


def test_what_stands_is_left_alone_however_it_faces_and_a_slight_tilt_is_not(believing, tmp_path):
    error = turn("x", 3)
    assert np.array_equal(believing(copy(egg(), tmp_path / "egg.ply"), [error]).rotation, EYE)
    assert np.array_equal(believing(CHAIR, [turn("x", 180), EYE]).rotation, EYE)

    path = copy(CHAIR, tmp_path / "a.ply", turn("z", 50))
    found = believing(path, [error @ turn("z", -48)])
    assert np.array_equal(found.rotation, EYE) and found.confidence < 0.01 and found.up_confidence > 0.99
    found = believing(path, [error @ turn("z", -48)], face_forward=True)
    np.testing.assert_allclose(found.rotation, turn("z", -50), atol=1e-7)

    copy(CHAIR, path, turn("y", 1))
    np.testing.assert_allclose(believing(path, [error]).rotation, turn("y", -1), atol=1e-7)


def test_three_ways_to_face_get_a_third_each_and_leave_up_sure(believing):
    found = believing(CHAIR, [turn("z", degrees) for degrees in (0, 120, 240)])
    assert (found.confidence, found.up_confidence) == pytest.approx((1 / 3, 1), abs=0.005)
    assert len(found) == 2 and Orientation(*found).up_confidence == found.confidence


def test_confidence_falls_where_the_views_disagree_or_the_object_would_topple(new, believing, tmp_path):
    split = [EYE, turn("x", 180), turn("x", 90), turn("y", 90)]
    assert believing(CHAIR, [EYE], split).up_confidence == pytest.approx(0.5, abs=0.01)

    assert topples(*read_arrays(copy(CHAIR, tmp_path / "a.ply", turn("x", 180)))) and not topples(*read_arrays(CHAIR))
    examples = torch.zeros(1, new.model.irreps.dim)
    for rest, expected in ((True, 0.5), (False, 1)):
        new.model.head.known = Known(examples, 2.0, examples[:0], 2.0, rest)
        assert believing(CHAIR, [turn("x", 180)]).up_confidence == pytest.approx(expected, abs=0.01)


def test_the_command_copies_a_stranger_unturned_and_lists_it(new, tmp_path, capsys):
    shutil.copytree(V2 / "shapes", tmp_path / "shapes")
    config = TrainConfig(orient=True, views=4, stored_views=4, validation=0, test=False)
    stranger = copy(trimesh.creation.torus(1, 0.1), tmp_path / "in/ring.ply", TUMBLE)
    chair = copy(V2 / "shapes/chair/test/chair_test_000.off", tmp_path / "in/chair.ply", TUMBLE)
    before = orient(new, tmp_path / "in")
    new.model.head.known = get_to_know(new.model, load_splits(tmp_path / "shapes", config, None, log=False).training)
    new.save(tmp_path / "model.pt")
    assert new.model.head.known.rest

    command = ["orient", str(tmp_path / "model.pt"), str(tmp_path / "in"), "--format", "json", "--out"]
    assert cli.main([*command, str(tmp_path / "out")]) == 0
    printed = capsys.readouterr()
    known, unknown = json.loads(printed.out)
    assert known["up_confidence"] == pytest.approx(before[chair].up_confidence) and not known["doubtful"]
    assert unknown["up_confidence"] < 0.8 * before[stranger].up_confidence and unknown["doubtful"]
    assert "ring.ply" in printed.err and "chair.ply" not in printed.err
    assert (tmp_path / "out/ring.ply").read_bytes() == stranger.read_bytes()
    assert (tmp_path / "out/chair.ply").read_bytes() != chair.read_bytes()
    assert cli.main([*command, str(tmp_path / "no"), "--min-confidence", "60"]) == 1


def test_pictures_show_each_file_with_its_own_up(tmp_path):
    def pictures(path, **up):
        figures = plot_retrieval({path: {}}, **up), plot_orientations({path: Orientation(torch.tensor(EYE), 1)}, **up)
        return np.array([axes.images[0].get_array() for figure in figures for axes in figure.axes])

    expected = pictures(CHAIR)
    assert abs(pictures(copy(CHAIR, tmp_path / "a.glb", Z_TO_Y)) - expected).mean() < 1e-3
    assert abs(pictures(copy(CHAIR, tmp_path / "a.obj", Z_TO_Y), up="y") - expected).mean() < 1e-3

    cloud = Data(pos=torch.rand(50, 3) * torch.tensor([9, 1, 3]))
    heights = plot_segmentation(cloud, torch.zeros(50).long(), up="y").axes[0].collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(np.sort(heights), (cloud.pos[:, 1] - cloud.pos[:, 1].mean()).sort()[0], atol=1e-6)


def test_other_commands_take_up_and_an_index_keeps_its_own(new, tmp_path, capsys):
    new.save(model := tmp_path / "model.pt")
    query = copy(CHAIR, tmp_path / "in/a.obj", Z_TO_Y)
    index = tmp_path / "a.index"
    assert cli.main(["retrieve", str(model), str(query.parent), "--up", "y", "--save-index", str(index)]) == 0
    assert Index.load(index).checkpoint.views["up"] == "y"
    assert cli.main(["retrieve", str(index), "--query", str(query), "--up=-y"]) == 1
    assert "with y up" in capsys.readouterr().err
