"""The Triton back end without a GPU. Its interpreter is chosen at import, so each check has a process of its own."""

import importlib.util
import os
import subprocess
import sys
import types
from unittest import mock

import pytest
import torch

from torsor_pyg import nn
from torsor_pyg.ops import Edges, _backend, _samples

from ..helpers import random_graph, relative_error
from ..nn.test_devices import GROUPS, assert_agrees_with_the_cpu
from . import test_ops
from .test_self_check import copies_of_tables, double_each

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")


def run(call, **environment):
    script = f"import tests.conftest; from tests.ops.test_triton import *; torch.manual_seed(0); {call}; print('done')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.strip() == "done", done.stderr[-3000:]


def make_hubs_small():
    """The interpreter is too slow for thousands of edges."""
    from torsor_pyg.ops import _triton

    _triton.FEW_EDGES = _samples.FEW_EDGES = 30
    _triton.HUB = 8
    _triton.PIECE = 4


def assert_half_precision_is_close(device, dtype):
    irreps = "2x0e+1x1o+1x2e"
    data = random_graph(irreps=irreps, nodes=4, pairs=4).to(device)
    x = data.x.requires_grad_()
    for module in (nn.TorsorConv(irreps, irreps).to(device), nn.FrustrationLoss(irreps)):
        outputs = [module(x.to(kind), data.edge_index, data.edge_psi) for kind in (dtype, torch.float32)]
        assert outputs[0].dtype == dtype
        half, full = ((out.float(), *torch.autograd.grad(out.sum(), x)) for out in outputs)
        assert max(map(relative_error, half, full)) < 0.03


def compare_with_twins():
    assert _backend.kernels(torch.zeros(1))._kernels.__name__.endswith("_triton")
    make_hubs_small()
    for make_edges in (Edges.sort, Edges.for_one_call):
        for place, terms in enumerate(test_ops.TYPES[1:3]):
            test_ops.assert_matches_gather_and_scatter(terms, 7, torch.float32, bool(place), make_edges)
        for count in (0, 35):
            test_ops.assert_matches_gather_and_scatter(test_ops.MIXED, count, torch.float32, False, make_edges, 0.6)
    for count in (0, 37):
        test_ops.test_the_wigner_kernels_match_their_plain_twin(count, "cpu")
    assert_half_precision_is_close("cpu", torch.float16)
    assert_agrees_with_the_cpu("cpu", *GROUPS[0], False, nn.TorsorConv)


def run_the_benchmarks_arms():
    """Each takes the kernel that it is named for, and in neither pass does the caller's thread copy a table."""
    from benchmarks.layers import gpu, problems
    from torsor_pyg.ops import _triton

    problem = problems.Problem("1x0e+1x2e", problems.view_pairs(1, 3))
    with copies_of_tables() as copies:
        arms = gpu.our_arms(problem)
        for name, kernel in {"psi_raw": "by_edge", "psi_sorted": "by_node", "in_order": "by_edge"}.items():
            with mock.patch.object(_triton, "_launch", wraps=_triton._launch) as launch:
                arms[name].run(problem.grad)
            assert {call.args[0].__name__ for call in launch.call_args_list} & {"by_edge", "by_node"} == {kernel}
    assert len(copies) >= 5 and not any(copies)


def survive_bad_kernels():
    from torsor_pyg.ops._triton import _kernels

    def halves(*arguments):
        return carried(*arguments) / 2

    def raises(*_):
        raise OSError("no ptxas")

    carried = _kernels._carried
    for fault, reason in [(halves, "off by"), (raises, "no ptxas")]:
        _backend._load.cache_clear()
        _backend.kernels(torch.zeros(1))._required = False
        with mock.patch.object(_kernels, "_carried", fault), pytest.warns(UserWarning, match=reason) as said:
            assert double_each()[0] == double_each()[0] == 6
        assert len(said) == 1


def compile_each_launch():
    """Compile what the layers ask for, with the types that they pass, in place of running it."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    from torsor_pyg.ops import _triton

    launches = {}

    def record(kernel, grid, out, num_warps=4, **arguments):
        arguments[kernel.arg_names[0]] = out
        constants = {name: value for name, value in arguments.items() if name.isupper()}
        types = {name: "constexpr" if name in constants else mangle_type(arguments[name]) for name in kernel.arg_names}
        launches.setdefault(kernel.__name__, (triton.compiler.ASTSource(kernel, types, constants), num_warps))

    _triton._launch = record
    _backend._load = lambda _: _triton
    _backend._INTERPRETED = True
    make_hubs_small()
    action, _ = test_ops.random_action(test_ops.MIXED, 40, torch.float32, False)
    x = torch.zeros(6, 11, dtype=torch.bfloat16)
    weight = torch.zeros(40, requires_grad=True)
    for make_edges in (Edges.sort, Edges.for_one_call):
        edges = make_edges(*torch.randint(6, (2, 40)), 6, 6)
        test_ops.transport(x, action, weight, edges, x[:, 0] == 0).sum().backward()
    test_ops.wigner_table(torch.zeros(3, 3, 3), [1], [2])

    assert set(launches) == {"by_edge", "by_piece", "by_node", "edge_sum", "outer", "couple"}
    for source, warps in launches.values():
        for capability in (80, 90):
            assert triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps}).asm["cubin"]


@pytest.mark.slow
def test_in_the_interpreter_it_matches_its_twins():
    run("compare_with_twins()", TORSOR_TRITON="1", TRITON_INTERPRET="1")


@pytest.mark.slow
def test_in_the_interpreter_the_check_copies_the_tables_and_catches_bad_kernels():
    run("run_the_benchmarks_arms(); survive_bad_kernels()", TORSOR_TRITON="1", TRITON_INTERPRET="1")


@pytest.mark.slow
def test_every_kernel_compiles_for_sm_80_and_sm_90(tmp_path):
    run("compile_each_launch()", TORSOR_TRITON="1", TRITON_CACHE_DIR=str(tmp_path))


@pytest.fixture
def fake_driver(monkeypatch):
    """A GPU that Triton can start on, until the test changes this."""
    import triton

    driver = types.SimpleNamespace(get_current_target=lambda: None, capability=(8, 0))
    monkeypatch.setattr(triton.runtime, "driver", types.SimpleNamespace(active=driver))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: driver.capability)
    monkeypatch.setattr(_backend, "_load", lambda _: None)
    return driver


@pytest.mark.parametrize(("capability", "serves"), [((7, 0), False), ((7, 5), False), ((8, 0), True), ((12, 0), True)])
def test_it_serves_the_gpus_that_triton_supports(capability, serves, fake_driver):
    fake_driver.capability = capability
    assert _backend._try_triton.__wrapped__(torch.device("cuda", 0)) == serves


@pytest.mark.parametrize("part", ["driver", "kernels"])
def test_if_it_cannot_start_that_is_said(part, fake_driver, monkeypatch):
    broken = (fake_driver, "get_current_target") if part == "driver" else (_backend, "_load")
    monkeypatch.setattr(*broken, mock.Mock(side_effect=OSError("No gcc.")))
    with pytest.warns(UserWarning, match="cannot start.* No gcc"):
        assert not _backend._try_triton.__wrapped__(torch.device("cuda", 0))


def replay_as_cuda_graphs():
    irreps = "2x0e+2x1o+1x2e"
    data = random_graph(irreps=irreps).to("cuda")
    conv = nn.TorsorConv(irreps, irreps, check="never").cuda()
    inputs = data.x.requires_grad_(), data.edge_psi.requires_grad_()

    def loss():
        return conv(data.x, data.edge_index, data.edge_psi).sin().sum()

    compiled = torch.compile(loss, mode="reduce-overhead", fullgraph=True)
    replayed = [[grad.clone() for grad in torch.autograd.grad(compiled(), inputs)] for _ in range(4)]
    torch.testing.assert_close(replayed, [torch.autograd.grad(loss(), inputs)] * 4, atol=1e-3, rtol=1e-3)


@pytest.mark.cuda
def test_on_a_gpu_the_very_first_call_may_be_compiled_into_cuda_graphs():
    run("replay_as_cuda_graphs()", TORSOR_TRITON="1")


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_on_a_gpu_half_precision_is_close(dtype):
    assert_half_precision_is_close("cuda", dtype)
