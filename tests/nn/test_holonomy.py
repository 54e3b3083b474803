"""The layers that read the potential itself."""

import math

import pytest
import torch
from torch_geometric.data import Data

from torsor_pyg import potentials, transforms as T
from torsor_pyg.groups import get_group
from torsor_pyg.nn import CycleConv, Holonomy, TorsorConv
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant

from ..helpers import relative_error


def graph(group, nodes=5, *, flat=False):
    """A complete graph, with its triangles and squares."""
    found = get_group(group)
    pairs = torch.triu_indices(nodes, nodes, 1)
    poses = found.sample(nodes, dtype=torch.float64)
    psi = poses[pairs[0]] @ found.inverse(poses[pairs[1]]) if flat else found.sample(pairs.size(1), dtype=torch.float64)
    data = Data(edge_index=pairs, edge_psi=psi, group=group, num_nodes=nodes)
    return T.ShortCycles((3, 4))(T.ToUndirected()(data))


def run(layer, data):
    return layer(data.edge_index, data.edge_psi, T.cycle_edges(data))


@pytest.mark.parametrize("group", ["SO3", "SE2", "D4"])
def test_the_matrix_is_the_transport_round_the_nodes(group):
    data = graph(group)
    got = run(Holonomy(f"{group}:matrix"), data)
    for row, matrix in zip(T.cycle_edges(data)[::17], got[::17], strict=True):
        expected = potentials.holonomy(data, data.edge_index[0, row[row >= 0]])
        assert relative_error(matrix, expected.flatten()) < 1e-12


@pytest.mark.parametrize(
    ("group", "irreps", "irreps_out"),
    [
        ("O3", "0e+1e+2e", "1x0e+1x1e+1x2e"),
        ("SO2", "SO2:0", "SO2:2x0"),
        ("O2", "O2:0+sign+2", "O2:1x0+1xsign+1x2"),
        ("SO4", "SO4:matrix+trivial", "SO4:1xmatrix+1xtrivial"),
        ("SE3", "SE3:matrix+rotation", "SE3:1xmatrix+1xrotation"),
        ("Tet", "Tet:trivial+standard", "Tet:1xtrivial+2xstandard"),
    ],
)
def test_holonomies_turn_with_their_base_node(group, irreps, irreps_out):
    layer = Holonomy(irreps)
    assert layer.irreps_out == Rep(irreps_out)
    data = graph(group)
    turned = T.RandomGauge()(data)
    base = data.edge_index[1, T.cycle_edges(data)[:, -1]]
    expected = layer.irreps_out.act(layer.group.inverse(turned.gauge)[base], run(layer, data))
    assert relative_error(run(layer, turned), expected) < 1e-9


def test_the_invariants_of_a_rotation_are_its_trace():
    data = graph("SO3")
    trace = run(Holonomy("SO3:matrix"), data)[:, ::4].sum(1, keepdim=True)
    assert relative_error(run(Holonomy("SO3:trivial"), data), trace / 3) < 1e-12


def test_the_curvature_of_an_octahedron_adds_up_to_two_turns():
    pos = torch.cat([torch.eye(3), -torch.eye(3)]).double()
    face = torch.tensor([[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]]).T
    mesh = T.ShortCycles()(T.TangentFrames()(Data(pos=pos, face=face)))
    cos, sin = run(Holonomy("SO2:0"), mesh).T
    assert float(torch.atan2(sin, cos).abs().sum()) / 6 == pytest.approx(4 * math.pi)


def test_gradients_reach_the_potential():
    data = graph("SO3", 4)
    layer = Holonomy("0e+1e", check="never")
    cycles = T.cycle_edges(data)[:6]
    assert torch.autograd.gradcheck(lambda psi: layer(data.edge_index, psi, cycles), data.edge_psi.requires_grad_())


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="No part of a holonomy in O3 turns like '1o'"):
        Holonomy("1o")
    with pytest.raises(ValueError, match="holds 1x0e, not 8"):
        Holonomy("8x0e")
    data = graph("SO3")
    layer = Holonomy("0e")
    triangle = T.cycle_edges(data)[0, 1:].tolist()
    for row in ([0, 1, 2], [0, 1, 99], [-1, -1, -1], [triangle[0], -1, *triangle[1:]]):
        with pytest.raises(ValueError, match="Row 0 of cycles"):
            layer(data.edge_index, data.edge_psi, torch.tensor([row]))
    with pytest.raises(ValueError, match=r"got dict. Pass cycle_edges\(data\)"):
        layer(data.edge_index, data.edge_psi, data.cycles)
    with pytest.raises(ValueError, match="is not in O3"):
        layer(data.edge_index, 2 * data.edge_psi, T.cycle_edges(data))
    with pytest.raises(ValueError, match="a row for each of the 20 edges"):
        CycleConv("1x0e", "1x0e")(torch.ones(5, 1), data.edge_index, data.edge_psi, T.cycle_edges(data), 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "irreps"),
    [("O3", "2x0e+2x1o+1x2e"), ("SO2", "SO2:2x1"), ("C4", "C4:1xtrivial+2xregular"), ("SE3", "SE3:trivial+standard")],
)
def test_cycle_conv_is_equivariant_on_edges_and_nodes(group, irreps):
    data = graph(group)
    data.edge_attr = torch.randn(20, Rep(irreps).dim, dtype=torch.float64)
    data.edge_attr_irreps = irreps
    conv = CycleConv(irreps, irreps).double()

    def both(data):
        return conv(data.edge_attr, data.edge_index, data.edge_psi, T.cycle_edges(data), data.num_nodes)

    assert_gauge_equivariant(lambda data: both(data)[0], data, irreps, per="edge")
    assert_gauge_equivariant(lambda data: both(data)[1], data, irreps)


def test_cycle_conv_is_its_formula():
    data = graph("SO3", 4)
    x = torch.randn(12, 4, dtype=torch.float64)
    conv = CycleConv("1x0e+1x1o", "2x0e+1x1o").double()
    cycles = T.cycle_edges(data)
    heard = [[] for _ in x]
    for row in cycles.tolist():
        *others, owner = row = [edge for edge in row if edge >= 0]
        nodes = data.edge_index[1, row]
        vector = sum(potentials.transport(data, nodes[place:]) @ x[edge, 1:] for place, edge in enumerate(others))
        scalar = x[others, 0].sum()
        trace = potentials.holonomy(data, nodes).trace() / 3
        change = torch.asinh(1000 * (trace - 1)) / 4
        gate = conv.gate(torch.stack([trace, change, x.new_tensor(len(row) - 3), scalar, x[owner, 0]]))
        heard[owner].append(torch.cat([gate[:1] * scalar, gate[1] * vector]))
    expected = conv.root(x) + conv.lin(torch.stack([torch.stack(messages).mean(0) for messages in heard]))

    edges, nodes = conv(x, data.edge_index, data.edge_psi, cycles, 5)
    assert relative_error(edges, expected) < 1e-9
    assert relative_error(nodes[2], expected[data.edge_index[1] == 2].mean(0)) < 1e-9
    assert not nodes[4].any()


def test_from_constant_input_only_cycles_tell_a_flat_potential_from_a_frustrated_one():
    graphs = [graph("SO3", flat=True), graph("SO3")]
    ones = torch.ones(20, 1, dtype=torch.float64)
    conv = TorsorConv("1x0e", "4x0e").double()
    assert torch.equal(*(conv(ones[:5], data.edge_index, data.edge_psi) for data in graphs))
    conv = CycleConv("1x0e", "4x0e").double()
    flat, frustrated = (conv(ones, data.edge_index, data.edge_psi, T.cycle_edges(data), 5)[1] for data in graphs)
    assert relative_error(frustrated, flat) > 0.01
