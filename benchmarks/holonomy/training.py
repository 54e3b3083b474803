"""Trains the arms with `torsor train --sync`'s defaults: ``python -m benchmarks.holonomy.training DATA RUNS``."""

import argparse
from pathlib import Path

import torch

from torsor_pyg.train import SyncConfig, fit

from .control import NoCyclesConfig
from .graphs import scans, simulated, write_folder

ARMS = ("scans", "simulated", "no-labels", "no-cycles", "simulated-no-cycles")


def train(arm: str, seed: int, data: Path, runs: Path) -> None:
    """No arm's folder has a test scene, and that of ``no-labels`` has no vertex line."""
    if arm.startswith("simulated"):
        root = write_folder(runs / "simulated", simulated())
    elif arm == "no-labels":
        root = write_folder(runs / "scans without truth", scans(data, "train"), truth=False)
    else:
        root = write_folder(runs / "scans", scans(data, "train"))
    settings = NoCyclesConfig if arm.endswith("no-cycles") else SyncConfig
    config = settings(labels=arm != "no-labels", seed=seed, accelerator="cpu")
    print(arm, seed, fit(root, runs / f"{arm}-{seed}", config, progress=False), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scans.npz")
    parser.add_argument("runs", type=Path, help="where the graphs and the runs are kept; an unfinished run resumes")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for seed in args.seeds:
        for arm in args.arms:
            if not (args.runs / f"{arm}-{seed}" / "metrics.json").exists():
                train(arm, seed, args.data, args.runs)
