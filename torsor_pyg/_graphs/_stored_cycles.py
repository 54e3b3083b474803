"""How a graph stores its cycles.

``data.cycles`` is a dict of tensors, which PyG batches, moves and saves, but never takes for an attribute of the edges.
It holds no potential, so no gauge changes it.

- ``steps``, ``[C, L]``: each cycle's edges, numbered within their own graph, after a -1 for each step that it lacks.
- ``sizes``, ``[graphs, 2]``: each graph's number of edges and of cycles. Batching cannot offset an edge's number.
- ``edge_index``: the edges that the cycles were found on, which shows when they were left behind.

Processed datasets hold this layout. To change it, use other keys and go on reading these.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..ops import require
from ._edge_set import EdgeSet
from ._node_set import NodeSet

_STALE = "The edges have changed since ShortCycles, whose cycles no longer fit them. Apply ShortCycles last, or again."


def write_cycles(data: Data, graphs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Store each graph's edges and cycles, both given in its own numbering."""
    parts = []
    for edge_index, steps in graphs:
        sizes = steps.new_tensor([[edge_index.size(1), len(steps)]])
        parts.append({"steps": steps, "sizes": sizes, "edge_index": edge_index.clone()})
    NodeSet.of(data).set_by_graph("cycles", parts)


def read_cycles(data: Data) -> Tensor:
    """The cycles as columns of ``data.edge_index``, which they must still fit. No device is waited for."""
    stored = data.get("cycles") if isinstance(data, Data) else None
    if not isinstance(stored, dict):
        raise ValueError("The graph has no cycles. Apply torsor_pyg.transforms.ShortCycles to it.")
    edge_index = EdgeSet.of(data).index
    if edge_index.shape != stored["edge_index"].shape:
        raise ValueError(_STALE)
    require((edge_index == stored["edge_index"]).all(), _STALE)

    steps = stored["steps"]
    edges, cycles = stored["sizes"].unbind(1)
    offset = torch.repeat_interleave(edges.cumsum(0) - edges, cycles, output_size=steps.size(0))
    return torch.where(steps < 0, steps, steps + offset[:, None])
