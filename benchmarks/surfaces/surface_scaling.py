"""How `Coarsen` and `TorsorUNet` grow from 10,000 to 100,000 vertices, and what fusing saves `SteerableConv`.

The meshes are tori. Each size has a process of its own, so that its peak memory is its own. This needs Linux.
"""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch
import trimesh
from torch_geometric.data import Data

from benchmarks.common import interleaved, save
from torsor_pyg.models import TorsorUNet
from torsor_pyg.nn import PreparedGraph, SteerableConv
from torsor_pyg.transforms import Coarsen, EdgeDirection, TangentFrames

SIZES = {10_000: (200, 50), 100_000: (625, 160)}


def torus(around: int, across: int) -> Data:
    mesh = trimesh.creation.torus(4, 1, around, across)
    pos = torch.tensor(mesh.vertices, dtype=torch.float)
    return TangentFrames()(Data(x=torch.ones(len(pos), 1), pos=pos, face=torch.tensor(mesh.faces.T)))


def measure(vertices: int) -> dict[str, float]:
    model, coarsen = TorsorUNet("SO2:1x0", "SO2:8x0"), Coarsen(3)
    model(coarsen(torus(20, 10))).sum().backward()  # This compiles the kernels.
    mesh = torus(*SIZES[vertices])
    assert mesh.num_nodes == vertices
    data = coarsen(mesh)
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    calls = {"coarsen_seconds": lambda: coarsen(mesh), "unet_seconds": lambda: model(data).sum().backward()}
    seconds = interleaved(calls, rounds=3, warm_up=0)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {name: round(value, 3) for name, value in {**seconds, "unet_gigabytes": (peak - before) / 1e9}.items()}


def fusing() -> dict[str, float]:
    """Milliseconds for both passes, with a radial kernel: 20 numbers for each edge."""
    kind, mesh = "SO2:16x0+8x1+8x2", EdgeDirection(2)(torus(*SIZES[10_000]))
    conv = SteerableConv(kind, kind, mesh.edge_dir_irreps, edge_dim=1)
    graph = PreparedGraph(mesh.edge_index, mesh.edge_psi, kind, mesh.num_nodes)
    x = torch.randn(mesh.num_nodes, 48, requires_grad=True)

    def fused() -> None:
        conv(x, graph, edge_dir=mesh.edge_dir, edge_attr=mesh.edge_length).sum().backward()

    def one_by_one() -> None:
        with mock.patch("torsor_pyg.ops._fan.prefers_packed", return_value=False):
            fused()

    seconds = interleaved({"fused": fused, "one_by_one": one_by_one}, rounds=7, warm_up=1)
    return {name: round(1000 * value) for name, value in seconds.items()}


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, large = pool.map(measure, SIZES)
    growth = {name: round(large[name] / small[name], 1) for name in small}
    save("surface_scaling", {"10000": small, "100000": large, "growth": growth, "steerable_conv_ms": fusing()})


if __name__ == "__main__":
    main()
