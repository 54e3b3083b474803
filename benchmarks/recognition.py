"""`recognition.py DATA RUNS [ARM ...]`: `torsor train` with its defaults, beside its controls and ModelNet40's recipe.

DATA holds ModelNet10 and ModelNet40. Runs resume in RUNS, and once all have finished, the results are saved. The first
arm renders into a cache of its own, so its time includes the rendering. Times are CPU seconds: set
OMP_NUM_THREADS=1, so that waiting threads add none.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from common import save
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.inference._evaluate import predict
from torsor_pyg.render import view_graph
from torsor_pyg.train import TrainConfig
from torsor_pyg.train._data import load_splits
from torsor_pyg.transforms import RandomGauge

ARMS = {
    "torsor": "",
    "poses_ignored": "--ignore-poses",
    "mvcnn": "--model mvcnn",
    "modelnet40": "--hidden-channels 128 --num-layers 4 --epochs 40",
}


def cameras(data: Data) -> torch.Tensor:
    """The cameras of a complete view graph, relative to its first."""
    return torch.cat([get_group("SO3").identity(1), data.edge_psi[data.edge_index[1] == 0]])


def reordered(data: Data) -> Data:
    order = torch.randperm(data.num_nodes)
    return view_graph(cameras(data)[order], data.image[order]).update({"y": data.y})


def shuffled(data: Data) -> Data:
    """Each image gets another view's camera. The potential stays valid, but no longer fits the pictures."""
    return view_graph(cameras(data)[torch.randperm(data.num_nodes)], data.image).update({"y": data.y})


def probe(run: Path, root: Path, cache: str) -> dict[str, object]:
    """What the trained model does with its poses, on the validation split."""
    torch.manual_seed(0)
    model, graphs = Checkpoint.load(run).model, list(load_splits(root, TrainConfig(), cache, log=False).validation)
    plain = predict(model, graphs)[0].logits
    results: dict[str, object] = {"shuffled_potentials": evaluate(model, [shuffled(data) for data in graphs])}
    for name, change in (("random_gauge", RandomGauge()), ("reordered_views", reordered)):
        logits = predict(model, [change(data) for data in graphs])[0].logits
        results[f"worst_logit_change_{name}"] = float(((logits - plain).norm(dim=1) / plain.norm(dim=1)).max())
    return results


def main(data: str, runs: str, *arms: str) -> None:
    roots = {arm: Path(data, "ModelNet40" if arm == "modelnet40" else "ModelNet10") for arm in ARMS}
    caches = {arm: str(Path(runs, "fresh_cache" if arm == "torsor" else "cache")) for arm in ARMS}
    for arm in arms or ARMS:
        if not Path(runs, arm, "metrics.json").exists():
            options = ["--out", Path(runs, arm), "--cache-dir", caches[arm], *ARMS[arm].split()]
            before = os.times().children_user + os.times().children_system
            subprocess.run([sys.executable, "-m", "torsor_pyg", "train", roots[arm], *options], check=True)
            cpu = os.times().children_user + os.times().children_system - before
            Path(runs, arm, "times.json").write_text(json.dumps({"core_seconds": round(cpu)}))
    if not all(Path(runs, arm, "metrics.json").exists() for arm in ARMS):
        return

    results = {}
    for arm, options in ARMS.items():
        metrics, times = (json.loads(Path(runs, arm, name).read_text()) for name in ("metrics.json", "times.json"))
        checkpoint = Checkpoint.load(Path(runs, arm))
        results[arm] = {
            "options": options,
            **{key: metrics[key] for key in ("accuracy", "map", "val_accuracy", "val_map")},
            "three_views": evaluate(
                checkpoint.model, checkpoint.test_split(roots[arm], cache_dir=caches[arm]).fixed_views(3)
            ),
            "core_seconds": times["core_seconds"],
        }
    results["torsor"] |= probe(Path(runs, "torsor"), roots["torsor"], caches["torsor"])
    save("recognition", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
