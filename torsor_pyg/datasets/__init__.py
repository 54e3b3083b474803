"""Datasets of view graphs."""

from ._mesh_multi_view import MeshMultiView
from ._modelnet import ModelNetMultiView
from ._photo_multi_view import PhotoMultiView
from ._rendered_multi_view import RenderedMultiView
from ._segmented_meshes import SegmentedMeshes
from ._shapes import write_shapes

__all__ = [
    "MeshMultiView",
    "ModelNetMultiView",
    "PhotoMultiView",
    "RenderedMultiView",
    "SegmentedMeshes",
    "write_shapes",
]
