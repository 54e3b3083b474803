"""A ``basis`` holds each node's axes, or rigid poses: homogeneous matrices from each node to the world."""

import torch
from torch import Tensor

from .._precision import matmul, refuse_complex, working_precision
from ..groups import Group, get_group
from ..groups._internal import Euclidean
from ..ops import can_read


def check_basis(basis: Tensor) -> None:
    refuse_complex("basis", basis)
    if (
        not isinstance(basis, Tensor)
        or basis.dim() != 3
        or basis.size(1) < basis.size(2)
        or not basis.is_floating_point()
    ):
        got = f"{basis.dtype} {list(basis.shape)}" if isinstance(basis, Tensor) else basis
        raise ValueError(f"basis must hold each node's d axes as floating-point columns, [N, D, d], got {got}.")
    if can_read(basis) and len(basis):
        axes = working_precision(basis.detach())
        name = "basis[{}]"
        if are_homogeneous(axes) and axes.size(2) > 1:
            if not (finite := axes[:, :-1, -1].isfinite().all(1)).all():
                raise ValueError(f"The origin of basis[{int((~finite).nonzero()[0])}] is not finite. Drop that node.")
            axes = axes[:, :-1, :-1]
            name = f"basis[{{}}, :{axes.size(1)}, :{axes.size(1)}]"
        identity = torch.eye(axes.size(2), dtype=axes.dtype, device=axes.device)
        error = torch.linalg.matrix_norm(matmul(axes.mT, axes) - identity).nan_to_num(torch.inf)
        if error.max() > 0.02:
            raise ValueError(
                f"The axes of {name.format(int(error.argmax()))} are not orthonormal. Apply torch.linalg.qr to them "
                "alone. If they are rigid poses, each needs the last row (0, ..., 0, 1)."
            )


def are_homogeneous(basis: Tensor) -> Tensor:
    """Whether the matrices are square, with the last row of the identity."""
    if basis.size(1) != basis.size(2):
        return basis.new_zeros((), dtype=torch.bool)
    return (basis[:, -1, :-1].abs() < 1e-6).all() & ((basis[:, -1, -1] - 1).abs() < 1e-6).all()


def are_poses(basis: Tensor) -> Tensor:
    """Whether they are that, and some translate. Those that do not are as well taken for rotations."""
    return are_homogeneous(basis) & (basis[:, :-1, -1].abs() > 1e-5).any()


def pose_group(basis: Tensor) -> Euclidean:
    """The rigid motions of the matrices' size."""
    group = get_group(f"SE{basis.size(2) - 1}")
    assert isinstance(group, Euclidean)
    return group


def potential_group(basis: Tensor, named: str | Group | None) -> Group:
    """The group of the potential between these bases, unless one is named."""
    if named is not None:
        return get_group(named)
    return pose_group(basis) if can_read(basis) and are_poses(basis) else get_group(f"SO{basis.size(2)}")
