"""`python -m benchmarks.layers.gpu`: each way of running one layer on a GPU, beside `SAGEConv`, in time and in memory.

Every arm runs forward and backward. `--device cpu --scale 0.01` tries the script without a GPU.
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.common import interleaved, save
from benchmarks.layers.problems import STANDARD, Problem, random_pairs, view_pairs
from torsor_pyg.nn import PreparedGraph
from torsor_pyg.ops import _backend

# Each graph's type, its number of nodes, the power that makes hubs, and the most time that the layer should take as a
# share of SAGEConv's. A node has 16 edges on average.
GRAPHS = {
    "32 graphs of 12 views": (STANDARD, None, 1, 1.5),
    "20,000 nodes": (STANDARD, 20_000, 1, 1.5),
    "500,000 nodes": (STANDARD, 500_000, 1, 1),
    "500,000 nodes, hubs": (STANDARD, 500_000, 6, 1),
    "100,000 nodes, wide": ("128x0e+64x1o+32x2e", 100_000, 1, 1),
    "200,000 nodes, degree 4": ("8x0e+8x2e+8x4e", 200_000, 1, 1),
}
TARGETS = [("raw", "sage"), ("prepared", "sage_csr")]
# Where one of these ratios is below 1, the first arm is the better default.
ALTERNATIVES = [
    ("sorted", "raw"),
    ("in_order", "raw"),
    ("plain", "raw"),
    ("psi_sorted", "psi_raw"),
    ("psi_plain", "psi_raw"),
]


class Arm(NamedTuple):
    """A forward pass, the inputs that get gradients, and how the back end is set in both passes."""

    forward: Callable[[], Tensor]
    inputs: tuple[Tensor, ...]
    atomics: bool = True
    plain: bool = False

    def run(self, grad: Tensor) -> Tensor:
        for tensor in self.inputs:
            tensor.grad = None
        backend = _backend._GPU._replace(has_atomics=self.atomics)
        with mock.patch.dict(vars(_backend), _GPU=backend, _TRITON="0" if self.plain else _backend._TRITON):
            out = self.forward()
            out.backward(grad)
        if out.is_cuda:
            torch.cuda.synchronize(out.device)
        return out.detach()


def our_arms(p: Problem) -> dict[str, Arm]:
    graph = PreparedGraph(p.edge_index, p.psi, p.rep, p.nodes)
    order = p.edge_index[1].argsort()
    learned = p.psi.clone().requires_grad_()
    raw = Arm(p.layer, (p.x,))
    learning = Arm(functools.partial(p.conv, p.x, p.edge_index, learned), (p.x, learned))
    return {
        "raw": raw,
        "sorted": raw._replace(atomics=False),
        "in_order": raw._replace(forward=functools.partial(p.conv, p.x, p.edge_index[:, order], p.psi[order])),
        "prepared": raw._replace(forward=functools.partial(p.conv, p.x, graph)),
        "plain": raw._replace(plain=True),
        "psi_raw": learning,
        "psi_sorted": learning._replace(atomics=False),
        "psi_plain": learning._replace(plain=True),
    }


def peer_arms(p: Problem) -> dict[str, Arm]:
    sage = SAGEConv(p.rep.dim, p.rep.dim).to(p.x.device)
    adjacency = to_torch_csr_tensor(p.edge_index, size=(p.nodes, p.nodes))
    return {
        "sage": Arm(functools.partial(sage, p.x, p.edge_index), (p.x,)),
        "sage_csr": Arm(functools.partial(sage, p.x, adjacency), (p.x,)),
    }


def check(p: Problem, arms: dict[str, Arm]) -> None:
    """Against the plain path. Of the gradient to ψ, only the part along the group is the same on every path."""

    def results(arm: Arm) -> list[Tensor]:
        out = arm.run(p.grad)
        turns = [p.psi.mT @ psi.grad for psi in arm.inputs[1:]]
        return [out, p.x.grad, *(turn - turn.mT for turn in turns)]

    expected = results(arms["psi_plain"])
    for name, arm in arms.items():
        for got, wanted in zip(results(arm), expected, strict=False):
            assert (got - wanted).norm() <= 1e-3 * wanted.norm(), f"The arm {name} is wrong."


def megabytes(p: Problem, arm: Arm) -> float | None:
    """The peak of both passes, above what is held before them."""
    if not p.x.is_cuda:
        return None
    for tensor in arm.inputs:
        tensor.grad = None
    before = torch.cuda.memory_allocated(p.x.device)
    torch.cuda.reset_peak_memory_stats(p.x.device)
    arm.run(p.grad)
    return round((torch.cuda.max_memory_allocated(p.x.device) - before) / 1e6, 1)


def measure(p: Problem) -> dict[str, Any]:
    arms = our_arms(p)
    check(p, arms)
    arms |= peer_arms(p)
    seconds = interleaved({name: functools.partial(arm.run, p.grad) for name, arm in arms.items()}, 15)
    return {
        "ratios": {f"{a} / {b}": round(seconds[a] / seconds[b], 2) for a, b in TARGETS + ALTERNATIVES},
        "ms": {name: round(1e3 * value, 2) for name, value in seconds.items()},
        "megabytes": {name: megabytes(p, arm) for name, arm in arms.items()},
    }


def report(name: str, result: dict[str, Any], target: float) -> str:
    lines = [f"{name}: " + ", ".join(f"{arm} {ms} ms" for arm, ms in result["ms"].items())]
    for place, (label, ratio) in enumerate(result["ratios"].items()):
        verdict = f"  target {target}: {'met' if ratio <= target else 'MISSED'}" if place < len(TARGETS) else ""
        lines.append(f"  {label:<22}{ratio:6.2f}{verdict}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes")
    args = parser.parse_args()
    torch.manual_seed(0)
    warnings.filterwarnings("error", "Triton")  # Or the plain path would be timed under the kernels' names.
    if _backend.backend_for(torch.empty(0, device=args.device)) is None:
        parser.error(f"No kernel serves {args.device}. They need Triton, and compute capability 8.0.")

    results = {}
    for name, (irreps, nodes, power, target) in GRAPHS.items():
        count = int((nodes or 0) * args.scale)
        pairs = random_pairs(count, 8 * count, power) if nodes else view_pairs()
        results[name] = measure(Problem(irreps, pairs, device=args.device))
        print(report(name, results[name], target), flush=True)
    if args.device != "cpu" and args.scale == 1:
        save("gpu", {"device": torch.cuda.get_device_name(args.device), **results})


if __name__ == "__main__":
    main()
