"""Objects' descriptors together with their features that turn, from which a rotation between two can be guessed."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from .._fourier import correlate, rotation_peaks
from ..reps import Rep
from ._base import in_evaluation, join, task_of
from ._objects import Objects
from ._typed import first_rotations


class Described(NamedTuple):
    """A row for each object. Its ``features`` are in its file's axes, and of the type ``irreps`` if there is one."""

    paths: list[Path]
    descriptors: Tensor
    features: Tensor
    irreps: Rep | None

    def guess_rotations(self, moving: int, fixed: int) -> np.ndarray:
        """Roughly, the rotations ``[K, 3, 3]`` from one row's file to another's that make their features agree."""
        if self.irreps is None:
            return np.zeros((0, 3, 3))
        irreps = self.irreps
        # Nothing ties the scales of a classifier's degrees, so each is given an equal say.
        parts = irreps.split(self.features[[fixed, moving]].double())
        features = irreps.join([F.normalize(part.flatten(1)).view_as(part) for part in parts])
        return rotation_peaks(correlate(irreps, features[:1], features[1:]), steps=2)[0].numpy()


def describe(model: Any, objects: Objects) -> Described:
    task: Any = task_of(model)
    rows = []
    with in_evaluation(model) as device:
        for data in task.collate(objects, 32, device):
            encoding = model.encode_views(data.to(device))
            output = model.head(encoding)
            irreps, features = task.turning_features(model, encoding, output)
            if irreps is None:
                rows.append((output.descriptor, output.descriptor[:, :0]))
            else:
                rows.append((output.descriptor, irreps.act(first_rotations(data).mT.to(features), features)))
    descriptors, features = join(rows)
    return Described(objects.paths, descriptors, features, irreps)
