"""The model for surfaces."""

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import RandomRotate

from torsor_pyg.models import HeatNet
from torsor_pyg.potentials import to_world
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import PrepareSurface, RandomGauge, TangentFrames

from ..devices import SimulatedGpu
from ..helpers import relative_error
from ..surfaces import blob, moved, renumbered, soup, sphere

pytestmark = pytest.mark.usefixtures("float64")
KIND = "SO2:2x0+1x1"


def small(irreps_in=None, irreps_out=KIND, **options):
    return HeatNet(
        irreps_in, irreps_out, **{"hidden_channels": 8, "vectors": 2, "num_layers": 2, "landmarks": 2, **options}
    )


def prepared(mesh, irreps=KIND):
    return PrepareSurface(irreps, modes=10)(mesh)


def in_space(model, mesh):
    """The scalars, and the vector's length and its product with the normal's cross product with the position."""
    data = RandomGauge()(prepared(mesh))
    out = model(data)
    pos = data.outline[:, :3]
    vector = to_world(out[:, 2:], data.basis)
    products = torch.stack([vector * pos, vector * torch.linalg.cross(data.normal, pos)], 1).sum(2)
    return torch.cat([out[:, :2], products], 1)


@pytest.mark.parametrize("irreps", ["SO2:1x0+2x1+1x4", "O2:1x3+1xsign+1x0+1xstandard"])
def test_it_is_equivariant_and_uses_every_weight(irreps):
    data = prepared(blob(1), irreps).update({"x": torch.randn(42, Rep(irreps).dim), "x_irreps": irreps})
    model = small(irreps, irreps)
    assert_gauge_equivariant(model, data, irreps, trials=1)
    model(data).square().sum().backward()
    assert all(weight.grad.abs().max() > 1e-9 for weight in model.parameters())


def test_the_shape_alone_gives_every_kind_of_output():
    kinds = Rep("O2:1xsign+1x1+1x2+1x3+1x4")
    out = small(None, kinds)(prepared(blob(1), kinds))
    assert all(part.std() > 1e-5 for part in kinds.split(out))


@pytest.mark.parametrize("is_cloud", [False, True])
def test_no_motion_unit_gauge_or_numbering_changes_the_answer(is_cloud):
    mesh = Data(pos=blob().pos) if is_cloud else blob()
    model = small()
    expected = in_space(model, mesh)
    copy, order = renumbered(moved(mesh, scale=300))
    assert expected.std(0).min() > 1e-3
    assert relative_error(in_space(model, copy), expected[order]) < 1e-6


def test_a_soup_gives_its_meshs_answer_and_a_finer_mesh_nearly_so():
    model = small()
    expected = in_space(model, blob())
    assert relative_error(in_space(model, soup(blob())), expected[blob().face.T.flatten()]) < 1e-6
    assert relative_error(in_space(model, blob(3))[:162], expected) < 0.1


def test_only_a_model_of_o2_takes_a_mirror_image_for_the_shape():
    mirrored = Data(pos=-blob(1).pos, face=blob(1).face)
    errors = {}
    for kind in ("SO2:2x0", "O2:2x0"):
        model = small(None, kind)
        errors[kind] = relative_error(model(prepared(mirrored, kind)), model(prepared(blob(1), kind)))
    assert errors["O2:2x0"] < 1e-8 and errors["SO2:2x0"] > 1e-4


def test_no_later_change_to_pos_matters_and_frames_that_were_there_are_kept():
    framed = RandomGauge()(TangentFrames()(blob(1)))
    data = prepared(framed)
    model = small()
    assert torch.equal(data.basis, framed.basis)
    assert torch.equal(model(RandomRotate(90)(data)), model(data))
    with pytest.raises(ValueError, match="left behind"):
        prepared(RandomRotate((5, 5))(framed))


def test_edges_faces_and_graphs_get_means_of_the_nodes():
    data = RandomGauge()(prepared(blob(2)))
    models = {per: small(per=per) for per in ("node", "edge", "face")}
    for model in models.values():
        model.load_state_dict(models["node"].state_dict())
    nodes = models["node"](data)
    arrows = to_world(nodes[:, 2:], data.basis)
    for per, corners, owner in (("edge", data.edge_index, 1), ("face", data.face, 0)):
        out = models[per](data)
        torch.testing.assert_close(out[:, :2], nodes[corners, :2].mean(0))
        assert relative_error(to_world(out[:, 2:], data.basis[corners[owner]]), arrows[corners].mean(0)) < 0.2

    by_node = small(None, "SO2:2x0")
    by_graph = small(None, "SO2:2x0", per="graph")
    by_graph.load_state_dict(by_node.state_dict())
    torch.testing.assert_close(by_graph(data)[0], data.area @ by_node(data) / data.area.sum())


@pytest.mark.slow
@pytest.mark.parametrize("per", ["node", "graph"])
def test_a_batch_is_its_graphs_and_waits_for_no_device(per):
    meshes = [moved(blob(2), scale=9), sphere(0, 0.1)]
    model = small("SO2:1x1", KIND if per == "node" else "SO2:2x0", per=per)
    for mesh in meshes:
        mesh.x = torch.randn(mesh.num_nodes, 2)
    expected = torch.cat([model(prepared(mesh)) for mesh in meshes])
    batch = prepared(Batch.from_data_list(meshes))
    torch.testing.assert_close(model(Batch.from_data_list(batch.to_data_list())), expected)
    with SimulatedGpu() as gpu:
        model = model.to(gpu.device)
        batch = batch.to(gpu.device)
        with gpu.counting() as count:
            (out := model(batch)).sum().backward()
        assert count.waits == []
        torch.testing.assert_close(out.detach().cpu(), expected)


def test_bad_input_is_named():
    data = prepared(sphere(0))
    typed = data.clone().update({"x": torch.ones(12, 2), "x_irreps": "SO2:2x0"})
    cases = [
        ("start with SO2 or O2", lambda: HeatNet(None, "8x0e")),
        ("start with SO2 or O2", lambda: PrepareSurface("1x1o")),
        ("must be scalars", lambda: small(per="graph")),
        ("Call model", lambda: small()(data.pos)),
        (r"Apply PrepareSurface\('SO2:1x\w+\+1x1'\)", lambda: small()(sphere(0))),
        ("none for the '2'", lambda: small(None, "SO2:1x2")(data)),
        ("Use O2's types", lambda: small()(prepared(sphere(0), "O2:1x1"))),
        ("per='node'", lambda: small(per="face")(prepared(Data(pos=sphere(1).pos)))),
        ("x is None", lambda: small("SO2:1x0")(data)),
        ("declares x", lambda: small("SO2:1x1")(typed)),
        ("last change to the nodes", lambda: small()(data.subgraph(torch.arange(5)))),
    ]
    for cause, call in cases:
        with pytest.raises(ValueError, match=cause):
            call()
