"""What the rest of the library needs of io, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._colmap import read_colmap_images
from ._companions import geometry_files
from ._g2o_writer import write_solved
from ._labels import LABEL_PROPERTIES, LABEL_SUFFIXES, Element, Labels, read_labels
from ._lenses import Lens
from ._mesh import PARSERS, read_arrays
from ._mesh_writer import WRITERS, write_arrays, write_labelled
from ._nerf import read_nerf_frames
