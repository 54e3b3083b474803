"""Potentials from the forms in which poses usually come."""

import math
from typing import Literal

import roma
import torch
from torch import Tensor

from .._graphs import (
    are_homogeneous,
    are_poses,
    check_basis,
    check_edge_index,
    check_membership,
    describe_edge,
    plain_index,
    pose_group,
    potential_group,
    unitary_advice,
)
from .._options import choose
from .._precision import matmul, refuse_complex, working_precision
from ..groups import Group, get_group
from ..groups._internal import Euclidean, Unitary, furthest
from ..ops import can_read, check_indices

Absolute = Literal["world_to_node", "node_to_world"]
Relative = Literal["target_to_source", "source_to_target"]
Order = Literal["xyzw", "wxyz"]


def from_poses(edge_index: Tensor, poses: Tensor, *, maps: Absolute, group: str | Group | None = None) -> Tensor:
    """The flat potential of absolute poses.

    Args:
        edge_index: Edges ``(u, v)``, shape ``[2, E]``.
        poses: One group element per node, shape ``[N, d, d]``.
        maps: ``"world_to_node"``, as camera extrinsics do, which gives R_u R_v⁻¹; or ``"node_to_world"``, as robot
            poses do, which gives R_u⁻¹ R_v.
        group: Where the poses lie. The default is SO(d).

    Example:
        >>> from torsor_pyg.render import camera_rig
        >>> cameras = camera_rig("ring", 3)
        >>> edge_psi = from_poses(torch.tensor([[0], [1]]), cameras, maps="world_to_node")
        >>> up = cameras @ torch.tensor([0.0, 0, 1])  # As each camera sees it.
        >>> torch.allclose(edge_psi[0] @ up[1], up[0], atol=1e-6)
        True
    """
    choose("maps", maps, Absolute)
    found = _checked(poses, group, "poses")
    source, target = _ends(edge_index, len(poses))
    to_node, to_world = (poses, found.inverse(poses)) if maps == "world_to_node" else (found.inverse(poses), poses)
    return matmul(to_node[source], to_world[target])


def from_basis(edge_index: Tensor, basis: Tensor, *, group: str | Group | None = None) -> Tensor:
    """The potential of an orthonormal basis at each node: B_uᵀ B_v, or the group element nearest to it.

    For tangent planes in 3D, that is the transport by the least rotation that takes one normal to the other.

    Args:
        edge_index: Edges ``(u, v)``, shape ``[2, E]``.
        basis: Each node's axes as columns, in world coordinates, shape ``[N, D, d]``. Or rigid poses from each node
            to the world, such as ``[N, 4, 4]``, which give B_u⁻¹ B_v.
        group: The default is SO(d), for which the bases need a consistent orientation, and for poses SE(d). A group of
            rotations takes only that part of the poses.
    """
    check_basis(basis)
    edge_index = _ends(edge_index, len(basis))
    found = potential_group(basis, group)
    if found.dim == basis.size(2) - 1 and not isinstance(found, Euclidean) and are_homogeneous(basis):
        basis = basis[:, :-1, :-1]
    if found.dim != basis.size(2):
        raise ValueError(f"basis has {basis.size(2)} axes per node, but {found} needs {found.dim}.")
    precise = working_precision(basis)
    is_rigid = can_read(basis) and bool(are_poses(basis))
    if is_rigid and not isinstance(found, Euclidean):
        raise ValueError(
            f"basis holds rigid poses, which are not in {found}. Use the group '{pose_group(basis)}', or "
            f"'SO{found.dim - 1}' for their rotations alone."
        )
    inverse = found.inverse(precise) if isinstance(found, Euclidean) and are_homogeneous(basis) else precise.mT
    overlap = matmul(inverse[edge_index[0]], precise[edge_index[1]])
    if not len(overlap):
        return overlap.to(basis.dtype)
    if basis.size(1) == basis.size(2):
        check_membership(edge_index, overlap, found, "The potential")
        return overlap.to(basis.dtype)

    psi = found.project(overlap)
    # The nearest element is unique where a small push, in any direction, hardly moves it.
    push = 1e-4 * torch.arange(found.dim**2).to(overlap).exp2().sin().view(found.dim, -1)
    moves = torch.linalg.matrix_norm(found.project(overlap.detach() + push) - found.project(overlap.detach() - push))
    if moves.max() > 0.5:
        raise ValueError(
            f"The bases of {describe_edge(edge_index, int(moves.argmax()))} are opposite or perpendicular, so no "
            f"element of {found} is nearest. Orient the normals consistently, use the group 'O{found.dim}' if they "
            "cannot be, or drop the edge."
        )
    return psi.to(basis.dtype)


def from_rotations(matrices: Tensor, *, maps: Relative, group: str | Group | None = None) -> Tensor:
    """The potential of one measured matrix per edge, checked and put in our convention.

    Args:
        matrices: Shape ``[E, d, d]``.
        maps: ``"target_to_source"`` if the matrix of the edge (u, v) takes v's coordinates to u's, as ψ_uv and a g2o
            edge do; ``"source_to_target"`` if it takes u's to v's, as an essential matrix's rotation does.
        group: Where the matrices lie. The default is SO(d).
    """
    choose("maps", maps, Relative)
    found = _checked(matrices, group, "matrices")
    return (matrices if maps == "target_to_source" else found.inverse(matrices)).clone(
        memory_format=torch.contiguous_format
    )


def from_quaternions(quaternions: Tensor, *, order: Order) -> Tensor:
    """Rotation matrices ``[..., 3, 3]`` from Hamilton quaternions ``[..., 4]`` of any length but zero.

    Args:
        quaternions: For ``edge_psi`` itself, or for `from_poses` or `from_rotations`.
        order: ``"xyzw"``, as in g2o, ROS and SciPy, or ``"wxyz"``, as in COLMAP.
    """
    choose("order", order, Order)
    values = _numbers(quaternions, "quaternions", 4)
    length = values.norm(dim=-1, keepdim=True)
    if (length == 0).any():
        raise ValueError(f"Quaternion {int((length.flatten() == 0).nonzero()[0])} is zero, which is no rotation.")
    return roma.unitquat_to_rotmat((values / length).roll(-1 if order == "wxyz" else 0, -1))


def from_axis_angle(vectors: Tensor) -> Tensor:
    """Rotation matrices ``[..., 3, 3]`` from vectors ``[..., 3]`` along the axis, as long as the angle in radians."""
    half = working_precision(_numbers(vectors, "vectors", 3)) / 2
    sinc, cos = _sinc_and_cos(half.square().sum(-1, keepdim=True))
    return roma.unitquat_to_rotmat(torch.cat([sinc * half, cos], -1)).to(vectors.dtype)


def _sinc_and_cos(square: Tensor) -> tuple[Tensor, Tensor]:
    """sin(t) / t and cos(t), from t². Near 0 they are series in t², since t itself has no derivative there."""
    is_small = square < 0.25
    # Each branch gets only values that suit it: a NaN in the other's gradient would pass through `where`.
    small = torch.where(is_small, square, 0)
    large = torch.where(is_small, 1, square).sqrt()
    sinc = cos = torch.zeros_like(square)
    for power in reversed(range(8)):
        sinc = 1 / math.factorial(2 * power + 1) - small * sinc
        cos = 1 / math.factorial(2 * power) - small * cos
    return torch.where(is_small, sinc, large.sin() / large), torch.where(is_small, cos, large.cos())


def from_angles(angles: Tensor) -> Tensor:
    """Rotation matrices ``[..., 2, 2]`` from anticlockwise angles ``[...]``, in radians."""
    angles = _numbers(angles, "angles")
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))


def _ends(edge_index: Tensor, num_nodes: int) -> Tensor:
    check_edge_index(edge_index)
    check_indices(plain_index(edge_index), num_nodes)
    return plain_index(edge_index)


def _checked(matrices: Tensor, group: str | Group | None, name: str) -> Group:
    matrices = _numbers(matrices, name)
    found = get_group(group or f"SO{matrices.size(-1) if matrices.dim() else 3}")
    rigid = f"For rigid poses, pass group='SE3', or only their rotations, {name}[:, :3, :3]."
    if matrices.shape[1:] != (found.dim, found.dim):
        raise ValueError(
            f"{name} must be square matrices, [N, {found.dim}, {found.dim}], got {list(matrices.shape)}. {rigid}"
        )
    worst, distance = furthest(matrices, found)
    if distance is not None:
        advice = f"{rigid} For reflections, pass group='O{found.dim}'."
        if isinstance(found, Unitary):
            advice = unitary_advice(found, matrices[worst].detach())
        raise ValueError(f"{name}[{worst}] is not in {found}: it is {distance:.2g} away. {advice}")
    return found


def _numbers(values: Tensor, name: str, width: int | None = None) -> Tensor:
    refuse_complex(name, values)
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise ValueError(f"{name} must be a floating-point tensor. Use torch.as_tensor({name}, dtype=torch.float).")
    if width is not None and values.shape[-1:] != (width,):
        raise ValueError(f"{name} must have shape [..., {width}], got {list(values.shape)}.")
    if can_read(values) and not values.isfinite().all():
        raise ValueError(f"{name}{(~values.isfinite()).nonzero()[0].tolist()} is not finite. Drop or repair that row.")
    return values
