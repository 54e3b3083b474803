"""One suite of laws over every group and feature type, users' own included."""

import itertools
import math
import pickle

import numpy as np
import pytest
import torch
from scipy.linalg import null_space
from torch_geometric.data import Batch, Data

from torsor_pyg import nn, potentials as P, transforms as T
from torsor_pyg.groups import FiniteGroup, Group, get_group
from torsor_pyg.reps import Rep
from torsor_pyg.reps._internal import action_of
from torsor_pyg.sync import least_frustrated
from torsor_pyg.testing import assert_gauge_equivariant

from ..helpers import assert_same_graph, relative_error, runs_a_kernel, unfused

pytestmark = pytest.mark.usefixtures("float64")


class Scalings(Group):
    def __init__(self):
        super().__init__("Scalings", 1)

    def draw(self, n, generator):
        return (0.5 * torch.randn(n, 1, 1, generator=generator, dtype=torch.float64)).exp()

    def project(self, matrix):
        return matrix.clamp_min(1e-9)

    def algebra(self):
        return torch.ones(1, 1, 1, dtype=torch.float64)


def determinant(g):
    return g.det()[:, None, None]


def conjugation(g):
    return torch.einsum("nij,nkl->nikjl", g, g).flatten(3).flatten(1, 2)


S3 = FiniteGroup("S3", [[[0, 1, 0], [1, 0, 0], [0, 0, 1]], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]])
ORTHOGONAL = [
    *map(
        Rep,
        [
            "2x0e+1x0o+2x1o+1x1e+1x2e",
            "SO3:1x0+2x1+1x2",
            "SO2:2x0+2x1+1x3",
            "O2:2x0+1xsign+2x1+1x2",
            "SO4:1xtrivial+2xstandard+1xadjoint",
            "O5:2xtrivial+2xstandard",
            "C2:1x0+2x1+1xstandard+1xregular",
            "C6:1xtrivial+2xregular+1x1+1x2+1x3",
            "D3:1x0+1xregular+1xsign+2x1",
            "D4:1xtrivial+1xregular+1xsign+1x1+1x2+1x2sign",
            "Tet:1xtrivial+2xregular+1xstandard",
            "Oct:1xtrivial+1xregular+1xstandard",
            "Ico:1xtrivial+1xregular+1xstandard",
            "SE3:1xtrivial+2xrotation",
            "U1:1xtrivial+2xstandard+1xadjoint",
            "U2:1xtrivial+1xstandard+2xadjoint",
            "SU2:1xtrivial+2xstandard+2xadjoint",
            "SU3:2xtrivial+1xstandard+1xadjoint",
        ],
    ),
    Rep("1xtrivial+2xstandard+1xregular+1xparity", group=S3, representations={"parity": determinant}),
    Rep("SO2:1x0+1xtensor+1x2", representations={"tensor": conjugation}),
]
SKEWED = [
    Rep("R2:1xtrivial+2xstandard"),
    Rep("SE2:1xtrivial+2xstandard+1xrotation"),
    Rep("SE3:2xtrivial+1xstandard+1xrotation"),
    Rep("1xtrivial+2xstandard+1xarea", group=Scalings(), representations={"area": torch.square}),
]
EVERY = pytest.mark.parametrize("rep", ORTHOGONAL + SKEWED, ids=str)


def dense(rep, g):
    return rep.act(g, torch.eye(rep.dim).expand(len(g), -1, -1)).mT


def graph(rep, *, flat=False):
    """A ring of seven with chords and a repeated pair, in both directions."""
    edge_index = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 0, 2, 0], [1, 2, 3, 4, 5, 6, 0, 3, 5, 1]])
    poses = rep.group.sample(7)
    psi = P.from_poses(edge_index, poses, maps="world_to_node", group=rep.group) if flat else rep.group.sample(10)
    x = rep.act(poses, torch.randn(1, rep.dim).expand(7, -1)) if flat else torch.randn(7, rep.dim)
    data = T.ToUndirected()(Data(x=x, x_irreps=rep, edge_index=edge_index, edge_psi=psi, group=rep.group))
    return data.update({"edge_weight": torch.rand(20) + 0.5})


def scrambled(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module


@pytest.mark.slow
@EVERY
def test_group_axioms_and_homomorphism(rep):
    group = rep.group
    g, h = group.sample(40).chunk(2)
    assert relative_error(g @ group.inverse(g), group.identity(20)) < 1e-10
    assert group.distance(torch.cat([g @ h, group.inverse(g), group.identity(1)])).max() < 1e-10
    assert group.distance(-torch.ones(1, group.dim, group.dim)) > 0.5
    assert relative_error(group.project(g), g) < 1e-10
    assert relative_error(dense(rep, g @ h), dense(rep, g) @ dense(rep, h)) < 1e-10
    assert relative_error(dense(rep, group.identity(1))[0], torch.eye(rep.dim)) < 1e-10
    assert pickle.loads(pickle.dumps(rep)) == rep


@pytest.mark.slow
@EVERY
def test_the_weights_span_exactly_the_null_space_of_the_constraint(rep):
    conv, identity = nn.TorsorConv(rep, rep), torch.eye(rep.dim)
    count, matrices = conv.lin.weight.numel(), dense(rep, rep.group.sample(16))
    # The constraint splits over pairs of channels, which keeps the systems small.
    channels = [columns for part in rep.split(torch.arange(rep.dim)) for columns in part]
    expected = 0
    for rows, columns in itertools.product(channels, repeat=2):
        if len(rows) * len(columns) > 1000:  # Too large to solve quickly: count by characters.
            full = dense(rep, rep.group.elements)
            expected += round(float((full[:, rows, rows].sum(1) * full[:, columns, columns].sum(1)).mean()))
            continue
        a, b = matrices[:, rows][:, :, rows].numpy(), matrices[:, columns][:, :, columns].numpy()
        system = np.vstack(
            [np.kron(p, np.eye(len(columns))) - np.kron(np.eye(len(rows)), q.T) for p, q in zip(a, b, strict=True)]
        )
        system = np.linalg.qr(system, mode="r")
        expected += null_space(system * (abs(system) > 1e-9), 1e-9).shape[1]
    maps = torch.stack([torch.func.functional_call(conv.lin, {"weight": w}, identity).T for w in torch.eye(count)])
    assert count == expected == torch.linalg.matrix_rank(maps.flatten(1))
    assert relative_error(maps[:, None] @ matrices[:3], matrices[:3] @ maps[:, None]) < 1e-10


@pytest.mark.slow
@EVERY
def test_the_convolution_is_the_papers_formula_and_equivariant(rep):
    data, conv = graph(rep), scrambled(nn.TorsorConv(rep, rep, aggr="sum", root_weight=True, bias=True))
    messages = data.edge_weight[:, None] * torch.linalg.solve(dense(rep, data.edge_psi), data.x[data.edge_index[0]])
    bias = conv(0 * data.x, data.edge_index, data.edge_psi)
    expected = (
        conv.lin(torch.zeros_like(data.x).index_add(0, data.edge_index[1], messages)) + conv.lin_root(data.x) + bias
    )
    grads = []
    for path in (lambda conv: conv, unfused):
        assert_gauge_equivariant(path(conv), data, rep, rtol=1e-10)
        out = conv(x := data.x.clone().requires_grad_(), data.edge_index, data.edge_psi, data.edge_weight)
        assert relative_error(out, expected) < 1e-10
        grads.append(torch.autograd.grad(out.sin().sum(), x)[0])
    assert relative_error(*grads) < 1e-10


@pytest.mark.slow
@EVERY
def test_each_type_of_edge_has_its_own_equivariant_map(rep):
    data = graph(rep).update({"edge_type": torch.arange(20) % 3})
    conv = scrambled(nn.RelationalConv(rep, rep, 3, root_weight=True, bias=True))
    assert conv.lin.weight.numel() == 3 * nn.Linear(rep, rep).weight.numel()
    assert_gauge_equivariant(conv, data, rep, rtol=1e-10, trials=1)


@pytest.mark.parametrize("group", list(dict.fromkeys(rep.group for rep in ORTHOGONAL + SKEWED)), ids=str)
def test_the_matrix_product_is_that_of_matrices_and_equivariant(group):
    rep = Rep("2xmatrix", group=group)
    x, y = torch.randn(2, 5, 2, group.dim, group.dim)
    product, g = nn.MatrixProduct(rep), group.sample(5)
    assert relative_error(product(x.flatten(1), y.flatten(1)), (x @ y).flatten(1)) < 1e-10
    assert relative_error(product(*(rep.act(g, z.flatten(1)) for z in (x, y))), rep.act(g, (x @ y).flatten(1))) < 1e-10


@pytest.mark.parametrize("name", ["SO2", "O2", "SO3", "O3", "SO4", "SE2", "SE3", "U1", "U2", "SU2", "SU3"])
def test_the_adjoint_type_conjugates_the_algebra(name):
    rep = Rep(f"{name}:1xadjoint")
    g, x = rep.group.sample(5), torch.randn(5, rep.dim)
    if name in ("SO3", "O3"):  # e3nn's basis: the axis of the turn.
        algebra = torch.linalg.cross(torch.eye(3)[:, None], torch.eye(3)[None]).mT
    else:
        algebra = rep.group.algebra()
    before, after = (torch.tensordot(z, algebra, 1) for z in (x, rep.act(g, x)))
    assert relative_error(after, g @ before @ g.inverse()) < 1e-10


@pytest.mark.slow
@EVERY
def test_mean_pooling_gates_and_dropout(rep):
    batch, flat = Batch.from_data_list([graph(rep), graph(rep)]), graph(rep, flat=True)
    assert_gauge_equivariant(nn.AlignedPool(rep), batch, rep, per="graph", rtol=1e-10)
    assert relative_error(nn.AlignedPool(rep)(flat.x, flat.edge_index, flat.edge_psi), flat.x[:1]) < 1e-10
    for module in (nn.GatedActivation(rep), nn.Dropout(rep, 0.2)):
        assert_gauge_equivariant(module, batch, rep, rtol=1e-10)


def distance_users(rep):
    return {
        lambda: nn.FrustrationLoss(rep): {},
        lambda: nn.TorsorAttention(rep, rep, heads=2, key_channels=1): {"irreps_out": rep},
    }


def norm_users(rep, distances=True):
    return {
        **(distance_users(rep) if distances else {}),
        lambda: nn.NormActivation(rep): {"irreps_out": rep},
        lambda: nn.BatchNorm(rep): {"irreps_out": rep},
        lambda: nn.Invariants(rep): {},
        lambda: nn.Invariants(rep, products=True): {},
        lambda: nn.FrustrationLoss(rep, normalize=True): {},
        lambda: nn.AlignedPool(rep, aggr="max"): {"irreps_out": rep, "per": "graph"},
        lambda: nn.AlignedPool(rep, aggr="attention"): {"irreps_out": rep, "per": "graph"},
    }


@pytest.mark.slow
@pytest.mark.parametrize("rep", ORTHOGONAL, ids=str)
def test_what_rests_on_a_norm_is_equivariant(rep):
    for build, options in norm_users(rep).items():
        assert_gauge_equivariant(scrambled(build()), graph(rep), rtol=1e-10, trials=1, **options)
    assert len(P.global_sections(graph(rep, flat=True))) == rep.dim


@pytest.mark.parametrize("rep", SKEWED, ids=str)
def test_or_refuses_and_says_why(rep):
    users = norm_users(rep, distances=rep.group == Scalings())
    if rep.group != Scalings():  # Points have no norm, but two have a distance.
        for build, options in distance_users(rep).items():
            assert_gauge_equivariant(scrambled(build()), graph(rep), rtol=1e-9, trials=1, **options)
    for build in (
        *users,
        lambda: P.connection_laplacian(graph(rep)),
        lambda: least_frustrated(graph(rep)),
    ):
        with pytest.raises(ValueError, match="not orthogonal"):
            build()


@pytest.mark.slow
@pytest.mark.parametrize("rep", [rep for rep in ORTHOGONAL + SKEWED if rep.dim < 25], ids=str)
def test_products_are_equivariant(rep):
    data = graph(rep).update(
        {"edge_dir": torch.randn(20, rep.dim), "edge_dir_irreps": rep, "edge_attr": torch.randn(20, 3)}
    )
    assert_gauge_equivariant(nn.TensorProductActivation(rep, channels=2), data, rep, rtol=1e-10, trials=1)
    conv = nn.SteerableConv(rep, rep, rep, edge_dim=3, radial_channels=2, root_weight=True)
    assert_gauge_equivariant(conv, data, rep, rtol=1e-10, trials=1)
    args = data.x, data.edge_index, data.edge_psi, data.edge_dir, data.edge_attr, data.edge_weight
    with torch.no_grad():
        assert relative_error(conv(*args), unfused(conv)(*args)) < 1e-10


@pytest.mark.slow
@EVERY
def test_transforms_and_constructions(rep):
    data = graph(rep)
    del data.edge_weight
    gauged = T.RandomGauge()(data)
    for transform in (T.AddSelfLoops(), T.ProjectPotential(), T.RemoveSelfLoops()):
        assert_same_graph(P.change_gauge(transform(data), gauged.gauge), transform(gauged))
    if not isinstance(rep.group, Scalings):
        assert_same_graph(P.change_gauge(T.Coalesce()(data), gauged.gauge), T.Coalesce()(gauged), atol=1e-7)
    noise = T.PerturbPotential(0 if isinstance(rep.group, FiniteGroup) else 0.1, outliers=0.5)
    for transform in (T.Coalesce(), T.DropEdges(), T.SampleViews(4), noise):
        P.validate(transform(gauged))
    flat = graph(rep, flat=True)
    assert P.is_flat(flat) and not P.is_flat(data)
    assert relative_error(P.fix_gauge(flat).x, flat.x[:1].expand(7, -1)) < 1e-10
    if rep in ORTHOGONAL and not rep.group.name.startswith("SE"):
        assert relative_error(P.change_gauge(data, P.find_gauge(data, gauged)).edge_psi, gauged.edge_psi) < 1e-9


@pytest.mark.parametrize(
    ("name", "order", "fingerprint"),
    [
        ("C8", 8, 0.822123),
        ("D4", 8, 0.716209),
        ("D5", 10, 0.577121),
        ("Tet", 12, -0.779516),
        ("Oct", 24, -6.711944),
        ("Ico", 60, -4.70346),
    ],
)
def test_the_order_of_each_finite_groups_elements_is_pinned(name, order, fingerprint):
    elements = get_group(name).elements
    assert len(elements) == order and torch.equal(elements[0], torch.eye(elements.size(1)))
    assert float(elements.flatten() @ torch.arange(float(elements.numel())).square().sin()) == pytest.approx(
        fingerprint, abs=1e-6
    )
    assert nn.Linear(f"{name}:1xregular", f"{name}:1xregular").weight.numel() == order


def test_a_cyclic_group_is_numbered_by_angle_and_shifts_its_regular_features():
    quarter = get_group("C4").elements[1:2]
    torch.testing.assert_close(get_group("C8").elements, P.from_angles(torch.arange(8) * math.pi / 4))
    assert Rep("C4:1xregular").act(quarter, torch.tensor([[1.0, 2, 3, 4]])).tolist() == [[4, 1, 2, 3]]


def test_regular_features_travel_as_permutations():
    rep = Rep("Ico:2xregular")
    data, conv = graph(rep), nn.TorsorConv(rep, rep)
    action = action_of(rep, data.edge_psi)
    assert action.matrices is None and action.element.shape == (20,)
    assert runs_a_kernel(lambda: conv(data.x, data.edge_index, data.edge_psi))
    inputs = data.x.requires_grad_(), data.edge_weight.requires_grad_()
    assert torch.autograd.gradcheck(lambda x, w: conv(x, data.edge_index, data.edge_psi, w), inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: conv(x, data.edge_index, data.edge_psi), data.x, fast_mode=True)


@pytest.mark.parametrize("rep", [Rep("D4:2xregular+1xtrivial"), Rep("2xstandard", group=S3)], ids=str)
def test_elementwise_functions_serve_permutations(rep):
    data = graph(rep)
    for module in (nn.PointwiseActivation(rep), nn.TorsorConv(rep, rep, aggr="max")):
        assert_gauge_equivariant(module, data, rep, rtol=1e-10)
    flat = T.RandomGauge(group=rep.group)(Data(x=data.x, x_irreps=rep, edge_index=data.edge_index))
    pooled = nn.AlignedPool(rep, aggr="max")(flat.x, flat.edge_index, flat.edge_psi)
    assert relative_error(rep.act(flat.gauge[:1], pooled)[0], data.x.amax(0)) < 1e-10


@pytest.mark.parametrize("irreps", ["1x0o", "C4:1xregular+1x1", "SE2:1xstandard"])
def test_and_are_refused_for_the_others(irreps):
    for build in (lambda: nn.PointwiseActivation(irreps), lambda: nn.TorsorConv(irreps, irreps, aggr="max")):
        with pytest.raises(ValueError, match="permutation representation"):
            build()


def test_a_constant_is_no_energy_in_a_regular_channel():
    rep = Rep("C4:2xregular")
    data, loss = graph(rep), nn.FrustrationLoss(rep, normalize=True)
    assert relative_error(*(loss(x, data.edge_index, data.edge_psi) for x in (data.x + 50, data.x))) < 1e-10


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: FiniteGroup("Endless", [[[0.6, -0.8], [0.8, 0.6]]]), "more than 1024"),
        (lambda: FiniteGroup("Rounded", [[[0.707, -0.707], [0.707, 0.707]]]), "float64"),
        (lambda: Rep("1xflipped", group=S3, representations={"flipped": lambda g: g.mT}), "not a representation"),
        (lambda: Rep(str(Rep("1xregular", group=S3))), "as an object"),
        (lambda: Rep("C4:1x3"), "n/2"),
        (lambda: Rep("C4:1xadjoint"), "'adjoint' if the group is continuous"),
        (lambda: Rep("SO3:1xregular"), "no representation 'regular'"),
        (lambda: nn.TensorProductActivation("Ico:1xregular"), "limit is 4096"),
        (lambda: P.validate(graph(Rep("SO2:1x1")).update({"group": "C4"})), "larger group"),
        (lambda: T.PerturbPotential(0.1)(graph(Rep("C4:1x1"))), "outliers"),
    ],
)
def test_bad_groups_and_types_are_refused(build, advice):
    with pytest.raises(ValueError, match=advice):
        build()


def test_two_groups_of_one_name_share_nothing():
    small, large = (FiniteGroup("Mine", get_group(name).elements) for name in ("C2", "C3"))
    assert [Rep("1xregular", group=group).dim for group in (small, large)] == [2, 3]
