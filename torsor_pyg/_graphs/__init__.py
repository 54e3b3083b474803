"""The plumbing of graphs. It is private.

- A `NodeSet` or an `EdgeSet` reads and edits one type of a graph's nodes or edges, in `Data`, `HeteroData` or a batch.
- A `Potential` is one homogeneous graph as checked tensors, for the paper's constructions.
- `pair_edges` finds each edge's reverse. On it rest `Measurements`, which merge the two for a solver, and
  `SharedDraws`, by which a random change treats them alike.
- A `Level` is one of the coarser graphs that a graph stores.
- `short_cycles` lists the cycles through each edge, for the robust solver and for the layers that read holonomy.
- `apply_gauge` rewrites every attribute in new frames.
- The checks and the forests take plain tensors, as the layers do. A `Checker` decides when a layer reads values.
"""

# ruff: noqa: F401
from ._basis import are_homogeneous, are_poses, check_basis, pose_group, potential_group
from ._check import (
    check_edge_index,
    check_frames,
    check_membership,
    check_shapes,
    check_values,
    check_weights,
    describe_edge,
    unitary_advice,
)
from ._checker import Check, Checker, check_batch
from ._cycles import short_cycles
from ._edge_scalars import RADIAL_FUNCTIONS, check_edge_attr, radial_basis
from ._edge_set import EdgeSet
from ._forest import Forest, check_components, frames_to_root, shallow_forest, spanning_forest
from ._gauge import Types, apply_gauge, checked_types, gauge_groups, given_types
from ._hierarchy import Level, change_level_gauges, has_levels, node_areas, read_levels, write_levels
from ._measurements import Measurements
from ._modes import CUES, Modes
from ._node_set import NodeSet
from ._pairing import pair_edges
from ._potential import Potential, read_typed, require_reverses
from ._shared_draws import SharedDraws
from ._store import AnyData, Store
from ._stored_cycles import read_cycles, write_cycles
from ._tensors import conjugate, plain_index
