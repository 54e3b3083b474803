"""The types of things in the space that a group moves."""

from torch import Tensor

from ..groups import Group
from ..groups._internal import Euclidean
from ._block import Block, Standard
from ._properties import require_lengths
from ._rep import Rep, from_terms


def vector_type(group: Group) -> Rep:
    """The type of one direction, or of the difference between two points."""
    if not isinstance(group, Euclidean):
        return Rep("1xstandard", group=group)
    return Rep("1xrotation" if group.rotations else f"{group.space}xtrivial", group=group)


def is_point(block: Block) -> bool:
    """Whether it holds a point, in homogeneous coordinates."""
    return isinstance(block, Standard) and isinstance(block.group, Euclidean)


def has_points(rep: Rep) -> bool:
    return any(is_point(block) for _, block in rep.terms)


def require_distances(rep: Rep, user: str) -> None:
    """As `require_lengths`, but points may be there too: they have no length, and yet two have a distance."""
    if others := [term for term in rep.terms if not is_point(term.block)]:
        require_lengths(from_terms(rep, others), user)


def squared_distance(block: Block, a: Tensor, b: Tensor) -> Tensor:
    """Between channels ``[..., block.dim]`` in one frame.

    Linear maps scale the last coordinate of a point, so it need not be 1. For (p, w) and (q, z) this is
    ‖z p - w q‖² + (w - z)², which no rigid motion changes, and which is ‖p - q‖² where w = z = 1.
    """
    if not is_point(block):
        return (a - b).square().sum(-1)
    gap = b[..., -1:] * a[..., :-1] - a[..., -1:] * b[..., :-1]
    return gap.square().sum(-1) + (a[..., -1] - b[..., -1]).square()
