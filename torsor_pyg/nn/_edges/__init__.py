"""How a layer reads its graph, and the layers over edges that are no convolutions."""

from ._aligned_pool import AlignedPool
from ._checks import Check, Checker, check_batch
from ._coarse_pool import CoarsePool, CoarseUnpool
from ._cycle_conv import CycleConv
from ._diffusion import Diffusion
from ._frustration import FrustrationLoss
from ._holonomy import Holonomy
from ._learned_potential import LearnedPotential
from ._prepared_graph import CheckedGraph, CompleteGraphs, PreparedGraph, read_graph
from ._route import Flow, Route, kernel_precision, mean_shares

__all__ = [
    "AlignedPool",
    "Check",
    "CheckedGraph",
    "Checker",
    "CoarsePool",
    "CoarseUnpool",
    "CompleteGraphs",
    "CycleConv",
    "Diffusion",
    "Flow",
    "FrustrationLoss",
    "Holonomy",
    "LearnedPotential",
    "PreparedGraph",
    "Route",
    "check_batch",
    "kernel_precision",
    "mean_shares",
    "read_graph",
]
