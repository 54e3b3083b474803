"""Datasets of view graphs."""

from ._mesh_multi_view import MeshMultiView
from ._modelnet import ModelNetMultiView

__all__ = ["MeshMultiView", "ModelNetMultiView"]
