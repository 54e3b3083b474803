"""Reading files."""

from ._mesh import read_mesh

__all__ = ["read_mesh"]
