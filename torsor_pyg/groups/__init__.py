"""Groups, as values that act on batches of matrices."""

# A family's file registers its names when it is imported.
from . import _euclidean, _orthogonal, _point_groups, _unitary  # noqa: F401
from ._base import Group, get_group
from ._finite import FiniteGroup

__all__ = ["FiniteGroup", "Group", "get_group"]
