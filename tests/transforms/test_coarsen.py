"""The hierarchy, and pooling on it."""

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.nn import avg_pool, avg_pool_x

from torsor_pyg.groups import get_group
from torsor_pyg.nn import CoarsePool, CoarseUnpool
from torsor_pyg.potentials import change_gauge, from_poses, validate
from torsor_pyg.reps import Rep
from torsor_pyg.transforms import Coarsen, RandomGauge, TangentFrames, coarse_levels

from ..helpers import random_graph, rho
from ..surfaces import moved, sphere

pytestmark = pytest.mark.usefixtures("float64")


def sparse_graph(group="SO3", irreps="1x0e+1x1o", nodes=30, **options):
    return random_graph(group, irreps, nodes, nodes + 6, **options)


@pytest.mark.parametrize("group", ["O3", "D4", "SE3"])
def test_a_synchronized_field_stays_so_on_every_level_and_comes_back(group):
    rep = Rep(f"{group}:2xstandard")
    poses = rep.group.sample(32)
    edge_index = torch.cat([sparse_graph().edge_index[:, :50], torch.tensor([[3], [3]])], 1)  # Some are one-way.
    x = rep.act(poses, torch.randn(1, rep.dim).expand(32, -1))
    edge_psi = from_poses(edge_index, poses, maps="world_to_node", group=group)
    data = Coarsen(2)(Data(x=x, edge_index=edge_index, edge_psi=edge_psi, group=group))
    for level in coarse_levels(data):
        pooled = CoarsePool(rep)(x, level)
        torch.testing.assert_close(pooled, data.x[level.n_id])
        torch.testing.assert_close(CoarseUnpool(rep)(pooled, level), x)
        assert level.num_nodes < len(x) and level.num_edges > 0
        validate(level, synchronized=pooled, irreps=rep, rtol=1e-9)
        x = pooled


@pytest.mark.parametrize("plain", [False, True])
def test_pooling_is_a_loop_over_the_graphs_own_edges(plain, monkeypatch):
    monkeypatch.setattr("torsor_pyg.nn._edges._coarse_pool.can_fuse", lambda _: not plain)
    irreps = "SO2:1x0+1x2"
    data = TangentFrames()(sphere(1, 0.1)).update({"x": torch.randn(42, 3), "area": torch.rand(42)})
    (level,) = coarse_levels(Coarsen(1)(data))
    kept = level.n_id.tolist()
    links = [(u, v, psi) for (u, v), psi in zip(data.edge_index.T.tolist(), data.edge_psi, strict=True) if v in kept]
    assert {u for u, _, _ in links} == set(range(42)) - set(kept)
    links += [(v, v, torch.eye(2)) for v in kept]

    total, area, spread = torch.zeros(42, 3), torch.zeros(42), torch.zeros(42, 3)
    for u, v, psi in links:
        share = 1 / sum(u == other for other, _, _ in links)
        total[v] += share * data.area[u] * rho(irreps, psi).T @ data.x[u]
        area[v] += share * data.area[u]
        spread[u] += share * rho(irreps, psi) @ data.x[v]
    torch.testing.assert_close(level.area, area[kept])
    torch.testing.assert_close(CoarsePool(irreps)(data.x, level), total[kept] / area[kept, None])
    torch.testing.assert_close(CoarseUnpool(irreps)(data.x[kept], level), spread)


@pytest.mark.parametrize(("group", "irreps"), [("O3", "1x1o"), ("C2", "C2:1x1")])
def test_a_gauge_may_come_before_or_after(group, irreps):
    data = sparse_graph(group, irreps)
    coarsened = Coarsen(2)(data)
    after = RandomGauge()(coarsened)
    torch.testing.assert_close(after.hierarchy, Coarsen(2)(change_gauge(data, after.gauge)).hierarchy)
    torch.testing.assert_close(coarsened.hierarchy, Coarsen(2)(data).hierarchy)
    assert "hierarchy" not in data


def test_a_rigid_motion_of_a_symmetric_mesh_is_only_a_gauge():
    mesh = sphere(2)
    first, second = (Coarsen(4)(TangentFrames()(copy)) for copy in (mesh, moved(mesh)))
    turn = torch.linalg.lstsq(first.normal, second.normal).solution.T
    torch.testing.assert_close(change_gauge(first, (turn @ first.basis).mT @ second.basis).hierarchy, second.hierarchy)
    sizes = [level.num_nodes for level in coarse_levels(first)]
    assert 162 / 6 < sizes[0] < 162 / 3 and sizes[-1] == 1


def test_a_long_chain_is_coarsened_from_its_shape_and_not_its_numbering():
    """A twig near one end tells every node from every other, but only from hundreds of edges away."""
    edge_index = torch.tensor([[*range(599), 2], [*range(1, 600), 600]])
    kept = []
    for number in (torch.arange(601), torch.randperm(601)):
        data = Data(edge_index=number[edge_index], edge_psi=torch.eye(2).repeat(600, 1, 1), num_nodes=601)
        kept.append([set(number.argsort()[level.n_id].tolist()) for level in coarse_levels(Coarsen(3)(data))])
    assert kept[0] == kept[1] and len(kept[0][2]) > 20


def test_batches_and_stored_datasets_keep_the_levels(tmp_path):
    graphs = [sparse_graph(nodes=20, isolated=2), sparse_graph(nodes=2), sparse_graph(nodes=9)]
    each = [Coarsen(2)(graph) for graph in graphs]
    together = Coarsen(2)(Batch.from_data_list(graphs))
    torch.testing.assert_close(together.hierarchy, Batch.from_data_list(each).hierarchy)
    InMemoryDataset.save(each, tmp_path / "data.pt")
    torch.load(tmp_path / "data.pt", weights_only=True)
    dataset = InMemoryDataset()
    dataset.load(tmp_path / "data.pt")
    for expected, *others in zip(each, together.to_data_list(), dataset, strict=True):
        for other in others:
            torch.testing.assert_close(other.hierarchy, expected.hierarchy)
            assert len(coarse_levels(other)) == 2
    pool = CoarsePool("1x0e+1x1o")
    pooled = [pool(data.x, coarse_levels(data)[0]) for data in (together, *each)]
    torch.testing.assert_close(pooled[0], torch.cat(pooled[1:]))


def test_bad_input_is_named():
    data = Coarsen(2)(sparse_graph())
    levels = coarse_levels(data)
    cases = [
        ("levels must be", lambda: Coarsen(0)),
        ("no edge_psi", lambda: Coarsen()(sphere())),
        ("to_homogeneous", lambda: Coarsen()(HeteroData())),
        ("Apply torsor_pyg.transforms.Coarsen", lambda: coarse_levels(sparse_graph())),
        ("Apply Coarsen again", lambda: coarse_levels(data.subgraph(torch.arange(20)))),
        ("Apply Coarsen again", lambda: RandomGauge()(data.subgraph(torch.randperm(30)))),
        ("0 or more", lambda: coarse_levels(data.clone().update({"area": -torch.ones(30)}))),
        (r"shape \[30\]", lambda: coarse_levels(data.clone().update({"area": torch.ones(30, 1)}))),
        ("coarse_levels", lambda: CoarsePool("1x0e+1x1o")(data.x, data)),
        ("Pass the coarser", lambda: CoarsePool("1x0e+1x1o")(data.x, levels[1])),
        ("2×2", lambda: CoarsePool("SO2:2x1")(data.x, levels[0])),
    ]
    for cause, call in cases:
        with pytest.raises(ValueError, match=cause):
            call()


def test_pygs_pooling_drops_the_potential_and_mixes_frames():
    data, cluster = sparse_graph(), torch.arange(30) // 3
    with pytest.raises(ValueError, match="no edge_psi"):
        validate(avg_pool(cluster, data))
    gauged = change_gauge(data, get_group("SO3").sample(30))
    before, after = (avg_pool_x(cluster, graph.x, 0 * cluster)[0].norm(dim=1) for graph in (data, gauged))
    assert not torch.allclose(before, after, rtol=0.1)
