"""What the speed benchmark compares with: the code that one would write by hand."""

import functools

import torch
from e3nn import o3
from torch import Tensor
from torch_geometric.nn import MessagePassing

from torsor_pyg.nn import TorsorConv
from torsor_pyg.reps import Rep


def dense_blocks(rep: Rep, psi: Tensor) -> list[Tensor | None]:
    """ρ(ψ) for each term as matrices, and None for scalars."""
    memo: dict[object, object] = {}
    return [None if block.trivial else block.matrix(psi, memo).contiguous() for _, block in rep.terms]


def e3nn_blocks(rep: Rep, psi: Tensor) -> list[Tensor | None]:
    return [irrep.D_from_matrix(psi) if irrep.l else None for _, irrep in o3.Irreps(str(rep))]


def carry(rep: Rep, x: Tensor, blocks: list[Tensor | None]) -> Tensor:
    """ρ(ψ)⁻¹ x, block by block."""
    return rep.join([part if block is None else part @ block for part, block in zip(rep.split(x), blocks, strict=True)])


class BlockByBlock(MessagePassing):
    """A PyG layer with the linear maps of ``conv``."""

    def __init__(self, conv: TorsorConv) -> None:
        super().__init__(aggr="mean")
        self.rep, self.lin, self.lin_root = conv.irreps_in, conv.lin, conv.lin_root

    def forward(self, x: Tensor, edge_index: Tensor, blocks: list[Tensor | None]) -> Tensor:
        return self.lin(self.propagate(edge_index, x=x, blocks=blocks)) + self.lin_root(x)

    def message(self, x_j: Tensor, blocks: list[Tensor]) -> Tensor:
        return carry(self.rep, x_j, blocks)


def gather_and_subtract(rep: Rep, x: Tensor, edge_index: Tensor, blocks: list[Tensor | None]) -> Tensor:
    residual = carry(rep, x.index_select(0, edge_index[0]), blocks) - x.index_select(0, edge_index[1])
    return residual.square().sum() / (2 * edge_index.size(1))


def closed_form_wigner(degree: int, matrix: Tensor) -> Tensor:
    """Y(α) J Y(β) J Y(γ) from the Euler angles, where Y turns about y and J is precomputed: eSCN's way."""
    alpha, beta = torch.atan2(matrix[:, 0, 1], matrix[:, 2, 1]), matrix[:, 1, 1].clamp(-1, 1).acos()
    gamma, swap = torch.atan2(matrix[:, 1, 0], -matrix[:, 1, 2]), _swap(degree).to(matrix)
    return _about_y(degree, alpha) @ swap @ _about_y(degree, beta) @ swap @ _about_y(degree, gamma)


@functools.cache
def _swap(degree: int) -> Tensor:
    return o3.Irrep(degree, 1).D_from_matrix(torch.tensor([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]))


def _about_y(degree: int, angle: Tensor) -> Tensor:
    index = torch.arange(2 * degree + 1, device=angle.device)
    out, phase = angle.new_zeros(len(angle), len(index), len(index)), angle[:, None] * (degree - index)
    out[:, index, index.flip(0)] = phase.sin()
    out[:, index, index] = phase.cos()
    return out
