import math

import pytest
import torch
from torch.autograd import gradcheck
from torch_geometric.data import Data

from torsor_pyg.potentials import from_axis_angle
from torsor_pyg.sync import synchronize

from .graphs import complete, errors, measured

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "degrees", "robust"),
    [("SO3", 15, False), ("SO3", 0, False), ("SO2", 15, False), ("O2", 0, False), ("SO4", 15, False), ("SO3", 6, True)],
)
def test_gradients_match_finite_differences_even_without_noise(group, degrees, robust):
    data = measured(torch.tensor([[0, 1, 2, 0, 0, 3, 4], [1, 2, 0, 3, 1, 2, 5]]), 7, group, degrees)

    def solve(psi, weight):
        result = synchronize(data.clone().update({"edge_psi": psi, "edge_weight": weight}), robust=robust)
        return result.frames, result.cost

    inputs = data.edge_psi.clone().requires_grad_(), (torch.rand(14) + 0.5).requires_grad_()
    assert gradcheck(solve, inputs, fast_mode=True, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize(("group", "robust"), [("SO3", False), ("SO2", False), ("SE3", False), ("SO3", True)])
def test_residuals_have_gradients(group, robust):
    data = measured(*complete(4), group, 6)

    def solve(psi, weight):
        result = synchronize(data.clone().update({"edge_psi": psi, "edge_weight": weight}), robust=robust)
        return result.residuals

    inputs = data.edge_psi.clone().requires_grad_(), (torch.rand(12) + 0.5).requires_grad_()
    assert solve(*inputs).requires_grad
    assert gradcheck(solve, inputs, fast_mode=True, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize(("angle", "slope"), [(0, 0), (1e-9, 1), (1, 1), (math.pi - 1e-4, 1), (math.pi, 0)])
def test_a_residuals_slope_is_one_and_at_its_kinks_zero(angle, slope):
    angle = torch.tensor(float(angle), requires_grad=True)
    psi = from_axis_angle(torch.stack([angle * 0, angle])[:, None] * torch.tensor([0.6, 0, 0.8]))
    data = Data(edge_index=torch.tensor([[0, 0, 1, 1], [1, 1, 0, 0]]), edge_psi=torch.cat([psi, psi.mT]), num_nodes=2)
    data.edge_weight = torch.tensor([1.0, 0, 1, 0])  # The first measurement alone decides the frames.
    synchronize(data).residuals[1].backward()
    assert float(angle.grad) == pytest.approx(slope, abs=1e-6)


def test_gradients_of_whole_poses():
    data = measured(*complete(4), "SE3", 10)

    def solve(psi, weight):
        return synchronize(data.clone().update({"edge_psi": psi, "edge_weight": weight})).poses

    assert gradcheck(
        solve, (data.edge_psi.clone().requires_grad_(), (torch.rand(12) + 0.5).requires_grad_()), fast_mode=True
    )


def test_both_routes_give_one_gradient_and_refuse_a_second():
    data, probe = measured(*complete(30, 0.3), degrees=10), torch.randn(30, 3, 3)
    psi = data.edge_psi.requires_grad_()
    losses = [(synchronize(data, solver=solver).frames * probe).sum() for solver in ("direct", "iterative", "auto")]
    torch.testing.assert_close(*(torch.autograd.grad(loss, psi)[0] for loss in losses[:2]))
    with pytest.raises(ValueError, match="first derivatives only"):
        torch.autograd.grad(losses[2], psi, create_graph=True)


@pytest.mark.slow
def test_weights_learn_to_discount_planted_outliers():
    data = measured(*complete(12), degrees=1, outliers=0.2)
    logits = torch.zeros(66, requires_grad=True)
    optimizer, before = torch.optim.Adam([logits], 0.3), errors(synchronize(data).frames, data.truth).mean()
    for _ in range(50):
        data.edge_weight = logits.sigmoid().repeat(2)
        frames = synchronize(data).frames
        optimizer.zero_grad()
        (frames - data.truth).square().sum().log().backward()
        optimizer.step()
    wrong = data.wrong[:66]
    assert logits.sigmoid()[wrong].mean() < 0.1 * logits.sigmoid()[~wrong].mean()
    assert errors(frames.detach(), data.truth).mean() < before / 5
