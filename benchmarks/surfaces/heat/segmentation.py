"""`torsor train --segment` on bodies and RNA: `python -m benchmarks.surfaces.heat.segmentation DATA WORK PROBLEM`.

DATA holds `human_seg/` and `rna.npz.xz`. With `--ideas`, those are tried on the validation split. Otherwise the
defaults train on the whole training split, and are scored on the test split. Every surface is randomly rotated, and
scored in a random gauge. Each finished run is appended to the results, and is not run again.
"""

import argparse
import csv
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch_geometric.data import Data

from benchmarks.common import RESULTS
from benchmarks.ledger import Ledger
from benchmarks.surfaces.heat.folders import lay_out
from torsor_pyg.datasets import SegmentedMeshes
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.train import SegmentConfig, fit
from torsor_pyg.transforms import RandomGauge

LEDGER = RESULTS / "heat.jsonl"
MINUTES = {"bodies": 5.0, "rna": 12.0}
IDEAS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no_distortion": {"stretch": 0.0, "jitter": 0.0},
    "no_stretch": {"stretch": 0.0},
    "no_jitter": {"jitter": 0.0},
    "no_curvature": {},
    "no_landmarks": {"model_options": {"landmarks": 0}},
    "more_modes": {"modes": 160},
    "wider": {"hidden_channels": 96},
}


def without_curvature() -> AbstractContextManager[object]:
    """Zeroes the cues that follow the eight of the heat kernel."""
    read = SegmentedMeshes.get

    def get(dataset: SegmentedMeshes, index: int) -> Data:
        data = read(dataset, index)
        data.cues = data.cues * (torch.arange(data.cues.size(1)) < 8)
        return data

    return mock.patch.object(SegmentedMeshes, "get", get)


def run_folder(work: Path, entry: dict[str, Any]) -> Path:
    return work / "runs" / "-".join(map(str, entry.values()))


def run(entry: dict[str, Any], data: Path, work: Path) -> dict[str, Any]:
    root = lay_out(entry["problem"], data, work, tuning=entry["split"] == "validation")
    out = run_folder(work, entry)
    settings = {"minutes": entry["core_minutes"], "seed": entry["seed"], "validation": 0.0, "test": False}
    with without_curvature() if entry["arm"] == "no_curvature" else nullcontext():
        if not (out / "model.pt").exists():
            fit(root, out, SegmentConfig(**settings, **IDEAS[entry["arm"]]), cache_dir=work / "cache", progress=False)
        checkpoint = Checkpoint.load(out)
        held = checkpoint.test_split(root, cache_dir=work / "cache", transform=RandomGauge(), log=False)
        scores = evaluate(checkpoint.model, held)
    *_, last = csv.DictReader((out / "metrics.csv").read_text().splitlines())
    return {"steps": int(float(last["step"])), "scores": {name: round(value, 2) for name, value in scores.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("work", type=Path, help="for the laid-out data, its cache and the runs")
    add("problem", choices=MINUTES)
    add("--ideas", nargs="+", choices=IDEAS)
    add("--core-minutes", type=float, help="for each run (default: 0.5 for an idea, 5 on bodies and 12 on RNA)")
    add("--seeds", type=int, nargs="+", default=[0])
    add("--results", type=Path, default=LEDGER)
    options = parser.parse_args()
    torch.set_num_threads(1)  # A thread that waits for another would spend the budget too.

    ledger = Ledger(options.results)
    minutes = options.core_minutes or (0.5 if options.ideas else MINUTES[options.problem])
    split = "validation" if options.ideas else "test"
    for seed in options.seeds:
        for idea in options.ideas or ["defaults"]:
            entry = {"problem": options.problem, "arm": idea, "split": split, "seed": seed, "core_minutes": minutes}
            if not ledger.rows(**entry):
                ledger.add(entry | run(entry, options.data, options.work))
    ledger.print_tables("{problem} ({split}), {core_minutes:g} core-minutes")


if __name__ == "__main__":
    main()
