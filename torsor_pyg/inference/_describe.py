"""Objects' descriptors together with their features that turn, from which a rotation between two can be guessed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data

from .._tasks import Objects, augment, first_rotations, outputs, task_of
from ..models import Model
from ..nn import correlate, rotation_peaks
from ..reps import Rep
from ._checkpoint import Checkpoint


class Described(NamedTuple):
    """A row for each object. Its ``features`` are in its file's axes, and of the type ``irreps`` if there is one."""

    paths: list[Path]
    descriptors: Tensor
    features: Tensor
    irreps: Rep | None


class _Rows(NamedTuple):
    descriptors: Tensor
    features: Tensor


class _Describer(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.task: Any = task_of(model)
        self.irreps: Rep | None = None

    def forward(self, data: Data) -> _Rows:
        encoding = self.model.encode_views(data)
        output = self.model.head(encoding)
        self.irreps, features = self.task.turning_features(self.model, encoding, output)
        if self.irreps is None:
            return _Rows(output.descriptor, output.descriptor[:, :0])
        return _Rows(output.descriptor, self.irreps.act(first_rotations(data).mT.to(features), features))


def describe(checkpoint: Checkpoint, objects: Objects, *, mirrors: bool = False) -> Described:
    """With ``mirrors``, each object's row is followed by one for its mirror image, which has x negated."""

    def graphs() -> Iterator[Data]:
        for data in objects:
            yield data
            if mirrors:
                yield augment(data.clone(), True, 0)

    describer = _Describer(checkpoint.model)
    rows = outputs(describer, graphs())
    paths = [path for path in objects.paths for _ in range(1 + mirrors)]
    return Described(paths, rows.descriptors, rows.features, describer.irreps)


def guess_rotations(described: Described, moving: int, fixed: int) -> np.ndarray:
    """Roughly, the rotations from one row's file to another's under which their features agree best, ``[K, 3, 3]``."""
    if described.irreps is None:
        return np.zeros((0, 3, 3))
    irreps = described.irreps
    # Nothing ties the scales of a classifier's degrees, so each is given an equal say.
    parts = irreps.split(described.features[[fixed, moving]].double())
    features = irreps.join([F.normalize(part.flatten(1)).view_as(part) for part in parts])
    return rotation_peaks(correlate(irreps, features[:1], features[1:]), steps=2)[0].numpy()
