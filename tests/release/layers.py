"""One of each public layer, with a call. The release that adds one stores its ``state_dict`` and output."""

from pathlib import Path

import torch
from torch_geometric.data import Data

from torsor_pyg import models, nn, transforms
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_mesh
from torsor_pyg.render import camera_rig, view_graph

O3, SO2, C4 = "2x0e+2x1o+1x2e+1x1o", "SO2:2x0+2x1+1x2", "C4:1xtrivial+2xregular"
QUERY = Path(__file__).with_name("v1") / "query.off"
SMALL = {"hidden_channels": 4, "num_layers": 1}
STEPS = torch.tensor([[[1.0, 0, 1], [0, 1, 0], [0, 0, 1]], [[1, 0, -1], [0, 1, 0], [0, 0, 1]]])


def numbers(*shape):
    """Fixed values that owe nothing to a random generator."""
    return (torch.arange(1, torch.Size(shape).numel() + 1, dtype=torch.float64) ** 1.5).sin().float().view(shape)


def path(group):
    """Three nodes in a row, with both directions of each edge."""
    matrices = get_group(group).project(numbers(2, get_group(group).dim, get_group(group).dim).double()).float()
    return torch.tensor([[0, 1, 1, 2], [1, 2, 0, 1]]), torch.cat([matrices, matrices.mT])


def views():
    cameras = camera_rig("icosahedron")
    return view_graph(cameras, 0.6 + 0.2 * numbers(len(cameras), 1, 16, 16))


def on_nodes(layer):
    return layer(numbers(3, layer.irreps_in.dim))


def on_edges(group, **extra):
    return lambda layer: layer(numbers(3, layer.irreps_in.dim), *path(group), **extra)


def on_views(model):
    return model(views()).descriptor


def on_surface(model):
    mesh = transforms.Coarsen(1)(transforms.TangentFrames()(read_mesh(QUERY)))
    mesh.x = numbers(mesh.num_nodes, 1)
    return model(mesh)


def on_prepared(model):
    mesh = transforms.PrepareSurface(model.irreps_out, modes=12)(read_mesh(QUERY))
    mesh.x = numbers(mesh.num_nodes, 1)
    out = model(mesh)
    return torch.cat([out[:, :2], (mesh.basis @ out[:, 2:, None])[:, :, 0]], 1)


def diffuse(layer):
    mesh = transforms.SurfaceLaplacian(layer.irreps, modes=24)(transforms.TangentFrames()(read_mesh(QUERY)))
    return layer(numbers(mesh.num_nodes, 2), mesh)


def triangle(group):
    """Three nodes, whose edges do not agree. It gives ``edge_index``, ``edge_psi`` and the cycles."""
    found = get_group(group)
    matrices = found.project(numbers(3, found.dim, found.dim).double()).float()
    edge_index = torch.tensor([[0, 1, 2, 1, 2, 0], [1, 2, 0, 0, 1, 2]])
    return edge_index, torch.cat([matrices, found.inverse(matrices)]), torch.tensor([[0, 1, 2], [5, 4, 3]])


def on_poses(model):
    edge_index, edge_psi, _ = triangle("SE3")
    return model(Data(edge_index=edge_index, edge_psi=edge_psi, group="SE3", num_nodes=3))


FULL = {"root_weight": True, "bias": True}
LAYERS = {
    "TorsorConv": (lambda: nn.TorsorConv(O3, "1x0e+3x1o+2x2e", **FULL), on_edges("SO3")),
    "TorsorConv SO2": (lambda: nn.TorsorConv(SO2, SO2, **FULL), on_edges("SO2")),
    "TorsorConv C4": (lambda: nn.TorsorConv(C4, C4, **FULL), on_edges("C4")),
    "SteerableConv": (
        lambda: nn.SteerableConv(SO2, SO2, "SO2:1x0+1x1", edge_dim=2, radial_channels=2, **FULL),
        on_edges("SO2", edge_dir=numbers(4, 3), edge_attr=numbers(4, 2)),
    ),
    "TorsorAttention": (
        lambda: nn.TorsorAttention(O3, O3, heads=2, edge_dim=2, **FULL),
        on_edges("SO3", edge_attr=numbers(4, 2)),
    ),
    "BiequivariantConv": (
        lambda: nn.BiequivariantConv(C4, C4, "SE2", STEPS, **FULL),
        lambda layer: layer(numbers(3, 9), path("SO2")[0], STEPS.repeat_interleave(2, 0)),
    ),
    "AlignedPool": (lambda: nn.AlignedPool(O3, aggr="attention"), lambda layer: layer(numbers(3, 16), *path("SO3"))),
    "BatchNorm": (lambda: nn.BatchNorm(O3), on_nodes),
    "GatedActivation": (lambda: nn.GatedActivation(O3), on_nodes),
    "Linear": (lambda: nn.Linear(SO2, "SO2:1x0+3x1"), on_nodes),
    "NormActivation": (lambda: nn.NormActivation(O3), on_nodes),
    "TensorProductActivation": (lambda: nn.TensorProductActivation(O3, channels=2), on_nodes),
    "LearnedPotential": (lambda: nn.LearnedPotential(2, "O3"), lambda layer: layer(numbers(3, 2), path("SO3")[0])),
    "FrustrationRegularizer": (
        lambda: nn.FrustrationRegularizer(3, rig="ring"),
        lambda layer: layer(numbers(24, 3, 2, 2)),
    ),
    "ViewEncoder": (lambda: nn.ViewEncoder(O3), lambda layer: layer(views().image, views().sensor_frame)),
    "MVCNN": (lambda: models.MVCNN(2, encoder=torch.nn.Conv2d(1, 2, 2, 2), **SMALL), on_views),
    "TorsorAttention steered": (
        lambda: nn.TorsorAttention(SO2, SO2, heads=2, irreps_edge="SO2:1x0+1x1"),
        on_edges("SO2", edge_dir=numbers(4, 3)),
    ),
    "TorsorBlock": (
        lambda: nn.TorsorBlock(SO2, "SO2:1x0+1x1", length_scale=0.5),
        lambda layer: layer(numbers(3, 8), *path("SO2"), numbers(4, 3), numbers(4).abs()),
    ),
    "LayerNorm": (lambda: nn.LayerNorm(O3), on_nodes),
    "RotationDensity": (lambda: nn.RotationDensity(O3, degree=2), lambda layer: layer(numbers(3, 16))),
    "Diffusion": (lambda: nn.Diffusion("SO2:2x0"), diffuse),
    "TorsorUNet": (lambda: models.TorsorUNet("SO2:1x0", "SO2:2x0", hidden=SO2, levels=1), on_surface),
    "HeatNet": (
        lambda: models.HeatNet("SO2:1x0", "SO2:2x0+1x1", hidden_channels=4, vectors=2, num_layers=2),
        on_prepared,
    ),
    "CycleConv": (lambda: nn.CycleConv(O3, O3), lambda layer: layer(numbers(6, 16), *triangle("SO3"), 3)[0]),
    "EdgeJudge": (lambda: models.EdgeJudge("SE3", **SMALL), on_poses),
    "RelationalConv": (
        lambda: nn.RelationalConv("SU2:1xtrivial+1xadjoint", "SU2:2xtrivial+1xadjoint", 2),
        on_edges("SU2", edge_type=torch.tensor([0, 1, 1, 0])),
    ),
}
STATELESS = {
    "MatrixProduct": lambda: nn.MatrixProduct("SU2:1xtrivial+1xadjoint"),
    "Gradient": lambda: nn.Gradient("SO2:2x0"),
    "Holonomy": lambda: nn.Holonomy("0e+1e"),
    "AlignedTripletLoss": lambda: nn.AlignedTripletLoss(O3),
    "CoarsePool": lambda: nn.CoarsePool(O3),
    "CoarseUnpool": lambda: nn.CoarseUnpool(O3),
    "Dropout": lambda: nn.Dropout(O3),
    "FrustrationLoss": lambda: nn.FrustrationLoss(O3, normalize=True),
    "Invariants": lambda: nn.Invariants(O3, products=True),
    "PointwiseActivation": lambda: nn.PointwiseActivation(C4),
    "RotationDensityLoss": nn.RotationDensityLoss,
}


def emvn():
    """Its weights would take megabytes, so they are a formula of their shapes, and only the output is stored."""
    model = models.EMVN(2, encoder=torch.nn.Conv2d(1, 2, 2, 2), **SMALL).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(numbers(*parameter.shape))
        return model(view_graph(camera_rig("icosahedral"), 0.6 + 0.2 * numbers(60, 1, 16, 16))).descriptor
