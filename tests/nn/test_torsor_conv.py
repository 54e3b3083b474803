import pytest
import torch
from e3nn import o3
from torch.autograd import forward_ad
from torch_geometric import debug
from torch_geometric.nn import MessagePassing

from torsor_pyg.groups import get_group
from torsor_pyg.nn import TorsorConv
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import AddSelfLoops

from ..helpers import CASES, random_graph, relative_error, rho, runs_a_kernel, unfused

pytestmark = pytest.mark.usefixtures("float64")
IRREPS = "2x0e+2x1o+1x2e"
PATHS = pytest.mark.parametrize("path", [lambda conv: conv, unfused], ids=["fused", "message"])


def definition_4_5(conv, irreps, data, mean=True):
    rows = []
    for v in range(data.num_nodes):
        total, c = 0, 0
        for (u, target), psi, w in zip(data.edge_index.T, data.edge_psi, data.edge_weight, strict=True):
            if target == v:
                total, c = total + w * conv.lin(torch.linalg.solve(rho(irreps, psi), data.x[u])), c + w
        if mean:
            rows.append(total / c if c != 0 else conv.lin(data.x[v]))
        else:
            rows.append(total + 0 * conv.lin(data.x[v]))
    return torch.stack(rows)


def call(conv, data):
    return conv(data.x, data.edge_index, data.edge_psi, data.edge_weight)


@pytest.mark.slow
@PATHS
@pytest.mark.parametrize("aggr", ["mean", "sum"])
@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_the_layer_is_the_papers_formula(group, irreps, aggr, path):
    data = random_graph(group, irreps, isolated=2)
    data.edge_weight[data.edge_index[1] == 3] = 0
    wider, narrower = irreps + "+" + irreps.split("+")[1], "+".join(irreps.split("+")[:2])
    for irreps_out in (wider, narrower):
        conv = path(TorsorConv(irreps, irreps_out, aggr=aggr, root_weight=True))
        expected = definition_4_5(conv, irreps, data, aggr == "mean") + conv.lin_root(data.x)
        assert relative_error(call(conv, data), expected) < 1e-10


@PATHS
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_the_layer_is_gauge_equivariant(group, irreps, flow, path):
    conv = path(TorsorConv(irreps, irreps, root_weight=True, bias=True, flow=flow))
    torch.nn.init.normal_(conv.bias)
    data = random_graph(group, irreps, isolated=1)
    assert_gauge_equivariant(conv, data, irreps, rtol=1e-10)


@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_global_sections_are_preserved(group, irreps):
    data, conv = random_graph(group, irreps, flat=True, isolated=1), TorsorConv(irreps, irreps)
    out = call(conv, data)
    assert relative_error(out, conv.lin(data.x)) < 1e-10
    assert relative_error(out[data.edge_index[0]], Rep(irreps).act(data.edge_psi, out[data.edge_index[1]])) < 1e-10


@PATHS
def test_the_reverse_flow_is_the_forward_flow_on_the_reversed_graph(path):
    data = random_graph(nodes=20, pairs=19)
    one_way = data.edge_index[0] < data.edge_index[1]
    edge_index, psi = data.edge_index[:, one_way], data.edge_psi[one_way]
    forward, backward = TorsorConv(IRREPS, IRREPS), path(TorsorConv(IRREPS, IRREPS, flow="target_to_source"))
    backward.load_state_dict(forward.state_dict())
    assert relative_error(backward(data.x, edge_index, psi), forward(data.x, edge_index.flip(0), psi.mT)) < 1e-12


@PATHS
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_bipartite_input_gives_zero_plus_the_root_term_to_an_empty_neighbourhood(path, flow):
    sent, own, psi = torch.randn(3, 4), torch.randn(3, 2), get_group("SO3").sample(2)
    turn = (lambda pair: pair) if flow == "source_to_target" else (lambda pair: pair[::-1])
    conv = path(TorsorConv(turn(("1x0e+1x1o", "2x0e")), "1x0e+1x1o", root_weight=True, flow=flow))
    # Within one set of nodes, these two edges would be refused as each other's wrong reverses.
    out = conv(turn((sent, own)), torch.tensor(turn(([0, 1], [1, 0]))), psi if flow == "source_to_target" else psi.mT)
    carried = torch.stack([rho("1x0e+1x1o", psi[1]).T @ sent[1], rho("1x0e+1x1o", psi[0]).T @ sent[0], torch.zeros(4)])
    assert relative_error(out, conv.lin(carried) + conv.lin_root(own)) < 1e-10


@PATHS
def test_a_side_without_features_needs_a_size(path):
    conv, args = (
        path(TorsorConv("1x1o", "1x1o")),
        ((torch.randn(2, 3), None), torch.tensor([[0], [3]]), torch.eye(3)[None]),
    )
    assert conv(*args, size=(2, 5)).any(1).tolist() == [False, False, False, True, False]
    with pytest.raises(ValueError, match="size="):
        conv(*args)


@PATHS
@pytest.mark.parametrize("nodes", [0, 3])
@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_graphs_without_edges_or_nodes(group, irreps, nodes, path):
    conv, x = path(TorsorConv(irreps, irreps)), torch.randn(nodes, Rep(irreps).dim, requires_grad=True)
    out = conv(x, torch.zeros(2, 0, dtype=torch.long), get_group(group).sample(0))
    torch.testing.assert_close(out, conv.lin(x) if nodes else x)
    assert torch.autograd.grad(out.sum(), x)[0].isfinite().all()


@pytest.mark.slow
@PATHS
@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_first_and_second_derivatives(group, irreps, path):
    data, conv = AddSelfLoops()(random_graph(group, irreps, 4, 4)), path(TorsorConv(irreps, irreps, root_weight=True))
    inputs = [tensor.requires_grad_() for tensor in (data.x, data.edge_psi, data.edge_weight)]

    def function(x, psi, weight):
        return conv(x, data.edge_index, psi, weight)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_weights_that_sum_to_zero_give_finite_gradients():
    data = random_graph()
    weight = (data.edge_weight * (data.edge_index[1] != 0)).requires_grad_()
    out = TorsorConv(IRREPS, IRREPS)(data.x, data.edge_index, data.edge_psi, weight)
    assert torch.autograd.grad(out.sum(), weight)[0].isfinite().all()


def test_forward_mode_derivatives_are_right():
    data, conv = random_graph(), TorsorConv(IRREPS, IRREPS)
    point = data.x, data.edge_psi, data.edge_weight
    tangent = tuple(map(torch.randn_like, point))

    def function(x, psi, weight):
        return conv(x, data.edge_index, psi, weight)

    ahead, behind = (function(*(p + step * t for p, t in zip(point, tangent, strict=True))) for step in (1e-6, -1e-6))
    assert relative_error(torch.func.jvp(function, point, tangent)[1], (ahead - behind) / 2e-6) < 1e-7
    with forward_ad.dual_level():
        dual = function(*map(forward_ad.make_dual, point, tangent))
        assert relative_error(forward_ad.unpack_dual(dual).tangent, (ahead - behind) / 2e-6) < 1e-7


def test_the_fused_path_is_the_default_and_hooks_turn_it_off():
    data, conv = random_graph(), TorsorConv(IRREPS, IRREPS)
    assert isinstance(conv, MessagePassing) and isinstance(conv.lin, o3.Linear)
    assert runs_a_kernel(lambda: call(conv, data))
    seen = []
    handle = conv.register_message_forward_hook(lambda module, inputs, out: seen.append(out))
    assert not runs_a_kernel(lambda: call(conv, data))
    assert relative_error(seen[0][0], rho(IRREPS, data.edge_psi[0]).T @ data.x[data.edge_index[0, 0]]) < 1e-10
    handle.remove()
    assert runs_a_kernel(lambda: call(conv, data))


def test_overrides_and_replacements_are_obeyed():
    class Doubled(TorsorConv):
        def message(self, x_j, edge_psi):
            return 2 * super().message(x_j, edge_psi)

    data, conv = random_graph(), TorsorConv(IRREPS, IRREPS)
    expected, variants = (
        2 * call(conv, data),
        [Doubled(IRREPS, IRREPS), *(TorsorConv(IRREPS, IRREPS) for _ in range(3))],
    )
    for variant in variants:
        variant.load_state_dict(conv.state_dict())
    variants[1].lin.register_forward_hook(lambda module, inputs, out: 2 * out)
    variants[2].update = lambda inputs: 2 * conv.lin(inputs)
    variants[3].lin = o3.Linear(IRREPS, IRREPS, path_normalization="path")
    variants[3].lin.weight.data = 2 * conv.lin.weight.data
    for variant in variants:
        assert relative_error(call(variant, data), expected) < 1e-12


def test_only_the_linear_maps_and_the_bias_are_parameters():
    conv = TorsorConv("1x1o+2x0e", "1x1o+3x0e", root_weight=True, bias=True)
    assert {name: p.numel() for name, p in conv.named_parameters()} == {
        "bias": 3,
        "lin.weight": 7,
        "lin_root.weight": 7,
    }
    torch.nn.init.ones_(conv.bias)
    assert conv(torch.zeros(1, 5), torch.zeros(2, 0, dtype=torch.long), torch.zeros(0, 3, 3)).tolist() == [
        [0, 0, 0, 1, 1, 1]
    ]
    assert TorsorConv("1x1o", "1x1o", bias=True).bias is None


def test_a_nonzero_frequency_has_two_weights_per_pair_of_channels():
    assert TorsorConv("SO2:2x0+3x1", "SO2:1x0+2x1").lin.weight.numel() == 2 + 2 * 6


@PATHS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_follow_the_dtype_of_the_features(dtype, path):
    data, conv = random_graph(), path(TorsorConv(IRREPS, IRREPS, root_weight=True, bias=True))
    out = conv(data.x.to(dtype), data.edge_index.int(), data.edge_psi, data.edge_weight)
    assert out.dtype == dtype
    assert relative_error(out.double(), call(conv, data)) < 20 * torch.finfo(dtype).eps


def test_nothing_is_cached_between_calls():
    data, conv = random_graph(), TorsorConv(IRREPS, IRREPS)
    call(conv, data)
    data.edge_psi.numpy()[:] = torch.eye(3).numpy()
    data.edge_index.numpy()[0] = 0
    assert relative_error(call(conv, data), conv.lin(data.x[:1]).expand(9, -1)) < 1e-12


def test_on_a_complete_graph_the_plain_layer_erases_the_views():
    edge_index, conv, x = (1 - torch.eye(12)).nonzero().T, TorsorConv("1x1o", "1x1o"), torch.randn(12, 3)
    torch.nn.init.ones_(conv.lin.weight)
    torch.testing.assert_close(conv(x, edge_index, torch.eye(3).expand(132, 3, 3)).std(0), x.std(0) / 11)


@pytest.mark.parametrize(
    ("args", "options", "advice"),
    [
        ((16, 32), {}, "'16x0e'"),
        (("4x0e", "2x1o"), {}, "always be zero"),
        (("1x1o", "1x1e"), {}, "TensorProductActivation"),
        (("1x1o", "1x0e+1x1o"), {"bias": True}, "always be zero"),
        (("SO2:1x1", "1x1o"), {}, "same prefix"),
        (("1x1o", "1x1o"), {"aggr": "max"}, "choice of frames"),
        (("1x1o", "1x1o"), {"check": True}, "'first', 'always', 'never'"),
    ],
)
def test_a_bad_layer_is_refused(args, options, advice):
    with pytest.raises(ValueError, match=advice):
        TorsorConv(*args, **options)


@PATHS
@pytest.mark.parametrize(
    ("key", "spoil", "advice"),
    [
        ("x", lambda x: None, r"torch.ones\(num_nodes, 1\)"),
        ("x", lambda x: x[:, 1:], "13 wide"),
        ("x", lambda x: x.long(), "float"),
        ("x", lambda x: x[None], "Batch"),
        ("x", lambda x: x[:-1], "names node 8"),
        ("edge_psi", lambda psi: psi[:1], "1 matrices but edge_index has 28"),
        ("edge_psi", lambda psi: psi[:, :2, :2], "2×2"),
        ("edge_psi", lambda psi: None, "one matrix per edge"),
        ("edge_weight", lambda weight: weight[:, None], "one number for each"),
        ("edge_index", lambda index: index.T, r"\[2, E\]"),
        ("edge_index", lambda index: index - 1, "names node -1"),
    ],
)
def test_shapes_are_always_checked(key, spoil, advice, path):
    data = random_graph()
    inputs = {name: data[name] for name in ("x", "edge_index", "edge_psi", "edge_weight")}
    with pytest.raises(ValueError, match=advice):
        path(TorsorConv(IRREPS, IRREPS, check="never"))(**{**inputs, key: spoil(inputs[key])})


def test_values_are_checked_when_the_mode_says():
    good = random_graph()
    bad = good.clone().update({"edge_psi": good.edge_psi.roll(1, 0)})

    def refuses(conv, data):
        try:
            call(conv, data)
        except ValueError:
            return True
        return False

    expected = {
        "first": [True, True, False, False, True],
        "always": [True, True, False, True, True],
        "never": [False] * 5,
    }
    for mode, outcomes in expected.items():
        conv = TorsorConv(IRREPS, IRREPS, check=mode)
        seen = [refuses(conv, data) for data in (bad, bad, good, bad)]
        with debug():
            assert [*seen, refuses(conv, bad)] == outcomes


@PATHS
def test_a_mean_does_not_depend_on_the_scale_of_the_weights(path):
    data, conv = random_graph(), path(TorsorConv(IRREPS, IRREPS))
    args, results = (data.x.float(), data.edge_index, data.edge_psi), []
    for scale in (1, 1e-30):
        weight = data.edge_weight.float().requires_grad_()
        results.append((out := conv(*args, scale * weight), *torch.autograd.grad(out.sum(), weight)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_graph_large_enough_for_every_fast_path_gives_the_plain_result(two_threads):
    irreps = "8x0e+40x1o+3x1e+4x2e"
    data, conv = (
        random_graph("O3", irreps, nodes=5000, pairs=12_000, isolated=1),
        TorsorConv(irreps, irreps, root_weight=True),
    )
    inputs = data.x.requires_grad_(), data.edge_psi.requires_grad_(), data.edge_weight.requires_grad_(), conv.lin.weight
    outputs = call(conv, data), call(unfused(conv), data)
    for ours, plain in zip(*[(out, *torch.autograd.grad(out.sin().sum(), inputs)) for out in outputs], strict=True):
        assert relative_error(ours, plain) < 1e-10
