"""Laying one object on another."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._files import user_path
from .._tasks import Objects, describe, require_meshes
from ._best_fit import best_fit
from ._checkpoint import Checkpoint
from ._surface import Surface


class Alignment(NamedTuple):
    """How to lay a query on a match, once both are centred on their centroids and scaled to one size.

    Attributes:
        rotation: ``[3, 3]``, in float64, from the coordinates of the query's file to those of the match's.
        distance: The root mean square distance that is left between the surfaces, as a share of their mean width.
    """

    rotation: Tensor
    distance: float


def align(checkpoint: Checkpoint, matches: Mapping[Path, Iterable[Path]]) -> dict[Path, dict[Path, Alignment]]:
    """For each query and each of its matches, the rotation that lays the query on the match.

    The peaks of the correlation of their pooled irreps, and their principal axes, are refined on the surfaces.

    Args:
        checkpoint: Any model of meshes. One whose features do not turn, as MVCNN's, leaves just the principal axes.
        matches: What `Index.search` gives, or any mesh files for each query's file. All of them are read.
    """
    require_meshes(checkpoint, "Alignment")
    wanted = {Path(query): list(map(Path, found)) for query, found in matches.items()}
    files = list(dict.fromkeys(path for query, found in wanted.items() for path in (query, *found)))
    for path in files:
        if not user_path(path).is_file():
            raise ValueError(f"Alignment reads the meshes, but there is no file {path}. Restore it, or leave it out.")
    if not files:
        return {}
    described = describe(checkpoint.model, Objects(checkpoint, files))
    rows = {path: row for row, path in enumerate(described.paths)}

    results: dict[Path, dict[Path, Alignment]] = {query: {} for query in wanted}
    for query, found in wanted.items():
        moving = Surface.read(user_path(query))
        for path in found:
            guesses = described.guess_rotations(rows[user_path(query)], rows[user_path(path)])
            rotation, distance = best_fit(moving, Surface.read(user_path(path)), guesses)
            results[query][path] = Alignment(torch.tensor(rotation), distance)
    return results
