"""Training one run. It resumes, and leaves its weights and its validation figures."""

import time
from pathlib import Path
from typing import Any

import lightning
import torch

from benchmarks.views.study.arms import Run
from benchmarks.views.study.corruptions import TRAINING_NOISE, image_noise
from torsor_pyg._tasks import Course
from torsor_pyg._tasks._batches import RandomBatches
from torsor_pyg._tasks._splits import Splits, load_splits
from torsor_pyg.datasets._internal import fingerprints
from torsor_pyg.datasets._multi_view import MultiView
from torsor_pyg.datasets._tree import hold_out
from torsor_pyg.inference import evaluate
from torsor_pyg.inference._internal import RunFolder
from torsor_pyg.train._module import Training
from torsor_pyg.train._processes import Processes
from torsor_pyg.train._trainer import make_trainer, run as run_trainer


class Convergence(lightning.Callback):
    """Validation accuracy every 22 steps at first, and then every 110."""

    def __init__(self, validation: MultiView) -> None:
        self.graphs, self.accuracy = list(validation), {}

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: object) -> None:
        if (step := trainer.global_step) % (22 if step < 440 else 110) == 0:
            self.accuracy[step] = evaluate(module.objective.model, self.graphs)["accuracy"]

    def state_dict(self) -> dict[Any, float]:
        return self.accuracy

    def load_state_dict(self, state_dict: dict[Any, float]) -> None:
        self.accuracy = state_dict


class NoisyBatches(RandomBatches):
    def __getitem__(self, step: int) -> Any:
        return image_noise(TRAINING_NOISE)(super().__getitem__(step))


def root_of(run: Run, data: Path) -> Path:
    return data / ("ModelNet40" if run.part == "modelnet40" else "ModelNet10")


def splits_of(run: Run, data: Path, runs: Path) -> Splits:
    return load_splits(root_of(run, data), run.config, str(runs / "cache"), log=False)


def train(run: Run, data: Path, runs: Path) -> dict[str, Any]:
    out, splits = runs / run.name, splits_of(run, data, runs)
    training, validation = splits.training, splits.validation
    if run.part == "tenth":
        training = training[hold_out(training.paths, training.labels, 0.1)]
    noisy = run.part == "sweep_noisy"
    if noisy:
        validation.transform = image_noise(TRAINING_NOISE)
    batches = (NoisyBatches if noisy else RandomBatches)(training, run.config)
    objective = run.objective(splits)
    batches.roll = run.part != "icosahedral"  # A quarter turn leaves that rig, so none of its arms gets one.
    watchers = [Convergence(validation)] if run.part.startswith("sweep") else []
    start = time.process_time()
    course = Course(objective, batches.__getitem__, batches.steps, (), (), fingerprints(training))
    module = Training(course, RunFolder(out), Processes())
    trainer = make_trainer(run.config, Processes())
    trainer.callbacks += watchers
    run_trainer(trainer, module)
    torch.save(objective.state_dict(), out / "weights.pt")
    return {
        "steps": run.config.epochs * batches.steps,
        "core_seconds": round(time.process_time() - start),
        "parameters": sum(parameter.numel() for parameter in objective.model.parameters()),
        "validation": evaluate(objective.model, validation),
        **({"convergence": watchers[0].accuracy} if watchers else {}),
    }
