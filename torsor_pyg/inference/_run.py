"""The folder that a training run leaves."""

import csv
import io
import json
import math
import os
from pathlib import Path
from typing import Any

import torch

from .._files import replacing, user_path
from ._checkpoint import FILE_NAME
from ._stored import check_version, load_plain

_VERSIONS = {"config.json": 3, "metrics.json": 1}
_RESUME_VERSION = 1

Curves = list[dict[str, float]]


class RunFolder:
    """The files of a run, given the folder or one of them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = user_path(path)
        self.path = path.parent if path.is_file() else path
        self.config = self.path / "config.json"
        self.model = self.path / FILE_NAME
        self.metrics = self.path / "metrics.json"
        self.curves = self.path / "metrics.csv"
        self.resume = self.path / "resume.ckpt"

    def read_config(self) -> dict[str, Any]:
        version, record = _read(self.config)
        if version < 2:
            record = _second_version(record)
        return _third_version(record) if version < 3 else record

    def read_metrics(self) -> dict[str, Any]:
        return _read(self.metrics)[1]

    def write(self, path: Path, record: dict[str, Any]) -> None:
        """Write the config or the metrics, as versioned JSON. A figure that is undefined is null."""
        undefined = {key: None for key, value in record.items() if isinstance(value, float) and math.isnan(value)}
        with replacing(path) as file:
            file.write(json.dumps({"version": _VERSIONS[path.name], **record, **undefined}, indent=2).encode() + b"\n")

    def write_resume(self, state: dict[str, Any]) -> None:
        with replacing(self.resume) as file:
            torch.save(state | {"version": _RESUME_VERSION}, file)

    def read_resume(self) -> dict[str, Any]:
        state = load_plain(self.resume)
        if "objects" not in state:
            raise ValueError(f"{self.resume} is damaged. Remove it, to train from the start.")
        check_version(self.resume, state["version"], _RESUME_VERSION)
        return state

    def write_curves(self, rows: Curves, metrics: tuple[str, ...]) -> None:
        """A row for each epoch, with a column for each of the task's metrics on the validation split."""
        text = io.StringIO()
        writer = csv.DictWriter(text, dict.fromkeys([*rows[0], *(f"val_{name}" for name in metrics)]))
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self.curves) as file:
            file.write(text.getvalue().encode())

    def read_curves(self) -> Curves:
        try:
            rows = csv.DictReader(self.curves.read_text("utf-8-sig").splitlines())
            return [
                {key: float(value) for key, value in row.items() if value} | {"epoch": int(row["epoch"])}
                for row in rows
            ]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self.curves} is missing or damaged. Give the folder of a run that has trained an epoch."
            ) from None


def _read(path: Path) -> tuple[int, dict[str, Any]]:
    try:
        record = json.loads(path.read_bytes())
        version = int(record.pop("version"))
    except (ValueError, LookupError, AttributeError, TypeError):
        raise ValueError(
            f"{path} is damaged, or was not written by `torsor train`. Restore it, or remove it."
        ) from None
    check_version(path, version, _VERSIONS[path.name])
    return version, record


def _second_version(config: dict[str, Any]) -> dict[str, Any]:
    """Version 1 names no task. A run that lacks the settings for pictures used none of what they bring."""
    task = "orientation" if config.get("orient") else "classification" if config.get("labels", True) else "no labels"
    plain = {"masks": False, "unposed": False, "augmented_copies": 0, "native_encoder": False}
    config = {"task": task, **plain, **config}
    is_plain = all(config[name] == value for name, value in plain.items())
    return config | {"defaults": plain} if is_plain else config


def _third_version(config: dict[str, Any]) -> dict[str, Any]:
    """A run on views of version 2 took every mesh's axes as they were, and must end as it began."""
    if "rotated" not in config:
        return config
    return config | {"up": None, "defaults": config.get("defaults", {}) | {"up": None}}
