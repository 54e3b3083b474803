"""Features between the world's axes and each node's own."""

import torch
from torch import Tensor

from .._graphs import are_homogeneous, are_poses, check_basis, pose_group
from .._precision import cast_like, matmul, refuse_complex, working_precision
from ..groups._internal import Euclidean
from ..ops import can_read
from ..reps import Rep, RepLike
from ..reps._internal import check_features, frequency_of, power


def to_local(x: Tensor, basis: Tensor, irreps: RepLike | None = None) -> Tensor:
    """World features in each node's frame.

    Args:
        x: Vectors ``[N, ..., D]`` or, with ``irreps``, flat features ``[N, dim]``.
        basis: Each node's axes as columns, in world coordinates, shape ``[N, D, d]``. Where d < D, the part of a
            vector that they do not span is dropped. Or rigid poses, such as ``[N, 4, 4]``: then ``x`` is homogeneous,
            with a last coordinate of 1 for a point and 0 for a vector, or has a type.
        irreps: The type of ``x``, if it is not plain vectors. With tangent planes it is the type of the result, C
            channels of one frequency k, as in ``"SO2:1x4"`` for a cross field. Then ``x`` holds any one direction of
            each channel, ``[N, C, D]``, or all k as `to_world` gives them.

    Returns:
        Shape ``[N, ..., d]`` or ``[N, dim]``. After ``flatten(1)``, C vectors in 3D have the type ``"Cx1o"``.
    """
    rep = _read(x, basis, irreps)
    if rep is not None and basis.size(1) != basis.size(2):
        return _from_directions(x, basis, rep)
    inverse = basis.mT
    if rep is not None and isinstance(rep.group, Euclidean) and basis.shape[1:] == (rep.group.dim,) * 2:
        inverse = rep.group.inverse(basis)
    elif rep is None and basis.size(1) == basis.size(2) > 1:
        inverse = torch.where(are_poses(basis), pose_group(basis).inverse(basis), inverse)
    return _turn(x, inverse, rep)


def to_world(x: Tensor, basis: Tensor, irreps: RepLike | None = None) -> Tensor:
    """The inverse of `to_local`: vectors ``[N, ..., d]`` to ``[N, ..., D]`` or, with ``irreps``, flat features.

    Without ``irreps``, pairs of numbers are taken for vectors. A line field (frequency 2) or a cross field (4) needs
    its type. In a tangent plane, a channel of frequency k stands for k directions of its own length, evenly spaced.
    The result is then all of them, ``[N, C, k, D]``, in an order that the world's axes settle, and not the gauge.

    Example:
        >>> plane = torch.tensor([[[1.0, 0], [0, 1], [0, 0]]])
        >>> to_world(torch.tensor([[0.0, 2]]), plane).tolist()
        [[0.0, 2.0, 0.0]]
        >>> to_world(torch.tensor([[-2.0, 0]]), plane, "SO2:1x2").round().int().tolist()  # A line along y.
        [[[[0, 2, 0], [0, -2, 0]]]]
    """
    rep = _read(x, basis, irreps)
    if rep is not None and basis.size(1) != basis.size(2):
        return _to_directions(x, basis, rep)
    return _turn(x, basis, rep)


def _frequency(rep: Rep, basis: Tensor) -> int:
    frequency, *others = {frequency_of(block) for _, block in rep.terms}
    if frequency is None or others or basis.size(2) != 2:
        raise ValueError(
            f"The type '{rep}' needs a square basis. Tangent planes take one frequency at a time, such as 'SO2:3x1' "
            "for vectors or 'SO2:1x4' for a cross field. Take the terms apart with Rep.split; scalars stay as they are."
        )
    return frequency


def _to_directions(x: Tensor, basis: Tensor, rep: Rep) -> Tensor:
    frequency = _frequency(rep, basis)
    check_features(rep, x)
    length, cos, sin = _polar(working_precision(x).unflatten(-1, (-1, 2)))
    turns = 2 * torch.pi * torch.arange(frequency).to(cos)
    angles = (torch.atan2(sin, cos)[..., None] + turns) / frequency
    directions = _turn(length[..., None, None] * torch.stack([angles.cos(), angles.sin()], -1), basis, None)
    # Which root comes first depends on the gauge. So they are sorted along a direction that no usual field favours.
    heights = (directions.detach() * torch.arange(basis.size(1)).to(cos).mul(-0.7).exp()).sum(-1, keepdim=True)
    return directions.take_along_dim(heights.argsort(-2, descending=True), -2).to(x.dtype)


def _from_directions(x: Tensor, basis: Tensor, rep: Rep) -> Tensor:
    frequency = _frequency(rep, basis)
    channels = rep.dim // 2
    if x.shape[1:-1] == (channels, frequency):
        x = x[:, :, 0]
    elif x.shape[1:-1] != (channels,) and (x.dim(), channels) != (2, 1):
        raise ValueError(
            f"The type '{rep}' is made from a direction for each channel, [N, {channels}, {basis.size(1)}], got "
            f"{list(x.shape)}."
        )
    length, cos, sin = _polar(_turn(working_precision(x), basis.mT, None))
    return (length[..., None] * torch.stack(power(cos, sin, frequency), -1)).flatten(1).to(x.dtype)


def _polar(pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's length, and the cosine and sine of its angle. Zero gets the angle 0, and a finite gradient."""
    is_zero = pairs.square().sum(-1) == 0
    x = pairs[..., 0].masked_fill(is_zero, 1)
    length = torch.hypot(x, pairs[..., 1])
    return length.masked_fill(is_zero, 0), x / length, pairs[..., 1] / length


def _read(x: Tensor, basis: Tensor, irreps: RepLike | None) -> Rep | None:
    """Check the basis, and that it is clear how poses should move ``x``."""
    check_basis(basis)
    refuse_complex("x", x)
    rep = None if irreps is None else Rep(irreps)
    size = basis.size(1)
    if not can_read(basis) or size != basis.size(2):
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
        advice = (
            f"For flat features, pass their irreps. Only plain vectors may be x.unflatten(1, (-1, {matrix.size(2)}))."
        )
        if x.dim() > 1 and len(x) != len(matrix):
            advice = "Give one basis for each row. A pooled row is in the frame of its graph's first node."
        raise ValueError(
            f"Expected floating-point vectors [{len(matrix)}, ..., {matrix.size(2)}], got {x.dtype} {list(x.shape)}. "
            + advice
        )
    vectors = working_precision(x).unsqueeze(1).flatten(1, -2)
    turned = matmul(vectors, cast_like(matrix, vectors).mT)
    return turned.to(x.dtype).reshape(*x.shape[:-1], matrix.size(1))
