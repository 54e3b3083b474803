"""The connection Laplacian and its null space.

Both count edges as `FrustrationLoss` does: by ``edge_weight``, with self-loops left out.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .._graphs import Potential, read_typed, require_reverses
from .._precision import in_float64, working_dtype
from ..groups._internal import in_batches
from ..reps import Rep, RepLike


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
    # In float32, the sums at a node of millions of edges would be off by percents.
    laplacian = _assemble(potential.double(), in_float64(weight), rep, normalize)
    return laplacian.to(working_dtype(potential.psi)).to(potential.psi.device)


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
    potential = potential.double()
    frames, root = potential.tree_frames()
    _, component, sizes = root.unique(return_inverse=True, return_counts=True)
    cycles, from_root = potential.in_frames(frames), potential.group.inverse(frames)
    owner = component[potential.edge_index[0]]

    sections, start = [], 0
    for channels, block in rep.terms:
        defect = block.matrix(cycles, {}) - torch.eye(block.dim).to(cycles)
        vectors = in_batches(torch.linalg.eigh, scatter(defect.mT @ defect, owner, 0, len(sizes), "sum"))[1]
        fixed = scatter((defect @ vectors[owner]).norm(dim=1), owner, 0, len(sizes), "max") <= tolerance
        piece, column = fixed.nonzero().T
        fields = block.matrix(from_root, {}) @ vectors[component] / sizes[component, None, None].double().sqrt()
        fields = fields.to(dtype)[:, :, column].permute(2, 0, 1) * (piece[:, None] == component)[:, :, None]
        for _ in range(channels):
            sections.append(torch.nn.functional.pad(fields, (start, rep.dim - start - block.dim)))
            start += block.dim
    return torch.cat(sections).to(data.edge_psi.device)


def _assemble(potential: Potential, weight: Tensor, rep: Rep, normalize: bool) -> Tensor:
    """Half of the sum over the stored edges, which is symmetric whatever they are."""
    (source, target), count, half = potential.edge_index, potential.num_nodes, weight / 2
    degree = scatter(half, source, 0, count) + scatter(half, target, 0, count)
    if normalize:
        half, degree = half * (degree[source] * degree[target]).rsqrt(), (degree > 0).to(degree)

    diagonal = torch.arange(count * rep.dim, device=source.device)
    indices, values = [diagonal.expand(2, -1)], [degree.repeat_interleave(rep.dim)]
    for columns, (_, block) in zip(rep.split(diagonal.new_tensor(range(rep.dim))), rep.terms, strict=True):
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
