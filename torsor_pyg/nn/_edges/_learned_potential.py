"""Potentials that are predicted from the nodes' features."""

import torch
from torch import Tensor

from ..._graphs import check_edge_index, plain_index
from ..._options import check_count
from ..._precision import matmul, refuse_complex, working_dtype
from ...groups import Group, get_group
from ...ops import Constant, check_indices, full_precision, is_free_to_read

_HALVINGS = 16
_TAYLOR_TERMS = 6


class LearnedPotential(torch.nn.Module):
    r"""Predicts :math:`\psi_{uv} = e^{-A(x_u, x_v)} e^{A(x_v, x_u)}`, with A an MLP into the group's Lie algebra.

    The result lies in the group, and ψ_vu = ψ_uv⁻¹, whatever the weights. A loop gets the identity. For O(d), a mirror
    stands between the two factors where a symmetric score is negative; that choice is trained straight through.

    Args:
        in_channels: The width of the scalar node features.
        group: A continuous group, such as ``"SO3"``, ``"O2"`` or ``"SE3"``.
        hidden_channels: The MLP's width.
    """

    def __init__(self, in_channels: int, group: str | Group, *, hidden_channels: int = 32) -> None:
        super().__init__()
        check_count("in_channels", in_channels)
        check_count("hidden_channels", hidden_channels)
        self.in_channels, self.group = in_channels, get_group(group)
        self._algebra = Constant(self.group.algebra().flatten(1))
        if not len(self._algebra):
            raise ValueError(
                f"{self.group} is discrete, so a potential in it has no gradient. Use a group such as 'SO2'."
            )
        mirror = torch.eye(self.group.dim, dtype=torch.float64)
        mirror[0, 0] = -1
        self._mirrors = bool(self.group.distance(mirror) < 1e-8)
        self.ends = torch.nn.Linear(in_channels, 2 * hidden_channels)
        self.out = torch.nn.Linear(hidden_channels, len(self._algebra) + self._mirrors, bias=False)

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        self.ends.reset_parameters()
        self.out.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """From scalars ``[N, in_channels]`` and edges ``[2, E]`` to ``edge_psi``, ``[E, d, d]``."""
        check_edge_index(edge_index)
        refuse_complex("x", x)
        if not isinstance(x, Tensor) or x.shape[1:] != (self.in_channels,):
            raise ValueError(
                f"x must hold the scalars of one set of nodes, [N, {self.in_channels}]. For typed features, apply "
                "Invariants first."
            )
        edge_index = plain_index(edge_index)
        if is_free_to_read(edge_index):
            check_indices(edge_index, x.size(0))
        near, far = self.ends(x.to(self.ends.weight.dtype)).chunk(2, 1)
        # One row for each end of each edge, as that end sees it.
        hidden = torch.nn.functional.silu(near[edge_index] + far[edge_index.flip(0)])
        coordinates = self.out(hidden).to(working_dtype(x))
        with full_precision(x):
            steps = matmul(coordinates[..., : len(self._algebra)], self._algebra.like(coordinates))
            at_source, at_target = _exp(steps.unflatten(-1, (self.group.dim, self.group.dim))).unbind()
            if self._mirrors:
                soft = (1 + coordinates[..., -1].sum(0)).tanh()  # The offset starts training without mirrors.
                sign = torch.where(soft < 0, -1, 1) + (soft - soft.detach())
                sign = sign.masked_fill(edge_index[0] == edge_index[1], 1)
                at_target = torch.cat([sign[:, None, None] * at_target[:, :1], at_target[:, 1:]], 1)
            return matmul(self.group.inverse(at_source), at_target).to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, '{self.group}'"


def _exp(matrices: Tensor) -> Tensor:
    """The matrix exponential. On a GPU, torch's reads the norms on the host, and follows TF32."""
    if matrices.is_cpu:
        return torch.linalg.matrix_exp(matrices)
    # Scaling and squaring, on e^A - I, whose digits the identity would swallow. It serves norms up to a few thousand.
    small = matrices / 2**_HALVINGS
    change = small / _TAYLOR_TERMS
    for order in range(_TAYLOR_TERMS - 1, 0, -1):
        change = (small + matmul(small, change)) / order
    for _ in range(_HALVINGS):
        change = 2 * change + matmul(change, change)
    return change + torch.eye(matrices.size(-1), dtype=matrices.dtype, device=matrices.device)
