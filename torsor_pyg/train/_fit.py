"""From a folder of meshes to a run folder."""

import logging
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch_geometric.loader import DataLoader

from ..datasets import MeshMultiView
from ..inference import Checkpoint, evaluate
from ..inference._checkpoint import FILE_NAME
from ..inference._metrics import predict
from ..inference._run import CONFIG, METRICS, write_record
from ..models import MVCNN, TorsorCNN
from ..render._images import CHANNELS
from ._config import TrainConfig
from ._data import RandomBatches, load_splits
from ._module import Classifier


def fit(
    root: str | os.PathLike[str],
    out: str | os.PathLike[str],
    config: TrainConfig | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> dict[str, float]:
    """Render, train, evaluate, and leave a run folder.

    Args:
        root: A ``<class>/<split>/`` tree of meshes, or a folder that contains one.
        out: The run folder. One that holds a finished run, or other files of the same names, is refused.
        config: The settings.
        cache_dir: Where the views are kept. The default is ``root/processed``.
        progress: Show progress bars.

    Returns:
        What ``metrics.json`` holds: ``accuracy`` and ``map`` on the test split and ``val_accuracy`` and ``val_map``
        on the validation split, in percent, and the ``seconds`` that it all took.
    """
    start, config = time.perf_counter(), config or TrainConfig()
    root, out = Path(root).expanduser().absolute(), Path(out).expanduser()
    cache = None if cache_dir is None else str(Path(cache_dir).expanduser().absolute())
    check_free(out)
    with _quiet_lightning():
        trainer = _trainer(out, config, progress)
    views = config._view_arguments()
    test = MeshMultiView(root, train=False, **views, cache_dir=cache, log=progress) if config.test else None
    training, validation = load_splits(root, config, cache, log=progress)
    out.mkdir(parents=True, exist_ok=True)
    write_record(out / CONFIG, {"root": str(root), "cache_dir": cache, **asdict(config)})

    torch.manual_seed(config.seed)
    model, batches = _model(config, training.num_classes), RandomBatches(training, config)
    with _quiet_lightning():
        trainer.fit(
            Classifier(model, config.lr, config.epochs * len(batches)),
            torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch),
            DataLoader(validation, config.batch_size) if len(validation) else None,
        )
    if not predict(model, training[:8])[0].logits.isfinite().all():
        raise ValueError("The training diverged: the model's outputs are not finite. Lower the learning rate.")
    Checkpoint(model, training.classes, views).save(out / FILE_NAME)

    metrics = {} if test is None else evaluate(model, test)
    if len(validation):
        metrics |= {f"val_{key}": value for key, value in evaluate(model, validation).items()}
    metrics["seconds"] = time.perf_counter() - start
    write_record(out / METRICS, metrics)
    return metrics


def check_free(out: Path) -> None:
    """Refuse a folder in which training would overwrite something. The remains of an unfinished run may go."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file. Give a folder for the run.")
    taken = [name for name in (FILE_NAME, METRICS, CONFIG, "metrics.csv") if (out / name).exists()]
    if taken and not (taken[0] == CONFIG and b'"stored_views"' in (out / CONFIG).read_bytes()):
        raise ValueError(f"{out} already holds a {taken[0]}. Choose another folder, or remove that one.")


def _model(config: TrainConfig, num_classes: int) -> TorsorCNN | MVCNN:
    channels, depth = len(CHANNELS[config.mode]), config.mode != "shaded"
    if config.model == "mvcnn":
        return MVCNN(num_classes, in_channels=channels, depth=depth)
    return TorsorCNN(num_classes, in_channels=channels, depth=depth, use_poses=config.use_poses)


def _trainer(out: Path, config: TrainConfig, progress: bool) -> lightning.Trainer:
    logger = CSVLogger(out, name="", version="")
    try:
        return lightning.Trainer(
            accelerator=config.accelerator,
            devices=1,
            max_epochs=config.epochs,
            check_val_every_n_epoch=max(1, config.epochs // 10),
            num_sanity_val_steps=0,
            logger=logger,
            callbacks=[TQDMProgressBar(refresh_rate=10)] if progress else [],
            enable_progress_bar=progress,
            enable_checkpointing=False,
            enable_model_summary=False,
        )
    except (MisconfigurationException, ModuleNotFoundError):
        raise ValueError(f"This machine has no {config.accelerator} accelerator. Use 'auto' or 'cpu'.") from None


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's banners, and its advice on settings that the caller cannot reach."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", ".*(logs directory .* is not empty|LeafSpec)")
            yield
    except SystemExit as stop:  # Lightning answers Ctrl-C by ending the process, which is the caller's to decide.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        logger.setLevel(level)
