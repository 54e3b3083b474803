import warnings

import pytest
import torch
from torch_geometric.data import Batch, Data

from torsor_pyg.nn import FrustrationLoss
from torsor_pyg.render import camera_rig, view_graph
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import AddSelfLoops

from ..helpers import CASES, random_graph, relative_error, rho

pytestmark = pytest.mark.usefixtures("float64")
IRREPS = "2x0e+2x1o+1x2e"


def call(loss, data, **options):
    return loss(data.x, data.edge_index, data.edge_psi, edge_weight=data.edge_weight, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_the_loss_is_the_papers_formula(group, irreps):
    data = AddSelfLoops()(random_graph(group, irreps, isolated=1))
    edges = list(zip(data.edge_index.T.tolist(), data.edge_psi, data.edge_weight, strict=True))
    terms = torch.stack([w * (data.x[u] - rho(irreps, psi) @ data.x[v]).square().sum() for (u, v), psi, w in edges])
    once = [(term, w) for term, ((u, v), _, w) in zip(terms, edges, strict=True) if u < v]
    eta = sum(term for term, _ in once) / (2 * sum(w for _, w in once))
    for reduction, expected in (("volume", eta), ("sum", terms.sum()), ("none", terms)):
        assert relative_error(call(FrustrationLoss(irreps, reduction=reduction), data), expected) < 1e-10


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_the_loss_is_gauge_invariant_and_zero_on_sections(group, irreps, normalize):
    loss = FrustrationLoss(irreps, normalize=normalize)
    assert_gauge_equivariant(loss, random_graph(group, irreps), rtol=1e-10)
    assert call(loss, random_graph(group, irreps, flat=True)) < 1e-20


def test_features_in_sensor_axes_stay_as_they_are_under_a_gauge():
    data = random_graph()
    data.sensor_frame, loss = Rep(IRREPS).group.sample(9), FrustrationLoss(IRREPS, normalize=True)
    data.group, data.x_irreps = "O3", "13x0e"
    assert_gauge_equivariant(loss, data, rtol=1e-10)


def test_a_batch_gives_the_mean_over_its_graphs_edgeless_ones_included():
    graphs = [
        random_graph(nodes=4, pairs=3),
        random_graph().edge_subgraph(torch.zeros(0, dtype=torch.long)),
        random_graph(),
    ]
    loss, batch = FrustrationLoss(IRREPS), Batch.from_data_list(graphs)
    each = torch.stack([call(loss, graph) for graph in graphs])
    assert each[1] == 0
    assert relative_error(call(loss, batch, batch=batch.batch), each.mean()) < 1e-12


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges_give_zero_with_a_gradient(nodes, normalize):
    x = torch.randn(nodes, 13, requires_grad=True)
    value = FrustrationLoss(IRREPS, normalize=normalize)(x, torch.zeros(2, 0, dtype=torch.long), torch.zeros(0, 3, 3))
    assert value == 0 and not torch.autograd.grad(value, x)[0].any()


@pytest.mark.slow
@pytest.mark.parametrize("normalize", [False, True])
def test_derivatives(normalize):
    data, loss = random_graph(nodes=5, pairs=6), FrustrationLoss(IRREPS, normalize=normalize)
    inputs = [tensor.requires_grad_() for tensor in (data.x, data.edge_psi, data.edge_weight)]

    def function(x, psi, weight):
        return loss(x, data.edge_index, psi, edge_weight=weight)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_normalising_divides_each_channel_by_its_energy_and_skips_those_without():
    data = random_graph(irreps="1x0e+1x1o")
    scalar, vector = data.x.split([1, 3], 1)
    ratios = [
        call(FrustrationLoss(irreps), data.clone().update({"x": x})) / energy
        for irreps, x, energy in (
            ("1x0e", scalar, scalar.var(correction=0)),
            ("1x1o", vector, vector.square().sum(1).mean()),
        )
    ]
    data.x = torch.cat(
        [1e-6 * scalar + 7, torch.full((9, 1), 0.3), 1e5 * vector, torch.zeros(9, 3)], 1
    ).requires_grad_()
    value = call(FrustrationLoss("2x0e+2x1o", normalize=True), data)
    assert relative_error(value, sum(ratios) / 2) < 1e-8
    assert torch.autograd.grad(value, data.x)[0].isfinite().all()


def test_a_bias_along_the_rings_axis_only_lowers_the_loss_without_sensor_frames():
    rig = camera_rig("ring")
    data, loss, x = (
        Batch.from_data_list([view_graph(rig)] * 20),
        FrustrationLoss("1x1o", normalize=True),
        torch.randn(240, 3),
    )
    args, biased = (data.edge_index, data.edge_psi), x + 20 * rig[0, :, 2]
    assert loss(x, *args, sensor_frame=data.sensor_frame) == pytest.approx(1, abs=0.1)
    assert loss(biased, *args, sensor_frame=data.sensor_frame) == pytest.approx(1, abs=0.1)
    assert loss(biased, *args) < 0.02


def test_scalars_on_one_complete_graph_get_a_warning_and_no_gradient():
    data, x, loss = (
        view_graph(camera_rig()),
        torch.randn(12, 2, requires_grad=True),
        FrustrationLoss("2x0e", normalize=True),
    )
    with pytest.warns(UserWarning, match="no gradient"):
        assert torch.autograd.grad(loss(x, data.edge_index, data.edge_psi), x)[0].abs().max() < 1e-12
    with warnings.catch_warnings(action="error"):
        batch = Batch.from_data_list([data, data])
        loss(x.repeat(2, 1), batch.edge_index, batch.edge_psi)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"edge_weight": -torch.ones(28)}, "negative"),
        ({"edge_psi": torch.ones(28, 3, 3)}, "not in O3"),
        ({"batch": torch.zeros(3, dtype=torch.long)}, "data.batch"),
        ({"batch": torch.arange(9) // 5}, "different graphs"),
        ({"sensor_frame": torch.eye(3)[None]}, "one matrix per node"),
    ],
)
def test_bad_input_is_refused(change, advice):
    data = Data(**{**random_graph().to_dict(), **change})
    with pytest.raises(ValueError, match=advice):
        call(FrustrationLoss(IRREPS), data, batch=data.batch, sensor_frame=data.get("sensor_frame"))
