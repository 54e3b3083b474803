"""The graphs on which the layers are timed."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.common import interleaved
from benchmarks.layers import peers
from torsor_pyg.groups import get_group
from torsor_pyg.nn import TorsorConv
from torsor_pyg.reps import Rep

STANDARD = "32x0e+16x1o+8x2e"


def view_pairs(graphs: int = 32, views: int = 12) -> Tensor:
    return torch.cat([torch.triu_indices(views, views, 1) + views * graph for graph in range(graphs)], 1)


def random_pairs(nodes: int, count: int, power: float = 1) -> Tensor:
    """A ring, so that no node is alone, and random pairs. With a ``power`` above 1, the degrees follow a power law."""
    source = torch.cat([torch.arange(nodes), (torch.rand(count - nodes) ** power * nodes).long()])
    return torch.stack([source, (source + torch.randint(1, nodes, (count,))) % nodes])


class Problem:
    def __init__(self, irreps: str, pairs: Tensor, dtype: torch.dtype = torch.float32, device: str = "cpu") -> None:
        self.rep, self.nodes = Rep(irreps), int(pairs.max()) + 1
        psi = (self.rep.group if ":" in irreps else get_group("SO3")).sample(pairs.size(1), dtype=dtype, device=device)
        self.edge_index, self.psi = torch.cat([pairs, pairs.flip(0)], 1).to(device), torch.cat([psi, psi.mT])
        self.x, self.grad = torch.randn(2, self.nodes, self.rep.dim, dtype=dtype, device=device).unbind()
        self.x.requires_grad_()
        self.conv = TorsorConv(irreps, irreps, root_weight=True).to(device, dtype)

    def layer(self) -> Tensor:
        return self.conv(self.x, self.edge_index, self.psi)

    def plain_layer(self) -> Tensor:
        conv = copy.deepcopy(self.conv)
        conv.register_message_forward_hook(lambda *_: None)
        return conv(self.x, self.edge_index, self.psi)

    def block_by_block(self) -> Callable[[], Tensor]:
        layer, blocks = peers.BlockByBlock(self.conv), peers.dense_blocks(self.rep, self.psi)
        return lambda: layer(self.x, self.edge_index, blocks)

    def check(self, plain: Callable[[], Tensor], *others: Callable[[], Tensor], rtol: float = 1e-4) -> None:
        outputs = (function() for function in (plain, *others))
        expected, *results = [
            (out, *torch.autograd.grad(out, self.x, self.grad if out.dim() else None)) for out in outputs
        ]
        for result in results:
            assert all((a - b).norm() <= rtol * b.norm() for a, b in zip(result, expected, strict=True))

    def time(self, functions: dict[str, Callable[[], Tensor]], rounds: int = 9) -> dict[str, float]:
        def both_passes(function: Callable[[], Tensor]) -> None:
            self.x.grad = self.psi.grad = None
            out = function()
            out.backward(self.grad if out.dim() else None)
            if out.is_cuda:
                torch.cuda.synchronize()

        seconds = interleaved({name: lambda f=f: both_passes(f) for name, f in functions.items()}, rounds, 1)
        return {name: 1e3 * value for name, value in seconds.items()}
