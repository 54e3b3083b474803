"""How a layer reads its graph, and the layers over edges that are no convolutions."""

# ruff: noqa: F401
# Until every import has moved:
# isort: off
from ..._graphs import Check, Checker, check_batch  # fmt: skip
from ._aligned_pool import AlignedPool  # fmt: skip
from ._coarse_pool import CoarsePool, CoarseUnpool  # fmt: skip
from ._diffusion import Diffusion  # fmt: skip
from ._frustration import FrustrationLoss  # fmt: skip
from ._learned_potential import LearnedPotential  # fmt: skip
from ._prepared_graph import CheckedGraph, CompleteGraphs, PreparedGraph, read_graph  # fmt: skip
from ._route import Flow, Route, kernel_precision, mean_shares  # fmt: skip
# End of aliases.
