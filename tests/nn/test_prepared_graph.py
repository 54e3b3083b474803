import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torsor_pyg import nn
from torsor_pyg.reps import Rep
from torsor_pyg.transforms import AddSelfLoops

from ..helpers import CASES, ops_called, random_graph, relative_error, unfused

pytestmark = pytest.mark.usefixtures("float64")
IRREPS = "2x0e+2x1o+1x2e"


def prepare(data, **options):
    return nn.PreparedGraph(data.edge_index, data.edge_psi, data.x_irreps, data.num_nodes, **options)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("group", "irreps"), [*CASES, ("D4", "D4:1xtrivial+2xregular+1x1")])
def test_every_module_gives_the_plain_result_and_gradients(group, irreps, weighted):
    data = AddSelfLoops()(random_graph(group, irreps))
    inputs = [tensor.requires_grad_() for tensor in (data.x, data.edge_psi, data.edge_weight)]
    weight, rep = {"edge_weight": data.edge_weight} if weighted else {}, Rep(irreps)
    steer = {"edge_dir": torch.randn(data.num_edges, rep.dim)}
    for module, extra, own in (
        (nn.TorsorConv(rep, rep, root_weight=True), {}, weight),
        (nn.TorsorConv(rep, "+".join(irreps.split("+")[:2]), aggr="sum"), {}, weight),
        (unfused(nn.TorsorConv(rep, rep)), {}, weight),
        (nn.SteerableConv(rep, irreps.split("+")[0], rep), steer, weight),
        (nn.TorsorAttention(rep, rep), {}, {}),
        (nn.FrustrationLoss(rep, reduction="none"), {}, weight),
        (nn.AlignedPool(rep), {}, {}),
    ):
        outputs = (
            module(data.x, prepare(data, **weight), **extra),
            module(data.x, data.edge_index, data.edge_psi, **extra, **own),
        )
        results = [(out, *torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True)) for out in outputs]
        torch.testing.assert_close(*results, atol=1e-10, rtol=1e-10)


def test_it_owns_its_copies_and_nothing_is_computed_again():
    data, conv = random_graph(isolated=1), nn.TorsorConv(IRREPS, IRREPS)
    expected = conv(data.x, data.edge_index, data.edge_psi, data.edge_weight)
    with torch.inference_mode():
        graph = prepare(data, edge_weight=data.edge_weight)
    for tensor in (data.edge_index, data.edge_psi, data.edge_weight):
        tensor.numpy()[:] = 0
    for _ in range(2):
        called = ops_called(lambda: conv(data.x.requires_grad_(), graph).sum().backward())
        assert "_Convolve" in called and not any(name.startswith("torsor_pyg::") for name in called)
    for layer in (conv, unfused(conv)):
        assert relative_error(layer(data.x, graph), expected) < 1e-12


def test_other_types_dtypes_weights_flows_and_bipartite_graphs():
    data = random_graph(irreps="1x1o")
    graph, x, conv = prepare(data), torch.randn(9, 13).float(), nn.TorsorConv(IRREPS, IRREPS)
    torch.testing.assert_close(
        conv(x, graph, edge_weight=data.edge_weight), conv(x, data.edge_index, data.edge_psi, data.edge_weight)
    )
    conv = nn.TorsorConv(IRREPS, IRREPS, flow="target_to_source")
    graph = nn.PreparedGraph(data.edge_index, data.edge_psi, [IRREPS], (11, 9), flow="target_to_source")
    torch.testing.assert_close(conv((None, x), graph), conv((None, x), data.edge_index, data.edge_psi, size=(11, 9)))


def test_a_graph_that_does_not_fit_is_refused():
    data, conv = random_graph(), nn.TorsorConv(IRREPS, IRREPS)
    for call, advice in (
        (lambda: conv(data.x, prepare(data), data.edge_psi), "again"),
        (lambda: conv(data.x.repeat(2, 1), prepare(data)), "18"),
        (lambda: conv(data.x, prepare(data, flow="target_to_source")), "flow='target_to_source'"),
        (lambda: nn.PreparedGraph(data.edge_index, data.edge_psi, IRREPS, 9.0), "num_nodes"),
        (lambda: nn.AlignedPool(IRREPS)((data.x, data.x), prepare(data)), "one tensor"),
        (lambda: conv(data.x, prepare(random_graph("SO2", "SO2:1x1"))), "SO2"),
        (lambda: prepare(data.clone().update({"edge_psi": data.edge_psi.roll(1, 0)})), "not the inverse"),
    ):
        with pytest.raises(ValueError, match=advice):
            call()


@pytest.mark.parametrize(("group", "irreps"), [("SO3", "40x0e+40x1o"), ("C4", "C4:40xregular")])
def test_nothing_of_size_edges_by_channels_is_stored(group, irreps):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            self.size = max(self.size, out.numel() if isinstance(out, torch.Tensor) else 0)
            return out

    data = random_graph(group, irreps, nodes=20, pairs=2000)
    x, psi, weight = (tensor.requires_grad_() for tensor in (data.x, data.edge_psi, data.edge_weight))
    conv, loss, pool = nn.TorsorConv(irreps, irreps), nn.FrustrationLoss(irreps), nn.AlignedPool(irreps)
    with Largest() as largest:
        out = conv(x, data.edge_index, psi, weight)
        (loss(out, data.edge_index, psi, edge_weight=weight) + pool(out, data.edge_index, psi).sum()).backward()
    assert 0 < largest.size < 4000 * 10 and weight.grad.any()
