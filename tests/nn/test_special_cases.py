"""The classical CNN, the G-CNN and the gauge CNN, as exact special cases of the edge-dependent kernels."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch_geometric.data import Data

from torsor_pyg import nn
from torsor_pyg.groups import get_group
from torsor_pyg.groups._base import embed
from torsor_pyg.potentials import from_angles, from_axis_angle, from_poses
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import EdgeDirection, RandomGauge

from ..helpers import relative_error

pytestmark = pytest.mark.usefixtures("float64")


def shifts(points):
    matrices = torch.eye(3).repeat(len(points), 1, 1)
    matrices[:, :2, 2] = points
    return matrices


def grid(height, width, group):
    """Pixels in row order at (x, y) = (column, row), each joined to its 3×3 block."""
    pos = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).double()
    edge_index = (torch.cdist(pos, pos, p=math.inf) <= 1).nonzero().T
    return Data(
        edge_index=edge_index,
        edge_psi=from_poses(edge_index, shifts(pos), maps="node_to_world", group=group),
        group=group,
    )


# ψ_uv is the translation by v - u, so the tap that reads the pixel at +offset has ψ = -offset.
TAPS = shifts(-torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2)).flip(1).double())


def test_a_grid_graph_reproduces_conv2d():
    image, weight, data = torch.randn(1, 2, 5, 6), torch.randn(3, 2, 3, 3), grid(5, 6, "R2")
    conv = nn.BiequivariantConv("C1:2xtrivial", "C1:3xtrivial", "R2", TAPS)
    conv.load_kernel(weight.flatten(2).permute(2, 0, 1))
    assert sum(p.numel() for p in conv.parameters()) == weight.numel()
    out = conv(image[0].flatten(1).T, data.edge_index, data.edge_psi)
    assert relative_error(out.T.reshape(1, 3, 5, 6), F.conv2d(image, weight, padding=1)) < 1e-10


def test_a_c4_graph_reproduces_a_p4_group_convolution():
    field, weight = torch.randn(2, 4, 5, 6), torch.randn(3, 2, 4, 3, 3)
    # Output orientation r uses the filter turned r times, in the plane and in its own orientations.
    bank = torch.stack([weight.roll(r, 2).rot90(-r, (3, 4)) for r in range(4)], 1).reshape(12, 8, 3, 3)
    expected = F.conv2d(field.view(1, 8, 5, 6), bank, padding=1)[0].flatten(1).T

    conv = nn.BiequivariantConv("C4:2xregular", "C4:3xregular", "SE2", TAPS)
    conv.load_kernel(bank.flatten(2).permute(2, 0, 1))
    assert sum(p.numel() for p in conv.parameters()) == weight.numel()
    data = grid(5, 6, "SE2").update({"x": field.view(8, 30).T, "x_irreps": "C4:2xregular", "gauge_group": "C4"})
    gauged = RandomGauge()(data)
    assert relative_error(conv(data.x, data.edge_index, data.edge_psi), expected) < 1e-10
    assert (
        relative_error(conv.irreps_out.act(gauged.gauge, conv(gauged.x, data.edge_index, gauged.edge_psi)), expected)
        < 1e-10
    )

    before = conv.kernel(TAPS)
    with pytest.raises(ValueError, match="do not obey"):
        conv.load_kernel(torch.randn(9, 12, 8))
    assert torch.equal(conv.kernel(TAPS), before)
    with pytest.raises(ValueError, match="outside the kernel's support"):
        conv(data.x, data.edge_index, data.edge_psi @ data.edge_psi)


def test_a_graph_on_the_icosahedrons_vertices_commutes_with_all_sixty_rotations():
    # Turn the group so that a five-fold axis is z. Each vertex's frame is the first element that takes z to it.
    upright = from_axis_angle(torch.tensor([math.atan2(1, (1 + 5**0.5) / 2), 0, 0]))
    elements = upright @ get_group("Ico").elements @ upright.T
    frames = elements[(torch.cdist(elements[:, :, 2], elements[:, :, 2]) < 1e-6).byte().argmax(1).unique()]
    edge_index = (frames[:, :, 2] @ frames[:, :, 2].T > 0.4).nonzero().T
    psi, rep = from_poses(edge_index, frames, maps="node_to_world"), Rep("C5:1xregular+2x1+1x0")
    assert (len(frames), len(psi)) == (12, 72)
    conv, x = nn.BiequivariantConv(rep, rep, "SO3", psi), torch.randn(12, rep.dim)

    def move(g, field):
        source = ((g.T @ frames)[:, :, 2] @ frames[:, :, 2].T).argmax(1)
        return rep.act((frames.mT @ g @ frames[source])[:, :2, :2], field[source])

    for g in elements:
        assert relative_error(conv(move(g, x), edge_index, psi), move(g, conv(x, edge_index, psi))) < 1e-10
    assert [tap.weight.numel() for tap in conv.taps] == [nn.Linear(rep, rep).weight.numel(), rep.dim**2]
    data = Data(x=x, x_irreps=rep, edge_index=edge_index, edge_psi=psi, gauge_group="C5")
    assert_gauge_equivariant(conv, data, rep, rtol=1e-10)


@pytest.mark.parametrize("irreps", ["D4:1xregular+1x1+1xsign", "Tet:1xstandard+1xtrivial"])
def test_under_the_full_gauge_group_a_kernel_of_psi_is_the_plain_layer(irreps):
    rep = Rep(irreps)
    conv, psi = nn.BiequivariantConv(rep, rep, rep.group, rep.group.elements), rep.group.elements
    assert sum(p.numel() for p in conv.parameters()) == nn.TorsorConv(rep, rep).lin.weight.numel()
    kernel = conv.kernel(psi)
    assert relative_error(kernel, kernel[0] @ rep.act(psi, torch.eye(rep.dim).expand(len(psi), -1, -1))) < 1e-10


def test_a_continuous_gauge_group_is_sent_to_the_steered_kernel():
    with pytest.raises(ValueError, match="SteerableConv"):
        nn.BiequivariantConv("SO2:1x1", "SO2:1x1", "SO3", embed(get_group("SO2").sample(1), 3))


def de_haan_basis(n, m, angle):
    """The solutions of the neighbour kernel's constraint from frequency n to m, in Gauge Equivariant Mesh CNNs."""

    def pair(k):
        return (k * angle).cos(), (k * angle).sin()

    if n == m == 0:
        return [torch.ones_like(angle)[:, None]]
    if n == 0 or m == 0:
        c, s = pair(n + m)
        return [torch.stack(rows, 1) for rows in ((c, s), (s, -c))]
    (cm, sm), (cp, sp) = pair(m - n), pair(m + n)
    return [
        torch.stack(rows, 1) for rows in ((cm, -sm, sm, cm), (sm, cm, -cm, sm), (cp, sp, sp, -cp), (-sp, cp, cp, sp))
    ]


@pytest.mark.parametrize(("n", "m"), list(itertools.product(range(3), repeat=2)))
def test_the_steered_kernel_spans_the_gauge_cnns_solutions(n, m):
    angle, dim = 6.3 * torch.rand(11), Rep(f"SO2:1x{n}").dim
    # One edge for each angle and each unit input, all from around the origin.
    pos = torch.cat([from_angles(angle)[:, :, 0].repeat_interleave(dim, 0), torch.zeros(11 * dim, 2)])
    edge_index = torch.arange(len(pos)).view(2, -1)
    data = EdgeDirection(4)(Data(pos=pos, basis=torch.eye(2).repeat(len(pos), 1, 1), edge_index=edge_index))
    conv = nn.SteerableConv(f"SO2:1x{n}", f"SO2:1x{m}", data.edge_dir_irreps)
    args = torch.eye(dim).repeat(22, 1), edge_index, torch.eye(2).repeat(11 * dim, 1, 1), data.edge_dir
    kernels = [
        torch.func.functional_call(conv, {"lin.weight": w}, args)[11 * dim :]
        for w in torch.eye(conv.lin.weight.numel())
    ]
    ours = torch.stack([kernel.view(11, dim, -1).mT.flatten() for kernel in kernels], 1)
    theirs = torch.stack([basis.flatten() for basis in de_haan_basis(n, m, angle)], 1)
    assert ours.shape == theirs.shape
    assert relative_error(ours @ torch.linalg.lstsq(ours, theirs).solution, theirs) < 1e-8


@pytest.mark.parametrize("step", [1e-3, 1e4])
def test_the_support_may_have_any_scale(step):
    support = shifts(step * TAPS[:, :2, 2])
    conv = nn.BiequivariantConv("C4:1xregular", "C4:1xregular", "SE2", support)
    assert sum(p.numel() for p in conv.parameters()) == 36 and conv.kernel(support).shape == (9, 4, 4)
    with pytest.raises(ValueError, match="outside"):
        conv.kernel(support @ support)
    with pytest.raises(ValueError, match="could be rounding"):
        nn.BiequivariantConv("C4:1xregular", "C4:1xregular", "SE2", shifts(1e-5 * TAPS[:, :2, 2]))
