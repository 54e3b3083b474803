"""On Apple's GPU, whole-graph operations give what they give on the CPU."""

import pytest
import torch
from torch.func import functional_call
from torch_geometric.data import Data

from torsor_pyg import potentials as P, sync, transforms as T
from torsor_pyg.groups import get_group
from torsor_pyg.nn import BiequivariantConv
from torsor_pyg.render import view_graph
from torsor_pyg.testing import assert_gauge_equivariant

from ..apple import AppleGPU
from ..helpers import random_graph

pytestmark = pytest.mark.slow


def surface(data):
    return T.TangentFrames(k=4)(Data(pos=data.x))


def passes_the_check(data):
    assert_gauge_equivariant(lambda x: 2 * x, data, "1x1o")
    return data.x


OPERATIONS = {
    "RandomGauge": lambda data: T.RandomGauge()(data).edge_psi,
    "finite gauges": lambda data: T.RandomGauge(group="C4")(data).x,
    "Coalesce": lambda data: T.Coalesce()(data).edge_psi,
    "PerturbPotential": lambda data: T.PerturbPotential(0.1, 0.2)(data).edge_psi,
    "ProjectPotential": lambda data: T.ProjectPotential()(data).edge_psi,
    "DropEdges": lambda data: T.DropEdges(keep_connected=True)(data).edge_psi,
    "SampleViews": lambda data: T.SampleViews(4)(data).edge_psi,
    "Synchronize": lambda data: T.Synchronize()(data).edge_psi,
    "TangentFrames": lambda data: surface(data).edge_psi,
    "KNNGraph": lambda data: T.KNNGraph(3)(Data(pos=data.x, basis=data.edge_psi[:9, :, :2])).edge_psi,
    "is_flat": lambda data: data.x * P.is_flat(data),
    "fix_gauge": lambda data: P.fix_gauge(data).edge_psi,
    "find_gauge": lambda data: P.find_gauge(data, T.RandomGauge()(data)),
    "global_sections": lambda data: P.global_sections(data, "1x0e"),
    "project": lambda data: get_group("Ico").project(data.edge_psi),
    "synchronize": lambda data: sync.synchronize(data, start=data.edge_psi[:9]).residuals,
    "smooth": lambda data: sync.smooth(data, strength=data.edge_weight[:1]),
    "least_frustrated": lambda data: sync.least_frustrated(data).frustration,
    "cycle_errors": lambda data: sync.cycle_errors(data).nan_to_num(),
    "view_graph": lambda data: view_graph(data.edge_psi[:5], neighbors=2).edge_psi,
    "assert_gauge_equivariant": passes_the_check,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_no_float64_reaches_the_device(name):
    data = random_graph(irreps="1x1o", pairs=20)
    torch.manual_seed(1)
    expected = OPERATIONS[name](data)
    with AppleGPU():
        torch.manual_seed(1)
        result = OPERATIONS[name](data.to("mps"))
        assert result.is_mps
        result = result.cpu()
    torch.testing.assert_close(result, expected)


def test_a_fault_is_diagnosed_there_too():
    data = random_graph()
    data.edge_psi[3] *= 2
    with AppleGPU(), pytest.raises(ValueError, match=r"edge 3 .* sum of several"):
        P.validate(data.to("mps"))


@pytest.mark.parametrize("group", ["C4", "Ico"])
def test_a_finite_groups_convolution_needs_no_float64(group):
    data = random_graph(group, f"{group}:2xtrivial")
    conv = BiequivariantConv("C1:2xtrivial", "C1:3xtrivial", group, get_group(group).elements)
    expected = conv(data.x, data.edge_index, data.edge_psi)
    with AppleGPU():
        data = data.to("mps")
        weights = {name: weight.detach().to("mps") for name, weight in conv.state_dict().items()}
        result = functional_call(conv, weights, (data.x, data.edge_index, data.edge_psi)).cpu()
    torch.testing.assert_close(result, expected)
