"""The classical way to orient: the mesh's principal axes, and a network that picks the best of their 24 flips."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional as F

from torsor_pyg.inference._surface import Surface
from torsor_pyg.io._internal import read_arrays

FLIPS = torch.tensor(Rotation.create_group("O").as_matrix()).round().float()
SIDE = 12
BATCH = 32


class Clouds(NamedTuple):
    """Points in each mesh's principal axes, and the rotation from its file's axes to those."""

    points: Tensor
    rotation: Tensor


def read_clouds(paths: list[Path]) -> Clouds:
    """Each mesh is turned first, or axes that symmetry leaves open would fall on the file's own."""
    points = []
    rotations = []
    for path, turn in zip(paths, Rotation.random(len(paths), rng=0).as_matrix(), strict=True):
        pos, face = read_arrays(path)
        surface = Surface(pos @ turn.T, face)
        points.append(surface.samples @ surface.axes)
        rotations.append(surface.axes.T @ turn)
    return Clouds(torch.tensor(np.stack(points)).float(), torch.tensor(np.stack(rotations)).float())


def voxel_of(points: Tensor) -> Tensor:
    return (((points + 1) * SIDE / 2).long().clamp(0, SIDE - 1) * torch.tensor([SIDE**2, SIDE, 1])).sum(-1)


class FlipScores(nn.Module):
    """How upright each flip looks, from its voxels, stretched to fill the grid, and its proportions."""

    def __init__(self) -> None:
        super().__init__()
        centres = torch.cartesian_prod(*[(torch.arange(SIDE) + 0.5) * 2 / SIDE - 1] * 3)
        self.flipped = voxel_of(centres @ FLIPS)
        layers = [nn.Dropout(0.1), nn.Linear(SIDE**3 + 3, 256), nn.LayerNorm(256), nn.ReLU()]
        self.score = nn.Sequential(*layers, nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, points: Tensor) -> Tensor:
        low, high = points.aminmax(dim=1, keepdim=True)
        extent = (high - low).clamp_min(1e-3)
        voxels = voxel_of(2 * (points - low) / extent - 1)
        counts = torch.zeros(len(points), SIDE**3).scatter_add(1, voxels, torch.ones(voxels.shape))
        density = (counts * SIDE**3 / points.size(1)).sqrt()
        proportions = 5 * torch.einsum("kij,nj->nki", FLIPS.abs(), extent[:, 0])
        return self.score(torch.cat([density[:, self.flipped], proportions], 2))[..., 0]


def draw_loss(model: FlipScores, clouds: Clouds) -> Tensor:
    """The loss of a random batch, slightly distorted."""
    items = torch.randint(len(clouds.points), (BATCH,))
    best = torch.einsum("kij,nji->nk", FLIPS, clouds.rotation[items]).argmax(1)
    points = clouds.points[items][:, torch.randperm(clouds.points.size(1))[:2048]]
    distortion = torch.eye(3) + 0.03 * torch.randn(BATCH, 3, 3)
    return F.cross_entropy(model(points @ distortion), best)


@torch.no_grad()
def errors(model: FlipScores, clouds: Clouds) -> tuple[Tensor, Tensor]:
    """The rotation that is left on each object, and the confidence."""
    confidence, flip = torch.cat([model(points) for points in clouds.points.split(BATCH)]).softmax(1).max(1)
    return FLIPS[flip] @ clouds.rotation, confidence
