"""Neighbour sampling, with or without PyG's compiled companions."""

from typing import Any

import torch_geometric.typing
from torch_geometric.loader import NeighborLoader, NodeLoader

from .._graphs import AnyData, EdgeSet
from ._sampler import Fanouts, TorchSampler

_BACK_END_OPTIONS = {
    "replace",
    "subgraph_type",
    "disjoint",
    "temporal_strategy",
    "time_attr",
    "input_time",
    "weight_attr",
    "is_sorted",
}


def neighbor_loader(data: AnyData, num_neighbors: Fanouts, input_nodes: Any = None, **kwargs: Any) -> NodeLoader:
    """Batches of seed nodes with a sample of the edges that lead to them, and those edges' potentials.

    This is PyG's `NeighborLoader` where ``pyg-lib`` or ``torch-sparse`` is installed, and otherwise a `NodeLoader`
    with a sampler in plain torch. The first ``batch.batch_size`` nodes are the seeds. A batch may hold only one
    direction of an edge, which is valid. Where a pair of nodes has several edges, a batch could hold one in each
    direction, and those are not inverses: build the layers with ``check="never"``.

    Args:
        data: A `Data` or `HeteroData`.
        num_neighbors: How many edges to draw into each node, for each hop. -1 takes all. For `HeteroData` it may be
            a dict by edge type.
        input_nodes: The seeds, as for `NeighborLoader`. The default is all nodes.
        **kwargs: Arguments of `NodeLoader` and of torch's `DataLoader`, such as ``batch_size`` and ``shuffle``.
    """
    for edges in EdgeSet.with_potential(data):
        edges.check()
    if "bidirectional" in str(kwargs.get("subgraph_type")):
        raise ValueError(
            "subgraph_type='bidirectional' copies edge_psi to the reverse edges without inverting it. Pass "
            "transform=torsor_pyg.transforms.ToUndirected() instead."
        )
    if torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE:
        return NeighborLoader(data, num_neighbors, input_nodes, **kwargs)
    if options := sorted(kwargs.keys() & _BACK_END_OPTIONS):
        raise ValueError(f"{options[0]} needs PyG's own sampler. Install pyg-lib or torch-sparse, or leave it out.")
    return NodeLoader(data, TorchSampler(data, num_neighbors), input_nodes, **kwargs)
