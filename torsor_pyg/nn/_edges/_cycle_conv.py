"""Messages among the edges of a cycle, and from them to its nodes."""

import torch
from torch import Tensor

from ..._graphs import Check, plain_index
from ..._options import check_count
from ..._precision import working_precision
from ...ops import add_up, check_indices, is_free_to_read, take
from ...reps import Rep, RepLike
from ...reps._internal import check_features
from .._node import Linear
from ._holonomy import Holonomy, transports


class CycleConv(torch.nn.Module):
    r"""Each edge hears the other edges of its cycles, as loudly as their holonomy and their scalars say.

    .. math:: x'_e = W x_e + K \operatorname{mean}_{c \ni e} \; g_c \odot \sum_{f \in c,\, f \ne e} \rho(T_{fe}) x_f

    An edge's features live in its target's frame, and T carries them on along the cycle. The gate g, one number for
    each channel, is an MLP of the holonomy's invariants, of the cycle's length, and of the edges' scalars. A node gets
    the mean of the edges into it. So, unlike `TorsorConv`, this sees frustration even from constant input.

    Args:
        irreps_in: The type of the edges' features.
        irreps_out: The type of both outputs.
        hidden_channels: The MLP's width.
        check: When the values of ``edge_psi`` are checked, as in `TorsorConv`.

    Example:
        >>> import torch
        >>> from torsor_pyg.groups import get_group
        >>> from torsor_pyg.nn import CycleConv
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> cycles = torch.tensor([[1, 2, 0], [2, 0, 1], [0, 1, 2]])
        >>> conv = CycleConv("1x0e", "8x0e")
        >>> edges, nodes = conv(torch.ones(3, 1), edge_index, get_group("SO3").sample(3), cycles, num_nodes=3)
        >>> edges.shape, nodes.shape
        (torch.Size([3, 8]), torch.Size([3, 8]))
    """

    def __init__(
        self, irreps_in: RepLike, irreps_out: RepLike, *, hidden_channels: int = 16, check: Check = "first"
    ) -> None:
        super().__init__()
        check_count("hidden_channels", hidden_channels)
        self.irreps_in = Rep(irreps_in)
        self.irreps_out = Rep(irreps_out)
        self.holonomy = Holonomy(Rep("trivial", group=self.irreps_in.group), check=check)
        self.root = Linear(self.irreps_in, self.irreps_out)
        self.lin = Linear(self.irreps_in, self.irreps_out)

        self._channels = [channels for channels, _ in self.irreps_in.terms]
        self._scalar_terms = [number for number, (_, block) in enumerate(self.irreps_in.terms) if block.trivial]
        scalars = sum(self._channels[number] for number in self._scalar_terms)
        self.gate = torch.nn.Sequential(
            torch.nn.Linear(2 * self.holonomy.irreps_out.dim + 1 + 2 * scalars, hidden_channels),
            torch.nn.SiLU(),
            torch.nn.Linear(hidden_channels, sum(self._channels)),
        )

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        for module in (self.holonomy, self.root, self.lin, self.gate[0], self.gate[2]):
            module.reset_parameters()  # type: ignore[operator]

    def forward(
        self, edge_attr: Tensor, edge_index: Tensor, edge_psi: Tensor, cycles: Tensor, num_nodes: int
    ) -> tuple[Tensor, Tensor]:
        """The new features of the edges, ``[E, dim]``, and of the nodes, ``[N, dim]``.

        Args:
            edge_attr: The edges' features, ``[E, dim]``. Start from ones, or from ``x[edge_index[1]]``.
            edge_index: The edges, ``[2, E]``.
            edge_psi: Their potential, ``[E, d, d]``.
            cycles: From `cycle_edges`, ``[C, L]``. A row speaks to its last edge.
            num_nodes: N.
        """
        check_features(self.irreps_in, edge_attr, "edge_attr")
        x = working_precision(edge_attr)
        psi = edge_psi.to(x) if isinstance(edge_psi, Tensor) and edge_psi.is_floating_point() else edge_psi
        invariants = self.holonomy(edge_index, psi, cycles)
        if x.dim() != 2 or x.size(0) != psi.size(0):
            raise ValueError(
                f"edge_attr needs a row for each of the {psi.size(0)} edges, got {list(x.shape)}. To start from the "
                "nodes' features, pass x[edge_index[1]]."
            )
        target = plain_index(edge_index)[1]
        if is_free_to_read(target):
            check_indices(target, num_nodes)

        owner = cycles[:, -1].long()
        others = self._gather(x, psi, cycles.long() + 1)
        # Near the identity a trace hardly moves, so the MLP also gets each invariant's change on a log scale.
        change = (invariants - self._at_identity(psi)).mul(1000).asinh() / 4
        length = (cycles >= 0).sum(1, keepdim=True).to(x.dtype) - 3
        inputs = torch.cat([invariants, change, length, *self._scalars(others), *self._scalars(take(x, owner))], 1)
        gates = self.gate(inputs.to(self.gate[0].weight.dtype)).to(x.dtype).split(self._channels, 1)  # type: ignore[arg-type]
        parts = zip(self.irreps_in.split(others), gates, strict=True)
        messages = self.irreps_in.join([part * gate[..., None] for part, gate in parts])

        edges = self.root(x) + self.lin(_mean(messages, owner, x.size(0)))
        return edges.to(edge_attr.dtype), _mean(edges, target, num_nodes).to(edge_attr.dtype)

    def _gather(self, x: Tensor, psi: Tensor, steps: Tensor) -> Tensor:
        """Walk each cycle, picking up every edge's features but the last's."""
        carriers = transports(psi, self.irreps_in.group)
        rows = torch.cat([x.new_zeros(1, x.size(1)), x])
        carried = x.new_zeros(steps.size(0), x.size(1))
        for position in range(1, steps.size(1)):
            carried = carried + take(rows, steps[:, position - 1])
            carried = self.irreps_in.act(take(carriers, steps[:, position]), carried)
        return carried

    def _at_identity(self, like: Tensor) -> Tensor:
        identity = self.irreps_in.group.identity(1, dtype=like.dtype, device=like.device)
        return self.holonomy._features(identity)

    def _scalars(self, x: Tensor) -> list[Tensor]:
        parts = self.irreps_in.split(x)
        return [parts[number][..., 0] for number in self._scalar_terms]

    def extra_repr(self) -> str:
        return f"'{self.irreps_in}', '{self.irreps_out}'"


def _mean(values: Tensor, index: Tensor, count: int) -> Tensor:
    sizes = add_up(values.new_ones(index.size(0)), index, count)
    return add_up(values, index, count) / sizes.clamp_min(1)[:, None]
