"""Standing objects upright, and laying one on another."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._files import user_path
from .._tasks import Objects, Orienting, Paths, describe, outputs, require_meshes
from ..nn import RotationDensity
from ._checkpoint import Checkpoint
from ._congruence import best_fit
from ._surface import Surface


class Orientation(NamedTuple):
    """How to stand an object as the model's training objects stood.

    Attributes:
        rotation: ``[3, 3]``, in float64. It acts on the file's coordinates, as in ``pos @ rotation.T``. For
            pictures, those are the coordinates of their poses.
        confidence: The model's probability that the rotation is within 15° of the right one. An object that looks the
            same in two ways gets about a half.
    """

    rotation: Tensor
    confidence: float


class Viewpoint(Orientation):
    """The `Orientation` of a single picture. Its rotation acts on the camera's axes, so it tells where that stood."""

    @property
    def azimuth(self) -> float:
        """In degrees from 0 to 360, anticlockwise as seen from above."""
        return math.degrees(math.atan2(-self.rotation[1, 2], -self.rotation[0, 2])) % 360

    @property
    def elevation(self) -> float:
        """In degrees over the horizon."""
        return math.degrees(math.atan2(-self.rotation[2, 2], self.rotation[:2, 2].norm()))


class Alignment(NamedTuple):
    """How to lay a query on a match, once both are centred on their centroids and scaled to one size.

    Attributes:
        rotation: ``[3, 3]``, in float64, from the coordinates of the query's file to those of the match's.
        distance: The root mean square distance that is left between the surfaces, as a share of their mean width.
    """

    rotation: Tensor
    distance: float


def orient(
    checkpoint: Checkpoint, paths: Paths, *, progress: bool = False, skip_bad: bool = False
) -> dict[Path, Orientation]:
    """For each object, the rotation that stands it upright. Each picture with no pose gets a `Viewpoint`.

    Args:
        checkpoint: A model that was trained with ``orient=True``.
        paths: Meshes or pictures, as the model takes, or folders with any number of them.
        progress: Show a progress bar when it takes a while.
        skip_bad: Leave out the objects that cannot be read, with a warning for each.
    """
    objects = Objects(checkpoint, paths, progress=progress, skip_bad=skip_bad, apart=True)
    if not Orienting.owns(checkpoint.model):
        raise ValueError("This model was not trained to orient. Train one with --orient, or orient=True.")
    cameras = []

    def graphs() -> Iterator[Data]:
        for data in objects:
            cameras.append(data.basis[0].T.double())
            yield data

    to_camera, confidence = RotationDensity.mode(outputs(checkpoint.model, graphs()).density.double())
    from_file = torch.stack(cameras)
    posed = from_file[:, 0, 0].isfinite()
    from_file[~posed] = torch.eye(3, dtype=from_file.dtype)
    left, _, right = torch.linalg.svd(to_camera.mT @ from_file)  # The cameras were rounded to float32.
    found = zip(objects.paths, left @ right, confidence.tolist(), posed, strict=True)
    return {path: (Orientation if known else Viewpoint)(rotation, sure) for path, rotation, sure, known in found}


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
