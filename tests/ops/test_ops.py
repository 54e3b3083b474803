import multiprocessing
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, given, settings, strategies as st

from torsor_pyg._graphs._forest import _search
from torsor_pyg.groups import get_group
from torsor_pyg.ops import Action, Edges, Kind, act, couple, distance, nearest, transport, transport_fan, wigner_table
from torsor_pyg.ops._couple import couple_plain

from ..devices import DEVICES

ops = torch.ops.torsor_pyg

MATRIX, IDENTITY, PERMUTATION = Kind.MATRIX, Kind.IDENTITY, Kind.PERMUTATION
# Each term is (channels, dim, kind).
TYPES = [
    [(1, 1, MATRIX)],
    [(150, 1, IDENTITY), (9, 2, MATRIX)],
    [(16, 3, MATRIX), (7, 5, PERMUTATION), (2, 3, PERMUTATION)],
    [(33, 9, MATRIX), (7, 5, MATRIX)],
]
MIXED = [(2, 1, IDENTITY), (2, 3, MATRIX), (1, 3, PERMUTATION)]


def random_action(terms, count, dtype, transposed):
    """An action, and each term's matrices."""
    element = torch.randint(4, (count,))
    matrices = torch.randn(count, 1 + sum(dim**2 for _, dim, kind in terms if kind == MATRIX), dtype=dtype)
    matrices.requires_grad_()
    sources = torch.zeros(4, 1, dtype=torch.int32)
    layout = []
    blocks = []
    column = 1
    for channels, dim, kind in terms:
        block = torch.eye(dim, dtype=dtype).expand(count, dim, dim)
        layout += [channels, dim, kind, sources.size(1) if kind == PERMUTATION else column]
        if kind == MATRIX:
            block = matrices[:, column : column + dim**2].view(count, dim, dim)
            column += dim**2
        elif kind == PERMUTATION:
            table = torch.rand(4, dim).argsort(1)
            sources = torch.cat([sources, table.int(), table.argsort(1).int()], 1)
            block = torch.eye(dim, dtype=dtype)[table[element]]
        blocks.append(block.mT if transposed else block)
    return Action(matrices, element, sources, layout, transposed), blocks


def carry(terms, blocks, x):
    parts = x.split([channels * dim for channels, dim, _ in terms], 1)
    turned = [part.unflatten(1, term[:2]) @ block.mT for part, term, block in zip(parts, terms, blocks, strict=True)]
    return torch.cat([part.flatten(1) for part in turned], 1)


def assert_matches_gather_and_scatter(terms, count, dtype, transposed, make_edges=Edges.sort, hub=0.0):
    sender = torch.randint(6, (count,)).masked_fill(torch.rand(count) < hub, 2)
    receiver = torch.randint(5, (count,)).masked_fill(torch.rand(count) < hub, 3)
    action, blocks = random_action(terms, count, dtype, transposed)
    x = torch.randn(6, sum(channels * dim for channels, dim, _ in terms), dtype=dtype, requires_grad=True)
    weight = torch.randn(count, dtype=dtype, requires_grad=True)
    alone = torch.arange(6) == 5

    carried = carry(terms, blocks, x[sender])
    total = (x * alone[:, None]).index_add(0, receiver, weight[:, None] * carried)
    expected = total, (x[receiver] - carried).square().sum(1), carried
    edges = make_edges(sender, receiver, 6, 6)
    got = transport(x, action, weight, edges, alone), distance(x, action, edges), act(action, x[sender])

    grads = [torch.randn_like(out) for out in expected]
    inputs = x, weight, action.matrices
    results = [(*outputs, *torch.autograd.grad(outputs, inputs, grads)) for outputs in (got, expected)]
    tolerance = 1e-10 if dtype == torch.float64 else 2e-3
    torch.testing.assert_close(*results, atol=tolerance * max(1, count / 40), rtol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=25, suppress_health_check=[HealthCheck.differing_executors])
@given(
    terms=st.sampled_from(TYPES),
    count=st.integers(0, 40),
    wide=st.booleans(),
    transposed=st.booleans(),
    make_edges=st.sampled_from([Edges.sort, Edges.for_one_call]),
)
def test_the_ops_and_their_gradients_match_gather_and_scatter(device, terms, count, wide, transposed, make_edges):
    dtype = torch.float64 if wide and device == "cpu" else torch.float32
    with torch.device(device):
        assert_matches_gather_and_scatter(terms, count, dtype, transposed, make_edges)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make_edges", [Edges.sort, Edges.for_one_call])
def test_they_do_with_hubs_too(device, make_edges):
    with torch.device(device):
        assert_matches_gather_and_scatter(MIXED, 9000, torch.float32, False, make_edges, hub=0.6)


def assert_sound(op, *inputs, arguments):
    """``arguments`` makes the operator's from the inputs that have a gradient."""
    assert set(torch.library.opcheck(op.default, arguments(*inputs)).values()) == {"SUCCESS"}

    def function(*inputs):
        out = op(*arguments(*inputs))
        return tuple(out) if isinstance(out, list) else out

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.slow
def test_the_ops_on_edges_pass_opcheck_gradcheck_and_gradgradcheck():
    (matrices, *rest), _ = random_action(MIXED, 11, torch.float64, True)
    edges = Edges.sort(torch.randint(5, (11,)), torch.randint(4, (11,)), 5, 4)
    x, y, weight = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((5, 11), (4, 11), (11,)))
    assert_sound(ops.transport, x, weight, matrices, arguments=lambda x, w, m: ([x], w, None, m, *rest, *edges))
    assert_sound(ops.edge_sum, y, x, matrices, arguments=lambda y, x, m: ([y], [x], False, m, *rest, *edges))
    assert_sound(ops.edge_outer, y, x, arguments=lambda y, x: ([y], [x], 10, None, None, None, *rest[2:], *edges))

    square = Edges.sort(edges.sender, edges.receiver, 5, 5)
    assert torch.autograd.gradgradcheck(
        lambda x, m: distance(x, Action(m, *rest), square), (x, matrices), fast_mode=True
    )


@pytest.mark.slow
def test_the_ops_on_blocks_and_layouts_do_too():
    a, b, x = (torch.randn(6, *shape, dtype=torch.float64, requires_grad=True) for shape in ((5, 5), (3, 3), (19,)))
    assert_sound(ops.couple, a, b, arguments=lambda a, b: (a, b, 2, 3, [0, 1, 2]))
    assert_sound(ops.wigner_table, b, arguments=lambda g: (g, [1, 2, 1], [2, 3, 1]))
    assert_sound(ops.pack, x, arguments=lambda x: (x, [1, 3], [10, 3]))
    assert set(torch.library.opcheck(ops.unpack.default, ([a, b],)).values()) == {"SUCCESS"}
    parts = ops.pack(x, [1, 3], [10, 3])
    assert torch.equal(parts[1], x[:, 10:].view(6, 3, 3).mT) and torch.equal(ops.unpack(parts), x)


def test_index_ops_pass_opcheck():
    edge_index = torch.randint(6, (2, 9))
    calls = [(ops.sort_edges.default, (*edge_index.clone(), 6, 7, back)) for back in (False, True)]
    for op, args in (*calls, (_search, (edge_index, 6, None))):
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [0, 1, 37])
def test_the_wigner_kernels_match_their_plain_twin(count, device):
    g = torch.randn(count, 3, 3, device=device).mT.requires_grad_()
    second = couple_plain(g, g, 2)
    plain = torch.cat([part.flatten(1) for part in (g, second, couple_plain(second, g, 3), couple_plain(g, g, 1))], 1)
    table = wigner_table(g, [1, 2, 1], [2, 3, 1])
    grad = torch.randn_like(plain)
    torch.testing.assert_close(couple(g, g, 2), second)
    results = [(out, *torch.autograd.grad(out, g, grad)) for out in (table, plain)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_nearest_is_the_least_distance(device):
    listed = get_group("Ico").elements.float().to(device)
    for g in (torch.randn(37, 3, 3, device=device), torch.randn(5, 3, 3, device=device).mT):
        assert torch.equal(nearest(g, listed), torch.cdist(g.flatten(1), listed.flatten(1)).argmin(1))


@pytest.mark.parametrize("bad", [-1, 5, 2**32])
@pytest.mark.parametrize("row", [0, 1])
def test_indices_are_checked_before_a_kernel_reads_them(row, bad):
    edge_index = torch.tensor([[0, 1], [1, 2]])
    edge_index[row, 1] = bad
    with pytest.raises(ValueError, match=f"names node {bad}"):
        Edges.sort(*edge_index, 5, 5)


def large(hub=0.0):
    """Inputs, and their transport as a function."""
    torch.manual_seed(0)
    action, _ = random_action([(8, 3, MATRIX)], 60_000, torch.float32, False)
    receiver = torch.randint(2900, (60_000,)).masked_fill(torch.rand(60_000) < hub, 1234)
    edges = Edges.sort(torch.randint(3000, (60_000,)), receiver, 3000, 3000)
    x = torch.randn(3000, 24, requires_grad=True)
    weight = torch.randn(60_000, requires_grad=True)
    return (x, weight, action.matrices), lambda: transport(x, action, weight, edges)


@pytest.mark.parametrize("hub", [0, 0.5, 1])
def test_threads_give_the_same_bits_also_with_a_hub(hub, two_threads):
    inputs, function = large(hub)
    results = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        results.append((out := function(), *torch.autograd.grad(out, inputs, inputs[0].detach())))
    assert all(map(torch.equal, *results))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_the_kernel(two_threads):
    _, function = large()
    expected = function().detach().numpy()

    def child():
        os._exit(int((function().detach().numpy() != expected).any()))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


@pytest.mark.slow
def test_the_kernels_work_without_vector_extensions():
    script = (
        "from tests.ops import test_ops as t; from torsor_pyg.ops import describe_cpu;"
        "[t.assert_matches_gather_and_scatter(terms, 20, t.torch.float32, False) for terms in t.TYPES];"
        "t.test_the_wigner_kernels_match_their_plain_twin(37, 'cpu'); t.test_nearest_is_the_least_distance('cpu');"
        "print(describe_cpu())"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    done = subprocess.run(
        [sys.executable, "-c", f"import tests.conftest; {script}"], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "generic, 128-bit vectors", done.stderr


@pytest.mark.parametrize(
    ("terms", "count", "transposed"), [(MIXED, 0, False), (MIXED, 9000, True), ([(41, 2, MATRIX)], 30, False)]
)
def test_a_fan_is_one_transport_for_each_column_to_the_second_derivative(terms, count, transposed, float64):
    edges = Edges.sort(torch.randint(6, (count,)), torch.randint(4, (count,)), 6, 5)  # Of 9000 edges, all are hubs.
    action, _ = random_action(terms, count, torch.float64, transposed)
    parts = [torch.randn(6, dim, channels, requires_grad=True) for channels, dim, _ in terms]
    weights = torch.randn(count, 3, requires_grad=True)

    def derivatives(action):
        fan = transport_fan(parts, action, weights, edges)
        first = torch.autograd.grad(sum(y.square().sum() for y in fan), (weights, *parts), create_graph=True)
        second = torch.autograd.grad(sum(grad.square().sum() for grad in first), (weights, *parts))
        return fan[0].grad_fn.name(), [*fan, *first, *second]

    fused, got = derivatives(action._replace(matrices=action.matrices.detach()))
    by_column, expected = derivatives(action)  # Only that path has gradients for the matrices.
    assert "FanOut" in fused and "Stack" in by_column
    torch.testing.assert_close(got, expected, rtol=1e-8, atol=1e-9)
