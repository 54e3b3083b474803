"""Test the predictions of the paper's Appendix C: `python -m benchmarks.views.study DATA RUNS`.

DATA holds ModelNet10 and ModelNet40. RUNS keeps the views, the weights and each finished stage, so the command resumes.
It ends by saving the raw results, from which `report.py` makes the tables and plots.
"""

import argparse
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmarks.views.study import report
from benchmarks.views.study.arms import Run, comparisons, sweeps
from benchmarks.views.study.measures import measure
from benchmarks.views.study.training import train
from torsor_pyg._files import replacing

Stage = Callable[[Run, Path, Path], dict[str, Any]]


def once(stage: Stage, run: Run, data: Path, runs: Path) -> dict[str, Any]:
    if not (path := runs / run.name / f"{stage.__name__}.json").exists():
        torch.set_num_threads(1)
        results = stage(run, data, runs)
        with replacing(path) as file:
            file.write(json.dumps(results).encode())
        print(f"{stage.__name__}: {run.name}", flush=True)
    return json.loads(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--workers", type=int, default=2, help="runs at once, on one thread each (default: 2)")
    options = parser.parse_args()

    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("fork")) as pool:

        def every(stage: Stage, plan: list[Run]) -> list[dict[str, Any]]:
            futures = [pool.submit(once, stage, run, options.data, options.runs) for run in plan]
            return [future.result() for future in futures]

        rows = [asdict(run) | result for run, result in zip(sweeps(), every(train, sweeps()), strict=True)]
        candidates = [row for row in rows if row["part"] == "sweep_clean" and row["frustration"]]
        plan = list(comparisons(max(candidates, key=lambda row: sum(row["validation"].values()))["frustration"]))
        for run, trained, measured in zip(plan, every(train, plan), every(measure, plan), strict=True):
            rows.append(asdict(run) | trained | {"test": measured})
    report.save(rows)
    report.main()


if __name__ == "__main__":
    main()
