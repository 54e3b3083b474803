"""The robust mode keeps the true edges and no others, whatever should not matter."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch_geometric.data import Batch

from torsor_pyg.io import read_g2o
from torsor_pyg.sync import cycle_errors, synchronize
from torsor_pyg.transforms import RandomGauge

from .drives import Drive, map_error, motions, noise
from .graphs import complete, ellis_island, grid, measured

pytestmark = pytest.mark.usefixtures("float64")


@pytest.fixture(scope="module")
def solve(tmp_path_factory):
    path = tmp_path_factory.mktemp("drives") / "drive.g2o"

    def solve(drive, information=True, ids=None):
        drive.write(path, ids, information)
        return synchronize(read_g2o(path, poses=True, weights=information), joint=True, robust=True)

    return solve


def rejected(result):
    return (result.weights[: len(result.weights) // 2] == 0).numpy()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "local", "groups"])
@pytest.mark.parametrize("dim", [2, 3])
def test_false_closures_go_and_leave_the_map_of_the_true_ones(dim, kind, solve):
    drive = Drive(dim=dim).spoil(80, kind)
    result = solve(drive)
    assert (rejected(result) == drive.wrong).all() and drive.wrong.sum() > 50
    assert result.trusted.view(2, -1)[:, :149].all() and result.trusted.sum() == 2 * 149
    assert map_error(result.poses, solve(Drive(dim=dim)).poses) < 1e-5


@pytest.mark.parametrize("confidence", [1e-3, 1e2, 1e5, None])
def test_matrices_of_the_wrong_size_or_none_do_no_harm(confidence, solve):
    drive = Drive(1).spoil(40)
    drive.information *= confidence or 1
    assert (rejected(solve(drive, information=confidence is not None)) == drive.wrong).all()


def test_closures_that_are_far_less_exact_than_they_say_stay(solve):
    """A place recognizer says only that two poses coincide."""
    drive = Drive(2, lap=300, count=500, every=5, turn=0.0005)
    drive.psi[499:] @= motions(drive.random.normal(0, [1, 0.3], (40, 2)), drive.random.normal(0, 0.02, (40, 1)))
    drive.spoil(120, margin=15)
    result = solve(drive)
    assert rejected(result)[drive.wrong].all() and rejected(result)[~drive.wrong].sum() <= 1


@pytest.mark.parametrize("seed", range(4))
def test_a_long_loop_with_much_drift_keeps_its_few_closures(seed, solve):
    assert not rejected(solve(Drive(seed, lap=100, count=105, every=1, turn=0.02))).any()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 7])
def test_one_true_closure_is_found_among_a_hundred_false_ones_and_none_is_invented(seed, solve):
    drive = Drive(seed, lap=400, count=401, turn=0.0005).spoil(100)
    assert (rejected(solve(drive)) == drive.wrong).all()
    drive.keep(np.arange(len(drive.psi)) != 400)
    assert (rejected(solve(drive)) == drive.wrong).all()
    assert (rejected(solve(drive, information=False)) != drive.wrong).sum() <= 1


@pytest.mark.parametrize("junction", [None, (3, 2, 2), (0, 0, 1)])
def test_two_drives_are_joined_by_the_closures_that_agree(junction, solve):
    drive = Drive(4, count=90).spoil(20)
    drive.keep(np.arange(len(drive.psi)) != 44)
    if junction is not None:
        drive.add([[44, 45]], motions(np.array([junction[:2]]), np.array([junction[2:]])))
    result = solve(drive, ids=10 * np.arange(90))
    assert (rejected(result) == drive.wrong).all() and map_error(result.poses, drive.truth) < 0.2


@pytest.mark.parametrize("dim", [2, 3])
def test_a_bias_in_the_odometry_costs_no_true_closure(dim, solve):
    drive = Drive(12, dim, lap=200, count=330, every=25, turn=0.0005)
    drive.add([[100, 300], [101, 301]], np.stack([np.eye(dim + 1)] * 2), wrong=False).spoil(20, margin=10)
    drive.psi[:329] @= motions(np.zeros((1, dim)), np.array([[0.006] if dim == 2 else [0, 0, 0.006]]))
    assert (rejected(solve(drive)) == drive.wrong).all()


def test_drives_with_interleaved_ids_have_their_odometry_too(solve):
    drive = Drive(13, count=120, every=3).spoil(30, "groups")
    drive.keep(np.arange(len(drive.psi)) != 69)
    ids = np.concatenate([5 * np.arange(70), 7 * np.arange(50) + 0.5]).argsort().argsort()
    result = solve(drive, ids=ids)
    assert (rejected(result) == drive.wrong).all() and map_error(result.poses[ids], drive.truth) < 0.2


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_edges_are_their_own_map(dim, count, solve):
    drive = Drive(dim=dim, count=count + 1)
    torch.testing.assert_close(solve(drive).poses[1], torch.from_numpy(drive.psi[0]))


def test_a_sliding_window_is_a_trajectory_and_keeps_its_long_loops(solve):
    drive = Drive(14, lap=100, count=130, every=10, turn=0.01)
    u, v = np.array([(i, j) for i in range(130) for j in range(i + 2, min(i + 11, 130))]).T
    window = np.linalg.inv(drive.truth[u]) @ drive.truth[v] @ noise(drive.random, len(u), 2, 0.02, 0.01)
    result = solve(drive.add(np.column_stack([u, v]), window, wrong=False).spoil(30, "groups"))
    assert (rejected(result) == drive.wrong).all() and result.trusted.sum() == 2 * 129


def test_an_unusual_step_that_is_true_stays(solve):
    drive = Drive(5)
    drive.truth[70] @= motions(np.array([[0.0, 3]]), np.array([[2.0]]))[0]
    drive.psi[69:71] = np.linalg.inv(drive.truth[69:71]) @ drive.truth[70:72]
    result = solve(drive)
    assert not rejected(result).any() and not result.trusted[69:71].any()


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from([1e-3, 39.37, 1e3]), st.booleans(), st.booleans()
)
def test_the_unit_the_order_and_the_directions_change_no_verdict(solve, seed, dim, unit, information, is_dense):
    drive = Drive(seed, dim, lap=12, count=20) if is_dense else Drive(seed, dim, lap=30, count=70).spoil(15, "local")
    if is_dense:
        u, v = np.triu_indices(20, 2)
        scatter = drive.random.standard_cauchy((len(u), 1)) * drive.random.normal(0, 0.01, (len(u), 3 * dim - 3))
        true = np.linalg.inv(drive.truth[u]) @ drive.truth[v]
        drive.add(np.column_stack([u, v]), true @ motions(scatter[:, :dim], scatter[:, dim:]))
    before = solve(drive, information)
    order = drive.random.permutation(len(drive.psi))
    after = solve(drive.rescale(unit).keep(order), information)
    assert rejected(before).any() and (rejected(after) == rejected(before)[order]).all()
    torch.testing.assert_close(after.poses[:, :-1, -1] / unit, before.poses[:, :-1, -1], atol=1e-3, rtol=0)

    # A matrix that stays as it is says something else of the reverse. So these have none.
    before = solve(drive, information=False)
    assert (rejected(solve(drive.reverse(order[::2]), information=False)) == rejected(before)).all()


@pytest.mark.parametrize("dim", [2, 3])
def test_reversed_lines_with_their_old_matrices_lose_the_same_closures(dim, solve):
    drive = Drive(6, dim).spoil(40)
    assert (rejected(solve(drive.reverse(slice(None, None, 2)))) == drive.wrong).all()


@pytest.mark.slow
@pytest.mark.parametrize("group", ["SO2", "O2", "SO3", "SO4", "SE2", "SE3"])
@pytest.mark.parametrize("degrees", [0, 1, 12])
def test_a_clean_graph_loses_nothing(group, degrees):
    for pairs in (complete(5), complete(30, 0.6), grid(6, 5)):
        assert synchronize(measured(*pairs, group, degrees), robust=True, certify=False).weights.all()


def test_in_a_dense_graph_consecutive_nodes_are_no_odometry():
    data = measured(*complete(25), "SE3", 1, outliers=0.5)
    result = synchronize(data, joint=True, robust=True)
    assert not result.trusted.any() and torch.equal(result.weights == 0, data.wrong)


def test_float32_does_not_let_an_edge_vouch_for_its_reverse():
    drive = Drive(7).spoil(30).rescale(1000)
    data = drive.data()
    data.edge_psi = data.edge_psi.float()
    result = synchronize(data, joint=True, robust=True)
    assert (result.weights.view(2, -1).numpy() == ~drive.wrong).all()


def test_rotations_alone_are_judged_along_a_trajectory_and_in_a_batch():
    drives = [Drive(seed, 3).spoil(30) for seed in (8, 9)]
    graphs = [drive.data() for drive in drives]
    batch = Batch.from_data_list(
        [data.update({"edge_psi": data.edge_psi[:, :3, :3], "group": "SO3"}) for data in graphs]
    )
    weights = synchronize(batch, robust=True).weights.split([data.num_edges for data in graphs])
    for drive, weight in zip(drives, weights, strict=True):
        assert (weight.view(2, -1).numpy() == ~drive.wrong).all()


def test_the_users_limits_replace_those_of_the_noise():
    drive = Drive(10)
    drive.add([[3, 63]], motions(np.array([[1.0, 0]]), np.zeros((1, 1))))
    drive.add([[9, 69]], motions(np.zeros((1, 2)), np.array([[0.3]])))
    for limits, last_two in (
        ({}, [0, 0]),
        ({"outlier_distance": 1.5}, [1, 0]),
        ({"outlier_angle": math.radians(20)}, [0, 1]),
    ):
        weights = synchronize(drive.data(), joint=True, robust=True, **limits).weights
        assert weights[:-2].view(-1)[:172].all() and weights[-2:].tolist() == last_two


@pytest.mark.parametrize("dim", [2, 3])
def test_the_refinement_is_a_minimum_of_g2os_own_error(dim, tmp_path):
    drive = Drive(11, dim, lap=12, count=20, every=2, turn=0.03)
    mixing = np.eye(3 * dim - 3) + 0.4 * drive.random.normal(size=drive.information.shape)
    root = mixing @ np.sqrt(drive.information)
    drive.information = root.mT @ root
    data = read_g2o(drive.write(tmp_path / "a.g2o"), poses=True, weights=True)

    def chi_squared(poses):
        total = 0
        for (i, j), psi, information in zip(drive.ends, drive.psi, drive.information, strict=True):
            miss = np.linalg.inv(psi) @ np.linalg.inv(poses[i]) @ poses[j]
            if dim == 2:
                error = [*miss[:2, 2], math.atan2(miss[1, 0], miss[0, 0])]
            else:
                skew = miss[:3, :3] - miss[:3, :3].T
                error = [*miss[:3, 3], *skew[[2, 0, 1], [1, 2, 0]] / (2 * math.sqrt(miss.trace()))]
            total += error @ information @ error
        return total

    result = synchronize(data, joint=True, refine=True)
    poses = result.poses.numpy()
    assert float(result.chi_squared) == pytest.approx(chi_squared(poses), rel=1e-5)
    assert chi_squared(poses) < 0.8 * chi_squared(synchronize(data, joint=True).poses.numpy())
    steps = 1e-4 * drive.random.normal(size=(20, 3 * dim - 3))
    for step in (steps, -steps):
        assert chi_squared(poses @ motions(step[:, :dim], step[:, dim:])) > chi_squared(poses)

    weights = {
        key: data[key] * torch.rand(len(drive.psi)).repeat(2) for key in ("edge_weight", "edge_translation_weight")
    }
    weighed = synchronize(data.clone().update(weights), joint=True, refine=True)
    assert float(weighed.chi_squared) == pytest.approx(chi_squared(weighed.poses.numpy()), rel=1e-5)
    assert weighed.chi_squared > 1.05 * result.chi_squared

    # The matrices follow the nodes' axes, and it does not matter which direction of an edge comes first.
    turned = RandomGauge(group=f"SO{dim}")(data)
    for other in (turned, data.edge_subgraph(torch.arange(data.num_edges).flip(0))):
        again = synchronize(other, joint=True, refine=True)
        assert float(again.chi_squared) == pytest.approx(float(result.chi_squared), rel=0.02)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda data: {"edge_information": None}, "needs joint=True and edge_information"),
        (lambda data: {"edge_information": data.edge_information[:5]}, "3×3 matrix for each"),
        (lambda data: {"edge_information": -data.edge_information}, "positive semidefinite"),
        (lambda data: {"edge_weight": None}, "Set edge_weight"),
        (lambda data: {"edge_psi": data.edge_psi.requires_grad_()}, "refine=False"),
    ],
)
def test_a_refinement_that_cannot_be_is_refused(change, advice, tmp_path):
    data = read_g2o(Drive(lap=6, count=8).write(tmp_path / "a.g2o"), poses=True, weights=True)
    with pytest.raises(ValueError, match=advice):
        synchronize(data.update(change(data)), joint=True, refine=True)


@pytest.mark.slow
def test_a_quantile_of_the_triangles_finds_ellis_islands_gross_outliers(real_data):
    data = ellis_island(real_data)
    u, v = data.edge_index
    cosines = (((data.truth[u] @ data.truth[v].mT) * data.edge_psi).sum((1, 2)) - 1) / 2
    flagged = cycle_errors(data, quantile=0.25) > math.radians(15)
    assert flagged[cosines < math.cos(math.radians(30))].double().mean() > 0.9
    assert flagged[cosines > math.cos(math.radians(5))].double().mean() < 0.02
