"""Line and cross fields, between tangent planes and the world."""

import pytest
import torch
import trimesh
from torch_geometric.data import Data

from torsor_pyg.plot import plot_vector_field
from torsor_pyg.potentials import to_local, to_world
from torsor_pyg.transforms import RandomGauge, TangentFrames

pytestmark = pytest.mark.usefixtures("float64")
PLANE = torch.tensor([[[1.0, 0], [0, 1], [0, 0]]], dtype=torch.float64)


def ball(irreps, width=2):
    mesh = trimesh.creation.icosphere(1)
    data = TangentFrames()(Data(pos=torch.tensor(mesh.vertices), face=torch.tensor(mesh.faces.T)))
    return data.update({"x": torch.randn(42, width), "x_irreps": irreps, "group": irreps.partition(":")[0]})


def test_a_cross_has_its_four_arms():
    arms = to_world(torch.tensor([[-(2**0.5), 0]]), PLANE, "SO2:1x4")
    torch.testing.assert_close(arms[0, 0], torch.tensor([[1.0, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]))


@pytest.mark.parametrize("irreps", ["SO2:2x1", "SO2:2x2", "SO2:2x3", "SO2:2x4", "O2:2x4"])
def test_no_gauge_changes_the_directions_and_any_one_leads_back(irreps):
    data = ball(irreps, 4)
    gauged = RandomGauge()(data)
    world = to_world(data.x, data.basis, irreps)
    assert world.shape == (42, 2, int(irreps[-1]), 3)
    torch.testing.assert_close(to_world(gauged.x, gauged.basis, irreps), world)
    for directions in (world, *world.unbind(2)):
        torch.testing.assert_close(to_local(directions, gauged.basis, irreps), gauged.x)


def test_a_zero_of_the_field_has_a_finite_gradient():
    x = torch.zeros(1, 2, requires_grad=True)
    back = to_local(to_world(x, PLANE, "SO2:1x4"), PLANE, "SO2:1x4")
    assert not back.any() and torch.autograd.grad(back.sum(), x)[0].isfinite().all()


def test_errors_lead_to_the_type_and_not_away_from_it():
    with pytest.raises(ValueError, match="one frequency at a time"):
        to_world(torch.ones(1, 3), PLANE, "SO2:1x0+1x4")
    with pytest.raises(ValueError, match="pass their irreps"):
        to_world(torch.ones(1, 4), PLANE)
    with pytest.raises(ValueError, match="a direction for each channel"):
        to_local(torch.ones(1, 3), PLANE, "SO2:2x4")


def test_a_cross_field_is_drawn_alike_in_every_gauge():
    data = ball("SO2:1x4")
    gauged = RandomGauge()(data)
    figures = plot_vector_field(data, data.x.clone(), irreps="SO2:1x4"), plot_vector_field(gauged, gauged.x)
    named, declared = (figure.axes[0].collections[1] for figure in figures)
    assert named.N == 4 * plot_vector_field(data, data.x.clone()).axes[0].collections[1].N
    assert abs(named.U - declared.U).max() < 1e-9 and abs(named.V - declared.V).max() < 1e-9
