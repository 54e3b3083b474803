"""`synchronize` beside its peers, and on hard, batched and large problems.

Run `python -m benchmarks.sync.least_squares POSE_GRAPHS [PART ...]`.

POSE_GRAPHS holds g2o files and `optima.csv`. The comparisons need
`pip install gtsam pycolmap`. Run it on idle cores.
"""

import csv
import json
import math
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from scipy.spatial import KDTree
from torch_geometric.data import Batch, Data

from benchmarks.common import RESULTS, interleaved, save
from tests.sync.graphs import (
    complete,
    cycle,
    errors,
    grid,
    measured,
    pose_cost_of,
    unevenly_weighted,
)
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_g2o
from torsor_pyg.potentials import from_axis_angle
from torsor_pyg.sync import frame_errors, synchronize

# Rosen et al., IJRR 2019.
PUBLISHED = {
    "sphere2500": 1.687e3,
    "torus3D": 2.423e4,
    "parking-garage": 1.263,
    "cubicle": 717.1,
    "manhattan": 6.432e3,
    "CSAIL": 31.70,
    "intel": 52.35,
}


def files(folder: Path) -> dict[str, Any]:
    from benchmarks.sync import peers

    rows = {}
    for row in csv.DictReader((folder / "optima.csv").read_text().splitlines()):
        data, optimum = read_g2o(folder / row["file"]), float(row["optimal_cost"])
        peers, result, first = peers.peers(data), synchronize(data), {}
        for name, peer in peers.items():
            start = time.perf_counter()
            try:
                rotations = peer()
            except RuntimeError:
                continue
            first[name] = time.perf_counter() - start, peers.cost(data, rotations()) / optimum - 1
        # A peer that took over three times as long as another is not timed again.
        close = {name: peers[name] for name, (seconds, _) in first.items() if seconds < 3 * min(first.values())[0]}
        times = interleaved(
            {"ours": lambda data=data: synchronize(data), **close}, 3 if data.num_nodes > 2000 else 11, 0
        )
        ours = times.pop("ours")
        rows[row["file"]] = {
            "nodes": data.num_nodes,
            "relative_error": float(result.cost) / optimum - 1,
            "certified": result.certified,
            "ms": 1e3 * ours,
            "peers": {
                name: {"ms": 1e3 * times.get(name, seconds), "relative_error": error}
                for name, (seconds, error) in first.items()
            },
            "speedup": min(times.values()) / ours,
        }
    speedups = [row["speedup"] for row in rows.values() if row["nodes"] > 100]
    return {"least_speedup": min(speedups), "geometric_mean": statistics.geometric_mean(speedups), "files": rows}


def poses(folder: Path) -> dict[str, Any]:
    """``joint=True`` beside SE-Sync's published optima, and beside GTSAM's uncertified refinement."""
    from benchmarks.sync import peers

    rows = {}
    for name, published in PUBLISHED.items():
        data = read_g2o(folder / f"{name}.g2o", poses=True, weights=True)
        result = synchronize(data, joint=True)
        peers = peers.pose_peers(data)
        costs = {key: pose_cost_of(data, torch.from_numpy(peer()())) for key, peer in peers.items()}
        calls = {"ours": lambda data=data: synchronize(data, joint=True), **peers}
        times = interleaved(calls, 3 if data.group == "SE3" else 11, 0)
        rows[name] = {
            "published": published,
            "cost": pose_cost_of(data, result.poses),
            "lower_bound": float(result.lower_bound),
            "certified": result.certified,
            "cost_without_joint": pose_cost_of(data, synchronize(data).poses),
            "ms": 1e3 * times["ours"],
            "peers": {key: {"ms": 1e3 * times[key], "cost": cost} for key, cost in costs.items()},
        }
    speedups = {
        key: statistics.geometric_mean(row["peers"][key]["ms"] / row["ms"] for row in rows.values()) for key in peers
    }
    return {"geometric_mean": speedups, "files": rows}


def bounds(_: Path) -> dict[str, Any]:
    """Small graphs whose weights span eight decades: the highest bound over the least cost that any run found."""
    results = {}
    for name, groups in (("rotations", ("O3", "SO3", "SO2", "O2")), ("joint", ("SE3", "SE2"))):
        excess = []
        certified = 0
        for seed in range(200):
            data, start = unevenly_weighted(seed, groups)
            settings = [{}, {"start": start, "solver": "direct"}, {"start": start, "solver": "iterative"}]
            found = [synchronize(data, joint=name == "joint", **options) for options in settings]
            excess.append(float(max(run.lower_bound for run in found) / min(run.cost for run in found) - 1))
            certified += sum(run.certified for run in found)
        results[name] = {"graphs": len(excess), "runs": 600, "certified": certified, "largest_excess": max(excess)}
    return results


def training(_: Path) -> dict[str, Any]:
    """A forward and a backward pass through a batch of graphs that are too noisy to certify."""
    data = Batch.from_data_list([measured(*complete(20, 0.5), outliers=0.8) for _ in range(32)])
    logits = torch.zeros(data.num_edges, requires_grad=True)

    def step(certify: bool) -> None:
        data.edge_weight = logits.sigmoid()
        frame_errors(synchronize(data, certify=certify).frames, data.truth, batch=data.batch).mean().backward()

    seconds = interleaved({"certify": lambda: step(True), "no_certify": lambda: step(False)}, 3, 0)
    return {"seconds": seconds, "graphs": 32, "certified": int(synchronize(data).certified.sum())}


def hard(_: Path) -> dict[str, Any]:
    results: dict[str, Any] = {}
    ring, twist = (
        measured(*cycle(200), degrees=1),
        from_axis_angle(torch.arange(200)[:, None] * torch.eye(3)[2] * math.pi / 100),
    )
    results["twisted_cycle_certified"] = synchronize(ring, start=ring.truth @ twist).certified
    for name, degrees in (("grid_40_rms", 40), ("grid_40_per_axis", 40 * 3**0.5)):
        graphs = [measured(*grid(5, 5, 5), degrees=degrees) for _ in range(10)]
        found = [synchronize(data, start=get_group("SO3").sample(125)) for data in graphs for _ in range(2)]
        gap = max(float(1 - result.lower_bound / result.cost) for result in found)
        results[name] = {"runs": len(found), "certified": sum(result.certified for result in found), "largest_gap": gap}
    graphs = [measured(*complete(100, 0.5), degrees=2, outliers=0.7) for _ in range(20)]
    medians = [float(errors(synchronize(data, robust=True).frames, data.truth).median()) for data in graphs]
    return results | {"outliers_median_degrees": {"runs": 20, "mean": statistics.mean(medians), "worst": max(medians)}}


def batch(_: Path) -> dict[str, Any]:
    graphs = [measured(*complete(12)) for _ in range(1000)]
    joined, start = Batch.from_data_list(graphs), time.perf_counter()
    alone = torch.cat([synchronize(data).frames for data in graphs])
    loop, result = time.perf_counter() - start, synchronize(joined)
    return {
        "seconds": interleaved({"batch": lambda: synchronize(joined)}, 5, 0)["batch"],
        "loop_seconds": loop,
        "certified": int(result.certified.sum()),
        "largest_difference": float((result.frames - alone).abs().max()),
    }


def _make_large(shape: str, path: Path) -> None:
    torch.manual_seed(0)
    if shape == "random":
        pairs, count = torch.randint(100_000, (2, 1_000_000)), 100_000
    else:  # Each node of a lattice is joined to its 20 or so nearest.
        sides, reach = ((317, 317), 2.3) if shape == "plane" else ((47, 47, 46), 1.8)
        points = torch.cartesian_prod(*map(torch.arange, sides))
        pairs, count = torch.from_numpy(KDTree(points).query_pairs(reach, output_type="ndarray")).T, len(points)
    torch.save(measured(pairs, count).to_dict(), path)


def _solve_large(path: Path) -> dict[str, Any]:
    data, start = Data(**torch.load(path)), time.perf_counter()
    result = synchronize(data)
    return {
        "nodes": data.num_nodes,
        "undirected_edges": data.num_edges // 2,
        "seconds": time.perf_counter() - start,
        "peak_gb_of_process": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        "certified": result.certified,
        "estimated": result.estimated,
    }


def large(_: Path) -> dict[str, Any]:
    """Each in a fresh process, whose peak memory includes Python, torch and the graph."""
    results, context = {}, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool, tempfile.TemporaryDirectory() as folder:
        for shape in ("random", "plane", "space"):
            pool.submit(_make_large, shape, Path(folder, shape)).result()
            results[shape] = pool.submit(_solve_large, Path(folder, shape)).result()
    return results


def main(folder: str, *chosen: str) -> None:
    torch.set_default_dtype(torch.float64)
    saved = RESULTS / "synchronization.json"
    results = json.loads(saved.read_text()) if chosen and saved.exists() else {}
    results.pop("machine", None)
    # The large graphs come first, since a child's peak memory starts at its parent's.
    for part in (large, batch, files, poses, hard, bounds, training):
        if part.__name__ in (chosen or [part.__name__]):
            torch.manual_seed(0)
            results[part.__name__] = part(Path(folder))
            save("synchronization", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
