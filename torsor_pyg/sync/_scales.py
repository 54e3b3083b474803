"""The size of a trajectory's noise, which the information matrices often get wrong.

They give its shape. Its size is estimated in four *parts*: the closures' translations and turns, and the odometry's.
"""

from dataclasses import replace

import numpy as np

from ._evidence import Spread
from ._pose_graph import PoseGraph

PARTS = 4
_PRIOR_FREEDOMS = 2  # What is expected of a part counts for so many residuals.
_LEAST = 1e-4  # Of a first scale, so that exact measurements do not make outliers of rounded ones.
_ITERATIONS = 300
# Matrices that leave more than this many radians open are placeholders, such as the identity.
_VAGUEST_TURN = 0.7
# The noise then starts from this many radians, and this share of a step.
_FIRST_TURN = 0.005
_FIRST_SHIFT = 0.01
# Unless the matrices say so, noise never reaches this many radians, this share of the map's extent for a closure, or
# this share of a step for odometry. Otherwise each false closure that got in would make room for worse ones.
_MOST_TURN = 0.2
_MOST_SHIFT = 0.03
_MOST_STEP = 0.3


class Scales:
    """A factor on the stated variances of each part.

    Args:
        graph: The edges, with their stated noise.
        odometry: A mask of them.
        spread: The trajectory's.
        has_information: Whether the noise comes from information matrices, and not from mere weights.

    Attributes:
        part: That of each edge's coordinates, ``[E, k]``.
        stated: The graph, in which no edge is held to be far more exact than is usual for its kind.
        is_stated: Whether its noise means anything as it stands.
    """

    def __init__(self, graph: PoseGraph, odometry: np.ndarray, spread: Spread, has_information: bool) -> None:
        self.part = 2 * odometry[:, None] + graph.is_turn
        root = np.linalg.inv(graph.whitening)
        covariance = root @ root.mT
        self._usual = np.ones(PARTS)
        for part in np.unique(self.part):
            variances = np.einsum("nii->ni", covariance[odometry == part // 2])
            self._usual[part] = np.median(variances[:, graph.is_turn == part % 2].mean(1))
        covariance += self._usual[self.part][:, None] * np.eye(graph.k) / 2
        self.stated = replace(graph, whitening=np.linalg.inv(np.linalg.cholesky(covariance)))

        self.is_stated = has_information and self._usual[-1] < _VAGUEST_TURN**2
        guess = np.tile([_FIRST_SHIFT**2 * spread.step, _FIRST_TURN**2], 2)
        self._first = np.ones(PARTS) if self.is_stated else guess / self._usual
        stepping = _MOST_STEP**2 * spread.step
        most = np.array([max(_MOST_SHIFT**2 * spread.distances[-1], stepping), _MOST_TURN**2, stepping, _MOST_TURN**2])
        self._most = np.maximum(most / self._usual, self._first)
        self.values = self._first

    @property
    def graph(self) -> PoseGraph:
        return replace(self.stated, whitening=self.stated.whitening / np.sqrt(self.values)[self.part][:, None])

    @property
    def headroom(self) -> float:
        """The factor by which the closures' variances may still grow."""
        return max((self._most / self.values)[np.unique(self.part % 2)].min(), 1.01)

    @property
    def strain(self) -> float:
        """The factor by which the odometry's variances have had to grow."""
        return (self.values / self._first)[2:].max()

    @property
    def balance(self) -> float:
        """The odometry's variance of a turn, over that of a translation."""
        *_, shift, turn = self.values * self._usual
        return turn / shift

    def update(self, actual: np.ndarray, caused: np.ndarray, level: float) -> np.ndarray:
        """Explain the residuals as a sum of what each part's noise causes (Helmert's method), and give the change.

        Args:
            actual: Each part's sum of squared residuals.
            caused: What that would be from each part's noise alone, at the present scales. ``[PARTS, PARTS]``.
            level: The change that the misses of all the closures suggest, kept or not.
        """
        has_residuals = caused.sum() > 1
        expected = np.full(PARTS, max(level, 1) if has_residuals else level)
        if self.is_stated and has_residuals:  # Closures are the more often overrated.
            expected[2:] = np.minimum(self._first / self.values, 1)[2:]
        factors = np.full(PARTS, level)
        for _ in range(_ITERATIONS):  # Richardson and Lucy's iteration, which keeps them positive.
            explained = factors * (actual / (caused @ factors + 1e-12) @ caused)
            factors = (explained + _PRIOR_FREEDOMS * expected) / (caused.sum(0) + _PRIOR_FREEDOMS)

        before = self.values
        self.values = np.clip(before * np.maximum(factors, min(level, 1) / 20), _LEAST * self._first, self._most)
        return self.values / before
