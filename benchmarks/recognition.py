"""`recognition.py ROOT RUNS [ARM ...]`: `torsor train` with its defaults, beside its two controls.

Arms that have finished in RUNS are kept, and once all have, the results are saved. The first arm renders into an empty
cache, so its time includes the rendering. Run it on idle cores.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch
from common import save
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.inference import Checkpoint, evaluate
from torsor_pyg.inference._metrics import predict
from torsor_pyg.render import view_graph
from torsor_pyg.train import TrainConfig
from torsor_pyg.train._data import load_splits
from torsor_pyg.transforms import RandomGauge

ARMS = {"torsor": [], "poses_ignored": ["--ignore-poses"], "mvcnn": ["--model", "mvcnn"]}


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
    model, graphs = Checkpoint.load(run).model, list(load_splits(root, TrainConfig(), cache, log=False)[1])
    plain = predict(model, graphs)[0].logits
    results: dict[str, object] = {"shuffled_potentials": evaluate(model, [shuffled(data) for data in graphs])}
    for name, change in (("random_gauge", RandomGauge()), ("reordered_views", reordered)):
        logits = predict(model, [change(data) for data in graphs])[0].logits
        results[f"worst_logit_change_{name}"] = float(((logits - plain).norm(dim=1) / plain.norm(dim=1)).max())
    return results


def main(root: str, runs: str, *arms: str) -> None:
    cache, command = str(Path(runs, "cache")), Path(sys.executable).with_name("torsor")
    for arm in arms or ARMS:
        if not Path(runs, arm, "metrics.json").exists():
            if arm == "torsor":
                shutil.rmtree(cache, ignore_errors=True)
            start = time.perf_counter()
            subprocess.run(
                [command, "train", root, "--out", Path(runs, arm), "--cache-dir", cache, *ARMS[arm]], check=True
            )
            Path(runs, arm, "wall_seconds").write_text(f"{time.perf_counter() - start:.0f}")
    if not all(Path(runs, arm, "metrics.json").exists() for arm in ARMS):
        return

    results = {}
    for arm in ARMS:
        metrics, checkpoint = json.loads(Path(runs, arm, "metrics.json").read_text()), Checkpoint.load(Path(runs, arm))
        results[arm] = {key: metrics[key] for key in ("accuracy", "map", "val_accuracy", "val_map")}
        results[arm]["three_views"] = evaluate(
            checkpoint.model, checkpoint.test_split(root, cache_dir=cache).first_views(3)
        )
    results["torsor"]["wall_seconds"] = int(Path(runs, "torsor", "wall_seconds").read_text())
    results["torsor"] |= probe(Path(runs, "torsor"), Path(root), cache)
    save("recognition", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
