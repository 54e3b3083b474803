"""Cameras, view graphs and a renderer that needs no display.

Cameras are orthographic and look at the origin. They have OpenCV's axes (x right, y down, z forward), and are given
as world-to-camera rotations. The world's z is up.
"""

from ._images import render_views
from ._rigs import camera_rig
from ._view_graph import view_graph

__all__ = ["camera_rig", "render_views", "view_graph"]
