"""`python -m benchmarks.layers.gpu`: one layer on a GPU beside `SAGEConv`, forward and backward, in time and in memory.

`--device cpu --scale 0.01` tries the script without one.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.common import save
from benchmarks.layers.problems import STANDARD, Problem, random_pairs, view_pairs
from torsor_pyg.nn import PreparedGraph

# Each graph's type, its number of nodes, and the power that makes hubs. A node has 16 edges on average.
GRAPHS = {
    "20,000 nodes": (STANDARD, 20_000, 1),
    "500,000 nodes": (STANDARD, 500_000, 1),
    "500,000 nodes, hubs": (STANDARD, 500_000, 6),
    "100,000 nodes, wide": ("128x0e+64x1o+32x2e", 100_000, 1),
    "200,000 nodes, degree 4": ("8x0e+8x2e+8x4e", 200_000, 1),
}


def megabytes(problem: Problem, function: Callable[[], Tensor]) -> float | None:
    """The peak of both passes, above what is held before them."""
    if not problem.x.is_cuda:
        return None
    problem.x.grad = None
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    function().backward(problem.grad)
    return round((torch.cuda.max_memory_allocated() - before) / 1e6, 1)


def measure(p: Problem) -> dict[str, Any]:
    graph = PreparedGraph(p.edge_index, p.psi, p.rep, p.nodes)
    sage = SAGEConv(p.rep.dim, p.rep.dim).to(p.x.device)
    adjacency = to_torch_csr_tensor(p.edge_index, size=(p.nodes, p.nodes))
    calls = {
        "raw": p.layer,
        "prepared": lambda: p.conv(p.x, graph),
        "sage": lambda: sage(p.x, p.edge_index),
        "sage_csr": lambda: sage(p.x, adjacency),
    }
    p.check(p.block_by_block() if p.nodes > 30_000 else p.plain_layer, calls["raw"], calls["prepared"], rtol=1e-3)
    ms = p.time(calls, 15)
    return {
        "raw_over_sage": round(ms["raw"] / ms["sage"], 2),
        "prepared_over_sage_csr": round(ms["prepared"] / ms["sage_csr"], 2),
        "ms": {name: round(value, 2) for name, value in ms.items()},
        "megabytes": {name: megabytes(p, call) for name, call in calls.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes")
    args = parser.parse_args()
    torch.manual_seed(0)

    results = {"32 graphs of 12 views": measure(Problem(STANDARD, view_pairs(), device=args.device))}
    for name, (irreps, nodes, power) in GRAPHS.items():
        nodes = int(nodes * args.scale)
        results[name] = measure(Problem(irreps, random_pairs(nodes, 8 * nodes, power), device=args.device))
        print(name, results[name], flush=True)
    if args.device != "cpu" and args.scale == 1:
        save("gpu", {"device": torch.cuda.get_device_name(args.device), **results})


if __name__ == "__main__":
    main()
