"""The pose graphs: ScanNet's registered scans, Ellis Island, and simulated photo collections."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import roma
import torch
from torch import Tensor
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.io import write_g2o

SIMULATED = 60


def both_ways(edge_index: Tensor, psi: Tensor, basis: Tensor, group: str) -> Data:
    return Data(
        edge_index=torch.cat([edge_index, edge_index.flip(0)], 1),
        edge_psi=torch.cat([psi, get_group(group).inverse(psi)]),
        basis=basis,
        group=group,
        num_nodes=len(basis),
    )


def scans(data: Path, split: str = "") -> Iterator[tuple[str, Data]]:
    """Each scene whose name, such as ``train/scene0019_00``, starts with ``split``."""
    pack = dict(np.load(data / "scans.npz"))
    motions = get_group("SE3")
    for number, name in enumerate(map(str, pack["names"])):
        if name.startswith(split):
            psi = motions.identity(pack["shift"].shape[1], dtype=torch.float64)
            psi[:, :3, :3] = roma.rotvec_to_rotmat(torch.tensor(pack["rotvec"][number]).double())
            psi[:, :3, 3] = torch.tensor(pack["shift"][number])
            basis = motions.inverse(motions.project(torch.tensor(pack["truth"][number]).double()))
            yield name, both_ways(torch.triu_indices(len(basis), len(basis), 1), psi, basis, "SE3")


def ellis_island(data: Path) -> Data:
    """Its ``basis`` is NaN where a camera has no truth."""
    pack = {key: torch.tensor(value) for key, value in np.load(data / "ellis_island.npz").items()}
    psi = get_group("SO3").project(pack["edge_psi"].double())
    return both_ways(pack["edge_index"].long(), psi, pack["truth"].double().mT, "SO3")


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def collection(count: int, density: float) -> Data:
    """Cameras of mixed quality, of which that share of the pairs is matched, the nearest most often.

    The noise has heavy tails, and grows with the distance and with each camera's faults. A camera with a wrong focal
    length errs in a way that depends on its partner's place, so its errors are correlated. Some matches are outliers.
    """
    rotations = get_group("SO3")
    place = torch.randn(count, 3, dtype=torch.float64) * torch.tensor([1, 0.7, 0.3])
    fault = (uniform(0.3, 0.8) * torch.randn(count, dtype=torch.float64)).exp()
    u, v = torch.triu_indices(count, count, 1)
    distance = (place[u] - place[v]).norm(dim=1)
    remoteness = distance + (fault[u] * fault[v]).log() / 2 + 0.5 * torch.randn(len(u))
    matched = remoteness.argsort()[: round(density * len(u))]
    u = u[matched]
    v = v[matched]

    size = (fault[u].square() + fault[v].square()).sqrt() * (0.5 + distance[matched] / 2)
    size = size / size.median()
    level = np.radians(0.3 * 8 ** uniform(0, 1))
    spread = level * size * (uniform(0.4, 1) * torch.randn(len(u))).exp()
    noise = spread[:, None] * torch.randn(len(u), 3) * (0.4 * torch.randn(3)).exp()
    bias = uniform(0, 0.5) * level * fault[:, None, None] * torch.randn(count, 3, 3)
    noise += ((bias[u] + bias[v]) @ (place[v] - place[u])[:, :, None])[:, :, 0]

    is_outlier = torch.rand(len(u)) < uniform(0, 0.25) * size
    angle = torch.pi * 20 ** -torch.rand(len(u), 1, dtype=torch.float64)
    wild = angle * torch.nn.functional.normalize(torch.randn(len(u), 3), dim=1)
    error = roma.rotvec_to_rotmat(torch.where(is_outlier[:, None], wild, noise))
    basis = rotations.sample(count, dtype=torch.float64)
    return both_ways(torch.stack([u, v]), basis[u].mT @ error @ basis[v], basis, "SO3")


def simulated(count: int = SIMULATED, seed: int = 0) -> Iterator[tuple[str, Data]]:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        graphs = [collection(round(uniform(100, 200)), uniform(0.15, 0.8)) for _ in range(count)]
    return ((f"train/{number}", data) for number, data in enumerate(graphs))


def write_folder(folder: Path, graphs: Iterator[tuple[str, Data]], *, truth: bool = True) -> Path:
    """As ``torsor train --sync`` takes it. Without ``truth``, the files have no vertex lines."""
    for name, data in graphs:
        path = folder / f"{name}.g2o"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_g2o(path, data if truth else Data.from_dict({**data.to_dict(), "basis": None}))
    return folder
