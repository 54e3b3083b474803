"""Time and memory from 10,000 to 100,000 vertices: `python -m benchmarks.surfaces.heat.scaling`.

The meshes are bumpy tori. Each size has a process of its own, so that its peak memory is its own. This needs Linux.
"""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import trimesh
from torch_geometric.data import Data

from benchmarks.common import interleaved, save
from torsor_pyg.models import HeatNet
from torsor_pyg.transforms import PrepareSurface

SIZES = {10_000: (200, 50), 100_000: (625, 160)}


def torus(around: int, across: int) -> Data:
    mesh = trimesh.creation.torus(4, 1, around, across)
    pos = torch.tensor(mesh.vertices, dtype=torch.float)
    return Data(pos=pos + 0.3 * (pos.roll(1, 1) + 1).sin(), face=torch.tensor(mesh.faces.T))


def measure(vertices: int) -> dict[str, float]:
    model = HeatNet(None, "SO2:8x0")
    prepare = PrepareSurface()
    model(prepare(torus(40, 20))).sum().backward()
    mesh = torus(*SIZES[vertices])
    assert mesh.num_nodes == vertices
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    prepared = []
    calls = {
        "prepare_seconds": lambda: prepared.append(prepare(mesh)),
        "both_passes_seconds": lambda: model(prepared.pop()).sum().backward(),
    }
    seconds = interleaved(calls, rounds=3 if vertices < 50_000 else 1, warm_up=0)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures = {**seconds, "seconds": sum(seconds.values()), "gigabytes": (peak - before) / 1e9}
    return {name: round(value, 3) for name, value in figures.items()}


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        small, large = pool.map(measure, SIZES)
    growth = {name: round(large[name] / small[name], 1) for name in small}
    save("heat_scaling", {"10000": small, "100000": large, "growth": growth})


if __name__ == "__main__":
    main()
