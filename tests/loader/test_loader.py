import pytest
import torch
import torch_geometric
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv

from torsor_pyg.loader import _neighbor_loader, neighbor_loader
from torsor_pyg.nn import TorsorConv
from torsor_pyg.potentials import validate
from torsor_pyg.transforms import Coalesce, RandomGauge

from ..helpers import random_graph, relative_error
from ..nn.test_with_pyg_and_torch import hetero_graph

IRREPS = "2x0e+2x1o+1x2e"
HAS_BACK_END = torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE
pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("ignore:Using 'NeighborSampler'")]


def test_with_all_neighbours_mini_batches_equal_the_full_batch():
    data = Coalesce()(random_graph(nodes=60, pairs=80, isolated=2))
    convs = [TorsorConv(IRREPS, IRREPS, root_weight=True, check="always") for _ in range(2)]

    def model(graph):
        edges = graph.edge_index, graph.edge_psi, graph.edge_weight
        return convs[1](convs[0](graph.x, *edges), *edges)

    loader = neighbor_loader(data, [-1, -1], batch_size=7)
    assert isinstance(loader, NeighborLoader) == bool(HAS_BACK_END)
    assert relative_error(torch.cat([model(batch)[: batch.batch_size] for batch in loader]), model(data)) < 1e-12


def test_the_same_on_a_heterogeneous_graph():
    data = Coalesce()(hetero_graph())
    convs = [
        HeteroConv({key: TorsorConv(IRREPS, IRREPS, root_weight=True) for key in data.edge_types}) for _ in range(2)
    ]

    def model(graph):
        edges = graph.edge_index_dict, graph.edge_psi_dict
        return convs[1](convs[0](graph.x_dict, *edges), *edges)["b"]

    outputs = [model(batch)[: batch["b"].batch_size] for batch in neighbor_loader(data, [-1, -1], "b", batch_size=3)]
    assert relative_error(torch.cat(outputs), model(data)) < 1e-12


@pytest.mark.slow
def test_sampled_batches_are_valid_and_cover_the_neighbours_evenly():
    data = Coalesce()(random_graph(nodes=12, pairs=60))
    drawn = []
    for batch in neighbor_loader(data, [2, 1], torch.zeros(300, dtype=torch.long), transform=RandomGauge()):
        validate(batch)
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert len(batch.e_id.unique()) == batch.num_edges == 4
        drawn += batch.e_id[batch.edge_index[1] == 0].tolist()
    counts = torch.tensor(drawn).bincount(minlength=data.num_edges)[data.edge_index[1] == 0]
    assert counts.min() > 0.7 * counts.double().mean()


def test_options_that_would_corrupt_or_be_ignored_are_refused():
    with pytest.raises(ValueError, match="without inverting"):
        neighbor_loader(random_graph(), [2], subgraph_type="bidirectional")
    if not HAS_BACK_END:
        with pytest.raises(ValueError, match="pyg-lib"):
            neighbor_loader(random_graph(), [2], disjoint=True)


def test_pygs_own_loader_is_used_where_it_has_a_back_end(monkeypatch):
    data = random_graph()
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SPARSE", True)
    monkeypatch.setattr(_neighbor_loader, "NeighborLoader", lambda *args, **kwargs: (args, kwargs))
    assert neighbor_loader(data, [3], disjoint=True) == ((data, [3], None), {"disjoint": True})
