"""Edge potentials: building them, checking them, and the paper's constructions on them."""

from ._gauge import change_gauge

__all__ = ["change_gauge"]
