"""Groups, holonomy, surfaces and their tasks on a GPU, real or simulated, against the CPU."""

import copy

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data

from torsor_pyg import nn
from torsor_pyg._tasks import SegmentConfig, Share, SyncConfig, task_for_config
from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import group_mean
from torsor_pyg.io import write_g2o, write_mesh
from torsor_pyg.models import HeatNet
from torsor_pyg.potentials import find_gauge, global_sections
from torsor_pyg.train import fit
from torsor_pyg.transforms import PrepareSurface, ShortCycles, cycle_edges

from .devices import CUDA, LARGEST_BATCH
from .helpers import random_graph
from .nn.test_devices import gpu
from .pose_graphs import dense_graph
from .surfaces import blob, joined, moved, sphere

on_each_gpu = pytest.mark.parametrize("name", ["simulated", CUDA])


def assert_agrees(name, compute, *arguments, waits=False):
    """``compute`` gives a list of tensors. Unless it ``waits``, its second call must not."""
    expected = compute(*copy.deepcopy(arguments))
    with gpu(name) as (device, strict):
        arguments = [argument.to(device) for argument in copy.deepcopy(arguments)]
        results = compute(*arguments)
        if not waits:
            with strict():
                compute(*arguments)
        assert all(result.is_cuda for result in results)
        torch.testing.assert_close([result.detach().cpu() for result in results], expected, atol=2e-3, rtol=2e-3)


def with_gradients(out, *inputs):
    return [out, *torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True)]


@on_each_gpu
@pytest.mark.parametrize("group", ["SO2", "U1", "SE2"])
def test_a_group_takes_more_matrices_than_cusolver_does(name, group, float64):
    group = get_group(group)
    count = LARGEST_BATCH // 2 + 1 if name == "simulated" else 100_000
    matrices = torch.eye(group.dim) + torch.randn(2, count, group.dim, group.dim) / 10

    def compute(matrices):
        mean = group_mean(group, matrices, group.inverse(matrices))
        return [mean, *with_gradients(group.project(matrices.requires_grad_()), matrices)]

    assert_agrees(name, compute, matrices, waits=True)


@on_each_gpu
def test_so_do_the_searches_in_each_component(name):
    count = LARGEST_BATCH + 1 if name == "simulated" else 100_000
    loops = torch.arange(count).repeat(2, 1)
    data = Data(edge_index=loops, edge_psi=torch.ones(count, 1, 1), group="O1", num_nodes=count)
    ring = torch.arange(3 * count).view(-1, 3)
    edge_index = torch.stack([ring.flatten(), ring.roll(1, 1).flatten()])
    twisted = Data(edge_index=edge_index, edge_psi=-torch.ones(3 * count, 1, 1), group="O1", num_nodes=3 * count)

    def compute(data, twisted):
        return [find_gauge(data, data).abs(), global_sections(twisted, "O1:1xstandard")]

    assert_agrees(name, compute, data, twisted, waits=True)


@on_each_gpu
@pytest.mark.parametrize("group", ["SO3", "SU2"])
def test_layers_on_cycles_and_typed_edges(name, group):
    irreps = f"{group}:1xtrivial+1xadjoint"
    data = Batch.from_data_list([ShortCycles()(random_graph(group, irreps, 5, 9)) for _ in range(2)])
    layers = [nn.Holonomy(f"{group}:matrix"), nn.CycleConv(irreps, irreps), nn.RelationalConv(irreps, irreps, 2)]
    product = nn.MatrixProduct(f"{group}:1xmatrix")

    def compute(layers, data):
        holonomy, cycle_conv, relational = layers
        graph = data.edge_index, data.edge_psi.requires_grad_()
        cycles = cycle_edges(data)
        loops = holonomy(*graph, cycles)
        _, nodes = cycle_conv(data.x[data.edge_index[1]], *graph, cycles, 10)
        out = torch.cat([product(loops, loops).flatten(), relational(nodes, *graph, data.edge_index[0] % 2).flatten()])
        return with_gradients(out, data.edge_psi, *layers.parameters())

    assert_agrees(name, compute, torch.nn.ModuleList(layers), data)


@on_each_gpu
@pytest.mark.parametrize("per", ["node", "edge", "face"])
def test_layers_and_models_on_surfaces(name, per):
    prepare = PrepareSurface("SO2:1x0+1x1", modes=6)
    data = Batch.from_data_list([prepare(blob(1)), prepare(joined(sphere(0, 0.1), moved(sphere(0, 0.1))))])
    model = HeatNet(None, "SO2:1x0+1x1", hidden_channels=4, vectors=2, num_layers=1, landmarks=2, per=per)

    def compute(model, diffusion, data):
        slopes = diffusion(nn.Gradient("SO2:3x0")(data.pos.float(), data), data)
        return [*with_gradients(model(data), *model.parameters()), *with_gradients(slopes, diffusion.log_time)]

    assert_agrees(name, compute, model, nn.Diffusion("SO2:3x1"), data, waits=per == "face")


def labelled_meshes(root, **settings):
    for name in ("train/a", "test/b"):
        mesh = moved(blob(1))
        write_mesh(root / f"{name}.off", mesh)
        np.savetxt(root / f"{name}.txt", torch.arange(mesh.num_nodes) % 2)
    return SegmentConfig(hidden_channels=4, num_layers=1, modes=6, step_vertices=30, batch_size=2, **settings)


def pose_graphs(root, **settings):
    for name in ("train", "test"):
        (root / name).mkdir()
        write_g2o(root / name / "a.g2o", dense_graph("SE3", 8))
    return SyncConfig(hidden_channels=4, num_layers=2, batch_size=2, scores=True, **settings)


@on_each_gpu
@pytest.mark.parametrize("write", [labelled_meshes, pytest.param(pose_graphs, marks=pytest.mark.slow)])
def test_a_tasks_loss_and_its_judgement(name, write, tmp_path):
    config = write(tmp_path, validation=0)
    course = task_for_config(config).prepare(tmp_path, config, Share(), cache_dir=None, log=False)
    course.task.double()  # Rounding must not change a label.

    def compute(task, batch, item):
        with torch.no_grad():
            judged = task.judge(task.model, item)
        if "target_weight" in batch:
            batch.target_weight = batch.target_weight.double()
        return [*judged, *with_gradients(task(batch), *task.parameters())]

    assert_agrees(name, compute, course.task, course.batch(0), course.test[0], waits=True)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("write", [labelled_meshes, pose_graphs])
def test_a_task_trains_on_the_last_gpu(write, precision, tmp_path, tmp_path_factory):
    last = f"cuda:{torch.cuda.device_count() - 1}"
    config = write(tmp_path, validation=0, epochs=1, precision=precision, accelerator=last)
    with torch.cuda.device(0):  # Lightning leaves its own as the current one.
        metrics = fit(tmp_path, tmp_path_factory.mktemp("run"), config, progress=False)
        assert f"cuda:{torch.cuda.current_device()}" == last
    assert all(np.isfinite(metrics[name]) for name in task_for_config(config).metrics)
