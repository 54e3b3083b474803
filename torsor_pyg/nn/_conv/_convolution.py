"""What all the convolutions share: their checks, the aggregation, the root term and the bias."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import torch
from e3nn import o3
from torch import Tensor
from torch_geometric.utils import scatter

from ..._graphs import Check, Checker
from ..._options import choose
from ..._precision import working_precision
from ..._upstream import OpenMessagePassing, e3nn_linear, has_hooks, has_message_hooks, hetero_aggregation
from ...groups import Group
from ...ops import add_up, can_fuse, full_precision, take, unpack
from ...reps import Rep, RepLike
from ...reps._internal import as_irreps, check_features, from_terms, parse_block, require_permutations
from .._edges import CheckedGraph, Flow, PreparedGraph, Route, kernel_precision, mean_shares, read_graph
from .._node import Intertwiners, Linear, check_reachable, pack

Aggregation = Literal["mean", "sum", "add", "max"]
Features = Tensor | tuple[Tensor | None, Tensor | None]


class Inputs(NamedTuple):
    """A call's checked arguments. ``sent`` and ``own`` are the features of the sending and the receiving side."""

    sent: Tensor
    own: Any
    graph: CheckedGraph
    bipartite: bool
    dtype: torch.dtype


class Convolution(OpenMessagePassing):
    """A subclass supplies `message`, and `_fused` if the kernel can do the same work."""

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        aggr: Aggregation,
        flow: Flow,
        check: Check,
    ) -> None:
        choose("aggr", aggr, Aggregation, " Others depend on the choice of frames.")
        choose("flow", flow, Flow)
        super().__init__(aggr=aggr, flow=flow, node_dim=0)
        sides = irreps_in if type(irreps_in) is tuple else (irreps_in, irreps_in)
        self._sender, self._receiver = (0, 1) if flow == "source_to_target" else (1, 0)
        self.irreps_in, self.irreps_root = Rep(sides[self._sender]), Rep(sides[self._receiver])
        self.irreps_out = Rep(irreps_out)
        self.group: Group = self.irreps_in.group
        self._checker = Checker(check)
        self._message_weights = "edge_weight" in self.inspector.get_param_names("message")  # Then it applies them.
        self._fused_for = next((cls for cls in type(self).__mro__ if "_fused" in vars(cls)), None)

    def _add_weights(self, messages: Rep | None, *, root_weight: bool, bias: bool) -> None:
        """Make K for messages of that type, if they are not the output already, and the root term and the bias."""
        out = self.irreps_out
        if self.aggr == "max":
            require_permutations(messages or out, "aggr='max'")
        self.lin_maps = None if messages is None else Intertwiners(messages, out)
        self.root_maps = Intertwiners(self.irreps_root, out) if root_weight else None
        if self.lin_maps is not None:
            check_reachable(self.irreps_in, out, *filter(None, (self.lin_maps, self.root_maps)))
        self.lin: Any = None if messages is None else _linear(messages, out)
        self.lin_root: Any = _linear(self.irreps_root, out) if root_weight else None
        self._built = self.lin, self.lin_root
        self._bias_maps = Intertwiners(from_terms(out, [(1, parse_block(out.group, "trivial"))]), out)
        count = sum(self._bias_maps.sizes)
        self.bias = torch.nn.Parameter(torch.zeros(count)) if bias and count else None

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        # This is the only call that `to_hetero` makes to its copies.
        if (aggr := hetero_aggregation()) not in (None, "sum", "mean"):
            require_permutations(self.irreps_out, f"to_hetero(aggr={aggr!r})")
        for module in self.modules():
            if isinstance(module, o3.Linear):
                torch.nn.init.normal_(module.weight)  # e3nn's layer cannot reset itself.
            elif module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        self._checker.reset()

    def propagate(self, edge_index: Tensor, size: tuple[int, int] | None = None, **kwargs: Any) -> Tensor:
        # `aggregate` gets the weights under its own name, since PyG refuses one that two methods annotate differently.
        return super().propagate(edge_index, size, weights=kwargs.get("edge_weight"), **kwargs)

    def _rows_for_edges(self, x: Tensor, index: Tensor) -> Tensor:
        return take(x, index)

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int, weights: Tensor | None = None) -> Tensor:
        """The weighted sum, mean or maximum of the messages into each node, and zero where there are none."""
        return self._reduce(inputs, index, dim_size, weights)[0]

    def _reduce(self, inputs: Tensor, index: Tensor, count: int, weights: Tensor | None) -> tuple[Tensor, Any]:
        """That and, for a mean, the mask of the nodes whose weights sum to zero."""
        factors = None if self._message_weights else weights
        alone = None
        if self.aggr == "mean":
            factors, alone = mean_shares(index, weights, count, inputs.dtype, applied=self._message_weights)
        weighted = inputs if factors is None else inputs * factors[:, None]
        if self.aggr == "max":
            return scatter(weighted, index, 0, count, "max"), alone
        return add_up(weighted, index, count), alone

    def update(self, inputs: Tensor) -> Tensor:
        """K, applied to the aggregated messages."""
        return inputs if self.lin is None else apply_linear(self.lin, inputs)

    def _read(
        self,
        x: Features,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None,
        edge_weight: Tensor | None,
        size: tuple[int, int] | None,
    ) -> Inputs:
        bipartite = isinstance(x, tuple | list)
        sides: list[Any] = list(x) if isinstance(x, tuple | list) else [x, x]
        if size is None and sides[self._receiver] is None and isinstance(edge_index, PreparedGraph):
            size = edge_index._size
        size = self._count_nodes(sides, size, bipartite)
        dtype = sides[self._sender].dtype
        sent = kernel_precision(sides[self._sender])
        own = sent if not bipartite else None if sides[self._receiver] is None else sides[self._receiver].to(sent.dtype)
        graph = read_graph(
            self._checker, self.group, edge_index, edge_psi, edge_weight, size, sent, self._sender, bipartite
        )
        return Inputs(sent, own, graph, bipartite, dtype)

    def _convolve(self, call: Inputs, **kwargs: Any) -> Tensor:
        with full_precision(call.sent):
            path = self._fused if self._can_fuse(call.sent) else self._pass_messages
            out = path(call, **kwargs)
            if self.bias is not None:
                out = out + unpack(self._bias_maps.apply(self.bias, [out.new_ones(1, 1, 1)]))
        return out.to(call.dtype)

    def _can_fuse(self, x: Tensor) -> bool:
        return can_fuse(x) and self._is_unchanged()

    def _is_unchanged(self) -> bool:
        """Whether nothing expects the message-passing steps or the linear maps to be called."""
        if self._fused_for is None or self.aggr == "max" or self.explain or has_message_hooks(self):
            return False
        # The fused path stands in for the methods of the class that defines it, and for no override.
        for step in ("propagate", "message", "aggregate", "update"):
            if step in self.__dict__ or getattr(type(self), step) is not getattr(self._fused_for, step):
                return False
        # It reads the maps' weights, and does not know the layout of a replacement's.
        for lin, built in zip((self.lin, self.lin_root), self._built, strict=True):
            if lin is not built or (lin is not None and has_hooks(lin)):
                return False
        return True

    def _fused_weights(self, call: Inputs, route: Route) -> tuple[Tensor | None, Tensor | None]:
        """Each edge's factor in the kernel's order, and which nodes get their own features."""
        weight = call.graph.edge_weight
        if self.aggr != "mean":
            return None if weight is None else route.arrange(weight), None
        shares, alone = route.mean_weights(weight, call.graph.dtype)
        return shares, None if call.bipartite else alone

    def _fused_root(self, call: Inputs, sent: list[Tensor], parts: list[Tensor]) -> Tensor:
        """From packed features to the flat result, with the root term."""
        if self.root_maps is not None:
            own = pack(self.irreps_root, call.own) if call.bipartite else sent
            parts = self.root_maps.apply(self.lin_root.weight, own, parts)
        return unpack(parts)

    def _pass_messages(self, call: Inputs, **kwargs: Any) -> Tensor:
        """The plain path: `message`, `aggregate` and `update`, and then the root term."""
        graph = call.graph
        sent = working_precision(call.sent)
        own: Any = None if call.own is None else call.own.to(sent.dtype)
        sides = (sent, own) if self._sender == 0 else (own, sent)
        edges = {"edge_psi": graph.edge_psi, "edge_weight": graph.edge_weight, "_graph": graph}
        out = self.propagate(graph.edge_index, graph.size, x=sides if call.bipartite else sent, **edges, **kwargs)
        return out if self.lin_root is None else out + apply_linear(self.lin_root, own)

    def _carry(self, x_j: Tensor, edge_psi: Tensor, graph: CheckedGraph | None) -> Tensor:
        if graph is not None and graph.edge_psi is edge_psi:  # The same, from matrices that may be prepared.
            return graph.carry(self.irreps_in, x_j)
        return self.irreps_in.act(self.group.inverse(edge_psi) if self._sender == 0 else edge_psi, x_j)

    def _count_nodes(self, sides: list[Any], size: tuple[int, int] | None, bipartite: bool) -> tuple[int, int]:
        check_features(self.irreps_in, sides[self._sender])
        if self.lin_root is not None:
            check_features(self.irreps_root, sides[self._receiver], "the receiving side of x")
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

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.irreps_in}', '{self.irreps_out}', aggr={self.aggr!r})"


def _linear(rep_in: Rep, rep_out: Rep) -> Any:
    irreps_in = as_irreps(rep_in)
    irreps_out = as_irreps(rep_out)
    if irreps_in is None or irreps_out is None:
        return Linear(rep_in, rep_out, _partial=True)
    return e3nn_linear(irreps_in, irreps_out)


def apply_linear(lin: Any, x: Tensor) -> Tensor:
    """Call ``lin`` or ``lin_root``. e3nn's layer would refuse features of another dtype than its weights."""
    return lin(x, lin.weight.to(x.dtype)) if isinstance(lin, o3.Linear) and lin.weight.dtype != x.dtype else lin(x)
