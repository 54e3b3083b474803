"""How likely a loop closure is to be true, given how far it misses and how far it might.

A true closure misses by its own noise and the map's, with heavy tails. A false one misses by about as far as two poses
lie apart when they are so many steps apart. The *evidence* is the logarithm of the ratio of those two densities.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from ._motions import coordinates, invert
from ._pose_graph import PoseGraph

_LEVELS = 10 ** np.arange(-4, 6.01, 0.25)
_TAILS = np.array([5.0, 10, 20, 50])  # Degrees of freedom. Heavier tails would excuse false closures.
_MAX_SAMPLE = 400
_LEAST_TURN = np.radians(15)  # By so much a false closure can be off, even on a straight road.


class Misses(NamedTuple):
    """For each closure, against a map that it had no part in.

    Attributes:
        squares: The squared length of its miss, in standard deviations.
        doubt: The logarithm of the volume that a true closure's misses fill, over that of its own noise alone.
        room: The same for a false closure's.
    """

    squares: np.ndarray
    doubt: np.ndarray
    room: np.ndarray

    @classmethod
    def of(cls, errors: np.ndarray, covariance: np.ndarray, room: np.ndarray) -> Self:
        """From errors ``[E, k, 1]`` and their covariances, both in units of the closure's own noise."""
        squares = (errors * np.linalg.solve(covariance, errors)).sum((1, 2))
        return cls(squares, np.linalg.slogdet(covariance)[1] / 2, room)


class Noise(NamedTuple):
    """Student's distribution in k dimensions, whose variances are the stated ones times a level."""

    k: int
    level: float | np.ndarray
    tails: float | np.ndarray

    def evidence(self, misses: Misses) -> np.ndarray:
        k, level, tails = self
        squares = misses.squares / level
        peak = gammaln((tails + k) / 2) - gammaln(tails / 2) - k / 2 * np.log(tails / 2)
        if_true = peak - (tails + k) / 2 * np.log1p(squares / tails)

        # A false closure feels the map's drift too. Where that is the greater part, there is no telling them apart.
        widening = np.logaddexp(0, 2 / k * (misses.room - misses.doubt) - np.log(level))
        if_false = -k / 2 * widening - np.minimum(squares * np.exp(-widening), k) / 2
        return if_true - if_false

    @classmethod
    def fit(cls, misses: Misses, k: int, odds: float, firmness: float, highest: float) -> Self:
        """The level and the tails that explain the closures best.

        Args:
            misses: Theirs.
            k: The number of coordinates.
            odds: The logarithm of the odds that a closure is true.
            firmness: The evidence that it takes to move the level from 1 by a factor of e.
            highest: The limit of the level.
        """
        stride = 1 + len(misses.squares) // _MAX_SAMPLE
        sample = Misses(*(values[::stride] for values in misses))
        evidence = cls(k, _LEVELS[:, None, None], _TAILS[:, None]).evidence(sample)
        scores = stride * np.logaddexp(0, odds + evidence).sum(2)
        scores -= firmness * abs(np.log(_LEVELS))[:, None] + 2 * np.log(_TAILS)
        scores[highest < _LEVELS] = -np.inf
        level, tails = np.unravel_index(scores.argmax(), scores.shape)
        return cls(k, _LEVELS[level], _TAILS[tails])


class Spread(NamedTuple):
    """The mean squares of the distance and of the turn between two poses, by the number of steps between them."""

    lags: np.ndarray
    distances: np.ndarray
    turns: np.ndarray

    @classmethod
    def of(cls, poses: np.ndarray, piece: np.ndarray) -> Self:
        """From the poses that the odometry gives, which relate only within each of its pieces."""
        dim = poses.shape[1] - 1
        inverses = invert(poses)
        rows = [(0, 1e-200, _LEAST_TURN**2)]
        for lag in (2**power for power in range(len(poses).bit_length())):
            starts = np.flatnonzero(piece[:-lag] == piece[lag:])
            starts = starts[:: 1 + len(starts) // _MAX_SAMPLE]
            if len(starts):
                squares = coordinates(inverses[starts] @ poses[starts + lag]) ** 2
                rows.append((lag, squares[:, :dim].sum(1).mean(), squares[:, dim:].sum(1).mean()))
        return cls(*np.maximum.accumulate(np.array(rows)).T)

    @property
    def step(self) -> float:
        return float(np.interp(1, self.lags, self.distances))

    def room(self, closures: PoseGraph, lags: np.ndarray) -> np.ndarray:
        """`Misses.room`, for closures that span so many steps."""
        volume = np.linalg.slogdet(closures.whitening)[1]
        for squares, count in ((self.turns, closures.is_turn.sum()), (self.distances, (~closures.is_turn).sum())):
            if count:
                volume += count / 2 * np.log(np.interp(np.maximum(lags, 1), self.lags, squares) / count)
        return volume
