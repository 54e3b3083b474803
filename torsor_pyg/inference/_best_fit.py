"""Laying one surface on another as well as it will go, however much they differ."""

import numpy as np

from ._motions import Motions, refine, starts
from ._surface import Surface

_FEW_POINTS = 96
_MANY_POINTS = 1024
_KEPT_STARTS = 8


def best_fit(moving: Surface, fixed: Surface, guesses: np.ndarray) -> tuple[np.ndarray, float]:
    """The rotation that leaves the least root mean square distance between the surfaces, and that distance."""
    few = moving.samples[:_FEW_POINTS]
    motions = starts(moving, fixed, guesses)
    motions = motions.pick(motions.distances(few, fixed).mean(1).argsort()[:_KEPT_STARTS])
    motions = refine(motions, few, fixed, steps=8)
    rough = motions.pick([int(_mutual_distance(moving, fixed, motions, 4 * _FEW_POINTS).argmin())])

    # Refinement pulls one way only, which can make the distance back longer.
    fits = [rough, refine(rough, moving.samples[:_MANY_POINTS], fixed, steps=5)]
    distances = [float(_mutual_distance(moving, fixed, fit, _MANY_POINTS)[0]) for fit in fits]
    return fits[np.argmin(distances)].rotation[0], min(distances)


def _mutual_distance(moving: Surface, fixed: Surface, motions: Motions, count: int) -> np.ndarray:
    there = motions.distances(moving.samples[:count], fixed)
    back = motions.inverse().distances(fixed.samples[:count], moving)
    return np.sqrt(np.square(np.hstack([there, back])).mean(1))
