"""The block, and the U-Net that is built from it."""

import pytest
import torch
from scipy.spatial import ConvexHull
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import RandomJitter, RandomRotate

from torsor_pyg import nn
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_mesh
from torsor_pyg.models import TorsorUNet
from torsor_pyg.potentials import to_world
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import Coarsen, EdgeDirection, RandomGauge, TangentFrames

from ..devices import SimulatedGpu
from ..helpers import random_graph, relative_error, rho, unfused
from ..surfaces import moved, renumbered, sphere

pytestmark = pytest.mark.usefixtures("float64")
SMALL = "SO2:4x0+2x1"


def surface(mesh, group="SO2"):
    data = Coarsen(2)(TangentFrames(group)(mesh))
    return data.update({"x": torch.ones(data.num_nodes, 1), "x_irreps": f"{group}:1x0"})


def small(irreps_out="SO2:1x0+1x1", hidden=SMALL, **options):
    return TorsorUNet(irreps_out.split(":")[0] + ":1x0", irreps_out, hidden=hidden, **{"levels": 1, **options})


def test_layer_norm_is_torchs_rms_norm_with_one_weight_for_each_channel():
    norm, x = nn.LayerNorm("2x0e+1x1o"), torch.randn(3, 2, 5)
    norm.weight.data = torch.tensor([2.0, 3, 4])
    expected = torch.nn.functional.rms_norm(x, (5,), torch.tensor([2.0, 3, 4, 4, 4]), 1e-5)
    torch.testing.assert_close(norm(x), expected)


def test_attention_that_reads_directions_is_a_loop_over_edges():
    data, layer = random_graph("SO2", SMALL), nn.TorsorAttention(SMALL, SMALL, heads=2, irreps_edge="SO2:1x0+2x1")
    edge_dir = torch.randn(28, 5)
    queries, keys, aims = layer.query(data.x), layer.key(data.x), layer.aim(data.x).view(9, 2, 2, 2)
    scores = torch.zeros(28, 2)
    for edge, (u, v) in enumerate(data.edge_index.T):
        products = queries[v] * (rho("SO2:8x0+8x1", data.edge_psi[edge]).T @ keys[u])
        for head in range(2):
            scores[edge, head] = (products[:8].view(2, 4)[head].sum() + products[8:].view(2, 8)[head].sum()) / 12**0.5
            scores[edge, head] += aims[v, :, head].flatten() @ edge_dir[edge, 1:]
    shares = scores.exp() / torch.stack([scores.exp()[data.edge_index[1] == v].sum(0) for v in data.edge_index[1]])
    steer = [shares * edge_dir[:, :1], (edge_dir[:, 1:].view(28, 2, 1, 2) * shares[:, None, :, None]).flatten(1)]

    steerable = unfused(nn.SteerableConv(SMALL, SMALL, "SO2:2x0+4x1", aggr="sum"))
    steerable.lin.weight = layer.lin.weight
    expected = steerable(data.x, data.edge_index, data.edge_psi, torch.cat(steer, 1))
    for graph in ((data.edge_index, data.edge_psi), (nn.PreparedGraph(data.edge_index, data.edge_psi, SMALL, 9),)):
        assert relative_error(layer(data.x, *graph, edge_dir=edge_dir), expected) < 1e-12


@pytest.mark.parametrize(("group", "irreps"), [("O3", "2x1o+4x0e"), ("C3", "C3:2xregular")])
def test_a_block_is_equivariant_and_uses_every_weight(group, irreps):
    data = random_graph(group, irreps, isolated=1)
    edges = {
        "edge_dir": torch.randn(28, Rep(irreps).dim),
        "edge_length": torch.rand(28),
        "edge_attr": torch.rand(28, 1),
    }
    data.update({**edges, "edge_dir_irreps": irreps})
    block = nn.TorsorBlock(irreps, irreps, length_scale=0.5, edge_dim=1, dropout=0.1)
    assert_gauge_equivariant(block, data, irreps, trials=1)
    block(data.x, data.edge_index, data.edge_psi, **edges).square().sum().backward()
    assert all(weight.grad.abs().max() > 1e-8 for weight in block.parameters())


def test_no_gauge_rigid_motion_or_unit_changes_the_answer():
    mesh, model = sphere(1, 0.1), small(levels=2)
    first, second = surface(mesh), RandomGauge()(surface(moved(mesh, scale=50)))
    turn = torch.linalg.lstsq(first.normal, second.normal).solution
    before, after = model(first), model(second)
    assert before[:, 0].std() > 0.01 and before[:, 1:].std() > 0.01
    assert relative_error(after[:, :1], before[:, :1]) < 1e-9
    assert relative_error(to_world(after[:, 1:], second.basis), to_world(before[:, 1:], first.basis) @ turn) < 1e-9


def test_a_cloud_without_normals_and_a_graph_without_geometry_give_typed_means():
    cloud = surface(Data(pos=sphere(1, 0.05).pos), "O2")
    assert_gauge_equivariant(small("O2:1x1", "O2:4x0+2x1", per="graph"), cloud, "O2:1x1", per="graph", trials=1)
    graph = Coarsen(1)(random_graph("SO2", SMALL)).update({"edge_attr": torch.rand(28, 2)})
    model = TorsorUNet(SMALL, SMALL, hidden=SMALL, levels=1, geometry=False, edge_dim=2, per="graph")
    assert_gauge_equivariant(model, graph, SMALL, per="graph", trials=1)


def test_a_batch_is_its_graphs_and_a_graphs_output_is_the_mean_by_area():
    graphs = [surface(moved(sphere(level, 0.1), scale=1 + 4 * level)) for level in (1, 0)]
    for graph in graphs:
        graph.area = torch.rand(graph.num_nodes)
    batch = Batch.from_data_list(graphs)
    by_node, by_graph = small("SO2:2x0"), small("SO2:2x0", per="graph")
    by_graph.load_state_dict(by_node.state_dict())
    each = [by_node(graph) for graph in graphs]
    torch.testing.assert_close(by_node(batch), torch.cat(each))
    means = [graph.area @ out / graph.area.sum() for graph, out in zip(graphs, each, strict=True)]
    torch.testing.assert_close(by_graph(batch), torch.stack(means))


@pytest.mark.slow
def test_after_its_first_call_it_waits_for_no_device():
    batch = Batch.from_data_list([surface(sphere(0, 0.1)).update({"area": torch.rand(12)})] * 2)
    model = small("SO2:2x0", per="graph")
    expected = model(batch)
    with SimulatedGpu() as gpu:
        model, batch = model.to(gpu.device), batch.to(gpu.device)
        with torch.no_grad():
            model(batch)
        with gpu.counting() as count:
            (out := model(batch)).sum().backward()
        assert count.waits == []
        torch.testing.assert_close(out.detach().cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_points_that_turn_without_their_frames_are_refused_on_every_call(dtype):
    data = surface(sphere(2, bumps=0.02).apply(lambda pos: pos.to(dtype), "pos"))
    model = small().to(dtype)
    data.x = data.x.to(dtype)
    expected = model(data)
    for degrees in (0.05, 15):
        turned = RandomRotate((degrees, degrees))(data)
        with pytest.raises(ValueError, match="basis was left behind"):
            model(RandomGauge()(Batch.from_data_list([data, turned])))
        with pytest.raises(ValueError, match="basis was left behind"):
            EdgeDirection()(turned)

    turn = get_group("SO3").sample(1)[0].to(dtype)
    together = data.clone().update({"pos": data.pos @ turn.T, "basis": turn @ data.basis})
    for harmless in (together, data.clone().update({"pos": 3 * data.pos + 20})):
        assert relative_error(model(harmless), expected) < 1e-3
    assert relative_error(model(RandomJitter(1e-3)(data.clone())), expected) < 0.1


@pytest.mark.parametrize("irreps", ["SO2:1x4", "O2:1x3", "1x3o"])
def test_the_default_hidden_type_leads_to_any_output(irreps):
    scalar = irreps.replace(irreps[irreps.index("x") :], "x0" if ":" in irreps else "x0e")
    hidden = TorsorUNet(scalar, irreps, levels=2).hidden
    assert len(hidden.terms) == int(irreps.split("x")[1][0]) + 1
    assert TorsorUNet(irreps, irreps, levels=0).hidden.dim < hidden.dim  # Those between are not needed then.


def test_the_default_model_gives_a_cross_field():
    assert TorsorUNet("SO2:1x0", "SO2:1x4", levels=2)(surface(sphere(1, 0.1))).norm(dim=1).min() > 1e-7


def test_renumbering_an_irregular_mesh_changes_no_answer():
    pos = torch.nn.functional.normalize(torch.randn(150, 3))
    mesh = Data(pos=pos, face=torch.tensor(ConvexHull(pos).simplices).long().T)
    copy, order = renumbered(mesh)
    model = small("SO2:2x0", levels=2)
    assert relative_error(model(surface(copy)), model(surface(mesh))[order]) < 1e-9


@pytest.mark.parametrize("name", ["bed_0001", "bathtub_0002", "bowl_0002"])
def test_no_rotation_in_float32_changes_the_answer_on_a_cad_mesh(name, real_data):
    mesh = read_mesh(real_data / "meshes" / f"{name}.off")
    turned = mesh.clone().update({"pos": (mesh.pos.float() @ get_group("SO3").sample(1)[0].float()).double()})
    model = small("O2:2x0", "O2:4x0+2x1")
    assert relative_error(model(surface(turned, "O2")), model(surface(mesh, "O2"))) < 1e-3


def test_bad_input_is_named():
    data, model = surface(sphere(0)), small()
    block, graph = nn.TorsorBlock("SO2:1x0"), (data.x, data.edge_index, data.edge_psi)

    def changed(**values):
        return lambda: model(Data(**{**data.to_dict(), **values}))

    cases = [
        ("x is None", changed(x=None)),
        ("declares x", changed(x_irreps="O2:1xsign")),
        ("Use O2's types", changed(group="O2")),
        ("geometry=False", changed(pos=None)),
        (r"basis \[12, D, 2\]", changed(basis=torch.eye(3).repeat(12, 1, 1)[:, :, :1])),
        ("transforms.Coarsen", changed(hierarchy=None)),
        ("is no Batch", changed(batch=torch.zeros(12).long())),
        ("Call model", lambda: model(data.x)),
        (r"Apply Coarsen\(3\)", lambda: small(levels=3)(data)),
        ("always be zero", lambda: small("SO2:1x3", hidden="SO2:2x0+2x3")),
        ("always be zero", lambda: small(geometry=False)),
        ("cannot hold '1'", lambda: TorsorUNet("SO2:1x1", "SO2:1x0", hidden="SO2:4x0")),
        ("same prefix", lambda: TorsorUNet("SO2:1x0", "8x0e")),
        ("hidden, .* same prefix", lambda: small("O2:1x0")),
        ("both or neither", lambda: block(*graph, edge_length=torch.ones(60))),
        ("without irreps_edge", lambda: block(*graph, torch.ones(60, 1))),
        ("above 0", lambda: nn.TorsorBlock(SMALL, length_scale=0)),
        ("not orthogonal", lambda: nn.TorsorBlock("SE3:1xstandard")),
    ]
    for cause, call in cases:
        with pytest.raises(ValueError, match=cause):
            call()
