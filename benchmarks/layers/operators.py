"""How many operators a layer dispatches in its two passes on a small graph. Views are not counted.

Run `python -m benchmarks.layers.operators`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import SAGEConv

from benchmarks.common import save
from benchmarks.layers.problems import STANDARD, Problem, view_pairs
from torsor_pyg.nn import PreparedGraph


class Count(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.total += not func.is_view
        return func(*args, **(kwargs or {}))


def main() -> None:
    p = Problem(STANDARD, view_pairs())
    graph = PreparedGraph(p.edge_index, p.psi, p.rep, p.nodes)
    sage = SAGEConv(p.rep.dim, p.rep.dim)

    def count(function: Callable[[], Tensor]) -> int:
        function().backward(p.grad)
        with Count() as counted:
            function().backward(p.grad)
        return counted.total

    calls = {"raw": p.layer, "prepared": lambda: p.conv(p.x, graph), "SAGEConv": lambda: sage(p.x, p.edge_index)}
    save("operators", {name: count(call) for name, call in calls.items()})


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
