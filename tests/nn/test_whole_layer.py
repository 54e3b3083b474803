"""The kernel that runs a whole TorsorConv on the CPU, against the layer's message passing."""

import copy
import pickle

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.helpers import relative_error, unfused
from torsor_pyg.nn import PreparedGraph, TorsorConv
from torsor_pyg.reps import Rep

TYPES = [
    ("3x0e+2x1o+1x2e+2x1o", "2x1o+5x0e+3x2e"),
    ("1x0o+19x1e+1x2o", "3x1e+1x0o+1x2o"),
    ("2x1o", "17x1o"),
    ("SO2:3x0+2x1+1x3", "SO2:1x3+2x0+3x1"),
    ("C5:2xregular+1x1", "C5:1xtrivial+3x1+1xregular"),
    ("SE2:2xstandard", "SE2:3xstandard"),
]


def graph(irreps, nodes=70, edges=150, dtype=torch.float64):
    """Directed, so that the two passes walk different links. Some nodes have no edges."""
    source = torch.randint(nodes // 2, (edges,))
    edge_index = torch.stack([2 * source, 2 * torch.randint(nodes // 2 - 3, (edges,)) + 1])
    x = torch.randn(nodes, Rep(irreps).dim, dtype=dtype, requires_grad=True)
    return x, edge_index, Rep(irreps).group.sample(edges, dtype=dtype)


def is_whole(out):
    return type(out.grad_fn).__name__ == "_ConvolveBackward"


def both_passes(conv, x, *arguments):
    out = conv(x, *arguments)
    grad = torch.randn(out.shape, dtype=out.dtype, generator=torch.Generator().manual_seed(0))
    wanted = [tensor for tensor in (x, *conv.parameters()) if tensor.requires_grad]
    return [out, *torch.autograd.grad(out, wanted, grad)]


def assert_like_message_passing(conv, x, *arguments, whole=True, tolerance=1e-12):
    found = both_passes(conv, x, *arguments)
    expected = both_passes(unfused(copy.deepcopy(conv)), x, *arguments)
    assert is_whole(found[0]) == whole and not is_whole(expected[0])
    assert max(map(relative_error, found, expected)) < tolerance


@pytest.mark.parametrize(("irreps_in", "irreps_out"), TYPES)
def test_every_kind_of_term_gives_the_output_and_gradients_of_message_passing(irreps_in, irreps_out):
    conv = TorsorConv(irreps_in, irreps_out, root_weight=True, bias=True).double()
    if conv.bias is not None:
        torch.nn.init.normal_(conv.bias)
    assert_like_message_passing(conv, *graph(irreps_in))


@pytest.mark.parametrize("aggr", ["mean", "sum"])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("weighted", [False, True])
def test_so_does_every_way_to_aggregate_raw_and_prepared(aggr, flow, weighted):
    irreps_in, irreps_out = TYPES[0]
    conv = TorsorConv(irreps_in, irreps_out, aggr=aggr, flow=flow).double()
    x, edge_index, psi = graph(irreps_in)
    weight = (torch.rand(len(psi), dtype=x.dtype) - 0.3).relu() if weighted else None
    assert_like_message_passing(conv, x, edge_index, psi, weight)
    assert_like_message_passing(conv, x, PreparedGraph(edge_index, psi, irreps_in, 70, edge_weight=weight, flow=flow))


def test_only_what_needs_a_gradient_gets_one():
    conv = TorsorConv(*TYPES[0], root_weight=True).double()
    x, *edges = graph(TYPES[0][0])
    assert_like_message_passing(conv, x.detach(), *edges)
    expected = conv(x, *edges)
    with torch.inference_mode():
        assert torch.equal(conv(x, *edges), expected)
    assert_like_message_passing(conv.requires_grad_(False), x, *edges)


def test_arguments_may_have_any_strides():
    conv = TorsorConv(*TYPES[0], root_weight=True).double()
    x, edge_index, psi = graph(TYPES[0][0])
    x = x.detach().T.contiguous().T.requires_grad_()
    weight = torch.ones(1, dtype=x.dtype).expand(len(psi))
    assert_like_message_passing(conv, x, edge_index.T.contiguous().T, psi.mT, weight)
    assert_like_message_passing(conv, x, edge_index[:, :0], psi[:0])


def test_a_large_graph_gives_the_same_bits_on_any_number_of_threads():
    conv = TorsorConv(*TYPES[0], root_weight=True, bias=True, check="never")
    arguments = graph(TYPES[0][0], 3001, 110_000, torch.float32)
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results.append(both_passes(conv, *arguments))
    finally:
        torch.set_num_threads(before)
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])
    assert_like_message_passing(conv, *arguments, tolerance=1e-4)


def test_a_hub_on_either_side_is_left_to_the_kernel_that_sums_it_in_pieces():
    conv = TorsorConv("2x1o", "17x1o", check="never").double()
    x, edge_index, psi = graph("2x1o", 200, 9000)
    edge_index[0, :2000] = 0
    assert_like_message_passing(conv, x, edge_index, psi, whole=False)
    assert_like_message_passing(conv, x, edge_index.flip(0), psi, whole=False)


@pytest.mark.parametrize("node", [-1, 70, 2**32 + 1])
@pytest.mark.parametrize("row", [0, 1])
def test_a_node_that_does_not_exist_is_named_on_a_later_call_too(node, row):
    conv = TorsorConv("2x1o", "17x1o").double()
    x, edge_index, psi = graph("2x1o")
    conv(x, edge_index, psi)
    edge_index[row, 3] = node
    with torch.no_grad(), pytest.raises(ValueError, match=f"names node {node},"):
        conv(x, edge_index, psi)


def test_gradients_can_be_differentiated_again_where_a_layer_is_used_twice():
    irreps = TYPES[0][0]
    conv = TorsorConv(irreps, irreps, root_weight=True, bias=True).double()
    x, *edges = graph(irreps)

    def penalty_gradients(layer):
        inputs = [x, *layer.parameters()]
        first = torch.autograd.grad(layer(layer(x, *edges).sin(), *edges).square().sum(), inputs, create_graph=True)
        return [*first, *torch.autograd.grad(sum(grad.square().sum() for grad in first), inputs)]

    expected = penalty_gradients(unfused(copy.deepcopy(conv)))
    assert max(map(relative_error, penalty_gradients(conv), expected)) < 1e-11


def test_it_works_under_checkpointing_and_after_pickling():
    conv = TorsorConv(*TYPES[0], root_weight=True).double()
    x, *edges = graph(TYPES[0][0])
    (expected,) = torch.autograd.grad(conv(x, *edges).square().sum(), x)
    copied = pickle.loads(pickle.dumps(conv))
    assert not copied._whole._layer.plans
    out = checkpoint(copied, x, *edges, use_reentrant=False)
    assert is_whole(out) and torch.equal(torch.autograd.grad(out.square().sum(), x)[0], expected)
