"""`TorsorConv` against a hand-written PyG layer, forward and backward, on the standard graph.

Ours sorts a plain `edge_index` and computes its Wigner matrices on every call. The peer's are precomputed.
"""

import torch
from common import interleaved, save
from e3nn import o3
from torch import Tensor
from torch_geometric.nn import MessagePassing, SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from torsor_pyg.nn import TorsorConv
from torsor_pyg.reps import wigner_d

IRREPS, NODES, PAIRS = o3.Irreps("32x0e+16x1o+8x2e"), 20_000, 160_000


class BlockByBlock(MessagePassing):
    def __init__(self, lin: o3.Linear, lin_root: o3.Linear) -> None:
        super().__init__(aggr="mean")
        self.lin, self.lin_root = lin, lin_root

    def forward(self, x: Tensor, edge_index: Tensor, blocks: list[Tensor]) -> Tensor:
        return self.lin(self.propagate(edge_index, x=x, blocks=blocks)) + self.lin_root(x)

    def message(self, x_j: Tensor, blocks: list[Tensor]) -> Tensor:
        parts = zip(IRREPS, x_j.split([term.dim for term in IRREPS], 1), blocks, strict=True)
        return torch.cat([(f.reshape(-1, n, ir.dim) @ d).flatten(1) if ir.l else f for (n, ir), f, d in parts], 1)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(2)
    source = torch.randint(NODES, (PAIRS,))
    pairs, psi = torch.stack([source, (source + torch.randint(1, NODES, (PAIRS,))) % NODES]), o3.rand_matrix(PAIRS)
    edge_index, edge_psi = torch.cat([pairs, pairs.flip(0)], 1), torch.cat([psi, psi.mT])
    x, grad = torch.randn(NODES, IRREPS.dim, requires_grad=True), torch.randn(NODES, IRREPS.dim)

    ours = TorsorConv(IRREPS, IRREPS, root_weight=True)
    peer, blocks = BlockByBlock(ours.lin, ours.lin_root), [wigner_d(ir.l, edge_psi) for _, ir in IRREPS]
    sage, adjacency = SAGEConv(IRREPS.dim, IRREPS.dim), to_torch_csr_tensor(edge_index, size=(NODES, NODES))
    outputs = ours(x, edge_index, edge_psi), peer(x, edge_index, blocks)
    torch.testing.assert_close(*[(out, *torch.autograd.grad(out, x, grad)) for out in outputs], atol=1e-4, rtol=1e-4)

    seconds = interleaved(
        {
            "TorsorConv": lambda: ours(x, edge_index, edge_psi).backward(grad),
            "block by block": lambda: peer(x, edge_index, blocks).backward(grad),
            "SAGEConv on CSR": lambda: sage(x, adjacency).backward(grad),
        }
    )
    rows = {
        name: {"ms": round(1e3 * s, 1), "ratio": round(s / seconds["TorsorConv"], 2)} for name, s in seconds.items()
    }
    save("layer", rows)


if __name__ == "__main__":
    main()
