"""`TorsorUNet` beside two controls, all for the same CPU time: `python -m benchmarks.surfaces.unet DATA RUNS`.

DATA holds `human_seg/`, `rna.npz.xz` and `proteins/`. Every arm first tries every idea on the validation split. Then
it trains on the whole training split with its own best one, and is scored on the test split. Each finished run is
appended to the results, and is not run again. RUNS keeps the weights, so an unfinished run resumes.
"""

import argparse
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Batch

from benchmarks.budget import train_for
from benchmarks.common import RESULTS
from benchmarks.ledger import Ledger
from benchmarks.surfaces.unet.bodies import Bodies
from benchmarks.surfaces.unet.problem import ARMS
from benchmarks.surfaces.unet.proteins import Proteins
from benchmarks.surfaces.unet.rna import RNA
from torsor_pyg.train._muon import Muon

PROBLEMS = {"bodies": Bodies, "rna": RNA, "proteins": Proteins}


@dataclass(frozen=True)
class Entry:
    problem: str
    arm: str
    idea: str
    split: str
    seed: int
    core_minutes: float


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("runs", type=Path)
    add("--core-minutes", type=float, default=120.0, help="for each test run (default: 120, or an hour on two cores)")
    add("--tuning-minutes", type=float, default=0.75, help="of CPU time for each idea (default: 0.75)")
    add("--seeds", type=int, nargs="*", default=[0], help="of the test runs; with none, only tune (default: 0)")
    add("--problems", nargs="+", default=list(PROBLEMS), choices=PROBLEMS)
    add("--arms", nargs="+", default=ARMS, choices=ARMS)
    add("--results", type=Path, default=RESULTS / "unet.jsonl")
    return parser.parse_args()


def run(entry: Entry, root: Path, runs: Path) -> dict[str, Any]:
    kind = PROBLEMS[entry.problem]
    problem = kind(entry.arm, kind.ideas[entry.idea])
    training, held = problem.read(root, tuning=entry.split == "validation")
    torch.manual_seed(entry.seed)
    model = problem.model(training[0])

    def loss_of(step: int) -> Tensor:
        torch.manual_seed(1_000_000 * entry.seed + step)
        chosen = torch.randperm(len(training))[: problem.recipe.batch_size].tolist()
        data = Batch.from_data_list([problem.prepare(training[item], training=True) for item in chosen])
        return F.cross_entropy(problem.logits(model, data), data.y, label_smoothing=0.1)

    file = runs / ("-".join(map(str, asdict(entry).values())) + ".pt")
    steps = train_for(60 * entry.core_minutes, model, Muon(model, problem.recipe.lr), loss_of, file)
    torch.manual_seed(0)
    graphs = [problem.prepare(example, training=False) for example in held]
    with torch.no_grad():
        guesses = [problem.logits(model.eval(), data).argmax(1) for data in graphs]
    size = sum(parameter.numel() for parameter in model.parameters())
    return {"steps": steps, "parameters": size, "scores": problem.score(guesses, graphs)}


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)  # A thread that waits for another would spend the budget too.
    ledger = Ledger(options.results)

    def first_score(entry: Entry) -> float:
        if not ledger.rows(**asdict(entry)):
            ledger.add(asdict(entry) | run(entry, options.data, options.runs))
        return next(iter(ledger.rows(**asdict(entry))[0]["scores"].values()))

    for name, arm in product(options.problems, options.arms):
        trials = [Entry(name, arm, idea, "validation", 0, options.tuning_minutes) for idea in PROBLEMS[name].ideas]
        best = max(trials, key=first_score).idea
        for seed in options.seeds:
            first_score(Entry(name, arm, best, "test", seed, options.core_minutes))
    ledger.print_tables("{problem} ({split}), {core_minutes:g} core-minutes", "{arm}, {idea}")


if __name__ == "__main__":
    main()
