"""Rotations and translations together."""

import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck
from torch_geometric.data import Batch, Data

from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import embed
from torsor_pyg.io import read_g2o
from torsor_pyg.potentials import from_angles, is_flat
from torsor_pyg.sync import _certificate, synchronize
from torsor_pyg.transforms import Synchronize, ToUndirected

from .drives import map_error
from .graphs import complete, cycle, grid, measured, pose_cost_of, shifted, some_loop_closures, unevenly_weighted

pytestmark = pytest.mark.usefixtures("float64")


def weighted(data):
    half = data.num_edges // 2
    data.edge_weight = (torch.rand(half) + 0.1).repeat(2)
    data.edge_translation_weight = (torch.rand(half) + 0.1).repeat(2)
    return data


def positions(result):
    return result.poses[:, :-1, -1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "optimum"),
    [("parking-garage", "1.263"), ("CSAIL", "31.7"), ("intel", "52.35"), ("sphere2500", "1687")],
)
def test_real_pose_graphs_reach_the_optima_that_se_sync_published(name, optimum, real_data):
    result = synchronize(read_g2o(real_data / f"pose_graphs/{name}.g2o", poses=True, weights=True), joint=True)
    assert result.certified and not result.estimated
    assert f"{result.cost:.4g}" == optimum


@pytest.mark.parametrize("solver", ["direct", "iterative"])
@pytest.mark.parametrize("group", ["SE2", "SE3", "SE4"])
def test_the_poses_are_a_certified_minimum_of_the_papers_objective(group, solver):
    data = weighted(measured(*grid(4, 3, 2), group, 8))
    result = synchronize(data, joint=True, solver=solver)
    assert result.certified is True and result.estimated == (solver == "iterative")
    assert get_group(group).distance(result.poses).max() < 1e-12
    assert torch.equal(result.poses[0], torch.eye(len(result.poses[0])))
    assert torch.equal(result.frames, result.poses[:, :-1, :-1].mT)

    assert float(result.cost) == pytest.approx(pose_cost_of(data, result.poses), rel=1e-10)
    assert result.cost * (1 - 1e-7) <= result.lower_bound <= result.cost
    assert result.cost < 0.99 * pose_cost_of(data, synchronize(data).poses)

    algebra = get_group(group).algebra()
    nudge = torch.linalg.matrix_exp(1e-5 * torch.tensordot(torch.randn(24, len(algebra)), algebra, 1))
    assert pose_cost_of(data, result.poses @ nudge) > result.cost < pose_cost_of(data, result.poses @ nudge.inverse())


@pytest.mark.parametrize("joint", [False, True])
def test_an_edge_and_its_reverse_have_the_translation_residual_of_the_first(joint):
    data = measured(*complete(5), "SE3", 5)
    result = synchronize(data, joint=joint)
    u, v = data.edge_index[:, :10]
    misses = (result.poses[v] - result.poses[u] @ data.edge_psi[:10])[:, :3, 3].norm(dim=1)
    torch.testing.assert_close(result.translation_residuals, misses.repeat(2))
    assert synchronize(measured(*complete(3))).translation_residuals is None


@pytest.mark.parametrize("robust", [False, True])
def test_turning_the_nodes_axes_turns_the_poses(robust):
    data = weighted(measured(*complete(7), "SE3", 8))
    gauge = embed(get_group("SO3").sample(7), 4)
    u, v = data.edge_index
    moved = data.clone().update({"edge_psi": gauge[u].mT @ data.edge_psi @ gauge[v]})
    expected = gauge[0].T @ synchronize(data, joint=True, robust=robust).poses @ gauge
    torch.testing.assert_close(synchronize(moved, joint=True, robust=robust).poses, expected)


def test_the_unit_of_length_does_not_matter():
    data = weighted(shifted(measured(*complete(8), "SE3", 2), torch.tensor([5]), 20))
    scaled = data.clone()
    scaled.edge_psi[:, :3, 3] *= 1000
    scaled.edge_translation_weight /= 1000**2
    in_metres = synchronize(data, joint=True, robust=True)
    in_millimetres = synchronize(scaled, joint=True, robust=True)
    assert in_millimetres.certified
    torch.testing.assert_close(in_millimetres.weights, in_metres.weights)
    torch.testing.assert_close(positions(in_millimetres) / 1000, positions(in_metres))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_does_not_change_which_direction_counts(dtype):
    data = measured(*complete(6), "SE3", 10)
    exact = synchronize(data, joint=True)
    rounded = synchronize(data.update({"edge_psi": data.edge_psi.to(dtype)}), joint=True)
    assert rounded.certified and rounded.poses.dtype == dtype
    assert float(rounded.cost) == pytest.approx(float(exact.cost), rel=5 * torch.finfo(dtype).eps + 1e-5)


def test_the_staircase_leaves_a_twisted_minimum():
    data = measured(*cycle(30), "SE2", 1)
    data.edge_translation_weight = torch.full((60,), 0.01)
    twisted = data.truth[:, :2, :2] @ from_angles(torch.arange(30) * 2 * math.pi / 30)
    stuck = synchronize(data, joint=True, start=twisted, certify=False)
    freed = synchronize(data, joint=True, start=twisted)
    assert freed.certified and stuck.cost > 100 * freed.cost
    torch.testing.assert_close(freed.poses, synchronize(data, joint=True).poses)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1e-10, 1e-9, 1e-5])
@pytest.mark.parametrize("group", ["SE2", "SE3"])
def test_a_long_path_with_little_noise_is_certified(group, noise):
    algebra = get_group(group).algebra()

    def motions(count, size):
        return torch.linalg.matrix_exp(size * torch.tensordot(torch.randn(count, len(algebra)), algebra, 1))

    moves = motions(500, 0.1)
    moves[:, 0, -1] += 30  # Far from the origin, the positions' rounding outweighs such noise.
    poses = torch.stack(list(itertools.accumulate(moves, torch.matmul)))
    nodes = torch.arange(500)
    pairs = torch.cat([torch.stack([nodes[:-gap], nodes[gap:]]) for gap in (1, 3)], 1)
    psi = get_group(group).inverse(poses)[pairs[0]] @ poses[pairs[1]] @ motions(pairs.size(1), noise)
    data = ToUndirected()(Data(edge_index=pairs, edge_psi=psi, num_nodes=500, group=group))

    result = synchronize(data, joint=True)
    assert result.certified and result.cost <= pose_cost_of(data, poses) + 1e-19


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_bound_lies_above_a_cost_that_was_found(seed, monkeypatch):
    monkeypatch.setattr(_certificate, "_DENSE", 0 if seed < 3 else 300)  # With 0, the route of large graphs.
    data, start = unevenly_weighted(seed, ("SE2", "SE3"))
    results = [synchronize(data, joint=True, start=start, solver=name) for name in ("direct", "iterative")]
    results.append(synchronize(data, joint=True, certify=False))

    least = min(pose_cost_of(data, result.poses) for result in results)
    for result in results:
        assert 0 <= result.lower_bound <= least * (1 + 1e-10)
        assert not result.certified or result.cost <= least * (1 + 2e-7)
    assert results[0].lower_bound > 0


@pytest.mark.parametrize(("group", "robust"), [("SE2", True), ("SE3", False), ("SE3", True)])
def test_a_batch_gives_the_results_of_a_loop(group, robust):
    graphs = [measured(*complete(count), group, noise) for count, noise in ((8, 5), (1, 0), (2, 9), (5, 0), (9, 15))]
    graphs[0].edge_psi[:, :-1, -1] *= 3  # Each graph has its own typical length.
    together = synchronize(Batch.from_data_list(graphs), joint=True, robust=robust)
    alone = [synchronize(graph, joint=True, robust=robust) for graph in graphs]
    assert together.certified.all()
    torch.testing.assert_close(together.cost, torch.stack([result.cost for result in alone]))
    torch.testing.assert_close(together.poses, torch.cat([result.poses for result in alone]))


def test_trees_lone_nodes_pieces_repeats_loops_and_zero_weights():
    data = measured(torch.tensor([[1, 1, 5, 4, 4, 6, 2], [2, 3, 4, 5, 5, 6, 4]]), 8, "SE3", 10)
    data.edge_weight = torch.tensor([1, 2, 1, 3, 1, 2, 0.0]).repeat(2)
    result = synchronize(data, joint=True)
    assert result.certified and torch.equal(result.poses[[0, 1, 4, 6, 7]], torch.eye(4).expand(5, 4, 4))
    torch.testing.assert_close(result.poses[2:4], data.edge_psi[:2])
    assert float(result.cost) == pytest.approx(pose_cost_of(data, result.poses)) == float(result.lower_bound)


@pytest.mark.parametrize("count", [0, 2])
def test_graphs_without_edges(count):
    edge_psi = torch.zeros(0, 4, 4, requires_grad=True)
    data = Data(edge_index=torch.zeros(2, 0, dtype=torch.long), edge_psi=edge_psi, num_nodes=count, group="SE3")
    result = synchronize(data, joint=True, robust=True, outlier_distance=1.0)
    (result.cost + result.poses.sum()).backward()
    assert result.certified and torch.equal(result.poses, torch.eye(4).expand(count, 4, 4))


@pytest.mark.parametrize(("group", "degrees", "robust"), [("SE2", 10, False), ("SE3", 0, False), ("SE3", 6, True)])
def test_gradients_match_finite_differences(group, degrees, robust):
    data = measured(*complete(4), group, degrees)
    algebra = get_group(group).algebra()

    def solve(motion, weight, translation_weight):
        psi = data.edge_psi[:6] @ torch.linalg.matrix_exp(torch.tensordot(motion, algebra, 1))
        values = {"edge_weight": weight, "edge_translation_weight": translation_weight}
        varied = data.clone().update({"edge_psi": torch.cat([psi, psi.inverse()]), **values})
        result = synchronize(varied, joint=True, robust=robust)
        kinked = [result.residuals, result.translation_residuals] if degrees else []
        return torch.cat([value.flatten() for value in (result.poses, result.cost, *kinked)])

    inputs = [torch.zeros(6, len(algebra)), torch.rand(12) + 0.5, torch.rand(12) + 0.5]
    assert gradcheck(solve, [tensor.requires_grad_() for tensor in inputs], fast_mode=True, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("group", ["SE2", "SE3"])
def test_the_robust_mode_rejects_shifted_edges(group):
    clean = measured(*complete(16, 0.6), group, 1)
    wrong = some_loop_closures(clean, 0.1)
    result = synchronize(shifted(clean, wrong, 20), joint=True, robust=True)

    weights = result.weights[: clean.num_edges // 2]
    assert result.certified and not weights[wrong].any() and weights.index_fill(0, wrong, 1).all()
    assert (result.translation_residuals[wrong] - 20).abs().max() < 0.2
    assert (positions(result) - positions(synchronize(clean, joint=True))).abs().max() < 0.05


@pytest.mark.slow
def test_the_garage_survives_shifted_loop_closures(real_data):
    clean = read_g2o(real_data / "pose_graphs/parking-garage.g2o", poses=True, weights=True)
    wrong = some_loop_closures(clean, 0.01)
    result = synchronize(shifted(clean, wrong, 20), joint=True, robust=True)
    assert (result.weights[wrong] < 1e-3).all() and (result.weights < 0.25).sum() == 2 * len(wrong) == 92
    assert map_error(result.poses, synchronize(clean, joint=True, refine=True).poses) < 0.1


def test_without_joint_disagreeing_translations_get_a_warning_or_are_rejected(recwarn):
    data = measured(*complete(8), "SE3", 3)
    data.node_id = torch.arange(8) + 100
    synchronize(data)
    data = shifted(data, torch.tensor([3]), 20)
    assert (synchronize(data, robust=True).weights == 0).nonzero()[:, 0].tolist() == [3, 31] and not recwarn
    with pytest.warns(UserWarning, match="from 100 to 104 by .*joint=True") as caught:
        synchronize(data)
    assert caught[0].filename == __file__


def test_the_transform_passes_its_settings_on():
    data = shifted(measured(*complete(6), "SE2", 0), torch.tensor([2]), 20)
    truth = data.truth[data.edge_index[0]] @ data.truth[data.edge_index[1]].inverse()
    flat = Synchronize(joint=True, robust=True, certify=False)(data)
    assert is_flat(flat) and (flat.edge_psi - truth).abs().max() < 1e-4
    lenient = Synchronize(joint=True, robust=True, outlier_distance=100.0, certify=False)(data)
    assert (lenient.edge_psi - truth).abs().max() > 1


@pytest.mark.parametrize(
    ("group", "change", "options", "advice"),
    [
        ("SO3", {}, {"joint": True}, "no translations"),
        ("SE3", {}, {"joint": True, "outlier_distance": 1.0}, "robust=True"),
        ("SO3", {}, {"robust": True, "outlier_distance": 1.0}, "whole poses"),
        ("SE3", {}, {"joint": True, "robust": True, "outlier_distance": 0.0}, "above 0"),
        ("SE3", {}, {"joint": True, "robust": True, "outlier_distance": math.nan}, "finite"),
        ("SE3", {}, {"joint": True, "start": torch.eye(4).repeat(3, 1, 1)}, r"\[3, 3, 3\]"),
        ("SE3", {"edge_translation_weight": torch.zeros(6)}, {"joint": True}, "both or neither"),
        ("SE3", {"edge_weight": torch.zeros(6), "edge_translation_weight": torch.ones(6)}, {"joint": True}, "neither"),
    ],
)
def test_bad_input_is_refused(group, change, options, advice):
    with pytest.raises(ValueError, match=advice):
        synchronize(measured(*complete(3), group).update(change), **options)
