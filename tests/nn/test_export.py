"""Models that leave Python: `torch.export` and `torch.jit.trace`."""

import io

import pytest
import torch
from torch.export import Dim
from torch_geometric.data import Batch
from torch_geometric.nn import global_mean_pool

from tests.helpers import random_graph, relative_error
from torsor_pyg import nn

TYPES = {"SO3": "3x0e+2x1o+1x2e", "C4": "C4:2xtrivial+2xregular"}


class Network(torch.nn.Module):
    def __init__(self, irreps, aligned):
        super().__init__()
        self.conv = nn.TorsorConv(irreps, irreps, root_weight=True, bias=True)
        steps = nn.BatchNorm, nn.NormActivation, nn.LayerNorm, nn.GatedActivation
        self.steps = torch.nn.Sequential(*(step(irreps) for step in steps))
        self.pool = nn.AlignedPool(irreps) if aligned else None
        self.invariants = nn.Invariants(irreps)

    def forward(self, x, edge_index, edge_psi, batch, ptr):
        x = self.steps(self.conv(x, edge_index, edge_psi))
        graphs = ptr.size(0) - 1
        if self.pool is None:
            return global_mean_pool(self.invariants(x), batch, graphs)
        return self.invariants(self.pool(x, edge_index, edge_psi, batch, graphs))


def arguments(group, *sizes):
    batch = Batch.from_data_list([random_graph(group, TYPES[group], nodes, pairs) for nodes, pairs in sizes])
    return batch.x, batch.edge_index, batch.edge_psi, batch.batch, batch.ptr


def assert_serves_other_sizes(program, model, group):
    for sizes in ([(1200, 5000), (3, 2), (40, 39), (7, 9)], [(2, 1), (2, 1)]):
        other = arguments(group, *sizes)
        assert relative_error(program(*other), model(*other)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("group", "aligned", "strict"), [("SO3", True, False), ("C4", False, True)])
def test_an_exported_model_takes_any_number_of_nodes_edges_and_graphs(group, aligned, strict):
    model = Network(TYPES[group], aligned)
    example = arguments(group, (9, 14), (5, 6), (4, 4))
    model(*example)
    model.eval()
    nodes = Dim("nodes")
    edges = Dim("edges")
    shapes = {0: nodes}, {1: edges}, {0: edges}, {0: nodes}, {0: Dim.DYNAMIC}
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes, strict=strict), file)
    assert_serves_other_sizes(torch.export.load(file).module(), model, group)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("group", TYPES)
def test_a_traced_model_takes_them_too(group):
    model = Network(TYPES[group], aligned=False).eval()
    assert_serves_other_sizes(torch.jit.trace(model, arguments(group, (9, 14), (5, 6))), model, group)
