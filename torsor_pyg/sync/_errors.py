"""How far some frames are from a ground truth, which is only known up to the world's own frame."""

from typing import Literal

import torch
from torch import Tensor

from .._graphs import check_frames
from .._options import choose
from .._precision import cast_like, working_precision
from ..groups import get_group
from ..groups._internal import refine
from ..ops import full_precision
from ._edges import angle

Alignment = Literal["mean", "median"]

_MAX_ROUNDS = 200
_SETTLED = 1e-9


@torch.compiler.disable
def frame_errors(frames: Tensor, truth: Tensor, *, align: Alignment = "mean", batch: Tensor | None = None) -> Tensor:
    """The angle between each frame and its truth, in radians, after the one turn of the world that fits best.

    Args:
        frames: World to node, ``[N, d, d]``, in O(d), like `Synchronization.frames`. The errors have gradients to them.
        truth: The same. A node whose matrix holds a NaN has no truth: it is left out, and its error is NaN.
        align: ``"mean"`` minimises the sum of the squared distances, and ``"median"`` that of the angles. A few wild
            frames barely move the median, so it is the usual choice for real data.
        batch: Each node's graph, ``[N]``. Each graph is aligned on its own.

    Returns:
        Shape ``[N]``.
    """
    choose("align", align, Alignment)
    _check_shapes(frames, truth, batch)
    count, dim, _ = frames.shape
    group = get_group(f"O{dim}")
    is_known = ~truth.isnan().any((1, 2)).cpu()
    truth = torch.where(is_known[:, None, None], truth.cpu(), torch.eye(dim, dtype=truth.dtype))
    check_frames(frames, group, "frames", count)
    check_frames(truth, group, "truth", count)
    owner = torch.zeros(count, dtype=torch.long) if batch is None else batch.cpu().long()

    with full_precision(frames):
        turns = refine(group, frames.cpu().double()).mT @ refine(group, truth.double())
        found = _distances(turns[is_known], owner[is_known].unique(return_inverse=True)[1], align)
    errors = found.new_full((count,), torch.nan).index_put((is_known,), found)
    return cast_like(errors, working_precision(frames[:0]))


def refuse_poses(matrices: Tensor, name: str) -> None:
    """Raise if these are homogeneous matrices with a translation, where frames are needed."""
    if not isinstance(matrices, Tensor) or matrices.dim() != 3 or min(matrices.shape[1:]) < 2:
        return
    has_last_row = (matrices[:, -1, :-1] == 0).all() and (matrices[:, -1, -1] == 1).all()
    if has_last_row and (matrices[:, :-1, -1].abs() > 0.01).any():
        raise ValueError(
            f"{name} holds whole poses, but must hold rotations from the world to each node. Give result.frames, or "
            "poses[:, :-1, :-1].mT for poses from each node to the world."
        )


def _distances(turns: Tensor, owner: Tensor, align: Alignment) -> Tensor:
    """The angle of each turn from the mean or the median of those with the same owner."""
    if not len(turns):
        return turns.sum((1, 2))
    dim = turns.size(1)
    is_proper = bool((turns.detach().det() > 0).all())
    group = get_group(f"SO{dim}" if is_proper else f"O{dim}")
    sums = turns.new_zeros(int(owner.max()) + 1, dim, dim)

    centres = group.project(sums.index_add(0, owner, turns))
    angles = angle((turns - centres[owner]).square().sum((1, 2)))
    for _ in range(_MAX_ROUNDS if align == "median" else 0):
        # Weiszfeld's iteration: each turn pulls on its centre with the same force, and holds it by 1 / angle.
        away = centres[owner].mT @ turns
        safe = angles.clamp(_SETTLED, 3.14)[:, None, None]
        pull = sums.index_add(0, owner, (away - away.mT) / (2 * safe.sin()))
        hold = sums.index_add(0, owner, (1 / safe).expand_as(turns))
        centres = centres @ torch.linalg.matrix_exp(pull / hold)

        before = angles
        angles = angle((turns - centres[owner]).square().sum((1, 2)))
        if (angles - before).abs().max() < _SETTLED:
            break
    return angles


def _check_shapes(frames: Tensor, truth: Tensor, batch: Tensor | None) -> None:
    for name, matrices in (("frames", frames), ("truth", truth)):
        if not isinstance(matrices, Tensor):
            raise ValueError(f"{name} must be a tensor of shape [N, d, d], got {type(matrices).__name__}.")
        refuse_poses(matrices, name)
    if frames.dim() != 3 or frames.size(1) != frames.size(2) or truth.shape != frames.shape:
        raise ValueError(
            f"frames and truth must both hold one matrix per node, [N, d, d], got {list(frames.shape)} and "
            f"{list(truth.shape)}."
        )
    if batch is not None and batch.shape != frames.shape[:1]:
        raise ValueError(f"batch must hold one number for each of the {len(frames)} nodes, got {list(batch.shape)}.")
