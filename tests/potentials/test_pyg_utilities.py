"""What each of PyG's own utilities does to a potential: the manual's table, row by row."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.sampler import SamplerOutput
from torch_geometric.utils import dropout_edge, k_hop_subgraph

from torsor_pyg import transforms
from torsor_pyg.groups import get_group
from torsor_pyg.potentials import from_basis, to_local, validate

from ..helpers import random_graph


def two_way():
    """A flat potential with a synchronized x, with no repeated edges, in random order."""
    data = transforms.Coalesce()(random_graph(nodes=12, pairs=25, flat=True))
    del data.edge_weight
    return data.edge_subgraph(torch.randperm(data.num_edges))


def one_way():
    data = two_way()
    return data.edge_subgraph(data.edge_index[0] < data.edge_index[1])


def dropped(data, **options):
    edge_index, kept = dropout_edge(data.edge_index, **options)
    return data.update({"edge_index": edge_index, "edge_psi": data.edge_psi[kept]})


def bidirectional(data):
    out = SamplerOutput(torch.arange(12), *data.edge_index, torch.arange(data.num_edges)).to_bidirectional()
    return data.update({"edge_index": torch.stack([out.row, out.col]), "edge_psi": data.edge_psi[out.edge]})


def hop(data):
    kept = k_hop_subgraph(0, 2, data.edge_index)[3]
    return data.update({"edge_index": data.edge_index[:, kept], "edge_psi": data.edge_psi[kept]})


def through_sparse(data):
    data = T.ToSparseTensor(remove_edge_index=False, layout=torch.sparse_coo)(data)
    return data.update({"edge_index": data.adj_t.indices().flip(0)})


CAUGHT = {
    "ToUndirected, one way": (lambda: T.ToUndirected()(one_way()), "same matrix, as PyG's ToUndirected"),
    "ToUndirected, two ways": (lambda: T.ToUndirected()(two_way()), "ToUndirected and coalesce"),
    "coalesce": (lambda: two_way().coalesce(), r"Data.coalesce\(\)"),
    "RemoveDuplicatedEdges": (lambda: T.RemoveDuplicatedEdges()(two_way()), "RemoveDuplicatedEdges"),
    "AddSelfLoops": (lambda: T.AddSelfLoops()(two_way()), "AddSelfLoops"),
    "RemoveSelfLoops": (lambda: T.RemoveSelfLoops()(transforms.AddSelfLoops()(two_way())), "RemoveSelfLoops"),
    "GCNNorm": (lambda: T.GCNNorm()(two_way()), "GCNNorm"),
    "TwoHop": (lambda: T.TwoHop()(two_way()), "TwoHop"),
    "VirtualNode": (lambda: T.VirtualNode()(two_way()), "VirtualNode"),
    "Pad": (lambda: T.Pad(20, 80)(two_way()), "Pad"),
    "AddSelfLoops('edge_psi')": (lambda: T.AddSelfLoops("edge_psi")(two_way()), r"AddSelfLoops\('edge_psi'\)"),
    "dropout_edge": (lambda: dropped(two_way(), force_undirected=True), "dropout_edge"),
    "RandomLinkSplit": (lambda: T.RandomLinkSplit(is_undirected=True)(two_way())[0], "RandomLinkSplit"),
    "to_bidirectional": (lambda: bidirectional(one_way()), "to_bidirectional"),
    "sort_by": (lambda: (d := two_way()).update({"edge_index": EdgeIndex(d.edge_index).sort_by("col")[0]}), "sort_by"),
}
HARMLESS = {
    "Batch": lambda data: Batch.from_data_list([data, two_way()]),
    "sort": lambda data: data.sort(),
    "subgraph": lambda data: data.subgraph(torch.tensor([7, 1, 0, 4, 3, 2])),
    "k_hop_subgraph": hop,
    "dropout_edge": dropped,
    "ToSparseTensor": through_sparse,
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", CAUGHT)
def test_corrupting_utilities_are_caught_and_named(name):
    corrupt, cause = CAUGHT[name]
    data = corrupt()
    with pytest.raises(ValueError, match=cause):
        validate(data)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_utilities_keep_a_field_synchronized(name):
    data = HARMLESS[name](two_way())
    assert data.num_edges > 0
    validate(data, synchronized="x", rtol=1e-5)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [(one_way, "reordered"), (lambda: two_way().sort(sort_by_row=False), "opposite convention")],
    ids=["one-way edges", "sorted by target"],
)
def test_a_reordering_that_leaves_a_valid_potential_needs_a_field_to_show(graph, cause):
    data = graph().coalesce()
    validate(data)
    with pytest.raises(ValueError, match=cause):
        validate(data, synchronized="x")


@pytest.mark.parametrize("move", [T.RandomRotate((40, 50)), T.RandomFlip(0, p=1)])
def test_moving_pos_without_basis_is_undetectable_because_the_potential_is_untouched(move):
    data = transforms.KNNGraph(3)(Data(pos=torch.randn(8, 3), basis=get_group("SO3").sample(8)))
    moved = move(data)
    validate(moved)
    assert torch.equal(moved.edge_psi, from_basis(moved.edge_index, moved.basis))
    assert not torch.allclose(to_local(moved.pos, moved.basis), to_local(data.pos, data.basis), atol=0.1)


def test_normalize_features_is_undetectable_because_any_numbers_are_features():
    data = T.NormalizeFeatures()(two_way())
    validate(data)
    with pytest.raises(ValueError, match="not synchronized"):
        validate(data, synchronized="x")
