"""How a layer reads its graph, and the layers over edges that are no convolutions."""

# ruff: noqa: F401
from ._aligned_pool import AlignedPool
from ._coarse_pool import CoarsePool, CoarseUnpool
from ._cycle_conv import CycleConv
from ._diffusion import Diffusion, Gradient
from ._frustration import FrustrationLoss
from ._holonomy import Holonomy
from ._learned_potential import LearnedPotential
from ._prepared_graph import CheckedGraph, CompleteGraphs, PreparedGraph, read_graph
from ._route import Flow, Route, kernel_precision, mean_shares
