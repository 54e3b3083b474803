"""Checks for users' own layers and models."""

from ._equivariance import assert_gauge_equivariant

__all__ = ["assert_gauge_equivariant"]
