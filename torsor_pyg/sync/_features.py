"""Feature synchronization: fields of any type that agree across edges as well as they can."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from scipy.sparse import diags_array
from scipy.sparse.linalg import lobpcg
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import read_typed, require_reverses
from .._precision import cast_like
from ..groups._internal import refine
from ..ops import full_precision
from ..reps import Rep, RepLike
from ..reps._internal import check_features
from ._graph import BlockGraph, apply
from ._implicit import correction
from ._linear import Operator, inverse, solve

Strength = float | Sequence[float] | Tensor

_DENSE = 1000


class Fields(NamedTuple):
    """The least frustrated fields.

    Attributes:
        fields: Shape ``[count, N, dim]``.
        frustration: Each one's η, ascending.
    """

    fields: Tensor
    frustration: Tensor


@torch.no_grad()
def least_frustrated(data: Data, irreps: RepLike | None = None, count: int = 1) -> Fields:
    """The unit fields of least frustration: the lowest eigenvectors of the normalised connection Laplacian.

    They are orthonormal with nodes weighted by their share of the degree, and zero on isolated nodes. Where values
    repeat, any such basis may come back, so there are no gradients. A `Batch` counts as one graph.

    The first ``frustration`` is the least η of any such field, and so bounds those of length 1 at every node.
    It is 0 exactly when a component with edges has a global section.

    Args:
        data: The graph. Edges count as in `FrustrationLoss`.
        irreps: The type of the fields. The default is ``data.x_irreps``.
        count: How many to find.
    """
    potential, weight, rep = read_typed(data, irreps)
    nodes, edge_index = potential.edge_index.cpu().unique(return_inverse=True)
    if not isinstance(count, int) or not 1 <= count <= len(nodes) * rep.dim:
        raise ValueError(
            f"count must be from 1 to {len(nodes) * rep.dim}, the fields on nodes with edges, got {count}."
        )
    psi, found, start = refine(potential.group, potential.psi.cpu().double()), [], 0
    for channels, block in rep.terms:
        graph = _graph(edge_index, block.matrix(psi, {}), weight, len(nodes))
        values, vectors = _lowest(graph, min(math.ceil(count / channels), len(nodes) * block.dim))
        for _ in range(channels):
            found += [(max(value, 0.0), start, vector) for value, vector in zip(values, vectors, strict=True)]
            start += block.dim
    chosen, fields = sorted(found, key=lambda row: row[:2])[:count], psi.new_zeros(count, potential.num_nodes, rep.dim)
    for field, (_, start, vector) in zip(fields, chosen, strict=True):
        field[nodes, start : start + vector.shape[1]] = torch.from_numpy(vector)
    frustration = torch.tensor([row[0] for row in chosen], dtype=psi.dtype)
    return Fields(cast_like(fields, potential.psi), cast_like(frustration, potential.psi))


def _lowest(graph: BlockGraph, count: int) -> tuple[list[float], np.ndarray]:
    scale, size = np.repeat(graph.degree**-0.5, graph.k), len(graph) * graph.k
    matrix = diags_array(scale) @ graph.matrix(graph.diagonal) @ diags_array(scale)
    if size <= max(_DENSE, 10 * (width := count + graph.k + 2)):
        values, vectors = scipy.linalg.eigh(matrix.toarray(), subset_by_index=(0, count - 1))
    else:  # A block method, since a single vector's iteration can miss the copies of a repeated value.
        solver = inverse(graph, mass=1e-9 * graph.degree)

        def precondition(b: np.ndarray) -> np.ndarray:
            return solver((b / scale[:, None]).reshape(len(graph), graph.k, -1)).reshape(b.shape) / scale[:, None]

        vectors = np.random.default_rng(0).standard_normal((size, width))
        for _ in range(3):  # LOBPCG breaks down if the preconditioner maps its first residuals all to the null space.
            vectors = np.linalg.qr(precondition(vectors))[0]
        for _ in range(40):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # Only the wanted vectors need converge, as judged below.
                values, vectors = lobpcg(matrix, vectors, M=precondition, tol=1e-9, maxiter=30, largest=False)
            if np.linalg.norm(matrix @ vectors - vectors * values, axis=0)[:count].max() < 1e-8:
                break
        else:
            raise ValueError("The least frustrated fields lie too close to the next ones to tell. Raise count.")
    fields = vectors[:, :count].T * scale * graph.degree.sum() ** 0.5
    return values[:count].tolist(), fields.reshape(count, len(graph), graph.k)


@torch.compiler.disable
def smooth(data: Data, x: Tensor | None = None, irreps: RepLike | None = None, *, strength: Strength = 1.0) -> Tensor:
    """The field f that minimises ‖f - x‖² + strength · Σ w ‖f_u - ρ(ψ_uv) f_v‖², over the undirected edges.

    It has first derivatives to ``x``, ``strength``, ``edge_psi`` and ``edge_weight``.

    Args:
        data: A graph or a `Batch`, with both directions of each edge.
        x: The field, ``[N, dim]``. The default is ``data.x``.
        irreps: Its type. The default is ``data.x_irreps``.
        strength: 0 gives ``x`` back, and large values approach its nearest global section. One number, or one for
            each channel: ``"2x0e+3x1o"`` has five. Each different value costs a linear system.
    """
    potential, weight, rep = read_typed(data, irreps)
    require_reverses(potential)
    field = data.x if x is None else x
    check_features(rep, field)
    if field.shape[:-1] != (potential.num_nodes,) or not field.isfinite().all():
        raise ValueError(
            f"x must be finite, with one row for each of {potential.num_nodes} nodes. Got {list(field.shape)}."
        )
    strengths = _per_channel(strength, rep).split([channels for channels, _ in rep.terms])
    edge_index = potential.edge_index.cpu()
    weight = weight.cpu().double()
    with full_precision(field):
        psi = refine(potential.group, potential.psi.cpu().double())
        parts = [
            _smooth(part.mT, own, edge_index, block.matrix(psi, {}), weight).mT
            for part, own, (_, block) in zip(rep.split(field.cpu().double()), strengths, rep.terms, strict=True)
        ]
    return cast_like(rep.join(parts), field)


def _per_channel(strength: Strength, rep: Rep) -> Tensor:
    count = sum(channels for channels, _ in rep.terms)
    expected = f"strength must be one number, or one for each of the {count} channels of '{rep}'"
    try:
        if isinstance(strength, list | tuple) and any(isinstance(entry, Tensor) for entry in strength):
            values = torch.stack([_as_float64(entry) for entry in strength])  # This keeps their gradients.
        else:
            values = _as_float64(strength)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{expected}, got {strength!r:.80}.") from None
    if values.shape not in ((), (1,), (count,)):
        raise ValueError(f"{expected}, got shape {list(values.shape)}. A channel's components share one strength.")
    if (wrong := ~(values.isfinite() & (values >= 0))).any():
        raise ValueError(f"strength must be 0 or more, and finite, got {values[wrong][0].item()}.")
    return values.expand(count)


def _as_float64(values: Strength) -> Tensor:
    return values.cpu().double() if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.float64)


def _smooth(x: Tensor, strength: Tensor, edge_index: Tensor, blocks: Tensor, weight: Tensor) -> Tensor:
    """One term's channels, ``[N, dim, channels]``. Those of one strength share a system."""
    levels = strength.detach().numpy()
    solvers = {
        level: _solver(_graph(edge_index, blocks, float(level) * weight, len(x)))
        for level in np.unique(levels)
        if level and len(weight)
    }

    def solver(b: np.ndarray) -> np.ndarray:
        solution = b.copy()
        for level, own in solvers.items():
            solution[:, :, levels == level] = own(b.compress(levels == level, 2))
        return solution

    f = torch.from_numpy(solver(x.detach().numpy()))
    if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in (x, strength, blocks, weight)):
        return f
    u, v = edge_index
    forces = weight[:, None, None] / 2 * strength * (f[u] - blocks @ f[v])
    return f + correction((f - x).index_add(0, u, forces).index_add(0, v, -blocks.mT @ forces), solver)


def _solver(graph: BlockGraph) -> Operator:
    """The inverse of the identity plus the graph's Laplacian."""
    precondition = inverse(graph, mass=np.ones(len(graph)))
    return lambda b: solve(graph, lambda y: y + apply(graph.laplacian, y), precondition, b, "the smoothing")


def _graph(edge_index: Tensor, blocks: Tensor, weight: Tensor, count: int) -> BlockGraph:
    u, v = edge_index.numpy()
    return BlockGraph.of(u, v, blocks.detach().contiguous().numpy(), weight.detach().cpu().double().numpy() / 2, count)
