"""What a potential does to a feature that goes once round a cycle."""

import numpy as np
import torch
from torch import Tensor

from ..._graphs import Check, Checker, check_shapes, plain_index
from ..._precision import matmul, working_precision
from ...groups import Group
from ...ops import Constant, full_precision, is_free_to_read, take
from ...reps import Rep, RepLike
from ...reps._internal import from_terms, parts_of_elements


class Holonomy(torch.nn.Module):
    r"""The holonomy :math:`H = (\psi_1 \cdots \psi_L)^{-1}` of each cycle, as features in its base node's frame.

    H is the transport once round the cycle, and a change of frame turns it by conjugation. On a mesh it measures
    curvature, on a lattice the field strength, and on a pose graph the evidence against an edge. There are no weights.

    Args:
        irreps: The representations that are wanted, without counts. ``"SO3:matrix"`` is all of H, row by row, and
            ``"SO3:trivial"`` its invariants, as for every group. Any other gives the part of H that turns like it, as
            in ``"0e+1e+2e"``.
        check: When the values of ``edge_psi`` are checked, as in `TorsorConv`.

    Attributes:
        irreps_out: The type of the output. It has a channel for each independent linear function of H. For an
            orthogonal group the first scalar is tr H / d, and those of SO(2) are the angle's cosine and sine.

    Example:
        >>> import torch
        >>> from torsor_pyg.nn import Holonomy
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> quarter_turns = torch.tensor([[0.0, -1], [1, 0]]).repeat(3, 1, 1)
        >>> holonomy = Holonomy("SO2:trivial")
        >>> holonomy.irreps_out
        Rep('SO2:2xtrivial')
        >>> holonomy(edge_index, quarter_turns, torch.tensor([[0, 1, 2]])).round().int()
        tensor([[0, 1]], dtype=torch.int32)
    """

    def __init__(self, irreps: RepLike, *, check: Check = "first") -> None:
        super().__init__()
        wanted = Rep(irreps)
        self.group = wanted.group
        parts = [parts_of_elements(block) for _, block in wanted.terms]
        for (channels, block), maps in zip(wanted.terms, parts, strict=True):
            if not len(maps):
                raise ValueError(
                    f"No part of a holonomy in {self.group} turns like {block.name!r}. Ask for 'matrix', which is all "
                    "of it, or for 'trivial'."
                )
            if channels not in (1, len(maps)):
                raise ValueError(
                    f"A holonomy in {self.group} holds {len(maps)}x{block.name}, not {channels}. Leave out the count, "
                    "and follow this layer with Linear."
                )
        terms = [(len(maps), block) for maps, (_, block) in zip(parts, wanted.terms, strict=True)]
        self.irreps_out = from_terms(wanted, terms)
        self._maps = Constant(np.concatenate([maps.reshape(-1, self.group.dim**2) for maps in parts]).T)
        self._checker = Checker(check)

    def reset_parameters(self) -> None:
        """There are no weights, but the next call checks the potential again."""
        self._checker.reset()

    def forward(self, edge_index: Tensor, edge_psi: Tensor, cycles: Tensor) -> Tensor:
        """One row of ``irreps_out`` for each cycle.

        Args:
            edge_index: The edges, ``[2, E]``.
            edge_psi: Their potential, ``[E, d, d]``.
            cycles: Columns of ``edge_index`` in the order walked, ``[C, L]``, from `cycle_edges` or of your own making.
                A shorter cycle starts with -1s. The base node is the last edge's target.
        """
        check_shapes(edge_index, edge_psi, self.group)
        check_cycles(plain_index(edge_index), cycles)
        with self._checker.checking(edge_psi, count=edge_psi.size(0)) as due:
            if due:
                count = int(edge_index.max()) + 1 if edge_index.numel() else 0
                Checker("always")(self.group, edge_index, edge_psi, None, (count, count))

        with full_precision(edge_psi):
            carriers = transports(working_precision(edge_psi), self.group)
            steps = cycles.long() + 1
            holonomy = take(carriers, steps[:, 0])
            for step in steps.unbind(1)[1:]:
                holonomy = matmul(take(carriers, step), holonomy)
            return self._features(holonomy).to(edge_psi.dtype)

    def _features(self, elements: Tensor) -> Tensor:
        return matmul(elements.flatten(1), self._maps.like(elements))

    def extra_repr(self) -> str:
        return repr(str(self.irreps_out))


def transports(edge_psi: Tensor, group: Group) -> Tensor:
    """The identity, for a step that stays in place, and then ψ⁻¹ for each edge. So edge e has the row e + 1."""
    return torch.cat([group.identity(1, dtype=edge_psi.dtype, device=edge_psi.device), group.inverse(edge_psi)])


def check_cycles(edge_index: Tensor, cycles: Tensor) -> None:
    """Check the shape and, where that waits for no device, that each row is a closed walk."""
    is_table = isinstance(cycles, Tensor) and cycles.dim() == 2 and cycles.size(1) > 0
    if not is_table or cycles.dtype not in (torch.int64, torch.int32):
        got = f"{cycles.dtype} of shape {list(cycles.shape)}" if isinstance(cycles, Tensor) else type(cycles).__name__
        raise ValueError(f"cycles must hold edges' numbers, [C, L], got {got}. Pass cycle_edges(data).")
    if not is_free_to_read(cycles) or not cycles.numel():
        return

    is_step = cycles >= 0
    is_wrong = (cycles < -1).any(1) | (cycles >= edge_index.size(1)).any(1) | ~is_step[:, -1]
    if not is_wrong.any():
        source, target = edge_index[:, cycles]
        reached = torch.where(is_step, target, target[:, -1:]).roll(1, 1)
        is_wrong = (is_step & (source != reached)).any(1) | (is_step[:, :-1] & ~is_step[:, 1:]).any(1)
    if is_wrong.any():
        row = int(is_wrong.nonzero()[0])
        raise ValueError(
            f"Row {row} of cycles, {cycles[row].tolist()}, is no closed walk along these {edge_index.size(1)} edges. A "
            "row lists edges, not nodes, and each starts where the last ended. Call cycle_edges(data) after batching."
        )
