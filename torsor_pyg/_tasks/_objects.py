"""From paths to view graphs, with no cache."""

import copy
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

import torch
from torch_geometric.data import Data
from tqdm.auto import tqdm

from .._files import user_path
from ..datasets._internal import Recipe, Source, find_objects, make_recipe
from ._base import Trained, task_of
from ._view_task import ViewTask

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def each_path(paths: Paths) -> list[Path]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [user_path(path) for path in given]


def recipe_for(checkpoint: object) -> Recipe:
    """How objects become the views that a checkpoint's model takes."""
    if not isinstance(checkpoint, Trained):
        raise ValueError(f"Expected a Checkpoint, got a {type(checkpoint).__name__}. Pass Checkpoint.load(run).")
    if not issubclass(task := task_of(checkpoint.model), ViewTask):
        raise ValueError(f"This needs a model of objects' views, and this one was trained for {task.name}.")
    task.check_model(checkpoint)
    return make_recipe(checkpoint.views)


def require_meshes(checkpoint: Trained, what: str) -> None:
    if (recipe := recipe_for(checkpoint)).is_pictures:
        raise ValueError(f"{what} needs a model of meshes, and this one takes {recipe.description}.")


class Objects:
    """The graphs of the objects at or below some paths, made on torch's number of threads as they are asked for.

    The graphs hold ``basis``, which leads back from each view to its file's axes. With ``apart``, views that share no
    frame are objects of their own.

    Attributes:
        sources: The objects to give. A caller may leave some out.
        paths: The objects whose graphs have been given so far.
    """

    def __init__(
        self, checkpoint: Trained, paths: Paths, *, progress: bool = False, skip_bad: bool = False, apart: bool = False
    ) -> None:
        recipe = recipe_for(checkpoint)
        found = (recipe.select(find_objects(path, type(recipe)).sources, queries=True) for path in each_path(paths))
        if apart:
            found = ([part for source in some for part in recipe.apart(source)] for some in found)
        sources = list({source.path: source for some in found for source in some}.values())
        if not sources:
            raise ValueError("No paths were given. Name at least one object, or a folder of them.")
        self.paths: list[Path] = []
        self._recipe = recipe
        self._progress = progress
        self._skip_bad = skip_bad
        self._several = len(sources) > 1
        self.sources = self._prepare(sources)

    def __iter__(self) -> Iterator[Data]:
        yield from self.readable()
        if not self.paths:
            refuse_unreadable()

    def readable(self) -> Iterator[Data]:
        """The graphs, with no complaint if there are none."""
        threads = torch.get_num_threads()
        ahead = 4 * threads
        with (
            tqdm(desc="Objects", total=len(self.sources), disable=not self._progress, delay=2) as bar,
            ThreadPoolExecutor(threads) as pool,
        ):
            for start in range(0, len(self.sources), ahead):
                sources = self.sources[start : start + ahead]
                graphs = [pool.submit(self._recipe.load, source, basis=True) for source in sources]
                for source, graph in zip(sources, graphs, strict=True):
                    bar.update()
                    try:
                        data = graph.result()
                    except (ValueError, OSError) as error:
                        self._pass_over(source, error)
                    else:
                        self.paths.append(source.path)
                        yield data

    def _prepare(self, sources: list[Source]) -> list[Source]:
        try:
            return self._recipe.prepare(sources)
        except (ValueError, OSError):  # Preparing each alone shows which are at fault.
            usable = [source for source in sources if self._can_prepare(source)]
        return self._recipe.prepare(usable or refuse_unreadable())

    def _can_prepare(self, source: Source) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):  # Preparing them together gives those.
                copy.copy(self._recipe).prepare([source])
        except (ValueError, OSError) as error:
            self._pass_over(source, error)
            return False
        return True

    def _pass_over(self, source: Source, error: Exception) -> None:
        if self._skip_bad:
            warnings.warn(f"Skipped {source.path}. {error}", stacklevel=2)
        elif self._several and isinstance(error, ValueError):
            raise ValueError(f"{error} To leave such objects out, pass --skip-bad, or skip_bad=True.") from None
        else:
            raise error


def refuse_unreadable() -> NoReturn:
    raise ValueError("None of the objects could be read. The warnings give each one's fault.")
