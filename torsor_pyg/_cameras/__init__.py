"""Cameras, their pictures' format and the graph of their views, which the renderer and the networks share."""

# ruff: noqa: F401
from ._format import CHANNELS, DEPTH_OFFSET, DEPTH_SCALE, Mode, check_format, check_size
from ._rigs import RIGS, camera_rig, check_cameras, upright_cameras
from ._view_graph import assemble, check_neighbors, view_graph
