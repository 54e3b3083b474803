"""What the rest of the library needs of datasets, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._find import find_objects
from ._kinds import make_recipe, thumbnail
from ._modelnet import locate_modelnet
from ._multi_view import MultiView, fingerprints, recipe_of
from ._recipe import Recipe, ViewOptions
from ._sources import Source, walk
from ._store import ViewStore
from ._surface_files import find_meshes, prepare_file
from ._survey import Survey
from ._tree import hold_out
from ._up import Up, format_up, to_z_up
