"""Features between the world's axes and each node's own."""

import torch
from torch import Tensor

from .._graphs import are_homogeneous, are_poses, check_basis, pose_group
from .._precision import cast_like, matmul, refuse_complex, working_precision
from ..groups._internal import Euclidean
from ..ops import can_read
from ..reps import Rep, RepLike


def to_local(x: Tensor, basis: Tensor, irreps: RepLike | None = None) -> Tensor:
    """World features in each node's frame.

    Args:
        x: Vectors ``[N, ..., D]`` or, with ``irreps``, flat features ``[N, dim]``.
        basis: Each node's axes as columns, in world coordinates, shape ``[N, D, d]``. Where d < D, the part of a
            vector that they do not span is dropped. Or rigid poses, such as ``[N, 4, 4]``: then ``x`` is homogeneous,
            with a last coordinate of 1 for a point and 0 for a vector, or has a type.
        irreps: The type of ``x``, if it is not plain vectors. It needs d = D.

    Returns:
        Shape ``[N, ..., d]`` or ``[N, dim]``. After ``flatten(1)``, C vectors in 3D have the type ``"Cx1o"``.
    """
    rep = _read(x, basis, irreps)
    inverse = basis.mT
    if rep is not None and isinstance(rep.group, Euclidean) and basis.shape[1:] == (rep.group.dim,) * 2:
        inverse = rep.group.inverse(basis)
    elif rep is None and basis.size(1) == basis.size(2) > 1:
        inverse = torch.where(are_poses(basis), pose_group(basis).inverse(basis), inverse)
    return _turn(x, inverse, rep)


def to_world(x: Tensor, basis: Tensor, irreps: RepLike | None = None) -> Tensor:
    """The inverse of `to_local`: vectors ``[N, ..., d]`` to ``[N, ..., D]`` or, with ``irreps``, flat features."""
    return _turn(x, basis, _read(x, basis, irreps))


def _read(x: Tensor, basis: Tensor, irreps: RepLike | None) -> Rep | None:
    """Check the basis, and that it is clear how poses should move ``x``."""
    check_basis(basis)
    refuse_complex("x", x)
    rep = None if irreps is None else Rep(irreps)
    size = basis.size(1)
    if rep is not None and size != basis.size(2):
        raise ValueError("A type needs a square basis. With tangent bases, pass vectors [N, ..., D] and no irreps.")
    if not can_read(basis):
        return rep
    if not are_poses(basis):
        if rep is not None and rep.group.dim == size - 1 and not are_homogeneous(basis):
            raise ValueError(f"The type '{rep}' needs {size - 1} axes or rigid poses, but basis has {size} axes.")
    elif rep is None and x.shape[-1:] != (size,):
        raise ValueError(
            f"basis holds rigid poses, which move points and only turn vectors, and x, {list(x.shape)}, could be "
            f"either. Give it a last coordinate, 1 for a point and 0 for a vector, or pass its irreps."
        )
    elif rep is not None and rep.group.dim == size and not isinstance(rep.group, Euclidean):
        raise ValueError(f"basis holds rigid poses, of {pose_group(basis)}, which do not act on the type '{rep}'.")
    return rep


def _turn(x: Tensor, matrix: Tensor, rep: Rep | None) -> Tensor:
    if rep is not None:
        # A type of the rotations alone takes that part of a pose.
        return rep.act(matrix[:, :-1, :-1] if rep.group.dim == matrix.size(1) - 1 else matrix, x)
    if x.dim() < 2 or (len(x), x.size(-1)) != (len(matrix), matrix.size(2)) or not x.is_floating_point():
        typed = "pass their irreps, or " if matrix.size(1) == matrix.size(2) else ""
        advice = f"For flat features, {typed}use x.unflatten(1, (-1, {matrix.size(2)}))."
        if x.dim() > 1 and len(x) != len(matrix):
            advice = "Give one basis for each row. A pooled row is in the frame of its graph's first node."
        raise ValueError(
            f"Expected floating-point vectors [{len(matrix)}, ..., {matrix.size(2)}], got {x.dtype} {list(x.shape)}. "
            + advice
        )
    vectors = working_precision(x).unsqueeze(1).flatten(1, -2)
    turned = matmul(vectors, cast_like(matrix, vectors).mT)
    return turned.to(x.dtype).reshape(*x.shape[:-1], matrix.size(1))
