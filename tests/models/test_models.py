import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import Sequential

from torsor_pyg.datasets import MeshMultiView, ModelNetMultiView
from torsor_pyg.io import read_mesh
from torsor_pyg.models import EMVN, MVCNN, TorsorCNN
from torsor_pyg.nn import AlignedPool, FrustrationLoss, Invariants, NormActivation, TorsorConv, ViewEncoder
from torsor_pyg.potentials import from_axis_angle
from torsor_pyg.render import camera_rig, render_views, view_graph
from torsor_pyg.testing import assert_gauge_equivariant
from torsor_pyg.transforms import RandomGauge

from ..helpers import relative_error


@pytest.fixture
def views(shapes, float64):
    rig = camera_rig("random", 5)
    return rig, render_views(read_mesh(shapes / "chair/test/chair_test_000.off"), rig)


def settled(model, data):
    """In evaluation mode, with batch statistics that let every branch reach the output."""
    for _ in range(25):
        model(data)
    return model.eval()


@pytest.mark.parametrize("group", ["SO3", "O3"])
@pytest.mark.parametrize("depth", [True, False])
def test_the_view_encoder_is_equivariant(views, group, depth):
    irreps = "2x0e+1x0o+2x1o+1x1e+1x3o+1x1o"
    assert_gauge_equivariant(ViewEncoder(irreps, depth=depth), view_graph(*views).update({"group": group}), irreps)


@pytest.mark.slow
@pytest.mark.parametrize("neighbors", [None, 2])
def test_the_torsor_cnn_ignores_the_gauge_and_the_order_of_the_views(views, neighbors):
    rig, image = views
    batch = Batch.from_data_list([view_graph(rig[:n], image[:n], neighbors=neighbors) for n in (5, 1, 3)])
    model, order = settled(TorsorCNN(4), batch), torch.tensor([3, 0, 4, 2, 1])
    assert_gauge_equivariant(model, batch, rtol=1e-10)
    reordered = model(view_graph(rig[order], image[order], neighbors=neighbors))
    assert relative_error(reordered.logits, model(batch).logits[:1]) < 1e-10
    assert reordered.descriptor.norm().item() == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "reads_poses"),
    [
        (TorsorCNN, True),
        (lambda n: TorsorCNN(n, use_poses=False), False),
        (MVCNN, False),
        (lambda n: MVCNN(n, aggr="max"), False),
    ],
)
def test_only_the_torsor_cnn_reads_the_poses(views, build, reads_poses):
    rig, image = views
    model = settled(build(4), Batch.from_data_list([view_graph(rig, image), view_graph(rig[:2], image[:2])]))
    change = relative_error(
        model(RandomGauge()(view_graph(rig.roll(1, 0), image))).logits, model(view_graph(rig, image)).logits
    )
    assert change > 1e-3 if reads_poses else change < 1e-12


@pytest.mark.parametrize("size", [(9, 14), (64, 64)])
def test_any_image_size_and_blank_views(size):
    image = torch.rand(3, 3, *size) * torch.tensor([1.0, 0, 1]).view(3, 1, 1, 1)
    model = TorsorCNN(2, in_channels=3, depth=False)
    model(
        Batch.from_data_list([view_graph(camera_rig("ring", 3), image * k) for k in (0, 1)])
    ).logits.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_encoder_follows_the_images_dtype():
    assert ViewEncoder("1x1o")(torch.rand(2, 1, 8, 8).double(), torch.eye(3).repeat(2, 1, 1)).dtype == torch.float64


def test_bad_input_is_refused(shapes):
    with pytest.raises(ValueError, match="in_channels"):
        TorsorCNN(2)(MeshMultiView(shapes, False, mode="both")[0])
    with pytest.raises(ValueError, match="view_graph"):
        MVCNN(2)(torch.zeros(4, 1, 32, 32))
    with pytest.raises(ValueError, match="Cameras turn in 3D"):
        ViewEncoder("SO2:1x1")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_model_assembled_from_the_layers_learns(shapes, workers):
    irreps = "16x0e+8x1o+4x2e"
    invariants = Invariants(irreps)
    layers = [
        (ViewEncoder(irreps), "image, sensor_frame -> x"),
        (TorsorConv(irreps, irreps, root_weight=True), "x, edge_index, edge_psi -> x"),
        NormActivation(irreps),
        (AlignedPool(irreps), "x, edge_index, edge_psi, batch -> z"),
        (invariants, "z -> z"),
        (torch.nn.Linear(invariants.out_channels, 10), "z -> logits"),
        (lambda logits, x: (logits, x), "logits, x -> out"),
    ]
    model = Sequential("image, sensor_frame, edge_index, edge_psi, batch", layers)
    frustration, optimizer = FrustrationLoss(irreps, normalize=True), torch.optim.Adam(model.parameters(), 0.01)
    dataset = ModelNetMultiView(shapes, name="10", train=True, num_views=4, transform=RandomGauge())
    loader = DataLoader(dataset, batch_size=24, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    for _ in range(20):
        for data in loader:
            logits, x = model(data.image, data.sensor_frame, data.edge_index, data.edge_psi, data.batch)
            loss = torch.nn.functional.cross_entropy(logits, data.y) + 0.1 * frustration(
                x, data.edge_index, data.edge_psi
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert (logits.argmax(1) == data.y).float().mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 21])
@pytest.mark.parametrize("encoder", [None, lambda: torch.nn.Conv2d(1, 6, 4, 3)], ids=["small", "own"])
def test_a_quarter_turn_of_any_camera_is_a_change_of_gauge(shapes, float64, size, encoder):
    rig, turns = camera_rig("random", 4), [1, 0, 2, 3]
    mesh, roll = (
        read_mesh(shapes / "chair/test/chair_test_000.off"),
        from_axis_angle(torch.tensor([[0, 0, -k * torch.pi / 2] for k in turns])),
    )
    image = render_views(mesh, rig, size).round(decimals=2)  # Coarse depths make ridges, where slopes tie.
    turned = torch.stack([view.rot90(k, (1, 2)) for view, k in zip(image, turns, strict=True)])
    assert (render_views(mesh, roll @ rig, size) - turned).abs().mean() < 5e-3
    for exact in (True, False):
        model = TorsorCNN(4, encoder=encoder and encoder(), quarter_turns=exact, num_layers=1)
        settled(model, Batch.from_data_list([view_graph(rig, image), view_graph(rig[:2], image[:2])]))
        change = relative_error(model(view_graph(roll @ rig, turned)).logits, model(view_graph(rig, image)).logits)
        assert change < 1e-10 if exact else change > 1e-3


@pytest.mark.slow
def test_emvn_is_invariant_to_the_icosahedral_group_and_reads_the_views_arrangement(shapes, float64):
    rig, mesh = camera_rig("icosahedral"), read_mesh(shapes / "chair/test/chair_test_000.off")
    image = render_views(mesh, rig, 12)
    data = view_graph(rig, image)
    model = settled(EMVN(4, num_layers=1), Batch.from_data_list([data, view_graph(rig, image.flip(-1) ** 2)]))
    plain, features = model(data, return_features=True)
    # Turning the object by an element of the group hands each camera another one's picture.
    moved = torch.cdist((rig @ rig[17]).flatten(1), rig.flatten(1)).argmin(1)
    assert relative_error(model(RandomGauge()(view_graph(rig, image[moved]))).logits, plain.logits) < 1e-10
    shuffled, same = model(view_graph(rig, image[order := torch.randperm(60)]), return_features=True)
    assert relative_error(shuffled.logits, plain.logits) > 1e-3 and relative_error(same, features[order]) < 1e-10
    assert model.convs[0].kernel(model._support).shape == (12, 128, 128)
    for wrong in (
        view_graph(rig[:59], image[:59]),
        view_graph(camera_rig("random", 60), image),
        view_graph(rig, image, neighbors=4),
    ):
        with pytest.raises(ValueError, match="all 60 views"):
            model(wrong)


def test_the_torsor_cnns_view_features_have_its_type(views):
    model, data = TorsorCNN(2, num_layers=1).eval(), view_graph(*views)
    moved = RandomGauge()(data)
    before, after = (model(graph, return_features=True)[1] for graph in (data, moved))
    assert relative_error(model.irreps.act(moved.gauge, after), before) < 1e-10


def test_an_encoder_must_give_a_feature_map(views):
    own = torch.nn.Sequential(torch.nn.Conv2d(1, 5, 3, 2), torch.nn.BatchNorm2d(5))
    model = MVCNN(2, encoder=own)
    assert own[1].num_batches_tracked == 0
    model(Batch.from_data_list([view_graph(*views), view_graph(views[0], views[1] ** 2)])).logits[0, 0].backward()
    assert own[0].weight.grad.any()
    for wrong, advice in (
        ("resnet-18", "PretrainedEncoder"),
        (torch.nn.Flatten(), "before its pooling"),
        (own[1], "out_channels"),
    ):
        with pytest.raises(ValueError, match=advice):
            TorsorCNN(2, encoder=wrong)
