"""Dense pose graphs with outliers."""

import torch
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import jitter


def dense_graph(group="SE3", nodes=10, outliers=0.3, noise=0.01):
    """Every pair is measured. ``basis`` is the truth, and ``edge_is_wrong`` marks the outliers."""
    found = get_group(group)
    basis = found.sample(nodes, dtype=torch.float64)
    pairs = torch.triu_indices(nodes, nodes, 1)
    count = pairs.size(1)
    psi = found.inverse(basis[pairs[0]]) @ basis[pairs[1]] @ jitter(found, count, noise)
    is_wrong = torch.rand(count) < outliers
    psi[is_wrong] = found.sample(int(is_wrong.sum()), dtype=torch.float64)
    return Data(
        edge_index=torch.cat([pairs, pairs.flip(0)], 1),
        edge_psi=torch.cat([psi, found.inverse(psi)]),
        edge_is_wrong=is_wrong.repeat(2),
        basis=basis,
        group=group,
        num_nodes=nodes,
    )
