import json
import shutil
from itertools import combinations

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from trimesh.creation import annulus, box, cylinder, icosphere

from benchmarks.views.duplicates import plate as drilled_plate
from torsor_pyg import cli
from torsor_pyg.inference import Checkpoint, _pairing, find_duplicates
from torsor_pyg.inference._congruence import Comparison
from torsor_pyg.inference._hull import CENTRE_DRIFT, WIDTH_ERROR, Hull
from torsor_pyg.inference._surface import Surface
from torsor_pyg.io._internal import read_arrays, write_arrays
from torsor_pyg.models import MVCNN
from torsor_pyg.plot import plot_duplicates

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


def names(pairs):
    return {(pair.object.stem, pair.match.stem) for pair in pairs}


def test_offsets_reach_the_nearest_point_of_any_triangle():
    random = np.random.default_rng(0)
    pos = random.normal(size=(40, 3))
    face = np.array([random.permutation(40)[:3] for _ in range(37)])
    surface = Surface(pos, face)
    triangles = (pos[face] - surface.centre) / surface.size
    points = random.normal(size=(50, 3)) / 2
    repeated = points.repeat(37, 0)
    nearest = trimesh.triangles.closest_point(np.tile(triangles, (50, 1, 1)), repeated)
    expected = np.linalg.norm(nearest - repeated, axis=1).reshape(50, 37).min(1)
    np.testing.assert_allclose(np.linalg.norm(surface.offsets(points), axis=1), expected)
    enough = np.median(expected)
    rough = np.linalg.norm(surface.offsets(points, enough), axis=1)
    np.testing.assert_allclose(rough.clip(enough), expected.clip(enough))
    assert np.abs(surface.offsets(points + surface.offsets(points))).max() < 1e-12


def arrays(mesh):
    return np.array(mesh.vertices), np.array(mesh.faces)


def copy_of(mesh, random, noise=5e-4):
    """Turned, moved, remeshed and a little rough."""
    size = Surface(*arrays(mesh)).size
    pos, face = trimesh.remesh.subdivide(*arrays(mesh), np.flatnonzero(random.random(len(mesh.faces)) < 0.5))
    return Rotation.random(rng=random).apply(pos + size * random.uniform(-noise, noise, pos.shape)) + 3, face


def fit(moving, fixed, tolerance=0.005):
    return Comparison(Surface(*moving), Surface(*fixed), tolerance, any_size=False).find_fit()


@pytest.fixture
def fits(monkeypatch):
    """The comparisons that were made."""
    made = []
    monkeypatch.setattr(_pairing, "Comparison", lambda *arguments: made.append(1) or Comparison(*arguments))
    return made


def test_only_a_turned_moved_and_remeshed_copy_is_a_duplicate(parts, capsys):
    assert cli.main(["duplicates", str(parts), "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["object"], row["match"]) == (str(parts / "a.off"), str(parts / "copy.stl"))
    assert row["distance"] < 1e-5
    np.testing.assert_allclose(row["rotation"], TURN, atol=1e-5)
    np.testing.assert_allclose(row["shift"], [40, 40, 40], atol=1e-4)
    expected = {"group": 1, "object_triangles": 24, "match_triangles": 96, "match_bytes": 84 + 50 * 96}
    assert row.items() >= (expected | {"materials_differ": False, "uvs_differ": False}).items()
    assert row["object_size"] == pytest.approx(8.5, rel=0.01)  # A box's mean width is half the sum of its sides.


def test_mirrors_sizes_and_small_differences_count_on_request(parts):
    def pairs(*stems, **options):
        return find_duplicates([parts / f"{stem}.off" for stem in ("a", *stems)], **options)

    (mirrored,) = pairs("larger", "mirrored", mirrors=True)
    assert mirrored.mirrored and names([mirrored]) == {("a", "mirrored")}
    np.testing.assert_allclose(mirrored.rotation, TURN @ MIRROR, atol=1e-6)
    assert mirrored.shift.norm() < 1e-6
    (larger,) = pairs("larger", "mirrored", any_size=True, tolerance=1e-6)
    assert larger.scale == pytest.approx(1.05, rel=1e-6) and names([larger]) == {("a", "larger")}
    np.testing.assert_allclose(larger.shift, [-2, -2, -2], atol=1e-3)
    (near,) = pairs("stud_missing", tolerance=0.03)
    assert near.distance == pytest.approx(0.2 / 8.5, rel=0.02)
    with pytest.raises(ValueError, match="share of an object's width"):
        pairs(tolerance=1)


def test_near_misses_come_last_and_have_no_group(parts, tmp_path, capsys):
    files = [str(parts / name) for name in ("a.off", "copy.stl", "stud_missing.off")]
    assert cli.main(["duplicates", *files, "--near", "0.03", "--format", "json", "--plot", f"{tmp_path}/a.png"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["group"], row["near_miss"]) for row in rows] == [(1, False), (None, True), (None, True)]
    assert (tmp_path / "a.png").exists()
    with pytest.raises(ValueError, match="from the tolerance"):
        find_duplicates(files, near=0.001)


def test_the_picture_turns_a_copy_like_the_first_of_its_group(parts):
    first, second = plot_duplicates(find_duplicates([parts / "a.off", parts / "copy.stl"])).axes
    assert np.abs(first.images[0].get_array() - second.images[0].get_array()).mean() < 1e-3
    assert "group 1, 2 files" in first.get_title() and "96 triangles" in second.get_title()


def test_the_picture_has_one_near_miss_for_a_whole_group(parts):
    pairs = find_duplicates([parts / name for name in ("a.off", "copy.stl", "stud_missing.off")], near=0.03)
    assert len(pairs) == 3 and sum("near miss" in axes.get_title() for axes in plot_duplicates(pairs).axes) == 1


def test_a_dangling_link_and_a_git_lfs_pointer_are_named_with_the_fix(parts, tmp_path):
    shutil.copy(parts / "a.off", tmp_path)
    (tmp_path / "c.glb").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    with pytest.raises(ValueError, match=r"c\.glb.*git lfs pull.*--skip-bad"):
        find_duplicates(tmp_path)
    (tmp_path / "b.off").symlink_to("gone.off")
    with pytest.raises(ValueError, match=r"b\.off.*--skip-bad"):
        find_duplicates(tmp_path)


def test_the_picture_has_a_gltfs_y_up(tmp_path):
    pictures = []
    for suffix, extents in (("off", (1, 2, 5)), ("glb", (1, 5, 2))):
        files = [tmp_path / f"{name}.{suffix}" for name in "ab"]
        for file in files:
            box(extents).export(file)
        pictures.append(plot_duplicates(find_duplicates(files)).axes[0].images[0].get_array())
    assert np.abs(pictures[0] - pictures[1]).mean() < 1e-3


def test_a_model_is_refused_by_name(parts, tmp_path, capsys):
    checkpoint = Checkpoint(MVCNN(2, num_layers=1), ["a", "b"], {})
    checkpoint.save(tmp_path / "model.pt")
    shutil.copy(parts / "a.off", tmp_path)
    for run in (tmp_path, tmp_path / "model.pt"):
        assert cli.main(["duplicates", str(run), str(parts)]) == 1
        assert "is a trained model" in capsys.readouterr().err
    with pytest.raises(TypeError, match="needs no model"):
        find_duplicates(checkpoint, parts)


def test_a_file_is_not_its_own_duplicate_through_a_link(parts, tmp_path, capsys):
    shutil.copy(parts / "a.off", tmp_path / "m.off")
    (tmp_path / "a_link.off").symlink_to("m.off")
    (tmp_path / "z_hard.off").hardlink_to(tmp_path / "m.off")
    assert cli.main(["duplicates", str(tmp_path), f"{tmp_path}/../{tmp_path.name}/m.off"]) == 0
    out, err = capsys.readouterr()
    assert out.split()[:2] == ["object", "match"] and out.count("\n") == 1 and "No duplicates" in err
    shutil.copy(parts / "a.off", tmp_path / "real.off")
    assert names(find_duplicates(tmp_path)) == {("m", "real")}


def test_a_mesh_with_no_extent_is_named_or_skipped(parts, tmp_path):
    write_arrays(tmp_path / "line.off", np.arange(9.0).reshape(3, 3), np.array([[0, 1, 2]]))
    with pytest.raises(ValueError, match=r"line\.off: none of its faces has any area.*skip_bad"):
        find_duplicates([tmp_path, parts / "a.off"])
    with pytest.warns(UserWarning, match="Skipped"):
        assert find_duplicates([tmp_path, parts / "a.off"], skip_bad=True) == []


def test_every_copy_is_found_among_plates_that_differ_in_their_holes(tmp_path):
    random = np.random.default_rng(0)
    for number in range(20):
        mesh = drilled_plate(random)
        write_arrays(tmp_path / f"{number}.off", *arrays(mesh))
        write_arrays(tmp_path / f"{number}.stl", *copy_of(mesh, random))
    pairs = find_duplicates(tmp_path)
    assert names(pairs) == {(str(number), str(number)) for number in range(20)}
    assert [pair.group for pair in pairs] == list(range(1, 21))


def test_copies_of_one_part_take_one_fit_each_at_most(tmp_path, fits):
    random = np.random.default_rng(0)
    washer = annulus(4, 8, 2) + box((1, 1, 1)).apply_translation([6, 0, 1])
    for number in range(12):
        write_arrays(tmp_path / f"{number}.off", *(arrays(washer) if number < 6 else copy_of(washer, random, 0)))
    pairs = find_duplicates(tmp_path)
    assert len(names(pairs)) == len(pairs) == 66 and {pair.group for pair in pairs} == {1} and len(fits) == 6
    for pair in pairs[::5]:
        moved = read_arrays(pair.object)[0] @ pair.rotation.numpy().T + pair.shift.numpy()
        kept = len(washer.vertices)
        np.testing.assert_allclose(moved[:kept], read_arrays(pair.match)[0][:kept], atol=1e-4)


def test_a_chain_of_nearly_equal_parts_is_one_group_with_only_its_true_pairs(tmp_path):
    """The tolerance is 0.048 to 0.049, and each end of a box moves by half of the difference."""
    extras = [0, 0.03, 0.085, 0.115, 0.2, 0.23]
    for number, extra in enumerate(extras):
        write_arrays(tmp_path / f"{number}.off", *arrays(box((10 + extra, 6, 3))))
    pairs = find_duplicates(tmp_path)
    assert names(pairs) == {(str(i), str(j)) for i, j in combinations(range(6), 2) if extras[j] - extras[i] < 0.095}
    assert {pair.group for pair in pairs} == {1}


BODIES = {
    "flange": (cylinder(10, 2, 64), [6, 1, 1], [7, 1, 1]),
    "square": (box((10, 10, 0.5)), [1, 3, 0.25], [1, 3.6, 0.25]),
    "shaft": (cylinder(2, 20, 48), [2, 0, 3], [2, 0, 4]),
    "nut": (cylinder(5, 4, 6), [1, 2, 2], [1, 3, 2]),
    "die": (box((10, 10, 10)), [1, 3, 5], [1, 4, 5]),
    "squat": (cylinder(5, 8, 64), [3, 1, 4], None),
    "ball": (icosphere(3, 5), [3, 4, 0], None),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_symmetric_body_is_turned_until_its_one_tiny_detail_fits(name):
    body, place, elsewhere = BODIES[name]
    stud = box([0.02 * Surface(*arrays(body)).size] * 3)  # It stands out by two tolerances.
    part = body + stud.copy().apply_translation(place)
    random = np.random.default_rng(0)
    assert fit(copy_of(part, random), arrays(part)) and fit(arrays(part), copy_of(part, random))
    if elsewhere:
        assert not fit(copy_of(part, random), arrays(body + stud.apply_translation(elsewhere)))


def test_faces_that_are_listed_twice_do_not_hide_a_copy(tmp_path):
    pos, face = plate(3, 1)
    write_arrays(tmp_path / "a.off", pos, face)
    write_arrays(tmp_path / "b.off", pos @ TURN, np.concatenate([face, *[face[[1, 4]]] * 9]))
    assert names(find_duplicates(tmp_path)) == {("a", "b")}


def test_a_pair_that_only_the_best_fit_brings_within_the_tolerance_is_found():
    """A stud of height h is h away by least squares, and h / 2 if the body gives way."""

    def studded(tolerances):
        height = tolerances * 0.005 * 9.5
        return arrays(box((10, 6, 3)) + box((0.2, 0.2, height)).apply_translation([1, 1, 1.5 + height / 2]))

    assert 0.004 <= fit(studded(1.6), arrays(box((10, 6, 3)))).distance <= 0.005
    assert not fit(studded(2.3), arrays(box((10, 6, 3))))


def sheet(place, radius):
    outer = np.array([[-5, -3, 0], [5, -3, 0], [5, 3, 0], [-5, 3, 0]])
    inner = [*place, 0] + radius * np.sign(outer)
    return np.vstack([outer, inner]), np.array(
        [face for i, j in zip(range(4), (1, 2, 3, 0), strict=True) for face in ([i, j, 4 + i], [j, 4 + j, 4 + i])]
    )


def test_a_small_hole_in_a_flat_sheet_is_seen():
    """The middle of a hole is its radius from the sheet, whose mean width is 8."""
    whole = sheet([0, 0], 0)
    for place in np.random.default_rng(0).uniform(-2, 2, (4, 2)):
        for tolerance in (0.005, 0.001):
            assert not fit(sheet(place, 1.25 * 8 * tolerance), whole, tolerance)
            assert fit(sheet(place, 0.8 * 8 * tolerance), whole, tolerance)


def bracket(thickness):
    return box((100, 100, thickness)) + box((thickness, 100, 50)).apply_translation([50, 0, 25])


THIN = {
    "rod": (cylinder(4, 500, 12), cylinder(5, 500, 12)),
    "sheet": (box((200, 200, 1)), box((200, 200, 2))),
    "foil": (box((1000, 800, 0.2)), box((1000, 800, 0.3))),
    "flat": (trimesh.Trimesh([[0, 0, 0], [9, 0, 0], [9, 9, 0], [0, 9, 0]], [[0, 1, 2], [0, 2, 3]]), box((9, 9, 0.04))),
    "tube": (annulus(19, 20, 300), annulus(18.5, 20, 300)),
    "bracket": (bracket(1), bracket(1.5)),
}


@pytest.mark.parametrize("name", THIN)
def test_thin_parts_differ_by_their_thickness_and_still_match_their_rough_copies(name, tmp_path):
    thin, thick = THIN[name]
    random = np.random.default_rng(0)
    write_arrays(tmp_path / "thin.off", *arrays(thin))
    write_arrays(tmp_path / "thick.off", *copy_of(thick, random, 0))
    assert [pair.group for pair in find_duplicates(tmp_path, near=0.005)] == [None]
    for _ in range(3):
        assert fit(copy_of(thin, random), arrays(thin))


def test_faces_with_no_area_are_no_walls():
    pos, face = arrays(box((10, 6, 0.5)))
    inside = np.random.default_rng(0).uniform(-1, 1, (200, 3)) * [5, 3, 0.2]
    specks = 8 + np.arange(200).repeat(3).reshape(-1, 3)
    surface = Surface(np.vstack([pos, inside]) @ TURN, np.vstack([face, specks]))
    thickness = surface.size * np.linalg.norm(surface.across(256, 1e-5, 0.125), axis=1)
    np.testing.assert_allclose(thickness[np.isfinite(thickness)], 0.5)
    assert np.isfinite(thickness).mean() > 0.8


def test_a_rod_matches_itself_with_other_facets():
    assert fit(arrays(cylinder(4, 500, 12)), arrays(cylinder(4, 500, 64)))


@pytest.mark.parametrize("extents", [[1, 1e-3, 1e-3], [1, 1, 0], [1, 0.7, 0.4]])
def test_a_turn_and_a_small_change_move_the_hull_by_no_more_than_is_allowed_for(extents):
    random = np.random.default_rng(0)
    points = (random.random((200, 3)) - 0.5) * extents
    hull = Hull.of(points)
    for turn, change in zip(Rotation.random(20, rng=0), [0, 0.01] * 10, strict=True):
        outwards = points / np.linalg.norm(points, axis=1, keepdims=True)
        other = Hull.of(turn.apply(points + change * outwards * np.sign(points[:, :1] + random.normal())))
        assert np.abs(other.widths - hull.widths).max() < 2 * change + WIDTH_ERROR * hull.widths.mean() / 2
        assert np.linalg.norm(other.centre - turn.apply(hull.centre)) < CENTRE_DRIFT * change + 5e-4


def test_every_pair_of_a_large_group_of_point_clouds_is_listed_also_if_few_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(_pairing, "_KEPT_TRIANGLES", 0)
    cloud = np.random.default_rng(0).normal(size=(30, 3)) * [3, 2, 1]
    for number in range(7):
        write_arrays(tmp_path / f"{number}.ply", cloud @ np.linalg.matrix_power(TURN, number), np.zeros((0, 3), int))
    assert len(find_duplicates(tmp_path)) == 21
