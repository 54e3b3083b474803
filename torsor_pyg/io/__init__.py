"""Files of meshes, pose graphs and cameras."""

from ._colmap import read_colmap, read_colmap_images as read_colmap_images
from ._g2o import read_g2o
from ._g2o_writer import write_g2o, write_solved as write_solved
from ._labels import (
    LABEL_PROPERTIES as LABEL_PROPERTIES,
    LABEL_SUFFIXES as LABEL_SUFFIXES,
    Element as Element,
    Labels as Labels,
    read_labels as read_labels,
)
from ._lenses import Lens as Lens
from ._mesh import PARSERS as PARSERS, read_arrays as read_arrays, read_mesh
from ._mesh_writer import WRITERS as WRITERS, write_arrays as write_arrays, write_labelled as write_labelled, write_mesh
from ._nerf import read_nerf, read_nerf_frames as read_nerf_frames

__all__ = ["read_colmap", "read_g2o", "read_mesh", "read_nerf", "write_g2o", "write_mesh"]
