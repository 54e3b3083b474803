"""What a change of gauge can remove from a potential, and what it cannot."""

import copy

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import Potential, Types, apply_gauge, conjugate, gauge_groups, given_types
from .._precision import cast_like, working_precision
from ..groups import FiniteGroup, Group
from ..groups._internal import gaussian, generating_set, in_batches, is_orthogonal

_CHUNK = 8192  # Edges handled at once, so that temporaries stay in the cache.


def is_flat(data: Data, *, atol: float | None = None) -> bool:
    """Whether the holonomy of every cycle is the identity, so that the potential comes from absolute poses.

    Args:
        data: The graph, which may be in several pieces.
        atol: The distance from the identity that is accepted, in the Frobenius norm, on the cycle that each edge
            closes with a spanning tree. The default is 1e-3, and more in half precision.
    """
    potential = Potential.of(data).with_float64()
    with torch.no_grad():
        cycles = potential.in_frames(potential.tree_frames()[0])
        return _agree(cycles, torch.eye(potential.group.dim).to(cycles).expand_as(cycles), potential.tolerance(atol))


def fix_gauge(data: Data, irreps: Types = None) -> Data:
    """A copy of the graph in the gauge that makes ψ the identity on a breadth-first spanning tree.

    Each component's first node keeps its frame. Every other edge then holds the holonomy of the cycle that it closes,
    so a flat potential becomes the identity throughout. The gauge is multiplied into ``data.gauge``.

    Args:
        data: The graph.
        irreps: As for `change_gauge`.
    """
    potential, given = Potential.of(data), given_types(irreps)
    groups = gauge_groups(data, given)
    if groups[None] != potential.group:
        raise ValueError(
            f"Fixing the gauge takes all of {potential.group}, but gauge_group allows only {groups[None]}."
        )
    return apply_gauge(copy.copy(data), {None: potential.tree_gauge()}, groups, given)


@torch.no_grad()
def find_gauge(data: Data, other: Data, *, atol: float | None = None) -> Tensor | None:
    """Test two potentials on the same edges for gauge equivalence.

    Args:
        data: A graph.
        other: A graph with the same ``edge_index``.
        atol: As for `is_flat`, on each edge.

    Returns:
        A gauge ``[N, d, d]`` with which `change_gauge` takes the first potential to the second, or None if there is
        none. It is unique only up to the elements that commute with every holonomy.

    Raises:
        ValueError: The group is continuous and not orthogonal, as SE(3) is, and the identity on the trees' roots does
            not serve. The search is complete only for finite and orthogonal groups.
    """
    first, second = Potential.of(data), Potential.of(other)
    if first[2:] != second[2:] or not torch.equal(first.edge_index, second.edge_index):
        raise ValueError(
            "The two graphs need the same group, the same nodes, and the same edges in the same order. Data.sort() "
            "orders the edges."
        )
    tolerance, group = max(first.tolerance(atol), second.tolerance(atol)), first.group
    first, second = (potential.double() for potential in (first, second))
    (frames, root), (other_frames, _) = first.tree_frames(), second.tree_frames()
    roots, component = root.unique(return_inverse=True)

    # The trees leave one unknown per component: the c that conjugates its cycles, H c = c H'.
    identity = torch.eye(group.dim).to(frames)
    gram = frames.new_zeros(len(roots), group.dim**2, group.dim**2)
    columns = first.in_frames(frames), second.in_frames(other_frames), component[first.edge_index[0]]
    for ours, theirs, index in zip(*(column.split(_CHUNK) for column in columns), strict=True):
        defect = torch.einsum("eik,jl->eijkl", ours, identity) - torch.einsum("ik,elj->eijkl", identity, theirs)
        defect = defect.flatten(3).flatten(1, 2)
        gram.index_add_(0, index, defect.mT @ defect)

    gauge = group.inverse(frames) @ _least_element(gram, group)[component] @ other_frames
    moved = conjugate(group.inverse(gauge), first.psi, gauge, *first.edge_index)
    if _agree(moved, second.psi, tolerance):
        return cast_like(gauge, data.edge_psi)
    if not isinstance(group, FiniteGroup) and not is_orthogonal(generating_set(group)):
        raise ValueError(
            f"No gauge was found, but in {group}, which is not orthogonal, the search does not prove that none exists."
        )
    return None


def _least_element(gram: Tensor, group: Group) -> Tensor:
    """The group element that comes closest to each quadratic form's null space.

    Almost every null vector is an invertible matrix, whose polar factor is a null vector too. But it may lie in the
    wrong part of O(d), and rounding hides the null space's dimension, so a few are tried for each dimension.
    """
    if isinstance(group, FiniteGroup):
        elements = group.elements.to(gram)
        return elements[torch.einsum("gi,cij,gj->cg", elements.flatten(1), gram, elements.flatten(1)).argmin(1)]
    _, vectors = in_batches(torch.linalg.eigh, gram)
    generator = torch.Generator().manual_seed(0)

    def cost(g: Tensor) -> Tensor:
        return (g.flatten(1)[:, None] @ gram @ g.flatten(1)[:, :, None]).abs()

    best = group.identity(len(gram), dtype=gram.dtype, device=gram.device)
    for rank in range(1, group.dim**2 + 1):
        for mixture in gaussian((8, rank), generator).to(gram):
            for sign in (1, -1):
                candidate = group.project(sign * (vectors[:, :, :rank] @ mixture).unflatten(1, (group.dim, -1)))
                best = torch.where(cost(candidate) < cost(best) / 2 - 1e-20, candidate, best)
    return best


def _agree(a: Tensor, b: Tensor, tolerance: float) -> bool:
    chunks = zip(a.split(_CHUNK), b.split(_CHUNK), strict=True)
    return all((torch.linalg.matrix_norm(working_precision(x) - y) <= tolerance).all() for x, y in chunks)
