import json

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from torsor_pyg import cli
from torsor_pyg._tasks import Objects, describe
from torsor_pyg.inference import Checkpoint, Index, _duplicates, align, find_duplicates
from torsor_pyg.inference._congruence import Comparison
from torsor_pyg.inference._surface import WIDTH_ERROR, Surface
from torsor_pyg.io._internal import read_arrays, write_arrays
from torsor_pyg.models import MVCNN, TorsorCNN

pytestmark = pytest.mark.slow

TURN = Rotation.from_rotvec([1.0, -2.0, 0.5]).as_matrix()
MIRROR = np.diag([1.0, 1.0, -1.0])


def plate(*stud):
    """A plate with a small stud. Off both middle lines, the stud makes it differ from its mirror image."""
    parts = [trimesh.creation.box((10, 6, 1)), trimesh.creation.box((0.2, 0.2, 0.2)).apply_translation([*stud, 0.6])]
    return trimesh.util.append_faces([part.vertices for part in parts], [part.faces for part in parts])


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    pos, face = plate(3, 1)
    finer, finer_face = trimesh.remesh.subdivide(pos, face)
    write_arrays(folder / "a.off", pos, face)
    write_arrays(folder / "copy.stl", finer @ TURN.T + 40, finer_face)
    write_arrays(folder / "larger.off", 1.05 * pos @ TURN - 2, face)
    write_arrays(folder / "mirrored.off", pos @ (TURN @ MIRROR).T, face)
    write_arrays(folder / "stud_moved.off", *plate(2.5, 1))
    write_arrays(folder / "stud_missing.off", pos[:8], face[:12])
    return folder


@pytest.fixture
def checkpoint():
    return Checkpoint(TorsorCNN(2, num_layers=1, hidden_channels=8).eval(), ["a", "b"], {"num_views": 4})


def names(pairs):
    return {(pair.object.stem, pair.match.stem) for pair in pairs}


def test_offsets_reach_the_nearest_point_of_any_triangle():
    random = np.random.default_rng(0)
    surface = Surface(random.normal(size=(40, 3)), np.array([random.permutation(40)[:3] for _ in range(37)]))
    points = random.normal(size=(50, 3)) / 2
    repeated = points.repeat(37, 0)
    nearest = trimesh.triangles.closest_point(np.tile(surface._triangles, (50, 1, 1)), repeated)
    expected = np.linalg.norm(nearest - repeated, axis=1).reshape(50, 37).min(1)
    np.testing.assert_allclose(np.linalg.norm(surface.offsets(points), axis=1), expected)
    enough = np.median(expected)
    rough = np.linalg.norm(surface.offsets(points, enough), axis=1)
    np.testing.assert_allclose(rough.clip(enough), expected.clip(enough))
    assert np.abs(surface.offsets(points + surface.offsets(points))).max() < 1e-12


def test_only_a_turned_moved_and_remeshed_copy_is_a_duplicate(checkpoint, parts, tmp_path, capsys):
    checkpoint.save(tmp_path / "model.pt")
    assert cli.main(["duplicates", str(tmp_path), str(parts), "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["object"], row["match"]) == (str(parts / "a.off"), str(parts / "copy.stl"))
    assert row["distance"] < 1e-5
    np.testing.assert_allclose(row["rotation"], TURN, atol=1e-5)
    np.testing.assert_allclose(row["shift"], [40, 40, 40], atol=1e-4)

    assert cli.main(["duplicates", str(tmp_path), str(parts / "a.off"), f"{parts}/../{parts.name}/a.off"]) == 0
    out, err = capsys.readouterr()
    assert out.split() == ["object", "match", "distance"] and "No duplicates" in err


def test_mirrors_sizes_and_small_differences_count_on_request(checkpoint, parts):
    def pairs(*stems, **options):
        return find_duplicates(checkpoint, [parts / f"{stem}.off" for stem in ("a", *stems)], **options)

    (mirrored,) = pairs("larger", "mirrored", mirrors=True)
    assert mirrored.mirrored and names([mirrored]) == {("a", "mirrored")}
    np.testing.assert_allclose(mirrored.rotation, TURN @ MIRROR, atol=1e-6)
    assert mirrored.shift.norm() < 1e-6
    (larger,) = pairs("larger", "mirrored", any_size=True, tolerance=1e-6)
    assert larger.scale == pytest.approx(1.05, rel=1e-6) and names([larger]) == {("a", "larger")}
    np.testing.assert_allclose(larger.shift, [-2, -2, -2], atol=1e-3)
    (near,) = pairs("stud_missing", tolerance=0.03)
    assert near.distance == pytest.approx(0.2 / 8.5, rel=0.02)  # A box's mean width is half the sum of its sides.
    with pytest.raises(ValueError, match="share of an object's width"):
        pairs(tolerance=1)


def ring_of(part, count, radius, height):
    angles = 2 * np.pi * np.arange(count) / count
    return [part.copy().apply_translation([radius * np.cos(a), radius * np.sin(a), height]) for a in angles]


@pytest.mark.parametrize("name", ["flange", "die"])
def test_a_symmetric_body_is_turned_until_its_one_small_detail_fits(name):
    def part(place):
        stud = trimesh.creation.box((0.4, 0.4, 0.4)).apply_translation(place)
        if name == "die":
            return trimesh.creation.box((10, 10, 10)).apply_translation([0, 0, -4]) + stud
        return trimesh.util.concatenate([trimesh.creation.cylinder(10, 2, 64), stud, *ring_of(stud, 7, 4, 0)])

    def fit(mesh, turn):
        pos, face = trimesh.remesh.subdivide(mesh.vertices, mesh.faces)
        moving = Surface(turn.apply(pos + random.uniform(-0.005, 0.005, pos.shape)), face)
        return Comparison(moving, fixed, 0.005, any_size=False).find_fit(np.zeros((0, 3, 3)))

    random = np.random.default_rng(0)
    original = part([1, 3, 1.2])
    fixed = Surface(np.array(original.vertices), np.array(original.faces))
    for turn in Rotation.random(4, rng=0):
        np.testing.assert_allclose(fit(original, turn).motion.rotation[0], turn.inv().as_matrix(), atol=0.02)
    assert fit(part([1, 4, 1.2]), turn) is None


def test_no_rotation_changes_the_widths_of_a_needle_or_a_sheet_by_more_than_is_allowed_for():
    for extents in ([1, 1e-3, 1e-3], [1, 1, 0]):
        points = np.random.default_rng(0).random((200, 3)) * extents
        surfaces = [Surface(turn.apply(points), np.zeros((0, 3), int)) for turn in Rotation.random(20, rng=0)]
        assert np.ptp([surface.widths for surface in surfaces], axis=0).max() < WIDTH_ERROR * surfaces[0].size / 2


def test_every_pair_of_a_large_group_of_point_clouds_is_listed_also_if_few_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_duplicates, "_KEPT_TRIANGLES", 0)
    cloud = np.random.default_rng(0).normal(size=(30, 3)) * [3, 2, 1]
    for number in range(7):
        write_arrays(tmp_path / f"{number}.ply", cloud @ np.linalg.matrix_power(TURN, number), np.zeros((0, 3), int))
    assert len(find_duplicates(Checkpoint(MVCNN(2, num_layers=1), ["a", "b"], {"num_views": 1}), tmp_path)) == 21


def test_a_query_is_laid_on_a_similar_object_of_another_size(checkpoint, shapes, tmp_path, capsys):
    query = shapes / "chair/test/chair_test_000.off"
    pos, face = read_arrays(query)
    write_arrays(match := tmp_path / "stretched.off", (pos * [7, 7.5, 7]) @ TURN.T - 3, face)
    Index.build(checkpoint, match).save(tmp_path / "a.index")
    assert cli.main(["retrieve", str(tmp_path / "a.index"), "--query", str(query), "--align", "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(row["rotation"], TURN, atol=0.03)
    assert 1e-3 < row["distance"] < 0.02

    match.unlink()
    with pytest.raises(ValueError, match="no file"):
        align(checkpoint, {query: [match]})
    with pytest.raises(ValueError, match="model of meshes"):
        align(Checkpoint(MVCNN(2, in_channels=3, depth=False), ["a", "b"], {"kind": "photos"}), {query: [query]})


def test_the_features_alone_guess_the_rotation_also_of_a_mirror_image(shapes, tmp_path):
    pos, face = read_arrays(shapes / "chair/test/chair_test_000.off")
    for name, matrix in (("a", TURN.T), ("b", np.eye(3)), ("c", TURN @ np.diag([-1, 1, 1]) @ TURN.T)):
        write_arrays(tmp_path / f"{name}.off", pos @ matrix.T, face)
    torch.manual_seed(0)
    checkpoint = Checkpoint(TorsorCNN(2, num_layers=1, hidden_channels=8), ["a", "b"], {"num_views": 32})
    described = describe(checkpoint.model, Objects(checkpoint, tmp_path), mirrors=True)
    for moving, fixed, expected in ((0, 2, TURN), (1, 4, TURN)):
        assert np.sum(described.guess_rotations(moving, fixed)[:2] * expected, (1, 2)).max() > 2.9
