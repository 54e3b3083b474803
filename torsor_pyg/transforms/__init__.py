"""Transforms that keep ``edge_psi`` right. They take `Data`, `Batch` and `HeteroData`, and never change their input."""

from ._coalesce import Coalesce
from ._coarsen import Coarsen
from ._drop_edges import DropEdges
from ._edge_direction import EdgeDirection
from ._joining import weld as weld
from ._levels import coarse_levels
from ._perturb_potential import PerturbPotential
from ._prepare_surface import PrepareSurface
from ._project_potential import ProjectPotential
from ._proximity import KNNGraph, RadiusGraph
from ._random_gauge import RandomGauge
from ._self_loops import AddSelfLoops, RemoveSelfLoops
from ._short_cycles import ShortCycles, cycle_edges
from ._stale_frames import check_frames_fit as check_frames_fit
from ._surface_laplacian import SurfaceLaplacian
from ._synchronize import Synchronize
from ._tangent_frames import TangentFrames
from ._to_undirected import ToUndirected
from ._views import DropViews, SampleViews

__all__ = [
    "AddSelfLoops",
    "Coalesce",
    "Coarsen",
    "DropEdges",
    "DropViews",
    "EdgeDirection",
    "KNNGraph",
    "PerturbPotential",
    "PrepareSurface",
    "ProjectPotential",
    "RadiusGraph",
    "RandomGauge",
    "RemoveSelfLoops",
    "SampleViews",
    "ShortCycles",
    "SurfaceLaplacian",
    "Synchronize",
    "TangentFrames",
    "ToUndirected",
    "coarse_levels",
    "cycle_edges",
]
