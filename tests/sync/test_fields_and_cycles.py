import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck
from torch_geometric.data import Batch

from torsor_pyg.nn import AlignedPool, FrustrationLoss, Invariants
from torsor_pyg.potentials import connection_laplacian, is_flat, validate
from torsor_pyg.reps import Rep
from torsor_pyg.sync import _features, _graph, cycle_errors, least_frustrated, smooth, synchronize
from torsor_pyg.transforms import RandomGauge, Synchronize

from ..helpers import relative_error
from .graphs import complete, cycle, grid, measured

pytestmark = pytest.mark.usefixtures("float64")
TYPES = [("SO3", 20, "2x1o+1x2e"), ("SO3", 0, "1x2e"), ("SO2", 20, "SO2:1x0+1x3"), ("D4", 0, "D4:1xregular")]


@pytest.fixture(params=["dense", "factorised", "iterative"])
def route(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(_features, "_DENSE", 0)
    if request.param == "iterative":
        monkeypatch.setattr(_graph, "_MAX_OPERATIONS", 0)


@pytest.mark.slow
@pytest.mark.parametrize(("group", "degrees", "irreps"), TYPES)
def test_the_least_frustrated_fields_are_the_bottom_of_the_spectrum(group, degrees, irreps, route):
    data = measured(*grid(9, 8), group, degrees, outliers=0.1 * (group == "D4"))
    data.edge_weight = (torch.rand(data.num_edges // 2) + 0.1).repeat(2)
    fields, frustration = least_frustrated(data, irreps, 7)
    spectrum = torch.linalg.eigvalsh(connection_laplacian(data, irreps, normalize=True).to_dense())
    torch.testing.assert_close(frustration, spectrum[:7])
    loss = FrustrationLoss(irreps)
    measured_frustration = [loss(f, data.edge_index, data.edge_psi, edge_weight=data.edge_weight) for f in fields]
    torch.testing.assert_close(torch.stack(measured_frustration), frustration)
    share = torch.zeros(72).index_add(0, data.edge_index[0], data.edge_weight / data.edge_weight.sum())
    torch.testing.assert_close(torch.einsum("anc,bnc,n->ab", fields, fields, share), torch.eye(7))


@pytest.mark.parametrize(("group", "degrees", "irreps"), TYPES)
def test_smoothing_solves_its_linear_system(group, degrees, irreps, route):
    data = measured(grid(5, 4)[0], 21, group, degrees).update(
        {"x": torch.randn(21, Rep(irreps).dim), "x_irreps": irreps}
    )
    matrix = torch.eye(data.x.numel()) + 3 * connection_laplacian(data).to_dense()
    torch.testing.assert_close(smooth(data, strength=3).flatten(), torch.linalg.solve(matrix, data.x.flatten()))


@pytest.mark.parametrize("form", [list, torch.tensor, lambda values: list(torch.tensor(values))])
def test_each_channel_may_have_its_own_strength_and_gradient(form):
    data = measured(*grid(3, 3), degrees=20).update({"x": torch.randn(9, 16), "x_irreps": "2x0e+3x1o+1x2e"})
    values = [0.5, 0.0, 2.0, 0.0, 2.0, 30.0]
    strength = torch.tensor(values, requires_grad=True)
    per_column = strength.repeat_interleave(torch.tensor([1, 1, 3, 3, 3, 5])).repeat(9)
    matrix = torch.eye(144) + per_column[:, None] * connection_laplacian(data).to_dense()
    expected = torch.linalg.solve(matrix, data.x.flatten()).view(9, 16)
    torch.testing.assert_close(smooth(data, strength=form(values)), expected)

    probe = torch.randn(9, 16)
    gradient = torch.autograd.grad(expected, strength, probe)
    for given in (strength, list(strength)):
        torch.testing.assert_close(torch.autograd.grad(smooth(data, strength=given), strength, probe), gradient)


@pytest.mark.parametrize("count", [1, 4])
def test_a_strength_of_zero_changes_nothing_and_can_still_be_learned(count):
    data = measured(*complete(count)).update({"x": torch.randn(count, 3), "x_irreps": "1x1o"})
    strength = torch.zeros((), requires_grad=True)
    field = smooth(data, strength=strength)
    field.sum().backward()
    assert torch.equal(field, data.x)
    torch.testing.assert_close(strength.grad, -(connection_laplacian(data).to_dense() @ data.x.flatten()).sum())


def test_smoothing_has_gradients_and_refuses_bad_input():
    data = measured(*complete(4), degrees=30)

    def run(x, psi, weight):
        return smooth(data.clone().update({"edge_psi": psi, "edge_weight": weight}), x, "1x0e+2x1o+1x2e")

    inputs = torch.randn(4, 12), data.edge_psi.clone(), torch.rand(12) + 0.5
    assert gradcheck(run, [tensor.requires_grad_() for tensor in inputs], fast_mode=True)
    for call, advice in (
        (lambda: smooth(data, torch.ones(4, 3)), "no type"),
        (lambda: smooth(data, torch.ones(5, 3), "1x1o"), "each of 4 nodes"),
        (lambda: smooth(data, torch.ones(4, 3), "1x1o", strength=-1), "0 or more"),
        (lambda: smooth(data, torch.ones(4, 6), "2x1o", strength=[1, math.nan]), "finite, got nan"),
        (lambda: smooth(data, torch.ones(4, 6), "2x1o", strength=torch.ones(6)), "each of the 2 channels"),
        (lambda: smooth(data, torch.ones(4, 6), "2x1o", strength="high"), "one number"),
        (lambda: smooth(data.edge_subgraph(torch.arange(6)), torch.ones(4, 3), "1x1o"), "ToUndirected"),
        (lambda: least_frustrated(data, "1x1o", 13), "from 1 to 12"),
    ):
        with pytest.raises(ValueError, match=advice):
            call()


def test_cycle_errors_are_the_least_holonomy_of_an_edges_triangles():
    data = measured(*complete(9), degrees=1, outliers=0.2)
    psi = dict(zip(map(tuple, data.edge_index.T.tolist()), data.edge_psi, strict=True))
    angles = [
        min(math.acos(((psi[u, v] @ psi[v, w] @ psi[w, u]).trace() - 1) / 2) for w in set(range(9)) - {u, v})
        for u, v in psi
    ]
    found = cycle_errors(RandomGauge()(data))
    torch.testing.assert_close(found, torch.tensor(angles))
    assert found[~data.wrong].max() < 0.1 < found[data.wrong].min()


def test_cycle_errors_look_for_longer_cycles_and_admit_finding_none():
    ring, squares = measured(*cycle(6)), measured(*grid(6, 6), degrees=0, outliers=0.01)
    assert cycle_errors(ring).isnan().all() and cycle_errors(squares, 3).isnan().all()
    *_, holonomy = itertools.accumulate(ring.edge_psi[:6], torch.matmul)
    torch.testing.assert_close(cycle_errors(ring, 6), ((holonomy.trace() - 1) / 2).acos().expand(12))
    assert cycle_errors(squares)[squares.wrong].min() > 0.1 and cycle_errors(squares).median() < 1e-9


@pytest.mark.parametrize("group", ["SO3", "O2", "SE3"])
def test_the_transform_gives_a_flat_potential_nearer_the_truth(group):
    graphs = [measured(*complete(n), group, 3, outliers=0.15) for n in (12, 15)]
    batch = Batch.from_data_list(graphs)
    before, out = batch.edge_psi.clone(), Synchronize(robust=True)(batch)
    truth = batch.truth[batch.edge_index[0]] @ batch.truth[batch.edge_index[1]].inverse()
    validate(out)
    assert is_flat(out, atol=1e-9) and torch.equal(batch.edge_psi, before)
    assert (out.edge_psi - truth).norm() < 0.1 * (before - truth).norm()
    torch.testing.assert_close(out[1].edge_psi, Synchronize(robust=True)(graphs[1]).edge_psi)


@pytest.mark.parametrize("aggr", ["mean", "max", "attention"])
def test_synchronized_pooling_depends_on_no_path(aggr):
    irreps = "2x0e+2x1o+1x2e"
    data = measured(*grid(3, 3), degrees=20).update({"x": torch.randn(9, 13), "x_irreps": irreps})
    reordered, invariants = data.subgraph(torch.tensor([8, 3, 5, 0, 1, 7, 2, 6, 4])), Invariants(irreps, products=True)
    for align, same in (("synchronized", True), ("paths", False)):
        pool = AlignedPool(irreps, aggr=aggr, align=align)

        def describe(x, edge_index, edge_psi, pool=pool):
            return invariants(pool(x, edge_index, edge_psi))

        change = relative_error(*(describe(d.x, d.edge_index, d.edge_psi) for d in (reordered, RandomGauge()(data))))
        assert change < 1e-8 if same else change > 1e-2


def test_synchronized_pooling_is_the_mean_in_the_solvers_frames_and_passes_gradients():
    data = measured(*complete(4), degrees=20).update({"x": torch.randn(4, 3), "x_irreps": "1x1o"})
    pool, frames = AlignedPool("1x1o", align="synchronized", check="never"), synchronize(data).frames
    one_way = pool(data.x, data.edge_index[:, :6], data.edge_psi[:6])
    torch.testing.assert_close(one_way[0], (frames.mT @ data.x[:, :, None]).mean(0)[:, 0])
    assert gradcheck(
        lambda psi: pool(data.x, data.edge_index, psi), data.edge_psi.clone().requires_grad_(), fast_mode=True
    )
    with pytest.raises(ValueError, match="Align by paths"):
        AlignedPool("C4:1xregular", align="synchronized")
