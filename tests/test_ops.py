import multiprocessing
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torsor_pyg.ops import Edges, transport
from torsor_pyg.ops._couple import couple_plain
from torsor_pyg.potentials._forest import _search
from torsor_pyg.reps._wigner import _table

ops = torch.ops.torsor_pyg


def problem(dim=3, channels=2, senders=5, receivers=4, count=11, dtype=torch.float64):
    sender, receiver = torch.randint(senders, (count,)), torch.randint(receivers, (count,))
    shapes = (senders, dim, channels), (count, dim, dim), (count,)
    x, block, weight = (torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes)
    expected = x.new_zeros(receivers, dim, channels).index_add(0, receiver, weight[:, None, None] * block @ x[sender])
    return (x, block, weight), Edges.sort(sender, receiver, senders, receivers), expected


@given(
    st.sampled_from([(1, 1), (1, 150), (2, 9), (3, 16), (5, 7), (9, 33)]),
    st.integers(0, 40),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_transport_and_its_gradients_match_gather_and_scatter(shape, count, dtype):
    inputs, edges, expected = problem(*shape, count=count, dtype=dtype)
    grad, tolerance = torch.randn_like(expected), 1e-11 if dtype == torch.float64 else 2e-4
    results = [(out, *torch.autograd.grad(out, inputs, grad)) for out in (transport(*inputs, edges), expected)]
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def op_calls():
    (x, block, weight), edges, y = problem()
    a, b = (torch.randn(6, size, size, dtype=torch.float64, requires_grad=True) for size in (5, 3))
    return {
        "transport": (ops.transport, (x, block, weight, *edges)),
        "transposed": (ops.transport, (x, block.detach().mT.requires_grad_(), None, *edges)),
        "identity": (ops.transport, (x, None, weight, *edges)),
        "outer": (ops.edge_outer, (y.detach().requires_grad_(), x, *edges)),
        "couple": (ops.couple, (a, b, _table(3))),
    }


@pytest.mark.parametrize("name", ["transport", "transposed", "identity", "outer", "couple"])
def test_ops_pass_opcheck_gradcheck_and_gradgradcheck(name):
    op, args = op_calls()[name]
    assert set(torch.library.opcheck(op.default, args).values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(op, args, fast_mode=True)
    assert torch.autograd.gradgradcheck(op, args, fast_mode=True)


def test_index_ops_pass_opcheck():
    edge_index = torch.randint(6, (2, 9))
    for op, args in ((ops.sort_edges.default, (*edge_index.clone(), 6, 7)), (_search, (edge_index, 6, None))):
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("count", [0, 1, 37])
def test_couple_matches_its_plain_twin(count):
    a, b = torch.randn(count, 5, 5), torch.randn(count, 3, 3).mT
    torch.testing.assert_close(ops.couple(a, b, _table(3)), couple_plain(a, b, _table(3)))


@pytest.mark.parametrize("bad", [-1, 5, 2**32])
@pytest.mark.parametrize("row", [0, 1])
def test_indices_are_checked_before_a_kernel_reads_them(row, bad):
    edge_index = torch.tensor([[0, 1], [1, 2]])
    edge_index[row, 1] = bad
    with pytest.raises(ValueError, match=f"names node {bad}"):
        Edges.sort(*edge_index, 5, 5)


def large():
    torch.manual_seed(0)
    inputs, edges, _ = problem(3, 8, 3000, 3000, 60_000, torch.float32)
    return inputs, edges


def test_threads_give_the_same_bits(two_threads):
    inputs, edges = large()
    threaded = transport(*inputs, edges)
    torch.set_num_threads(1)
    assert torch.equal(threaded, transport(*inputs, edges))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_the_kernel(two_threads):
    inputs, edges = large()
    expected = transport(*inputs, edges).detach().numpy()

    def child():
        os._exit(int((transport(*inputs, edges).detach().numpy() != expected).any()))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_the_kernels_work_without_vector_extensions():
    script = (
        "from tests import test_ops as t; from torsor_pyg.ops._jit import describe_cpu;"
        "t.test_transport_and_its_gradients_match_gather_and_scatter(); t.test_couple_matches_its_plain_twin(37);"
        "print(describe_cpu())"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    done = subprocess.run(
        [sys.executable, "-c", f"import tests.conftest; {script}"], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "generic, 128-bit vectors", done.stderr
