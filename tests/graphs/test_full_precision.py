"""Geometry in float32 agrees with float64, whatever TF32 or autocast say."""

import pytest
import torch
from torch_geometric.data import Data

from torsor_pyg import potentials as P, sync, transforms as T
from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import refine
from torsor_pyg.render import view_graph

from ..helpers import random_graph, relative_error
from ..tf32 import LOW_PRECISION


def everything(data):
    return torch.cat([data[key].flatten() for key in ("edge_psi", "sensor_frame", "basis", "gauge")])


def walks(data):
    """Each edge there and back, and there again."""
    source, target = data.edge_index
    return torch.stack([source, target, source, target], 1)


def slope(data):
    poses = data.basis.clone().requires_grad_()
    psi = P.from_basis(data.edge_index, poses[:, :, :2], group="O2")
    return torch.autograd.grad(psi, poses, data.edge_psi[:, :2, :2])[0]


OPERATIONS = {
    "RandomGauge": lambda data: everything(T.RandomGauge()(T.RandomGauge()(data))),
    "change_gauge": lambda data: everything(P.change_gauge(data, data.basis)),
    "fix_gauge": lambda data: everything(P.fix_gauge(data)),
    "find_gauge": lambda data: P.find_gauge(data, T.RandomGauge()(data)),
    "from_poses": lambda data: P.from_poses(data.edge_index, data.basis, maps="world_to_node"),
    "from_basis": lambda data: P.from_basis(data.edge_index, data.basis),
    "tangent planes": lambda data: P.from_basis(data.edge_index, data.basis[:, :, :2], group="O2"),
    "their gradient": slope,
    "from_axis_angle": lambda data: P.from_axis_angle(data.pos),
    "from_quaternions": lambda data: P.from_quaternions(data.basis.flatten(1)[:, :4], order="xyzw"),
    "transport": lambda data: P.transport(data, walks(data)),
    "holonomy": lambda data: P.holonomy(data, torch.arange(6)),
    "to_local": lambda data: P.to_local(data.pos, data.basis[:, :, :2]),
    "to_world": lambda data: P.to_world(data.sensor_frame, data.basis),
    "connection_laplacian": lambda data: P.connection_laplacian(data, "1x1o+1x2e").to_dense(),
    "view_graph": lambda data: view_graph(data.basis).edge_psi,
    "Synchronize": lambda data: T.Synchronize()(data).edge_psi,
    "PerturbPotential": lambda data: T.PerturbPotential(0.1)(data).edge_psi,
    "EdgeDirection": lambda data: T.EdgeDirection(2)(data).edge_dir,
    "smooth": lambda data: sync.smooth(data, data.pos, "1x1o"),
    "project": lambda data: get_group("SO3").project(data.basis + 0.3 * data.sensor_frame),
    "refine": lambda data: refine(get_group("SO3"), data.basis),
}


@pytest.mark.slow
@pytest.mark.parametrize("setting", LOW_PRECISION)
@pytest.mark.parametrize("name", OPERATIONS)
def test_results_are_within_rounding_of_float64(name, setting):
    group = get_group("SO3")
    pairs = torch.triu_indices(6, 6, 1)
    precise = T.ToUndirected()(Data(edge_index=pairs, edge_psi=group.sample(15, dtype=torch.float64), num_nodes=6))
    precise.basis, precise.sensor_frame = group.sample(12, dtype=torch.float64).split(6)
    precise.pos = torch.randn(6, 3, dtype=torch.float64)
    data = precise.clone().apply(lambda value: value.float() if value.is_floating_point() else value)

    torch.manual_seed(1)
    expected = OPERATIONS[name](precise)
    torch.manual_seed(1)
    with setting():
        result = OPERATIONS[name](data)
    assert result.dtype == torch.float32
    assert relative_error(result.double(), expected) < 2e-6


@pytest.mark.parametrize("setting", LOW_PRECISION)
def test_the_checks_see_no_error_that_is_not_there(setting):
    data = random_graph(irreps="2x0e", nodes=1000, pairs=3000, flat=True)
    with setting():
        P.validate(data)
        assert P.is_flat(data, atol=1e-5)
        assert get_group("SO3").distance(data.edge_psi).max() < 1e-6


@pytest.mark.parametrize("setting", LOW_PRECISION)
@pytest.mark.parametrize("name", ["C1024", "Ico"])
def test_a_finite_group_tells_its_closest_elements_apart(name, setting):
    group = get_group(name)
    elements = group.elements.float()
    with setting():
        assert group.index(elements).tolist() == list(range(len(elements)))
        assert group.index(elements[5]) == 5
