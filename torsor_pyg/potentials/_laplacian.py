"""The connection Laplacian, its null space, and the bottom of its spectrum.

All of them count edges as `FrustrationLoss` does: by ``edge_weight``, with self-loops left out.
"""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import ArpackNoConvergence, eigsh
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from ..groups._base import contains
from ..reps import Rep, RepLike
from ..reps._rep import from_terms
from ._attributes import declared_types
from ._tensors import working_precision
from ._view import Potential


def connection_laplacian(data: Data, irreps: RepLike | None = None, *, normalize: bool = False) -> Tensor:
    """The matrix L with fᵀ L f = Σ w ‖f_u - ρ(ψ_uv) f_v‖² over the undirected edges, for ``f = x.flatten()``.

    Args:
        data: A graph that stores both directions of every edge.
        irreps: The type of the field. The default is ``data.x_irreps``.
        normalize: Give D^(-1/2) L D^(-1/2), whose spectrum lies in [0, 2]. Isolated nodes have rows of zeros.

    Returns:
        A sparse COO tensor of shape ``[N·dim, N·dim]``.
    """
    potential, weight, rep = read_typed(data, irreps)
    require_reverses(potential)
    return _assemble(potential._replace(psi=working_precision(potential.psi)), weight, rep, normalize)


def require_reverses(potential: Potential) -> None:
    source, target = potential.edge_index
    one_way = ~torch.isin(source * potential.num_nodes + target, target * potential.num_nodes + source)
    if one_way.any():
        u, v = potential.edge_index[:, one_way][:, 0].tolist()
        raise ValueError(f"The edge {u} → {v} has no reverse. Apply torsor_pyg.transforms.ToUndirected first.")


@torch.no_grad()
def global_sections(data: Data, irreps: RepLike | None = None, *, atol: float | None = None) -> Tensor:
    """An orthonormal basis of the fields with f_u = ρ(ψ_uv) f_v on every edge.

    A section is fixed by its value at one node of each component, which every holonomy must leave unchanged.

    Args:
        data: The graph.
        irreps: The type of the fields. The default is ``data.x_irreps``.
        atol: How far a holonomy may move a unit vector that counts as fixed. The default is `is_flat`'s.

    Returns:
        Shape ``[K, N, dim]``, dense. K may be 0.
    """
    potential, _, rep = read_typed(data, irreps)
    tolerance, dtype = potential.tolerance(atol), potential.psi.dtype
    potential = potential._replace(psi=potential.psi.double())
    frames, root = potential.tree_frames()
    _, component, sizes = root.unique(return_inverse=True, return_counts=True)
    cycles, from_root, owner = (
        potential.in_frames(frames),
        potential.group.inverse(frames),
        component[potential.edge_index[0]],
    )

    sections, start = [], 0
    for channels, block in rep._terms:
        defect = block.matrix(cycles, {}) - torch.eye(block.dim).to(cycles)
        vectors = torch.linalg.eigh(scatter(defect.mT @ defect, owner, 0, len(sizes), "sum"))[1]
        fixed = scatter((defect @ vectors[owner]).norm(dim=1), owner, 0, len(sizes), "max") <= tolerance
        piece, column = fixed.nonzero().T
        fields = (block.matrix(from_root, {}) @ vectors[component] / sizes[component, None, None].double().sqrt()).to(
            dtype
        )
        fields = fields[:, :, column].permute(2, 0, 1) * (piece[:, None] == component)[:, :, None]
        for _ in range(channels):
            sections.append(torch.nn.functional.pad(fields, (start, rep.dim - start - block.dim)))
            start += block.dim
    return torch.cat(sections)


@torch.no_grad()
def least_frustration(data: Data, irreps: RepLike | None = None) -> float:
    """The least frustration η of a unit field: the smallest eigenvalue of the normalised Laplacian.

    A unit field has a mean ‖f_v‖² of 1, with nodes weighted by their degrees. So this is also a lower bound for fields
    of length 1 at every node. It is 0 exactly when a component with edges has a global section, or there are no edges.

    Args:
        data: The graph.
        irreps: The type of the field. The default is ``data.x_irreps``. With a scalar in it, the answer is 0.
    """
    potential, weight, rep = read_typed(data, irreps)
    if not len(weight):
        return 0.0
    nodes, edge_index = potential.edge_index.cpu().unique(return_inverse=True)
    potential = Potential(
        edge_index, potential.group._refine(potential.psi.double().cpu()), potential.group, len(nodes)
    )
    values = []
    for block in {block for _, block in rep._terms}:
        matrix = _assemble(potential, weight.cpu(), from_terms(rep, [(1, block)]), normalize=True)
        values.append(
            _least_eigenvalue(scipy.sparse.csc_array((matrix.values(), tuple(matrix.indices())), shape=matrix.shape))
        )
    return max(0.0, min(values))


def _least_eigenvalue(matrix: scipy.sparse.csc_array) -> float:
    size = matrix.shape[0]
    if size <= 600:
        return float(np.linalg.eigvalsh(matrix.toarray())[0])
    start = np.random.default_rng(0).standard_normal(size)
    try:  # Lanczos is quick on well-connected graphs, where a factorisation would fill in.
        return 2 - float(
            eigsh(2 * scipy.sparse.eye_array(size) - matrix, 1, which="LA", v0=start, ncv=40, maxiter=50, tol=1e-12)[0][
                0
            ]
        )
    except ArpackNoConvergence:  # It is slow on long, thin ones, which factorise cheaply.
        return float(eigsh(matrix, 1, sigma=-1e-9, v0=start)[0][0])


def read_typed(data: Data, irreps: RepLike | None) -> tuple[Potential, Tensor, Rep]:
    potential, weight = Potential.of(data).weighted_edges(data)
    rep = declared_types(data, data.stores[0]).get("x") if irreps is None else Rep(irreps)
    if rep is None:
        raise ValueError("The field has no type. Pass irreps, such as '1x1o' or 'SO2:1x1', or set data.x_irreps.")
    if rep.group.dim != potential.group.dim or not contains(rep.group, potential.group):
        raise ValueError(
            f"'{rep}' is a type of {rep.group}, but the potential lies in {potential.group}. Use one of its types."
        )
    rep._require_lengths("The connection Laplacian")
    return potential, weight, rep


def _assemble(potential: Potential, weight: Tensor, rep: Rep, normalize: bool) -> Tensor:
    """Half of the sum over the stored edges, which is symmetric whatever they are."""
    (source, target), count, half = potential.edge_index, potential.num_nodes, weight.to(potential.psi) / 2
    degree = scatter(half, source, 0, count) + scatter(half, target, 0, count)
    if normalize:
        half, degree = half * (degree[source] * degree[target]).rsqrt(), (degree > 0).to(degree)

    diagonal = torch.arange(count * rep.dim, device=source.device)
    indices, values = [diagonal.expand(2, -1)], [degree.repeat_interleave(rep.dim)]
    for columns, (_, block) in zip(rep._split(diagonal.new_tensor(range(rep.dim))), rep._terms, strict=True):
        row, column, value = torch.broadcast_tensors(
            (source * rep.dim)[:, None, None, None] + columns[:, :, None],
            (target * rep.dim)[:, None, None, None] + columns[:, None, :],
            (-half[:, None, None] * block.matrix(potential.psi, {}))[:, None],
        )
        index = torch.stack([row.flatten(), column.flatten()])
        indices += [index, index.flip(0)]
        values += [value.flatten()] * 2
    return torch.sparse_coo_tensor(
        torch.cat(indices, 1), torch.cat(values), (len(diagonal),) * 2, check_invariants=False
    ).coalesce()
