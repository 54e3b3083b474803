"""Mini-batches of graphs that are too large for one."""

from ._neighbor_loader import neighbor_loader

__all__ = ["neighbor_loader"]
