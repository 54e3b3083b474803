"""From a folder of data to a run folder."""

import os
import sys
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger

from .._files import user_path
from .._tasks import RunConfig, Share, TrainConfig, in_evaluation, task_for_config
from ..inference import Checkpoint
from ..inference._internal import checkpoint_content, together
from ._folder import claim, settings_of
from ._module import Training
from ._processes import evaluate_together, find_processes
from ._signals import resumable
from ._trainer import make_trainer, run

AnyPath = str | os.PathLike[str]


def fit(
    root: str | os.PathLike[str],
    out: str | os.PathLike[str],
    config: RunConfig | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    logger: Logger | None = None,
    progress: bool = True,
) -> dict[str, float]:
    """Prepare the data, train, evaluate, and leave a run folder.

    Under ``torchrun`` or ``srun`` the processes share the work. SIGTERM ends the program with the status 143.

    Args:
        root: The data. For a `TrainConfig`, that is a folder of meshes, photographs or numbered pictures.
        out: The run folder. An unfinished run with the same settings and data is resumed. Any other run is refused,
            and so is a folder that another process is training into.
        config: The settings, whose class chooses the task.
        cache_dir: Where the prepared data is kept. The default is ``root/processed``.
        logger: A Lightning logger, which gets the settings and what ``metrics.csv`` does.
        progress: Show progress bars.

    Returns:
        What ``metrics.json`` holds: the task's metrics on the test split, such as ``accuracy`` and ``map``, the same
        with ``val_`` in front on the validation split, and the ``seconds`` that this call took.

    Example:
        >>> from torsor_pyg.datasets import write_shapes
        >>> write_shapes("shapes", train=2, test=2)
        >>> config = TrainConfig(model="mvcnn", num_layers=1, views=3, stored_views=3, epochs=1, validation=0)
        >>> sorted(fit("shapes", "runs/quick", config, progress=False))
        ['accuracy', 'map', 'seconds']
    """
    if not isinstance(config, RunConfig | None) or not isinstance(logger, Logger | None):
        raise ValueError(
            f"config must be a TrainConfig, and logger one Lightning logger. Got {config!r} and {logger!r}."
        )
    return train_run(root, Path(out), config or TrainConfig(), cache_dir, logger, progress)[0]


def train_run(
    root: AnyPath, out: AnyPath | None, config: RunConfig, cache_dir: AnyPath | None, logger: Any, progress: bool
) -> tuple[dict[str, float], Path | None]:
    """`fit`, which finds a folder under ``runs`` if ``out`` is None. The process that wrote it also returns it."""
    start = time.perf_counter()
    root = user_path(root).absolute()
    out = None if out is None else user_path(out)
    cache = None if cache_dir is None else str(user_path(cache_dir).absolute())
    processes = find_processes()
    progress = progress and processes.is_first
    trainer = make_trainer(config, processes, logger=logger, progress=progress)
    share = Share(processes.rank, processes.size, trainer.strategy.root_device)

    with ExitStack() as held:
        # The first process claims the folder, and tells the others which it is, or why there is none.
        own = claim(out, root, config) if processes.is_first else nullcontext()
        claims: list[Any] = together(lambda: held.enter_context(own), processes.size > 1)
        folder, defaults = claims[0]
        held.enter_context(resumable(folder.path))
        config = replace(config, **defaults)
        torch.manual_seed(config.seed)
        course = task_for_config(config).prepare(root, config, share, cache_dir=cache, log=progress)
        checkpoint = Checkpoint(course.task.model, list(course.classes), dict(course.inputs))
        checkpoint_content(checkpoint)  # A model that could not be saved is refused before it is trained.
        module = Training(course, folder, processes)
        if processes.is_first:
            record = {"root": str(root), "cache_dir": cache, **settings_of(config), "defaults": defaults}
            folder.write(folder.config, record)
        if logger:
            logger.log_hyperparams(settings_of(config))

        if config.compile and progress:
            print("The first steps compile the model, which can take some minutes.", file=sys.stderr)
        if config.epochs != 0:
            run(trainer, module)
        metrics = _final_metrics(module.to(share.device))
        if processes.is_first and course.finish:
            course.finish()
        metrics["seconds"] = time.perf_counter() - start
        if processes.is_first:
            checkpoint.save(folder.model)
            folder.write(folder.metrics, metrics)
            folder.resume.unlink(missing_ok=True)
    return metrics, folder.path if processes.is_first else None


def _final_metrics(module: Training) -> dict[str, float]:
    course = module.course
    with in_evaluation(course.task) as device:
        if not course.task(module.draw(0).to(device)).isfinite():
            raise ValueError("The training diverged: the model's outputs are not finite. Lower the learning rate.")
    metrics = evaluate_together(course.task, course.test, module.processes) if len(course.test) else {}
    if not module.curves and len(course.validation):
        scores = evaluate_together(course.task, course.validation, module.processes)
        return metrics | {f"val_{name}": value for name, value in scores.items()}
    last = module.curves[-1] if module.curves else {}
    return metrics | {key: value for key, value in last.items() if key.startswith("val_")}
