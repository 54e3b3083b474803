"""The layers inside the rest of PyG and torch."""

import copy
import io
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import HeteroConv, to_hetero
from torch_geometric.utils import to_torch_csr_tensor

from torsor_pyg import nn
from torsor_pyg.groups import get_group
from torsor_pyg.reps import Rep
from torsor_pyg.transforms import RandomGauge, ToUndirected

from ..helpers import CASES, random_graph, relative_error, runs_a_kernel, unfused

IRREPS = "2x0e+2x1o+1x2e"


class Net(torch.nn.Module):
    def __init__(self, irreps=IRREPS, pool="attention"):
        super().__init__()
        self.conv = nn.TorsorConv(irreps, irreps, root_weight=True, bias=True)
        modules = nn.BatchNorm, nn.NormActivation, nn.GatedActivation, nn.TensorProductActivation, nn.Dropout
        self.nodes = torch.nn.Sequential(*(module(irreps) for module in modules))
        self.pool, self.invariants = nn.AlignedPool(irreps, aggr=pool), nn.Invariants(irreps, products=True)
        self.loss = nn.FrustrationLoss(irreps, normalize=True)
        self.eval()

    def forward(self, x, edge_index, edge_psi, batch=None):
        x = self.nodes(self.conv(x, edge_index, edge_psi))
        pooled = self.pool(x, edge_index, edge_psi, batch, None if batch is None else 2)
        return self.invariants(pooled) + self.loss(x, edge_index, edge_psi, batch=batch)


def args(data):
    return data.x, data.edge_index, data.edge_psi


def test_a_batch_gives_each_graphs_result():
    graphs, conv = [random_graph(nodes=3, pairs=3), random_graph(isolated=1)], nn.TorsorConv(IRREPS, IRREPS)
    torch.testing.assert_close(conv(*args(Batch.from_data_list(graphs))), torch.cat([conv(*args(g)) for g in graphs]))


def test_a_subgraph_is_the_graph_with_the_other_edges_weighted_zero():
    data, conv = random_graph(), nn.TorsorConv(IRREPS, IRREPS)
    inside = (data.edge_index < 5).all(0)
    torch.testing.assert_close(conv(*args(data.subgraph(torch.arange(5)))), conv(*args(data), inside.float())[:5])


@pytest.mark.parametrize("path", [lambda conv: conv, unfused])
def test_a_sorted_edge_index_keeps_a_last_isolated_node(path):
    data, conv = random_graph(isolated=1), path(nn.TorsorConv(IRREPS, IRREPS))
    edge_index, order = EdgeIndex(data.edge_index).sort_by("col")
    torch.testing.assert_close(conv(data.x, edge_index, data.edge_psi[order]), conv(*args(data)))


def test_pool_and_loss_take_an_edge_index():
    data, net = random_graph(), Net()
    torch.testing.assert_close(net(data.x, EdgeIndex(data.edge_index), data.edge_psi), net(*args(data)))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("module", [nn.TorsorConv(IRREPS, IRREPS), nn.AlignedPool(IRREPS), nn.FrustrationLoss(IRREPS)])
def test_sparse_adjacency_is_refused(module):
    data = random_graph()
    with pytest.raises(ValueError, match="Pass edge_index"):
        module(data.x, to_torch_csr_tensor(data.edge_index), data.edge_psi)


def hetero_graph():
    data, inner = HeteroData(x_irreps=IRREPS), random_graph()
    data["a"].x, data["b"].x = inner.x, torch.randn(4, 13)
    data["a", "near", "a"].update({"edge_index": inner.edge_index, "edge_psi": inner.edge_psi})
    data["a", "sees", "b"].update(
        {"edge_index": torch.tensor([[0, 1, 5], [1, 0, 1]]), "edge_psi": get_group("SO3").sample(3)}
    )
    return ToUndirected()(data)


def assert_hetero_equivariant(model, data):
    gauged = RandomGauge()(data)
    before, after = (model(d.x_dict, d.edge_index_dict, d.edge_psi_dict) for d in (data, gauged))
    for key in "ab":
        assert relative_error(after[key], Rep(IRREPS).act(gauged[key].gauge.mT, before[key])) < 1e-10


def test_to_hetero_gives_each_edge_type_its_own_weights(float64):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.nodes = nn.TorsorConv(IRREPS, IRREPS, root_weight=True), Net().nodes

        def forward(self, x, edge_index, edge_psi):
            return self.nodes(self.conv(x, edge_index, edge_psi))

    data = hetero_graph()
    model = to_hetero(Model(), data.metadata()).eval()
    assert len({float(conv.lin.weight.detach()[0]) for conv in model.conv.values()}) == 3
    assert_hetero_equivariant(model, data)


def test_hetero_conv(float64):
    data = hetero_graph()
    assert_hetero_equivariant(HeteroConv({key: nn.TorsorConv(IRREPS, IRREPS) for key in data.edge_types}), data)


def test_an_edge_mask_scales_the_messages():
    data, conv = random_graph(), nn.TorsorConv(IRREPS, IRREPS, aggr="sum")
    expected = conv(*args(data), data.edge_weight)
    set_masks(conv, data.edge_weight, data.edge_index, apply_sigmoid=False)
    torch.testing.assert_close(conv(*args(data)), expected)
    clear_masks(conv)
    assert runs_a_kernel(lambda: conv(*args(data)))


def test_the_explainer_finds_the_edges_into_a_node():
    data, config = random_graph(), {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(
        nn.TorsorConv(IRREPS, IRREPS), GNNExplainer(epochs=3), "model", config, edge_mask_type="object"
    )
    explanation = explainer(data.x, data.edge_index, index=2, edge_psi=data.edge_psi)
    assert torch.equal(explanation.edge_mask > 0, data.edge_index[1] == 2)


def test_a_subclass_can_add_arguments_to_message():
    class Gated(nn.TorsorConv):
        def message(self, x_j, edge_psi, gate_i, edge_gain: "torch.Tensor | None" = None):
            return gate_i * edge_gain * super().message(x_j, edge_psi)

    class OwnForward(Gated):
        def forward(self, x, edge_index, edge_psi, gate):
            return self.propagate(edge_index, x=x, edge_psi=edge_psi, gate=gate, edge_gain=2)

    data, gate = random_graph(), torch.rand(9, 1)
    plain, gated, own = (layer(IRREPS, IRREPS) for layer in (nn.TorsorConv, Gated, OwnForward))
    gated.load_state_dict(plain.state_dict())
    own.load_state_dict(plain.state_dict())
    expected = 2 * gate * plain(*args(data))
    torch.testing.assert_close(gated(*args(data), gate=gate, edge_gain=torch.full((28, 1), 2)), expected)
    torch.testing.assert_close(own(*args(data), gate), expected)
    with pytest.raises(ValueError, match="takes no gate"):
        plain(*args(data), gate=gate)


@pytest.mark.slow
@pytest.mark.parametrize(("group", "irreps"), CASES[1:])
def test_a_whole_network_compiles_as_one_graph(group, irreps):
    torch.compiler.reset()
    net, data = Net(irreps), Batch.from_data_list([random_graph(group, irreps), random_graph(group, irreps, 5, 4)])
    inputs = data.x.requires_grad_(), data.edge_psi.requires_grad_(), net.conv.lin.weight
    outputs = [
        model(*args(data), data.batch) for model in (torch.compile(net, fullgraph=True, backend="aot_eager"), net)
    ]
    torch.testing.assert_close(
        *[(out, *torch.autograd.grad(out.sum(), inputs)) for out in outputs], atol=1e-4, rtol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(("path", "backend"), [(lambda conv: conv, "inductor"), (unfused, "aot_eager")])
def test_the_compiled_layer_takes_graphs_of_any_size(path, backend):
    torch.compiler.reset()
    conv = path(nn.TorsorConv("1x0e+1x2e", "1x0e+1x2e"))
    compiled = torch.compile(conv, fullgraph=True, dynamic=True, backend=backend)
    with torch.no_grad():
        for nodes in (7, 12):
            data = random_graph(irreps="1x0e+1x2e", nodes=nodes, isolated=1)
            torch.testing.assert_close(compiled(*args(data)), conv(*args(data)))


def test_torch_func_agrees_with_autograd(float64):
    net, data = Net(), random_graph()

    def function(x, psi):
        return net(x, data.edge_index, psi).sum()

    point = data.x, data.edge_psi
    results = [
        transform(function, (0, 1))(*point) for transform in (torch.func.grad, torch.func.jacfwd, torch.func.jacrev)
    ]
    for result in results:
        torch.testing.assert_close(result, torch.autograd.functional.jacobian(function, point))
    stacked = torch.randn(3, 9, 13), torch.stack([RandomGauge()(data).edge_psi for _ in range(3)])
    torch.testing.assert_close(torch.vmap(function)(*stacked), torch.stack(list(map(function, *stacked))))


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_backward_pass_can_be_mapped_over_many_gradients(create_graph, float64):
    data = random_graph(nodes=4, pairs=4)
    conv = nn.TorsorConv(IRREPS, IRREPS)
    linear = nn.Linear(IRREPS, IRREPS)
    inputs = data.x.requires_grad_(), data.edge_psi.requires_grad_()
    x = linear(conv(*args(data)))
    out = nn.FrustrationLoss(IRREPS, reduction="none")(x, data.edge_index, data.edge_psi)[:3]

    def row(gradient, **options):
        return torch.autograd.grad(out, inputs, gradient, retain_graph=True, create_graph=create_graph, **options)

    def with_penalty(rows):
        penalty = sum(part.square().sum() for part in rows)
        return *rows, *(torch.autograd.grad(penalty, inputs, retain_graph=True) if create_graph else ())

    expected = with_penalty([torch.stack(parts) for parts in zip(*map(row, torch.eye(3)), strict=True)])
    torch.testing.assert_close(with_penalty(row(torch.eye(3), is_grads_batched=True)), expected)
    torch.testing.assert_close(with_penalty(torch.vmap(row)(torch.eye(3))), expected)


def test_functional_call_uses_the_given_weights():
    conv, data = nn.TorsorConv(IRREPS, IRREPS), random_graph()
    out = torch.func.functional_call(conv, {"lin.weight": 2 * conv.lin.weight}, args(data))
    torch.testing.assert_close(out, 2 * conv(*args(data)))


def test_autocast_leaves_transport_exact():
    net, data = Net(), random_graph()
    with torch.autocast("cpu", torch.bfloat16):
        carried, out = net.conv(*args(data)), net(*args(data))
    assert torch.equal(carried, net.conv(*args(data)))
    assert relative_error(out.float(), net(*args(data))) < 0.05
    assert torch.autograd.grad(out.sum(), net.conv.lin.weight)[0].isfinite().all()


def test_double_backward_through_a_whole_network(float64):
    net, data = Net(), random_graph(nodes=5, pairs=6)
    inputs = data.x.requires_grad_(), data.edge_psi.requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x, psi: net(x, data.edge_index, psi), inputs, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize(("group", "irreps"), CASES[1:])
def test_copies_give_the_same_output_and_stay_fused(group, irreps):
    net, data, file = Net(irreps), random_graph(group, irreps), io.BytesIO()
    torch.save(net.state_dict(), file)
    loaded = Net(irreps)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for other in (loaded, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert torch.equal(other(*args(data)), net(*args(data)))
        assert runs_a_kernel(lambda other=other: other(*args(data)))


def test_no_constant_stays_on_the_cpu():
    net, data = Net().to("meta"), random_graph().to("meta")
    x = net.nodes(net.conv(*args(data)))
    assert (net.invariants(x) + net.loss(x, data.edge_index, data.edge_psi)).is_meta


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_a_message_that_takes_the_weights_applies_them_once(aggr):
    class Weighted(nn.TorsorConv):
        def message(self, x_j, edge_psi, edge_weight):
            return edge_weight[:, None] * super().message(x_j, edge_psi)

    data, plain, conv = (
        random_graph(isolated=1),
        nn.TorsorConv(IRREPS, IRREPS, aggr=aggr),
        Weighted(IRREPS, IRREPS, aggr=aggr),
    )
    conv.load_state_dict(plain.state_dict())
    torch.testing.assert_close(conv(*args(data), data.edge_weight), plain(*args(data), data.edge_weight))
