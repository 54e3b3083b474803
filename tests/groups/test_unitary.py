"""The unitary groups against plain complex arithmetic."""

import pytest
import torch
from torch_geometric.data import Data

from torsor_pyg import nn, potentials as P, transforms as T
from torsor_pyg.groups import get_group
from torsor_pyg.potentials import from_complex, to_complex
from torsor_pyg.reps import Rep

from ..helpers import relative_error

pytestmark = pytest.mark.usefixtures("float64")
NAMES = ["U1", "U3", "SU2", "SU3"]
EDGE = torch.tensor([[0], [1]])


def noise(*shape):
    return torch.randn(*shape, dtype=torch.complex128)


@pytest.mark.parametrize("name", NAMES)
def test_samples_are_unitary_and_have_the_haar_measures_traces(name):
    u = to_complex(get_group(name).sample(20_000))
    trace = u.diagonal(dim1=1, dim2=2).sum(1)
    assert (u @ u.mH - torch.eye(u.size(1))).abs().max() < 1e-12
    assert trace.abs().square().mean() == pytest.approx(1, abs=0.04)
    assert abs(u.det().mean() - int(name.startswith("S"))) < (1e-12 if name.startswith("S") else 0.02)
    # The cube holds an invariant only in SU(3): the determinant.
    assert abs((trace**3).mean() - int(name == "SU3")) < 0.1


def test_the_layout_and_the_algebras_basis_are_pinned():
    assert from_complex(torch.tensor([[1 + 2j, 3], [0, 4j]])).tolist() == [
        [1, -2, 3, 0],
        [2, 1, 0, 3],
        [0, 0, 0, -4],
        [0, 0, 4, 0],
    ]
    pauli = torch.tensor([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    torch.testing.assert_close(to_complex(torch.eye(3), "SU2:1xadjoint")[:, 0], 1j * pauli / 2**0.5)
    eighth = to_complex(get_group("SU3").algebra()[7])
    torch.testing.assert_close(eighth, 1j * torch.diag(torch.tensor([1.0, 1, -2])) / 6**0.5)


@pytest.mark.parametrize("name", NAMES)
def test_features_turn_as_their_complex_values_do(name):
    group = get_group(name)
    g = group.sample(5)
    u = to_complex(g)[:, None]
    size = u.size(-1)
    vectors = noise(5, 2, size)
    matrices = noise(5, 2, size, size)
    skew = matrices - matrices.mH
    if name.startswith("S"):
        skew = skew - skew.diagonal(dim1=2, dim2=3).mean(2)[..., None, None] * torch.eye(size)
    cases = [
        ("2xstandard", vectors, (u @ vectors[..., None])[..., 0]),
        ("2xadjoint", skew, u @ skew @ u.mH),
        ("2xmatrix", matrices, u @ matrices @ u.mH),
    ]
    for terms, before, after in cases:
        rep = Rep(f"{name}:{terms}")
        torch.testing.assert_close(to_complex(rep.act(g, from_complex(before, rep)), rep), after)


@pytest.mark.parametrize("irreps", ["SU3:4xtrivial+4xadjoint", "SU3:2xmatrix", "U3:4xtrivial+8xadjoint"])
def test_the_matrix_product_serves_su3(irreps):
    a, b = noise(2, 5, 2, 3, 3)
    product = nn.MatrixProduct(irreps)(from_complex(a, irreps), from_complex(b, irreps))
    torch.testing.assert_close(to_complex(product, irreps), a @ b)


@pytest.mark.parametrize("name", NAMES)
def test_no_element_is_nearer_than_the_projection(name):
    group = get_group(name)
    matrices = torch.cat(
        [torch.randn(60, group.dim, group.dim), torch.zeros(1, group.dim, group.dim), -group.identity(1)]
    )
    nearest = group.project(matrices)
    assert group.distance(nearest).max() < 1e-12
    steps = torch.linalg.matrix_exp(1e-3 * torch.cat([group.algebra(), -group.algebra()]))
    rivals = torch.cat([group.sample(3000).expand(62, -1, -1, -1), nearest[:, None] @ steps], 1)
    assert (torch.einsum("mij,mrij->mr", matrices, rivals - nearest[:, None]) < 1e-12).all()


@pytest.mark.parametrize("name", ["U2", "SU3"])
def test_the_projection_has_derivatives_also_on_the_group(name):
    group = get_group(name)
    for spread in (0, 0.2):
        matrix = (group.sample(1) + spread * torch.randn(1, group.dim, group.dim)).requires_grad_()
        assert torch.autograd.gradcheck(group.project, matrix, fast_mode=True)
        assert torch.autograd.gradgradcheck(group.project, matrix, fast_mode=True)


@pytest.mark.parametrize("name", NAMES)
def test_the_distance_is_exact_near_the_group(name):
    group = get_group(name)
    near = group.sample(20) + 1e-6 * torch.randn(20, group.dim, group.dim)
    assert relative_error(group.distance(near), torch.linalg.matrix_norm(near - group.project(near))) < 1e-4


def su3_edge(**attributes):
    return Data(edge_index=EDGE, edge_psi=get_group("SU3").sample(1), group="SU3", num_nodes=2).update(attributes)


@pytest.mark.parametrize(
    "call",
    [
        lambda: P.validate(su3_edge(edge_psi=noise(1, 3, 3))),
        lambda: P.validate(su3_edge(x=noise(2, 6), x_irreps="SU3:1xstandard")),
        lambda: P.validate(su3_edge(edge_weight=noise(1))),
        lambda: P.change_gauge(su3_edge(), noise(2, 3, 3)),
        lambda: P.from_poses(EDGE, noise(2, 3, 3), maps="world_to_node", group="SU3"),
        lambda: P.from_basis(EDGE, noise(2, 3, 3)),
        lambda: P.to_world(noise(2, 3), torch.eye(3).repeat(2, 1, 1)),
        lambda: T.ToUndirected()(Data(edge_index=EDGE, edge_psi=noise(1, 3, 3), num_nodes=2)),
        lambda: T.ProjectPotential()(su3_edge(edge_psi=noise(1, 3, 3))),
        lambda: T.RandomGauge()(su3_edge(x=noise(2, 3), x_irreps="SU3:1xstandard")),
        lambda: nn.TorsorConv("SU3:1xstandard", "SU3:1xstandard")(noise(2, 3), EDGE, su3_edge().edge_psi),
        lambda: nn.TorsorConv("SU3:1xstandard", "SU3:1xstandard")(torch.ones(2, 6), EDGE, noise(1, 3, 3)),
        lambda: nn.TorsorAttention("1x0e", "1x0e", edge_dim=1)(torch.ones(2, 1), EDGE, torch.eye(3)[None], noise(1)),
        lambda: nn.LearnedPotential(3, "U1")(noise(2, 3), EDGE),
        lambda: Rep("U1:1xstandard").act(noise(1, 2, 2), torch.ones(1, 2)),
        lambda: get_group("U2").project(noise(4, 4)),
    ],
)
def test_complex_input_is_sent_to_the_conversion_and_never_to_a_cast(call):
    with pytest.raises(ValueError, match="from_complex") as error:
        call()
    assert "float" not in str(error.value)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: from_complex(torch.eye(2)), "complex tensor"),
        (lambda: from_complex(noise(5)), "None, None"),
        (lambda: from_complex(noise(5, 3), "SU3:2xstandard"), r"\[..., 2, 3\]"),
        (lambda: from_complex(noise(1, 3), "1x1o"), "U<n> or SU<n>"),
        (lambda: from_complex(noise(1, 2), "SU2:1xtrivial+1xstandard"), "each term apart"),
        (lambda: from_complex(torch.tensor([[[1 + 0j, 0], [0, -1]]]), "SU2:1xadjoint"), "by 1j"),
        (lambda: from_complex(noise(1, 2, 2), "SU2:1xtrivial+1xadjoint"), "'matrix' holds any"),
        (lambda: to_complex(torch.diag(torch.tensor([1.0, -1]))), "no complex ones"),
        (lambda: to_complex(torch.eye(3)), "no complex ones"),
    ],
)
def test_a_conversion_that_would_lose_something_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
