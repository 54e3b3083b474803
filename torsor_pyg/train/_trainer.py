"""Lightning's trainer, set up for a run folder."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from .._tasks import RunConfig
from ..inference._internal import RunFolder, choose_device
from ._module import Training
from ._processes import Cluster, Processes
from ._signals import StopAtOnce


class _WholeFiles(TorchCheckpointIO):
    """Lightning writes to the system's temp folder first, and from another file system copies over the old file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        RunFolder(Path(path).parent).write_resume(checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return RunFolder(Path(path).parent).read_resume()


def make_trainer(
    config: RunConfig, processes: Processes, logger: Logger | None = None, progress: bool = False
) -> lightning.Trainer:
    """A trainer whose processes have met, so that they can agree on things before it starts."""
    name = choose_device("auto").type if config.accelerator == "auto" else config.accelerator
    accelerator, number = _read_device(name, processes.device)
    try:
        with _quiet():
            trainer = lightning.Trainer(
                accelerator=accelerator,
                strategy="ddp_find_unused_parameters_true" if processes.size > 1 else "auto",
                devices=[number] if accelerator in ("cuda", "gpu") else 1,
                num_nodes=processes.size,
                plugins=[Cluster(processes), _WholeFiles()],
                use_distributed_sampler=False,
                reload_dataloaders_every_n_epochs=1,
                precision=config.precision,
                max_epochs=-1 if config.epochs is None else config.epochs,
                logger=logger or False,
                callbacks=[StopAtOnce(), *([TQDMProgressBar(refresh_rate=10)] if progress else [])],
                enable_checkpointing=False,
                enable_progress_bar=progress,
                enable_model_summary=False,
            )
            trainer.strategy.setup_environment()
    except (MisconfigurationException, ModuleNotFoundError):
        whose = f" for process {processes.rank}" if processes.size > 1 else ""
        raise ValueError(f"This machine has no {name} accelerator{whose}. Use 'auto' or 'cpu'.") from None
    return trainer


def _read_device(name: str, default: int) -> tuple[str, int]:
    """Lightning takes the two halves of a name like ``"cuda:1"`` apart."""
    kind, colon, number = name.partition(":")
    if colon and not number.isdecimal():
        raise ValueError(f"A device is named as in 'cuda' or 'cuda:1', got {name!r}. For several GPUs, use torchrun.")
    return kind, int(number) if colon else default


def run(trainer: lightning.Trainer, module: Training) -> None:
    """Train, from where an earlier attempt stopped if there was one."""
    state = module.folder.resume
    with _quiet():
        trainer.fit(module, ckpt_path=state if state.exists() else None, weights_only=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's banners, and its advice on settings that the caller cannot reach."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*(LeafSpec|callbacks used to create the checkpoint)")
            yield
    except SystemExit as stop:  # Lightning answers Ctrl-C by ending the process, which is the caller's to decide.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
