"""The torsor convolution."""

from __future__ import annotations

from typing import Any, Literal

import torch
from e3nn import o3
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from ..ops import Edges, can_fuse, can_read, full_precision, transport
from ..potentials._check import choose
from ..potentials._tensors import working_precision
from ..reps import Rep, RepLike
from ..reps._rep import as_irreps
from ._checks import Check, Checker
from ._linear import Intertwiners, Linear, check_reachable, pack, unpack

Aggregation = Literal["mean", "sum", "add"]
Flow = Literal["source_to_target", "target_to_source"]


class TorsorConv(MessagePassing):
    r"""The torsor convolution of Definition 4.5: neighbours' features are carried into the node's frame, then mixed.

    .. math::
        f'_v = \frac{1}{c_v} \sum_{(u, v)} w_{uv} K \rho(\psi_{uv})^{-1} f_u, \qquad c_v = \sum_{(u, v)} w_{uv}

    Where :math:`c_v = 0` the result is :math:`K f_v`; with ``aggr="sum"`` or bipartite input it is zero.

    On the CPU a fused kernel does the work. `message`, `aggregate` and `update` take over when a subclass overrides
    one of them, when a hook or an explainer needs them, and wherever the kernel cannot serve.

    Args:
        irreps_in: The type of the input, or a pair of types for the two sides of a bipartite graph.
        irreps_out: The type of the output. A term that no input can reach is refused.
        aggr: ``"mean"``, or ``"sum"`` to leave out :math:`1 / c_v`.
        root_weight: Add a second equivariant map of the node's own features. Complete graphs need it.
        bias: Add a learned constant to the scalar outputs.
        flow: With ``"target_to_source"``, u receives :math:`\rho(\psi_{uv}) f_v`.
        check: When the values of ``edge_psi`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.

    Attributes:
        lin: K. An `e3nn.o3.Linear` for e3nn's types, else a `Linear`.
        lin_root: The root term's map, or None.
    """

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        *,
        aggr: Aggregation = "mean",
        root_weight: bool = False,
        bias: bool = False,
        flow: Flow = "source_to_target",
        check: Check = "first",
    ) -> None:
        choose("aggr", aggr, Aggregation, " Others, such as max, depend on the choice of frames.")
        choose("flow", flow, Flow)
        super().__init__(aggr=aggr, flow=flow, node_dim=0)
        sides = irreps_in if type(irreps_in) is tuple else (irreps_in, irreps_in)
        self._sender, self._receiver = (0, 1) if flow == "source_to_target" else (1, 0)
        self.irreps_in, self.irreps_root = Rep(sides[self._sender]), Rep(sides[self._receiver])
        self.irreps_out = Rep(irreps_out)
        self._checker = Checker(check)

        inputs = [self.irreps_in, self.irreps_root] if root_weight else [self.irreps_in]
        self._maps = [Intertwiners(rep, self.irreps_out) for rep in inputs]
        check_reachable(self.irreps_in, self.irreps_out, *self._maps)
        self.lin = _linear(self.irreps_in, self.irreps_out)
        self.lin_root = _linear(self.irreps_root, self.irreps_out) if root_weight else None

        scalars = torch.cat([torch.full((n * block.dim,), block.trivial) for n, block in self.irreps_out._terms])
        self.register_buffer("_scalars", scalars.nonzero()[:, 0], persistent=False)
        self.bias = torch.nn.Parameter(torch.zeros(len(self._scalars))) if bias and len(self._scalars) else None

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        super().reset_parameters()
        for lin in (self.lin, self.lin_root):
            if lin is not None:
                torch.nn.init.normal_(lin.weight)  # e3nn's layer cannot reset itself.
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        self._checker.passed = False

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor | None],
        edge_index: Tensor,
        edge_psi: Tensor,
        edge_weight: Tensor | None = None,
        size: tuple[int, int] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Convolve.

        Args:
            x: Features ``[N, dim_in]``, or a pair of those for the two rows of a bipartite ``edge_index``.
            edge_index: Edges ``(u, v)``, shape ``[2, E]``.
            edge_psi: ψ_uv, which takes v's coordinates to u's, shape ``[E, d, d]``.
            edge_weight: Shape ``[E]``.
            size: The numbers of nodes on the two sides, where the receiving side has no features.
            **kwargs: Further arguments for a subclass's `message`, `aggregate` or `update`.

        Returns:
            Shape ``[N, dim_out]``, a row for each receiving node.
        """
        bipartite = isinstance(x, tuple | list)
        sides: list[Any] = list(x) if isinstance(x, tuple | list) else [x, x]
        size = self._count_nodes(sides, size, bipartite)
        group, dtype = self.irreps_in.group, sides[self._sender].dtype
        edge_index = self._checker(group, edge_index, edge_psi, edge_weight, size, bipartite=bipartite)

        sides = [None if side is None else working_precision(side) for side in sides]
        sent, own = sides[self._sender], sides[self._receiver]
        edge_psi = edge_psi.to(sent)
        edge_weight = None if edge_weight is None else edge_weight.to(sent)
        with full_precision(sent):
            if can_fuse(sent) and not self._is_customised():
                if kwargs:
                    raise ValueError(f"TorsorConv takes no {', '.join(kwargs)}. Override message() to use more inputs.")
                out = self._fused(sent, own if bipartite else None, edge_index, edge_psi, edge_weight, size, bipartite)
            else:
                x = (sides[0], sides[1]) if bipartite else sent
                out = self.propagate(edge_index, size, x=x, edge_psi=edge_psi, edge_weight=edge_weight, **kwargs)
                if self.lin_root is not None:
                    out = out + _call(self.lin_root, own)
        if self.bias is not None:
            out = out + self.bias.new_zeros(out.size(1)).index_copy(0, self._scalars, self.bias).to(out.dtype)
        return out.to(dtype)

    def message(self, x_j: Tensor, edge_psi: Tensor) -> Tensor:
        """The senders' features in their receivers' frames, ``[E, dim_in]``."""
        return self.irreps_in.act(self._to_receiver(edge_psi), x_j)

    def aggregate(
        self, inputs: Tensor, index: Tensor, dim_size: int, x: Any = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """The weighted sum or mean of the messages into each node."""
        weighted = inputs if edge_weight is None else inputs * edge_weight[:, None]
        out = scatter(weighted, index, 0, dim_size, "sum")
        if self.aggr != "mean":
            return out
        scale, alone = _mean_factors(index, edge_weight, dim_size, out)
        out = out * scale[:, None]
        return torch.where(alone[:, None], x, out) if isinstance(x, Tensor) and x.size(1) == out.size(1) else out

    def update(self, inputs: Tensor) -> Tensor:
        """K, applied to the aggregated messages."""
        return _call(self.lin, inputs)

    def _to_receiver(self, edge_psi: Tensor) -> Tensor:
        return self.irreps_in.group.inverse(edge_psi) if self._sender == 0 else edge_psi

    def _count_nodes(self, sides: list[Any], size: tuple[int, int] | None, bipartite: bool) -> tuple[int, int]:
        self.irreps_in._check(sides[self._sender])
        if self.lin_root is not None:
            self.irreps_root._check(sides[self._receiver], "the receiving side of x, which root_weight reads,")
        if any(side is not None and side.dim() != 2 for side in sides):
            raise ValueError(
                "x must have shape [N, dim]. Join several graphs with PyG's Batch instead of stacking them."
            )
        if self.decomposed_layers != 1:
            raise ValueError(
                "decomposed_layers would cut vectors into pieces that cannot be transported. Leave it at 1."
            )
        if size is None and sides[self._receiver] is None:
            raise ValueError("The receiving side of x is None, so pass size=(number of sources, number of targets).")
        counts = [size[i] if size is not None and side is None else side.size(0) for i, side in enumerate(sides)]
        if size is not None and any(given not in (None, count) for given, count in zip(size, counts, strict=True)):
            advice = "" if bipartite else " For a bipartite graph, pass x=(x_source, x_target)."
            raise ValueError(f"size is {tuple(size)}, but x has rows for {tuple(counts)} nodes.{advice}")
        return counts[0], counts[1]

    def _is_customised(self) -> bool:
        """Whether anything expects the message-passing methods, or the linear modules, to be called."""
        for step in ("propagate", "message", "aggregate", "update"):
            if getattr(getattr(self, step), "__func__", None) is not getattr(TorsorConv, step):
                return True
            if step != "update" and (
                getattr(self, f"_{step}_forward_pre_hooks") or getattr(self, f"_{step}_forward_hooks")
            ):
                return True
        for lin in (self.lin, self.lin_root):
            if lin is not None and (
                type(lin) not in (o3.Linear, Linear)
                or lin.__dict__.get("_torsor_built") is None
                or lin._forward_pre_hooks
                or lin._forward_hooks
                or lin._backward_pre_hooks
                or lin._backward_hooks
            ):
                return True
        return bool(self.explain)

    def _fused(
        self,
        sent: Tensor,
        own: Tensor | None,
        edge_index: Tensor,
        edge_psi: Tensor,
        edge_weight: Tensor | None,
        size: tuple[int, int],
        bipartite: bool,
    ) -> Tensor:
        receiver, count = edge_index[self._receiver], size[self._receiver]
        edges = Edges.sort(edge_index[self._sender], receiver, size[self._sender], count)
        packed = pack(self.irreps_in, sent)

        # K commutes with transport, so the narrower side travels.
        mix_first = self.irreps_out.dim < self.irreps_in.dim
        rep, parts = (
            (self.irreps_out, self._maps[0].apply(self.lin.weight, packed)) if mix_first else (self.irreps_in, packed)
        )
        blocks = rep._matrices(self._to_receiver(edge_psi))
        out = [transport(part, block, edge_weight, edges) for part, block in zip(parts, blocks, strict=True)]
        if self.aggr == "mean":
            scale, alone = _mean_factors(receiver, edge_weight, count, sent)
            out = [total * scale[:, None, None] for total in out]
            if not bipartite and (not can_read(alone) or alone.any()):
                out = [torch.where(alone[:, None, None], part, mean) for part, mean in zip(parts, out, strict=True)]
        if not mix_first:
            out = self._maps[0].apply(self.lin.weight, out)
        if self.lin_root is not None:
            out = self._maps[1].apply(self.lin_root.weight, packed if own is None else pack(self.irreps_root, own), out)
        return unpack(out)

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's own `propagate`. Its generated one has a fixed signature, which subclasses could not extend."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.irreps_in}', '{self.irreps_out}', aggr={self.aggr!r})"


def _linear(rep_in: Rep, rep_out: Rep) -> Any:
    irreps_in, irreps_out = as_irreps(rep_in), as_irreps(rep_out)
    if irreps_in is None:
        lin = Linear(rep_in, rep_out, _partial=True)
    else:
        lin = o3.Linear(irreps_in, irreps_out, _optimize_einsums=False)
    vars(lin)["_torsor_built"] = True  # The fused path knows the layout of these weights, and not of a replacement's.
    return lin


def _call(lin: Any, x: Tensor) -> Tensor:
    return lin(x, lin.weight.to(x.dtype)) if isinstance(lin, o3.Linear) and lin.weight.dtype != x.dtype else lin(x)


def _mean_factors(receiver: Tensor, weight: Tensor | None, count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """1 / c_v, or 0 where c_v is 0, and the mask of those nodes."""
    total = scatter(like.new_ones(receiver.size(0)) if weight is None else weight, receiver, 0, count, "sum")
    alone = total == 0
    return total.masked_fill(alone, 1).reciprocal().masked_fill(alone, 0), alone
