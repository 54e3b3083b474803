"""Files of meshes, pose graphs and cameras."""

from ._colmap import read_colmap
from ._g2o import read_g2o
from ._g2o_writer import write_g2o
from ._mesh import read_mesh
from ._mesh_writer import write_mesh
from ._nerf import read_nerf

__all__ = ["read_colmap", "read_g2o", "read_mesh", "read_nerf", "write_g2o", "write_mesh"]
