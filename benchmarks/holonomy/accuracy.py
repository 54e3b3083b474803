"""Scores the finished runs of `training`: ``python -m benchmarks.holonomy.accuracy DATA RUNS``.

The models of simulated graphs are scored on Ellis Island, and the others on the scans' test scenes.
"""

import argparse
import csv
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch_geometric.data import Data

from benchmarks.common import RESULTS
from benchmarks.ledger import Ledger
from torsor_pyg._tasks import Synchronizing, pair_errors
from torsor_pyg.inference import Checkpoint
from torsor_pyg.sync import frame_errors, synchronize

from .control import NoCycles
from .graphs import ellis_island, scans
from .training import ARMS

Weigh = Callable[[Data], Data]
Solve = Callable[[Data], torch.Tensor]


def solver(weigh: Weigh, *, robust: bool = True) -> Solve:
    def solve(data: Data) -> torch.Tensor:
        with warnings.catch_warnings(action="ignore"):
            return synchronize(weigh(data), robust=robust, certify=False).frames

    return solve


def on_scans(solve: Solve, data: Path) -> dict[str, float]:
    return Synchronizing.scores(torch.cat([pair_errors(scene, solve(scene)) for _, scene in scans(data, "test")]))


def on_ellis_island(solve: Solve, data: Path) -> dict[str, float]:
    graph = ellis_island(data)
    errors = frame_errors(solve(graph), graph.basis.mT, align="median").rad2deg()
    return {"median_error": float(errors.nanmedian()), "mean_error": float(errors.nanmean())}


def load(run: Path) -> Weigh:
    model = Checkpoint.load(run).model
    if "no-cycles" in run.name:  # A checkpoint knows it only as an EdgeJudge.
        control = NoCycles(**model.options)
        control.load_state_dict(model.state_dict())
        return control.weigh
    return model.weigh


def renumbered(weigh: Weigh) -> Weigh:
    """With the weights that the graph gets under other numbers, which pick other triangles above the cap."""

    def weigh_shuffled(data: Data) -> Data:
        numbers = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(0))
        weighed = weigh(data.clone().update({"edge_index": numbers[data.edge_index]}))
        return weighed.update({"edge_index": data.edge_index})

    return weigh_shuffled


def variants(arm: str, weigh: Weigh) -> dict[str, Solve]:
    """The robust mode reads triangles itself, so only least squares shows what the weights are worth alone."""
    found = {arm: solver(weigh), f"{arm}, least squares": solver(weigh, robust=False)}
    if arm == "simulated":
        found["simulated, renumbered"] = solver(renumbered(weigh))
    return found


def steps_of(run: Path) -> int:
    with (run / "metrics.csv").open() as file:
        return int(list(csv.DictReader(file))[-1]["step"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scans.npz and ellis_island.npz")
    parser.add_argument("runs", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    ledger = Ledger(RESULTS / "holonomy.jsonl")
    problems = {"scans": on_scans, "Ellis Island": on_ellis_island}
    for problem, score in problems.items():
        row = {"problem": problem, "arm": "robust=True", "seed": 0}
        if not ledger.rows(**row):
            ledger.add(row | {"steps": 0, "scores": score(solver(lambda graph: graph), args.data)})
    for arm in ARMS:
        problem = "Ellis Island" if arm.startswith("simulated") else "scans"
        for finished in sorted(args.runs.glob(f"{arm}-[0-9]/metrics.json")):
            run = finished.parent
            for name, solve in variants(arm, load(run)).items():
                row = {"problem": problem, "arm": name, "seed": int(run.name[-1])}
                if not ledger.rows(**row):
                    ledger.add(row | {"steps": steps_of(run), "scores": problems[problem](solve, args.data)})
    ledger.print_tables("{problem}")
