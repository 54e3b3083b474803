"""A graph that is made ready once, for many layers and epochs."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from ..._graphs import Checker, Forest, check_components, check_shapes, shallow_forest, spanning_forest
from ..._options import choose
from ..._precision import working_dtype, working_precision
from ...groups import Group
from ...groups._internal import contains
from ...ops import act, can_read
from ...reps import Rep, RepLike
from ._route import Flow, Route


class PreparedGraph:
    """A snapshot of a graph, with its edges sorted and ρ(ψ) computed.

    Pass it in place of ``edge_index`` and ``edge_psi``.

    It owns copies, so later changes to the arguments do not reach it. Gradients flow through it to ``edge_psi`` and
    ``edge_weight``; if those are being learned, prepare again at each step. Values per edge, such as ``edge_dir`` or
    the result of ``reduction="none"``, keep the order of ``edge_index``.

    Args:
        edge_index: Edges ``(u, v)``, shape ``[2, E]``, on the device of the features.
        edge_psi: Shape ``[E, d, d]``, best in the dtype of the features.
        irreps: The input type of the layers that will use it, or a list of those. Other types work at plain speed.
        num_nodes: The number of nodes, or a pair of numbers for a bipartite graph.
        edge_weight: Shape ``[E]``.
        flow: The layers' ``flow``.
        check: Check the values of ``edge_psi`` now. Layers do not check a prepared graph again.
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_psi: Tensor,
        irreps: RepLike | Sequence[RepLike],
        num_nodes: int | tuple[int, int],
        *,
        edge_weight: Tensor | None = None,
        flow: Flow = "source_to_target",
        check: bool = True,
    ) -> None:
        choose("flow", flow, Flow)
        reps = [Rep(kind) for kind in irreps] if type(irreps) in (list, tuple) else [Rep(irreps)]  # type: ignore[union-attr]
        if len({rep.group for rep in reps}) != 1:
            raise ValueError(f"irreps must be one or more types of one group, got {list(map(str, reps))}.")
        self._group, self._sender = reps[0].group, int(flow == "target_to_source")
        checker, bipartite = Checker("always" if check else "never"), isinstance(num_nodes, tuple | list)
        size = tuple(num_nodes) if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        if len(size) != 2 or not all(isinstance(count, Integral | torch.SymInt) and count >= 0 for count in size):
            raise ValueError(f"num_nodes must be a whole number, or a pair of them, got {num_nodes!r}.")
        self._size = size[0], size[1]
        edge_index = checker(self._group, edge_index, edge_psi, edge_weight, self._size, bipartite=bipartite)

        tracking = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(tracking):  # So that it can serve training later.
            self._edge_index, self._psi = edge_index.clone(), working_precision(edge_psi).clone()
            self._weight = None if edge_weight is None else edge_weight.to(self._psi, copy=True)
            self._route = Route(self._group, self._edge_index, self._psi, self._size, self._sender)
            self._route.prepare(reps, self._weight)
        self._kept_forest: Forest | None = None

    def _forest(self, batch: Tensor, batch_size: int) -> Forest:
        """The trees that `AlignedPool` follows. The search runs on the host, so its result is kept."""
        if self._kept_forest is not None:
            check_components(self._kept_forest, batch, batch_size)
            return self._kept_forest
        if not can_read(batch):
            return spanning_forest(self._edge_index, self._size[0], batch)
        with torch.inference_mode(False):
            self._kept_forest = spanning_forest(self._edge_index, self._size[0], batch)
        return self._kept_forest

    def __repr__(self) -> str:
        return f"PreparedGraph({self._edge_index.size(1)} edges, {self._group})"


class CompleteGraphs(PreparedGraph):
    """Graphs with an edge between every two of their nodes, whose trees a device can find by itself."""

    def _forest(self, batch: Tensor, batch_size: int) -> Forest:
        return shallow_forest(self._edge_index, batch, batch_size)


class CheckedGraph(NamedTuple):
    """The graph of one call, checked, whether it came prepared or not."""

    group: Group
    edge_index: Tensor
    edge_psi: Tensor
    edge_weight: Tensor | None
    size: tuple[int, int]
    sender: int
    dtype: torch.dtype
    prepared: PreparedGraph | None

    def route(self) -> Route:
        """The graph as the kernels take it."""
        if self.prepared is not None and self.prepared._route.is_ready:
            return self.prepared._route
        route = Route(self.group, self.edge_index, self.edge_psi, self.size, self.sender)
        route.prepare_for_one_call()
        return route

    def carry(self, rep: Rep, sent: Tensor) -> Tensor:
        """A row of features for each edge, from its sender's frame to its receiver's, in plain torch."""
        kept = None if self.prepared is None else self.prepared._route.action_by_edge(rep, self.dtype)
        if kept is not None:
            return act(kept, sent)
        return rep.act(self.group.inverse(self.edge_psi) if self.sender == 0 else self.edge_psi, sent)

    def forest(self, batch: Tensor, batch_size: int) -> Forest:
        """A spanning tree for each graph of the batch, which must be connected."""
        if self.prepared is None:
            return spanning_forest(self.edge_index, self.size[0], batch)
        return self.prepared._forest(batch, batch_size)


def read_graph(
    checker: Checker,
    group: Group,
    edge_index: Tensor | PreparedGraph,
    edge_psi: Tensor | None,
    edge_weight: Tensor | None,
    size: tuple[int, int],
    x: Tensor,
    sender: int | None = None,
    bipartite: bool = False,
) -> CheckedGraph:
    """Check a layer's graph arguments, and cast them for the features ``x``. With no ``sender``, either may send."""
    graph = None
    if isinstance(edge_index, PreparedGraph):
        graph = edge_index
        if edge_psi is not None or (edge_weight is not None and graph._weight is not None):
            raise ValueError(
                "A PreparedGraph holds its own edge_psi and edge_weight. Do not pass them again, and pass later "
                "arguments by keyword, as in batch=batch."
            )
        if graph._group != group and not (graph._group.dim == group.dim and contains(group, graph._group)):
            raise ValueError(f"The graph was prepared for types of {graph._group}, but this layer's group is {group}.")
        if sender not in (None, graph._sender):
            flows = get_args(Flow)
            raise ValueError(
                f"The graph was prepared with flow={flows[graph._sender]!r}, but this layer's is "
                f"{flows[1 - graph._sender]!r}."
            )
        if graph._size != size or graph._psi.device != x.device:
            raise ValueError(
                f"The graph was prepared for {_count_nodes(graph._size)} on {graph._psi.device}, and x has "
                f"{_count_nodes(size)} on {x.device}. Prepare it again for these features."
            )
        edge_index, edge_psi, sender = graph._edge_index, graph._psi, graph._sender
        check_shapes(edge_index, edge_psi, group, edge_weight)
        edge_weight = graph._weight if edge_weight is None else edge_weight
    else:
        edge_index = checker(group, edge_index, edge_psi, edge_weight, size, bipartite=bipartite)  # type: ignore[arg-type]
    assert edge_psi is not None
    dtype = working_dtype(x)
    edge_psi = edge_psi.to(x.device, dtype)
    weight = None if edge_weight is None else edge_weight.to(x.device, dtype)
    return CheckedGraph(group, edge_index, edge_psi, weight, size, sender or 0, dtype, graph)


def _count_nodes(size: tuple[int, ...]) -> str:
    return f"{size[0]} nodes" if size[0] == size[1] else f"{size[0]} and {size[1]} nodes"
