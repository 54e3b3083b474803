import csv
import itertools
import math

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

from torsor_pyg.groups import get_group
from torsor_pyg.io import read_g2o
from torsor_pyg.potentials import from_angles, from_axis_angle
from torsor_pyg.sync import _certificate, _graph, _iterative_certificate, frame_errors, synchronize
from torsor_pyg.transforms import AddSelfLoops, RandomGauge

from .graphs import complete, cost_of, cycle, ellis_island, errors, grid, measured, unevenly_weighted

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.slow
def test_real_pose_graphs_reach_their_certified_optima(real_data):
    with (real_data / "pose_graphs/optima.csv").open() as table:
        for row in csv.DictReader(table):
            data = read_g2o(real_data / "pose_graphs" / row["file"])
            result = synchronize(data)
            assert (data.num_nodes, data.num_edges) == (int(row["nodes"]), 2 * int(row["edges"]))
            assert result.certified and not result.estimated
            assert float(result.cost) == pytest.approx(float(row["optimal_cost"]), rel=1e-6)


@pytest.mark.parametrize("solver", ["direct", "iterative"])
@pytest.mark.parametrize("group", ["SO2", "O2", "SO3", "O3", "SO4", "O5"])
def test_the_answer_is_in_the_group_optimal_and_follows_the_gauge(group, solver):
    data = measured(*grid(4, 3, 3), group, 15)
    data.edge_weight = torch.rand(data.num_edges) + 0.1  # The two directions differ.
    result, dim = synchronize(data, solver=solver), data.edge_psi.size(1)
    assert result.certified is True and result.estimated == (solver == "iterative")
    assert get_group(group).distance(result.frames).max() < 1e-12 and torch.equal(result.frames[0], torch.eye(dim))
    assert float(result.cost) == pytest.approx(cost_of(data, result.frames), rel=1e-12)
    assert result.cost * (1 - 1e-7) <= result.lower_bound <= result.cost < cost_of(data, data.truth)
    assert torch.equal(result.poses, result.frames.mT)

    moved = RandomGauge()(data)
    expected = moved.gauge.mT @ result.frames @ moved.gauge[0]
    torch.testing.assert_close(synchronize(moved, solver=solver).frames, expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("group", ["SO2", "SO3"])
def test_the_staircase_leaves_a_twisted_minimum(group):
    """Round a cycle, the optimum shares the holonomy out evenly, and every whole turn more is a local minimum."""

    def turns(angles):
        return from_angles(angles) if group == "SO2" else from_axis_angle(angles[:, None] * torch.eye(3)[2])

    (pairs, count), steps = cycle(200), torch.full((200,), 0.005)
    data = Data(
        edge_index=torch.cat([pairs, pairs.flip(0)], 1), edge_psi=turns(torch.cat([steps, -steps])), num_nodes=count
    )
    twisted = turns(torch.arange(200) * 2 * math.pi / 200)
    result = synchronize(data, start=twisted)
    assert result.certified and float(result.cost) == pytest.approx(200 * 8 * math.sin(0.0025) ** 2, rel=1e-8)
    assert cost_of(data, twisted) > 20 * result.cost
    torch.testing.assert_close(result.residuals, steps.repeat(2))


@pytest.mark.parametrize("solver", ["direct", "iterative"])
def test_random_starts_on_a_noisy_grid_all_end_at_the_certified_optimum(solver):
    data = measured(*grid(5, 5, 5), degrees=40)
    best = synchronize(data)
    for _ in range(4):
        result = synchronize(data, start=get_group("SO3").sample(125), solver=solver)
        assert best.certified and result.certified and float(result.cost) == pytest.approx(float(best.cost), rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["direct", "iterative"])
def test_a_relaxation_that_is_not_tight_is_never_certified(solver):
    data = measured(*grid(5, 5, 5), degrees=40 * 3**0.5)
    results = [synchronize(data, start=start, solver=solver) for start in (None, get_group("SO3").sample(125))]
    least = min(result.cost for result in results)
    assert all(not result.certified and 0.8 * least < result.lower_bound < least for result in results)


def test_bounds_and_certificates_agree_with_exhaustive_search():
    signs, verdicts = torch.tensor(list(itertools.product([1.0, -1.0], repeat=7))), set()
    for _ in range(40):
        data = measured(*complete(7, 0.7), "O1", 0, outliers=0.4)
        data.edge_weight = torch.rand(data.num_edges // 2).repeat(2)
        (u, v), result = data.edge_index, synchronize(data)
        least = ((signs[:, u] - data.edge_psi[:, 0, 0] * signs[:, v]) ** 2 @ data.edge_weight).min() / 2
        assert result.lower_bound - 1e-9 <= least <= result.cost + 1e-9
        assert not result.certified or result.cost <= least + 1e-9
        verdicts.add(result.certified)
    assert verdicts == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_no_bound_lies_above_a_cost_that_was_found(seed, monkeypatch):
    data, start = unevenly_weighted(seed)
    results = [synchronize(data), *(synchronize(data, start=start, solver=name) for name in ("direct", "iterative"))]
    monkeypatch.setattr(_certificate, "_DENSE", 0)  # The route of large graphs.
    results.append(synchronize(data, start=start, solver="iterative"))

    least = min(cost_of(data, result.frames) for result in results)
    for result in results:
        assert get_group(data.group).distance(result.frames).max() < 1e-12
        assert 0 <= result.lower_bound <= least * (1 + 1e-10)
        assert not result.certified or result.cost <= least * (1 + 2e-7)


def test_an_eigensolver_that_misses_the_least_eigenvalue_misleads_no_bound(monkeypatch):
    def greatest(matrix, vectors, **options):
        values, vectors = np.linalg.eigh(matrix @ np.eye(len(vectors)))
        return values[-2:], vectors[:, -2:]

    monkeypatch.setattr(_iterative_certificate, "lobpcg", greatest)
    monkeypatch.setattr(_certificate, "_DENSE", 0)
    data = measured(*cycle(40), "SO2", 1)
    twisted = data.truth @ from_angles(torch.arange(40) * 2 * math.pi / 40)
    result = synchronize(data, start=twisted, solver="iterative")
    assert not result.certified and result.lower_bound <= synchronize(data).cost < result.cost


@pytest.mark.parametrize("solver", ["direct", "iterative"])
def test_a_tie_between_two_optima_is_certified(solver):
    pairs, _ = cycle(400)
    angles = torch.full((400,), math.pi / 400)
    data = Data(
        edge_index=torch.cat([pairs, pairs.flip(0)], 1),
        edge_psi=from_angles(torch.cat([angles, -angles])),
        num_nodes=400,
    )
    result = synchronize(data, solver=solver)
    assert result.certified and float(result.cost) == pytest.approx(3200 * math.sin(math.pi / 800) ** 2, rel=1e-8)


def test_trees_lone_nodes_pieces_repeats_loops_and_zero_weights():
    data = measured(torch.tensor([[1, 1, 5, 4, 4, 6, 2], [2, 3, 4, 5, 5, 6, 4]]), 8, degrees=20)
    data.edge_weight = torch.tensor([1, 2, 1, 3, 1, 2, 0.0]).repeat(2)
    result = synchronize(AddSelfLoops()(data))
    assert result.certified and torch.equal(result.frames[[0, 1, 4, 6, 7]], torch.eye(3).expand(5, 3, 3))
    torch.testing.assert_close(result.frames[2:4], data.edge_psi[:2].mT)
    torch.testing.assert_close(result.frames[5], get_group("SO3").project(data.edge_psi[[2, 10, 10, 10, 11]].sum(0)))
    assert float(result.cost) == pytest.approx(cost_of(data, result.frames)) == float(result.lower_bound)


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("group", ["SO3", "SE2"])
def test_graphs_without_edges(count, group):
    edge_psi = torch.zeros(0, 3, 3, requires_grad=True)
    data = Data(edge_index=torch.zeros(2, 0, dtype=torch.long), edge_psi=edge_psi, num_nodes=count, group=group)
    result = synchronize(data, robust=True)
    (result.cost + result.poses.sum()).backward()
    assert result.certified and result.cost == 0 and torch.equal(result.poses, torch.eye(3).expand(count, 3, 3))


@pytest.mark.parametrize("robust", [False, True])
def test_a_batch_gives_the_results_of_a_loop(robust):
    graphs = [
        measured(*complete(n), degrees=noise) for n, noise in ((12, 5), (1, 0), (9, 150), (2, 9), (6, 0), (12, 30))
    ]
    together, alone = (
        synchronize(Batch.from_data_list(graphs), robust=robust),
        [synchronize(g, robust=robust) for g in graphs],
    )
    assert together.certified.tolist() == [result.certified for result in alone]
    assert robust or not alone[2].certified
    torch.testing.assert_close(together.cost, torch.stack([result.cost for result in alone]))
    torch.testing.assert_close(together.frames, torch.cat([result.frames for result in alone]))


@pytest.mark.parametrize("solver", ["direct", "iterative"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_flat_potential_is_certified_in_any_precision(dtype, solver):
    data = measured(*grid(8, 8), degrees=0)
    data.edge_psi = data.edge_psi.to(dtype)
    result = synchronize(data, solver=solver)
    assert result.certified and result.frames.dtype == dtype
    assert (result.frames - data.truth).abs().max() < max(1e-10, 5 * torch.finfo(dtype).eps)


def test_a_long_noisy_strip_on_which_the_chordal_field_underflows():
    result = synchronize(measured(*grid(20_000, 2), "SO2", 12))
    assert result.certified and not result.estimated


def test_a_graph_that_would_fill_in_takes_the_iterative_route_alone(monkeypatch):
    monkeypatch.setattr(_graph, "_MAX_OPERATIONS", 1e6)
    batch = Batch.from_data_list([measured(*complete(200, 0.06)), measured(*cycle(300))])
    result = synchronize(batch)
    assert result.certified.all() and result.estimated.tolist() == [True, False]
    torch.testing.assert_close(result.frames, synchronize(batch, solver="direct").frames)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_scale_of_the_weights_does_not_matter(scale):
    data = measured(*grid(4, 4), degrees=20)
    plain, scaled = synchronize(data), synchronize(data.update({"edge_weight": torch.full((48,), scale)}))
    assert scaled.certified and float(scaled.cost / plain.cost) == pytest.approx(scale, rel=1e-9)


def test_the_robust_mode_survives_seventy_percent_of_outliers():
    data = measured(*complete(100, 0.5), degrees=2, outliers=0.7)
    result = synchronize(data, robust=True)
    assert errors(result.frames, data.truth).median() < 1 < 5 < errors(synchronize(data).frames, data.truth).median()
    assert result.weights[~data.wrong].all() and result.weights[data.wrong].mean() < 0.001
    data.edge_weight = result.weights
    assert float(result.cost) == pytest.approx(cost_of(data, result.frames))


def test_trusted_odometry_outvotes_wrong_loop_closures():
    chain = torch.stack([torch.arange(59), torch.arange(1, 60)])
    data = measured(torch.cat([chain, torch.randint(30, (2, 40)) * 2 + torch.tensor([[0], [1]])], 1), 60, degrees=0.5)
    data.edge_psi[69:99] = get_group("SO3").sample(30)
    data.edge_psi[99:] = data.edge_psi[:99].mT
    result = synchronize(data, robust=True, outlier_angle=0.05, trusted=torch.arange(198) < 59)
    assert errors(result.frames, data.truth).max() < 4 and (result.weights.view(2, -1)[:, :59] == 1).all()
    assert result.weights[59:69].min() > 0.8 and result.weights[69:99].max() < 0.1


@pytest.mark.parametrize("group", ["SE2", "SE3"])
def test_positions_are_the_least_squares_fit_to_the_certified_rotations(group):
    exact, data = measured(*grid(4, 3), group, 0), measured(*grid(4, 3), group, 8)
    torch.testing.assert_close(synchronize(exact).poses, exact.truth.inverse())
    data.edge_translation_weight = torch.rand(data.num_edges) + 0.1
    result, (u, v), root = synchronize(data), data.edge_index, data.edge_translation_weight.sqrt()[:, None]
    rotations = Data(edge_index=data.edge_index, edge_psi=data.edge_psi[:, :-1, :-1], num_nodes=12)
    assert torch.equal(result.frames, synchronize(rotations).frames)
    offsets = (result.frames.mT[u] @ data.edge_psi[:, :-1, -1:])[..., 0]
    expected = np.linalg.lstsq((root * (torch.eye(12)[v] - torch.eye(12)[u]))[:, 1:].numpy(), (root * offsets).numpy())[
        0
    ]
    torch.testing.assert_close(result.poses[1:, :-1, -1], torch.from_numpy(expected))


@pytest.mark.parametrize(
    ("change", "options", "advice"),
    [
        (lambda d: {"edge_index": d.edge_index[:, 1:], "edge_psi": d.edge_psi[1:]}, {}, "ToUndirected"),
        (lambda d: {"edge_psi": d.edge_psi[:6].repeat(2, 1, 1)}, {}, "same matrix"),
        (lambda d: {"edge_psi": d.edge_psi * math.nan}, {}, "not finite"),
        (lambda d: {"edge_weight": -torch.ones(12)}, {}, "negative"),
        (lambda d: {"edge_weight": torch.ones(6)}, {}, "12"),
        (lambda d: {"num_nodes": 3}, {}, "3"),
        (lambda d: {"edge_psi": torch.eye(3).repeat(12, 1, 1), "group": "Ico"}, {}, "lies in Ico"),
        (lambda d: {}, {"trusted": torch.ones(12, dtype=torch.bool)}, "robust=True"),
        (lambda d: {}, {"robust": True, "outlier_angle": 10}, "radians"),
        (lambda d: {}, {"start": torch.ones(4, 3, 3)}, "not in SO3"),
        (lambda d: {}, {"solver": "fast"}, "solver must be"),
    ],
)
def test_bad_input_is_refused(change, options, advice):
    data = measured(*complete(4))
    with pytest.raises(ValueError, match=advice):
        synchronize(data.update(change(data)), **options)


def test_a_bridge_too_light_for_rounding_gets_a_warning_and_a_light_outlier_none(recwarn):
    data = measured(torch.tensor([[0, 1, 2, 2], [1, 2, 0, 3]]), 4)
    synchronize(data.update({"edge_weight": torch.tensor([1e-16, 1, 1, 1]).repeat(2)}))
    assert synchronize(data.update({"edge_weight": torch.tensor([1, 1, 1, 1e-9]).repeat(2)})).residuals[3] < 1e-4
    assert not recwarn
    with pytest.warns(UserWarning, match="Clamp the weights"):
        synchronize(data.update({"edge_weight": torch.tensor([1, 1, 1, 1e-16]).repeat(2)}))


def test_poses_without_their_group_are_told_its_name():
    with pytest.raises(ValueError, match="group = 'SE3'"):
        synchronize(measured(*complete(3), "SE3").update({"group": None}))


def test_the_robust_mode_is_accurate_on_ellis_island(real_data):
    data = ellis_island(real_data)
    degrees = frame_errors(synchronize(data, robust=True).frames, data.truth, align="median").rad2deg()
    assert degrees.nanmedian() < 0.6 and degrees.nanmean() < 2.1
