"""The splits of a folder of any kind."""

import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ..datasets._internal import MultiView, Survey, hold_out
from ._base import task_for_config
from ._config import TrainConfig, view_options


class Splits(NamedTuple):
    """The training objects, with many stored views to draw from, the others, and the recipe of their views."""

    training: MultiView
    validation: MultiView
    test: MultiView | None
    views: dict[str, Any]


def survey(root: Path, config: TrainConfig) -> Survey:
    return Survey(root, view_options(config))


def load_splits(
    root: Path, config: TrainConfig, cache_dir: str | None, *, log: bool, objects: Survey | None = None
) -> Splits:
    objects = objects or survey(root, config)
    task: Any = task_for_config(config)
    loose = not task.needs_classes
    shared: dict[str, Any] = {"loose": loose, "basis": loose, "cache_dir": cache_dir, "log": log}
    dataset, views = objects.training(**shared)
    task.check_data(dataset)
    test = objects.test(views, **shared) if config.test else None

    held = hold_out(dataset.paths, dataset.labels, config.validation)
    if config.validation and config.epochs != 0 and not held.any():
        warnings.warn(
            f"The {'folder is' if loose else 'classes are'} too small to hold out any object, so there is no "
            "validation split. Raise its share (--validation).",
            stacklevel=2,
        )
    if log:  # A folder that is laid out otherwise than expected shows here first.
        counts = [f"{name!r} ({int((dataset.labels == i).sum())})" for i, name in enumerate(dataset.classes)]
        classes = f" in {len(counts)} classes: {', '.join(counts[:12])}{', ...' * (len(counts) > 12)}"
        print(
            f"Found {len(dataset)} training and {len(test) if test else 'no'} test objects ({objects.kind.kind})"
            f"{classes * task.needs_classes}",
            file=sys.stderr,
        )
    return Splits(dataset[~held], dataset[held].fixed_views(dataset.num_views), test, views)
