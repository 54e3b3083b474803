"""The folder that a training run leaves: ``config.json``, ``model.pt``, ``metrics.json`` and ``metrics.csv``."""

import json
import math
import os
from pathlib import Path
from typing import Any

from ._checkpoint import Checkpoint
from ._metrics import evaluate

VERSION = 1
CONFIG, METRICS = "config.json", "metrics.json"


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write versioned JSON, in which a figure that is undefined is null."""
    record = {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in record.items()}
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps({"version": VERSION, **record}, indent=2) + "\n", encoding="utf-8")
    partial.replace(path)


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        version = int(record.pop("version"))
    except (ValueError, LookupError, AttributeError, TypeError):
        raise ValueError(
            f"{path} is damaged, or was not written by `torsor train`. Restore it, or remove it."
        ) from None
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {VERSION}. Upgrade torsor_pyg."
        )
    return record


def evaluate_run(
    run: str | os.PathLike[str], root: str | None = None, views: int | None = None, cache_dir: str | None = None
) -> dict[str, float]:
    """Evaluate a run on the test split of ``root``, which by default is the tree that it was trained on."""
    checkpoint, config_path = Checkpoint.load(run), Path(run if Path(run).is_dir() else Path(run).parent, CONFIG)
    if root is None:
        if not config_path.exists():
            raise ValueError(f"There is no {config_path} to say where the data is. Give the data's folder too.")
        config = read_record(config_path)
        root, cache_dir = config["root"], cache_dir or config["cache_dir"]
        if not Path(root).is_dir():
            raise ValueError(f"The run's data, {root}, is no longer there. Give its folder after the run's.")
    options = {} if views is None else {"num_views": views}
    return evaluate(checkpoint.model, checkpoint.test_split(root, cache_dir=cache_dir, **options))
