"""The Triton back end without a GPU. Its interpreter is chosen at import, so each check has a process of its own."""

import importlib.util
import os
import subprocess
import sys

import pytest
import torch

from torsor_pyg import nn
from torsor_pyg.ops import Edges, _backend

from ..helpers import random_graph, relative_error
from ..nn.test_devices import GROUPS, assert_agrees_with_the_cpu
from . import test_ops

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")


def run(call, **environment):
    script = f"import tests.conftest; from tests.ops.test_triton import *; torch.manual_seed(0); {call}; print('done')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.strip() == "done", done.stderr[-3000:]


def make_hubs_small():
    """The interpreter is too slow for thousands of edges."""
    from torsor_pyg.ops import _triton

    _triton.FEW_EDGES = 30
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
    assert _backend.kernels(torch.zeros(1)).__name__.endswith("_triton")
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
def test_every_kernel_compiles_for_sm_80_and_sm_90(tmp_path):
    run("compile_each_launch()", TORSOR_TRITON="1", TRITON_CACHE_DIR=str(tmp_path))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_on_a_gpu_half_precision_is_close(dtype):
    assert_half_precision_is_close("cuda", dtype)
