"""The files that a release stores for later ones to open. Running this writes them into this release's folder."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from torsor_pyg.datasets import write_shapes
from torsor_pyg.inference import Checkpoint, Index, orient, segment
from torsor_pyg.io import read_g2o, write_g2o, write_mesh
from torsor_pyg.train import SegmentConfig, SyncConfig, TrainConfig, fit
from torsor_pyg.train._module import Training

from ..pictures import photograph, tiny_encoder
from ..pose_graphs import dense_graph
from ..surfaces import egg
from . import api, layers

SMALL = {"hidden_channels": 8, "num_layers": 1, "views": 4, "stored_views": 8, "batch_size": 8, "epochs": 3}
TASKS = {
    "segment": SegmentConfig(hidden_channels=8, num_layers=1, modes=12, epochs=3, validation=0),
    "sync": SyncConfig(hidden_channels=8, num_layers=1, epochs=3, validation=0),
}


def answers(folder):
    """What the stored models say of the stored queries."""
    (orientation,) = orient(Checkpoint.load(folder / "upright"), layers.QUERY, level=False).values()
    (matches,) = Index.load(folder / "shapes.index").search(layers.QUERY).values()
    (classes,) = Checkpoint.load(folder / "photos.pt").predict(folder / "query.png").values()
    return {
        "orientation": [*orientation.rotation.flatten().tolist(), orientation.confidence],
        "matches": {path.name: value for path, value in matches.items()},
        "probabilities": classes,
    }


def answers_of_tasks(folder):
    """What the stored runs on surfaces and on pose graphs say of their test files."""
    (parts,) = segment(Checkpoint.load(folder / "segment/finished"), folder / "segment/data/test").values()
    graph = read_g2o(folder / "sync/data/test/c.g2o", poses=True)
    weights = Checkpoint.load(folder / "sync/finished").model.weigh(graph).edge_weight
    return {"labels": parts.labels.tolist(), "edge_weights": (weights / weights.max()).tolist()}


def write_layers(folder):
    stored = {name: {"state_dict": build().state_dict()} for name, build in layers.STATELESS.items()}
    for name, (build, call) in layers.LAYERS.items():
        layer = build().eval()
        with torch.no_grad():
            for parameter in layer.parameters():  # A weight that starts at 0 or 1 would hide a change in its meaning.
                parameter.add_(0.2 * torch.randn_like(parameter))
            stored[name] = {"state_dict": layer.state_dict(), "output": call(layer)}
    earlier = {path: torch.load(path) for path in folder.parent.glob("*/layers.pt")}
    fresh = {name: entry for name, entry in stored.items() if not any(name in each for each in earlier.values())}
    torch.save(earlier.get(folder / "layers.pt", {}) | fresh, folder / "layers.pt")


def stop_early(module):
    if module.current_epoch == 2:
        raise InterruptedError


def train_partly(root, out, config):
    with mock.patch.object(Training, "on_train_epoch_start", stop_early), contextlib.suppress(InterruptedError):
        fit(root, out, config)


def keep_run(run, folder):
    config = shutil.copytree(run, folder / run, ignore=shutil.ignore_patterns(".lock")) / "config.json"
    config.write_text(config.read_text().replace(str(Path.cwd()), ""))


def write_task_runs(folder):
    for name in ("train/a", "train/b", "test/c"):
        mesh, labels = egg(1)
        write_mesh(f"segment/data/{name}.off", mesh)
        np.savetxt(f"segment/data/{name}.txt", labels, "%d")
        Path("sync/data", name).parent.mkdir(parents=True, exist_ok=True)
        write_g2o(f"sync/data/{name}.g2o", dense_graph("SE3", 8))
    for task, config in TASKS.items():
        shutil.copytree(f"{task}/data", folder / task / "data")
        fit(f"{task}/data", f"{task}/finished", config)
        train_partly(f"{task}/data", f"{task}/unfinished", config)
        keep_run(f"{task}/finished", folder)
        keep_run(f"{task}/unfinished", folder)


def write_runs(folder):
    """In the working directory. The stored paths are then made to start at /, so that none names this machine."""
    write_shapes(Path("all"), train=4, test=1)
    for name in ("chair", "table"):
        shutil.copytree(Path("all", name), Path("shapes", name))
    shutil.copytree("shapes", folder / "shapes")

    fit("shapes", "upright", TrainConfig(orient=True, **SMALL))
    keep_run("upright", folder)

    fit("shapes", "search", TrainConfig(labels=False, **SMALL))
    index = Index.build(Checkpoint.load("search"), sorted(Path("shapes").glob("*/train")))
    hashes = {"/" / path.relative_to(Path.cwd()): content for path, content in index.hashes.items()}
    Index(index.checkpoint, list(hashes), index.descriptors, hashes).save(folder / "shapes.index")

    for mesh in sorted(Path("shapes").glob("*/train/*")):
        photograph(mesh, Path("photos", mesh.parts[1], mesh.stem), "images.txt", 4)
    encoder = tiny_encoder("dinov2", Path("encoder"))
    fit("photos", "pictures", TrainConfig(encoder=encoder, freeze_encoder=True, image_size=28, **SMALL))
    shutil.copy("pictures/model.pt", folder / "photos.pt")
    shutil.copy(min(Path("photos").rglob("*.png")), folder / "query.png")


if __name__ == "__main__":
    folder = api.RECORD.parent
    if (folder / "expected.json").exists():
        raise SystemExit(f"{folder} has its samples, and they are never written again. Raise the version first.")
    torch.manual_seed(0)
    write_layers(folder)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_runs(folder)
        write_task_runs(folder)
    (folder / "expected.json").write_text(json.dumps(answers(folder) | answers_of_tasks(folder)) + "\n")
