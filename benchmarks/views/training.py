"""`torsor train` beside the first release, which is taken from git or from `--peer FOLDER`.

Run `python -m benchmarks.views.training [ROOT]`.

With no ROOT, it gives objects a second on made-up shapes, on the GPU if there is one. That needs no download.
With ModelNet10 as ROOT, both make the whole default run from a cold cache at the same time, each on one CPU core.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

FIRST_RELEASE = "392eb9d"
HERE = Path(__file__).absolute().parents[2]
OBJECTS_PER_CLASS = 128


def measure(root: str, scratch: str, settings: dict[str, Any]) -> dict[str, float]:
    """One run, in a process of its own, through the interface that both releases have."""
    from lightning.pytorch.loggers import CSVLogger

    from torsor_pyg.train import TrainConfig, fit

    epochs = []

    class Clock(CSVLogger):
        def log_metrics(self, metrics: Any, step: int | None = None) -> None:
            epochs.append((step, time.perf_counter()))

    config = TrainConfig(**settings)
    metrics = fit(root, f"{scratch}/run", config, cache_dir=f"{scratch}/cache", logger=Clock(scratch), progress=False)
    (first_step, start), (last_step, end) = epochs[1], epochs[-1]  # The first two epochs may compile.
    speed = (last_step - first_step) * config.batch_size / (end - start)
    return metrics | {"objects_per_second": speed, "core_seconds": time.process_time()}


def in_process(code: Path, root: Path, settings: dict[str, Any], **variables: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, "--measure", json.dumps([str(root), scratch, settings])]
        environment = os.environ | {"PYTHONPATH": str(code), **variables}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return {key: round(value, 2) for key, value in json.loads(done.stdout.splitlines()[-1]).items()}


def throughput(peer: Path, scratch: Path) -> dict[str, Any]:
    from torsor_pyg.datasets import write_shapes

    write_shapes(scratch / "shapes", train=OBJECTS_PER_CLASS, test=1)
    shared = {"epochs": 5, "validation": 0, "test": False}
    arms = {"first release": (peer, shared), "defaults": (HERE, shared)}
    if torch.cuda.is_available():
        arms["--compile --step-views 5"] = HERE, shared | {"compile": True, "step_views": 5}
    speeds = {
        name: in_process(code, scratch / "shapes", settings)["objects_per_second"]
        for name, (code, settings) in arms.items()
    }
    return {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu",
        "objects_per_second": speeds,
        "ratio": {name: round(speed / speeds["first release"], 2) for name, speed in speeds.items()},
    }


def default_run(peer: Path, root: Path) -> dict[str, Any]:
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(in_process, code, root, {"accelerator": "cpu"}, OMP_NUM_THREADS="1") for code in (peer, HERE)
        ]
    theirs, ours = (run.result() for run in runs)
    return {"first release": theirs, "ours": ours, "ratio": round(ours["core_seconds"] / theirs["core_seconds"], 3)}


def unpack_first_release(folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "torsor_pyg"], cwd=HERE, capture_output=True)
    if archive.returncode:
        raise SystemExit(f"This is no clone with commit {FIRST_RELEASE}. Give a checkout of it as --peer.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="ROOT", nargs="?", type=Path)
    parser.add_argument("--peer", metavar="FOLDER", type=Path)
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure)))
        return
    from benchmarks.common import save

    with tempfile.TemporaryDirectory() as scratch:
        peer = args.peer.absolute() if args.peer else unpack_first_release(Path(scratch, "peer"))
        if args.root:
            save("training_default_run", default_run(peer, args.root.absolute()))
        else:
            save("training_throughput", throughput(peer, Path(scratch)))


if __name__ == "__main__":
    main()
