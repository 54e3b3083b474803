"""Frames from points."""

import torch
from torch import Tensor

from .._precision import working_precision
from ..groups._internal import embed
from ..ops import can_read


def frames_from_atoms(before: Tensor, centre: Tensor, after: Tensor, *, poses: bool = False) -> Tensor:
    """A right-handed frame from each three points, such as a residue's N, Cα and C, to be used as ``basis``.

    The x axis points from ``centre`` to ``after``, and ``before`` lies in the xy plane, on the side of positive y.

    Args:
        before: Shape ``[N, 3]``.
        centre: Shape ``[N, 3]``.
        after: Shape ``[N, 3]``.
        poses: Give rigid poses ``[N, 4, 4]`` with their origins at ``centre``, in place of rotations ``[N, 3, 3]``.
    """
    atoms = before, centre, after
    if not all(isinstance(atom, Tensor) and atom.is_floating_point() and atom.shape[1:] == (3,) for atom in atoms):
        got = [
            f"{atom.dtype} {list(atom.shape)}" if isinstance(atom, Tensor) else type(atom).__name__ for atom in atoms
        ]
        raise ValueError(f"Expected three floating-point tensors of shape [N, 3], got {', '.join(got)}.")
    if not before.shape == centre.shape == after.shape:
        raise ValueError(f"Each frame needs three points, but there are {[len(atom) for atom in atoms]} of each kind.")
    origin = working_precision(centre)
    ahead = after - origin
    behind = before - origin
    normal = torch.linalg.cross(ahead, behind)
    if can_read(normal):
        # NaN fails this test too.
        flat = ~(normal.norm(dim=1) > 1e-4 * ahead.norm(dim=1) * behind.norm(dim=1))
        if flat.any():
            raise ValueError(
                f"The points of row {int(flat.nonzero()[0])} are missing or lie on a line, so they give no frame. Drop "
                f"the {int(flat.sum())} rows that are like it."
            )
    x = ahead / ahead.norm(dim=1, keepdim=True)
    y = torch.linalg.cross(normal, x)
    y = y / y.norm(dim=1, keepdim=True)
    frames = torch.stack([x, y, torch.linalg.cross(x, y)], 2)
    if poses:
        frames = embed(frames, 4) + torch.nn.functional.pad(origin[:, :, None], (3, 0, 0, 1))
    return frames.to(centre.dtype)
