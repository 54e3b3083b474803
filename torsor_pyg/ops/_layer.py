"""A whole convolution as one step of autograd: transport, K, the root term and the bias, all within the cache.

It runs eagerly on the CPU, and is no operator of torch's. Whatever traces a layer, or needs a gradient to the edges,
gets the same result from `transport` and matrix products.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._upstream import is_batched_gradient, is_watched
from ._action import Action
from ._backend import backend_for
from ._couple import wigner_table
from ._edges import Edges
from ._runtime import full_precision
from ._transport import transport

_LARGEST = 2**18  # The numbers in a layer's matrices. Beyond this they leave the cache, and BLAS is faster.
_WIDEST = 1024  # The walk is unrolled over the input's width.
_HIGHEST_DEGREE = 8


class Path(NamedTuple):
    """The maps from one term to another.

    Attributes:
        source: The input's term.
        target: The output's term.
        basis: The maps between one channel of each, ``[count, dim_out, dim_in]``, or None for the identity alone.
        fan_in: The weights, ``[count, channels_in, channels_out]``, are divided by its root.
    """

    source: int
    target: int
    basis: np.ndarray | None
    fan_in: int


class Layer:
    """What is fixed about a convolution.

    Args:
        inputs: The channels and dim of each term of the input.
        outputs: Those of the output.
        maps: The paths of K, of the root term and of the bias, which reads one scalar. Their weights are in that order.
        mix: Gives the output in plain torch, from the transported features, the nodes' own, and the three weights.

    Attributes:
        size: The numbers in its matrices.
        edge_work: The multiply-adds for an edge.
        fits: Whether the kernels are the faster way for maps of this size.
        plans: What the back end has compiled for it.
    """

    def __init__(
        self,
        inputs: list[tuple[int, int]],
        outputs: list[tuple[int, int]],
        maps: Sequence[list[Path]],
        mix: Callable[..., Tensor],
    ) -> None:
        self.sources = inputs, inputs, [(1, 1)]
        self.outputs = outputs
        self.maps = maps
        self.mix = mix
        self.plans: dict[Any, Any] = {}
        self.size = sum(math.prod(self.matrix_shape(which, path)) for which in range(3) for path in maps[which])
        self.edge_work = sum(dim * min(dim, 8) * max(channels, 8) for channels, dim in inputs)
        self.fits = 0 < self.size <= _LARGEST and sum(channels * dim for channels, dim in inputs) <= _WIDEST

    def matrix_shape(self, which: int, path: Path) -> tuple[int, int]:
        """The identity's matrix acts on each component's channels, and any other on the whole packed term."""
        channels_in, dim_in = self.sources[which][path.source]
        channels_out, dim_out = self.outputs[path.target]
        return (channels_in, channels_out) if path.basis is None else (dim_in * channels_in, dim_out * channels_out)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"plans": {}}  # They hold addresses of this process.


class LayerGraph(NamedTuple):
    """A graph on one set of nodes, with its values contiguous and in the features' dtype.

    Attributes:
        edges: Sorted, and both ways if a gradient is to follow.
        action: What the edges do.
        coupled: If not empty, the factors and degrees of the action's `wigner_table`, of which ``matrices`` are only
            the first nine columns. The rest is then made in the cache, as it is needed.
        weight: Each edge's factor.
        alone: The nodes that also get their own features.
        by_degree: In place of those two, take the mean, and let a node with no edges keep its features.
    """

    edges: Edges
    action: Action
    coupled: tuple[tuple[int, ...], ...]
    weight: Tensor | None
    alone: Tensor | None
    by_degree: bool


def runs_layers(x: Tensor) -> bool:
    """Whether `convolve` may be called on tensors like ``x``, here and now."""
    if is_watched() or type(x) is not Tensor or not x.is_cpu:
        return False
    backend = backend_for(x)
    return backend is not None and backend.packs and x.dtype in backend.dtypes


def sort_for_layer(edge_index: Tensor, sender: int, num_nodes: int) -> Edges | None:
    """`Edges.sort` with no dispatch, for int64 whose row ``sender`` sends. None if a node is out of range."""
    return _back_end().sort(edge_index, sender, num_nodes, torch.is_grad_enabled())


def convolve(layer: Layer, graph: LayerGraph, x: Tensor, weights: Sequence[Tensor | None]) -> Tensor | None:
    """The layer's output, or None for a graph that has hubs or high degrees, which `transport` serves better."""
    if graph.coupled and max(graph.coupled[1]) > _HIGHEST_DEGREE:
        return None
    shares = _back_end().share_out(layer, graph.edges)
    if shares is None:
        return None
    if torch.is_grad_enabled():
        return _Convolve.apply(layer, graph, shares, x, *weights)
    return _back_end().forward(layer, graph, shares, x, weights, False)[0]


@functools.cache
def _back_end() -> ModuleType:
    from . import _cpu

    return _cpu.whole_layer


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Layer, graph: LayerGraph, shares: Any, x: Tensor, *weights: Tensor | None) -> Tensor:
        out, carried = _back_end().forward(layer, graph, shares, x, weights, any(ctx.needs_input_grad[4:]))
        edges, action, coupled, weight, alone, by_degree = graph
        ctx.fixed = layer, shares, action[3:], coupled, by_degree
        ctx.save_for_backward(*edges, *action[:3], weight, alone, carried, x, *weights)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        layer, shares, layout, coupled, by_degree = ctx.fixed
        saved = ctx.saved_tensors
        weight, alone, carried, x, *weights = saved[9:]
        graph = LayerGraph(Edges(*saved[:6]), Action(*saved[6:9], *layout), coupled, weight, alone, by_degree)
        (grad,) = grads
        needed = ctx.needs_input_grad[3:]
        if torch.is_grad_enabled() or not runs_layers(grad) or is_batched_gradient(grad):
            return None, None, None, *_gradients_in_torch(layer, graph, grad, [x, *weights], needed)
        return None, None, None, *_back_end().backward(layer, graph, shares, grad, carried, x, weights, needed[0])


def _gradients_in_torch(
    layer: Layer, graph: LayerGraph, grad: Tensor, inputs: list[Any], needed: Sequence[bool]
) -> list[Tensor | None]:
    """Gradients that can be differentiated again, or batched. The forward pass is repeated for them."""
    edges, action, coupled, weight, alone, by_degree = graph
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad(), full_precision(grad):
        # Where x came from these same weights, views keep that path out of the gradients here.
        inputs = [tensor.view_as(tensor) if wanted else tensor for tensor, wanted in zip(inputs, needed, strict=True)]
        x, *weights = inputs
        if coupled:
            assert action.matrices is not None
            action = action._replace(matrices=wigner_table(action.matrices.view(-1, 3, 3), *map(list, coupled)))
        if by_degree:
            degree = edges.pointer.diff()
            weight = degree.to(x.dtype).reciprocal().index_select(0, edges.receiver)
            alone = degree == 0
        out = layer.mix(transport(x, action, weight, edges, alone), x, *weights)
        chosen = [tensor for tensor, wanted in zip(inputs, needed, strict=True) if wanted]
        found = iter(torch.autograd.grad(out, chosen, grad, create_graph=is_recorded, allow_unused=True))
    return [next(found) if wanted else None for wanted in needed]
