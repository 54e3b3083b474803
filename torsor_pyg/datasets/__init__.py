"""Datasets of view graphs."""

from ._find import find_objects as find_objects
from ._kinds import make_recipe as make_recipe, thumbnail as thumbnail
from ._mesh_multi_view import MeshMultiView
from ._modelnet import ModelNetMultiView, locate_modelnet as locate_modelnet
from ._multi_view import MultiView as MultiView, fingerprints as fingerprints, recipe_of as recipe_of
from ._photo_multi_view import PhotoMultiView
from ._recipe import Recipe as Recipe, ViewOptions as ViewOptions
from ._rendered_multi_view import RenderedMultiView
from ._segmented_meshes import SegmentedMeshes
from ._shapes import write_shapes
from ._sources import Source as Source, walk as walk
from ._store import ViewStore as ViewStore
from ._surface_files import find_meshes as find_meshes, prepare_file as prepare_file
from ._survey import Survey as Survey
from ._tree import hold_out as hold_out

__all__ = [
    "MeshMultiView",
    "ModelNetMultiView",
    "PhotoMultiView",
    "RenderedMultiView",
    "SegmentedMeshes",
    "write_shapes",
]
