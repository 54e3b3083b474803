"""Areas, the Laplacian, and diffusion in its modes."""

import math
import sys

import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Batch, Data

from torsor_pyg.nn import Diffusion, Gradient
from torsor_pyg.potentials import to_local, to_world
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import PrepareSurface, RandomGauge, SurfaceLaplacian, TangentFrames, _spectrum

from ..devices import SimulatedGpu
from ..helpers import relative_error
from ..surfaces import moved, sphere

pytestmark = pytest.mark.usefixtures("float64")
KIND = "SO2:1x0+1x1"


def prepared(mesh, modes=6):
    return SurfaceLaplacian(KIND, modes=modes)(TangentFrames()(mesh))


def lopsided():
    """A sphere whose vertices crowd towards one pole."""
    mesh = sphere(2)
    mesh.pos = torch.nn.functional.normalize(mesh.pos + torch.tensor([0.4, 0, 0]))
    return mesh


@pytest.mark.parametrize("mesh", [lambda: sphere(2), lopsided, lambda: Data(pos=sphere(2).pos, normal=sphere(2).pos)])
def test_however_a_sphere_is_sampled_its_harmonics_fade_at_their_known_rates(mesh):
    data, layer = prepared(mesh()), Diffusion(KIND)
    layer.log_time.data.fill_(math.log(0.5 / data.area.sum()))
    height = data.pos[:, 2:]
    gradient = to_local(torch.tensor([0.0, 0, 1]).expand(162, 3), data.basis)
    out = layer(torch.cat([1 + height, gradient], 1), data)
    assert data.area.sum() == pytest.approx(4 * math.pi, rel=0.04)
    assert relative_error(out[:, :1] - 1, math.exp(-2 * 0.5) * height) < 0.05
    assert relative_error(out[:, 1:], math.exp(-1 * 0.5) * gradient) < 0.05


def test_with_all_modes_it_is_the_exponential_of_a_laplacian_with_no_negative_weight():
    mesh = sphere(0)
    mesh.pos = torch.cat([mesh.pos * torch.tensor([6, 1, 0.5]), torch.zeros(1, 3)])  # Obtuse, and with a stray vertex.
    clean = SurfaceLaplacian(modes=0)(mesh)
    mesh.face = torch.cat([mesh.face, mesh.face[:, :1].flip(0), torch.tensor([[0], [1], [1]])], 1)
    data, layer, x = SurfaceLaplacian()(mesh), Diffusion("2x0e"), torch.randn(13, 2)
    torch.testing.assert_close(data.area, clean.area)
    assert (data.laplacian["edge_weight"] > 0).all() and data.area[12] == 0 and "modes" not in clean

    matrix = data.laplacian["diagonal"].diag()
    matrix[tuple(data.laplacian["edge_index"])] = -data.laplacian["edge_weight"]
    rate = matrix[:12, :12] / data.area[:12, None] * data.area.sum()
    expected = torch.stack([torch.matrix_exp(-t.exp() * rate) @ x[:12, c] for c, t in enumerate(layer.log_time)], 1)
    out = layer(x, data)[:12]
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), layer.log_time) for y in (out, expected)))


def test_no_gauge_motion_unit_or_solver_matters_though_the_cut_splits_a_repeated_eigenvalue(monkeypatch):
    mesh, layer = sphere(1), Diffusion(KIND)
    first = prepared(mesh)
    monkeypatch.setattr(_spectrum, "_DENSE", 0)
    second = SurfaceLaplacian(KIND, modes=6)(RandomGauge()(TangentFrames()(moved(mesh, scale=30))))
    turn = torch.linalg.lstsq(first.normal, second.normal).solution
    scalars, vectors = torch.randn(42, 1), torch.randn(42, 3)
    before = layer(torch.cat([scalars, to_local(vectors, first.basis)], 1), first)
    after = layer(torch.cat([scalars, to_local(vectors @ turn, second.basis)], 1), second)
    assert relative_error(after[:, :1], before[:, :1]) < 1e-5
    assert relative_error(to_world(after[:, 1:], second.basis), to_world(before[:, 1:], first.basis) @ turn) < 1e-5

    cloud = TangentFrames()(Data(pos=sphere(1, 0.03).pos, x=torch.randn(42, 3), x_irreps="O2:1xsign+1x1"))
    cloud = SurfaceLaplacian(cloud.x_irreps, modes=4)(cloud)
    assert_gauge_equivariant(lambda data: Diffusion(data.x_irreps)(data.x, data), cloud, cloud.x_irreps, trials=1)


def test_a_batch_is_its_graphs_and_waits_for_no_device():
    meshes = [sphere(0, 0.1), sphere(2, 0.02), sphere(0, 0.1)]
    each, together = [prepared(mesh, 3) for mesh in meshes], prepared(Batch.from_data_list(meshes), 3)
    torch.testing.assert_close(together.laplacian, Batch.from_data_list(each).laplacian)
    torch.testing.assert_close(together[1].laplacian, each[1].laplacian)
    layer, x = Diffusion("SO2:2x1+3x0"), torch.randn(186, 7)
    expected = torch.cat([layer(rows, data) for rows, data in zip(x.split([12, 162, 12]), each, strict=True)])
    with SimulatedGpu() as gpu:
        layer, x, together = (value.to(gpu.device) for value in (layer, x, together))
        with gpu.counting() as count:
            (out := layer(x, together)).sum().backward()
        assert count.waits == []
        torch.testing.assert_close(out.detach().cpu(), expected)


def test_lanczos_finds_every_copy_of_an_eigenvalue(monkeypatch):
    """A star of 12 equal arms repeats eigenvalues 11 times, which is more than a block holds."""
    arms = np.arange(1, 361).reshape(12, 30)
    links = sparse.coo_array((np.ones(360), (arms.ravel(), np.c_[np.zeros(12, int), arms[:, :-1]].ravel())), (361, 361))
    laplacian = sparse.csr_array(sparse.csgraph.laplacian(links + links.T))
    values, vectors = _spectrum.lowest_modes(laplacian, np.ones(361), np.zeros(361, int), 24)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(laplacian.toarray())[:24], atol=1e-9)
    np.testing.assert_allclose(laplacian @ vectors, vectors * values, atol=1e-7)


@pytest.mark.parametrize("mesh", [lopsided, lambda: Data(pos=sphere(2).pos)])
def test_the_gradient_of_a_coordinate_is_its_axis_in_the_tangent_plane(mesh):
    mesh = moved(mesh(), scale=7)
    data = RandomGauge()(PrepareSurface(modes=9)(Batch.from_data_list([mesh, moved(mesh, scale=0.1)])))
    layer = Gradient("SO2:3x0")
    assert layer.irreps_out == Rep("SO2:3x1")
    assert relative_error(layer(data.pos, data), data.basis.flatten(1)) < 0.05


def test_bad_input_is_named(monkeypatch):
    mesh = sphere(0)
    scalars = SurfaceLaplacian()(mesh)
    cases = [
        ("modes must be", lambda: SurfaceLaplacian(modes=-1)),
        ("finite floating-point", lambda: SurfaceLaplacian()(Data(pos=mesh.pos / 0))),
        ("three distinct", lambda: SurfaceLaplacian()(Data(pos=torch.ones(9, 3)))),
        ("on a line", lambda: SurfaceLaplacian()(Data(pos=torch.arange(9.0)[:, None].expand(9, 3)))),
        ("scalars on a surface", lambda: Gradient(KIND)),
        ("Apply PrepareSurface", lambda: Gradient("SO2:1x0")(torch.ones(12, 1), scalars)),
        ("a row for each node", lambda: Diffusion("1x0e")(torch.ones(5, 1), scalars)),
        ("TangentFrames first", lambda: SurfaceLaplacian(KIND)(mesh)),
        ("group is O2", lambda: SurfaceLaplacian(KIND)(TangentFrames("O2")(mesh))),
        ("Apply SurfaceLaplacian", lambda: Diffusion("1x0e")(torch.ones(12, 1), mesh)),
        ("none for the '1'", lambda: Diffusion(KIND)(torch.ones(12, 3), scalars)),
        (
            "last change",
            lambda: Diffusion("1x0e")(torch.ones(5, 1), scalars.subgraph(torch.arange(5))),
        ),
    ]
    for cause, call in cases:
        with pytest.raises(ValueError, match=cause):
            call()
    monkeypatch.setitem(sys.modules, "robust_laplacian", None)
    with pytest.raises(ImportError, match="pip install"):
        SurfaceLaplacian()(mesh)
