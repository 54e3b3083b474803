"""Choosing the folder of a run, and keeping it from other runs."""

import itertools
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._files import Busy, locked
from .._tasks import RunConfig, task_for_config
from ..inference._internal import RunFolder

# These decide how a run is computed and not what it is, so it may resume with others.
_FREE_TO_CHANGE = ("accelerator", "compile")


def settings_of(config: RunConfig) -> dict[str, Any]:
    """The settings as ``config.json`` holds them."""
    task = task_for_config(config)
    return json.loads(json.dumps({"task": task.name, **task.settings(config)}))


@contextmanager
def claim(out: Path | None, root: Path, config: RunConfig) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """A folder that is free or holds this very run, unfinished. No other run can claim it until the block ends.

    With None for ``out``, it is the first of ``runs/NAME``, ``runs/NAME-2`` and so on that will do. With it come
    the values that the run in it takes for some settings that were left at their defaults.
    """
    name = settings_of(config).get("model", task_for_config(config).name)
    numbered = (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    for path in numbered if out is None else [out]:
        with ExitStack() as held:
            try:
                _inspect(path, root, config, named=out is not None)  # So that no lock is left in another run's folder.
                _lock(path, held)
                defaults = _inspect(path, root, config, named=out is not None)
            except Busy:
                if out is None:
                    continue
                raise
            yield RunFolder(path), defaults
            return


def _lock(path: Path, held: ExitStack) -> None:
    """Lock the folder until ``held`` closes."""
    for folder in reversed([folder for folder in (path, *path.parents) if not folder.exists()]):
        folder.mkdir(exist_ok=True)
        held.callback(_remove_if_empty, folder)
    busy = f"Another process is training into {path} now. Wait for it to end, or choose another folder."
    held.enter_context(locked(path / ".lock", busy))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _inspect(path: Path, root: Path, config: RunConfig, *, named: bool) -> dict[str, Any]:
    """The run's own defaults, if the folder will do. ``named`` says that the user chose it."""
    if path.exists() and not path.is_dir():
        raise Busy(f"{path} is a file. Give a folder for the run.")
    run = RunFolder(path)
    taken = [file for file in (run.metrics, run.config, run.model, run.resume, run.curves) if file.exists()]
    if not taken:
        return {}
    if taken[0] != run.config:
        held = "finished run" if taken[:2] == [run.metrics, run.config] else taken[0].name
        raise Busy(f"{path} already holds a {held}. Choose another folder, or remove that one.")

    usual: dict[str, Any] = {name: getattr(type(config), name, None) for name in vars(config)}
    try:
        saved = usual | run.read_config()
        if taken == [run.config] and "root" in saved:  # No epoch has ended, so there is nothing to lose.
            return {}
        if saved.get("task") != task_for_config(config).name:
            raise ValueError(f"{path} holds an unfinished run for {saved.get('task')}. Use another folder.")
        defaults = {name: saved[name] for name in saved.get("defaults", ()) if getattr(config, name) == usual[name]}
        wanted = settings_of(replace(config, **defaults))
        # The data may have moved, as long as resuming can compare its content.
        if not (named and run.resume.exists() and "fingerprints" in run.read_resume()):
            wanted["root"] = str(root)
    except ValueError as error:
        raise Busy(str(error)) from None
    changed = [key for key, value in wanted.items() if saved.get(key) != value and key not in _FREE_TO_CHANGE]
    if changed:
        theirs = ", ".join(f"{key}={saved.get(key)!r}" for key in changed)
        raise Busy(f"{path} holds an unfinished run with {theirs}. Repeat that to resume, or use another folder.")
    return defaults
