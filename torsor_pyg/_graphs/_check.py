"""Checks of a potential given as tensors. Each error names the worst edge and its likely cause."""

import torch
from torch import Tensor
from torch_geometric.utils import is_sparse

from .._precision import refuse_complex, working_precision
from ..groups import Group, get_group
from ..groups._internal import Unitary, furthest, is_built_in
from ..ops import check_indices
from ._pairing import pair_edges
from ._tensors import plain_index


def check_edge_index(edge_index: Tensor) -> None:
    if is_sparse(edge_index):
        raise ValueError(
            "Sparse adjacency matrices are not supported: they store edges in an order of their own, which edge_psi "
            "does not follow. Pass edge_index, [2, E], which already takes the fused path."
        )
    if not isinstance(edge_index, Tensor) or edge_index.dim() != 2 or edge_index.size(0) != 2:
        got = list(edge_index.shape) if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise ValueError(f"edge_index must be a tensor of shape [2, E], got {got}.")
    if edge_index.dtype not in (torch.int64, torch.int32):
        raise ValueError(f"edge_index has dtype {edge_index.dtype}. Use edge_index.long().")


def check_shapes(edge_index: Tensor, edge_psi: Tensor, group: Group, edge_weight: Tensor | None = None) -> None:
    """The checks that read no values, and so cost nothing."""
    check_edge_index(edge_index)
    refuse_complex("edge_psi", edge_psi)
    refuse_complex("edge_weight", edge_weight)
    if not isinstance(edge_psi, Tensor) or edge_psi.dim() != 3:
        raise ValueError(shape_advice(edge_psi))
    if edge_psi.size(1) != group.dim or edge_psi.size(2) != group.dim:
        poses = ""
        if edge_psi.size(1) == group.dim + 1:
            poses = f" If they are rigid poses, set data.group = 'SO{group.dim}' before building the graph."
        raise ValueError(
            f"edge_psi holds {edge_psi.size(1)}×{edge_psi.size(2)} matrices, but those of {group.name} are "
            f"{group.dim}×{group.dim}. Use a feature type of the potential's group, such as 'SO2:8x0+4x1' for 2×2."
            + poses
        )
    if not edge_psi.is_floating_point():
        raise ValueError(f"edge_psi has dtype {edge_psi.dtype}. Use edge_psi.float().")
    matrices, edges = edge_psi.size(0), edge_index.size(1)
    if matrices != edges:
        cause = (
            "PyG's AddSelfLoops, GCNNorm and TwoHop do not extend edge_psi; use torsor_pyg.transforms.AddSelfLoops"
            if matrices < edges
            else "PyG's RemoveSelfLoops, dropout_edge and TopKPooling do not shorten edge_psi; use "
            "torsor_pyg.transforms.RemoveSelfLoops, DropEdges or Coarsen"
        )
        raise ValueError(f"edge_psi has {matrices} matrices but edge_index has {edges} edges. {cause}.")
    if edge_weight is not None and edge_weight.shape != (edges,):
        raise ValueError(
            f"edge_weight must hold one number for each of the {edges} edges, got shape {list(edge_weight.shape)}."
        )


def shape_advice(psi: object) -> str:
    got = f"shape {list(psi.shape)}" if isinstance(psi, Tensor) else "None" if psi is None else type(psi).__name__
    return (
        f"edge_psi must be a tensor with one matrix per edge, [E, d, d], got {got}. torsor_pyg.potentials builds it "
        "from poses, quaternions, axis-angle vectors or angles."
    )


def check_values(edge_index: Tensor, edge_psi: Tensor, group: Group, size: tuple[int, int], *, bipartite: bool) -> None:
    """Check the node numbers, membership of the group and, within one set of nodes, ψ_vu = ψ_uv⁻¹."""
    edge_index, edge_psi = plain_index(edge_index), edge_psi.detach()
    for index, count in zip(edge_index, size, strict=True):
        check_indices(index, count)
    check_membership(edge_index, edge_psi, group)
    if not bipartite:
        error = pair_edges(edge_index, edge_psi, group).error
        if error.any():
            raise ValueError(explain_reverse(edge_index, working_precision(edge_psi), error))


def check_membership(edge_index: Tensor, edge_psi: Tensor, group: Group, name: str = "edge_psi") -> None:
    worst, distance = furthest(edge_psi, group)
    if distance is not None:
        raise ValueError(explain_outsider(edge_index, edge_psi, group, worst, distance, name))


def check_weights(edge_weight: Tensor | None, *, signed: bool = True, name: str = "edge_weight") -> None:
    """Check that the weights are finite and, unless they may be ``signed``, that none is negative."""
    if edge_weight is None:
        return
    if (wrong := ~edge_weight.isfinite()).any():
        raise ValueError(f"{name} of edge {int(wrong.nonzero()[0])} is not finite. Look at how it was computed.")
    if not signed and (wrong := edge_weight < 0).any():
        raise ValueError(
            f"{name} of edge {int(wrong.nonzero()[0])} is negative, which would reward disagreement. Use weights "
            "of 0 or more."
        )


def check_frames(frames: Tensor, group: Group, name: str, num_nodes: int, *, values: bool = True) -> None:
    """Check a tensor that holds one group element per node."""
    refuse_complex(name, frames)
    if not isinstance(frames, Tensor) or frames.shape != (num_nodes, group.dim, group.dim):
        got = list(frames.shape) if isinstance(frames, Tensor) else type(frames).__name__
        raise ValueError(f"{name} must hold one matrix per node, {[num_nodes, group.dim, group.dim]}, got {got}.")
    if values:
        worst, distance = furthest(frames, group)
        if distance is not None:
            raise ValueError(f"{name} of node {worst} is not in {group}: it is {distance:.2g} away from it.")


def describe_edge(edge_index: Tensor, edge: int) -> str:
    source, target = edge_index[:, edge].tolist()
    return f"edge {edge} ({source} → {target})"


def explain_outsider(
    edge_index: Tensor, psi: Tensor, group: Group, edge: int, distance: float, name: str = "edge_psi"
) -> str:
    return f"{name} of {describe_edge(edge_index, edge)} {_diagnose(psi[edge], group, distance)}"


def _diagnose(matrix: Tensor, group: Group, distance: float) -> str:
    """Why a matrix is not in the group, as the end of a sentence."""
    matrix = matrix.detach().cpu().double()
    if not matrix.isfinite().all():
        return "is not finite. Look for a NaN in the poses, or a quaternion or axis of length zero."
    scale = float(torch.linalg.matrix_norm(matrix)) / group.dim**0.5
    if (matrix == matrix[0, 0]).all():
        cause = (
            "It is constant, as PyG's VirtualNode, Pad and AddSelfLoops('edge_psi') fill it in. Use "
            "torsor_pyg.transforms.AddSelfLoops, or give the new edges a potential."
        )
    elif scale > 1.5 and group.distance(matrix / scale) < 0.01:
        cause = (
            "It is a sum of several, as PyG's ToUndirected and coalesce leave on edges that were already there. Use "
            "torsor_pyg.transforms.ToUndirected or Coalesce."
        )
    elif isinstance(group, Unitary) and get_group(f"O{group.dim}").distance(matrix) < 0.01:
        cause = unitary_advice(group, matrix)
    elif fitting := [larger for larger in _rigid_groups(group) if larger.distance(matrix) < 0.01]:
        cause = (
            f"It is an exact motion of {fitting[0]}. If the potential lies in that larger group, set data.group = "
            f"'{fitting[0]}' and use its types. If not, snap it to {group} with torsor_pyg.transforms.ProjectPotential."
        )
    elif group.distance(matrix.T) < 0.01:
        cause = "Its transpose is. A translation belongs in the last column, so transpose the matrices, with .mT."
    elif not is_built_in(group):
        cause = "Compare how it was built with the group's `draw`. If it was only rounded, use ProjectPotential."
    elif matrix.det() < 0 and torch.dist(matrix.T @ matrix, torch.eye(group.dim).to(matrix)) < 0.02:
        cause = f"It is a reflection. If that is meant, use the group 'O{group.dim}'; if not, one frame is left-handed."
    else:
        cause = (
            "PyG's ToUndirected and coalesce add matrices up: use torsor_pyg.transforms.ToUndirected or Coalesce. If "
            "the values were only rounded coarsely, use torsor_pyg.transforms.ProjectPotential."
        )
    return f"is not in {group}: it is {distance:.2g} away. {cause}"


def _rigid_groups(group: Group) -> list[Group]:
    """The groups that a user may have meant. One who defined a group meant that one."""
    names = [f"SO{group.dim}", f"SE{group.dim - 1}"] if group.dim > 1 else ["SO1"]
    return [get_group(name) for name in names if is_built_in(group)]


def unitary_advice(group: Unitary, matrix: Tensor) -> str:
    """What to do about a matrix that is outside a unitary group."""
    if get_group(f"U{group.size}").distance(matrix) < 0.01:
        return (
            "It is unitary, but its determinant is not 1. Divide by a root of the determinant or, if the phase is "
            f"meant, use the group 'U{group.size}'."
        )
    return "Convert complex unitary matrices with torsor_pyg.potentials.from_complex, which interleaves the two parts."


def explain_reverse(edge_index: Tensor, psi: Tensor, error: Tensor) -> str:
    worst = int(error.argmax())
    source, target = edge_index[:, worst]
    reverses = psi[(edge_index[0] == target) & (edge_index[1] == source)]
    if source == target:
        cause = "A loop must be its own inverse, or be stored with it: torsor_pyg.transforms.ToUndirected adds that."
    elif (torch.linalg.matrix_norm(reverses - psi[worst]) < 1e-3).any():
        cause = (
            "Both directions hold the same matrix, as PyG's ToUndirected, dropout_edge(force_undirected=True), "
            "RandomLinkSplit(is_undirected=True) and to_bidirectional() leave them. Use "
            "torsor_pyg.transforms.ToUndirected or DropEdges."
        )
    else:
        cause = (
            "If each direction is a link or a measurement of its own, as on a lattice two sites wide, apply "
            "torsor_pyg.transforms.ToUndirected, which keeps both. Data.coalesce(), RemoveDuplicatedEdges and "
            "EdgeIndex.sort_by reorder the edges but not edge_psi: after those, start again and use Data.sort()."
        )
    return (
        f"edge_psi of {describe_edge(edge_index, worst)} is not the inverse of its reverse edge's: it is "
        f"{float(error[worst]):.2g} away, and {int((error > 0).sum())} of {len(psi)} edges are like it. {cause}"
    )
