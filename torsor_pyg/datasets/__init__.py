"""Datasets of view graphs."""

from ._mesh_multi_view import MeshMultiView
from ._modelnet import ModelNetMultiView
from ._photo_multi_view import PhotoMultiView
from ._rendered_multi_view import RenderedMultiView

__all__ = ["MeshMultiView", "ModelNetMultiView", "PhotoMultiView", "RenderedMultiView"]
