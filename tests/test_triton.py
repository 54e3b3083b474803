"""The Triton back end. It is chosen at import, so each check runs in a process of its own."""

import importlib.util
import os
import subprocess
import sys

import pytest
import torch

from torsor_pyg import nn
from torsor_pyg.ops import Edges, distance, transport
from torsor_pyg.ops._runtime import backend

from .helpers import random_graph, relative_error, unfused
from .test_ops import KINDS, assert_matches_gather_and_scatter, problem

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")


def run(call, **environment):
    script = f"import tests.conftest; from tests.test_triton import *; torch.manual_seed(0); {call}; print('done')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.strip() == "done", done.stderr[-3000:]


def compare_with_twins(device, halves):
    assert backend(torch.zeros(1, device=device)).__name__.endswith("_triton")
    with torch.device(device):
        for kind in KINDS:
            for shape, count in (((1, 150), 6), ((3, 5), 9), ((5, 20), 9), ((2, 1), 0)):
                assert_matches_gather_and_scatter(shape, count, torch.float32, kind)
        for dtype in halves:
            (x, block, weight, y), edges, expected = problem(dtype=torch.float32)
            got = transport(x.to(dtype), block, weight, edges), distance(y.to(dtype), x.to(dtype), block, edges)
            assert got[0].dtype == dtype and all(
                relative_error(a.float(), b) < 0.02 for a, b in zip(got, expected, strict=True)
            )
        assert Edges.sort(torch.tensor([0]), torch.tensor([1]), 1, 2, back=False).back_links is None

    for group, irreps in (("O3", "2x0e+1x1e+1x2e"), ("C4", "C4:2xregular")):
        data = random_graph(group, irreps, nodes=4, pairs=4).to(device)
        conv = nn.TorsorConv(irreps, irreps, root_weight=True).to(device)
        args = (
            data.x.requires_grad_(),
            data.edge_index,
            data.edge_psi.requires_grad_(),
            data.edge_weight.requires_grad_(),
        )
        outputs = conv(*args), *(conv(data.x.to(dtype), *args[1:]).float() for dtype in halves), unfused(conv)(*args)
        results = [
            (out, *torch.autograd.grad(out.sum(), args[:1] + args[2:], materialize_grads=True)) for out in outputs
        ]
        torch.testing.assert_close(results[0], results[-1], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(results[1], results[-1], atol=0.1, rtol=0.05)
        for module in (nn.FrustrationLoss(irreps), nn.AlignedPool(irreps)):
            assert relative_error(module(*args[:3]).double(), module(data.x.double(), *args[1:3])) < 1e-5


def compile_for_a_gpu():
    import triton
    from triton.backends.compiler import GPUTarget

    from torsor_pyg.ops import _triton

    for kernel, kind in ((_triton._transport, 1), (_triton._transport, 2), (_triton._edge_sum, 1), (_triton._outer, 1)):
        constants = {"DIM": 5, "CHANNELS": 24, "ROWS": 8, "TILE": 16, "KIND": kind, "WEIGHTED": True, "SUBTRACT": True}
        constants = {name: constants[name] for name in kernel.arg_names if name in constants}
        types = dict.fromkeys(["pointer", "links"], "*i32") | dict.fromkeys(["down", "across"], "i32")
        types |= dict.fromkeys(["x", "y"], "*bf16") | dict.fromkeys(constants, "constexpr")
        types |= {
            "out": "*bf16" if kernel is _triton._transport else "*fp32",
            "blocks": "*i32" if kind == 2 else "*fp32",
        }
        source = triton.compiler.ASTSource(
            kernel, {name: types.get(name, "*fp32") for name in kernel.arg_names}, constants
        )
        assert triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 1}).asm["cubin"]


def test_in_the_interpreter_it_matches_its_twins():
    run("compare_with_twins('cpu', [torch.float16])", TORSOR_TRITON="1", TRITON_INTERPRET="1")


def test_it_compiles_for_a_gpu_in_bfloat16(tmp_path):
    run("compile_for_a_gpu()", TRITON_CACHE_DIR=str(tmp_path))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_it_matches_its_twins():
    run("compare_with_twins('cuda', [torch.bfloat16, torch.float16])", TORSOR_TRITON="1")
