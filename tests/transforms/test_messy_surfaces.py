"""A surface is what it looks like, whatever its file makes of it."""

import math

import pytest
import torch
import trimesh
from torch.nn.functional import normalize
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import RandomRotate

from torsor_pyg.groups import get_group
from torsor_pyg.models import HeatNet
from torsor_pyg.nn import Diffusion
from torsor_pyg.potentials import to_local, to_world, validate
from torsor_pyg.transforms import Coarsen, PrepareSurface, RandomGauge, SurfaceLaplacian, TangentFrames, coarse_levels

from ..helpers import relative_error
from ..surfaces import joined, moved, soup, sphere

pytestmark = pytest.mark.usefixtures("float64")


def eigenvalues(data):
    return data.laplacian["eigenvalues"][0]


def placed(mesh, shift=(0.0, 0, 0), scale=1.0, flip=False):
    return Data(pos=scale * mesh.pos + torch.tensor(shift), face=mesh.face.flip(0) if flip else mesh.face)


def cube():
    box = trimesh.creation.box()
    return Data(pos=torch.tensor(box.vertices), face=torch.tensor(box.faces).T)


def test_a_soup_is_its_mesh_and_answers_for_each_of_its_own_vertices():
    mesh = sphere(2)
    origin = mesh.face.T.flatten()
    pieces = soup(mesh)
    pieces.pos = pieces.pos + 1e-8 * torch.randn(960, 3)
    kind = "SO2:1x0+1x1"
    prepare = SurfaceLaplacian(kind, modes=4)
    whole = prepare(TangentFrames()(mesh))
    data = prepare(RandomGauge()(TangentFrames()(pieces)))
    validate(data)
    assert eigenvalues(data)[:4].tolist() == pytest.approx([0, 2, 2, 2], abs=0.01)
    assert coarse_levels(Coarsen(6)(data))[-1].num_nodes == 1
    torch.testing.assert_close(data.normal, whole.normal[origin], atol=1e-5, rtol=0)
    torch.testing.assert_close(origin.bincount(data.area), whole.area, atol=1e-6, rtol=0)

    def diffused(graph):
        arrows = to_local(graph.pos.roll(1, 1) + 1, graph.basis)
        out = Diffusion(kind)(torch.cat([graph.pos[:, :1], arrows], 1), graph)
        return torch.cat([out[:, :1], to_world(out[:, 1:], graph.basis)], 1)

    assert relative_error(diffused(data), diffused(whole)[origin]) < 1e-5


def test_the_graphs_of_a_batch_are_not_joined_to_each_other():
    data = TangentFrames()(Batch.from_data_list([soup(sphere(0))] * 2))
    assert torch.equal(*data.batch[data.edge_index]) and data.num_edges == 2 * (60 + 2 * 48)


@pytest.mark.parametrize("form", [lambda mesh: mesh, soup])
def test_each_body_faces_outwards_and_a_cavity_inwards(form):
    ball = sphere(1)
    bodies = {
        "alone": (placed(ball), 1),
        "mirrored": (placed(ball, (3.0, 0, 0), 0.9, flip=True), 1),
        "poking in": (placed(ball, (0, 0.9, 0), 0.3, flip=True), 1),
        "cavity": (placed(ball, scale=0.4, flip=True), -1),
        "cavity of the mirrored": (placed(ball, (3.0, 0, 0), 0.4), -1),
    }
    data = TangentFrames()(moved(form(joined(*(body for body, _ in bodies.values())))))
    pos = data.pos.view(5, -1, 3)
    sides = (data.normal.view(5, -1, 3) * normalize(pos - pos.mean(1, keepdim=True), dim=2)).sum(2)
    assert sides.round().tolist() == [[side] * pos.size(1) for _, side in bodies.values()]


def test_closed_bodies_that_touch_stay_apart():
    data = TangentFrames()(joined(cube(), placed(cube(), (1.0, 0, 0), flip=True)))
    torch.testing.assert_close(data.normal, normalize(cube().pos).repeat(2, 1))


def test_repeated_points_change_no_area_and_add_no_edges_among_the_others():
    cloud = sphere(2).pos
    prepare = SurfaceLaplacian(modes=4)
    once = prepare(TangentFrames()(Data(pos=cloud)))
    heaped = prepare(TangentFrames()(Data(pos=torch.cat([cloud, cloud, cloud[:1].expand(1000, 3)]))))
    assert heaped.num_edges == once.num_edges + 2 * 1162
    assert heaped.area.sum() == pytest.approx(once.area.sum())
    torch.testing.assert_close(eigenvalues(heaped), eigenvalues(once))


def test_an_outlier_claims_little_of_a_clouds_area():
    data = SurfaceLaplacian(modes=0)(Data(pos=torch.cat([sphere(2).pos, torch.tensor([[20.0, 0, 0]])])))
    assert float(data.area.sum()) == pytest.approx(4 * math.pi, rel=0.1)


@pytest.mark.parametrize("rolled", [False, True])
def test_a_grid_of_points_has_its_area_in_any_pose(rolled):
    u, v = torch.cartesian_prod(torch.linspace(0, 1, 16), torch.linspace(0, 1, 11)).T
    pos = torch.stack([u.sin(), v, u.cos()] if rolled else [u, v, 0 * u], 1)
    data = SurfaceLaplacian(modes=4)(moved(Data(pos=pos)).apply(lambda points: points.float()))
    assert data.area.sum() == pytest.approx(1, abs=0.02)
    assert (eigenvalues(data) / math.pi**2).tolist() == pytest.approx([0, 1, 1, 2], abs=0.05)


def test_heat_stays_on_each_of_more_pieces_than_there_are_modes():
    crumbs = joined(sphere(1), *(placed(sphere(0), (2.0 + number, 0, 0), 0.01) for number in range(20)))
    data = SurfaceLaplacian(modes=8)(Batch.from_data_list([sphere(0), crumbs]))
    x = torch.cat([torch.ones(54), torch.arange(20).repeat_interleave(12)])[:, None]
    torch.testing.assert_close(Diffusion("1x0e")(x, data), x)
    assert data.laplacian["eigenvalues"][1, :3].tolist() == pytest.approx([2, 2, 2], abs=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_crumbs_slivers_and_faces_with_no_area_give_an_answer_and_gradients(dtype):
    specks = Data(pos=3 * torch.randn(20, 1, 3).add(1e-3 * torch.randn(20, 3, 3)).flatten(0, 1))
    specks.face = torch.arange(60).view(20, 3).T
    wire = Data(pos=torch.arange(6.0)[:, None] * torch.ones(3), face=torch.tensor([[0, 1, 2], [1, 2, 3], [4, 4, 4]]).T)
    mesh = joined(sphere(1), specks, wire).apply(lambda pos: pos.to(dtype), "pos")
    model = HeatNet(None, "SO2:2x0+1x1", hidden_channels=8, vectors=2, num_layers=1).to(dtype)
    out = model(PrepareSurface(model.irreps_out, modes=12)(mesh))
    out.square().sum().backward()
    assert out.shape == (108, 4) and 0.01 < out.abs().max() < 100
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_rounding_turns_no_normal_at_a_sliver_or_on_a_sheet_with_two_sides():
    mesh = cube()
    a, b = mesh.face[:2, 0].tolist()
    sliver = torch.cat([mesh.pos, (0.3 * mesh.pos[a] + 0.7 * mesh.pos[b])[None]])
    mesh = Data(pos=sliver, face=torch.cat([mesh.face, torch.tensor([[a], [8], [b]])], 1))
    square = torch.tensor([[0.0, 0, 2], [1, 0, 2], [1, 1, 2], [0, 1, 2]])
    mesh = joined(mesh, Data(pos=square, face=torch.tensor([[0, 1, 2], [0, 2, 3], [1, 0, 3], [1, 3, 2]]).T))
    expected = TangentFrames()(mesh).normal
    for turn in get_group("SO3").sample(5):
        turned = TangentFrames()(Data(pos=mesh.pos.float() @ turn.float(), face=mesh.face))
        torch.testing.assert_close(turned.normal.double(), expected @ turn, atol=1e-4, rtol=0)


def test_a_cloud_that_was_turned_without_its_normals_is_refused():
    cloud = Data(pos=sphere(2).pos, normal=sphere(2).pos)
    with pytest.raises(ValueError, match="normal does not fit pos"):
        TangentFrames()(RandomRotate((40, 40))(cloud))


def test_a_bare_cloud_is_prepared_facing_outwards():
    ring = trimesh.creation.torus(1, 0.4, 24, 12)
    data = PrepareSurface(modes=4)(Data(pos=torch.tensor(ring.vertices)))
    assert data.group == "SO2" and (data.normal * torch.tensor(ring.vertex_normals)).sum(1).min() > 0.9
