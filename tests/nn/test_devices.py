"""Every layer on a GPU, real or simulated: its values, its waits and its number of calls."""

import contextlib
import copy

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch_geometric.data import Batch
from torch_geometric.nn import SAGEConv

from torsor_pyg import nn
from torsor_pyg._graphs import shallow_forest, spanning_forest
from torsor_pyg.groups import get_group
from torsor_pyg.ops import _backend
from torsor_pyg.reps import Rep, wigner_d
from torsor_pyg.transforms import RandomGauge

from ..devices import CUDA, DEVICES, Count, SimulatedGpu
from ..helpers import CASES, ops_called, random_graph, relative_error, unfused
from ..tf32 import LOW_PRECISION

GROUPS = [*CASES, ("D4", "D4:2xtrivial+2xregular+1x1")]
STANDARD = "32x0e+16x1o+8x2e"


def calls(irreps):
    """Each module, and how it is called on a batch of two graphs. ``graph`` is prepared or not."""
    rep = Rep(irreps)
    narrow = "+".join(irreps.split("+")[:2])
    steer = irreps.split("+")[0] + "+" + irreps.split("+")[2]

    def convolve(module, data, graph):
        return module(data.x, *graph)

    def weigh(module, data, graph):
        return module(data.x, *graph, edge_weight=data.edge_weight)

    def per_node(module, data, graph):
        return module(data.x)

    def pool(module, data, graph):
        return module(data.x, *graph, batch=data.batch, batch_size=2)

    def loss(module, data, graph):
        return module(data.x, *graph, edge_weight=data.edge_weight, batch=data.batch)

    def steered(module, data, graph):
        edge_dir = data.edge_weight[:, None].expand(-1, module.irreps_edge.dim)
        return module(data.x, *graph, edge_dir=edge_dir, edge_attr=data.edge_weight)

    yield nn.TorsorConv(rep, rep, root_weight=True, bias=True), convolve
    yield nn.TorsorConv(rep, narrow, aggr="sum"), weigh
    yield unfused(nn.TorsorConv(rep, rep)), weigh
    yield nn.SteerableConv(narrow + irreps.removeprefix(narrow), narrow, steer, edge_dim=1), steered
    yield nn.TorsorAttention(rep, narrow), convolve
    yield nn.FrustrationLoss(rep, normalize=True), loss
    for aggr in ("mean", "max", "attention"):
        yield nn.AlignedPool(rep, aggr=aggr), pool
    for module in (nn.BatchNorm, nn.NormActivation, nn.GatedActivation):
        yield module(rep), per_node
    yield nn.Linear(rep, narrow), per_node
    yield nn.Invariants(rep, products=True), per_node
    yield nn.TensorProductActivation(rep, channels=1), per_node
    if len(rep.group.algebra()):
        yield nn.LearnedPotential(rep.dim, rep.group), lambda module, data, _: module(3 * data.x, data.edge_index)
    else:
        support = rep.group.elements
        yield nn.BiequivariantConv(f"C1:{rep.dim}xtrivial", "C1:2xtrivial", rep.group, support), weigh


def both_passes(module, call, data, graph):
    out = call(module, data, graph)
    inputs = data.edge_psi, data.x, data.edge_weight, *module.parameters()
    to_psi, *grads = torch.autograd.grad(out.sin().sum(), inputs, retain_graph=True, materialize_grads=True)
    turn = data.edge_psi.mT @ to_psi  # Only the part along the group is the same on every path.
    return [out, turn - turn.mT, *grads]


def on(device, data, irreps, prepared, dtype=torch.float32):
    """A copy of the data whose floats need gradients, and the graph's arguments."""
    data = data.clone().apply(lambda values: values.to(dtype), "x", "edge_psi", "edge_weight").to(device)
    data.requires_grad_("x", "edge_psi", "edge_weight")
    if prepared:
        return data, (nn.PreparedGraph(data.edge_index, data.edge_psi, irreps, data.num_nodes),)
    return data, (data.edge_index, data.edge_psi)


@contextlib.contextmanager
def gpu(name):
    """The device, and a context in which a wait for it fails the test."""
    if name != "simulated":
        yield name, strict_cuda if name == "cuda" else contextlib.nullcontext
        return
    with SimulatedGpu() as simulated:

        @contextlib.contextmanager
        def strict():
            with simulated.counting() as count:
                yield
            assert count.waits == []

        yield simulated.device, strict


@contextlib.contextmanager
def strict_cuda():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def assert_agrees_with_the_cpu(name, group, irreps, prepared, kinds=torch.nn.Module):
    data = Batch.from_data_list([random_graph(group, irreps, 7, 7), random_graph(group, irreps, 3, 3)])
    for module, call in calls(irreps):
        if not isinstance(module, kinds) or (prepared and isinstance(module, nn.BiequivariantConv)):
            continue
        expected = both_passes(copy.deepcopy(module).double(), call, *on("cpu", data, irreps, False, torch.float64))
        with gpu(name) as (device, strict):
            arguments = module.to(device), call, *on(device, data, irreps, prepared)
            results = both_passes(*arguments)
            searches = isinstance(module, nn.AlignedPool) and not prepared
            if name != "cpu" and not searches:
                with strict():
                    results = both_passes(*arguments)
            results = [result.detach().cpu().double() for result in results]
        torch.testing.assert_close(results, expected, atol=2e-3, rtol=2e-3, msg=lambda text, m=module: f"{m}: {text}")


@pytest.fixture(params=["", "0"], ids=["default", "plain"])
def back_end(request, monkeypatch):
    monkeypatch.setattr(_backend, "_TRITON", request.param)
    return request.param


@pytest.mark.parametrize("prepared", [False, True], ids=["raw", "prepared"])
@pytest.mark.parametrize(("group", "irreps"), GROUPS)
@pytest.mark.cuda
def test_on_cuda_each_layer_agrees_with_the_cpu_and_then_never_waits(group, irreps, prepared, back_end):
    assert_agrees_with_the_cpu("cuda", group, irreps, prepared)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "prepared", "triton"), [(0, True, ""), (3, False, ""), (2, True, "0"), (1, False, "0")]
)
def test_so_it_does_on_a_simulated_gpu(case, prepared, triton, monkeypatch):
    monkeypatch.setattr(_backend, "_TRITON", triton)
    assert_agrees_with_the_cpu("simulated", *GROUPS[case], prepared)


@pytest.mark.parametrize("name", ["simulated", CUDA])
def test_triton_is_the_default_and_the_plain_path_uses_what_was_prepared(name, back_end):
    pytest.importorskip("triton")
    data = random_graph(irreps=STANDARD)
    conv = nn.TorsorConv(STANDARD, STANDARD, check="never")
    operators = []
    with gpu(name) as (device, _):
        conv.to(device)
        for prepared in (False, True):
            moved, graph = on(device, data, STANDARD, prepared)
            conv(moved.x, *graph)
            with Count() as count:
                conv(moved.x, *graph)
            operators.append(count.operators)
    raw, prepared = operators
    assert ("torsor_pyg::transport" in raw) == ("torsor_pyg::wigner_table" in raw) == (back_end == "")
    assert "torsor_pyg::sort_edges" not in raw
    assert "torsor_pyg::wigner_table" not in prepared
    assert len(prepared) <= len(raw) - 5


@pytest.mark.parametrize("name", ["simulated", CUDA])
def test_deterministic_algorithms_sort_the_edges_and_give_the_same_bits(name):
    pytest.importorskip("triton")
    data = random_graph(irreps=STANDARD, nodes=20, pairs=5000)
    conv = nn.TorsorConv(STANDARD, STANDARD, root_weight=True, check="never")
    torch.use_deterministic_algorithms(True)
    try:
        with SimulatedGpu() if name == "simulated" else contextlib.nullcontext() as simulated, Count() as count:
            device = simulated.device if simulated else name
            arguments = on(device, data, STANDARD, False)
            runs = [both_passes(conv.to(device), lambda m, d, g: m(d.x, *g, d.edge_weight), *arguments) for _ in "ab"]
            assert all(map(torch.equal, *runs))
    finally:
        torch.use_deterministic_algorithms(False)
    assert "torsor_pyg::sort_edges" in count.operators
    assert "torsor_pyg::count_edges" not in count.operators


def test_a_small_graph_takes_few_operators():
    data = random_graph(irreps=STANDARD, nodes=60, pairs=300)
    conv = nn.TorsorConv(STANDARD, STANDARD, root_weight=True)
    sage = SAGEConv(120, 120)
    graph = nn.PreparedGraph(data.edge_index, data.edge_psi, STANDARD, 60)
    x = data.x.requires_grad_()

    def operators(layer, *arguments):
        for _ in range(2):
            with Count() as count:
                torch.autograd.grad(layer(x, *arguments), (x, *layer.parameters()), data.x)
        return len(count.operators)

    peer = operators(sage, data.edge_index)
    assert operators(conv, data.edge_index, data.edge_psi) <= 2 * peer
    assert operators(conv, graph) <= 1.5 * peer


@pytest.mark.parametrize(("group", "irreps"), GROUPS)
def test_the_dense_and_the_packed_maps_agree(group, irreps, float64, monkeypatch):
    data = random_graph(group, irreps, isolated=1)
    for irreps_out in (irreps, "+".join(irreps.split("+")[1::-1]) if ":" not in irreps else irreps.split("+")[0]):
        conv = nn.TorsorConv(irreps, irreps_out, root_weight=True)
        arguments = conv, lambda m, d, g: m(d.x, *g, d.edge_weight), *on("cpu", data, irreps, False, torch.float64)
        dense = both_passes(*arguments)
        monkeypatch.setattr(conv._dense, "suits", lambda _: False)
        assert "torsor_pyg::pack" in ops_called(lambda arguments=arguments: both_passes(*arguments))
        torch.testing.assert_close(both_passes(*arguments), dense, atol=1e-10, rtol=1e-10)


def test_a_layer_runs_on_fake_tensors():
    conv = nn.TorsorConv(STANDARD, STANDARD, root_weight=True)
    with FakeTensorMode(allow_non_fake_inputs=True):
        out = conv(torch.empty(9, 120), torch.empty(2, 30, dtype=torch.long), torch.empty(30, 3, 3))
    assert out.shape == (9, 120)
    data = random_graph(irreps=STANDARD)
    assert conv(data.x, data.edge_index, data.edge_psi).isfinite().all()


def test_the_trees_that_a_device_finds_are_those_of_the_host():
    graphs = [random_graph(nodes=nodes, pairs=3 * nodes) for nodes in (6, 2, 7, 8)]
    data = Batch.from_data_list(graphs)
    edge_index = data.edge_index[:, torch.rand(data.num_edges) < 0.7]
    expected = spanning_forest(edge_index, data.num_nodes, data.batch)
    assert expected.height == 2
    torch.testing.assert_close(shallow_forest(edge_index, data.batch, 4), expected)
    with pytest.raises(ValueError, match="far from complete"):
        shallow_forest(torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.zeros(4, dtype=torch.long), 1)


def test_a_prepared_graphs_trees_are_checked_against_each_batch():
    data = Batch.from_data_list([random_graph(), random_graph()])
    pool = nn.AlignedPool(data.x_irreps[0])
    graph = nn.PreparedGraph(data.edge_index, data.edge_psi, pool.irreps, data.num_nodes)
    with torch.inference_mode():
        expected = pool(data.x, graph, batch=data.batch)
    torch.testing.assert_close(pool(data.x.requires_grad_(), graph, batch=data.batch), expected)
    with pytest.raises(ValueError, match="not connected"):
        pool(data.x, graph)


@pytest.mark.slow
@pytest.mark.parametrize("setting", LOW_PRECISION)
@pytest.mark.parametrize("kernels", [True, False])
def test_geometry_keeps_its_digits_whatever_the_matrix_products_do(setting, kernels, monkeypatch):
    irreps = "1x0e+2x1o+2x2e+1x2o+1x4e"
    data = random_graph("O3", irreps, nodes=12, pairs=11)
    if not kernels:
        monkeypatch.setattr(_backend, "backend_for", lambda _: None)

    def compute(data):
        torch.manual_seed(0)
        psi = data.edge_psi.clone().requires_grad_()
        matrices = wigner_d(4, psi)
        pooled = nn.AlignedPool(irreps)(data.x, data.edge_index, psi)
        return matrices, *torch.autograd.grad(matrices.sin().sum(), psi), pooled, RandomGauge()(data).x

    expected = compute(data.clone().apply(lambda values: values.double(), "x", "edge_psi"))
    with setting():
        results = compute(data)
    for result, exact in zip(results, expected, strict=True):
        assert relative_error(result.double(), exact) < 2e-6


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", ["fused", "plain"])
def test_sums_over_a_hub_do_not_drift(device, path, monkeypatch):
    if path == "plain":
        monkeypatch.setattr(_backend, "backend_for", lambda _: None)
    count = 700_000 if device == "cpu" else 3_000_000  # A running sum of so many is 0.5% wrong or more.
    leaves = torch.arange(1, count + 1, device=device)
    inwards = torch.stack([leaves, 0 * leaves])
    psi = get_group("SO2").identity(count, device=device)
    x = torch.ones(count + 1, 2, device=device, requires_grad=True)
    conv = nn.TorsorConv("SO2:2x0", "SO2:2x0", check="never").to(device)
    attention = nn.TorsorAttention("SO2:2x0", "SO2:2x0", key_channels=1, check="never").to(device)
    loss = nn.FrustrationLoss("SO2:2x0", check="never")
    weight = torch.full((count,), 0.1, device=device)
    hub = 0.3 * (torch.arange(count + 1, device=device) == 0)[:, None] * x
    mixed = conv.lin(x[0])

    results = [
        (conv(x, inwards, psi)[0], mixed),
        (conv(x, inwards, psi, weight)[0], mixed),
        (attention(x, inwards, psi)[0], attention.lin(x[0])),
        (nn.AlignedPool("SO2:2x0", check="never")(x, inwards, psi)[0], x[0]),
        (loss(hub, inwards, psi, edge_weight=weight, batch=torch.zeros_like(x[:, 0]).long()), x.new_tensor(0.09)),
        (torch.autograd.grad(loss(hub, inwards, psi), x)[0][0], 0.09 * x[0]),
    ]
    spread = conv(x, inwards.flip(0), psi)[1:].sum() / count
    results.append((torch.autograd.grad(spread, x)[0][0], torch.autograd.grad(mixed.sum(), x)[0][0]))
    for got, expected in results:
        assert relative_error(got, expected) < 2e-5
