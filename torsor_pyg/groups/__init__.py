"""Groups, as values that act on batches of matrices."""

from . import _orthogonal as _orthogonal  # A group's file registers its names when it is imported.
from ._base import Group, get_group

__all__ = ["Group", "get_group"]
