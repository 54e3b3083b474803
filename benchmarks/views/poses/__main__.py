"""What the poses are worth, with every arm given the same CPU time: `python -m benchmarks.views.poses DATA RUNS`.

DATA holds ModelNet10 and ModelNet40. Each finished arm is appended to the results, and is not run again. RUNS keeps the
views and the weights, so an unfinished arm resumes. The command ends by printing the results' tables.
"""

import argparse
from dataclasses import asdict
from itertools import product
from pathlib import Path

import torch

from benchmarks.common import RESULTS
from benchmarks.ledger import Ledger
from benchmarks.views.poses.contest import run_entry
from benchmarks.views.poses.entries import ARMS, Entry
from benchmarks.views.poses.ideas import IDEAS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("runs", type=Path)
    add("--core-minutes", type=float, default=40.0, help="of training, for each arm (default: 40, or 20 on two cores)")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="(default: 0 1 2)")
    add("--datasets", nargs="+", default=["ModelNet10", "ModelNet40"], choices=["ModelNet10", "ModelNet40"])
    add("--jobs", nargs="+", default=list(ARMS), choices=ARMS)
    add("--arms", nargs="+", help="only these, of each job")
    add("--ideas", action="store_true", help="try the ideas on the validation split, in place of the arms on test")
    add("--results", type=Path, default=RESULTS / "poses.jsonl")
    options = parser.parse_args()
    known = {arm for job in options.jobs for arm in (IDEAS if options.ideas else ARMS).get(job, ())}
    if unknown := set(options.arms or ()) - known:
        parser.error(f"those jobs have no arm {min(unknown)}. Choose from {', '.join(sorted(known))}.")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)  # A thread that waits for another would spend the budget too.
    ledger = Ledger(options.results)
    for dataset, seed, job in product(options.datasets, options.seeds, options.jobs):
        for arm in (IDEAS if options.ideas else ARMS).get(job, ()):
            entry = Entry(job, arm, dataset, "validation" if options.ideas else "test", seed, options.core_minutes)
            if arm in (options.arms or [arm]) and not ledger.rows(**asdict(entry)):
                ledger.add(asdict(entry) | run_entry(entry, options.data, options.runs))
    ledger.print_tables("{job} on {dataset} ({split}), {core_minutes:g} core-minutes")


if __name__ == "__main__":
    main()
