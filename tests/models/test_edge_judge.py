"""The network that judges a pose graph's edges."""

import copy
import math

import pytest
import torch
from torch_geometric.data import Batch, Data

from torsor_pyg import transforms as T
from torsor_pyg.models import EdgeJudge
from torsor_pyg.nn import Holonomy

from ..helpers import relative_error
from ..pose_graphs import dense_graph

GROUPS = ["SO2", "SO3", "SE2", "SE3"]


def edited(data, **values):
    return copy.copy(data).update(values)


@pytest.mark.slow
@pytest.mark.parametrize("group", ["SE2", "SE3"])
def test_a_triangles_errors_are_those_of_its_holonomy(group):
    data = dense_graph(group, 3, outliers=1)
    evidence = EdgeJudge(group)._read(data)
    unit = data.edge_psi[:3, :-1, -1].norm(dim=1).median()
    assert torch.allclose(evidence.unit, unit)

    # The first edge joins the nodes 0 and 1. These walks end at one and at the other.
    holonomy = Holonomy(f"{group}:matrix")(data.edge_index, data.edge_psi, torch.tensor([[0, 2, 4], [2, 4, 0]]))
    moved = holonomy.view(2, *data.edge_psi.shape[1:]) - torch.eye(data.edge_psi.size(1))
    expected = torch.stack([moved[0, :-1, :-1].square().sum() / 2, (moved[:, :-1, -1] / unit).square().sum() / 2])
    assert evidence.triangles.edges[0, 0] == 0
    assert relative_error(evidence.triangles.errors[0].double(), expected) < 1e-6


@pytest.mark.slow
def test_the_kernels_agree_with_the_plain_formula():
    data = dense_graph()
    fused = EdgeJudge("SE3", num_layers=2).float()
    plain = copy.deepcopy(fused).double()
    for model in (fused, plain):
        model.loss(data, data.basis).backward()
    assert relative_error(fused(data).double(), plain(data)) < 1e-5
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert relative_error(ours.grad.double(), theirs.grad) < 1e-3


@pytest.mark.parametrize("group", GROUPS)
def test_no_turn_of_the_frames_no_numbering_and_no_unit_changes_it(group):
    data = dense_graph(group)
    model = EdgeJudge(group, num_layers=2).double()
    expected = model(data)
    loss = model.loss(data, data.basis)
    assert expected.std(0).min() > 1e-3
    assert torch.equal(expected[:45], expected[45:])

    changed = T.RandomGauge(group=f"SO{group[-1]}")(data)
    if group.startswith("SE"):
        changed.edge_psi[:, :-1, -1] *= 1000
        changed.basis[:, :-1, -1] *= 1000
    nodes = torch.randperm(10)
    edges = torch.randperm(90)
    changed.edge_index = nodes[changed.edge_index[:, edges]]
    changed.edge_psi = changed.edge_psi[edges]
    assert relative_error(model(changed), expected[edges]) < 1e-6
    assert relative_error(model.loss(changed, changed.basis[nodes.argsort()]), loss) < 1e-6


def test_each_graph_of_a_batch_has_its_own_unit():
    graphs = [dense_graph(nodes=5), dense_graph(nodes=7)]
    graphs[1].edge_psi[:, :3, 3] *= 50
    model = EdgeJudge("SE3", num_layers=2).double()
    assert relative_error(model(Batch.from_data_list(graphs)), torch.cat([model(data) for data in graphs])) < 1e-6


def test_the_weights_keep_their_order_where_no_edge_is_likely_to_be_precise():
    graphs = [dense_graph(nodes=5), dense_graph(nodes=6)]
    for data in graphs:
        data.edge_translation_weight = torch.full((data.num_edges,), 3.0)
    model = EdgeJudge("SE3", num_layers=1).double()
    torch.nn.init.constant_(model.head.bias, -30)
    for data, weighed in zip(graphs, model.weigh(Batch.from_data_list(graphs)).to_data_list(), strict=True):
        logits = model(data)[:, 1]
        assert "edge_weight" not in data
        assert relative_error(weighed.edge_weight, (6 * (logits - logits.max())).exp()) < 1e-6
        assert torch.allclose(weighed.edge_translation_weight, 3 * weighed.edge_weight)


def test_a_model_of_rotations_reads_those_of_whole_poses():
    data = dense_graph()
    model = EdgeJudge("SO3", num_layers=1).double()
    assert torch.equal(model(data), model(edited(data, edge_psi=data.edge_psi[:, :3, :3], group="SO3")))


def test_the_targets_are_the_errors_against_the_truth():
    turn = torch.tensor(math.radians(5))
    psi = torch.tensor([[[turn.cos(), -turn.sin(), 2], [turn.sin(), turn.cos(), 0], [0, 0, 1]]]).double()
    data = T.ToUndirected()(Data(edge_index=torch.tensor([[0], [1]]), edge_psi=psi, group="SE2", num_nodes=2))
    poses = torch.eye(3).double().repeat(2, 1, 1)
    poses[1, 0, 2] = 1
    model = EdgeJudge("SE2")
    targets = model._targets(model._read(data), poses)[0]
    assert targets[:5].tolist() == pytest.approx([1 / 257, 1 / 17, 1 / 2, 16 / 17, 256 / 257], rel=1e-4)
    assert float(targets[7]) == pytest.approx(1 / (1 + (0.5 / 0.45) ** 4), rel=0.03)  # It is half a unit too long.


def test_scores_are_read_and_checked():
    data = dense_graph(nodes=4)
    model = EdgeJudge("SE3", edge_dim=1, num_layers=1).double()
    scores = torch.arange(6.0).repeat(2)
    assert relative_error(model(edited(data, edge_score=scores)), model(edited(data, edge_score=0 * scores))) > 0.01
    with pytest.raises(ValueError, match=r"Set edge_score, \[12, 1\]; got None"):
        model(data)
    with pytest.raises(ValueError, match="edge_score is not finite"):
        model(edited(data, edge_score=1 / scores))


def test_loops_lone_nodes_and_edges_without_triangles_are_judged_too():
    data = T.AddSelfLoops()(edited(dense_graph(nodes=2), num_nodes=3, basis=None))
    model = EdgeJudge("SE3", num_layers=1).double()
    assert model(data).isfinite().all()
    assert model(edited(data, edge_index=data.edge_index[:, :0], edge_psi=data.edge_psi[:0])).shape == (0, 8)


def test_graphs_that_it_cannot_read_are_refused():
    with pytest.raises(ValueError, match="For another group, use CycleConv"):
        EdgeJudge("O3")
    for group in ("SE2", "SO3"):
        with pytest.raises(ValueError, match=f"judges edges in SE3, but the graph's lie in {group}"):
            EdgeJudge("SE3")(dense_graph(group))
    data = dense_graph("SE3")
    data.edge_psi[:, :3, 3] = 0
    with pytest.raises(ValueError, match="graph has no translations"):
        EdgeJudge("SE3")(data)
