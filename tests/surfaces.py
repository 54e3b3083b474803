"""Small surfaces to test on."""

import torch
import trimesh
from torch_geometric.data import Batch, Data

from torsor_pyg.groups import get_group


def sphere(subdivisions=1, bumps=0.0):
    """An icosphere in the default dtype. Without bumps, its symmetry makes every length tie with others."""
    ball = trimesh.creation.icosphere(subdivisions)
    pos = torch.tensor(ball.vertices, dtype=torch.get_default_dtype())
    return Data(pos=pos * (1 + bumps * torch.randn(len(pos), 1)), face=torch.tensor(ball.faces.T))


def moved(mesh, scale=1.0):
    """A copy after a random rigid motion."""
    mesh = mesh.clone()
    mesh.pos = scale * mesh.pos @ get_group("SO3").sample(1)[0].T + torch.randn(3)
    return mesh


def joined(*meshes):
    """One mesh that holds them all."""
    whole = Batch.from_data_list(list(meshes))
    return Data(pos=whole.pos, face=whole.face)


def soup(mesh):
    """Each triangle with vertices of its own. Vertex i is the mesh's ``face.T.flatten()[i]``."""
    corners = mesh.face.T.flatten()
    return Data(pos=mesh.pos[corners], face=torch.arange(len(corners)).view(-1, 3).T)


def renumbered(mesh):
    """A copy with its vertices and faces shuffled, and the old number of each vertex."""
    order = torch.randperm(mesh.num_nodes)
    copy = Data(**{name: mesh[name][order] for name in ("pos", "normal") if name in mesh})
    if "face" in mesh:
        copy.face = order.argsort()[mesh.face[:, torch.randperm(mesh.face.size(1))]]
    return copy, order


def blob(subdivisions=2):
    """A smooth shape with no symmetry."""
    mesh = sphere(subdivisions)
    x, y, z = mesh.pos.T
    mesh.pos = mesh.pos * torch.stack([1.6 + 0.3 * y, 1 + 0.3 * x + 0.2 * z, 0.7 + 0.2 * x * y + 0.1 * z], 1)
    return mesh


def egg(subdivisions=2):
    """A shape in a random pose, and 7 on the vertices of its narrow end, or else 3."""
    mesh = sphere(subdivisions)
    height = mesh.pos[:, 2:]
    mesh.pos = mesh.pos * torch.cat([1 - 0.4 * height, 1 - 0.4 * height, 1.8 + 0 * height], 1) * (1 + torch.rand(3) / 9)
    return moved(mesh), torch.where(height[:, 0] > 0.35, 7, 3)
