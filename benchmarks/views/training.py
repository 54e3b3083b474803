"""How many objects a second `torsor train` learns from: `python -m benchmarks.views.training`.

It uses made-up shapes, and the GPU if there is one. There it also tries ``--compile``.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import CSVLogger

from benchmarks.common import save
from torsor_pyg.datasets import write_shapes
from torsor_pyg.train import TrainConfig, fit

OBJECTS_PER_CLASS = 128


def objects_per_second(root: Path, run: Path, **settings: Any) -> float:
    epochs = []

    class Clock(CSVLogger):
        def log_metrics(self, metrics: Any, step: int | None = None) -> None:
            epochs.append((step, time.perf_counter()))

    config = TrainConfig(**{"epochs": 5, "validation": 0, "test": False} | settings)
    fit(root, run, config, cache_dir=run.with_name("cache"), logger=Clock(run.parent), progress=False)
    first_step, start = epochs[1]  # The first two epochs may compile.
    last_step, end = epochs[-1]
    return round((last_step - first_step) * config.batch_size / (end - start), 1)


def main() -> None:
    arms: dict[str, dict[str, Any]] = {"defaults": {}}
    device = "cpu"
    if torch.cuda.is_available():
        arms["compiled"] = {"compile": True, "step_views": 5}
        device = torch.cuda.get_device_name()
    with tempfile.TemporaryDirectory() as scratch:
        shapes = Path(scratch, "shapes")
        write_shapes(shapes, train=OBJECTS_PER_CLASS, test=1)
        speeds = {name: objects_per_second(shapes, Path(scratch, name), **arm) for name, arm in arms.items()}
    save("training_throughput", {"device": device, "objects_per_second": speeds})


if __name__ == "__main__":
    main()
