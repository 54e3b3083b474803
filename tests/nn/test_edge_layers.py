"""Steered kernels, attention, learned potentials and mixed groups."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import HeteroConv

from torsor_pyg import nn
from torsor_pyg.groups import get_group
from torsor_pyg.potentials import from_angles, to_local, to_world, validate
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import AddSelfLoops, EdgeDirection, KNNGraph, RandomGauge, ToUndirected

from ..helpers import ops_called, random_graph, relative_error, unfused

pytestmark = pytest.mark.usefixtures("float64")
IRREPS = "2x0e+2x1o+1x2e"


def points(group="SO3"):
    data = Data(
        pos=torch.randn(9, 3), basis=get_group(group).sample(9), x=torch.randn(9, 2), x_irreps="2x0e", group=group
    )
    return EdgeDirection(2)(AddSelfLoops()(KNNGraph(3)(data)))


@pytest.mark.parametrize("group", ["SO3", "O3"])
def test_a_steered_kernel_turns_scalars_into_vectors(group):
    data = points(group)
    data.edge_attr = data.edge_length
    assert_gauge_equivariant(
        nn.SteerableConv("2x0e", IRREPS, data.edge_dir_irreps, edge_dim=1), data, IRREPS, rtol=1e-10
    )

    conv = nn.SteerableConv("1x0e", "1x1o", data.edge_dir_irreps, aggr="sum")
    torch.nn.init.ones_(conv.lin.weight)
    (source, target), out = data.edge_index, conv(torch.ones(9, 1), data.edge_index, data.edge_psi, data.edge_dir)
    towards = torch.nn.functional.normalize(data.pos[source] - data.pos[target])
    assert relative_error(to_world(out, data.basis), torch.zeros(9, 3).index_add(0, target, towards)) < 1e-10


def test_directions_follow_the_gauge():
    data = points()
    gauged = RandomGauge()(data)
    assert relative_error(EdgeDirection(2)(gauged).edge_dir, gauged.edge_dir) < 1e-10
    plain = EdgeDirection()(data)
    offset = data.pos[data.edge_index[0]] - data.pos[data.edge_index[1]]
    assert plain.edge_dir_irreps == "1x1o"
    assert relative_error(plain.edge_dir * plain.edge_length, to_local(offset, data.basis[data.edge_index[1]])) < 1e-10


def test_steered_derivatives_and_edge_features():
    data, conv = points(), nn.SteerableConv("2x0e", "1x1o", "1x0e+1x1o+1x2e", edge_dim=1, radial_channels=2)
    inputs = [tensor.requires_grad_() for tensor in (data.x, data.edge_dir, data.edge_length)]

    def function(x, direction, length):
        return conv(x, data.edge_index, data.edge_psi, direction, length)

    assert "torsor_pyg::fan_out" in ops_called(lambda: function(*inputs))
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.grad(function(*inputs).sum(), data.edge_length)[0].any()
    for direction, length, advice in (
        (data.edge_dir, None, "edge_dim=1"),
        (data.edge_dir[:3], data.edge_length, "EdgeDirection"),
    ):
        with pytest.raises(ValueError, match=advice):
            function(data.x, direction, length)


@pytest.mark.parametrize("path", [lambda conv: conv, unfused])
def test_attention_is_a_convolution_weighted_by_the_softmax_of_invariant_scores(path):
    data, conv = random_graph(isolated=1), nn.TorsorConv(IRREPS, IRREPS, aggr="sum")
    attention, attr = path(nn.TorsorAttention(IRREPS, IRREPS, key_channels=2, edge_dim=3)), torch.randn(28, 3)
    conv.lin.load_state_dict(attention.lin.state_dict())
    (source, target), keys = data.edge_index, Rep("2x0e+2x1o+2x2e")
    scores = (attention.query(data.x)[target] * keys.act(data.edge_psi.mT, attention.key(data.x)[source])).sum(1)
    weight = (scores / keys.dim**0.5 + attention.edge_score(attr)[:, 0]).exp()
    weight = weight / torch.zeros(10).index_add(0, target, weight)[target]
    args = data.x, data.edge_index, data.edge_psi
    assert relative_error(attention(*args, attr), conv(*args, weight)) < 1e-10


@pytest.mark.parametrize("group", ["SO2", "SO3", "O2", "O4", "SE2", "R3"])
def test_a_learned_potential_is_valid_whatever_its_weights(group):
    data, module = AddSelfLoops()(random_graph(nodes=20, pairs=60)), nn.LearnedPotential(13, group)
    torch.nn.init.normal_(module.out.weight)
    psi = module(data.x, data.edge_index)
    validate(Data(edge_index=data.edge_index, edge_psi=psi, group=group, num_nodes=20))
    assert relative_error(psi @ module(data.x, data.edge_index.flip(0)), get_group(group).identity(140)) < 1e-10
    assert get_group(group).distance(psi).max() < 1e-10 and (psi.det() < 0).any() == group.startswith("O")


@pytest.mark.slow
def test_a_learned_potential_has_gradients_at_the_identity_and_learns():
    x, edge_index = torch.tensor([[1.0], [-1.0]]), torch.tensor([[0], [1]])
    module, target = nn.LearnedPotential(1, "SO3"), get_group("SO3").sample(1)
    torch.nn.init.zeros_(module.out.weight)
    assert torch.equal(module(x, edge_index), torch.eye(3)[None])
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        (module(x, edge_index) - target).square().sum().backward()
        optimizer.step()
    assert relative_error(module(x, edge_index), target) < 0.01
    with pytest.raises(ValueError, match="discrete"):
        nn.LearnedPotential(1, "C4")


def test_a_molecule_with_free_single_bonds_and_rigid_double_bonds():
    data, irreps = HeteroData(group="SO2"), {"free": "SO2:2x0+1x1+1x2", "rigid": "SO2:2x0+1x1+1x2"}
    data["free"].update({"x": torch.randn(3, 6), "x_irreps": irreps["free"]})
    data["rigid"].update({"x": torch.randn(20, 6), "x_irreps": irreps["rigid"]})
    data["free", "single", "free"].update(
        {"edge_index": torch.tensor([[0, 1], [1, 2]]), "edge_psi": from_angles(torch.randn(2))}
    )
    data["free", "single", "rigid"].update(
        {"edge_index": torch.tensor([[2, 0], [0, 5]]), "edge_psi": from_angles(torch.randn(2))}
    )
    data["rigid", "double", "rigid"].update(
        {"edge_index": torch.arange(20).view(2, 10), "edge_psi": get_group("C2").sample(10), "group": "C2"}
    )
    data = ToUndirected()(data)
    gauged = RandomGauge()(data)
    validate(gauged)
    c2 = get_group("C2")
    assert c2.distance(gauged["rigid"].gauge).max() == 0 < c2.distance(gauged["free"].gauge).min()

    # Across a double bond, the same six numbers are a type of C2, which has more maps: frequency 2 is now two scalars.
    restricted = "C2:2x0+1xstandard+2x0"
    convs = {key: nn.TorsorConv(*[restricted if key[1] == "double" else irreps["free"]] * 2) for key in data.edge_types}
    assert convs["rigid", "double", "rigid"].lin.weight.numel() > convs["free", "single", "free"].lin.weight.numel()
    before, after = (HeteroConv(convs)(d.x_dict, d.edge_index_dict, d.edge_psi_dict) for d in (data, gauged))
    for key, kind in irreps.items():
        assert relative_error(after[key], Rep(kind).act(gauged[key].gauge.mT, before[key])) < 1e-10


@pytest.mark.parametrize("irreps", ["SO3:1x0+1x1", "Tet:1xtrivial+1xregular"])
def test_directions_steer_the_types_of_any_subgroup(irreps):
    rep = Rep(irreps)
    data = points(rep.group.name).update({"x": torch.randn(9, rep.dim), "x_irreps": irreps})
    assert_gauge_equivariant(nn.SteerableConv(rep, rep, data.edge_dir_irreps), data, rep, rtol=1e-10)


def test_a_learned_loop_is_the_identity_in_the_features_dtype():
    module = nn.LearnedPotential(3, "O2").float()
    torch.nn.init.normal_(module.out.weight, std=3)
    torch.testing.assert_close(module(torch.randn(40, 3), torch.arange(40).repeat(2, 1)), get_group("O2").identity(40))
