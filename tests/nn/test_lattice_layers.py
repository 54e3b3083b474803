"""`RelationalConv` and `MatrixProduct`. The suite of laws tests their equivariance in every group."""

import pytest
import torch

from torsor_pyg import nn
from torsor_pyg.reps import Rep

from ..helpers import random_graph, relative_error, unfused

pytestmark = pytest.mark.usefixtures("float64")
IRREPS = "SO3:2x0+2x1"


@pytest.mark.parametrize("aggr", ["mean", "sum"])
@pytest.mark.parametrize("path", ["fused", "plain", "prepared"])
def test_each_type_of_edge_is_reduced_apart_and_has_its_own_matrix(aggr, path):
    data = random_graph("SO3", IRREPS, isolated=1)
    edge_type = torch.randint(3, (data.num_edges,))
    conv = nn.RelationalConv(IRREPS, IRREPS, 3, aggr=aggr)
    # One edge of a type, with no turn, shows that type's matrix.
    edges = torch.arange(8).repeat(2, 1)
    kernels = [conv(torch.eye(8), edges, torch.eye(3).repeat(8, 1, 1), torch.full((8,), r)) for r in range(3)]
    assert torch.linalg.matrix_rank(torch.stack(kernels).flatten(1)) == 3

    expected = torch.zeros(10, 8)
    source, target = data.edge_index
    for e, (u, v, r) in enumerate(zip(source, target, edge_type, strict=True)):
        total = data.edge_weight[(target == v) & (edge_type == r)].sum() if aggr == "mean" else 1
        carried = torch.cat([data.x[u, :2], (data.x[u, 2:].view(2, 3) @ data.edge_psi[e]).flatten()])
        expected[v] += data.edge_weight[e] / total * carried @ kernels[r]

    if path == "prepared":
        graph = nn.PreparedGraph(data.edge_index, data.edge_psi, IRREPS, 10, edge_weight=data.edge_weight)
        out = conv(data.x, graph, edge_type=edge_type)
    else:
        out = (conv if path == "fused" else unfused(conv))(
            data.x, data.edge_index, data.edge_psi, edge_type, data.edge_weight
        )
    assert relative_error(out, expected) < 1e-12


@pytest.mark.parametrize(
    ("edge_type", "cause"),
    [
        (None, "edge_type is missing"),
        (torch.tensor([0.0]), "as int64"),
        (torch.tensor([0, 1]), "each of the 1 edges"),
        (torch.tensor([2]), "from 0 to 1"),
        (torch.tensor([-1]), "from 0 to 1"),
    ],
)
def test_bad_types_of_edge_are_refused(edge_type, cause):
    with pytest.raises(ValueError, match=cause):
        nn.RelationalConv("1x0e", "1x0e", 2)(torch.ones(2, 1), torch.tensor([[0], [1]]), torch.eye(3)[None], edge_type)


@pytest.mark.parametrize(
    "wanted", ["SU2:trivial+adjoint", "SU3:trivial+adjoint", "U1:trivial", "SO3:0+1+2", "SE2:matrix"]
)
def test_the_product_of_two_holonomies_is_that_of_the_joined_cycle(wanted):
    edge_index = torch.tensor([[0, 1, 2, 0, 3, 4], [1, 2, 0, 3, 4, 0]])
    edge_psi = Rep(wanted).group.sample(6)
    holonomy = nn.Holonomy(wanted)
    first, second = holonomy(edge_index, edge_psi, torch.arange(6).view(2, 3))
    joined = holonomy(edge_index, edge_psi, torch.arange(6)[None])[0]
    assert relative_error(nn.MatrixProduct(holonomy.irreps_out)(second, first), joined) < 1e-12


@pytest.mark.parametrize(
    "irreps",
    ["SU2:4xadjoint", "SU2:4xtrivial+2xadjoint", "SU3:1xtrivial+1xadjoint", "2x1o", "SO2:1xmatrix+1xmatrix"],
)
def test_a_type_that_holds_no_whole_matrices_is_refused(irreps):
    with pytest.raises(ValueError, match="whole matrices"):
        nn.MatrixProduct(irreps)


def test_factors_of_different_rows_are_refused():
    with pytest.raises(ValueError, match="same rows"):
        nn.MatrixProduct("SO2:1xmatrix")(torch.ones(2, 4), torch.ones(1, 4))
