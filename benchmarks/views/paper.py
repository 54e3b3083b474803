"""The experiment of the paper's Appendix C: `python -m benchmarks.views.paper MODELNET40 RUNS [--core-minutes 20]`.

Each arm is `torsor train` on randomly rotated objects, for the same CPU time on one thread. The weight of the
frustration is the best of three on the validation split, after a twentieth of that time. The final runs use the whole
training split. Each finished run is appended to the results, and is not run again. An unfinished one resumes.
"""

import argparse
import csv
import functools
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from benchmarks.common import RESULTS
from benchmarks.ledger import Ledger
from benchmarks.views.corruptions import image_noise, occlusion
from benchmarks.views.few_view_emvn import FewViewEMVN
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.train import TrainConfig, fit

ARMS: dict[str, dict[str, Any]] = {
    "torsor": {},
    "poses_ignored": {"use_poses": False},
    "mvcnn": {"model": "mvcnn"},
    "mvcnn_frustration": {"model": "mvcnn"},
    "emvn": {"model": FewViewEMVN},
    "emvn_frustration": {"model": FewViewEMVN},
}
# The library's EMVN, which sees all 60 views in each step. It is tried on validation, as the other way to train one.
ALL_VIEWS = {"emvn_all_views": {"model": "emvn", "batch_size": 8}}
WEIGHTS = 0.03, 0.3, 3.0
TUNING_SHARE = 0.05
CORRUPTIONS = {"noisy": image_noise(0.05), "half_hidden": occlusion(0.5)}


def some_views(data: Data, count: int) -> Data:
    return data.subgraph(torch.randperm(data.num_nodes)[:count].sort().values)


def run(entry: dict[str, Any], root: Path, runs: Path) -> dict[str, Any]:
    out = runs / "-".join(map(str, entry.values()))
    settings = (ARMS | ALL_VIEWS)[entry["arm"]] | {"frustration": entry["weight"], "minutes": entry["core_minutes"]}
    settings["validation"] = 0.1 if entry["split"] == "validation" else 0.0
    if not (out / "model.pt").exists():
        fit(root, out, TrainConfig(**settings, test=False), cache_dir=runs / "cache", progress=False)
    *_, last = csv.DictReader((out / "metrics.csv").read_text().splitlines())
    scores = {name: float(value) for name, value in last.items() if name.startswith("val_") and value}
    if entry["split"] == "test":
        checkpoint = Checkpoint.load(out)
        test = checkpoint.test_split(root, cache_dir=runs / "cache", log=False)
        cases = {f"{count}_views": functools.partial(some_views, count=count) for count in (3, 12, test.num_views)}
        cases |= {name: Compose([cases["12_views"], change]) for name, change in CORRUPTIONS.items()}
        for case, change in cases.items():
            test.transform = change
            torch.manual_seed(0)
            scores |= {f"{name}_{case}": value for name, value in evaluate(checkpoint.model, test).items()}
    return {"steps": int(float(last["step"])), "scores": {name: round(value, 2) for name, value in scores.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("root", type=Path, help="ModelNet40, or any folder that `torsor train` takes, with a test split")
    add("runs", type=Path, help="for the views and the runs")
    add("--core-minutes", type=float, default=20.0, help="of training, for each arm (default: 20)")
    add("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    add("--results", type=Path, default=RESULTS / "paper.jsonl")
    options = parser.parse_args()
    torch.set_num_threads(1)  # A thread that waits for another would spend the budget too.
    ledger = Ledger(options.results)

    def scores(arm: str, split: str, weight: float = 0.0) -> dict[str, float]:
        minutes = options.core_minutes * (1 if split == "test" else TUNING_SHARE)
        entry = {"data": options.root.name, "arm": arm, "split": split, "weight": weight, "core_minutes": minutes}
        if not ledger.rows(**entry):
            ledger.add(entry | run(entry, options.root, options.runs))
        return ledger.rows(**entry)[0]["scores"]

    for arm in options.arms:
        weight = 0.0
        if arm.endswith("frustration"):
            tried = {weight: sum(scores(arm, "validation", weight).values()) for weight in WEIGHTS}
            weight = max(WEIGHTS, key=tried.__getitem__)
            scores(arm.removesuffix("_frustration"), "validation")
        if arm == "emvn":
            scores("emvn_all_views", "validation")
        scores(arm, "test", weight)
    ledger.print_tables("{data} ({split}), {core_minutes:g} core-minutes", "{arm}, frustration {weight:g}")


if __name__ == "__main__":
    main()
