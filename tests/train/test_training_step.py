"""A training step: its batch, its static shapes, its optimiser, and what it would cost on a GPU."""

import copy
from dataclasses import replace

import lightning
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch_geometric.data import Batch

from torsor_pyg._multiview import _cells
from torsor_pyg._tasks import Classification, Share
from torsor_pyg._tasks._batches import RandomBatches
from torsor_pyg.datasets import MeshMultiView, PhotoMultiView, _store
from torsor_pyg.datasets._internal import ViewStore
from torsor_pyg.inference import Checkpoint, Index
from torsor_pyg.models import EMVN, MVCNN, TorsorCNN
from torsor_pyg.nn import FrustrationRegularizer, ViewEncoder
from torsor_pyg.potentials import validate
from torsor_pyg.render import camera_rig, view_graph
from torsor_pyg.train import TrainConfig, fit
from torsor_pyg.train._muon import Muon
from torsor_pyg.train._orthogonalize import orthogonalize

from ..devices import DEVICES, SimulatedGpu
from ..helpers import relative_error
from ..pictures import photograph

CONFIG = TrainConfig(batch_size=4, frustration=0.1, triplet=0.1)
SMALL = {"hidden_channels": 8, "num_layers": 2}
MODELS = {
    "torsor": lambda: TorsorCNN(8, lift_channels=2, **SMALL),
    "poses ignored": lambda: TorsorCNN(8, lift_channels=2, use_poses=False, quarter_turns=True, **SMALL),
    "mvcnn": lambda: MVCNN(8, aggr="max", **SMALL),
    "emvn": lambda: EMVN(8, **SMALL),
}


def batches_for(name, shapes, **options):
    if name == "emvn":
        dataset = MeshMultiView(shapes, False, rig="icosahedral", image_size=8, log=False)
        return RandomBatches(dataset, replace(CONFIG, model="emvn", batch_size=2))
    return RandomBatches(MeshMultiView(shapes, False, 6, log=False, **options), CONFIG)


@pytest.mark.parametrize("neighbors", [None, 1])
def test_a_batch_holds_the_datasets_own_views_also_where_objects_have_too_few(neighbors, shapes, tmp_path):
    for number, count in enumerate([1, 2, 7, 7]):
        photograph(shapes / "mug/test/mug_test_000.off", tmp_path / "ab"[number % 2] / str(number), "images.txt", count)
    dataset = PhotoMultiView(tmp_path, None, neighbors=neighbors, log=False)
    batches = RandomBatches(dataset, replace(CONFIG, step_views=4))
    batches.mirror = False
    draw = batches.draw(5)
    assert sorted(draw.sizes) == [1, 2, 4, 4] and sorted(draw.items) == [0, 1, 2, 3]

    expected = []
    whole = PhotoMultiView(tmp_path, None, log=False)
    for item, views in zip(draw.items.tolist(), torch.tensor(draw.views).split(draw.sizes.tolist()), strict=True):
        data = whole[item]
        cameras = torch.cat([torch.eye(3)[None], data.edge_psi[data.edge_index[1] == 0]])
        assert len(views.unique()) == len(views)
        expected.append(view_graph(cameras[views], data.image[views], neighbors=neighbors).update({"y": data.y}))
    batch, expected = batches[5], Batch.from_data_list(expected)
    validate(batch)
    for key in ("image", "sensor_frame", "edge_index", "edge_psi", "y", "batch", "ptr"):
        torch.testing.assert_close(batch[key], expected[key])


def test_objects_are_drawn_by_the_square_root_of_their_classs_size(shapes):
    dataset = MeshMultiView(shapes, None, 3, log=False)[[*range(8), 8, 9, 16, 17]]
    batches = RandomBatches(dataset, replace(CONFIG, batch_size=2))
    drawn = torch.cat([dataset.labels[batches.draw(step).items] for step in range(1500)])
    assert float((drawn == 0).float().mean()) == pytest.approx(0.5, abs=0.04)


def test_views_that_fit_stay_on_the_device_and_give_the_same_batches(shapes, monkeypatch):
    dataset = MeshMultiView(shapes, False, 3, stored_views=5, stored_orientations=2, log=False)
    expected = RandomBatches(dataset, CONFIG)[3]
    with SimulatedGpu() as gpu:
        monkeypatch.setattr(_store, "_room", lambda _: 10**5)
        assert ViewStore(dataset, gpu.device).device.type == "cpu"
        monkeypatch.setattr(_store, "_room", lambda _: 10**6)
        batches = RandomBatches(dataset, CONFIG, Share(device=gpu.device))
        with gpu.counting() as count:
            image = batches[3].image
        assert image.is_cuda and len(count.waits) == 1  # The views' numbers, which are sent without blocking.
        assert torch.equal(image.cpu(), expected.image)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_padding_the_empty_cells_changes_no_loss_gradient_or_statistic(name, shapes, monkeypatch, float64):
    data = batches_for(name, shapes)[0]
    data.image[1] = 0
    task = Classification(MODELS[name](), CONFIG)
    results = []
    for padded in (False, True):
        monkeypatch.setattr(_cells, "can_read", lambda _, padded=padded: not padded)
        twin = copy.deepcopy(task)
        assert (twin.model.encoder.eval()(data.image).real is not None) == padded
        torch.manual_seed(0)
        (loss := twin.train()(data)).backward()
        results.append((loss, [p.grad for p in twin.parameters()], twin.state_dict(), twin.model.eval()(data)))
    torch.testing.assert_close(*results, atol=1e-8, rtol=1e-8)


@pytest.mark.parametrize("size", [(32, 32), (8, 12)])
def test_the_cpus_kernel_for_depth_images_matches_its_plain_twin(size, shapes, monkeypatch):
    dataset = MeshMultiView(shapes, False, 4, mode="both", log=False)
    image = torch.cat([data.image for data in dataset])[:, :, -size[0] :, 8 : 8 + size[1]].round(decimals=2)
    encoder = _cells.CellEncoder(2, 8, depth=True)
    assert _cells._suits_kernel(image) and not _cells._suits_kernel(image.clone().requires_grad_())
    fast = encoder(image)
    monkeypatch.setattr(_cells, "_suits_kernel", lambda _: False)
    torch.testing.assert_close(fast[:5], encoder(image)[:5], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_warm_step_never_waits_for_the_device(name, shapes):
    batches = batches_for(name, shapes)
    task = Classification(MODELS[name](), CONFIG)
    first, second = batches[0], batches[1]
    expected = copy.deepcopy(task).eval()(second)
    with SimulatedGpu() as gpu:
        task, first, second = (value.to(gpu.device) for value in (task, first, second))
        assert relative_error(task.eval()(second).cpu(), expected) < 1e-4
        task.train()(first).backward()
        with gpu.counting() as count:
            task(second).backward()
        assert count.waits == []


@pytest.mark.slow
@pytest.mark.parametrize("neighbors", [None, 1])
def test_a_warm_prediction_waits_only_to_search_graphs_that_are_not_complete(neighbors, shapes):
    graphs = [MeshMultiView(shapes, False, count, neighbors=neighbors, log=False)[0] for count in (5, 1, 3)]
    model = MODELS["torsor"]().eval()
    for data in (graphs[0], Batch.from_data_list(graphs)):
        expected = model(data).logits
        with SimulatedGpu() as gpu:
            twin, data = copy.deepcopy(model).to(gpu.device), data.clone().to(gpu.device)
            twin(data)
            with gpu.counting() as count:
                logits = twin(data).logits
            assert relative_error(logits.cpu(), expected) < 1e-4
            assert all("_forest.py" in wait for wait in count.waits)
            assert bool(count.waits) == (neighbors is not None)


def test_the_view_encoder_and_the_regulariser_never_wait():
    data = view_graph(camera_rig("ring"), torch.rand(12, 1, 16, 16))
    encoder, regularizer = ViewEncoder("2x0e+1x1o+1x2e"), FrustrationRegularizer(1, rig="ring")
    with SimulatedGpu() as gpu:
        encoder, regularizer, data = (value.to(gpu.device) for value in (encoder, regularizer, data))
        for _ in range(2):
            with gpu.counting() as count:
                (encoder(data.image, data.sensor_frame).sum() + regularizer(data.image)).backward()
        assert count.waits == []


@pytest.mark.slow
def test_a_step_compiles_whole_and_once_for_each_number_of_views(shapes):
    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    graphs = []
    batches = batches_for("torsor", shapes)
    batches.views = range(3, 5)
    task = Classification(TorsorCNN(8, lift_channels=2, hidden_channels=8, num_layers=1), CONFIG)
    twin = copy.deepcopy(task)
    compiled = torch.compile(task, backend=counting, fullgraph=True, dynamic=False)
    for step in range(10):
        for loss_of in (compiled, twin):
            torch.manual_seed(step)
            loss_of(batches[step]).backward()
    assert len(graphs) == len({batches[step].num_nodes for step in range(10)}) == 2
    gradients = (torch.cat([p.grad.flatten() for p in side.parameters()]) for side in (task, twin))
    assert relative_error(*gradients) < 1e-2


@pytest.mark.slow
def test_a_run_can_compile_its_step(shapes, tmp_path, monkeypatch):
    calls = []

    def compile_eagerly(function, compile_=torch.compile, **options):
        calls.append(options)
        return compile_(function, backend="eager", fullgraph=True, dynamic=options["dynamic"])

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", compile_eagerly)
    config = TrainConfig(model="mvcnn", epochs=1, views=3, stored_views=6, num_layers=1, batch_size=8)
    for name in ("plain", "compiled"):
        fit(shapes, tmp_path / name, replace(config, compile=name == "compiled"), progress=False)
    plain, compiled = (
        float((tmp_path / name / "metrics.csv").read_text().splitlines()[1].split(",")[2])
        for name in ("plain", "compiled")
    )
    assert len(calls) == 1 and compiled == pytest.approx(plain, rel=0.02)


def with_gradients(model):
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        parameter.grad = torch.randn(parameter.shape, generator=generator).to(parameter)
    return model


def test_muon_steps_each_matrix_as_if_it_were_alone(float64):
    model = with_gradients(MODELS["torsor"]())
    optimizer = Muon(model, lr=0.1)
    expected = {}
    for parameter, matrices in optimizer.layouts.items():
        pieces = parameter.grad.flatten().split([rows * columns for rows, columns, _ in matrices])
        steps = [
            gain * orthogonalize(0.19 * piece.view(1, rows, columns)).flatten()
            for piece, (rows, columns, gain) in zip(pieces, matrices, strict=True)
        ]
        expected[parameter] = 0.998 * parameter.detach() - 0.1 * torch.cat(steps).view_as(parameter)
    optimizer.step()
    torch.testing.assert_close(list(expected), list(expected.values()))


def test_the_optimiser_never_waits_and_pads_its_stacks_on_a_gpu():
    model = MODELS["torsor"]()
    twin = copy.deepcopy(model)
    on_cpu = Muon(twin, lr=0.1)
    with SimulatedGpu() as gpu:
        optimizer = Muon(model.to(gpu.device), lr=0.1)
        for _ in range(2):
            with_gradients(model)
            with gpu.counting() as count:
                optimizer._step_matrices(0.1)  # The rest is torch's fused AdamW.
            with_gradients(twin)
            on_cpu._step_matrices(0.1)
        assert count.waits == []
        torch.testing.assert_close([p.cpu() for p in model.parameters()], list(twin.parameters()), atol=1e-3, rtol=0)


def test_a_gradient_scaler_hands_muon_true_gradients_and_skips_an_overflow():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 1))
    twin = copy.deepcopy(model)
    optimizer, plain = Muon(model, 0.1), Muon(twin, 0.1)
    scaler = torch.amp.GradScaler("cpu", growth_interval=1)
    for x in (torch.randn(5, 3), torch.full((5, 3), torch.inf), torch.randn(5, 3), torch.randn(5, 3)):
        optimizer.zero_grad()
        scaler.scale(model(x).square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        if x.isfinite().all():
            plain.zero_grad()
            twin(x).square().sum().backward()
            plain.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_run_learns_in_16_mixed_precision(device, shapes, tmp_path, monkeypatch):
    if device == "cpu":  # Lightning would swap in bfloat16, which needs no scaler.
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256))

        def with_scaler(*, plugins, precision, trainer=lightning.Trainer, **options):
            return trainer(plugins=[*plugins, plugin], **options)

        monkeypatch.setattr(lightning, "Trainer", with_scaler)
    settings = {"views": 3, "stored_views": 6, "num_layers": 1, "hidden_channels": 8, "batch_size": 6, "image_size": 16}
    fit(shapes, tmp_path, TrainConfig(precision="16-mixed", epochs=3, test=False, **settings), progress=False)
    losses = [float(line.split(",")[2]) for line in (tmp_path / "metrics.csv").read_text().splitlines()[1:]]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("device", DEVICES)
def test_a_run_on_a_device_gives_the_same_index_there_and_on_the_cpu(device, shapes, tmp_path):
    settings = {"views": 3, "stored_views": 6, "num_layers": 1, "hidden_channels": 8, "image_size": 16}
    fit(shapes, tmp_path, TrainConfig(epochs=1, test=False, accelerator=device, **settings), progress=False)
    there, here = (Index.build(Checkpoint.load(tmp_path, device=name), shapes / "mug") for name in (device, "cpu"))
    assert relative_error(there.descriptors.cpu(), here.descriptors) < 1e-2
