"""Feature types, and the matrices by which a group acts on them."""

from . import _adjoint, _circle, _conjugation  # noqa: F401  # A family's file registers its blocks when it is imported.
from ._rep import Rep, RepLike
from ._wigner import wigner_d

__all__ = ["Rep", "RepLike", "wigner_d"]
