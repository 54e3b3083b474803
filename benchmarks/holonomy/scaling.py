"""How `EdgeJudge` and the cycle layers grow from 20,000 to 200,000 measurements. This needs Linux.

A *band* joins each node to the next twenty. In a *complete* graph, every edge has more triangles than the cap. Each
size has a process of its own, so that its peak memory is its own.
"""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch_geometric.data import Data

from benchmarks.common import save
from torsor_pyg.groups import get_group
from torsor_pyg.models import EdgeJudge
from torsor_pyg.nn import CycleConv
from torsor_pyg.transforms import ShortCycles, cycle_edges

from .graphs import both_ways


def graph(shape: str, count: int) -> Data:
    if shape == "band":
        nodes = count // 20
        source = torch.arange(nodes).repeat_interleave(20)
        edge_index = torch.stack([source, (source + torch.arange(1, 21).repeat(nodes)) % nodes])
    else:
        nodes = round((2 * count) ** 0.5 + 0.5)
        edge_index = torch.triu_indices(nodes, nodes, 1)
    motions = get_group("SE3")
    return both_ways(edge_index, motions.sample(edge_index.size(1)), motions.identity(nodes), "SE3")


def judge(data: Data) -> None:
    EdgeJudge("SE3")(data)


def layers(data: Data) -> None:
    cycles = cycle_edges(ShortCycles(limit=8)(data))
    conv = CycleConv("SE3:4xtrivial", "SE3:4xtrivial")
    conv(torch.ones(data.num_edges, 4), data.edge_index, data.edge_psi, cycles, data.num_nodes)


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure(call, shape: str, count: int) -> dict[str, float]:
    call(graph("band", 1000))  # A forked process first has to touch its pages.
    data = graph(shape, count)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = megabytes("VmRSS")
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        call(data)
        seconds.append(time.perf_counter() - start)
    return {"seconds": round(min(seconds), 3), "megabytes": round(megabytes("VmHWM") - before)}


def apart(*arguments) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, *arguments).result()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for call in (judge, layers):
        call(graph("band", 1000))  # This compiles the kernels.
    results = {}
    for call, shape in ((judge, "band"), (judge, "complete"), (layers, "band")):
        small = apart(call, shape, 20_000)
        large = apart(call, shape, 200_000)
        growth = {key: round(large[key] / small[key], 1) for key in small}
        results[f"{call.__name__}, {shape}"] = {"20000": small, "200000": large, "growth": growth}
    save("holonomy_scaling", results)
