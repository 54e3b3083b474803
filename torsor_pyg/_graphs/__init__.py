"""The plumbing of graphs. It is private.

- A `NodeSet` or an `EdgeSet` reads and edits one type of a graph's nodes or edges, in `Data`, `HeteroData` or a batch.
- A `Potential` is one homogeneous graph as checked tensors, for the paper's constructions.
- `pair_edges` finds each edge's reverse. On it rest `Measurements`, which merge the two for a solver, and
  `SharedDraws`, by which a random change treats them alike.
- A `Level` is one of the coarser graphs that a graph stores.
- `short_cycles` lists the cycles through each edge, for the robust solver and for the layers that read holonomy.
- The checks and the forests take plain tensors, as the layers do.
"""

from ._check import (
    check_edge_index,
    check_frames,
    check_membership,
    check_shapes,
    check_values,
    check_weights,
    describe_edge,
)
from ._cycles import short_cycles
from ._edge_set import EdgeSet
from ._forest import Forest, check_components, frames_to_root, shallow_forest, spanning_forest
from ._hierarchy import Level, change_level_gauges, has_levels, node_areas, read_levels, write_levels
from ._measurements import Measurements
from ._node_set import NodeSet
from ._pairing import pair_edges
from ._potential import Potential
from ._shared_draws import SharedDraws
from ._store import AnyData, Store
from ._stored_cycles import read_cycles, write_cycles
from ._tensors import conjugate, plain_index

__all__ = [
    "AnyData",
    "EdgeSet",
    "Forest",
    "Level",
    "Measurements",
    "NodeSet",
    "Potential",
    "SharedDraws",
    "Store",
    "change_level_gauges",
    "check_components",
    "check_edge_index",
    "check_frames",
    "check_membership",
    "check_shapes",
    "check_values",
    "check_weights",
    "conjugate",
    "describe_edge",
    "frames_to_root",
    "has_levels",
    "node_areas",
    "pair_edges",
    "plain_index",
    "read_cycles",
    "read_levels",
    "shallow_forest",
    "short_cycles",
    "spanning_forest",
    "write_cycles",
    "write_levels",
]
