"""The robust mode, with one set of defaults, on real drives, spoilt pose graphs, clean ones, scans and Ellis Island.

Run `python -m benchmarks.sync.outliers DATA [PART ...]` on idle cores, after `pip install gtsam pycolmap`. DATA holds
`kitti.tar.xz`, `pose_graphs/`, `scans.npz` and `ellis_island.npz`.
"""

import json
import math
import statistics
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from benchmarks.common import RESULTS, interleaved, save
from benchmarks.sync import gnc, peers
from tests.sync.drives import false_closures, map_error, motions
from tests.sync.graphs import ellis_island
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_g2o
from torsor_pyg.sync import Synchronization, cycle_errors, frame_errors, synchronize
from torsor_pyg.transforms import ToUndirected

SPOILT = ("intel", "CSAIL", "manhattan", "kitti_00", "parking-garage", "sphere2500")
# GNC is stopped after so many seconds, or so many times ours. Either can only make our speed-up look smaller.
CAP = 60.0
PATIENCE = 10
TRUE_WITHIN = 5.0  # Metres between the true places of a closure's two poses.


def read(path: Path) -> Data:
    return read_g2o(path, poses=True, weights=True)


def solve(data: Data) -> tuple[Synchronization, float]:
    """As `torsor sync FILE` does, with the certificate and the refinement, and the seconds that it takes."""
    began = time.perf_counter()
    result = synchronize(data, joint=True, robust=True)
    return result, time.perf_counter() - began


def kitti(folder: Path) -> dict[str, Any]:
    rows = {}
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(folder / "kitti.tar.xz") as archive:
        archive.extractall(scratch, filter="data")
        for path in sorted(Path(scratch).rglob("*alpha*.g2o")):
            truth = synchronize(read_g2o(path.with_name(f"{path.name[:8]}_GT.g2o"), poses=True)).poses
            data = read(path)
            u, v = data.edge_index
            is_closure = (u - v).abs() > 1
            is_true = ~is_closure | ((truth[u] - truth[v])[:, :2, 2].norm(dim=1) < TRUE_WITHIN)
            result = solve(data)[0]
            best = synchronize(data.edge_subgraph(is_true), joint=True, refine=True)
            rows[path.stem] = {
                "closures": int(is_closure.sum()) // 2,
                "false": int((~is_true).sum()) // 2,
                "true_lost": int((result.weights[is_true] == 0).sum()) // 2,
                "false_kept": int(result.weights[~is_true].sum()) // 2,
                "metres": map_error(result.poses, truth),
                "true_closures_only": map_error(best.poses, truth),
                "least_squares": map_error(synchronize(data, joint=True, certify=False).poses, truth),
            }
    return rows


def spoil(data: Data, share: float, kind: str, seed: int) -> Data:
    """With false closures that make that share of all closures. Each has the first true closure's information."""
    half = data.num_edges // 2
    closures = ((data.edge_index[0] - data.edge_index[1])[:half].abs() > 1).nonzero()[:, 0]
    count = round(len(closures) * share / (1 - share))
    ends, psi = false_closures(np.random.default_rng(seed), data.num_nodes, data.edge_psi.size(1) - 1, count, kind)
    rows = torch.cat([torch.arange(half), closures[:1].repeat(len(ends))])
    edge_index = torch.cat([data.edge_index[:, :half], torch.from_numpy(ends).T], 1)
    edge_psi = torch.cat([data.edge_psi[:half], torch.from_numpy(psi)])
    spoilt = Data(edge_index=edge_index, edge_psi=edge_psi, group=data.group, num_nodes=data.num_nodes)
    for key in ("edge_weight", "edge_translation_weight", "edge_information"):
        spoilt[key] = data[key][rows]
    return ToUndirected()(spoilt)


def vertigo(folder: Path) -> dict[str, Any]:
    """Errors are from the clean file's solution, in percent of its width."""
    rows = {}
    for name in SPOILT:
        clean = read(folder / "pose_graphs" / f"{name}.g2o")
        expected = synchronize(clean, joint=True, refine=True).poses.numpy()
        width = float(np.ptp(expected[:, :-1, -1], axis=0).max())
        for share in (0.05, 0.3):
            for kind in ("random", "local", "groups"):
                data = spoil(clean, share, kind, seed=100 + len(rows))
                result, seconds = solve(data)
                poses, peer_seconds = gnc.Problem(data).gnc(min(CAP, PATIENCE * seconds))
                true, false = result.weights[: data.num_edges // 2].tensor_split([clean.num_edges // 2])
                rows[f"{name} {share:.0%} {kind}"] = row = {
                    "true_lost": int((true == 0).sum()),
                    "false_kept": int(false.sum()),
                    "error": 100 * map_error(result.poses, expected) / width,
                    "gnc_error": None if poses is None else 100 * map_error(poses, expected) / width,
                    "seconds": seconds,
                    "gnc_seconds": peer_seconds,
                }
                print(name, share, kind, row, flush=True)
    return {
        "as_near_as_gnc_or_within_a_thousandth": sum(
            r["error"] <= max(r["gnc_error"] or 0, 0.1) for r in rows.values()
        ),
        "speedup": statistics.geometric_mean(row["gnc_seconds"] / row["seconds"] for row in rows.values()),
        "cases": rows,
    }


def clean(folder: Path) -> dict[str, Any]:
    """Our χ² over that at GTSAM's optimum, which starts from the certified isotropic poses.

    Both have g2o's half angle. But GTSAM's error is the miss's logarithm, whose translation differs from g2o's in the
    second order. So the two minima are compared, and so are both sets of poses under each error.
    """
    rows = {}
    for path in sorted(folder.glob("pose_graphs/*.g2o")):
        data = read(path)
        result, seconds = solve(data)
        rows[path.stem] = {"rejected": int((result.weights == 0).sum()) // 2, "seconds": seconds}
        if "edge_information" in data:
            problem = gnc.Problem(data)
            optimum = problem.optimum(synchronize(data, joint=True, certify=False).poses.numpy())
            poses = result.poses.numpy()
            rows[path.stem] |= {
                "minimum_over_gtsams": problem.chi_squared(poses) / problem.cost(optimum),
                "under_g2os_error": problem.chi_squared(poses) / problem.chi_squared(optimum),
                "under_gtsams_error": problem.cost(poses) / problem.cost(optimum),
            }
    return rows


def scans(folder: Path) -> dict[str, Any]:
    """The share of all pairs in the test scenes whose relative rotation is within 10°, in percent."""
    pack = dict(np.load(folder / "scans.npz"))
    u, v = pairs = torch.triu_indices(100, 100, 1)
    errors: dict[str, list[torch.Tensor]] = {"least_squares": [], "rotations": [], "whole_poses": []}
    for scene in np.flatnonzero(np.char.startswith(pack["names"], "test")):
        psi = torch.from_numpy(motions(pack["shift"][scene].astype(float), pack["rotvec"][scene].astype(float)))
        truth = get_group("SO3").project(torch.from_numpy(pack["truth"][scene][:, :3, :3]).double())
        turns = ToUndirected()(Data(edge_index=pairs, edge_psi=psi[:, :3, :3], num_nodes=100))
        whole = ToUndirected()(Data(edge_index=pairs, edge_psi=psi, group="SE3", num_nodes=100))
        for name, result in (
            ("least_squares", synchronize(turns, certify=False)),
            ("rotations", synchronize(turns, robust=True, certify=False)),
            ("whole_poses", synchronize(whole, joint=True, robust=True, certify=False)),
        ):
            traces = ((result.frames[u] @ result.frames[v].mT) * (truth[u] @ truth[v].mT)).sum((1, 2))
            errors[name].append(((traces - 1) / 2).clamp(-1, 1).acos().rad2deg())
    degrees = {name: torch.cat(values) for name, values in errors.items()}
    return {
        name: {"within_10": 100 * float((e < 10).double().mean()), "mean": float(e.mean()), "median": float(e.median())}
        for name, e in degrees.items()
    }


def ellis(folder: Path) -> dict[str, Any]:
    """1DSfM's Ellis Island, whose errors are taken after the median alignment, as is usual for it."""
    data = ellis_island(folder)
    rounds = 7
    colmaps = [peers.colmap(data) for _ in range(rounds + 2)]
    calls = {
        "least_squares": lambda: synchronize(data).frames,
        "robust": lambda: synchronize(data, robust=True).frames,
        "colmap": lambda: torch.from_numpy(colmaps.pop()()()).mT,
    }
    times = interleaved(calls, rounds, 1)
    results: dict[str, Any] = {"robust_over_least_squares": times["robust"] / times["least_squares"]}
    for name, call in calls.items():
        frames = call()
        is_scored = (frames + data.truth).isfinite().all((1, 2))
        degrees = frame_errors(frames[is_scored], data.truth[is_scored], align="median").rad2deg()
        results[name] = {"seconds": times[name], "cameras": int(is_scored.sum())}
        results[name] |= {"median": float(degrees.median()), "mean": float(degrees.mean())}

    u, v = data.edge_index
    misses = ((((data.truth[u] @ data.truth[v].mT) * data.edge_psi).sum((1, 2)) - 1) / 2).clamp(-1, 1).acos().rad2deg()
    flags = {
        "best_triangle_over_10": cycle_errors(data) > math.radians(10),
        "lower_quartile_over_15": cycle_errors(data, quantile=0.25) > math.radians(15),
    }
    for name, flagged in flags.items():
        shares = {"edges_over_30_off": flagged[misses > 30], "edges_under_5_off": flagged[misses < 5]}
        results[name] = {key: 100 * float(values.double().mean()) for key, values in shares.items()}
    return results


def main(folder: str, *chosen: str) -> None:
    torch.set_default_dtype(torch.float64)
    saved = RESULTS / "outliers.json"
    results = json.loads(saved.read_text()) if chosen and saved.exists() else {}
    results.pop("machine", None)
    for part in (kitti, scans, ellis, clean, vertigo):
        if part.__name__ in (chosen or [part.__name__]):
            results[part.__name__] = part(Path(folder))
            save("outliers", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
