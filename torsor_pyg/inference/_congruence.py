"""Laying one surface on another: as well as it will go, or within a tolerance everywhere."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ._motions import Motions, refine, starts
from ._surface import WIDTH_ERROR, Surface

_FEW_POINTS = 96
_MANY_POINTS = 1024
_KEPT_STARTS = 8
_EQUAL_MOMENTS = 0.05
_SPINS = 360
_TUMBLES = 256
_ROUNDS = 6
_NEW_WITNESSES = 6


class Fit(NamedTuple):
    """One motion, and the largest distance that it leaves between the surfaces, in the fixed one's mean widths."""

    motion: Motions
    distance: float


class Comparison:
    """A search for a motion of ``moving`` onto ``fixed``, at its own size unless ``any_size`` is set."""

    def __init__(self, moving: Surface, fixed: Surface, tolerance: float, any_size: bool) -> None:
        self.moving = moving
        self.fixed = fixed
        self.tolerance = tolerance
        self.any_size = any_size
        self.scale = 1 if any_size else moving.size / fixed.size
        self.near = 2 * tolerance + WIDTH_ERROR  # A rough fit that is this good is worth polishing.
        self.few = moving.samples[:_FEW_POINTS]

    def find_fit(self, guesses: np.ndarray) -> Fit | None:
        motions = starts(self.moving, self.fixed, guesses, self.scale)
        distances = motions.distances(self.few[: _FEW_POINTS // 2], self.fixed)
        # A nearly symmetric part fits in several ways, and only a small detail tells which is right.
        kept = distances.max(1) < self.near
        kept[distances.mean(1).argsort()[:_KEPT_STARTS]] = True
        motions = refine(motions.pick(kept), self.few, self.fixed, steps=6)
        if fit := self._first_fit(motions, self.few[:0]):
            return fit

        # Equal moments leave the principal axes open, so all of those starts may have been wrong.
        equal = np.diff(self.fixed.moments) < _EQUAL_MOMENTS * self.fixed.moments[1:]
        if not equal.any():
            return None
        typical = np.median(motions.distances(self.few, self.fixed), axis=1)
        if typical.min() > self.near:
            return None
        body = motions.pick([int(typical.argmin())])
        return self._fit_details(body, self._other_ways(body, equal))

    def _other_ways(self, body: Motions, equal: np.ndarray) -> Motions:
        """The motions that may fit the body as well: at any angle about one axis or, as for a die, any way up."""
        if equal.all():
            tumbles = body.turned(Rotation.random(_TUMBLES, rng=0).as_matrix())
            return refine(tumbles, self.few[: _FEW_POINTS // 3], self.fixed, steps=6)
        least, middle, greatest = self.fixed.axes.T
        return body.turned(_spins(greatest if equal[0] else least, middle))

    def _fit_details(self, body: Motions, pool: Motions) -> Fit | None:
        """Choose among motions that all fit the body, by witnesses: the points that earlier choices left astray."""
        strain = np.zeros(len(pool.rotation))
        witnesses = self.few[:0]
        best = body
        for _ in range(_ROUNDS):
            fresh = self._strays(best)
            if not len(fresh):
                return None
            witnesses = np.concatenate([witnesses, fresh])
            strain += np.square(pool.distances(fresh, self.fixed)).sum(1)
            points = np.concatenate([self.few, witnesses])
            motions = refine(pool.pick(strain.argsort()[:_KEPT_STARTS]), points, self.fixed, steps=6)
            if fit := self._first_fit(motions, witnesses):
                return fit
            best = motions.pick([int(motions.distances(points, self.fixed).max(1).argmin())])
        return None

    def _strays(self, motion: Motions) -> np.ndarray:
        """A few probes of the moving surface that this motion leaves too far from the fixed one."""
        for points in self.moving.probes():
            distances = motion.distances(points, self.fixed, self.tolerance)[0]
            if distances.max() > self.tolerance:
                far = points[distances > max(self.tolerance, distances.max() / 2)]
                return far[:: -(-len(far) // _NEW_WITNESSES)]
        return self.few[:0]

    def _first_fit(self, motions: Motions, witnesses: np.ndarray) -> Fit | None:
        """Polish the motions that nearly fit, best first, until one is within the tolerance."""
        worst = motions.distances(np.concatenate([self.few, witnesses]), self.fixed).max(1)
        many = np.concatenate([self.moving.samples[:_MANY_POINTS], witnesses])
        tried: list[np.ndarray] = []
        for index in worst.argsort()[: (worst < self.near).sum()]:
            if any(np.abs(motions.rotation[index] - other).max() < self.tolerance for other in tried):
                continue
            tried.append(motions.rotation[index])
            motion = refine(motions.pick([index]), many, self.fixed, steps=4, rescale=self.any_size)
            if (distance := self._largest_distance(motion)) <= self.tolerance:
                return Fit(motion, distance)
        return None

    def _largest_distance(self, motion: Motions) -> float:
        """From any probe of either surface to the other. It stops at the first that is beyond the tolerance."""
        largest = 0.0
        ways = (self.moving, self.fixed, motion, 1), (self.fixed, self.moving, motion.inverse(), motion.scale[0])
        for source, target, there, unit in ways:
            for points in source.probes():
                largest = max(largest, float(unit * there.distances(points, target, largest / unit).max()))
                if largest > self.tolerance:
                    return largest
        return largest


def _spins(axis: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Rotations about an axis, and the same after turning it over."""
    spins = Rotation.from_rotvec(np.linspace(0, 2 * np.pi, _SPINS, endpoint=False)[:, None] * axis)
    return np.concatenate([spins.as_matrix(), (spins * Rotation.from_rotvec(np.pi * across)).as_matrix()])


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
