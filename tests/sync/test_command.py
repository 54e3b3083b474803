"""`torsor sync`."""

import re

import numpy as np
import pytest
import torch

from torsor_pyg import cli
from torsor_pyg.io import read_g2o, write_g2o
from torsor_pyg.sync import weak_spots

from .drives import Drive, map_error
from .graphs import complete, measured, pose_cost_of, shifted

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture
def run(tmp_path, capsys):
    """Gives what the command prints and warns of, and the poses that it writes."""

    def run(path, *flags):
        assert cli.main(["sync", str(path), "--out", str(tmp_path / "out.g2o"), *flags]) == 0
        return *capsys.readouterr(), read_g2o(tmp_path / "out.g2o", poses=True).basis

    return run


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, 3])
def test_with_no_flag_the_map_is_right_and_the_rejected_edges_become_comments(dim, run, tmp_path):
    drive = Drive(dim=dim).spoil(40)
    source = drive.write(tmp_path / "in.g2o", ids=10 * np.arange(150))
    text, warnings, poses = run(source, "--plot", str(tmp_path / "map.png"))
    assert map_error(poses, drive.truth) < 0.2 and not warnings
    assert "Odometry: 149 edges, trusted" in text and f"Closures: 23 of {23 + drive.wrong.sum()} kept" in text
    assert "globally optimal" not in text and "does not show that those edges, or the map, are right" in text
    assert "Unconfirmed" not in text and (tmp_path / "map.png").exists()

    lines = zip(source.read_text().splitlines(), drive.wrong, strict=True)
    assert (tmp_path / "out.g2o").read_text().splitlines()[150:] == ["# rejected: " * int(no) + x for x, no in lines]
    again = run((tmp_path / "out.g2o").rename(tmp_path / "clean.g2o"))
    assert "23 of 23 kept" in again[0] and map_error(again[2], poses) < 1e-5


@pytest.mark.slow
def test_identity_matrices_are_placeholders_in_any_unit(run, tmp_path):
    drive = Drive().spoil(10).rescale(1000)
    drive.information[:] = np.eye(3)
    text, _, poses = run(drive.write(tmp_path / "in.g2o"))
    assert map_error(poses, drive.truth) < 200 and "only identities" in text
    assert "Refined" in run(tmp_path / "in.g2o", "--weights")[0]


def test_each_default_can_be_turned_off(run, tmp_path):
    drive = Drive().spoil(3)
    source = drive.write(tmp_path / "in.g2o")
    assert run(source, "--joint", "--weights", "--robust", "--trust-odometry")[0] == run(source)[0]

    text, _, poses = run(source, "--no-robust")
    assert "No edge was judged" in text and map_error(poses, drive.truth) > 1
    assert "Refined" in run(source)[0] and "Refined" not in run(source, "--no-weights")[0]
    assert "fitted after the rotations" in run(source, "--no-joint")[0]
    assert "none is trusted" in run(source, "--no-trust-odometry")[0]


@pytest.mark.parametrize("group", ["SE2", "SE3"])
def test_the_certified_cost_is_that_of_the_poses_without_weights(group, run, tmp_path):
    data = measured(*complete(6), group)
    write_g2o(tmp_path / "in.g2o", data)
    text, _, poses = run(tmp_path / "in.g2o", "--no-weights", "--no-robust")
    assert float(re.search(r"cost (\S+), certified", text)[1]) == pytest.approx(pose_cost_of(data, poses))


def test_a_shifted_edge_is_rejected_and_listed_by_the_files_ids(run, tmp_path):
    data = shifted(measured(*complete(8), "SE3", 0), torch.tensor([0]), 20)
    data.node_id = torch.arange(8) + 10**15
    write_g2o(tmp_path / "in.g2o", data)
    for flags in ([], ["--no-joint"], ["--outlier-distance", "0.5", "--outlier-angle", "1"]):
        text, warnings, poses = run(tmp_path / "in.g2o", *flags)
        assert not warnings and "27 of 28 kept" in text and re.search(rf"kept\n{10**15} +{10**15 + 1} +20.* no", text)
        torch.testing.assert_close(poses, data.truth.inverse(), atol=1e-6, rtol=0)


def test_it_says_where_a_part_hangs_on_one_edge(run, tmp_path):
    lone_loop = Drive(lap=60, count=61)
    assert "a stretch of 60 steps hangs on the edge from 0 to 60" in run(lone_loop.write(tmp_path / "in.g2o"))[0]
    two_drives = Drive(lap=60, count=61).keep(np.arange(61) != 39)
    assert "21 pose(s) hang on the edge from 0 to 60 alone" in run(two_drives.write(tmp_path / "in.g2o"))[0]


def test_bridges_are_the_edges_whose_loss_makes_another_piece():
    # Two triangles with a bridge, a repeated edge, a loop, a leaf, and a pair apart.
    u, v = np.array([[0, 1], [1, 2], [2, 0], [2, 3], [3, 4], [4, 5], [5, 3], [5, 6], [6, 5], [6, 6], [0, 7], [8, 9]]).T
    assert weak_spots(u, v, np.zeros(12, bool), 11) == [(3, 4, True), (10, 1, True), (11, 1, True)]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [(["--no-robust", "--outlier-distance", "1"], "Leave out --no-robust"), (["--outlier-distance", "0"], "above 0")],
)
def test_a_bad_outlier_distance_is_refused(flags, advice, capsys):
    assert cli.main(["sync", "a.g2o", *flags]) == 1
    assert advice in capsys.readouterr().err
