"""The usual call of `TorsorConv` on the CPU, which one kernel serves from start to end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...ops import Action, Layer, LayerGraph, convolve, runs_layers, sort_for_layer, unpack
from ...reps import Rep
from ...reps._internal import action_of, wigner_recipe
from .._edges import PreparedGraph, mean_shares
from .._node import Intertwiners, pack

if TYPE_CHECKING:
    from ._torsor_conv import TorsorConv

# On a graph with more edges, it pays to apply K first where that leaves less than half as much to transport.
_MANY_EDGES = 50_000


class WholeLayer:
    """It takes a call only if all is as it should be. Any other is left to the general path, and to its errors."""

    def __init__(self, conv: TorsorConv) -> None:
        assert conv.lin_maps is not None
        self._rep = conv.irreps_in
        self._matrix_shape = conv.group.dim, conv.group.dim
        self._wigner = wigner_recipe(self._rep.terms)
        self._narrows = 2 * conv.irreps_out.dim < self._rep.dim
        spaces = conv.lin_maps, conv.root_maps, None if conv.bias is None else conv._bias_maps
        paths = [[] if space is None else space.for_kernel() for space in spaces]
        self._layer = Layer(_shapes(self._rep), _shapes(conv.irreps_out), paths, _Mix(*spaces))
        self._sizes = [None if space is None else (sum(space.sizes),) for space in spaces]
        self._fits = self._layer.fits and conv.irreps_root == self._rep and (0,) not in self._sizes

    def run(self, conv: TorsorConv, x: Any, edge_index: Any, edge_psi: Any, edge_weight: Any) -> Tensor | None:
        """The layer's output, or None."""
        if not (runs_layers(x) and self._fits and x.dim() == 2 and x.size(1) == self._rep.dim and x.size(0)):
            return None
        if not conv._is_unchanged() or conv.decomposed_layers != 1:
            return None
        weights = [*(None if lin is None else lin.weight for lin in conv._built), conv.bias]
        for weight, size in zip(weights, self._sizes, strict=True):
            if not (size is None if weight is None else _is_dense(weight, x.dtype) and weight.shape == size):
                return None

        if type(edge_index) is Tensor:
            graph = self._read_edges(conv, x, edge_index, edge_psi, edge_weight)
        elif isinstance(edge_index, PreparedGraph) and edge_psi is None and edge_weight is None:
            graph = self._read_prepared(conv, x, edge_index)
        else:
            return None
        return None if graph is None else convolve(self._layer, graph, x, weights)

    def _read_edges(self, conv: TorsorConv, x: Tensor, edge_index: Tensor, psi: Any, weight: Any) -> LayerGraph | None:
        if not _is_plain(edge_index) or edge_index.dtype != torch.int64 or edge_index.shape[:-1] != (2,):
            return None
        count = edge_index.size(1)
        if not _is_fixed(psi, (count, *self._matrix_shape)) or not (weight is None or _is_fixed(weight, (count,))):
            return None
        if self._narrows and count > _MANY_EDGES:
            return None
        if conv._checker.is_due():
            conv._read(x, edge_index, psi, weight, None)
        if (edges := sort_for_layer(edge_index, conv._sender, x.size(0))) is None:
            return None

        psi = psi if psi.dtype == x.dtype else psi.to(x.dtype)
        coupled: tuple[tuple[int, ...], ...] = ()
        if self._wigner is None:
            action = _contiguous(action_of(self._rep, conv.group.inverse(psi) if conv._sender == 0 else psi))
        else:
            layout, factors, degrees = self._wigner
            action = Action(psi.contiguous().view(count, 9), None, None, layout, conv._sender == 0)
            coupled = (tuple(factors), tuple(degrees)) if degrees else ()

        is_mean = conv.aggr == "mean"
        if weight is None:
            return LayerGraph(edges, action, coupled, None, None, is_mean)
        weight = weight.to(x.dtype).contiguous()
        if not is_mean:
            return LayerGraph(edges, action, coupled, weight, None, False)
        shares = mean_shares(edge_index[1 - conv._sender], weight, x.size(0), x.dtype)
        return LayerGraph(edges, action, coupled, *shares, False)

    def _read_prepared(self, conv: TorsorConv, x: Tensor, graph: PreparedGraph) -> LayerGraph | None:
        route = graph._route
        psi = graph._psi
        weight = graph._weight
        if graph._size != (x.size(0), x.size(0)) or graph._sender != conv._sender or not route.is_ready:
            return None
        if not psi.is_cpu or psi.requires_grad or (weight is not None and weight.requires_grad):
            return None
        if self._narrows and psi.size(0) > _MANY_EDGES:
            return None
        if graph._group != conv.group:
            conv._read(x, graph, None, None, None)  # It refuses all but a subgroup.

        action = _contiguous(route.action(self._rep, x.dtype))
        is_mean = conv.aggr == "mean"
        if weight is None:
            return LayerGraph(route.edges, action, (), None, None, is_mean)
        if not is_mean:
            return LayerGraph(route.edges, action, (), route.arrange(weight).to(x.dtype), None, False)
        weight = weight if weight.dtype == x.dtype else weight.to(x.dtype)
        return LayerGraph(route.edges, action, (), *route.mean_weights(weight, x.dtype), False)


class _Mix:
    """K, the root term and the bias in plain torch."""

    def __init__(self, *spaces: Intertwiners | None) -> None:
        self._spaces = spaces

    def __call__(self, carried: Tensor, own: Tensor, *weights: Tensor | None) -> Tensor:
        parts = None
        inputs = carried, own, own.new_ones(own.size(0), 1)
        for space, weight, features in zip(self._spaces, weights, inputs, strict=True):
            if space is not None and weight is not None:
                parts = space.apply(weight, pack(space.rep_in, features), parts)
        assert parts is not None
        return unpack(parts)


def _shapes(rep: Rep) -> list[tuple[int, int]]:
    return [(channels, block.dim) for channels, block in rep.terms]


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided


def _is_dense(weight: Any, dtype: torch.dtype) -> bool:
    return _is_plain(weight) and weight.dtype == dtype and weight.is_contiguous()


def _is_fixed(values: Any, shape: tuple[int, ...]) -> bool:
    """Whether these are real values of that shape, which need no gradient and can be saved for the others'."""
    if not _is_plain(values) or values.shape != shape or not values.is_floating_point():
        return False
    return not (torch.is_grad_enabled() and (values.requires_grad or values.is_inference()))


def _contiguous(action: Action) -> Action:
    matrices, element, sources = (None if table is None else table.contiguous() for table in action[:3])
    return Action(matrices, element, sources, action.layout, action.transposed)
