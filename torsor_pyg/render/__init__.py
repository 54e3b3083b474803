"""Cameras, view graphs and a renderer that needs no display.

Cameras are orthographic and look at the origin. They have OpenCV's axes (x right, y down, z forward), and are given
as world-to-camera rotations. The world's z is up.
"""

from .._cameras import camera_rig, view_graph
from ._images import draw as draw, render_views

__all__ = ["camera_rig", "render_views", "view_graph"]
