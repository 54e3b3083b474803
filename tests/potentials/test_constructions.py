"""The paper's objects: gauges, paths, flatness, equivalence, the Laplacian and its sections."""

import math

import pytest
import torch
from torch_geometric.data import Batch, Data

from torsor_pyg import potentials as P
from torsor_pyg.groups import get_group
from torsor_pyg.nn import FrustrationLoss
from torsor_pyg.reps import Rep
from torsor_pyg.sync import least_frustrated
from torsor_pyg.transforms import AddSelfLoops, Coalesce, RandomGauge, ToUndirected

from ..helpers import CASES, assert_same_graph, random_graph, relative_error

pytestmark = pytest.mark.usefixtures("float64")
SO3 = get_group("SO3")


def ring(psi, **attributes):
    nodes = torch.arange(len(psi))
    return ToUndirected()(
        Data(edge_index=torch.stack([nodes, nodes.roll(-1)]), edge_psi=psi, num_nodes=len(psi), **attributes)
    )


def twisted_ring(nodes, angle):
    return RandomGauge()(ring(P.from_angles(torch.full((nodes,), angle / nodes))))


def test_changes_of_gauge_compose():
    data, (a, b) = random_graph(), SO3.sample(18).chunk(2)
    assert_same_graph(P.change_gauge(P.change_gauge(data, a), b), P.change_gauge(data, a @ b))
    with pytest.raises(ValueError, match="gauge of node 0 is not in SO3"):
        P.change_gauge(data, -a)


def test_transport_carries_a_section_along_any_walk_even_against_the_edges():
    psi = SO3.sample(3)
    data = Data(edge_index=torch.tensor([[0, 2, 2], [1, 1, 3]]), edge_psi=psi, num_nodes=4)
    assert relative_error(P.transport(data, [0, 1, 2, 3]), psi[2].T @ psi[1] @ psi[0].T) < 1e-12
    assert relative_error(P.transport(data, [[1, 0], [1, 1]]), torch.stack([psi[0], torch.eye(3)])) < 1e-12
    assert torch.equal(P.transport(data, [2]), torch.eye(3))
    with pytest.raises(ValueError, match="node 0 to 3, but no edge"):
        P.transport(data, [0, 3])
    with pytest.raises(ValueError, match="Coalesce"):
        P.transport(data.update({"edge_index": torch.tensor([[0, 1, 2], [1, 0, 3]])}), [0, 1])


def test_holonomy_is_conjugated_by_a_gauge():
    psi = SO3.sample(5)
    data, cycle = ring(psi), [0, 1, 2, 3, 4]
    gauged, turn = RandomGauge()(data), P.holonomy(data, cycle)
    assert relative_error(turn, torch.linalg.multi_dot(list(psi)).T) < 1e-12
    assert relative_error(P.holonomy(gauged, [*cycle, 0]), gauged.gauge[0].T @ turn @ gauged.gauge[0]) < 1e-12


@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_flatness(group, irreps):
    flat = Batch.from_data_list([random_graph(group, irreps, 40, 60, isolated=1, flat=True) for _ in range(2)])
    assert P.is_flat(flat) and P.is_flat(random_graph(group, irreps, 30, 29))
    assert P.is_flat(flat.clone().update({"edge_psi": flat.edge_psi.half()}))
    assert not P.is_flat(random_graph(group, irreps))
    assert relative_error(P.fix_gauge(flat).edge_psi, get_group(group).identity(240)) < 1e-12


def test_a_small_twist_is_not_flat():
    assert not P.is_flat(twisted_ring(50, 0.01)) and P.is_flat(twisted_ring(50, 0.01), atol=0.02)


def test_fixing_the_gauge_leaves_identities_on_a_tree_and_moves_the_features():
    data = Coalesce()(random_graph(nodes=30, pairs=50, isolated=1))
    fixed = P.fix_gauge(data)
    assert ((fixed.edge_psi - torch.eye(3)).abs().amax((1, 2)) < 1e-12).sum() == 2 * 29
    assert_same_graph(fixed, P.change_gauge(data, fixed.gauge))
    assert torch.equal(fixed.gauge[[0, 30]], SO3.identity(2))


def test_rounding_does_not_build_up_along_a_long_path():
    nodes, step = torch.arange(70_000), SO3.sample(1).round(decimals=4).float()
    data = Data(edge_index=torch.stack([nodes[:-1], nodes[1:]]), edge_psi=step.expand(69_999, 3, 3), num_nodes=70_000)
    fixed = P.fix_gauge(data)
    assert (
        P.is_flat(data)
        and SO3.distance(fixed.gauge).max() < 1e-6
        and (fixed.edge_psi - torch.eye(3)).abs().max() < 1e-3
    )


def block_potential(group, *angles):
    """Holonomies that commute with much, so that the gauge is far from unique."""
    dim = get_group(group).dim
    psi = get_group(group).identity(4)
    for i, angle in enumerate(angles):
        psi[0, 2 * i : 2 * i + 2, 2 * i : 2 * i + 2] = P.from_angles(torch.tensor(angle))
    assert 2 * len(angles) <= dim
    return ring(psi, group=group)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        *(lambda case=case: random_graph(*case, isolated=1) for case in CASES),
        lambda: Batch.from_data_list([random_graph(), random_graph(flat=True), random_graph(nodes=5, pairs=4)]),
        lambda: block_potential("SO3", math.pi),
        lambda: block_potential("SO4", 1.0),
        lambda: block_potential("O4", 1.0, 1.0),
    ],
)
def test_the_gauge_between_equivalent_potentials_is_found(build):
    data = RandomGauge()(build())
    other = RandomGauge()(data)
    assert relative_error(P.change_gauge(data, P.find_gauge(data, other)).edge_psi, other.edge_psi) < 1e-9
    other.edge_psi = other.edge_psi.round(decimals=5)
    assert relative_error(P.change_gauge(data, P.find_gauge(data, other)).edge_psi, other.edge_psi) < 1e-3


def test_potentials_that_are_not_equivalent():
    assert P.find_gauge(twisted_ring(6, 1.0), twisted_ring(6, 1.01)) is None
    assert P.find_gauge(block_potential("SO2", 1.0), block_potential("SO2", -1.0)) is None
    assert P.find_gauge(block_potential("O2", 1.0), block_potential("O2", -1.0)) is not None
    with pytest.raises(ValueError, match="same edges"):
        P.find_gauge(random_graph(), random_graph())


@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_the_laplacians_quadratic_form_is_the_frustration(group, irreps):
    data = AddSelfLoops()(random_graph(group, irreps, isolated=1))
    laplacian, f = P.connection_laplacian(data), data.x.flatten()
    total = FrustrationLoss(irreps, reduction="sum")(
        data.x, data.edge_index, data.edge_psi, edge_weight=data.edge_weight
    )
    dense = laplacian.to_dense()
    assert laplacian.is_sparse and relative_error(dense.T, dense) < 1e-12
    assert relative_error(f @ dense @ f, total / 2) < 1e-12
    scale = dense.diagonal().rsqrt().nan_to_num(posinf=0)
    assert (
        relative_error(P.connection_laplacian(data, normalize=True).to_dense(), scale[:, None] * dense * scale) < 1e-12
    )


def test_the_laplacian_needs_both_directions_and_a_type_of_the_group():
    data = random_graph(nodes=9, pairs=8)
    with pytest.raises(ValueError, match="ToUndirected"):
        P.connection_laplacian(data.edge_subgraph(torch.arange(15)))
    with pytest.raises(ValueError, match="lies in SO3"):
        P.connection_laplacian(data, "SO2:1x1")


@pytest.mark.parametrize(
    ("build", "irreps", "count"),
    [
        (lambda: random_graph(flat=True), "2x0e+1x1o+1x2e", 10),
        (lambda: random_graph(isolated=1), "2x0e+1x1o", 2 + 5),
        (random_graph, "1x1o", 0),
        (lambda: RandomGauge()(block_potential("SO3", 1.0)), "2x1o+1x2e", 3),
        (lambda: twisted_ring(7, math.pi), "SO2:1x1+1x2", 2),
    ],
)
def test_global_sections_are_an_orthonormal_basis_of_the_laplacians_null_space(build, irreps, count):
    data = build()
    sections, laplacian = P.global_sections(data, irreps), P.connection_laplacian(data, irreps).to_dense()
    assert sections.shape == (count, data.num_nodes, Rep(irreps).dim)
    assert (torch.linalg.eigvalsh(laplacian) < 1e-9).sum() == count
    basis = sections.flatten(1)
    torch.testing.assert_close(basis @ basis.T, torch.eye(count))
    torch.testing.assert_close(basis @ laplacian, torch.zeros_like(basis))


@pytest.mark.parametrize("nodes", [5, 2000])
def test_the_least_frustration_of_a_twisted_ring(nodes):
    ring = twisted_ring(nodes, 2.0)
    assert least_frustrated(ring, "SO2:1x1").frustration.item() == pytest.approx(1 - math.cos(2 / nodes), rel=1e-6)
    assert least_frustrated(ring, "SO2:1x0+1x1").frustration < 1e-12


def test_the_least_frustration_is_reached_by_the_lowest_eigenvector():
    data = random_graph(irreps="1x1o", nodes=250, pairs=900)
    degree = P.connection_laplacian(data).to_dense().diagonal()
    lowest = torch.linalg.eigh(P.connection_laplacian(data, normalize=True).to_dense())[1][:, 0]
    field = (lowest * (degree.sum() / 3 / degree).sqrt()).view(-1, 3)
    eta = FrustrationLoss("1x1o")(field, data.edge_index, data.edge_psi, edge_weight=data.edge_weight)
    data.x = torch.zeros(251, 3)
    assert least_frustrated(data).frustration.item() == pytest.approx(float(eta), rel=1e-8)


def test_the_laplacian_of_very_many_edges_loses_nothing_to_rounding():
    count = 100_000
    data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]).repeat(1, count), num_nodes=2)
    data.edge_psi = torch.ones(2 * count, 1, 1, dtype=torch.float32)
    data.edge_weight = torch.full((2 * count,), 0.1, dtype=torch.float32)
    laplacian = P.connection_laplacian(data, "SO1:1xtrivial").to_dense()
    torch.testing.assert_close(laplacian, torch.tensor([[1e4, -1e4], [-1e4, 1e4]], dtype=torch.float32))
