"""`torsor train` with its defaults, from a cold cache: `python -m benchmarks.views.recognition MODELNET10 RUN`.

An unfinished run resumes. Times are CPU seconds: set OMP_NUM_THREADS=1, so that waiting threads add none.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch_geometric.data import Data

from benchmarks.common import save
from torsor_pyg._tasks import outputs
from torsor_pyg._tasks._splits import load_splits
from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.render import view_graph
from torsor_pyg.train import TrainConfig
from torsor_pyg.transforms import RandomGauge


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
    plain = outputs(model, graphs).logits
    results: dict[str, object] = {"shuffled_potentials": evaluate(model, [shuffled(data) for data in graphs])}
    for name, change in (("random_gauge", RandomGauge()), ("reordered_views", reordered)):
        logits = outputs(model, [change(data) for data in graphs]).logits
        results[f"worst_logit_change_{name}"] = float(((logits - plain).norm(dim=1) / plain.norm(dim=1)).max())
    return results


def train(run: Path, root: Path, cache: str) -> None:
    options = ["--out", run, "--cache-dir", cache]
    before = os.times().children_user + os.times().children_system
    subprocess.run([sys.executable, "-m", "torsor_pyg", "train", root, *options], check=True)
    cpu = os.times().children_user + os.times().children_system - before
    (run / "times.json").write_text(json.dumps({"core_seconds": round(cpu)}))


def measure(run: Path, root: Path, cache: str) -> dict[str, object]:
    metrics, times = (json.loads((run / name).read_text()) for name in ("metrics.json", "times.json"))
    checkpoint = Checkpoint.load(run)
    return {
        **{key: metrics[key] for key in ("accuracy", "map", "val_accuracy", "val_map")},
        "three_views": evaluate(checkpoint.model, checkpoint.test_split(root, cache_dir=cache).fixed_views(3)),
        **times,
        **probe(run, root, cache),
    }


def main(root: str, run: str) -> None:
    cache = f"{run}-cache"
    if not Path(run, "metrics.json").exists():
        train(Path(run), Path(root), cache)
    save("recognition", measure(Path(run), Path(root), cache))


if __name__ == "__main__":
    main(*sys.argv[1:])
