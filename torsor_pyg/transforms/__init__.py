"""Transforms from `Data` to `Data` that keep ``edge_psi`` right. None changes its input."""

from ._random_gauge import RandomGauge

__all__ = ["RandomGauge"]
