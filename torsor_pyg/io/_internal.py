"""What the rest of the library needs of io, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._colmap import read_colmap_images
from ._companions import companions, geometry_files
from ._g2o_writer import write_solved
from ._in_place import CannotTurn
from ._labels import LABEL_PROPERTIES, LABEL_SUFFIXES, Element, Labels, read_labels
from ._lenses import Lens
from ._locate import home_of
from ._mesh import PARSERS, read_arrays
from ._mesh_writer import write_arrays, write_labelled
from ._nerf import read_nerf_frames
from ._paint import Paint, Patch
from ._step import STEP_SUFFIXES
from ._turned import turned_content
